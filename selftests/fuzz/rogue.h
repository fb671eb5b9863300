/* SPDX-License-Identifier: GPL-2.0 */
/* A peer that proves the secret on a real link, and then sends any frames. */
#ifndef SELFTESTS_FUZZ_ROGUE_H
#define SELFTESTS_FUZZ_ROGUE_H

#include "conn/wire.h"
#include "fuzz/victim.h"
#include "path/path.h"

/* What is special to one path. */
struct rogue_path {
	const struct path_ops *ops;
	/* Optional. Called before the link is disconnected. */
	void (*closing)(struct link *link);
	/* Returns whether the frame went. */
	bool (*send)(struct input *in, struct link *link,
		     const struct frame *frame, const void *payload);
	/* Writes below the level of frames. */
	void (*scribble)(struct input *in, struct link *link);
};

/* For a target's list of goals. */
#define ROGUE_GOALS                                                         \
	"a send completes", "a receive completes", "a write completes",     \
		"a read completes", "an atomic completes",                  \
		"a region is written", "a region is read",                  \
		"a region is updated", "a message is claimed",              \
		"bytes are pulled from the peer",                           \
		"bytes are pulled by the peer",                             \
		"sends wait for header credit", "header credit is given",   \
		"a list completes", "a list is served", "a notice is sent", \
		"a notice is reported", "the peer is lost for nonsense"

/* Any type of frame, or one just outside their range. */
static inline uint8_t take_frame_type(struct input *in)
{
	return take_byte(in) % (FRAME_HEADERS + 2);
}

void rogue_open(const struct rogue_path *path);
void rogue_run(struct input *in);

#endif
