// SPDX-License-Identifier: GPL-2.0
/* The saved conversations. Changing one means recording it again. */
#include <errno.h>
#include <shim/shim.h>
#include <string.h>

#include "base/util.h"
#include "common/process.h"
#include "compat/player.h"

#define TAG UINT64_C(0x1122334455667788)
#define DATA UINT64_C(0xa1a2a3a4a5a6a7a8)
#define KEY UINT64_C(0xb1b2b3b4b5b6b7b8)
#define MESSAGE_MAX 70000

/* The first three only go one way, so that a saved ring can deliver them. */
#define ONE_WAY 3
static const struct {
	size_t len;
	uint32_t flags;
} messages[] = {
	{ 8, 0 },
	{ 24, SHIM_MSG_TAGGED | SHIM_MSG_DATA },
	{ 1000, SHIM_MSG_TAGGED },
	{ 16, SHIM_MSG_TAGGED | SHIM_MSG_CONFIRM },
	/* Eager in pieces, and enough to earn credit. */
	{ 60000, SHIM_MSG_TAGGED | SHIM_MSG_CONFIRM },
	/* Pulled. */
	{ MESSAGE_MAX, SHIM_MSG_TAGGED | SHIM_MSG_CONFIRM },
};

static char buffers[ARRAY_SIZE(messages)][MESSAGE_MAX];

static struct shim_completion await(struct shim_endpoint *ep, enum shim_op op)
{
	struct shim_completion done;

	MUST(shim_wait(ep, &done, 1, 20000) == 1 && done.op == op);
	return done;
}

static struct shim_endpoint *open_endpoint(struct shim_context *ctx,
					   enum shim_path path, uint32_t port)
{
	const struct shim_endpoint_opts opts = { .struct_size = sizeof(opts),
						 .paths = path,
						 .port = port };
	struct shim_endpoint *ep;

	MUST(!shim_endpoint_open(ctx, &opts, &ep));
	return ep;
}

static struct shim_msg msg_of(shim_peer_t peer, const struct iovec *iov,
			      uint32_t flags)
{
	return (struct shim_msg){
		.struct_size = sizeof(struct shim_msg),
		.flags = flags,
		.iov = iov,
		.iov_count = 1,
		.peer = peer,
		.tag = flags & SHIM_MSG_TAGGED ? TAG : 0,
		.data = flags & SHIM_MSG_DATA ? DATA : 0,
	};
}

static shim_peer_t send_messages(struct shim_endpoint *ep,
				 const char *invitation, size_t count)
{
	struct shim_address address;
	shim_peer_t peer;

	MUST(!shim_address_parse(invitation, &address));
	MUST(!shim_peer_add(ep, &address, &peer));
	for (size_t i = 0; i < count; i++) {
		const struct iovec iov = { buffers[i], messages[i].len };
		const struct shim_msg msg = msg_of(peer, &iov,
						   messages[i].flags);

		buffers[i][0] = '<';
		buffers[i][iov.iov_len - 1] = '>';
		MUST(!shim_sendmsg(ep, &msg) && !await(ep, SHIM_OP_SEND).error);
	}
	return peer;
}

static void receive_messages(struct shim_endpoint *ep, size_t count)
{
	struct shim_address address = *shim_endpoint_address(ep);
	char text[SHIM_ADDRESS_TEXT_MAX];

	for (size_t i = 0; i < count; i++) {
		const struct iovec iov = { buffers[i], MESSAGE_MAX };
		const struct shim_msg msg = msg_of(SHIM_PEER_ANY, &iov,
						   messages[i].flags &
							   SHIM_MSG_TAGGED);

		MUST(!shim_recvmsg(ep, &msg));
	}
	/* The network namespace and the boot id, which may be unknown. */
	memset(address.bytes + 6, 0, 4);
	memset(address.bytes + 24, 0, 8);
	MUST(!shim_address_format(&address, text, sizeof(text)));
	script_invite(text);

	for (size_t i = 0; i < count; i++) {
		const struct shim_completion done = await(ep, SHIM_OP_RECV);
		const struct shim_msg sent = msg_of(0, NULL, messages[i].flags);

		MUST(!done.error && done.len == messages[i].len);
		MUST(done.tag == sent.tag && done.data == sent.data);
		MUST(buffers[i][0] == '<' && buffers[i][done.len - 1] == '>');
	}
}

static void finish(struct shim_endpoint *ep)
{
	/* Sends whatever the last operation left to say. */
	MUST(shim_poll(ep, NULL, 0) == 0);
	script_done();
	MUST(!shim_endpoint_close(ep));
}

