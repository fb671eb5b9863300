// SPDX-License-Identifier: GPL-2.0
/* The probe's questions about what waits for what. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "hmem/backend/cuda/driver.h"
#include "hmem/gpu/probe.h"

static CUstream stream_new(unsigned int flags)
{
	CUstream stream;

	SUCCEED(CU(cuStreamCreate)(&stream, flags));
	return stream;
}

static CUevent event_new(void)
{
	CUevent event;

	SUCCEED(CU(cuEventCreate)(&event, CU_EVENT_DISABLE_TIMING));
	return event;
}

/* Gives it the time to finish, if it can. */
static CUresult query(CUstream stream)
{
	for (int i = 0; i < 100 && CU(cuStreamQuery)(stream); i++)
		usleep(1000);
	return CU(cuStreamQuery)(stream);
}

static CUresult wait_for(CUstream stream, CUdeviceptr word, uint32_t value)
{
	return CU(cuStreamWaitValue32)(stream, word, value,
				       CU_STREAM_WAIT_VALUE_GEQ);
}

void probe_stream_order(void)
{
	static const char *const questions[] = {
		"meanwhile, a blocking stream",
		"the per-thread stream",
		"a non-blocking stream",
		"one that waits for an event on the default stream",
	};
	_Atomic uint32_t *words = mmap(NULL, MIB, PROT_READ | PROT_WRITE,
				       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CUdeviceptr gate, address;
	CUstream streams[4];
	CUevent event;

	probe_start();
	SUCCEED(CU(cuMemHostRegister)(words, MIB,
				      CU_MEMHOSTREGISTER_PORTABLE |
					      CU_MEMHOSTREGISTER_DEVICEMAP));
	SUCCEED(CU(cuMemHostGetDevicePointer)(&gate, words, 0));
	address = plain_new(2 * MIB);
	event = event_new();
	streams[0] = stream_new(0);
	streams[1] = CU_STREAM_PER_THREAD;
	streams[2] = stream_new(CU_STREAM_NON_BLOCKING);
	streams[3] = stream_new(CU_STREAM_NON_BLOCKING);
	/* The first copy may load a kernel, and that waits for all streams. */
	SUCCEED(CU(cuMemcpyDtoD)(address, address + MIB, MIB));
	SUCCEED(CU(cuCtxSynchronize)());

	answer("the default stream waits for a word in shared memory",
	       wait_for(NULL, gate, 1));
	SUCCEED(CU(cuEventRecord)(event, NULL));
	SUCCEED(CU(cuStreamWaitEvent)(streams[3], event, 0));
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++) {
		SUCCEED(CU(cuMemcpyAsync)(address, address + MIB, MIB,
					  streams[i]));
		answer(questions[i], query(streams[i]));
	}
	answer("the default stream itself", query(NULL));
	answer("the waiting one writes a word",
	       CU(cuStreamWriteValue32)(streams[3], gate + 4, 7, 0));
	query(streams[3]);
	answer("that word meanwhile", words[1]);
	words[0] = 1;
	SUCCEED(CU(cuCtxSynchronize)());
	answer("that word afterwards", words[1]);

	SUCCEED(wait_for(streams[2], gate, 2));
	answer("the default stream while a non-blocking one waits",
	       query(NULL));
	words[0] = 2;
	SUCCEED(CU(cuCtxSynchronize)());
}

static bool copy_returns_early(CUdeviceptr address)
{
	bool early;

	stall();
	SUCCEED(CU(cuMemcpyDtoD)(address, address + 64, 64));
	early = is_stalled();
	stall_end();
	return early;
}

static void ask_memops(const char *memory, CUdeviceptr address)
{
	const unsigned int on = 1;

	printf("%s, cuMemcpyDtoD returns early: %d\n", memory,
	       copy_returns_early(address));
	stall();
	SUCCEED(CU(cuMemcpyDtoD)(address, address + 64, 64));
	printf("%s, setting SYNC_MEMOPS: %d\n", memory,
	       CU(cuPointerSetAttribute)(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
					 address));
	printf("%s, that waits for a copy: %d\n", memory, !is_stalled());
	stall_end();
	printf("%s, cuMemcpyDtoD still returns early: %d\n", memory,
	       copy_returns_early(address));
}

void probe_memops(void)
{
	CUdeviceptr plain, mapped, pooled;
	unsigned int flags;

	probe_start();
	plain = plain_new(PIECE);
	mapped = segment_new(1, BY_FD);
	pooled = pooled_new(pool_new(UNSHARED), PIECE);
	SUCCEED(CU(cuMemcpyDtoD)(plain, plain + 64, 64));
	ask_memops("plain", plain);
	ask_memops("VMM", mapped);
	ask_memops("pool", pooled);

	SUCCEED(CU(cuCtxGetFlags)(&flags));
	stall();
	SUCCEED(CU(cuMemcpyDtoD)(mapped, mapped + 64, 64));
	answer("setting it on the context",
	       CU(cuCtxSetFlags)(flags | CU_CTX_SYNC_MEMOPS));
	answer("that waits for a copy", !is_stalled());
	stall_end();
	answer("VMM returns early even so", copy_returns_early(mapped));
	answer("pool returns early even so", copy_returns_early(pooled));
}

