// SPDX-License-Identifier: MIT
/* shimctl get: imports a buffer and writes out its bytes. */
#include <stdlib.h>
#include <sys/param.h>

#include "buffer.h"
#include "clock.h"
#include "output.h"
#include "progress.h"
#include "report.h"
#include "secret.h"

/* @staging is NULL if the mapping can be written out as it is. */
static int write_chunk(struct shim_import *imp, size_t len, char *staging,
		       struct output *out)
{
	const char *bytes = staging;

	if (!staging)
		bytes = (const char *)shim_import_ptr(imp) + out->done;
	else if (shim_import_read(imp, out->done, staging, len))
		return fail_library("cannot read the buffer");

	while (len) {
		ssize_t put = output_write(out, bytes, len);

		if (put < 0)
			return -1;
		bytes += put;
		len -= put;
		progress_update(out->done);
	}
	return 0;
}

static int write_import(struct shim_import *imp,
			const struct shim_import_info *info, struct output *out)
{
	char *staging = NULL;
	int ret = 0;

	/* An enforced mapping can vanish, and only a copy then says why. */
	if (!shim_import_ptr(imp) || info->kind != SHIM_MEM_HOST ||
	    info->export_flags & SHIM_EXPORT_ENFORCED) {
		staging = malloc(CHUNK_SIZE);
		if (!staging)
			return fail("out of memory");
	}

	progress_start("got", info->len);
	while (!ret && out->done < info->len)
		ret = write_chunk(imp, MIN(CHUNK_SIZE, info->len - out->done),
				  staging, out);
	free(staging);
	return ret ?: output_commit(out);
}

static int save(struct shim_import *imp, struct output *out)
{
	struct shim_import_info info = { .struct_size = sizeof(info) };
	uint64_t start_ms;
	char how[64];
	int ready;

	if (shim_import_query(imp, &info))
		return fail_library("cannot examine the buffer");
	if (info.kind == SHIM_MEM_AUTO)
		return fail("the handle is of a fence, which has no bytes");

	do {
		ready = output_ready(out);
	} while (!ready);
	start_ms = now_ms();
	if (ready < 0 || write_import(imp, &info, out))
		return -1;

	snprintf(how, sizeof(how), "route %s, from %s memory",
		 shim_route_name(info.route), shim_mem_kind_name(info.kind));
	report_moved("got", out->done, start_ms, how);
	return 0;
}

static int run_get(struct shim_context *ctx, const struct args *args)
{
	struct shim_import_opts opts = {
		.struct_size = sizeof(opts),
		.access = SHIM_ACCESS_READ,
		.timeout_ms = args->timeout_ms,
	};
	struct shim_handle handle;
	struct shim_import *imp;
	struct output out;
	int ret;

	/* The output comes first, since an import may use up the handle. */
	if (read_handle(args->operands[0], &handle) ||
	    output_open(&out, args->output))
		return -1;

	if (shim_import_open(ctx, &handle, &opts, &imp)) {
		ret = fail_library("cannot get the buffer");
	} else {
		ret = save(imp, &out);
		shim_import_release(imp);
	}
	output_close(&out);
	return ret;
}

const struct command get_command = {
	.name = "get",
	.usage = "HANDLE -o FILE",
	.summary = "write out the buffer behind a handle",
	.help = "Imports a shared buffer, writes its bytes to FILE, and names the route on\n"
		"standard error. If that fails, an existing FILE stays as it was. Only the socket\n"
		"route waits for the exporter: 0.8 s, unless --timeout is given.\n"
		"\n" HELP_SECRET("HANDLE"),
	.operands = { "HANDLE" },
	.options = OPTION_OUTPUT | OPTION_TIMEOUT,
	.run = run_get,
};
