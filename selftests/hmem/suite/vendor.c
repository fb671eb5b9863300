// SPDX-License-Identifier: GPL-2.0
/* Memory that the program got from the vendor's own API. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "hmem/bare.h"
#include "hmem/hmem.h"
#include "hmem/suite/suite.h"

#define SMALL 5000
#define BIG (4 * MIB)

static const struct bare_ops *bare_open(void)
{
	const struct bare_ops *bare = bare_ops(variant->kind);

	bare->open();
	return bare;
}

static int export_all(const void *ptr, size_t len, struct shim_export **exp)
{
	const struct shim_export_opts opts = {
		.struct_size = sizeof(opts), .flags = SHIM_EXPORT_WIDEN_RANGE
	};

	return shim_export_mem(ctx, ptr, len, &opts, exp);
}

/* Drivers carve small allocations out of larger ones. */
static void small_allocations_cross_or_are_refused(void)
{
	const struct bare_ops *bare = bare_open();
	void *ptrs[3];

	for (size_t i = 0; i < ARRAY_SIZE(ptrs); i++) {
		ptrs[i] = bare->alloc(SMALL);
		fill(ptrs[i], SMALL, i + 1);
	}
	for (size_t i = 0; i < ARRAY_SIZE(ptrs); i++) {
		struct shim_export *exp = NULL;
		int err = export_all(ptrs[i], SMALL, &exp);

		if (variant->kind == SHIM_MEM_ZE && !gpu && err) {
			EQUAL(-EOPNOTSUPP, err);
			CHECK(strstr(shim_last_error(), "compress"));
		} else {
			OK(err);
		}
		tell(&err, sizeof(err), -1);
		if (!err)
			tell(shim_export_handle(exp),
			     sizeof(struct shim_handle), -1);
		meet();
		OK(shim_export_release(exp));
		bare->free(ptrs[i]);
	}
	bare->close();
}

static void small_allocations_cross_or_are_refused_peer(void)
{
	for (unsigned int seed = 1; seed <= 3; seed++) {
		struct shim_handle handle;
		struct shim_import *imp;
		int refused;

		hear(&refused, sizeof(refused));
		if (!refused) {
			hear(&handle, sizeof(handle));
			OK(shim_import_open(ctx, &handle, NULL, &imp));
			CHECK(holds(shim_import_ptr(imp), SMALL, seed));
			OK(shim_import_release(imp));
		}
		meet();
	}
}

static int frees_reported;

static void count_free(struct shim_context *owner,
		       const struct shim_mem_info *info)
{
	CHECK(owner == ctx && info->kind == variant->kind);
	frees_reported++;
}

static void get_backing(const void *ptr)
{
	struct hmem_backing backing;
	struct shim_mem_info info;

	OK(hmem_identify(ctx, ptr, 1, variant->kind, true, &info));
	OK(hmem_get_backing(ctx, &info, &backing));
	hmem_put_backing(ctx, &backing);
}

/* A cached export could otherwise keep freed device memory alive for ever. */
static void unannounced_frees_are_found(void)
{
	const struct shim_mem_opts opts = { sizeof(opts), 0, variant->kind, 0 };
	const struct bare_ops *bare = bare_open();
	void *ptrs[40], *ptr;

	hmem_watch_frees(ctx, count_free);
	for (size_t i = 0; i < ARRAY_SIZE(ptrs); i++)
		ptrs[i] = bare->alloc(BIG);
	for (size_t i = 0; i < ARRAY_SIZE(ptrs); i++) {
		get_backing(ptrs[i]);
		bare->free(ptrs[i]);
		/* Only ROCr says so. */
		if (variant->kind == SHIM_MEM_ROCR)
			EQUAL(i + 1, frees_reported);
		CHECK(frees_reported + 16 > (int)i);
	}

	gpu->capacity = 0;
	EQUAL(-ENOMEM, shim_mem_alloc(ctx, BIG, &opts, &ptr));
	EQUAL(ARRAY_SIZE(ptrs), frees_reported);
	bare->close();
}

