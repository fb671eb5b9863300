// SPDX-License-Identifier: MIT
/* shimctl share: loads a file into a buffer and exports it. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "buffer.h"
#include "progress.h"
#include "report.h"
#include "signals.h"

/* The buffer for a file that is empty, or does not tell its size. */
#define FIRST_GUESS 4096

/*
 * The library applies this limit only to dma-bufs, as it cannot know that we
 * will touch every page. container_test.sh checks that both read it alike.
 */
static uint64_t available_memory(void)
{
	FILE *meminfo = fopen("/proc/meminfo", "re");
	uint64_t kib = UINT64_MAX >> 10;
	char line[128];

	if (!meminfo)
		return kib << 10;
	while (fgets(line, sizeof(line), meminfo))
		if (sscanf(line, "MemAvailable: %" SCNu64, &kib) == 1)
			break;
	fclose(meminfo);
	return kib << 10;
}

/* Replaces @buffer by one of @size bytes, with what was read of @in so far. */
static int grow(struct buffer *buffer, const struct args *args,
		const struct input *in, uint64_t size)
{
	uint64_t limit = SSIZE_MAX;
	struct buffer larger;

	/* Host memory is overcommitted: its end would be the OOM killer. */
	if (args->kind == SHIM_MEM_HOST || args->kind == SHIM_MEM_DMABUF)
		limit = MIN(limit, available_memory());
	if (size > limit)
		return fail(
			"%s needs a buffer of %s, but %s of memory is available; shimctl send takes any size",
			in->name, format_size(size).text,
			format_size(limit).text);

	if (buffer_alloc(&larger, buffer->ctx, args, size, 0))
		return -1;
	if (in->done &&
	    shim_mem_copy(buffer->ctx, larger.bytes, buffer->bytes, in->done)) {
		fail_library("cannot enlarge the buffer");
		buffer_free(&larger);
		return -1;
	}
	buffer_free(buffer);
	*buffer = larger;
	return 0;
}

/* A full buffer may hold the whole file, so read on before enlarging it. */
static int read_past_end(struct buffer *buffer, const struct args *args,
			 struct input *in)
{
	struct input before = *in;
	char bytes[FIRST_GUESS];
	ssize_t got = input_read(in, bytes, sizeof(bytes));

	if (got <= 0)
		return (int)got;
	if (grow(buffer, args, &before, MAX(2 * before.done, CHUNK_SIZE)))
		return -1;
	if (shim_mem_copy(buffer->ctx, buffer->bytes + before.done, bytes, got))
		return fail_library("cannot copy into the buffer");
	return 0;
}

static int load(struct buffer *buffer, const struct args *args,
		struct input *in)
{
	if (grow(buffer, args, in,
		 in->expected == SIZE_UNKNOWN ? FIRST_GUESS : in->expected))
		return -1;

	progress_start("loaded", in->expected);
	while (!in->ended) {
		if (in->done < buffer->size ?
			    buffer_fill(buffer, in->done, in) < 0 :
			    read_past_end(buffer, args, in))
			return -1;
		progress_update(in->done);
	}
	return 0;
}

static int export_buffer(const struct buffer *buffer, size_t len,
			 const struct args *args, struct shim_export **exp)
{
	struct shim_export_opts opts = {
		.struct_size = sizeof(opts),
		.flags = SHIM_EXPORT_WIDEN_RANGE,
		.access = SHIM_ACCESS_READ,
	};
	int ret;

	if (args->given & OPTION_ENFORCE)
		opts.flags |= SHIM_EXPORT_ENFORCED | SHIM_EXPORT_AUTO_REVOKE;
	if (args->given & OPTION_ONCE)
		opts.flags |= SHIM_EXPORT_SINGLE_USE | SHIM_EXPORT_NOTIFY_IDLE;

	ret = shim_export_mem(buffer->ctx, buffer->bytes, len, &opts, exp);
	if (ret == -EPERM) {
		/* This kind of memory cannot be kept read-only. */
		opts.flags |= SHIM_EXPORT_WIDEN_ACCESS;
		ret = shim_export_mem(buffer->ctx, buffer->bytes, len, &opts,
				      exp);
	}
	return ret ? fail_library("cannot share the buffer") : 0;
}