static CUresult end_capture(CUstream stream)
{
	return CU(cuStreamEndCapture)(stream, &(CUgraph){ 0 });
}

void probe_capture(void)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
	CUstream blocking, apart;
	CUevent event;

	probe_start();
	blocking = stream_new(0);
	apart = stream_new(CU_STREAM_NON_BLOCKING);
	event = event_new();

	SUCCEED(CU(cuStreamBeginCapture)(apart, CU_STREAM_CAPTURE_MODE_GLOBAL));
	answer("an event on the default stream during a non-blocking capture",
	       CU(cuEventRecord)(event, NULL));
	answer("that capture", end_capture(apart));
	SUCCEED(CU(cuStreamBeginCapture)(blocking,
					 CU_STREAM_CAPTURE_MODE_GLOBAL));
	answer("the same during a blocking capture",
	       CU(cuEventRecord)(event_new(), NULL));
	answer("the blocking capture", end_capture(blocking));

	SUCCEED(CU(cuCtxSynchronize)());
	SUCCEED(CU(cuStreamBeginCapture)(apart, CU_STREAM_CAPTURE_MODE_GLOBAL));
	answer("cuEventQuery during a capture", CU(cuEventQuery)(event));
	answer("the capture after that", end_capture(apart));
	SUCCEED(CU(cuStreamBeginCapture)(apart, CU_STREAM_CAPTURE_MODE_GLOBAL));
	SUCCEED(CU(cuThreadExchangeStreamCaptureMode)(&mode));
	answer("cuEventQuery in relaxed mode", CU(cuEventQuery)(event));
	answer("the capture after the relaxed one", end_capture(apart));
}

static CUresult copy_two(CUdeviceptr dst, CUdeviceptr src, size_t len,
			 CUstream stream)
{
	__typeof__(((struct cuda *)NULL)->copy_batch) copy_batch =
		dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuMemcpyBatchAsync");
	struct cuda_copy_attributes attributes = {
		.src_access_order = CUDA_ACCESS_IN_STREAM_ORDER,
	};
	void *dsts[] = { ptr_of(dst), ptr_of(dst + len) };
	void *srcs[] = { ptr_of(src), ptr_of(src + len) };
	size_t lens[] = { len, len }, first = 0, failed;

	if (!copy_batch)
		return CUDA_ERROR_NOT_FOUND;
	return copy_batch(dsts, srcs, lens, 2, &attributes, &first, 1, &failed, stream) ?:
		       CU(cuStreamSynchronize)(stream);
}

void probe_batches(void)
{
	char *host = aligned_alloc(getpagesize(), 2 * MIB);
	CUdeviceptr plain, mapped;
	CUstream stream;

	probe_start();
	stream = stream_new(CU_STREAM_NON_BLOCKING);
	plain = plain_new(PIECE);
	mapped = segment_new(1, BY_FD);
	host[64] = 7;
	answer("a batch of CUDA 12.8's form, from pageable memory",
	       copy_two(plain, (uintptr_t)host, 64, stream));
	answer("one into VMM memory", copy_two(mapped, plain, 64, stream));
	answer("the byte of its second piece", byte_at(mapped + 64));
	SUCCEED(CU(cuMemHostRegister)(host, MIB, CU_MEMHOSTREGISTER_PORTABLE));
	answer("one whose second piece runs out of a registration",
	       copy_two(plain, (uintptr_t)host + MIB - 96, 64, stream));
	answer("the stream after that", CU(cuStreamSynchronize)(stream));
}

/* Whether @call returns while the default stream is busy. */
#define ASK_WAITS(question, call)                \
	do {                                     \
		stall();                         \
		call;                            \
		answer(question, !is_stalled()); \
		stall_end();                     \
	} while (0)

static void zero(CUdeviceptr address, CUstream stream)
{
	SUCCEED(CU(cuMemsetD8Async)(address, 0, PIECE, stream));
	SUCCEED(CU(cuStreamSynchronize)(stream));
}

/* What a ring, a point and a gate do must not wait for the program's work. */
void probe_busy_stream(void)
{
	void *page = aligned_alloc(getpagesize(), getpagesize());
	CUdeviceptr ring;
	CUstream stream;
	CUevent event;

	probe_start();
	ASK_WAITS("making a stream waits for a busy one",
		  stream = stream_new(CU_STREAM_NON_BLOCKING));
	ASK_WAITS("making an event does", event = event_new());
	ASK_WAITS("making VMM memory does", ring = segment_new(1, BY_FD));
	ASK_WAITS("zeroing it on another stream does", zero(ring, stream));
	ASK_WAITS("freeing it does", segment_free(ring, 1));
	ASK_WAITS("pinning a page does",
		  SUCCEED(CU(cuMemHostRegister)(page, getpagesize(),
						CU_MEMHOSTREGISTER_PORTABLE)));
	answer("a page that was not pinned as mapped has a device pointer",
	       CU(cuMemHostGetDevicePointer)(&ring, page, 0));

	stall();
	SUCCEED(CU(cuEventRecord)(event, NULL));
	SUCCEED(CU(cuEventRecord)(event, stream));
	query(stream);
	answer("a pending event that is recorded anew on an idle stream",
	       CU(cuEventQuery)(event));
	stall_end();
}
