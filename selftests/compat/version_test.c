// SPDX-License-Identifier: GPL-2.0
/*
 * What comes from another release works, or is refused with both versions.
 * Both ends are real, and the version is changed on its way between them.
 */
#include <hmem_shim.h>
#include <kselftest_harness.h>
#include <stdarg.h>

#include "net/node.h"
#include "path/handshake.h"
#include "share/socket.h"

/* The version that the other end seems to have, or -1 for its own. */
static _Atomic int theirs = -1;
/* What a listener made of that version, and the one that its caller was sent. */
static int listener_error, answered_version;
static char listener_cause[256];

int __real_handshake_receive(struct handshake *hs,
			     const struct handshake_msg *msg,
			     struct handshake_msg *reply);
int __wrap_handshake_receive(struct handshake *hs,
			     const struct handshake_msg *msg,
			     struct handshake_msg *reply)
{
	struct handshake_msg changed = *msg;
	int err;

	if (theirs >= 0)
		changed.version = theirs;
	err = __real_handshake_receive(hs, &changed, reply);
	if (msg->step == HANDSHAKE_HELLO) {
		listener_error = -err;
		snprintf(listener_cause, sizeof(listener_cause), "%s",
			 shim_last_error());
	} else {
		answered_version = msg->version;
	}
	return err;
}

int __real_unix_send(int sock, const void *data, size_t len, const int *fds,
		     unsigned int fd_count);
int __wrap_unix_send(int sock, const void *data, size_t len, const int *fds,
		     unsigned int fd_count)
{
	/* A later request may be longer. */
	uint32_t words[REQUEST_SIZE_MAX / sizeof(uint32_t)] = {};

	if (theirs < 0 ||
	    (len != sizeof(struct request) && len != sizeof(struct refusal)))
		return __real_unix_send(sock, data, len, fds, fd_count);
	memcpy(words, data, len);
	words[0] = theirs;
	if (len == sizeof(struct request) && theirs > SOCKET_VERSION)
		len = sizeof(words);
	return __real_unix_send(sock, words, len, fds, fd_count);
}

int __real_ioctl(int fd, unsigned long command, void *arg);
int __wrap_ioctl(int fd, unsigned long command, void *arg)
{
	const int result = __real_ioctl(fd, command, arg);

	if (command == HMEM_SHIM_INFO && theirs >= 0)
		((struct hmem_shim_info *)arg)->out_abi_version = theirs;
	return result;
}

static __printf(2, 3) bool says(const char *text, const char *format, ...)
{
	char words[128];
	va_list args;

	va_start(args, format);
	vsnprintf(words, sizeof(words), format, args);
	va_end(args);
	if (!strstr(text, words))
		printf("# \"%s\" is not in: %s\n", words, text);
	return strstr(text, words);
}

FIXTURE(release)
{
	struct shim_context *ctx, *other;
	struct shim_export *exp;
	struct shim_handle handle;
	void *bytes;
};

FIXTURE_VARIANT(release)
{
	int step;
};

FIXTURE_VARIANT_ADD(release, older){ -1 };
FIXTURE_VARIANT_ADD(release, newer){ 1 };

FIXTURE_SETUP(release)
{
	const struct shim_context_opts opts = { .struct_size = sizeof(opts),
						.routes = SHIM_ROUTE_SOCKET };

	MUST(!shim_context_open(&opts, &self->ctx));
	MUST(!shim_context_open(&opts, &self->other));
	MUST(!shim_mem_alloc(self->other, 8, NULL, &self->bytes));
	MUST(!shim_export_mem(self->other, self->bytes, 8, NULL, &self->exp));
	self->handle = *shim_export_handle(self->exp);
}

FIXTURE_TEARDOWN(release)
{
	MUST(!shim_export_release(self->exp));
	MUST(!shim_mem_free(self->other, self->bytes));
	MUST(!shim_context_close(self->other));
	MUST(!shim_context_close(self->ctx));
}

TEST_F(release, handle_is_refused)
{
	char text[SHIM_HANDLE_TEXT_MAX];
	struct shim_import *imp;

	/* Its text is still carried, for a program that only passes it on. */
	self->handle.bytes[4] += variant->step;
	ASSERT_EQ(0, shim_handle_format(&self->handle, text, sizeof(text)));
	ASSERT_EQ(0, shim_handle_parse(text, &self->handle));
	EXPECT_EQ(-EPROTONOSUPPORT,
		  shim_import_open(self->ctx, &self->handle, NULL, &imp));
	EXPECT_TRUE(says(shim_last_error(),
			 "has version %d, and libshim %s reads version 1",
			 1 + variant->step, SHIM_VERSION));
}

TEST_F(release, ipc_handle_is_refused)
{
	struct shim_ipc_handle handle;
	void *ptr;
	int fd;

	ASSERT_EQ(0, shim_ipc_get(self->other, self->bytes, 8, &handle, &fd));
	handle.bytes[7] += variant->step;
	EXPECT_EQ(-EPROTONOSUPPORT,
		  shim_ipc_open(self->ctx, &handle, fd, &ptr, NULL));
	EXPECT_TRUE(says(shim_last_error(),
			 "has version %d, and libshim %s reads version 1",
			 1 + variant->step, SHIM_VERSION));
}

