/* SPDX-License-Identifier: MIT */
/* The CUDA driver API, as the parts of the CUDA backend share it. */
#ifndef SHIM_HMEM_CUDA_DRIVER_H
#define SHIM_HMEM_CUDA_DRIVER_H

#include <cuda.h>

#include "hmem/file.h"

/* Copies on different streams overlap. */
#define CUDA_STREAMS 4

/* clang-format off */
#define CUDA_FUNCTIONS(each) \
	each(cuInit) \
	each(cuGetErrorName) \
	each(cuDeviceGet) \
	each(cuDeviceGetAttribute) \
	each(cuDeviceGetCount) \
	each(cuDeviceGetUuid_v2) \
	each(cuDevicePrimaryCtxRetain) \
	each(cuDevicePrimaryCtxRelease) \
	each(cuCtxPushCurrent) \
	each(cuCtxPopCurrent) \
	each(cuPointerGetAttributes) \
	each(cuMemAlloc) \
	each(cuMemAllocManaged) \
	each(cuMemFree) \
	each(cuMemGetAddressRange) \
	each(cuMemHostRegister) \
	each(cuMemHostUnregister) \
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
	each(cuStreamCreate) \
	each(cuStreamDestroy) \
	each(cuStreamSynchronize) \
	each(cuEventCreate) \
	each(cuEventDestroy) \
	each(cuEventRecord) \
	each(cuEventQuery) \
	each(cuMemcpyAsync)
/* clang-format on */

/* The context and streams are made on first use, under cuda->lock. */
struct cuda_device {
	CUdevice device;
	_Atomic(CUcontext) primary;
	CUstream streams[CUDA_STREAMS];
	atomic_uint next_stream;
};

struct cuda {
	CUDA_FUNCTIONS(LIBRARY_POINTER)
	/* NULL before CUDA 11.7. */
	LIBRARY_POINTER(cuMemGetHandleForAddressRange)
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

/* Make the device's primary context current, and put the caller's back. */
int cuda_enter(struct cuda *cuda, uint32_t device);
void cuda_leave(struct cuda *cuda);

/* Whether the device has a feature. */
bool cuda_has(const struct cuda *cuda, uint32_t device,
	      CUdevice_attribute feature);

extern const struct hmem_vendor_ops cuda_vendor_ops;

#endif
