/* SPDX-License-Identifier: MIT */
/*
 * Conventions of the whole API.
 *
 * Errors. A call returns 0, or a count or descriptor where it says so, and a
 * negative errno on failure. shim_last_error() then has the cause and the
 * remedy. A failed call changes nothing, unless it says otherwise.
 *
 * Structs that start with struct_size can grow. Zero them and set struct_size
 * to their sizeof; zero is the default of every other field, and a NULL
 * options pointer means all defaults. A non-zero field that this library does
 * not know gives -E2BIG, and an unknown flag -EOPNOTSUPP.
 *
 * Threads. Any thread may use a context, and its memory, exports and imports,
 * at any time. An endpoint is used by one thread at a time.
 *
 * Fork. In a forked child, calls on inherited objects give -ECHILD. The child
 * may open objects of its own.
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

#define SHIM_VERSION "0.1.0"

/* Room for any message of the library, with its terminating NUL. */
#define SHIM_ERROR_TEXT_MAX 512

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

/* The version of the library in use, which may be newer than SHIM_VERSION. */
const char *shim_version(void);

/*
 * Why this thread's last call failed: one printable line, valid until the
 * thread's next call. -EAGAIN and -ENOMSG set none.
 */
const char *shim_last_error(void);

SHIM_END_DECLS

#endif