static void managed_memory_is_copied_but_not_exported(void)
{
	struct shim_mem_opts opts = { sizeof(opts), SHIM_MEM_MANAGED,
				      variant->kind, 0 };
	struct shim_mem_info info = { .struct_size = sizeof(info) };
	struct shim_export *exp;
	uint64_t offset;
	char *ptr;
	int fd, err;

	err = shim_mem_alloc(allocator(), SMALL, &opts, (void **)&ptr);
	EQUAL(variant->kind == SHIM_MEM_ROCR ? -EOPNOTSUPP : 0, err);
	if (err)
		return;
	OK(shim_mem_query(ctx, ptr, &info));
	EQUAL(variant->kind, info.kind);
	EQUAL(SHIM_MEM_MANAGED, info.flags);
	OK(shim_mem_copy(ctx, ptr + 1, "managed", 8));
	OK(strcmp(ptr + 1, "managed"));
	EQUAL(-EOPNOTSUPP, export_all(ptr, SMALL, &exp));
	CHECK(strstr(shim_last_error(), "managed"));
	EQUAL(-EOPNOTSUPP,
	      shim_mem_get_dmabuf_fd(ctx, ptr, SMALL, &fd, &offset));
	OK(shim_mem_free(allocator(), ptr));
}

static void the_fake_faults_and_finds_violations(void)
{
	const struct rlimit no_core = { 0, 0 };
	char *ptr = alloc(SMALL), *other = alloc(SMALL);
	struct shim_copy *copy;
	int status;

	for (int fault = 0; fault < 2; fault++) {
		if (!fork()) {
			setrlimit(RLIMIT_CORE, &no_core);
			signal(SIGSEGV, SIG_DFL);
			_exit(fault ? *(volatile char *)ptr : 0);
		}
		CHECK(wait(&status) > 0);
		EQUAL(fault ? SIGSEGV : 0, WTERMSIG(status));
	}

	/* The driver refuses this free, so the case ends without counting leaks. */
	gpu->tolerate_violations = true;
	OK(shim_copy_start(ctx, ptr, other, SMALL, &copy));
	OK(shim_mem_free(ctx, other));
	EQUAL(1, gpu->violations);
	OK(shim_copy_wait(copy, -1));
	OK(shim_mem_free(ctx, ptr));
	_exit(0);
}

#ifdef HAVE_CUDA
/* Newer headers hide this, but every driver has it. */
CUresult cuCtxCreate_v2(CUcontext *context, unsigned int flags,
			CUdevice device);

static void the_programs_context_is_used_and_left_current(void)
{
	CUcontext own, current;
	struct shim_export *exp;
	CUdeviceptr address;
	uint64_t offset;
	char *ptr;
	int fd;

	OK(CU(cuInit)(0));
	OK(CU(cuCtxCreate_v2)(&own, 0, 0));
	OK(CU(cuMemAlloc)(&address, SMALL));
	ptr = (char *)(uintptr_t)address;
	fill(ptr, SMALL, 1);
	CHECK(holds(ptr, SMALL, 1));
	OK(export_all(ptr, SMALL, &exp));
	OK(shim_export_release(exp));
	if (gpu) {
		/* This allocation starts within a page. */
		OK(shim_mem_get_dmabuf_fd(ctx, ptr + 1, SMALL - 1, &fd,
					  &offset));
		EQUAL(513, offset);
		OK(shim_mem_put_dmabuf_fd(ctx, fd));
	}
	OK(CU(cuCtxGetCurrent)(&current));
	EQUAL(own, current);
	OK(CU(cuMemFree)(address));
	OK(CU(cuCtxDestroy)(own));
}

#endif

const struct test_case vendor_cases[] = {
	PAIR(small_allocations_cross_or_are_refused, DEVICE | PER_DRIVER),
	CASE(unannounced_frees_are_found, FAKE | PER_DRIVER),
	CASE(managed_memory_is_copied_but_not_exported, DEVICE | PER_DRIVER),
	CASE(the_fake_faults_and_finds_violations, FAKE | PER_DRIVER),
#ifdef HAVE_CUDA
	CASE(the_programs_context_is_used_and_left_current, CUDA | PER_DRIVER),
#endif
	{ 0 },
};
