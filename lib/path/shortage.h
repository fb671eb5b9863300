/* SPDX-License-Identifier: MIT */
/*
 * A listener that is out of descriptors. Callers wait while that may pass, and
 * are then told, since they might otherwise wait for ever.
 */
#ifndef SHIM_PATH_SHORTAGE_H
#define SHIM_PATH_SHORTAGE_H

#include "path/path.h"

struct shortage {
	/* When a step first failed for it. Clear it when that step succeeds. */
	uint64_t since;
};

/* Notes that the step failed with @err, and returns whether to refuse callers. */
bool shortage_lasts(struct shortage *shortage, int err);

/*
 * Accepts callers on the endpoint's spare descriptor, refuses them with @err,
 * and ends each connection with @hang_up.
 */
void shortage_refuse_clients(struct path_host *host, int listen_fd, int err,
			     void (*hang_up)(int sock));

#endif
