/* SPDX-License-Identifier: MIT */
/* The CUDA driver API, as the parts of the CUDA backend share it. */
#ifndef SHIM_HMEM_BACKEND_CUDA_DRIVER_H
#define SHIM_HMEM_BACKEND_CUDA_DRIVER_H

#include <cuda.h>

#include "hmem/file.h"

/* Copies on different streams overlap. */
#define CUDA_STREAMS 4
#define CUDA_FD_TYPE CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

#if CUDA_VERSION < 12010
#define CU_CTX_SYNC_MEMOPS 0x80
CUresult cuCtxSetFlags(unsigned int flags);
#endif

/* CUmemcpyAttributes, which came with CUDA 12.8. */
#define CUDA_ACCESS_IN_STREAM_ORDER 1

struct cuda_copy_attributes {
	unsigned int src_access_order;
	CUmemLocation src_hint;
	CUmemLocation dst_hint;
	unsigned int flags;
};

/* clang-format off */
#define CUDA_FUNCTIONS(each) \
	each(cuInit) \
	each(cuGetErrorName) \
	each(cuDeviceGet) \
	each(cuDeviceGetAttribute) \
	each(cuDeviceGetCount) \
	each(cuDeviceGetUuid_v2) \
	each(cuDeviceCanAccessPeer) \
	each(cuDevicePrimaryCtxGetState) \
	each(cuDevicePrimaryCtxRetain) \
	each(cuDevicePrimaryCtxRelease) \
	each(cuCtxPushCurrent) \
	each(cuCtxPopCurrent) \
	each(cuCtxGetCurrent) \
	each(cuCtxGetDevice) \
	each(cuCtxGetFlags) \
	each(cuCtxEnablePeerAccess) \
	each(cuThreadExchangeStreamCaptureMode) \
	each(cuPointerGetAttributes) \
	each(cuPointerSetAttribute) \
	each(cuMemAlloc) \
	each(cuMemAllocManaged) \
	each(cuMemFree) \
	each(cuMemGetAddressRange) \
	each(cuMemHostAlloc) \
	each(cuMemFreeHost) \
	each(cuMemHostRegister) \
	each(cuMemHostUnregister) \
	each(cuMemHostGetDevicePointer) \
	each(cuIpcGetMemHandle) \
	each(cuIpcOpenMemHandle) \
	each(cuIpcCloseMemHandle) \
	each(cuMemGetAllocationGranularity) \
	each(cuMemCreate) \
	each(cuMemRelease) \
	each(cuMemRetainAllocationHandle) \
	each(cuMemExportToShareableHandle) \
	each(cuMemImportFromShareableHandle) \
	each(cuMemAddressReserve) \
	each(cuMemAddressFree) \
	each(cuMemMap) \
	each(cuMemUnmap) \
	each(cuMemGetAccess) \
	each(cuMemSetAccess) \
	each(cuMemPoolExportToShareableHandle) \
	each(cuMemPoolImportFromShareableHandle) \
	each(cuMemPoolExportPointer) \
	each(cuMemPoolImportPointer) \
	each(cuMemPoolGetAccess) \
	each(cuMemPoolSetAccess) \
	each(cuMemPoolDestroy) \
	each(cuStreamIsCapturing) \
	each(cuStreamGetCtx) \
	each(cuStreamCreate) \
	each(cuStreamDestroy) \
	each(cuStreamSynchronize) \
	each(cuEventCreate) \
	each(cuEventDestroy) \
	each(cuEventRecord) \
	each(cuEventQuery) \
	each(cuMemsetD8Async) \
	each(cuMemcpyAsync)
/* clang-format on */

/**
 * struct cuda_device - what is made on first use, under cuda->lock
 * @device: the driver's name for it
 * @primary: its primary context, retained
 * @canary: a byte that the context owns. A reset frees it, with the streams
 *	and the events, and there is no other way to detect a reset.
 * @generation: the canary's buffer id, which never repeats; 0 without one
 * @streams: for copies
 * @next_stream: takes them in turn
 * @peers: the @generation of each device that peer access was tried with
 */
struct cuda_device {
	CUdevice device;
	_Atomic(CUcontext) primary;
	void *_Atomic canary;
	_Atomic uint64_t generation;
	CUstream streams[CUDA_STREAMS];
	atomic_uint next_stream;
	_Atomic uint64_t peers[HMEM_DEVICES_MAX];
};

struct cuda {
	CUDA_FUNCTIONS(LIBRARY_POINTER)
	/* NULL before CUDA 11.7. */
	LIBRARY_POINTER(cuMemGetHandleForAddressRange)
	LIBRARY_POINTER(cuStreamWaitValue32_v2)
	LIBRARY_POINTER(cuStreamWriteValue32_v2)
	/* NULL before CUDA 12.1. */
	LIBRARY_POINTER(cuCtxSetFlags)
	/*
	 * cuMemcpyBatchAsync(); NULL before CUDA 12.8. The header of CUDA 13 maps
	 * the name to another function, but its driver keeps this one.
	 */
	CUresult (*copy_batch)(void **dsts, void **srcs, size_t *sizes,
			       size_t count,
			       struct cuda_copy_attributes *attributes,
			       size_t *attribute_starts, size_t attribute_count,
			       size_t *failed, CUstream stream);
	pthread_mutex_t lock;
	/* The device whose context holds the host registrations, plus one. */
	atomic_uint pin_device;
	struct cuda_device devices[HMEM_DEVICES_MAX];
};

