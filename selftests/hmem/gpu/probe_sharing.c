// SPDX-License-Identifier: GPL-2.0
/* The probe's questions about imports, also of freed memory and dead exporters. */
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/unix.h"
#include "hmem/gpu/probe.h"

#define LARGE (64 * MIB)

struct handles {
	CUipcMemHandle small[2], freed, kept, unopened;
	CUmemPoolPtrExportData pooled;
};

enum {
	VMM_FD,
	POOL_FD,
	FDS
};

static int sock;

static CUdeviceptr offer(size_t size, uint8_t byte, CUipcMemHandle *handle)
{
	const CUdeviceptr address = plain_new(size);

	SUCCEED(CU(cuMemsetD8)(address, byte, size));
	SUCCEED(CU(cuIpcGetMemHandle)(handle, address));
	return address;
}

static CUresult open_handle(CUdeviceptr *address, CUipcMemHandle handle)
{
	return CU(cuIpcOpenMemHandle)(address, handle,
				      CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

static void offer_pending_event(void)
{
	CUipcEventHandle handle;
	uint32_t *never;
	CUevent event;

	SUCCEED(CU(cuEventCreate)(&event, CU_EVENT_INTERPROCESS |
						  CU_EVENT_DISABLE_TIMING));
	SUCCEED(CU(cuIpcGetEventHandle)(&handle, event));
	SUCCEED(CU(cuMemHostAlloc)((void **)&never, sizeof(*never),
				   CU_MEMHOSTALLOC_DEVICEMAP));
	*never = 0;
	SUCCEED(CU(cuStreamWaitValue32)(NULL, (uintptr_t)never, 1,
					CU_STREAM_WAIT_VALUE_GEQ));
	SUCCEED(CU(cuEventRecord)(event, NULL));
	SUCCEED(unix_send(sock, &handle, sizeof(handle), NULL, 0));
}

static void exporter(void)
{
	CUmemGenericAllocationHandle physical;
	CUdeviceptr address, freed;
	struct handles handles;
	CUmemoryPool pool;
	int fds[FDS];
	char byte;

	probe_start();
	address = offer(1000, 1, &handles.small[0]);
	answer("the distance between two small allocations",
	       offer(1000, 2, &handles.small[1]) - address);
	freed = offer(LARGE, 3, &handles.freed);
	offer(LARGE, 4, &handles.kept);
	offer(PIECE, 0, &handles.unopened);
	answer("opening one's own handle", open_handle(&address, handles.kept));

	address = segment_new(1, BY_FD);
	SUCCEED(CU(cuMemUnmap)(address, PIECE));
	physical = physical_new(2 * PIECE, BY_FD);
	SUCCEED(CU(cuMemMap)(address, 2 * PIECE, 0, physical, 0));
	SUCCEED(set_access(address, 2 * PIECE,
			   CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
	SUCCEED(CU(cuMemsetD8)(address, 5, 2 * PIECE));
	SUCCEED(CU(cuMemExportToShareableHandle)(&fds[VMM_FD], physical, BY_FD,
						 0));
	answer("a VMM descriptor is close-on-exec",
	       fcntl(fds[VMM_FD], F_GETFD));

	pool = pool_new(BY_FD);
	address = pooled_new(pool, 5000);
	SUCCEED(CU(cuMemsetD8)(address, 6, 5000));
	answer("exporting a pointer before its pool",
	       CU(cuMemPoolExportPointer)(&handles.pooled, address));
	SUCCEED(CU(cuMemPoolExportToShareableHandle)(&fds[POOL_FD], pool, BY_FD,
						     0));
	SUCCEED(CU(cuMemPoolExportPointer)(&handles.pooled, address));
	SUCCEED(CU(cuCtxSynchronize)());
	SUCCEED(unix_send(sock, &handles, sizeof(handles), fds, FDS));

	SUCCEED(read(sock, &byte, 1) != 1);
	answer("freeing what another process has open", CU(cuMemFree)(freed));
	offer(LARGE, 9, &handles.freed);
	SUCCEED(CU(cuCtxSynchronize)());
	offer_pending_event();
	pause();
}

static void ask_legacy(const struct handles *handles, CUdeviceptr kept)
{
	CUdeviceptr first, second, base;
	size_t size;

	SUCCEED(open_handle(&first, handles->small[0]));
	SUCCEED(CU(cuMemGetAddressRange)(&base, &size, first));
	answer("the size of a small import", size);
	answer("the byte (2) of its neighbour", byte_at(first + 1024));
	answer("opening that neighbour",
	       open_handle(&second, handles->small[1]));
	answer("their distance here", second - first);

	answer("opening a handle twice", open_handle(&second, handles->kept));
	answer("it gives one address", second == kept);
	SUCCEED(CU(cuIpcCloseMemHandle)(second));
	answer("the byte (4) after one close", byte_at(kept));
	describe("legacy import", kept);
	answer("making it read-only",
	       set_access(kept, LARGE, CU_MEM_ACCESS_FLAGS_PROT_READ));
}

static CUdeviceptr ask_vmm(int fd)
{
	CUmemGenericAllocationHandle physical;
	CUdeviceptr view;

	SUCCEED(CU(cuMemImportFromShareableHandle)(&physical,
						   (void *)(intptr_t)fd,
						   BY_FD));
	SUCCEED(CU(cuMemAddressReserve)(&view, 4 * PIECE, 0, 0, 0));
	answer("mapping VMM memory from an offset",
	       CU(cuMemMap)(view + 2 * PIECE, PIECE, PIECE, physical, 0));
	answer("mapping less than all of it",
	       CU(cuMemMap)(view + 3 * PIECE, PIECE, 0, physical, 0));
	SUCCEED(CU(cuMemMap)(view, 2 * PIECE, 0, physical, 0));
	answer("making a VMM import read-only",
	       set_access(view, 2 * PIECE, CU_MEM_ACCESS_FLAGS_PROT_READ));
	return view;
}

static CUdeviceptr ask_pool(int fd, CUmemPoolPtrExportData *data)
{
	const CUmemAccessDesc access = {
		.location.type = CU_MEM_LOCATION_TYPE_DEVICE,
		.flags = CU_MEM_ACCESS_FLAGS_PROT_READ,
	};
	CUdeviceptr views[2];
	CUmemoryPool pools[2];

	for (int i = 0; i < 2; i++) {
		SUCCEED(CU(cuMemPoolImportFromShareableHandle)(
			&pools[i], (void *)(intptr_t)fd, BY_FD, 0));
		SUCCEED(CU(cuMemPoolImportPointer)(&views[i], pools[i], data));
	}
	answer("two imports of a pool give one address", views[0] == views[1]);
	describe("pool import", views[0]);
	answer("making a pool read-only",
	       CU(cuMemPoolSetAccess)(pools[1], &access, 1));
	return views[0];
}

static void ask_freed(CUipcMemHandle handle, CUdeviceptr freed)
{
	size_t before, after, total;
	CUdeviceptr again;
	CUresult result;

	answer("the byte (3) once it is freed and allocated anew (9)",
	       byte_at(freed));
	result = open_handle(&again, handle);
	answer("opening its handle while it is open", result);
	if (!result)
		SUCCEED(CU(cuIpcCloseMemHandle)(again));
	SUCCEED(CU(cuMemGetInfo)(&before, &total));
	SUCCEED(CU(cuIpcCloseMemHandle)(freed));
	SUCCEED(CU(cuMemGetInfo)(&after, &total));
	answer("closing it gives the memory back", after >= before + LARGE);
	answer("opening its handle after that", open_handle(&again, handle));
}

static void importer(pid_t other)
{
	CUdeviceptr freed, kept, view, pooled;
	CUipcEventHandle event_handle;
	unsigned int count = FDS;
	struct handles handles;
	CUstream stream;
	CUevent event;
	int fds[FDS];

	probe_start();
	SUCCEED(unix_recv(sock, &handles, sizeof(handles), fds, &count) < 0);
	SUCCEED(open_handle(&freed, handles.freed));
	SUCCEED(open_handle(&kept, handles.kept));
	ask_legacy(&handles, kept);
	view = ask_vmm(fds[VMM_FD]);
	pooled = ask_pool(fds[POOL_FD], &handles.pooled);
	SUCCEED(write(sock, "", 1) != 1);

	SUCCEED(read(sock, &event_handle, sizeof(event_handle)) <= 0);
	ask_freed(handles.freed, freed);
	SUCCEED(CU(cuIpcOpenEventHandle)(&event, event_handle));
	SUCCEED(CU(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
	answer("another process's pending event", CU(cuEventQuery)(event));
	SUCCEED(CU(cuStreamWaitEvent)(stream, event, 0));

	SUCCEED(kill(other, SIGKILL) || wait(NULL) != other);
	sleep(1);
	answer("that event once it is killed", CU(cuEventQuery)(event));
	answer("a stream that waits for it", CU(cuStreamQuery)(stream));
	answer("the legacy byte (4) then", byte_at(kept));
	answer("the VMM byte (5) then", byte_at(view));
	answer("the pool's byte (6) then", byte_at(pooled));
	answer("opening a dead exporter's handle",
	       open_handle(&freed, handles.unopened));
	answer("writing to the read-only import",
	       CU(cuMemcpyHtoD)(view, "x", 1) ?: CU(cuStreamSynchronize)(NULL));
	answer("its byte (5) afterwards", byte_at(view));
}

void probe_sharing(void)
{
	int ends[2];
	pid_t other;

	SUCCEED(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
	other = fork();
	SUCCEED(other < 0);
	sock = ends[!other];
	close(ends[!!other]);
	if (other)
		importer(other);
	else
		exporter();
}
