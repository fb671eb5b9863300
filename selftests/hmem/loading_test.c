// SPDX-License-Identifier: GPL-2.0
/* When vendors' libraries are taken up, and what is said when they cannot be. */
#include <shim/shim.h>

#include "fake/fake.h"
#include "hmem/bare.h"
#include "hmem/hmem.h"

#include <kselftest_harness.h>

FIXTURE(vendor)
{
	struct shim_context *ctx;
};

FIXTURE_VARIANT(vendor)
{
	enum shim_mem_kind kind;
};

/* clang-format off */
FIXTURE_VARIANT_ADD(vendor, cuda) { SHIM_MEM_CUDA };
FIXTURE_VARIANT_ADD(vendor, ze) { SHIM_MEM_ZE };
FIXTURE_VARIANT_ADD(vendor, rocr) { SHIM_MEM_ROCR };
/* clang-format on */

FIXTURE_SETUP(vendor)
{
	ASSERT_EQ(0, shim_context_open(NULL, &self->ctx));
	ASSERT_TRUE(hmem_all_plain(self->ctx));
}

FIXTURE_TEARDOWN(vendor)
{
	EXPECT_EQ(0, shim_context_close(self->ctx));
}

TEST_F(vendor, a_library_loaded_later_is_noticed)
{
	const struct bare_ops *bare = bare_ops(variant->kind);
	struct shim_mem_info info = { .struct_size = sizeof(info) };
	void *ptr;

	ASSERT_NE(NULL, fake_gpu_load(variant->kind));
	bare->open();
	ptr = bare->alloc(100);
	EXPECT_EQ(0, shim_mem_query(self->ctx, ptr, &info));
	EXPECT_EQ(variant->kind, info.kind);
	EXPECT_FALSE(hmem_all_plain(self->ctx));
	bare->free(ptr);
	bare->close();
}

/* A statically linked runtime loads its driver at its first call, unannounced. */
TEST_F(vendor, a_small_message_notices_it_too)
{
	const struct bare_ops *bare = bare_ops(variant->kind);
	struct shim_completion done[2];
	struct shim_endpoint *ep;
	char *ptr, seen[8] = "";
	shim_peer_t peer;

	ASSERT_EQ(0, shim_endpoint_open(self->ctx, NULL, &ep));
	ASSERT_EQ(0, shim_peer_add(ep, shim_endpoint_address(ep), &peer));
	ASSERT_TRUE(hmem_all_plain(self->ctx));
	ASSERT_NE(NULL, fake_gpu_load(variant->kind));
	bare->open();
	ptr = bare->alloc(100);

	for (int back = 0; back < 2; back++) {
		int err;

		ASSERT_EQ(0, shim_recv(ep, peer, back ? seen : ptr, 8, NULL));
		while ((err = shim_send(ep, peer, back ? ptr : "message", 8,
					NULL)) == -EAGAIN)
			shim_poll(ep, NULL, 0);
		ASSERT_EQ(0, err);
		for (int i = 0; i < 2; i++) {
			ASSERT_EQ(1, shim_wait(ep, &done[i], 1, 20000));
			EXPECT_EQ(0, done[i].error);
		}
	}
	EXPECT_STREQ("message", seen);
	EXPECT_EQ(0, shim_endpoint_close(ep));
	bare->free(ptr);
	bare->close();
}

TEST_F(vendor, a_host_pointer_starts_no_driver)
{
	struct fake_gpu *gpu = fake_gpu_load(variant->kind);
	struct shim_mem_info info = { 0 };

	ASSERT_NE(NULL, gpu);
	EXPECT_EQ(0, hmem_identify(self->ctx, &info, 1, SHIM_MEM_HOST, true,
				   &info));
	EXPECT_EQ(0, hmem_identify(self->ctx, &info, 1, SHIM_MEM_AUTO, false,
				   &info));
	EXPECT_EQ(-EPERM, hmem_identify(self->ctx, &info, 1, variant->kind,
					false, &info));
	EXPECT_EQ(0, (long)gpu->calls);

	EXPECT_EQ(0, hmem_identify(self->ctx, &info, 1, SHIM_MEM_AUTO, true,
				   &info));
	EXPECT_EQ(SHIM_MEM_HOST, info.kind);
	/* Level Zero's loader answers by itself. */
	EXPECT_EQ(variant->kind != SHIM_MEM_ZE, (long)gpu->calls);
}

TEST_F(vendor, a_library_without_a_device_is_dropped)
{
	struct shim_support support = { .struct_size = sizeof(support) };
	struct fake_gpu *gpu = fake_gpu_load(variant->kind);

	ASSERT_NE(NULL, gpu);
	gpu->devices = 0;
	EXPECT_EQ(0, shim_mem_kind_support(self->ctx, variant->kind, &support));
	EXPECT_EQ(ENODEV, support.error);
	EXPECT_NE(NULL, strstr(support.detail, "no device"));
	EXPECT_NE(0, strlen(support.remedy));
	EXPECT_TRUE(hmem_all_plain(self->ctx));
}

TEST(vendor_calls_cannot_be_required_without_a_device)
{
	struct shim_context *ctx;

	setenv("FAKE_GPU_DEVICES", "0", 1);
	for (int kind = SHIM_MEM_CUDA; kind <= SHIM_MEM_ROCR; kind++)
		ASSERT_NE(NULL, fake_gpu_load(kind));
	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	EXPECT_EQ(-EINVAL, hmem_require_vendor(ctx));
	fake_gpu_load(SHIM_MEM_ROCR)->devices = 1;
	EXPECT_EQ(0, hmem_require_vendor(ctx));
	EXPECT_EQ(0, shim_context_close(ctx));
}

static void *load(const char *name, int flags)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/selftests/hmem/%s",
		 getenv("BUILD_DIR") ?: "build", name);
	return dlopen(path, RTLD_LAZY | flags);
}

TEST(another_library_costs_the_fast_path_one_look)
{
	struct shim_mem_info info;
	struct shim_context *ctx;
	void *library;

	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	hmem_watch_loads(ctx);
	EXPECT_TRUE(hmem_all_plain(ctx));
	library = load("empty.so", 0);
	ASSERT_NE(NULL, library);
	EXPECT_FALSE(hmem_all_plain(ctx));
	EXPECT_EQ(0, hmem_identify(ctx, &info, 1, SHIM_MEM_AUTO, true, &info));
	EXPECT_TRUE(hmem_all_plain(ctx));

	/* Closing the library that was last does not hide the next. */
	EXPECT_EQ(0, dlclose(library));
	ASSERT_NE(NULL, fake_gpu_load(SHIM_MEM_CUDA));
	EXPECT_FALSE(hmem_all_plain(ctx));
	EXPECT_EQ(0, shim_context_close(ctx));
	EXPECT_EQ(NULL, load("empty.so", RTLD_NOLOAD));
}

TEST(the_toolkits_stub_is_named)
{
	struct shim_support support = { .struct_size = sizeof(support) };
	struct shim_mem_info info = { .struct_size = sizeof(info) };
	struct shim_context *ctx;

	ASSERT_NE(NULL, load("stub/libcuda.so.1", 0));
	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	EXPECT_EQ(0, shim_mem_query(ctx, &info, &info));
	EXPECT_EQ(SHIM_MEM_HOST, info.kind);
	EXPECT_EQ(0, shim_mem_kind_support(ctx, SHIM_MEM_CUDA, &support));
	EXPECT_EQ(ELIBBAD, support.error);
	EXPECT_NE(NULL, strstr(support.detail, "stub library"));
	EXPECT_TRUE(hmem_all_plain(ctx));
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST_HARNESS_MAIN
