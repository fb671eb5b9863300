// SPDX-License-Identifier: GPL-2.0
/* Points on the program's streams. */
#include "hmem/bare.h"
#include "hmem/hmem.h"
#include "hmem/suite/suite.h"

#define SMALL 5000

static const struct bare_ops *bare;

static void *open_stream(void)
{
	bare = bare_ops(variant->kind);
	bare->open();
	return bare->stream_new();
}

static void close_stream(void *stream)
{
	bare->stream_free(stream);
	bare->close();
}

static struct hmem_point *record(void *handle)
{
	const struct hmem_stream stream = { .handle = handle };
	struct hmem_point *point;

	OK(hmem_point_record(ctx, &stream, &point));
	return point;
}

static void check_point_follows_kernel(void *stream)
{
	struct fake_kernel before = { 0 }, after = { 0 };
	struct hmem_point *point;

	gpu->launch(stream, &before);
	point = record(stream);
	gpu->launch(stream, &after);
	EQUAL(-EAGAIN, hmem_point_poll(point));
	gpu->release(&before);
	OK(hmem_point_poll(point));
	OK(hmem_point_poll(point));
	hmem_point_put(point);
	gpu->release(&after);
}

static void a_point_follows_only_its_own_stream(void)
{
	void *stream = open_stream(), *other = bare->stream_new();
	struct fake_kernel unrelated = { 0 };
	long acquisitions;

	gpu->launch(other, &unrelated);
	check_point_follows_kernel(stream);
	acquisitions = gpu->acquisitions;
	check_point_follows_kernel(stream);
	EQUAL(acquisitions, gpu->acquisitions);
	EQUAL(0, gpu->device_syncs + gpu->stream_syncs);
	gpu->release(&unrelated);
	bare->stream_free(other);
	close_stream(stream);
}

static void a_pending_point_can_be_put(void)
{
	void *stream = open_stream(), *other = bare->stream_new();
	struct fake_kernel kernel = { 0 };

	gpu->launch(other, &kernel);
	hmem_point_put(record(other));
	check_point_follows_kernel(stream);
	gpu->release(&kernel);
	bare->stream_free(other);
	close_stream(stream);
}

static void default_streams_work_where_they_exist(void)
{
	const struct hmem_stream null = { .kind = variant->kind };
	void *stream = open_stream(), *per_thread = (void *)2;
	struct hmem_point *point;

	if (variant->kind == SHIM_MEM_ZE) {
		EQUAL(-EINVAL, hmem_point_record(ctx, &null, &point));
		CHECK(strstr(shim_last_error(), "immediate command list"));
	} else {
		check_point_follows_kernel(NULL);
		check_point_follows_kernel(per_thread);
	}
	close_stream(stream);
}

static void the_vendor_is_found_or_asked_for(void)
{
	const struct bare_ops *rival = bare_ops(
		variant->kind == SHIM_MEM_CUDA ? SHIM_MEM_ZE : SHIM_MEM_CUDA);
	struct hmem_stream stream = { .handle = &stream };
	struct hmem_point *point;

	EQUAL(-EINVAL, hmem_point_record(ctx, &stream, &point));
	CHECK(strstr(shim_last_error(), "started neither"));
	stream.handle = open_stream();
	hmem_point_put(record(stream.handle));

	rival->open();
	EQUAL(-EINVAL, hmem_point_record(ctx, &stream, &point));
	CHECK(strstr(shim_last_error(), "name its vendor"));
	if (variant->kind == SHIM_MEM_CUDA) {
		OK(shim_mem_register_host(ctx, variant->kind, &stream, 1));
		stream.ptr = &stream;
		OK(hmem_point_record(ctx, &stream, &point));
		hmem_point_put(point);
		OK(shim_mem_unregister_host(ctx, variant->kind, &stream));
	}
	stream.kind = variant->kind;
	OK(hmem_point_record(ctx, &stream, &point));
	hmem_point_put(point);
	rival->close();
	close_stream(stream.handle);
}

static void a_stream_needs_hip_and_no_capture(void)
{
	struct hmem_stream stream = { .kind = SHIM_MEM_ROCR };
	int (*begin_capture)(void *stream, int mode);
	struct hmem_point *point;

	EQUAL(-EOPNOTSUPP, hmem_point_record(ctx, &stream, &point));
	CHECK(strstr(shim_last_error(), "not loaded HIP"));
	stream.handle = open_stream();
	begin_capture = dlsym(fake_hip_load(), "hipStreamBeginCapture");
	OK(begin_capture(stream.handle, 0));
	EQUAL(-EOPNOTSUPP, hmem_point_record(ctx, &stream, &point));
	CHECK(strstr(shim_last_error(), "capture"));
	close_stream(stream.handle);
}

