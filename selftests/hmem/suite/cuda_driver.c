// SPDX-License-Identifier: GPL-2.0
/* Living beside a CUDA program: its copies, captures, devices and resets. */
#include <pthread.h>

#include "hmem/suite/suite.h"

#ifdef HAVE_CUDA
#include "hmem/bare_cuda.h"

/* Too long for a send to go eagerly. */
#define LEN 20000

static bool all_are(const void *ptr, uint8_t byte)
{
	uint8_t bytes[LEN];

	memset(bytes, byte, LEN);
	return equals(ptr, bytes, LEN);
}

/* Each of these calls may return long before its bytes land. */
static void write_late(CUdeviceptr dst, CUdeviceptr spare, uint8_t byte)
{
	uint8_t bytes[LEN];

	memset(bytes, byte, LEN);
	OK(CU(cuMemcpyHtoD)(spare, bytes, LEN));
	stall();
	if (byte % 3 == 0)
		OK(CU(cuMemcpyDtoD)(dst, spare, LEN));
	else if (byte % 3 == 1)
		OK(CU(cuMemsetD8)(dst, byte, LEN));
	else
		OK(CU(cuMemcpyHtoD)(dst, bytes, LEN));
}

/* The first round is the first that libshim sees of the memory. */
static void check_order(CUdeviceptr address)
{
	const CUdeviceptr spare = plain_new(LEN);

	for (uint8_t byte = 3; byte < 7; byte++) {
		write_late(address, spare, byte);
		CHECK(all_are(ptr_of(address), byte));
		stall_end();
	}
	write_late(address, spare, 9);
	fill(ptr_of(address), LEN, 1);
	stall_end();
	CHECK(holds(ptr_of(address), LEN, 1));
	OK(CU(cuMemFree)(spare));
}

static void copies_follow_cudamemcpy_to_our_memory(void)
{
	char *ptr = alloc(LEN);

	use_device(0);
	check_order((uintptr_t)ptr);
	OK(shim_mem_free(ctx, ptr));
	leave_device(0);
}

static CUdeviceptr own_new(void)
{
	return variant->flags ? segment_new(1, BY_FD) : plain_new(PIECE);
}

static void own_free(CUdeviceptr address)
{
	if (variant->flags)
		segment_free(address, 1);
	else
		OK(CU(cuMemFree)(address));
}

static void copies_follow_cudamemcpy_to_the_programs(void)
{
	CUdeviceptr address;

	use_device(0);
	address = own_new();
	check_order(address);
	own_free(address);
	leave_device(0);
}

static void copies_follow_cudamemcpy_to_a_pool(void)
{
	CUdeviceptr address;
	CUmemoryPool pool;

	use_device(0);
	pool = pool_new(UNSHARED);
	address = pooled_new(pool, LEN);
	check_order(address);
	OK(CU(cuMemFree)(address));
	OK(CU(cuMemPoolDestroy)(pool));
	leave_device(0);
}

static void copies_follow_cudamemcpy_before_cuda_12_1(void)
{
	gpu->version = FAKE_CUDA_11;
	copies_follow_cudamemcpy_to_the_programs();
	copies_follow_cudamemcpy_to_our_memory();
}

/* Neither reader is in this process, so no stream could order them. */
static void exports_and_sends_follow_cudamemcpy(void)
{
	CUdeviceptr address, spare;
	struct shim_export *exp;

	use_device(0);
	address = own_new();
	spare = plain_new(LEN);
	talk_open(SHIM_ENDPOINT_PEERS_MAY_MAP);
	write_late(address, spare, 3);
	exp = offer(ptr_of(address), LEN, 0);
	talk_meet();
	stall_end();
	for (uint8_t byte = 4; byte < 7; byte++) {
		write_late(address, spare, byte);
		send_all(ptr_of(address), LEN);
		stall_end();
	}
	talk_close();
	OK(shim_export_release(exp));
	own_free(address);
	OK(CU(cuMemFree)(spare));
	leave_device(0);
}

static void exports_and_sends_follow_cudamemcpy_peer(void)
{
	char *ptr = alloc(LEN);
	struct shim_handle handle;
	struct shim_import *imp;

	talk_open(0);
	imp = accept_offer(&handle);
	CHECK(all_are(shim_import_ptr(imp), 3));
	OK(shim_import_release(imp));
	talk_meet();
	for (uint8_t byte = 4; byte < 7; byte++) {
		recv_all(ptr, LEN);
		CHECK(all_are(ptr, byte));
	}
	CHECK(received_directly());
	talk_close();
	OK(shim_mem_free(ctx, ptr));
}

static void a_copy_waits_for_no_kernel_after_the_first(void)
{
	CUdeviceptr address;

	use_device(0);
	address = own_new();
	fill(ptr_of(address), LEN, 1);
	stall_for(20000);
	CHECK(holds(ptr_of(address), LEN, 1));
	CHECK(is_stalled());
	stall_end();
	own_free(address);
	leave_device(0);
}

