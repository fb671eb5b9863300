/* SPDX-License-Identifier: MIT */
/*
 * The libfabric provider "shim". A domain is a libshim context and a network
 * interface, and an endpoint is a libshim endpoint. The other objects only
 * translate: libshim does all matching and moves all bytes.
 */
#ifndef SHIM_PROVIDER_PROVIDER_H
#define SHIM_PROVIDER_PROVIDER_H

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_log.h>
#include <shim/context.h>
#include <shim/rma.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "compat.h"

#define PROVIDER_NAME "shim"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

/* With LTO, __flatten inlines libshim's fast path, stopping at each __noinline. */
#define __flatten __attribute__((__flatten__))
#define __noinline __attribute__((__noinline__))

extern struct fi_provider provider;

/* Logs the cause, for FI_LOG_LEVEL=warn, and gives the negative @error. */
#define refuse(error, ...)                                    \
	({                                                    \
		FI_WARN(&provider, FI_LOG_CORE, __VA_ARGS__); \
		-(error);                                     \
	})

/* The same for a bad setting, whose cause it logs at any level, but only once. */
__attribute__((__format__(__printf__, 2, 3))) int
refuse_setting(int error, const char *format, ...);

/* libfabric's name for a positive errno of libshim. */
int fabric_errno(int error);

/* The same for a call's result, whose cause it logs. */
int fabric_failure(int err);

static inline int fabric_result(int err)
{
	return likely(!err) ? 0 : fabric_failure(err);
}

/* libfabric calls through its tables unchecked, so no slot may be NULL. */
ssize_t call_unsupported(void);
#define UNSUPPORTED ((void *)call_unsupported)

#define FID_OPS(close_fn, bind_fn, control_fn)                      \
	{                                                           \
		.size = sizeof(struct fi_ops), .close = (close_fn), \
		.bind = (bind_fn), .control = (control_fn),         \
		.ops_open = UNSUPPORTED,                            \
	}

static inline struct fid fid_make(size_t fclass, struct fi_ops *ops,
				  void *context)
{
	return (struct fid){ .fclass = fclass, .context = context, .ops = ops };
}

/* Copies as much of @text as fits, and returns the size of all of it. */
size_t text_copy(char *buf, size_t size, const char *text);

struct fabric {
	struct fid_fabric fid;
	/* Domains, event queues and wait sets. */
	atomic_uint users;
};

#define SETTING_SIZE 1024

/* The FI_SHIM_* settings. */
struct tunables {
	/* Empty if FI_SHIM_TCP_IFACE is not set. */
	char iface[SETTING_SIZE];
	/* Without the interface and the port. */
	struct shim_endpoint_opts endpoint;
};

void tunables_define(void);
int tunables_read(struct tunables *tunables);

int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid,
		void *context);

#endif
