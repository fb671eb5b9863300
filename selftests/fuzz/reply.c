// SPDX-License-Identifier: GPL-2.0
/*
 * Importing from an exporter that knows the token, and lies in its handle, its
 * reply, its files and its table.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memfd.h"
#include "common/process.h"
#include "fuzz/fuzz.h"
#include "share/socket.h"

#define FILE_SIZE (4 * MIB)

static const struct handle_key honest_key = {
	.kind = SHIM_MEM_HOST,
	.access = ALL_ACCESS,
	.generation = 1 << SLOT_BITS,
	.exporter = "the exporter",
	.token = "the token",
};

static struct unix_listener listener;
static struct table_page *table;
static int file, table_fd, liveness_pipe[2];

/* Guards @choices and @claim. The thread holds it while it has a connection. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct input *choices;
static struct handle claim;

static size_t take_reply(struct input *in, const struct request *request,
			 struct reply *reply)
{
	struct description *description = &reply->body.desc.description;
	size_t len;

	memcpy(reply->body.nonce, request->body.nonce, SECRET_SIZE);
	*description = (struct description){
		.generation = claim.key.generation,
		.offset = claim.offset,
		.len = claim.len,
		.flags = claim.flags,
		.form = claim.form,
		.access = claim.key.access,
		.metadata_len = take_number(in),
		.wire = { .kind = claim.key.kind, .size = FILE_SIZE },
	};
	take_damage(in, &reply->body, sizeof(reply->body));
	len = take_chance(in, 16) ? take_number(in) : reply_body_size(reply);
	len = min_u64(len, sizeof(reply->body));
	secret_mac(claim.key.token, &reply->body, len, reply->proof);
	take_damage(in, reply, sizeof(*reply));
	return SECRET_SIZE + len;
}

static void answer(struct input *in, int sock)
{
	struct packet_fds fds = {};
	struct request request;
	struct reply reply = {};
	size_t len;

	await_readable(sock);
	REQUIRE(unix_recv(sock, &request, sizeof(request), NULL, NULL) ==
		sizeof(request));
	if (take_chance(in, 16)) {
		len = sizeof(struct refusal);
		take_bytes(in, &reply, len);
	} else {
		len = take_reply(in, &request, &reply);
	}
	if (form_has_file(claim.form))
		fds.fds[fds.count++] = file;
	if (request.body.flags & REQUEST_TABLE) {
		fds.fds[fds.count++] = table_fd;
		fds.fds[fds.count++] = liveness_pipe[0];
	}
	take_fd_damage(in, &fds);
	packet_send(sock, &reply, len, &fds);
}

static void *serve(void *unused)
{
	for (;;) {
		int sock;

		await_readable(listener.fds[0]);
		pthread_mutex_lock(&lock);
		sock = unix_accept(listener.fds[0]);
		REQUIRE(sock >= 0);
		answer(choices, sock);
		fd_close(sock);
		pthread_mutex_unlock(&lock);
	}
	return unused;
}

static void prepare(void)
{
	static const struct settings settings;
	pthread_t thread;

	fuzz_isolate();
	odd_files_open();
	file = memfd_new("file", FILE_SIZE);
	table_fd = memfd_new("table", sizeof(*table));
	REQUIRE(!memfd_map(table_fd, sizeof(*table), PROT_READ | PROT_WRITE,
			   (void **)&table));
	REQUIRE(!pipe2(liveness_pipe, O_CLOEXEC));
	REQUIRE(!unix_listen(&listener, &settings,
			     server_name(honest_key.exporter)));
	REQUIRE(!pthread_create(&thread, NULL, serve, NULL));
}

static void take_claim(struct input *in, struct shim_handle *bytes)
{
	struct stat status;

	claim = (struct handle){ .key = honest_key,
				 .routes = SHIM_ROUTE_SOCKET,
				 .form = FORM_FILE };
	claim.offset = take_number(in);
	claim.len = take_number(in);
	take_damage(in, &claim, sizeof(claim));
	handle_encode(&claim, bytes);

	REQUIRE(!fstat(liveness_pipe[0], &status));
	memset(table, 0, offsetof(struct table_page, slots));
	memcpy(table->exporter, honest_key.exporter, EXPORTER_ID_SIZE);
	table->liveness_inode = status.st_ino;
	table->slots[slot_of(claim.key.generation)] = claim.key.generation;
	take_damage(in, table, offsetof(struct table_page, ended));
}

/* All that an import shows must be readable without a signal. */
static void read_through(struct shim_import *imp)
{
	struct shim_import_info info = { .struct_size = sizeof(info) };
	const volatile char *bytes = shim_import_ptr(imp);
	char copy[SHIM_METADATA_MAX];

	REQUIRE(!shim_import_query(imp, &info));
	REQUIRE(info.metadata_len <= sizeof(copy));
	if (info.metadata_len)
		memcpy(copy, info.metadata, info.metadata_len);
	if (bytes) {
		(void)bytes[0];
		(void)bytes[info.len - 1];
		fuzz_reach("a file is mapped");
	}
	if (info.len && !shim_import_read(imp, info.len - 1, copy, 1))
		fuzz_reach("a file is copied from");
}

