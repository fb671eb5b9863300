// SPDX-License-Identifier: GPL-2.0
#include "faults/usage.h"

#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/pool.h"
#include "common/process.h"

#ifdef __SANITIZE_ADDRESS__
size_t __sanitizer_get_current_allocated_bytes(void);

static size_t heap_bytes(void)
{
	return __sanitizer_get_current_allocated_bytes();
}
#else
#define CACHED_SIZE_MAX 1032
#define CACHE_FILL 32

/* glibc counts its cache of freed blocks as used, so fill that to the brim. */
static size_t heap_bytes(void)
{
	struct mallinfo2 heap;

	for (size_t size = 24; size <= CACHED_SIZE_MAX; size += 16) {
		void *volatile blocks[CACHE_FILL];

		for (int i = 0; i < CACHE_FILL; i++)
			blocks[i] = malloc(size);
		for (int i = 0; i < CACHE_FILL; i++)
			free(blocks[i]);
	}
	heap = mallinfo2();
	return heap.uordblks + heap.hblkhd + pool_mapped_bytes();
}
#endif

/*
 * glibc would keep each ended thread's arena, and its stack with its
 * thread-local variables. It keeps no stack of over 40 MiB.
 */
static void __attribute__((constructor)) keep_nothing_of_threads(void)
{
	pthread_attr_t attr;

	mallopt(M_ARENA_MAX, 1);
	MUST(!pthread_attr_init(&attr) &&
	     !pthread_attr_setstacksize(&attr, 48 * MIB) &&
	     !pthread_setattr_default_np(&attr));
	pthread_attr_destroy(&attr);
}

static int shared_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[4096];
	int count = 0;

	MUST(maps);
	while (fgets(line, sizeof(line), maps)) {
		const char *rights = strchr(line, ' ');

		count += rights && rights[4] == 's';
	}
	fclose(maps);
	return count;
}

/* libc keeps stacks and arenas of ended threads, so let it have them first. */
static void *nest_threads(void *arg)
{
	int *left = arg;
	pthread_t thread;

	if (*left > 0) {
		--*left;
		MUST(!pthread_create(&thread, NULL, nest_threads, left));
		pthread_join(thread, NULL);
	}
	return NULL;
}

struct usage usage_now(void)
{
	struct usage usage = { .fds = test_fd_count(0),
			       .mappings = shared_mappings() };
	static int threads_to_start = 4;

	nest_threads(&threads_to_start);
	usage.heap_bytes = heap_bytes();
	return usage;
}

bool usage_is_back_to(const struct usage *start)
{
	const struct usage now = usage_now();

	if (now.fds == start->fds && now.mappings == start->mappings &&
	    now.heap_bytes == start->heap_bytes)
		return true;
	fprintf(stderr,
		"# descriptors %d -> %d, mappings %d -> %d, heap %zu -> %zu\n",
		start->fds, now.fds, start->mappings, now.mappings,
		start->heap_bytes, now.heap_bytes);
	return false;
}