#ifdef HAVE_CUDA
static void a_capturing_stream_is_refused(void)
{
	const struct hmem_stream stream = { .handle = open_stream() };
	struct hmem_point *point;
	CUgraph graph;

	OK(CU(cuStreamBeginCapture)(stream.handle,
				    CU_STREAM_CAPTURE_MODE_GLOBAL));
	EQUAL(-EOPNOTSUPP, hmem_point_record(ctx, &stream, &point));
	CHECK(strstr(shim_last_error(), "capture"));
	OK(CU(cuStreamEndCapture)(stream.handle, &graph));
	close_stream(stream.handle);
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned int flags,
			CUdevice device);

/* The fake refuses to destroy a context that still has an event. */
static void points_outlive_contexts(void)
{
	void *stream = open_stream();
	struct hmem_point *point;
	CUcontext own;

	OK(CU(cuCtxCreate_v2)(&own, 0, 1));
	check_point_follows_kernel(CU_STREAM_LEGACY);
	check_point_follows_kernel(stream);
	OK(CU(cuCtxDestroy)(own));

	point = record(stream);
	close_stream(stream);
	OK(CU(cuDevicePrimaryCtxReset)(0));
	EQUAL(-EIO, hmem_point_poll(point));
	hmem_point_put(point);
	stream = open_stream();
	check_point_follows_kernel(stream);
	close_stream(stream);
}
#endif

static void naming_a_stream_skips_the_default_one(void)
{
	void *stream = open_stream(), *ptr = bare->alloc(SMALL);
	struct fake_kernel kernel = { 0 };
	struct shim_mem_info info;

	gpu->launch(NULL, &kernel);
	OK(hmem_identify_nowait(ctx, ptr, SMALL, SHIM_MEM_AUTO, true, &info));
	check_point_follows_kernel(stream);
	kernel.released = true;
	OK(hmem_identify(ctx, ptr, SMALL, SHIM_MEM_AUTO, true, &info));
	CHECK(kernel.ended);
	bare->free(ptr);
	close_stream(stream);
}

/* Queues @kernel behind a new gate, and checks that it cannot run yet. */
static struct hmem_point *hold(void *handle, struct fake_kernel *kernel)
{
	const struct hmem_stream stream = { .handle = handle };
	struct hmem_point *gate;

	*kernel = (struct fake_kernel){ 0 };
	OK(hmem_gate_add(ctx, &stream, &gate));
	gpu->launch(handle, kernel);
	gpu->release(kernel);
	CHECK(!kernel->ended);
	return gate;
}

static bool can_end(struct fake_kernel *kernel)
{
	gpu->release(kernel);
	return kernel->ended;
}

static void a_gate_holds_its_stream_until_it_is_opened(void)
{
	void *stream = open_stream(), *other = bare->stream_new();
	struct fake_kernel earlier = { 0 }, first, second;
	struct hmem_point *gate;
	long acquisitions;

	/* The first gate is open, but not passed, when the second is added. */
	gpu->launch(stream, &earlier);
	hmem_gate_open(hold(stream, &first));
	gate = hold(other, &second);
	CHECK(can_end(&earlier) && can_end(&first) && !can_end(&second));
	hmem_gate_open(gate);
	CHECK(can_end(&second));

	acquisitions = gpu->acquisitions;
	for (int i = 0; i < 3; i++) {
		hmem_gate_open(hold(stream, &first));
		CHECK(can_end(&first));
	}
	EQUAL(acquisitions, gpu->acquisitions);
	EQUAL(0, gpu->device_syncs + gpu->stream_syncs);
	bare->stream_free(other);
	close_stream(stream);
}

#define EACH_FAKE (FAKE | PER_DRIVER)

const struct test_case point_cases[] = {
	CASE(a_point_follows_only_its_own_stream, EACH_FAKE),
	CASE(a_pending_point_can_be_put, EACH_FAKE),
	CASE(default_streams_work_where_they_exist, EACH_FAKE),
	CASE(the_vendor_is_found_or_asked_for, EACH_FAKE | ALL_KINDS),
	CASE(a_stream_needs_hip_and_no_capture, EACH_FAKE | ROCR),
#ifdef HAVE_CUDA
	CASE(a_capturing_stream_is_refused, EACH_FAKE | CUDA),
	CASE(points_outlive_contexts, EACH_FAKE | CUDA),
#endif
	CASE(naming_a_stream_skips_the_default_one, EACH_FAKE | CUDA),
	CASE(a_gate_holds_its_stream_until_it_is_opened, EACH_FAKE),
	{ 0 },
};