/* For a person, who may wonder why the command does not return. */
static void describe(const struct shim_export *exp)
{
	struct shim_export_info info = { .struct_size = sizeof(info) };

	if (isatty(STDERR_FILENO) && !shim_export_query(exp, &info))
		report("sharing %s of %s memory, %s, until Ctrl-C or kill %d",
		       format_size(info.len).text,
		       shim_mem_kind_name(info.kind),
		       info.access & SHIM_ACCESS_WRITE ?
			       "which a holder of the handle could change" :
			       "read-only",
		       getpid());
}

/* Returns 1 once the one import has ended well, and 0 before that. */
static int read_events(struct shim_context *ctx)
{
	struct shim_event event = { .struct_size = sizeof(event) };
	int ret;

	while (!(ret = shim_event_read(ctx, &event, 0)))
		if (event.type == SHIM_EVENT_IDLE)
			return event.died ? fail("the importer died") : 1;
	return ret == -EAGAIN ? 0 : fail_library("cannot read events");
}

static int await_end(struct shim_context *ctx, const struct args *args,
		     int signal_fd)
{
	struct pollfd fds[] = { { signal_fd, POLLIN, 0 }, { -1, POLLIN, 0 } };
	int ret = 0;

	if (args->given & OPTION_ONCE) {
		fds[1].fd = shim_event_fd(ctx);
		if (fds[1].fd < 0)
			return fail_library("cannot read events");
	}
	while (!ret && !fds[0].revents) {
		if (poll(fds, ARRAY_SIZE(fds), -1) < 0 && errno != EINTR)
			return fail_errno("cannot wait");
		if (fds[1].revents)
			ret = read_events(ctx);
	}
	return MIN(ret, 0);
}

static int serve(struct shim_context *ctx, const struct args *args,
		 const struct shim_export *exp)
{
	char text[SHIM_HANDLE_TEXT_MAX];
	int signal_fd, ret;
	sigset_t signals;

	if (shim_handle_format(shim_export_handle(exp), text, sizeof(text)))
		return fail_library("cannot print the handle");

	block_end_signals(&signals);
	signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
	if (signal_fd < 0)
		return fail_errno("cannot wait for signals");
	ret = announce(text);
	if (!ret) {
		describe(exp);
		ret = await_end(ctx, args, signal_fd);
	}
	close(signal_fd);
	return ret;
}

static int run_share(struct shim_context *ctx, const struct args *args)
{
	struct buffer buffer = { .ctx = ctx };
	struct shim_export *exp = NULL;
	struct input in;
	int ret;

	if (input_open(&in, args->operands[0]))
		return -1;
	ret = load(&buffer, args, &in);
	input_close(&in);

	if (!ret)
		ret = export_buffer(&buffer, in.done, args, &exp);
	if (!ret)
		ret = serve(ctx, args, exp);
	if (exp && args->given & OPTION_ENFORCE && shim_export_revoke(exp))
		ret = fail_library("cannot revoke the buffer");
	shim_export_release(exp);
	buffer_free(&buffer);
	return ret;
}

const struct command share_command = {
	.name = "share",
	.usage = "FILE [--memory KIND]",
	.summary = "load a file into a buffer, print its handle and serve it",
	.help = "Loads FILE, which may be a pipe or - for standard input, into a buffer, and\n"
		"prints the buffer's handle as one line. It serves the buffer until SIGINT,\n"
		"SIGTERM or SIGHUP; readers that have it by then keep it.\n"
		"\n"
		"Whoever has the handle may read the buffer. Host memory is read-only. Other\n"
		"kinds are so only with --enforce.\n",
	.operands = { "FILE" },
	.options = OPTION_MEMORY | OPTION_DEVICE | OPTION_ENFORCE | OPTION_ONCE,
	.run = run_share,
};
