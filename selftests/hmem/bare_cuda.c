// SPDX-License-Identifier: GPL-2.0
#ifdef HAVE_CUDA
#include "hmem/bare_cuda.h"

#include <pthread.h>
#include <unistd.h>

void use_device(CUdevice device)
{
	CUcontext context;

	SUCCEED(CU(cuInit)(0));
	SUCCEED(CU(cuDevicePrimaryCtxRetain)(&context, device));
	SUCCEED(CU(cuCtxPushCurrent)(context));
}

void leave_device(CUdevice device)
{
	SUCCEED(CU(cuCtxPopCurrent)(&(CUcontext){ 0 }));
	SUCCEED(CU(cuDevicePrimaryCtxRelease)(device));
}

bool has_context(CUdevice device)
{
	unsigned int flags;
	int active;

	SUCCEED(CU(cuDevicePrimaryCtxGetState)(device, &flags, &active));
	return active;
}

uint64_t attribute_of(CUdeviceptr address, CUpointer_attribute name)
{
	uint64_t value = 0;
	void *place = &value;

	SUCCEED(CU(cuPointerGetAttributes)(1, &name, &place, address));
	return value;
}

static CUmemLocation here(void)
{
	CUmemLocation location = { .type = CU_MEM_LOCATION_TYPE_DEVICE };

	SUCCEED(CU(cuCtxGetDevice)(&location.id));
	return location;
}

CUdeviceptr plain_new(size_t size)
{
	CUdeviceptr address;

	SUCCEED(CU(cuMemAlloc)(&address, size));
	return address;
}

CUresult set_access(CUdeviceptr address, size_t size, CUmemAccess_flags flags)
{
	const CUmemAccessDesc access = { here(), flags };

	return CU(cuMemSetAccess)(address, size, &access, 1);
}

CUmemGenericAllocationHandle physical_new(size_t size,
					  CUmemAllocationHandleType types)
{
	const CUmemAllocationProp properties = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = types,
		.location = here(),
	};
	CUmemGenericAllocationHandle handle;

	SUCCEED(CU(cuMemCreate)(&handle, size, &properties, 0));
	return handle;
}

void map_piece(CUdeviceptr address, CUmemAllocationHandleType types)
{
	CUmemGenericAllocationHandle handle = physical_new(PIECE, types);

	SUCCEED(CU(cuMemMap)(address, PIECE, 0, handle, 0));
	SUCCEED(set_access(address, PIECE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
	SUCCEED(CU(cuMemRelease)(handle));
}

CUdeviceptr segment_new(size_t pieces, CUmemAllocationHandleType types)
{
	CUdeviceptr address;

	SUCCEED(CU(cuMemAddressReserve)(&address, (pieces + 1) * PIECE, 0, 0,
					0));
	for (size_t i = 0; i < pieces; i++)
		map_piece(address + i * PIECE, types);
	return address;
}

void segment_free(CUdeviceptr address, size_t pieces)
{
	SUCCEED(CU(cuMemUnmap)(address, pieces * PIECE));
	SUCCEED(CU(cuMemAddressFree)(address, (pieces + 1) * PIECE));
}

CUmemoryPool pool_new(CUmemAllocationHandleType types)
{
	const CUmemPoolProps properties = {
		.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
		.handleTypes = types,
		.location = here(),
	};
	CUmemoryPool pool;

	SUCCEED(CU(cuMemPoolCreate)(&pool, &properties));
	return pool;
}

CUdeviceptr pooled_new(CUmemoryPool pool, size_t size)
{
	CUdeviceptr address;

	SUCCEED(CU(cuMemAllocFromPoolAsync)(&address, size, pool, NULL));
	SUCCEED(CU(cuStreamSynchronize)(NULL));
	return address;
}

static pthread_t opener;
static _Atomic uint32_t *gate;

static void *open_gate(void *ms)
{
	for (uintptr_t left = (uintptr_t)ms; left && !*gate; left--)
		usleep(1000);
	*gate = 1;
	return NULL;
}

void stall_for(unsigned int ms)
{
	SUCCEED(CU(cuMemHostAlloc)((void **)&gate, sizeof(*gate),
				   CU_MEMHOSTALLOC_DEVICEMAP));
	*gate = 0;
	SUCCEED(CU(cuStreamWaitValue32)(NULL, (uintptr_t)gate, 1,
					CU_STREAM_WAIT_VALUE_GEQ));
	SUCCEED(pthread_create(&opener, NULL, open_gate,
			       (void *)(uintptr_t)ms));
}

bool is_stalled(void)
{
	return !*gate;
}

void stall_end(void)
{
	*gate = 1;
	SUCCEED(pthread_join(opener, NULL));
	SUCCEED(CU(cuStreamSynchronize)(NULL));
	SUCCEED(CU(cuMemFreeHost)(gate));
}
#endif
