// SPDX-License-Identifier: GPL-2.0
/* Long lists in shim_import_readv() and shim_import_writev(). */
#include <sys/mman.h>

#include "fake/fake.h"

#include "routes.h"

#define BLOCK 64
#define BLOCKS ((size_t)10000)
#define POOLS 4

/* Visits each of @count places once, if that is no multiple of 7919. */
static size_t shuffled(size_t i, size_t count)
{
	return i * 7919 % count;
}

TEST_F_TIMEOUT(route, the_longest_list_is_copied_and_a_bad_segment_named,
	       LONG_TIMEOUT)
{
	const size_t count = getenv("HMEM_SHIM_KO") ? BLOCKS :
						      SHIM_SEGMENTS_MAX;
	struct shim_segment *segments = calloc(count, sizeof(*segments));
	char *theirs = alloc_filled(self->ctx, SHIM_MEM_HOST, 1 << 20, 1);
	char *small = alloc_filled(self->ctx, SHIM_MEM_HOST, PAGE, 1);
	struct shim_export *exp = must_export(self->ctx, theirs, 1 << 20, NULL);
	struct shim_import *imp = must_import(self->ctx,
					      shim_export_handle(exp));
	char *ours = malloc(count);

	for (size_t i = 0; i < count; i++)
		segments[i] = (struct shim_segment){ shuffled(i, count),
						     ours + i, 1 };
	ASSERT_EQ(0, shim_import_readv(imp, segments, count, -1));
	for (size_t i = 0; i < count; i++)
		ASSERT_EQ(theirs[shuffled(i, count)], ours[i]);
	fill(ours, count, 2);
	ASSERT_EQ(0, shim_import_writev(imp, segments, count, -1));
	for (size_t i = 0; i < count; i++)
		ASSERT_EQ(theirs[shuffled(i, count)], ours[i]);

	segments[9876] = (struct shim_segment){ 1 << 20, ours, 1 };
	EXPECT_EQ(-ERANGE, shim_import_readv(imp, segments, count, -1));
	EXPECT_TRUE(error_says("segment 9876:"));
	segments[9875] = (struct shim_segment){ 0, small, 1 };
	segments[9876] = (struct shim_segment){ 0, small + PAGE - 1, 2 };
	EXPECT_EQ(-EINVAL, shim_import_readv(imp, segments, count, -1));
	EXPECT_TRUE(error_says("segment 9876:"));

	shim_import_release(imp);
	shim_export_release(exp);
	shim_mem_free(self->ctx, theirs);
	shim_mem_free(self->ctx, small);
	free(segments);
	free(ours);
}

/* With the module, an enforced export makes the kernel copy. */
TEST_F_TIMEOUT(route, device_segments_go_in_batches, LONG_TIMEOUT)
{
	static struct shim_segment segments[BLOCKS];
	static char expected[BLOCKS * BLOCK];
	struct fake_gpu *gpu = fake_gpu_load(SHIM_MEM_CUDA);
	const struct shim_mem_opts cuda = { sizeof(cuda),
					    .kind = SHIM_MEM_CUDA };
	const size_t size = sizeof(expected);
	struct shim_export *exp;
	struct shim_import *imp;
	void *pools[POOLS];
	char *theirs;
	long calls;

	if (!gpu)
		SKIP(return, "the CUDA backend is not built");
	theirs = alloc_filled(self->ctx, SHIM_MEM_HOST, size, 1);
	memcpy(expected, theirs, size);
	exp = must_export(
		self->ctx, theirs, size,
		EXPORT_OPTS(.flags = variant->route == SHIM_ROUTE_MODULE ?
					     SHIM_EXPORT_ENFORCED :
					     0));
	imp = must_import(self->ctx, shim_export_handle(exp));
	for (int i = 0; i < POOLS; i++)
		ASSERT_EQ(0, shim_mem_alloc(self->ctx, size, &cuda, &pools[i]));
	for (size_t i = 0; i < BLOCKS; i++)
		segments[i] = (struct shim_segment){
			shuffled(i, BLOCKS) * BLOCK,
			(char *)pools[i % POOLS] + i * BLOCK, BLOCK
		};

	calls = gpu->calls;
	ASSERT_EQ(0, shim_import_readv(imp, segments, BLOCKS, -1));
	EXPECT_GE(100, gpu->calls - calls);
	memset(theirs, 0, size);
	calls = gpu->calls;
	ASSERT_EQ(0, shim_import_writev(imp, segments, BLOCKS, -1));
	EXPECT_GE(100, gpu->calls - calls);
	EXPECT_EQ(0, memcmp(expected, theirs, size));

	shim_import_release(imp);
	shim_export_release(exp);
	shim_mem_free(self->ctx, theirs);
	for (int i = 0; i < POOLS; i++)
		shim_mem_free(self->ctx, pools[i]);
}

TEST(the_module_names_a_segment_that_faults)
{
	char *pages = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct shim_segment segments[300];
	struct shim_context *ctx;
	struct shim_export *exp;
	struct shim_import *imp;

	if (!have_module())
		SKIP(return, "the module is not loaded");
	ctx = open_context(0);
	ASSERT_EQ(0, mprotect(pages + PAGE, PAGE, PROT_NONE));
	exp = must_export(ctx, pages + 1, 100, NULL);
	imp = must_import(ctx, shim_export_handle(exp));
	for (size_t i = 0; i < ARRAY_SIZE(segments); i++)
		segments[i] = (struct shim_segment){
			0, pages + (i == 277 ? PAGE : 200), 1
		};
	EXPECT_EQ(-EFAULT,
		  shim_import_readv(imp, segments, ARRAY_SIZE(segments), -1));
	EXPECT_TRUE(error_says("segment 277:"));
	shim_import_release(imp);
	shim_export_release(exp);
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST_HARNESS_MAIN