static inline CUdeviceptr cuda_address(const void *ptr)
{
	return (uintptr_t)ptr;
}

static inline void *cuda_pointer(CUdeviceptr address)
{
	return (void *)(uintptr_t)address;
}

static inline CUmemLocation cuda_location(const struct cuda *cuda,
					  uint32_t device)
{
	return (CUmemLocation){ .type = CU_MEM_LOCATION_TYPE_DEVICE,
				.id = cuda->devices[device].device };
}

int cuda_check(const struct cuda *cuda, CUresult result, const char *call);

/* Calls the driver, and turns its result into an errno and a message. */
#define cuda_call(cuda, name, ...) \
	cuda_check(cuda, (cuda)->name(__VA_ARGS__), #name)

/* driver.c */

/*
 * A scope of calls that break no graph capture, in this thread or another.
 * cuda_enter() also makes the device's primary context current, and
 * cuda_enter_owner() the context that @ptr was allocated in, if it has one.
 */
struct cuda_scope {
	CUstreamCaptureMode mode;
	bool pushed;
};

void cuda_relax(struct cuda *cuda, struct cuda_scope *scope);
int cuda_enter(struct hmem_backend *backend, uint32_t device,
	       struct cuda_scope *scope);
int cuda_enter_context(struct cuda *cuda, CUcontext context,
		       struct cuda_scope *scope);
int cuda_enter_owner(struct hmem_backend *backend, uint32_t device,
		     const void *ptr, struct cuda_scope *scope);
void cuda_leave(struct cuda *cuda, struct cuda_scope *scope);

/* Retains the primary context, and does so again after a reset. */
int cuda_open(struct hmem_backend *backend, uint32_t device);
/* Whether the device has not been reset since it had this @generation. */
bool cuda_is_alive(struct cuda *cuda, uint32_t device, uint64_t generation);

/* Whether the device has a feature. */
bool cuda_has(const struct cuda *cuda, uint32_t device,
	      CUdevice_attribute feature);
bool cuda_is_peer(struct hmem_backend *backend, uint32_t device,
		  uint32_t other);
/* Gives -EAGAIN until the event has completed, or says that @what failed. */
int cuda_query(struct cuda *cuda, CUevent event, const char *what);

/* The calling thread's, or else one that has a context, or else @preferred. */
uint32_t cuda_device_in_use(struct hmem_backend *backend, uint32_t preferred);

/* Takes over a descriptor that the driver made, and returns a tracked one. */
int cuda_take_fd(int fd);

extern const struct hmem_vendor_ops cuda_vendor_ops;

/* pointer.c */

/* 0 for memory that the driver does not know. */
uint64_t cuda_attribute(struct cuda *cuda, const void *ptr,
			CUpointer_attribute name);

static inline uint64_t cuda_buffer_id(struct cuda *cuda, const void *ptr)
{
	return cuda_attribute(cuda, ptr, CU_POINTER_ATTRIBUTE_BUFFER_ID);
}

static inline CUmemoryPool cuda_pool_of(struct cuda *cuda, const void *ptr)
{
	return cuda_pointer(
		cuda_attribute(cuda, ptr, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE));
}

/* hmem_region_place(), in the memory's context. */
void cuda_place(struct cuda *cuda, struct hmem_region *region, CUdeviceptr base,
		size_t len);
int cuda_identify(struct hmem_backend *backend, const void *ptr, size_t len,
		  bool wait, struct shim_mem_info *info);
int cuda_check_region(struct hmem_backend *backend,
		      const struct hmem_region *region, bool wait);

/* stream.c */

extern const struct hmem_stream_ops cuda_stream_ops;

/* copy.c: operations of struct hmem_vendor_ops */

/* Made by the first copy, and again after a reset of the device. */
struct cuda_event {
	CUevent event;
	uint64_t generation;
};

void cuda_event_free(struct hmem_backend *backend, uint32_t device,
		     void *event);
int cuda_copy(struct hmem_backend *backend, uint32_t device,
	      const struct hmem_pieces *pieces, void *event, bool *running);
int cuda_poll(struct hmem_backend *backend, uint32_t device, void *event);
int cuda_host_register(struct hmem_backend *backend, void *ptr, size_t len);
void cuda_host_unregister(struct hmem_backend *backend, void *ptr);

/* vmm.c: all need a current context */

/* The start of a backing's blob. */
struct cuda_blob {
	union {
		CUipcMemHandle legacy;
		CUmemPoolPtrExportData pooled;
		/* Of VMM memory. A blob that ends here is for one mapping. */
		uint64_t size;
	};
	enum __attribute__((packed)) {
		CUDA_LEGACY,
		CUDA_POOLED,
		CUDA_MAPPINGS,
	} form;
};

int cuda_vmm_alloc(struct hmem_backend *backend, struct hmem_region *region);
void cuda_vmm_release(struct cuda *cuda, struct hmem_region *region);
int cuda_vmm_export(struct cuda *cuda, const struct hmem_span *span,
		    struct hmem_backing *backing);
int cuda_vmm_import(struct hmem_backend *backend, const struct cuda_blob *blob,
		    int fd, struct hmem_region *region);

#endif