static void *use_memory(void *theirs)
{
	char *ptr = alloc(LEN);
	struct shim_export *exp;

	fill(theirs, LEN, 1);
	OK(shim_mem_copy(ctx, ptr, theirs, LEN));
	CHECK(holds(ptr, LEN, 1));
	OK(try_export(theirs, LEN, 0, &exp));
	OK(shim_export_release(exp));
	return ptr;
}

/* In the capturing thread and in another, on either sort of stream. */
static void a_graph_capture_is_not_broken(void)
{
	use_device(0);
	for (int round = 0; round < 4; round++) {
		const CUdeviceptr address = own_new();
		CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
		pthread_t thread;
		CUstream stream;
		CUgraph graph;
		void *ptr;

		OK(CU(cuStreamCreate)(&stream,
				      round & 1 ? CU_STREAM_NON_BLOCKING : 0));
		OK(CU(cuStreamBeginCapture)(stream, mode));
		if (round & 2) {
			OK(pthread_create(&thread, NULL, use_memory,
					  ptr_of(address)));
			OK(pthread_join(thread, &ptr));
		} else {
			ptr = use_memory(ptr_of(address));
		}
		OK(shim_mem_free(ctx, ptr));
		OK(CU(cuStreamEndCapture)(stream, &graph));
		OK(CU(cuThreadExchangeStreamCaptureMode)(&mode));
		EQUAL(CU_STREAM_CAPTURE_MODE_GLOBAL, mode);
		OK(CU(cuStreamDestroy)(stream));
		own_free(address);
	}
	leave_device(0);
}

static void a_context_closes_after_a_reset(void)
{
	static uint8_t pinned[LEN];
	char *ptr = alloc(LEN);

	OK(shim_mem_register_host(ctx, SHIM_MEM_CUDA, pinned, LEN));
	fill(ptr, LEN, 1);
	OK(shim_mem_free(ctx, ptr));
	OK(CU(cuDevicePrimaryCtxReset)(0));
	OK(shim_mem_unregister_host(ctx, SHIM_MEM_CUDA, pinned));
	OK(shim_context_close(ctx));
	ctx = NULL;
	CHECK(!has_context(0));
}

static void work_goes_on_after_a_reset(void)
{
	char *lost = alloc(PIECE), *ptr, byte;
	CUdeviceptr address;

	fill(lost, LEN, 1);
	OK(CU(cuDevicePrimaryCtxReset)(0));
	EQUAL(-ESTALE, shim_mem_copy(ctx, &byte, lost, 1));
	CHECK(strstr(shim_last_error(), "reset"));

	/* Freeing what was lost must not free what has taken its place. */
	use_device(0);
	address = plain_new(2 * PIECE);
	if (gpu)
		EQUAL(lost, ptr_of(address));
	fill(ptr_of(address), 2 * PIECE, 2);
	OK(shim_mem_free(ctx, lost));
	ptr = alloc(LEN);
	OK(shim_mem_copy(ctx, ptr, ptr_of(address), LEN));
	CHECK(holds(ptr, LEN, 2));
	OK(shim_mem_free(ctx, ptr));
	OK(CU(cuMemFree)(address));
	leave_device(0);
}

static void a_reset_fails_a_running_copy(void)
{
	static uint8_t bytes[LEN];
	char *ptr = alloc(LEN);
	struct shim_copy *copy;

	OK(shim_copy_start(ctx, ptr, bytes, LEN, &copy));
	OK(CU(cuDevicePrimaryCtxReset)(0));
	EQUAL(-EIO, shim_copy_wait(copy, -1));
	OK(shim_mem_free(ctx, ptr));
}

static void offer_twice(void)
{
	char *ptrs[2];
	struct shim_export *exps[2];

	for (int i = 0; i < 2; i++) {
		ptrs[i] = alloc(LEN);
		fill(ptrs[i], LEN, i + 1);
		exps[i] = offer(ptrs[i], LEN, 0);
	}
	meet();
	OK(shim_export_release_batch(exps, 2));
	for (int i = 0; i < 2; i++)
		OK(shim_mem_free(ctx, ptrs[i]));
}

static void cached_imports_are_opened_again_after_a_reset(void)
{
	offer_twice();
}

static void cached_imports_are_opened_again_after_a_reset_peer(void)
{
	struct shim_handle handles[2];
	struct shim_import *imp;

	for (int i = 0; i < 2; i++)
		OK(shim_import_release(accept_offer(&handles[i])));
	OK(CU(cuDevicePrimaryCtxReset)(0));
	for (int i = 2; i--;) {
		OK(shim_import_open(ctx, &handles[i], NULL, &imp));
		CHECK(holds(shim_import_ptr(imp), LEN, i + 1));
		OK(shim_import_release(imp));
	}
	meet();
}

static void need_two_peers(void)
{
	int count, can;

	OK(CU(cuInit)(0));
	OK(CU(cuDeviceGetCount)(&count));
	if (count < 2)
		skip("there is one device");
	OK(CU(cuDeviceCanAccessPeer)(&can, 1, 0));
	if (!can)
		skip("the devices are not peers");
}

