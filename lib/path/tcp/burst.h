/* SPDX-License-Identifier: MIT */
/*
 * Telling a stream of frames from a lone one. A stream should share its writes,
 * and a lone frame must not wait. A burst is the frames between two polls, so
 * each call takes the path's count of those.
 */
#ifndef SHIM_PATH_TCP_BURST_H
#define SHIM_PATH_TCP_BURST_H

#include "base/clock.h"

/* Nothing is held back on a link whose last write is this old. */
#define TCP_IDLE_NS (100 * NS_PER_US)
/* This many frames of a burst go at once. */
#define BURST_HEAD 2
/* After a burst this long, the next is expected from its first frame. */
#define BURST_LONG 8

struct burst {
	/* Frames since poll number @poll, and when the last was written. */
	uint64_t poll;
	uint64_t frames;
	uint64_t written_at;
	bool last_was_long;
	/* This burst began right after a long one. */
	bool streaming;
	/* An injection was refused, and no ordinary send took its place. */
	bool awaits_retry;
};

static inline bool burst_wrote_lately(const struct burst *burst)
{
	return clock_ns() - burst->written_at < TCP_IDLE_NS;
}

static inline void burst_update(struct burst *burst, uint64_t polls)
{
	if (burst->poll == polls)
		return;
	burst->poll = polls;
	burst->last_was_long = burst->frames >= BURST_LONG;
	burst->streaming = burst->last_was_long && !burst->awaits_retry &&
			   burst_wrote_lately(burst);
	burst->frames = 0;
}

/* Counts one more frame, and returns whether it is past the head. */
static inline bool burst_count(struct burst *burst, uint64_t polls)
{
	burst_update(burst, polls);
	/* Frames of a later poll may be our replies, and replace nothing. */
	if (burst->streaming)
		burst->awaits_retry = false;
	return burst->frames++ >= BURST_HEAD;
}

/* Counts one more frame, and returns whether it should wait for the next. */
static inline bool burst_holds_frame(struct burst *burst, uint64_t polls)
{
	return burst_count(burst, polls) && burst_wrote_lately(burst);
}

/* Counts a write of injected frames, and returns whether to coalesce it. */
static inline bool burst_coalesces_write(struct burst *burst, uint64_t polls,
					 bool coalescing)
{
	const uint64_t written_before = burst->written_at;

	if (!burst_count(burst, polls) && !burst->last_was_long)
		return false;
	burst->written_at = clock_ns();
	return !coalescing || burst->written_at - written_before < TCP_IDLE_NS;
}

/*
 * Each injected frame costs a system call, which is too slow for a stream. A
 * caller that is refused may send in the ordinary way, which shares them. If it
 * polls instead, its next try is taken.
 */
static inline bool burst_refuses_injection(struct burst *burst, uint64_t polls)
{
	burst_update(burst, polls);
	burst->awaits_retry = burst->streaming && burst_wrote_lately(burst);
	return burst->awaits_retry;
}

static inline void burst_wrote_held(struct burst *burst)
{
	burst->written_at = clock_ns();
}

/* A lone frame does not read the clock. */
static inline void burst_wrote_at_once(struct burst *burst)
{
	if (burst->frames >= BURST_HEAD)
		burst->written_at = clock_ns();
}

#endif
