// SPDX-License-Identifier: MIT
/*
 * ROCm: points and gates on the program's streams. ROCr has none, so they are
 * HIP's, which is used only if the program has loaded it.
 */
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "hmem/backend/rocr/rocr.h"

#define HIP_LIBRARY "libamdhip64.so"
#define HIP_SYMBOL(name) LIBRARY_SYMBOL(struct hip, name, false)

struct hip_point {
	void *event;
	/* A gate has only this: signal memory, which grows by one at each use. */
	void *opened;
};

static int find_hip(struct dl_phdr_info *object, size_t size, void *path)
{
	const char *file = strrchr(object->dlpi_name, '/');

	(void)size;
	file = file ? file + 1 : object->dlpi_name;
	return !strncmp(file, HIP_LIBRARY, strlen(HIP_LIBRARY)) &&
	       snprintf(path, PATH_MAX, "%s", object->dlpi_name);
}

/* Its soname has ROCm's version, and frameworks bring their own. */
static int load_hip(struct hmem_backend *backend)
{
	/* clang-format off */
	static const struct library_symbol symbols[] = {
		HIP_FUNCTIONS(HIP_SYMBOL)
		{ 0 },
	};
	/* clang-format on */
	struct rocr *rocr = backend->state;
	char path[PATH_MAX];
	int err = 0;

	if (likely(rocr->has_hip))
		return 0;
	if (!dl_iterate_phdr(find_hip, path))
		return fail(
			EOPNOTSUPP,
			"a stream for rocr memory must be a hipStream_t, but the program has not loaded HIP; wait for the queue's work before the call");
	pthread_mutex_lock(&backend->hmem->load_lock);
	if (!rocr->has_hip)
		err = library_load(path, "use ROCm 5.2 or later", symbols,
				   &rocr->hip);
	rocr->has_hip = !err;
	pthread_mutex_unlock(&backend->hmem->load_lock);
	return err;
}

static int hip_check(int result, const char *call)
{
	if (result == HIP_ERROR_NOT_READY)
		return -EAGAIN;
	if (likely(!result))
		return 0;
	return fail(result == HIP_ERROR_OUT_OF_MEMORY ? ENOMEM : EIO,
		    "%s failed with HIP error %d", call, result);
}

#define hip_call(hip, name, ...) hip_check((hip)->name(__VA_ARGS__), #name)

static const struct hip *hip_of(const struct hmem_backend *backend)
{
	return &((struct rocr *)backend->state)->hip;
}

static enum hmem_claim hip_claim(struct hmem_backend *backend,
				 const struct hmem_stream *stream)
{
	hsa_amd_pointer_info_t about = { .size = sizeof(about) };
	const struct rocr *rocr = backend->state;

	if (rocr->hsa_amd_pointer_info(stream->ptr ?: &about, &about, NULL,
				       NULL, NULL) ||
	    load_hip(backend))
		return HMEM_UNUSED;
	return about.type == HSA_EXT_POINTER_TYPE_UNKNOWN ? HMEM_IN_USE :
							    HMEM_PINNED;
}

/* An event can be recorded only on the device that it was made on. */
static int hip_locate(struct hmem_backend *backend,
		      const struct hmem_stream *stream, uint32_t *queue)
{
	const struct hip *hip = hip_of(backend);
	int device, result, capturing = 0;
	int err = load_hip(backend);

	if (err)
		return err;
	device = hip->hipGetStreamDeviceId(stream->handle);
	if (device < 0)
		return fail(EINVAL, "%p is not a hipStream_t", stream->handle);
	*queue = device;
	result = hip->hipStreamIsCapturing(stream->handle, &capturing);
	if (capturing || result == HIP_ERROR_CAPTURE_IMPLICIT)
		return hmem_fail_capturing();
	return hip_check(result, "hipStreamIsCapturing");
}

static int make_on(const struct hip *hip, int device, struct hip_point *point,
		   bool gate)
{
	int current, err = hip_call(hip, hipGetDevice, &current);

	if (!err && current != device)
		err = hip_call(hip, hipSetDevice, device);
	if (err)
		return err;
	err = gate ? hip_call(hip, hipExtMallocWithFlags, &point->opened,
			      sizeof(uint64_t), HIP_MALLOC_SIGNAL_MEMORY) :
		     hip_call(hip, hipEventCreateWithFlags, &point->event,
			      HIP_EVENT_DISABLE_TIMING);
	if (current != device)
		hip->hipSetDevice(current);
	return err;
}

static int hip_record(struct hmem_backend *backend, uint32_t queue,
		      const struct hmem_stream *stream, void *data)
{
	const struct hip *hip = hip_of(backend);
	struct hip_point *point = data;
	int err = point->event ? 0 : make_on(hip, (int)queue, point, false);

	return err   ?:
		       hip_call(hip, hipEventRecord, point->event,
				stream->handle);
}

static int hip_add_gate(struct hmem_backend *backend, uint32_t queue,
			const struct hmem_stream *stream, void *data)
{
	const struct hip *hip = hip_of(backend);
	struct hip_point *gate = data;
	int err = gate->opened ? 0 : make_on(hip, (int)queue, gate, true);

	return err   ?:
		       hip_call(hip, hipStreamWaitValue64, stream->handle,
				gate->opened, *(uint64_t *)gate->opened + 1,
				HIP_WAIT_VALUE_GTE, UINT64_MAX);
}

static void hip_open_gate(struct hmem_backend *backend, void *data)
{
	const struct hip_point *gate = data;

	(void)backend;
	__atomic_add_fetch((uint64_t *)gate->opened, 1, __ATOMIC_RELEASE);
}

/*
 * The relaxed mode breaks no capture. Before ROCm 7, the call that ends it also
 * keeps "not ready" from becoming the program's hipGetLastError().
 */
static int hip_poll(struct hmem_backend *backend, void *data)
{
	const struct hip *hip = hip_of(backend);
	const struct hip_point *point = data;
	int result, mode = HIP_CAPTURE_MODE_RELAXED;

	hip->hipThreadExchangeStreamCaptureMode(&mode);
	result = hip->hipEventQuery(point->event);
	hip->hipThreadExchangeStreamCaptureMode(&mode);
	return hip_check(result, "the stream's work");
}

static void hip_free(struct hmem_backend *backend, void *data)
{
	const struct hip_point *point = data;

	if (point->event)
		hip_of(backend)->hipEventDestroy(point->event);
	/* This waits for the streams, but runs only as the context closes. */
	if (point->opened)
		hip_of(backend)->hipFree(point->opened);
}

const struct hmem_stream_ops rocr_stream_ops = {
	.point_size = sizeof(struct hip_point),
	.claim = hip_claim,
	.locate = hip_locate,
	.record = hip_record,
	.poll = hip_poll,
	.free = hip_free,
	.add_gate = hip_add_gate,
	.open_gate = hip_open_gate,
};
