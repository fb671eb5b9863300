/* SPDX-License-Identifier: GPL-2.0 */
/* Two endpoints of one process, and steps between them that a fault may fail. */
#ifndef SELFTESTS_FAULTS_SWEEP_PAIR_H
#define SELFTESTS_FAULTS_SWEEP_PAIR_H

#include "faults/sweep/sweep.h"

struct side {
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	shim_peer_t peer;
	struct side *other;
	/* It is armed, and has not been called since. */
	bool asleep;
	/* An operation's user data is one of the slots, and each has a bit. */
	char slots[64];
	uint64_t pending;
	/* The last. */
	struct shim_completion done;
	/* What has gone wrong since the step began: an operation, or the peer. */
	int errors[2];
	char cause[SHIM_ERROR_TEXT_MAX];
};

struct pair {
	struct side a, b;
};

/* Opening and closing are steps only if @swept. */
void pair_open(struct pair *pair, uint32_t paths, bool swept);
void pair_close(struct pair *pair, bool swept);

/*
 * A step that runs @attempt, which starts operations and gives their results to
 * side_posted(). If anything fails, the pair recovers and must succeed at a
 * second attempt. It sleeps as an event loop does, so a lost wake-up fails it.
 */
void pair_step(struct pair *pair, const char *name,
	       void (*attempt)(struct pair *pair, void *arg), void *arg);

/* For the next operation. */
void *side_user_data(struct side *side);
void side_posted(struct side *side, int result);
bool pair_has_failed(const struct pair *pair);

/* Makes progress, and returns whether that completed anything. */
bool pair_poll(struct pair *pair);
/* Waits for both sides' operations, and cancels the rest if one fails. */
void pair_await(struct pair *pair);

#endif