static void import_from_device_1(uint32_t mapped_for)
{
	struct shim_mem_info info = { .struct_size = sizeof(info) };
	char *ptr;

	use_device(1);
	ptr = alloc_as(ctx, variant, LEN, 1);
	for (unsigned int seed = 1; seed <= 2; seed++) {
		struct shim_handle handle;
		struct shim_import *imp = accept_offer(&handle);
		void *theirs = shim_import_ptr(imp);

		OK(shim_mem_query(ctx, theirs, &info));
		EQUAL(mapped_for, info.device);
		EQUAL(mapped_for == 1,
		      !!ATTRIBUTE((uintptr_t)theirs, ACCESS_FLAGS));
		OK(shim_mem_copy(ctx, ptr, theirs, LEN));
		CHECK(holds(ptr, LEN, seed));
		OK(shim_import_release(imp));
	}
	EQUAL(mapped_for == 0, has_context(0));
	OK(shim_mem_free(ctx, ptr));
	meet();
	leave_device(1);
}

static void an_import_opens_on_the_importers_device(void)
{
	need_two_peers();
	offer_twice();
}

static void an_import_opens_on_the_importers_device_peer(void)
{
	need_two_peers();
	import_from_device_1(1);
	if (gpu)
		EQUAL(0, gpu->staged_copies);
}

static void an_import_from_no_peer_opens_on_the_exporters(void)
{
	offer_twice();
}

static void an_import_from_no_peer_opens_on_the_exporters_peer(void)
{
	gpu->no_peer_access = true;
	import_from_device_1(0);
}

static void a_copy_between_peers_enables_their_access(void)
{
	char *near, *far;

	need_two_peers();
	use_device(1);
	near = alloc_as(ctx, variant, LEN, 1);
	far = alloc(LEN);
	fill(far, LEN, 1);
	OK(shim_mem_copy(ctx, near, far, LEN));
	CHECK(holds(near, LEN, 1));
	CHECK(ATTRIBUTE((uintptr_t)far, ACCESS_FLAGS));
	if (gpu)
		EQUAL(0, gpu->staged_copies);
	OK(shim_mem_free(ctx, near));
	OK(shim_mem_free(ctx, far));
	leave_device(1);
}

static void a_pool_that_is_closed_to_a_device_is_copied_to_it(void)
{
	CUdeviceptr address;
	CUmemoryPool pool;
	char *near;

	need_two_peers();
	use_device(0);
	pool = pool_new(UNSHARED);
	address = pooled_new(pool, LEN);
	near = alloc_as(ctx, variant, LEN, 1);
	fill(ptr_of(address), LEN, 1);
	OK(shim_mem_copy(ctx, near, ptr_of(address), LEN));
	CHECK(holds(near, LEN, 1));
	OK(shim_mem_free(ctx, near));
	OK(CU(cuMemFree)(address));
	OK(CU(cuMemPoolDestroy)(pool));
	leave_device(0);
}

static void half_registered_host_memory_is_copied(void)
{
	uint8_t *bytes = pattern(PIECE, 1);
	char *ptr = alloc(PIECE);

	OK(shim_mem_register_host(ctx, SHIM_MEM_CUDA, bytes, PIECE / 2));
	OK(shim_mem_copy(ctx, ptr, bytes, PIECE));
	CHECK(holds(ptr, PIECE, 1));
	memset(bytes, 0, PIECE);
	OK(shim_mem_copy(ctx, bytes, ptr, PIECE));
	CHECK(holds(bytes, PIECE, 1));
	OK(shim_mem_unregister_host(ctx, SHIM_MEM_CUDA, bytes));
	OK(shim_mem_free(ctx, ptr));
	free(bytes);
}
#endif

const struct test_case cuda_driver_cases[] = {
#ifdef HAVE_CUDA
	CASE(copies_follow_cudamemcpy_to_our_memory, CUDA),
	CASE(copies_follow_cudamemcpy_to_the_programs, CUDA),
	CASE(copies_follow_cudamemcpy_to_a_pool, CUDA | PER_DRIVER),
	CASE(copies_follow_cudamemcpy_before_cuda_12_1, CUDA | FAKE),
	PAIR(exports_and_sends_follow_cudamemcpy, CUDA),
	CASE(a_copy_waits_for_no_kernel_after_the_first, CUDA),
	CASE(a_graph_capture_is_not_broken, CUDA),
	CASE(a_context_closes_after_a_reset, CUDA),
	CASE(work_goes_on_after_a_reset, CUDA | PER_DRIVER),
	CASE(a_reset_fails_a_running_copy, CUDA | FAKE),
	PAIR(cached_imports_are_opened_again_after_a_reset, CUDA),
	PAIR(an_import_opens_on_the_importers_device, CUDA),
	PAIR(an_import_from_no_peer_opens_on_the_exporters, CUDA | FAKE),
	CASE(a_copy_between_peers_enables_their_access, CUDA),
	CASE(a_pool_that_is_closed_to_a_device_is_copied_to_it,
	     CUDA | PER_DRIVER),
	CASE(half_registered_host_memory_is_copied, CUDA | PER_DRIVER),
#endif
	{ 0 },
};