TEST_F(release, socket_route_is_refused)
{
	const struct shim_import_opts opts = { .struct_size = sizeof(opts),
					       .timeout_ms = PATIENCE_MS };
	struct shim_import *imp;

	theirs = SOCKET_VERSION + variant->step;
	EXPECT_EQ(-EPROTONOSUPPORT,
		  shim_import_open(self->ctx, &self->handle, &opts, &imp));
	EXPECT_TRUE(says(shim_last_error(),
			 "version %d, and this libshim version %d", theirs,
			 SOCKET_VERSION));

	theirs = -1;
	ASSERT_EQ(0, shim_import_open(self->ctx, &self->handle, &opts, &imp));
	EXPECT_EQ(0, shim_import_release(imp));
}

static void refuse_and_recover(enum shim_path path, int step)
{
	struct node a = node_open((struct shim_endpoint_opts){ .paths = path });
	struct node b = node_open((struct shim_endpoint_opts){ .paths = path });
	struct shim_peer_info info;

	theirs = WIRE_VERSION + step;
	node_pair(&a, &b);
	MUST(!shim_send(a.ep, a.peer, NULL, 0, NULL));
	MUST(node_await(&a).error == EPROTONOSUPPORT);
	info = node_query(&a, a.peer);
	MUST(says(info.reason, "version %d, and this libshim version %d",
		  theirs, WIRE_VERSION));
	MUST(answered_version == WIRE_VERSION);
	MUST(listener_error == EPROTONOSUPPORT);
	MUST(says(listener_cause, "version %d, and this libshim version %d",
		  theirs, WIRE_VERSION));

	/* The listener still serves callers of its own version. */
	theirs = -1;
	node_add(&a, node_address(&b));
	node_transfer(&a, &b, 100);
	MUST(node_query(&a, a.peer).path == path);
	node_close(&a);
	node_close(&b);
}

#ifdef IN_GUEST
TEST_F(release, verbs_peer_is_refused)
{
	refuse_and_recover(SHIM_PATH_VERBS, variant->step);
}

TEST_F(release, module_is_passed_over)
{
	const struct shim_export_opts enforced = {
		.struct_size = sizeof(enforced), .flags = SHIM_EXPORT_ENFORCED
	};
	struct shim_support support = { .struct_size = sizeof(support) };
	struct shim_context *ctx;
	struct shim_import *imp;
	struct shim_export *exp;
	void *bytes;

	theirs = HMEM_SHIM_ABI_VERSION + variant->step;
	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	ASSERT_EQ(0, shim_route_support(ctx, SHIM_ROUTE_MODULE, &support));
	EXPECT_EQ(EPROTO, support.error);
	EXPECT_TRUE(says(support.detail, "ABI %d, and this library ABI %d",
			 theirs, HMEM_SHIM_ABI_VERSION));

	ASSERT_EQ(0, shim_mem_alloc(ctx, 4096, NULL, &bytes));
	EXPECT_EQ(-EPROTO, shim_export_mem(ctx, bytes, 4096, &enforced, &exp));
	EXPECT_TRUE(says(shim_last_error(), "ABI %d, and this library ABI %d",
			 theirs, HMEM_SHIM_ABI_VERSION));

	/* What needs no module works. */
	ASSERT_EQ(0, shim_export_mem(ctx, bytes, 4096, NULL, &exp));
	ASSERT_EQ(0,
		  shim_import_open(ctx, shim_export_handle(exp), NULL, &imp));
	EXPECT_EQ(0, shim_import_release(imp) ?: shim_export_release(exp));
	EXPECT_EQ(0, shim_mem_free(ctx, bytes) ?: shim_context_close(ctx));
}
#else
TEST_F(release, shm_peer_is_refused)
{
	refuse_and_recover(SHIM_PATH_SHM, variant->step);
}

TEST_F(release, tcp_peer_is_refused)
{
	refuse_and_recover(SHIM_PATH_TCP, variant->step);
}
#endif

TEST_F(release, handle_with_a_route_and_fields_to_come_works)
{
	struct shim_import *imp;

	self->handle.bytes[64] |= 0x80;
	memset(self->handle.bytes + 160, 0xff, SHIM_HANDLE_SIZE - 160);
	ASSERT_EQ(0, shim_import_open(self->ctx, &self->handle, NULL, &imp));
	EXPECT_EQ(0, shim_import_release(imp));
}

TEST(a_later_address_works_or_is_refused)
{
	struct node a = node_open_tcp(NULL), b = node_open_tcp(NULL);
	struct shim_address address = *node_address(&b);
	shim_peer_t peer;

	/* A path to come, and its port. */
	address.bytes[1] |= 0x80;
	memset(address.bytes + 11, 0xff, 5);
	a.partner = &b;
	b.partner = &a;
	node_add(&a, &address);
	node_transfer(&a, &b, 100);

	address.bytes[0]++;
	EXPECT_EQ(-EPROTONOSUPPORT, shim_peer_add(a.ep, &address, &peer));
	EXPECT_TRUE(says(shim_last_error(),
			 "format 2, but this libshim reads format 1"));
	node_close(&a);
	node_close(&b);
}

TEST_HARNESS_MAIN
