// SPDX-License-Identifier: GPL-2.0
/*
 * Asks whichever libcuda.so.1 it finds what the documents leave open, and prints
 * a "question: answer" line for each. Most answers are CUresult codes. Each part
 * has a process of its own, so that a fault ends only that part.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fake/fake.h"
#include "hmem/gpu/probe.h"

#define PART_SECONDS 60

void answer(const char *question, long long value)
{
	printf("%s: %lld\n", question, value);
}

void probe_start(void)
{
	void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
	struct fake_gpu *fake = driver ? dlsym(driver, "fake_gpu") : NULL;

	if (fake)
		fake->tolerate_violations = true;
	alarm(PART_SECONDS);
	use_device(0);
}

int byte_at(CUdeviceptr address)
{
	unsigned char byte;

	return -(int)CU(cuMemcpyDtoH)(&byte, address, 1) ?: byte;
}

static void about(const char *memory, const char *question, long long value)
{
	printf("%s, %s: %lld\n", memory, question, value);
}

void describe(const char *memory, CUdeviceptr address)
{
	CUmemGenericAllocationHandle handle;
	CUipcMemHandle ipc;
	CUdeviceptr base;
	size_t size = 0;
	int fd;

	about(memory, "type", ATTRIBUTE(address, MEMORY_TYPE));
	about(memory, "managed", ATTRIBUTE(address, IS_MANAGED));
	about(memory, "legacy IPC",
	      ATTRIBUTE(address, IS_LEGACY_CUDA_IPC_CAPABLE));
	about(memory, "handle types", ATTRIBUTE(address, ALLOWED_HANDLE_TYPES));
	about(memory, "has a pool", !!ATTRIBUTE(address, MEMPOOL_HANDLE));
	about(memory, "has a context", !!ATTRIBUTE(address, CONTEXT));
	about(memory, "has an id", !!ATTRIBUTE(address, BUFFER_ID));
	about(memory, "SYNC_MEMOPS", ATTRIBUTE(address, SYNC_MEMOPS));
	about(memory, "size of its range", ATTRIBUTE(address, RANGE_SIZE));
	about(memory, "cuMemGetAddressRange",
	      CU(cuMemGetAddressRange)(&base, &size, address));
	about(memory, "the size from that", size);
	about(memory, "cuIpcGetMemHandle",
	      CU(cuIpcGetMemHandle)(&ipc, address));
	about(memory, "cuMemRetainAllocationHandle",
	      CU(cuMemRetainAllocationHandle)(&handle, ptr_of(address)));
	about(memory, "its dma-buf",
	      CU(cuMemGetHandleForAddressRange)(
		      &fd, align_down(address, getpagesize()), getpagesize(),
		      CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
}

static void kinds_of_memory(void)
{
	void *host = aligned_alloc(getpagesize(), MIB);
	CUdeviceptr address;
	int value;

	probe_start();
	SUCCEED(CU(cuDeviceGetAttribute)(&value,
					 CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
					 0));
	answer("the device has dma-bufs", value);
	describe("malloc", (uintptr_t)host);
	SUCCEED(CU(cuMemHostRegister)(host, MIB, CU_MEMHOSTREGISTER_PORTABLE));
	describe("registered", (uintptr_t)host);
	SUCCEED(CU(cuMemHostAlloc)(&host, MIB, 0));
	describe("cuMemHostAlloc", (uintptr_t)host);
	describe("small", plain_new(1000));
	describe("large", plain_new(2 * PIECE));
	SUCCEED(CU(cuMemAllocManaged)(&address, MIB, CU_MEM_ATTACH_GLOBAL));
	describe("managed", address);
	SUCCEED(CU(cuMemAllocAsync)(&address, 5000, NULL));
	describe("default pool", address);
	describe("pool", pooled_new(pool_new(UNSHARED), 5000));
	describe("exportable pool", pooled_new(pool_new(BY_FD), 5000));
	describe("VMM", segment_new(1, UNSHARED));
	address = segment_new(2, BY_FD);
	describe("first exportable mapping", address);
	describe("second exportable mapping", address + PIECE);
	describe("reserved only", address + 2 * PIECE);
}

static CUresult copy(CUdeviceptr dst, CUdeviceptr src, size_t len)
{
	return CU(cuMemcpyAsync)(dst, src, len, NULL) ?:
		       CU(cuStreamSynchronize)(NULL);
}

static void identities(void)
{
	CUdeviceptr address, again;
	uint64_t id;
	int fd;

	probe_start();
	address = segment_new(2, BY_FD);
	id = ATTRIBUTE(address, BUFFER_ID);
	answer("two mappings have one id",
	       id == ATTRIBUTE(address + PIECE, BUFFER_ID));
	answer("a copy across them",
	       copy(plain_new(200), address + PIECE - 100, 200));
	SUCCEED(CU(cuMemUnmap)(address, PIECE));
	map_piece(address, BY_FD);
	answer("a mapping has the id of the one before it",
	       id == ATTRIBUTE(address, BUFFER_ID));
	answer("unmapping two at once", CU(cuMemUnmap)(address, 2 * PIECE));
	answer("exporting VMM memory that has no handle type",
	       CU(cuMemExportToShareableHandle)(&fd,
						physical_new(PIECE, UNSHARED),
						BY_FD, 0));

	address = plain_new(2 * PIECE);
	id = ATTRIBUTE(address, BUFFER_ID);
	answer("a copy that overruns its allocation",
	       copy(plain_new(16), address + 2 * PIECE - 8, 16));
	SUCCEED(CU(cuMemFree)(address));
	again = plain_new(2 * PIECE);
	answer("a freed address is reused", again == address);
	answer("with its id", id == ATTRIBUTE(again, BUFFER_ID));
}

static CUresult register_file(int fd, int prot, unsigned int flags)
{
	return CU(cuMemHostRegister)(mmap(NULL, MIB, prot, MAP_SHARED, fd, 0),
				     MIB, CU_MEMHOSTREGISTER_PORTABLE | flags);
}

static void registrations(void)
{
	const uintptr_t host = (uintptr_t)aligned_alloc(getpagesize(), 3 * MIB);
	const int fd = memfd_create("probe", 0);
	CUdeviceptr address;

	probe_start();
	SUCCEED(ftruncate(fd, MIB));
	answer("registering a memfd",
	       register_file(fd, PROT_READ | PROT_WRITE, 0));
	answer("a read-only one", register_file(fd, PROT_READ, 0));
	answer("a read-only one as such",
	       register_file(fd, PROT_READ, CU_MEMHOSTREGISTER_READ_ONLY));
	address = plain_new(2 * MIB);
	SUCCEED(CU(cuMemHostRegister)(ptr_of(host + MIB), MIB,
				      CU_MEMHOSTREGISTER_PORTABLE));
	answer("a copy that runs into a registration",
	       copy(host, address, 2 * MIB));
	answer("one that runs out of it", copy(host + MIB, address, 2 * MIB));
}

static void reset(void)
{
	CUdeviceptr plain, mapped, pooled;
	CUcontext before, after;
	unsigned int flags;
	void *host;

	probe_start();
	SUCCEED(CU(cuCtxGetCurrent)(&before));
	SUCCEED(CU(cuMemHostAlloc)(&host, 1, 0));
	plain = plain_new(PIECE);
	mapped = segment_new(1, BY_FD);
	pooled = pooled_new(pool_new(UNSHARED), PIECE);
	SUCCEED(CU(cuDevicePrimaryCtxReset)(0));
	answer("a reset leaves the context active", has_context(0));
	answer("its flags then", CU(cuCtxGetFlags)(&flags));
	answer("it leaves host memory",
	       !!ATTRIBUTE((uintptr_t)host, BUFFER_ID));
	answer("it leaves plain memory", !!ATTRIBUTE(plain, BUFFER_ID));
	answer("it leaves VMM memory", !!ATTRIBUTE(mapped, BUFFER_ID));
	answer("it leaves pool memory", !!ATTRIBUTE(pooled, BUFFER_ID));
	SUCCEED(CU(cuDevicePrimaryCtxRetain)(&after, 0));
	answer("the context comes back at its address", before == after);
	SUCCEED(CU(cuDevicePrimaryCtxRelease)(0));
	answer("the retain from before still counts", has_context(0));
}

static bool run(void (*part)(void))
{
	int status;

	if (!fork()) {
		part();
		_exit(0);
	}
	wait(&status);
	if (status)
		answer("a part ended early, with status", status);
	return !status;
}

int main(void)
{
	void (*const parts[])(void) = {
		kinds_of_memory,    identities,
		registrations,	    reset,
		probe_stream_order, probe_memops,
		probe_capture,	    probe_sharing,
		probe_batches,	    probe_busy_stream,
	};
	bool whole = true;

	setvbuf(stdout, NULL, _IOLBF, 0);
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		whole &= run(parts[i]);
	return !whole;
}