static void tcp_caller(struct shim_context *ctx, const char *invitation)
{
	struct shim_endpoint *ep = open_endpoint(ctx, SHIM_PATH_TCP, 0);
	const shim_peer_t peer = send_messages(ep, invitation,
					       ARRAY_SIZE(messages));
	const uint64_t operand = 7, compare = 5;
	const struct shim_atomic_args swap = {
		.struct_size = sizeof(swap),
		.op = SHIM_ATOMIC_SWAP_EQ,
		.type = SHIM_TYPE_UINT64,
		.count = 1,
		.operand = &operand,
		.compare = &compare,
	};
	uint64_t word = compare;
	const struct iovec iov = { &word, sizeof(word) };
	struct shim_msg msg = msg_of(peer, &iov, 0);

	MUST(!shim_write(ep, &msg, KEY, 8) && !await(ep, SHIM_OP_WRITE).error);
	word = 0;
	MUST(!shim_atomic(ep, &msg, KEY, 8, &swap));
	MUST(!await(ep, SHIM_OP_FETCH).error && word == compare);
	MUST(!shim_read(ep, &msg, KEY, 8));
	MUST(!await(ep, SHIM_OP_READ).error && word == operand);
	MUST(!shim_read(ep, &msg, KEY, 16));
	MUST(await(ep, SHIM_OP_READ).error == ERANGE);

	msg = msg_of(peer, &iov, SHIM_MSG_DATA);
	MUST(!shim_write(ep, &msg, KEY, 0) && !await(ep, SHIM_OP_WRITE).error);
	finish(ep);
}

static void tcp_listener(struct shim_context *ctx, const char *invitation)
{
	const struct shim_region_opts opts = { .struct_size = sizeof(opts),
					       .flags = SHIM_REGION_FIXED_KEY,
					       .key = KEY };
	struct shim_endpoint *ep = open_endpoint(ctx, SHIM_PATH_TCP,
						 SCRIPT_TCP_PORT);
	struct shim_region *region;
	uint64_t words[2] = {};

	(void)invitation;
	MUST(!shim_region_open(ep, words, sizeof(words), &opts, &region));
	receive_messages(ep, ARRAY_SIZE(messages));
	MUST(await(ep, SHIM_OP_REMOTE_WRITE).data == DATA);
	MUST(words[0] == 7 && words[1] == 7);
	MUST(!shim_region_close(region));
	finish(ep);
}

static void shm_caller(struct shim_context *ctx, const char *invitation)
{
	struct shim_endpoint *ep = open_endpoint(ctx, SHIM_PATH_SHM, 0);

	send_messages(ep, invitation, ONE_WAY);
	finish(ep);
}

static void shm_listener(struct shim_context *ctx, const char *invitation)
{
	struct shim_endpoint *ep = open_endpoint(ctx, SHIM_PATH_SHM, 0);

	(void)invitation;
	receive_messages(ep, ONE_WAY);
	finish(ep);
}

static void importer(struct shim_context *ctx, const char *invitation)
{
	struct shim_import_info info = { .struct_size = sizeof(info) };
	struct shim_handle handle;
	struct shim_import *imp;

	MUST(!shim_handle_parse(invitation, &handle));
	MUST(!shim_import_open(ctx, &handle, NULL, &imp));
	MUST(!shim_import_query(imp, &info));
	MUST(info.kind == SHIM_MEM_HOST && info.access == SHIM_ACCESS_READ);
	MUST(info.len == 6 && !memcmp(shim_import_ptr(imp), "pixels", 6));
	MUST(info.metadata_len == 4 && !memcmp(info.metadata, "NV12", 4));
	script_done();
	MUST(!shim_import_release(imp));
}

static void exporter(struct shim_context *ctx, const char *invitation)
{
	const struct shim_export_opts opts = {
		.struct_size = sizeof(opts),
		.flags = SHIM_EXPORT_WIDEN_RANGE,
		.access = SHIM_ACCESS_READ,
		.metadata = "NV12",
		.metadata_len = 4,
	};
	char text[SHIM_HANDLE_TEXT_MAX], *bytes;
	struct shim_handle handle;
	struct shim_export *exp;

	(void)invitation;
	MUST(!shim_mem_alloc(ctx, 64 * KIB, NULL, (void **)&bytes));
	memcpy(bytes + 64, "pixels", sizeof("pixels"));
	MUST(!shim_export_mem(ctx, bytes + 64, 6, &opts, &exp));
	handle = *shim_export_handle(exp);
	/* From the PID to the boot id, which this route does without. */
	memset(handle.bytes + 72, 0, 56);
	MUST(!shim_handle_format(&handle, text, sizeof(text)));
	script_invite(text);
	script_done();
	MUST(!shim_export_release(exp) && !shim_mem_free(ctx, bytes));
}

const struct script tcp_script = { "tcp",
				   SOCK_STREAM,
				   { tcp_caller, tcp_listener } };
const struct script shm_script = { "shm",
				   SOCK_SEQPACKET,
				   { shm_caller, shm_listener } };
const struct script socket_route_script = { "socket-route",
					    SOCK_SEQPACKET,
					    { importer, exporter } };
