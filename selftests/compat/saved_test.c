// SPDX-License-Identifier: GPL-2.0
/* Today's library talks to the first release, of which it has recordings. */
#include <endian.h>
#include <kselftest_harness.h>
#include <shim/shim.h>

#include "base/memfd.h"
#include "common/process.h"
#include "compat/player.h"
#include "net/hosts.h"

FIXTURE(saved)
{
	struct tape tape;
};

FIXTURE_VARIANT(saved)
{
	const struct script *script;
};

FIXTURE_VARIANT_ADD(saved, tcp){ &tcp_script };
FIXTURE_VARIANT_ADD(saved, shm){ &shm_script };
FIXTURE_VARIANT_ADD(saved, socket_route){ &socket_route_script };

FIXTURE_SETUP(saved)
{
	char path[64];

	if (BYTE_ORDER != LITTLE_ENDIAN)
		SKIP(return, "the recordings are little-endian");
	if (!host_isolate())
		SKIP(return, NO_NAMESPACES);
	snprintf(path, sizeof(path), "selftests/compat/saved/v1/%s.txt",
		 variant->script->name);
	tape_load(&self->tape, path);
}

FIXTURE_TEARDOWN(saved)
{
	tape_free(&self->tape);
}

TEST_F(saved, caller_is_served)
{
	script_replay(variant->script, &self->tape, TURN_LISTENER);
}

TEST_F(saved, listener_is_understood)
{
	script_replay(variant->script, &self->tape, TURN_CALLER);
}

TEST(a_saved_ipc_handle_opens)
{
	const struct {
		char magic[8];
		uint64_t offset, len;
		uint32_t kind, blob_len;
		uint64_t file_offset, file_size;
		uint8_t zeros[208];
	} saved = { "shimipc1", 64, 6, 1, 0, 0, 4096, {} };
	const int fd = memfd_new("saved", 4096);
	struct shim_ipc_handle handle;
	struct shim_context *ctx;
	size_t len;
	void *ptr;

	memcpy(&handle, &saved, sizeof(handle));
	ASSERT_EQ(6, pwrite(fd, "pixels", 6, 64));
	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	ASSERT_EQ(0, shim_ipc_open(ctx, &handle, fd, &ptr, &len));
	EXPECT_EQ(6, len);
	EXPECT_STREQ("pixels", ptr);
	EXPECT_EQ(0, shim_ipc_close(ctx, ptr));
	EXPECT_EQ(0, shim_context_close(ctx));
}

/* As programs that were compiled against the first release pass them. */
TEST(structs_of_their_first_size_are_taken)
{
	struct shim_msg msg = { .struct_size = 72 };
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	struct shim_region *region;
	struct shim_export *exp;
	struct shim_import *imp;
	void *ptr;

#define FIRST(name, size) (&(struct shim_##name){ .struct_size = (size) })
	if (sizeof(void *) != 8)
		SKIP(return, "these are the sizes with 64-bit pointers");
	MUST(!shim_context_open(FIRST(context_opts, 24), &ctx));
	MUST(!shim_path_support(ctx, SHIM_PATH_SHM, FIRST(support, 1032)));
	MUST(!shim_mem_alloc(ctx, 8, FIRST(mem_opts, 16), &ptr));
	MUST(!shim_mem_query(ctx, ptr, FIRST(mem_info, 40)));
	MUST(!shim_export_mem(ctx, ptr, 8, FIRST(export_opts, 48), &exp));
	MUST(!shim_export_query(exp, FIRST(export_info, 64)));
	MUST(!shim_import_open(ctx, shim_export_handle(exp),
			       FIRST(import_opts, 24), &imp));
	MUST(!shim_import_query(imp, FIRST(import_info, 56)));
	MUST(shim_event_read(ctx, FIRST(event, 48), 0) == -EAGAIN);
	MUST(!shim_endpoint_open(ctx, FIRST(endpoint_opts, 40), &ep));
	MUST(!shim_region_open(ep, ptr, 8, FIRST(region_opts, 40), &region));
	MUST(!shim_peer_add(ep, shim_endpoint_address(ep), &msg.peer));
	MUST(!shim_peer_query(ep, msg.peer, FIRST(peer_info, 656)));
	MUST(!shim_atomic(ep, &msg, 0, 0,
			  &(struct shim_atomic_args){ .struct_size = 32,
						      .count = 1 }));

	/* The size of a pointer, taken by mistake, would drop the options. */
	EXPECT_EQ(-EINVAL,
		  shim_export_mem(ctx, ptr, 8, FIRST(export_opts, 8), &exp));

	MUST(!shim_region_close(region) && !shim_endpoint_close(ep));
	MUST(!shim_import_release(imp) && !shim_export_release(exp));
	MUST(!shim_mem_free(ctx, ptr) && !shim_context_close(ctx));
}

TEST(the_reserved_field_of_a_batch_item_must_be_zero)
{
	const struct shim_export_item item = { .ptr = "", .reserved = 1 };
	struct shim_context *ctx;
	struct shim_export *exp;

	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	EXPECT_EQ(-E2BIG, shim_export_batch(ctx, &item, 1, &exp, NULL));
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST_HARNESS_MAIN