static struct shim_import *try_import(struct input *in,
				      struct shim_context *ctx,
				      const struct shim_handle *bytes)
{
	const uint8_t choice = take_byte(in);
	const struct shim_import_opts opts = {
		.struct_size = sizeof(opts),
		.flags = choice & (SHIM_IMPORT_FD | SHIM_IMPORT_NO_MAP),
		.access = choice >> 2 & SHIM_ACCESS_READ,
		.timeout_ms = INT32_MAX,
	};
	struct shim_import *imp = NULL;

	pthread_mutex_unlock(&lock);
	if (shim_import_open(ctx, bytes, &opts, &imp))
		fuzz_reach("a reply is refused");
	else
		read_through(imp);
	pthread_mutex_lock(&lock);
	return imp;
}

static void announce_ends(struct input *in, struct shim_context *ctx)
{
	struct shim_event event = { .struct_size = sizeof(event) };
	const uint64_t mark = claim.key.generation ^ take_number(in);
	char byte;

	table->slots[slot_of(claim.key.generation)] = mark;
	table->ended[take_byte(in) % 4] = claim.key.generation ^
					  take_number(in);
	table->ended_count = take_number(in);
	REQUIRE(write(liveness_pipe[1], "", 1) == 1);
	while (!shim_event_read(ctx, &event, 0))
		fuzz_reach("an event is read");
	REQUIRE(read(liveness_pipe[0], &byte, 1) == 1);
}

static void run(struct input *in)
{
	const int fds_at_rest = test_fd_count(0);
	const struct shim_context_opts opts = {
		.struct_size = sizeof(opts),
		.flags = SHIM_CONTEXT_NO_VENDOR_CALLS,
		.routes = SHIM_ROUTE_SOCKET,
	};
	struct shim_import *imps[3] = {};
	struct shim_context *ctx;
	struct shim_handle bytes;

	pthread_mutex_lock(&lock);
	choices = in;
	take_claim(in, &bytes);
	REQUIRE(!shim_context_open(&opts, &ctx));
	for (size_t i = 0; i < ARRAY_SIZE(imps) && in->left; i++) {
		imps[i] = try_import(in, ctx, &bytes);
		if (take_chance(in, 4))
			REQUIRE(!shim_import_release_batch(imps, i + 1));
		if (take_chance(in, 2))
			announce_ends(in, ctx);
	}
	REQUIRE(!shim_import_release_batch(imps, ARRAY_SIZE(imps)));
	REQUIRE(!shim_context_close(ctx));
	table->slots[slot_of(claim.key.generation)] = 0;
	REQUIRE(test_fd_count(0) == fds_at_rest);
	pthread_mutex_unlock(&lock);
}

static const char *const goals[] = { "a file is mapped",
				     "a file is copied from",
				     "a reply is refused", "an event is read",
				     NULL };

const struct target reply_target = { "reply", prepare, run, goals };
