/* SPDX-License-Identifier: MIT */
/*
 * Conventions of the whole API.
 *
 * Errors. A call returns 0, or a count or descriptor where it says so, and a
 * negative errno on failure. shim_last_error() then has the cause and the
 * remedy. A failed call changes nothing, unless it says otherwise. Besides the
 * errors that it lists, any call may give these, or pass on the system's:
 *
 * - EINVAL: an argument is NULL or out of range, or a struct_size is wrong
 * - EOPNOTSUPP: a flag is unknown, or not for this call
 * - E2BIG: a field that this library does not know is not zero
 * - ENOMEM, EMFILE: memory or descriptors ran out
 * - ECHILD: the object was inherited through fork()
 *
 * Structs that start with struct_size can grow. Zero them and set struct_size
 * to their sizeof; zero is the default of every other field, and a NULL
 * options pointer means all defaults. In a result, fields that this library
 * does not know are set to zero. In a struct that the library owns, they lie
 * past its struct_size. Results may gain new flags and enum values.
 *
 * Threads. Any thread may use a context, and its memory, exports, imports and
 * DRM devices, at any time, and several may at once. An endpoint with its
 * regions and claims, a feeder, and a struct shim_copy are each used by one
 * thread at a time, which may change if the caller orders the calls.
 * SHIM_ENDPOINT_THREAD_SAFE lifts that rule for an endpoint and its feeder.
 * Different ones need no ordering, even in one context, but closing a region of
 * a context uses the endpoints that serve it. Nothing may use an object during or
 * after the call that frees it; an event names an object without holding it. Calls
 * that take no object are always safe. No call is safe in a signal handler.
 *
 * Fork. In a forked child, calls on inherited objects give -ECHILD. The child
 * may open objects of its own. Host and dma-buf memory that was allocated, or
 * held as an import, stays mapped and shared there until exit or exec.
 */
#ifndef SHIM_COMMON_H
#define SHIM_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define SHIM_BEGIN_DECLS \
	extern "C" {     \
	_Pragma("GCC visibility push(default)")
#define SHIM_END_DECLS                \
	_Pragma("GCC visibility pop") \
	}
#else
#define SHIM_BEGIN_DECLS _Pragma("GCC visibility push(default)")
#define SHIM_END_DECLS _Pragma("GCC visibility pop")
#endif

SHIM_BEGIN_DECLS

/* The version of these headers. */
#define SHIM_VERSION "1.0.0"

/* Room for any error text of the library, with its terminating NUL. */
#define SHIM_ERROR_TEXT_MAX 512

/* Owns all other objects; see context.h. */
struct shim_context;

/**
 * struct shim_support - whether a route, path or memory kind works here
 * @struct_size: set by the caller
 * @error: 0 if it works, or a positive errno
 * @detail: what it uses if it works, and otherwise why it does not
 * @remedy: what would make it work; may be empty
 */
struct shim_support {
	uint32_t struct_size;
	int32_t error;
	char detail[SHIM_ERROR_TEXT_MAX];
	char remedy[SHIM_ERROR_TEXT_MAX];
};

/**
 * shim_version() - the version of the library in use
 *
 * Return: a constant string such as "1.2.3", which may be newer than
 * SHIM_VERSION.
 */
const char *shim_version(void);

/**
 * shim_last_error() - why this thread's last call failed
 *
 * The text names the cause and, where there is one, the remedy. It is for
 * people, and may change between releases. EAGAIN and ENOMSG set none, and nor
 * does an error in a completion: ask shim_peer_query() for that.
 *
 * Return: one printable line, valid until the thread's next call.
 */
const char *shim_last_error(void);

SHIM_END_DECLS

#endif
