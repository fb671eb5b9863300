// SPDX-License-Identifier: GPL-2.0
/* A machine without RDMA pays nothing for the verbs path, and is told why. */
#include <dlfcn.h>
#include <glob.h>
#include <shim/shim.h>

#include <kselftest_harness.h>

TEST(without_a_device_libibverbs_is_not_loaded)
{
	struct shim_endpoint_opts opts = { .struct_size = sizeof(opts) };
	struct shim_support support = { .struct_size = sizeof(support) };
	struct shim_endpoint *ep;
	struct shim_context *ctx;
	glob_t devices;

	if (glob("/sys/class/infiniband/*", 0, NULL, &devices) != GLOB_NOMATCH)
		SKIP(return, "this machine has an RDMA device");
	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	ASSERT_EQ(0, shim_path_support(ctx, SHIM_PATH_VERBS, &support));
	EXPECT_EQ(ENODEV, support.error);
	EXPECT_STREQ("this machine has no RDMA device", support.detail);
	EXPECT_STREQ("load its driver, or use tcp", support.remedy);

	ASSERT_EQ(0, shim_endpoint_open(ctx, &opts, &ep));
	EXPECT_EQ(0, shim_endpoint_close(ep));
	opts.paths = SHIM_PATH_VERBS;
	EXPECT_EQ(-ENETUNREACH, shim_endpoint_open(ctx, &opts, &ep));
	EXPECT_NE(NULL, strstr(shim_last_error(), "no RDMA device"));

	EXPECT_EQ(NULL, dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD));
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST_HARNESS_MAIN
