/* SPDX-License-Identifier: GPL-2.0 */
/*
 * One endpoint, the hub, and many peers of it that live in one child process.
 * Helpers that cannot do what they are asked end the program.
 */
#ifndef SELFTESTS_SCALE_CROWD_H
#define SELFTESTS_SCALE_CROWD_H

#include <shim/shim.h>

#include "base/util.h"
#include "common/process.h"

#define CROWD_MAX 256

struct crowd {
	struct shim_context *ctx;
	enum shim_path path;
	unsigned int count;
	/* Only in the parent. */
	struct shim_endpoint *hub;
	/* Only in the child. */
	struct shim_endpoint *members[CROWD_MAX];
	/* Each member's id at the hub, or in the child the hub's id at each. */
	shim_peer_t ids[CROWD_MAX];
};

struct shim_endpoint *open_endpoint(struct shim_context *ctx, uint32_t paths);
/* Adds the endpoint that the other end of @sock passes to the same call. */
shim_peer_t introduce(struct shim_endpoint *ep, int sock);
/* Waits for one completion, which must be a success. */
struct shim_completion await_success(struct shim_endpoint *ep);

/* The parent opens the hub and then gathers, while the child joins. */
void crowd_open_hub(struct crowd *crowd);
void crowd_gather(struct crowd *crowd, int sock);
void crowd_join(struct crowd *crowd, int sock);

/* Whether @sock has something to read, or has been closed. */
bool is_readable(int sock);

/* Confines this thread to the @nth of the CPUs that it first had. */
void pin_to_cpu(unsigned int nth);

/* Of this process, counted page by page. */
size_t resident_bytes(void);

#endif
