/* SPDX-License-Identifier: MIT */
/* The part of hip_runtime_api.h that is used, so that HIP is not needed to build. */
#ifndef SHIM_HMEM_BACKEND_ROCR_HIP_H
#define SHIM_HMEM_BACKEND_ROCR_HIP_H

#include <stddef.h>
#include <stdint.h>

#define HIP_ERROR_OUT_OF_MEMORY 2
#define HIP_ERROR_NOT_READY 600
#define HIP_ERROR_CAPTURE_IMPLICIT 906
#define HIP_EVENT_DISABLE_TIMING 0x2
#define HIP_CAPTURE_MODE_RELAXED 2
#define HIP_MALLOC_SIGNAL_MEMORY 0x2
#define HIP_WAIT_VALUE_GTE 0x0

int hipGetDevice(int *device);
int hipSetDevice(int device);
/* Returns -1 for a bad stream. */
int hipGetStreamDeviceId(void *stream);
int hipStreamIsCapturing(void *stream, int *status);
int hipThreadExchangeStreamCaptureMode(int *mode);
int hipEventCreateWithFlags(void **event, unsigned int flags);
int hipEventDestroy(void *event);
int hipEventRecord(void *event, void *stream);
int hipEventQuery(void *event);
int hipExtMallocWithFlags(void **ptr, size_t size, unsigned int flags);
int hipFree(void *ptr);
int hipStreamWaitValue64(void *stream, void *ptr, uint64_t value,
			 unsigned int flags, uint64_t mask);

#endif
