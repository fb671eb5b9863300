// SPDX-License-Identifier: GPL-2.0
#include "common/allocations.h"

#include <errno.h>
#include <stdlib.h>

static _Thread_local unsigned long count;

#ifdef __SANITIZE_ADDRESS__

int install_hooks(
	void (*allocated)(const volatile void *ptr, size_t size),
	void (*freed)(
		const volatile void *
			ptr)) __asm__("__sanitizer_install_malloc_and_free_hooks");

static void on_allocation(const volatile void *ptr, size_t size)
{
	(void)ptr;
	(void)size;
	count++;
}

static void on_free(const volatile void *ptr)
{
	(void)ptr;
}

unsigned long test_allocation_count(void)
{
	static bool installed;

	if (!installed)
		installed = install_hooks(on_allocation, on_free);
	return count;
}

bool test_fail_allocation(unsigned long nth)
{
	(void)nth;
	return false;
}

#else

static _Thread_local unsigned long failing;

void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t members, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *ptr, size_t size) __asm__("__libc_realloc");
void *real_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

static bool allowed(void)
{
	if (++count != failing)
		return true;
	errno = ENOMEM;
	return false;
}

void *malloc(size_t size)
{
	return allowed() ? real_malloc(size) : NULL;
}

void *calloc(size_t nmemb, size_t size)
{
	return allowed() ? real_calloc(nmemb, size) : NULL;
}

void *realloc(void *ptr, size_t size)
{
	return allowed() ? real_realloc(ptr, size) : NULL;
}

void *aligned_alloc(size_t alignment, size_t size)
{
	return allowed() ? real_memalign(alignment, size) : NULL;
}

unsigned long test_allocation_count(void)
{
	return count;
}

bool test_fail_allocation(unsigned long nth)
{
	failing = nth ? count + nth : 0;
	return true;
}

#endif
