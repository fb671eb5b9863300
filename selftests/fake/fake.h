/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Fake GPU drivers, as a test sees them. Each has two devices.
 *
 * A C test calls fake_gpu_load() before it opens a context; a script sources
 * selftests/fake/env.sh. Device pointers fault when the CPU touches them, and a
 * copy moves its bytes only when it is found complete. As with the real ones,
 * a driver that was started before a fork is unusable in the child.
 *
 * A call that the real API leaves undefined is a violation: the driver names it
 * on standard error and aborts.
 */
#ifndef SELFTESTS_FAKE_FAKE_H
#define SELFTESTS_FAKE_FAKE_H

#include <dlfcn.h>
#include <limits.h>
#include <shim/mem.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define FAKE_DEVICES 2
/* The first GPU is 0000:17:00.0, and each further one is on the next bus. */
#define FAKE_PCI_BUS 0x17

/* Where drivers differ. The default is the one that is hardest to use. */
enum fake_version {
	/* ROCm 6.4, and Intel's driver of 2026. */
	FAKE_DEFAULT,
	/* No virtual memory, and locked host memory has an address for agents. */
	FAKE_ROCM_5,
	/* The same, on a kernel that exports no dma-bufs. */
	FAKE_ROCM_NO_DMABUF,
	/* Mappings have a pointer type, and an import goes on using its descriptor. */
	FAKE_ROCM_7,
	/* An import leaves its descriptor open, and pools are smaller. */
	FAKE_INTEL_2025,
	/* A context cannot be given SYNC_MEMOPS. */
	FAKE_CUDA_11,
};

/*
 * A kernel of the program's. It runs until it is released, and then copies @len
 * bytes, which may be none, between any memory. Work behind it on its stream waits.
 */
struct fake_kernel {
	void *dst;
	const void *src;
	size_t len;
	atomic_bool released;
	atomic_bool ended;
};

/* One driver in one process. */
struct fake_gpu {
	/* Totals. An IPC open is any import, by handle or by descriptor. */
	atomic_long calls;
	atomic_long allocations;
	atomic_long ipc_gets;
	atomic_long ipc_opens;
	atomic_long ipc_closes;
	atomic_long dmabuf_exports;
	atomic_long copies;
	atomic_long bytes_copied;
	/* Those that ROCr would run as a kernel, not on a DMA engine. */
	atomic_long kernel_copies;
	atomic_long events_made;
	/* CUDA's copies that crossed the host for want of peer access. */
	atomic_long staged_copies;
	atomic_long violations;

	/* Now. */
	atomic_long copies_in_flight;
	atomic_long most_copies_in_flight;
	/* Descriptors that the driver handed out and expects to close itself. */
	atomic_long fds;
	/* Memory, mappings, pins, contexts, streams, events and callbacks. */
	atomic_long objects;

	/* Settings. FAKE_GPU_DEVICES and so on give the first three at load. */
	atomic_long devices;
	/* A stream's copies run in turn, and each takes this long. */
	atomic_long delay_us;
	/* The Nth copy from now is accepted, moves nothing, and ends in error. */
	atomic_long fail_copy;
	/* A copy also takes this long for each MiB. */
	atomic_long delay_us_per_mib;
	/* The Nth call from now that acquires something fails. */
	atomic_long fail_call;
	/* All the memory that can be allocated. */
	atomic_llong capacity;
	/* No copy completes while this is set. */
	atomic_bool hold_copies;
	/* The devices cannot reach each other's memory. */
	atomic_bool no_peer_access;
	/* An enum fake_version. Set it before the first call. */
	atomic_int version;
	/* Level Zero spreads each allocation over two tiles. */
	atomic_bool two_tiles;
	/* Level Zero has lost its devices, as after a reset. */
	atomic_bool device_lost;
	/* Count violations and return an error, instead of aborting. */
	atomic_bool tolerate_violations;

	/* More settings. FAKE_GPU_FIRST_DEVICE and so on give the first two. */
	/* Which of the machine's GPUs is device 0 here, as *_VISIBLE_DEVICES does. */
	atomic_long first_device;
	/* CUDA is older than 12.8. Set it before libshim looks at the driver. */
	atomic_long no_batches;
	/* New device memory holds what another program left there. */
	atomic_long dirty_memory;

	/* More totals. @copies counts each piece of a batch, and no zeroing. */
	atomic_long batches;
	/* Those of @bytes_copied that came from, went to or crossed the host. */
	atomic_long bytes_through_host;
	/* Everything that was ever among the @objects. */
	atomic_long acquisitions;
	/* Calls that may wait for a whole device, and those that wait for a stream. */
	atomic_long device_syncs;
	atomic_long stream_syncs;
	/* Now: how much of @capacity this process has allocated. */
	atomic_llong memory_in_use;

	/* Queues a kernel on a CUstream, an immediate command list or a hipStream_t. */
	void (*launch)(void *stream, struct fake_kernel *kernel);
	/* Lets it end, and runs its stream as far as that can go. */
	void (*release)(struct fake_kernel *kernel);
};

/* Returns NULL if @kind is not a vendor's, or its fake was not built. */
static inline struct fake_gpu *fake_gpu_load(enum shim_mem_kind kind)
{
	static const char *const files[SHIM_MEM_ROCR + 1] = {
		[SHIM_MEM_CUDA] = "libcuda.so.1",
		[SHIM_MEM_ZE] = "libze_fake.so",
		[SHIM_MEM_ROCR] = "libhsa-runtime64.so.1",
	};
	char path[PATH_MAX];
	void *driver;

	if (!files[kind])
		return NULL;
	/* Once it is loaded, its soname finds it ahead of a real driver. */
	snprintf(path, sizeof(path), "%s/selftests/fake/%s",
		 getenv("BUILD_DIR") ?: "build", files[kind]);
	driver = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (!driver)
		return NULL;
	if (kind == SHIM_MEM_ZE &&
	    (setenv("ZE_ENABLE_ALT_DRIVERS", path, 1) ||
	     setenv("ZE_ENABLE_VALIDATION_LAYER", "1", 1) ||
	     setenv("ZE_ENABLE_PARAMETER_VALIDATION", "1", 1) ||
	     !dlopen("libze_loader.so.1", RTLD_NOW | RTLD_LOCAL)))
		return NULL;
	return dlsym(driver, "fake_gpu");
}

/* Loads HIP, for streams on the fake ROCr, which must be loaded already. */
static inline void *fake_hip_load(void)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/selftests/fake/libamdhip64.so.6",
		 getenv("BUILD_DIR") ?: "build");
	return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

#endif
