/* SPDX-License-Identifier: MIT */
/* Small helpers that the kernel has and C lacks. */
#ifndef SHIM_BASE_UTIL_H
#define SHIM_BASE_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

#define __aligned(n) __attribute__((__aligned__(n)))
#define __cold __attribute__((__cold__))
#define __hidden __attribute__((__visibility__("hidden")))
#define __noinline __attribute__((__noinline__))
#define fallthrough __attribute__((__fallthrough__))

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define CACHE_LINE 64

/* The selftests' harness has these two as well. */
#ifndef __printf
#define __printf(text, args) __attribute__((__format__(printf, text, args)))
#endif
#ifndef ARRAY_SIZE
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#endif

#define container_of(ptr, type, member) \
	((type *)(void *)((char *)(ptr)-offsetof(type, member)))

/* For each turn of a spin on a word that another core writes. */
static inline void cpu_relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* @unit is a power of two. */
static inline uint64_t align_down(uint64_t value, uint64_t unit)
{
	return value & ~(unit - 1);
}

static inline uint64_t align_up(uint64_t value, uint64_t unit)
{
	return align_down(value + unit - 1, unit);
}

/* Whether @len bytes at @offset lie within @size, without overflow. */
static inline bool range_fits(uint64_t offset, uint64_t len, uint64_t size)
{
	return offset <= size && len <= size - offset;
}

static inline void prefetch_for_write(const void *addr)
{
#ifdef __x86_64__
	/* Unless told the CPU model, the compiler would fetch it for reading. */
	__asm__ volatile("prefetchw %0" : : "m"(*(const char *)addr));
#else
	__builtin_prefetch(addr, 1);
#endif
}

static inline bool all_zero(const void *bytes, size_t len)
{
	const uint8_t *byte = bytes;

	while (len--)
		if (*byte++)
			return false;
	return true;
}

#endif
