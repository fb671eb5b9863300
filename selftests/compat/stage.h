/* SPDX-License-Identifier: GPL-2.0 */
/*
 * For what a socket alone cannot replay. In a scene, two endpoints take turns
 * in one thread under a stopped clock, and all that passes between them goes on
 * a tape. If that equals the saved one, today's library has both written the
 * saved bytes and understood them.
 */
#ifndef SELFTESTS_COMPAT_STAGE_H
#define SELFTESTS_COMPAT_STAGE_H

#include <shim/shim.h>

#include "compat/tape.h"
#include "fake/fake.h"

#define STAGE_PORT 4711
#define STAGE_NOTE_SIZE 128

struct scene {
	const char *name;
	enum shim_path path;
	bool needs_gpu;
	/* A mistake ends the process. */
	void (*play)(void);
};

/* Up to one without a name. */
extern const struct scene scenes[];

struct actor {
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	/* The other one; the listener learns it by being called. */
	shim_peer_t peer;
	/* Bytes on their way to its TCP socket. */
	size_t awaited;
};

extern struct stage {
	/* By enum turn_kind. */
	struct actor actors[2];
	enum turn_kind side;
	struct fake_gpu *gpu;
	bool refuse_offers;
	uint64_t now_ns;
	struct tape tape;
} stage;

/* Returns why @scene cannot be played here, or else NULL. */
const char *stage_prepare(const struct scene *scene);
/* Fills stage.tape. Ends the process where that departs from @saved, if any. */
void stage_play(const struct scene *scene, const struct tape *saved);
/* The two halves of that, around the scene. */
void stage_open(enum shim_path path, const struct tape *saved);
void stage_close(void);

/* What is done until the next call counts as done by @side. */
struct actor *as(enum turn_kind side);
/* Runs one side until it needs the other, or both until neither has work. */
void stage_turn(enum turn_kind side);
void stage_settle(void);
/* NULL until the two are in contact. */
struct channel *stage_channel(enum turn_kind side);
/* Puts @head and then @body on the tape, as one turn. */
void stage_log(enum turn_kind kind, const void *head, size_t head_len,
	       const void *body, size_t body_len);

/* tap.c. The refusal strikes once. */
extern bool tap_refuses_to_connect;
void tap_log_note(const void *bytes);

#endif
