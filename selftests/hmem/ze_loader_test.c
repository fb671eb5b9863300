// SPDX-License-Identifier: GPL-2.0
/* libshim beside a program that uses a loader with zeInitDrivers(). */
#include <shim/shim.h>

#include "fake/fake.h"
#include "hmem/bare.h"
#include "hmem/backend/ze/api.h"

#include <kselftest_harness.h>

FIXTURE(loader)
{
	struct shim_context *ctx;
	struct fake_gpu *gpu;
};

FIXTURE_VARIANT(loader)
{
	/* As hwloc does, in every MPI program. */
	bool sysman;
};

/* clang-format off */
FIXTURE_VARIANT_ADD(loader, loaded) { false };
FIXTURE_VARIANT_ADD(loader, with_sysman) { true };
/* clang-format on */

FIXTURE_SETUP(loader)
{
	ze_result_t (*init)(uint32_t flags);
	char path[PATH_MAX];

	snprintf(path, sizeof(path),
		 "%s/selftests/fake/loader/libze_loader.so.1",
		 getenv("BUILD_DIR") ?: "build");
	ASSERT_NE(NULL, dlopen(path, RTLD_NOW));
	self->gpu = fake_gpu_load(SHIM_MEM_ZE);
	ASSERT_NE(NULL, self->gpu);
	init = bare_symbol(SHIM_MEM_ZE, "zesInit");
	if (variant->sysman)
		ASSERT_EQ(0, init(0));
	ASSERT_EQ(0, shim_context_open(NULL, &self->ctx));
}

FIXTURE_TEARDOWN(loader)
{
	EXPECT_EQ(0, shim_context_close(self->ctx));
}

TEST_F(loader, is_started_by_the_program_alone)
{
	ze_result_t (*init)(uint32_t * count, ze_driver_handle_t * drivers,
			    struct ze_driver_types * types) =
		bare_symbol(SHIM_MEM_ZE, "zeInitDrivers");
	struct ze_driver_types types = { ZE_DRIVER_TYPES, NULL, 1 };
	const ze_context_desc_t desc = {
		.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC
	};
	const ze_device_mem_alloc_desc_t memory = {
		.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC
	};
	struct shim_mem_info info = { .struct_size = sizeof(info) };
	ze_context_handle_t context;
	ze_driver_handle_t driver;
	ze_device_handle_t device;
	uint32_t count = 1;
	void *ptr;

	EXPECT_EQ(0, shim_mem_query(self->ctx, &info, &info));
	EXPECT_EQ(SHIM_MEM_HOST, info.kind);
	EXPECT_EQ(0, (long)self->gpu->calls);

	ASSERT_EQ(0, init(&count, &driver, &types));
	ASSERT_EQ(0, ZE(zeDeviceGet)(driver, &count, &device));
	ASSERT_EQ(0, ZE(zeContextCreate)(driver, &desc, &context));
	ASSERT_EQ(0,
		  ZE(zeMemAllocDevice)(context, &memory, 1, 0, device, &ptr));
	EXPECT_EQ(0, shim_mem_query(self->ctx, ptr, &info));
	EXPECT_EQ(SHIM_MEM_ZE, info.kind);
	EXPECT_EQ(0, ZE(zeMemFree)(context, ptr));
	EXPECT_EQ(0, ZE(zeContextDestroy)(context));
}

TEST_F(loader, is_started_by_naming_the_kind)
{
	const struct shim_mem_opts opts = { sizeof(opts), 0, SHIM_MEM_ZE, 0 };
	void *ptr;

	ASSERT_EQ(0, shim_mem_alloc(self->ctx, 1, &opts, &ptr));
	EXPECT_EQ(0, shim_mem_free(self->ctx, ptr));
}

TEST_HARNESS_MAIN
