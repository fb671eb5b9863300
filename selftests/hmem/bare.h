/* SPDX-License-Identifier: GPL-2.0 */
/* Using a vendor's own API, as a program does beside libshim. */
#ifndef SELFTESTS_HMEM_BARE_H
#define SELFTESTS_HMEM_BARE_H

#include <shim/mem.h>
#include <stdbool.h>

#ifdef HAVE_CUDA
#include <cuda.h>
#endif
#ifdef HAVE_ZE
#include <level_zero/ze_api.h>
#endif
#ifdef HAVE_ROCR
#include "hmem/backend/rocr/api.h"
#endif

/* Ends the test unless @condition holds. */
void require(bool condition, const char *what);
#define SUCCEED(call) require(!(call), #call)

/* Ends the test if the library or the symbol is missing. */
void *bare_symbol(enum shim_mem_kind kind, const char *name);
void *bare_hip_symbol(const char *name);

#define BARE_NAME(name) #name
#define BARE(kind, name)                                                   \
	({                                                                 \
		static __typeof__(name) *function;                         \
                                                                           \
		function = function ?: bare_symbol(kind, BARE_NAME(name)); \
	})
#define CU(name) BARE(SHIM_MEM_CUDA, name)
#define ZE(name) BARE(SHIM_MEM_ZE, name)
#define HSA(name) BARE(SHIM_MEM_ROCR, name)

/* The first device of one vendor. Any failure ends the test. */
struct bare_ops {
	void (*open)(void);
	void (*close)(void);
	/* The vendor's plain allocation, with no thought of sharing. */
	void *(*alloc)(size_t size);
	void (*free)(void *ptr);
	/* Between two of those, to the end. */
	void (*copy)(void *dst, const void *src, size_t len);
	/* What SHIM_MSG_STREAM takes. For ROCr, that loads HIP. */
	void *(*stream_new)(void);
	void (*stream_free)(void *stream);
};

/* NULL if the backend is not built. */
const struct bare_ops *bare_ops(enum shim_mem_kind kind);

#endif
