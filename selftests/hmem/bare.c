// SPDX-License-Identifier: GPL-2.0
#include "hmem/bare.h"

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#include "fake/fake.h"

void require(bool condition, const char *what)
{
	if (condition)
		return;
	printf("# the vendor's API failed: %s\n", what);
	fflush(stdout);
	_exit(1);
}

void *bare_symbol(enum shim_mem_kind kind, const char *name)
{
	static const char *const libraries[] = {
		[SHIM_MEM_CUDA] = "libcuda.so.1",
		[SHIM_MEM_ZE] = "libze_loader.so.1",
		[SHIM_MEM_ROCR] = "libhsa-runtime64.so.1",
	};
	void *library = dlopen(libraries[kind], RTLD_LAZY);
	void *symbol = library ? dlsym(library, name) : NULL;

	require(symbol, name);
	return symbol;
}

#ifdef HAVE_CUDA
static CUdevice cuda_device;
static CUstream cuda_stream;

static void *cuda_stream_new(void)
{
	CUstream stream;

	SUCCEED(CU(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
	return stream;
}

static void cuda_stream_free(void *stream)
{
	SUCCEED(CU(cuStreamDestroy)(stream));
}

static void cuda_open(void)
{
	CUcontext context;

	SUCCEED(CU(cuInit)(0));
	SUCCEED(CU(cuDeviceGet)(&cuda_device, 0));
	SUCCEED(CU(cuDevicePrimaryCtxRetain)(&context, cuda_device));
	SUCCEED(CU(cuCtxPushCurrent)(context));
	cuda_stream = cuda_stream_new();
}

static void cuda_close(void)
{
	CUcontext context;

	cuda_stream_free(cuda_stream);
	SUCCEED(CU(cuCtxPopCurrent)(&context));
	SUCCEED(CU(cuDevicePrimaryCtxRelease)(cuda_device));
}

static void *cuda_alloc(size_t size)
{
	CUdeviceptr address;

	SUCCEED(CU(cuMemAlloc)(&address, size));
	return (void *)(uintptr_t)address;
}

static void cuda_free(void *ptr)
{
	SUCCEED(CU(cuMemFree)((uintptr_t)ptr));
}

static void cuda_copy(void *dst, const void *src, size_t len)
{
	SUCCEED(CU(cuMemcpyAsync)((uintptr_t)dst, (uintptr_t)src, len,
				  cuda_stream));
	SUCCEED(CU(cuStreamSynchronize)(cuda_stream));
}
#endif

#ifdef HAVE_ZE
static ze_device_handle_t ze_device;
static ze_context_handle_t ze_context;
static ze_command_list_handle_t ze_list;
static ze_event_pool_handle_t ze_pool;
static ze_event_handle_t ze_event;

static void *ze_stream_new(void)
{
	const ze_command_queue_desc_t queue = {
		.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
		.mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
	};
	ze_command_list_handle_t list;

	SUCCEED(ZE(zeCommandListCreateImmediate)(ze_context, ze_device, &queue,
						 &list));
	return list;
}

static void ze_stream_free(void *list)
{
	SUCCEED(ZE(zeCommandListDestroy)(list));
}

static void ze_open(void)
{
	const ze_context_desc_t context = {
		.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC
	};
	const ze_event_pool_desc_t pool = {
		.stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
		.flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
		.count = 1
	};
	const ze_event_desc_t event = { .stype = ZE_STRUCTURE_TYPE_EVENT_DESC,
					.signal = ZE_EVENT_SCOPE_FLAG_HOST };
	ze_driver_handle_t driver;
	uint32_t count = 1;

	SUCCEED(ZE(zeInit)(0));
	SUCCEED(ZE(zeDriverGet)(&count, &driver));
	SUCCEED(ZE(zeDeviceGet)(driver, &count, &ze_device));
	SUCCEED(ZE(zeContextCreate)(driver, &context, &ze_context));
	ze_list = ze_stream_new();
	SUCCEED(ZE(zeEventPoolCreate)(ze_context, &pool, 1, &ze_device,
				      &ze_pool));
	SUCCEED(ZE(zeEventCreate)(ze_pool, &event, &ze_event));
}

static void ze_close(void)
{
	SUCCEED(ZE(zeEventDestroy)(ze_event));
	SUCCEED(ZE(zeEventPoolDestroy)(ze_pool));
	ze_stream_free(ze_list);
	SUCCEED(ZE(zeContextDestroy)(ze_context));
}

static void *ze_alloc(size_t size)
{
	const ze_device_mem_alloc_desc_t desc = {
		.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
	};
	void *ptr;

	SUCCEED(ZE(zeMemAllocDevice)(ze_context, &desc, size, 0, ze_device,
				     &ptr));
	return ptr;
}

static void ze_free(void *ptr)
{
	SUCCEED(ZE(zeMemFree)(ze_context, ptr));
}

static void ze_copy(void *dst, const void *src, size_t len)
{
	ze_result_t result;

	SUCCEED(ZE(zeCommandListAppendMemoryCopy)(ze_list, dst, src, len,
						  ze_event, 0, NULL));
	do
		result = ZE(zeEventQueryStatus)(ze_event);
	while (result == ZE_RESULT_NOT_READY);
	SUCCEED(result ?: ZE(zeEventHostReset)(ze_event));
}
#endif

#ifdef HAVE_ROCR
static hsa_agent_t rocr_agent;
static hsa_amd_memory_pool_t rocr_pool;
static hsa_signal_t rocr_signal;

static hsa_status_t rocr_find_pool(hsa_amd_memory_pool_t pool, void *unused)
{
	hsa_amd_segment_t segment;
	uint32_t flags = 0;

	(void)unused;
	SUCCEED(HSA(hsa_amd_memory_pool_get_info)(
		pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT, &segment));
	if (segment == HSA_AMD_SEGMENT_GLOBAL)
		SUCCEED(HSA(hsa_amd_memory_pool_get_info)(
			pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags));
	rocr_pool = pool;
	return flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED ?
		       HSA_STATUS_INFO_BREAK :
		       HSA_STATUS_SUCCESS;
}

static hsa_status_t rocr_find_gpu(hsa_agent_t agent, void *unused)
{
	hsa_device_type_t type;

	SUCCEED(HSA(hsa_agent_get_info)(agent, HSA_AGENT_INFO_DEVICE, &type));
	rocr_agent = agent;
	if (type != HSA_DEVICE_TYPE_GPU)
		return HSA_STATUS_SUCCESS;
	return HSA(hsa_amd_agent_iterate_memory_pools)(agent, rocr_find_pool,
						       unused);
}

void *bare_hip_symbol(const char *name)
{
	void *hip = dlsym(dlopen("libhsa-runtime64.so.1", RTLD_LAZY),
			  "fake_gpu") ?
			    fake_hip_load() :
			    dlopen("libamdhip64.so", RTLD_LAZY);
	void *symbol = hip ? dlsym(hip, name) : NULL;

	require(symbol, name);
	return symbol;
}

static void *rocr_stream_new(void)
{
	int (*create)(void **stream) = bare_hip_symbol("hipStreamCreate");
	void *stream;

	SUCCEED(create(&stream));
	return stream;
}

static void rocr_stream_free(void *stream)
{
	int (*destroy)(void *stream) = bare_hip_symbol("hipStreamDestroy");

	SUCCEED(destroy(stream));
}

static void rocr_open(void)
{
	SUCCEED(HSA(hsa_init)());
	require(HSA(hsa_iterate_agents)(rocr_find_gpu, NULL) ==
			HSA_STATUS_INFO_BREAK,
		"finding a GPU");
	SUCCEED(HSA(hsa_signal_create)(0, 0, NULL, &rocr_signal));
}

static void rocr_close(void)
{
	SUCCEED(HSA(hsa_signal_destroy)(rocr_signal));
	SUCCEED(HSA(hsa_shut_down)());
}

static void *rocr_alloc(size_t size)
{
	void *ptr;

	SUCCEED(HSA(hsa_amd_memory_pool_allocate)(rocr_pool, size, 0, &ptr));
	return ptr;
}

static void rocr_free(void *ptr)
{
	SUCCEED(HSA(hsa_amd_memory_pool_free)(ptr));
}

static void rocr_copy(void *dst, const void *src, size_t len)
{
	hsa_signal_value_t value;

	HSA(hsa_signal_store_screlease)(rocr_signal, 1);
	SUCCEED(HSA(hsa_amd_memory_async_copy)(dst, rocr_agent, src, rocr_agent,
					       len, 0, NULL, rocr_signal));
	do
		value = HSA(hsa_signal_load_scacquire)(rocr_signal);
	while (value > 0);
	require(!value, "a copy");
}
#endif

#define OPS(vendor)                                                           \
	{                                                                     \
		vendor##_open, vendor##_close, vendor##_alloc, vendor##_free, \
			vendor##_copy, vendor##_stream_new,                   \
			vendor##_stream_free                                  \
	}

const struct bare_ops *bare_ops(enum shim_mem_kind kind)
{
	static const struct bare_ops vendors[SHIM_MEM_ROCR + 1] = {
		[SHIM_MEM_HOST] = { NULL },
#ifdef HAVE_CUDA
		[SHIM_MEM_CUDA] = OPS(cuda),
#endif
#ifdef HAVE_ZE
		[SHIM_MEM_ZE] = OPS(ze),
#endif
#ifdef HAVE_ROCR
		[SHIM_MEM_ROCR] = OPS(rocr),
#endif
	};

	return vendors[kind].open ? &vendors[kind] : NULL;
}
