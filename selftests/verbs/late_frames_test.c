// SPDX-License-Identifier: GPL-2.0
/*
 * The late write on the paths without keys. There a cancel invalidates the
 * request's number, and the test can take that out: it is linked so that a
 * frame whose request is gone finds a copy of it, as it was when it granted.
 */
#include "proto/request.h"

#include "msg/fixture.h"

#define CANARY 0xc5

static struct request granted;
static bool keep_numbers;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker's names */
struct request *__real_request_find(struct connection *conn,
				    const struct frame *frame);
void __real_sink_grant(struct request *req, uint64_t limit);

struct request *__wrap_request_find(struct connection *conn,
				    const struct frame *frame)
{
	struct request *req = __real_request_find(conn, frame);

	return req || !keep_numbers || frame->type != FRAME_DATA ? req :
								   &granted;
}

void __wrap_sink_grant(struct request *req, uint64_t limit)
{
	__real_sink_grant(req, limit);
	granted = *req;
	granted.buf.segments = &granted.buf.only;
	granted.awaits_fin = true;
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*) */

static bool canary_survives(FIXTURE_DATA(pair) * self)
{
	const size_t len = carriage_size(RENDEZVOUS);
	uint8_t *out = node_buffer(self->a, RENDEZVOUS, 1), *in = malloc(len);
	bool intact;

	rig_connect(self->rig, self->a, self->b);
	MUST(!shim_send(self->a->ep, self->to_b, out, len, out));
	MUST(!shim_recv(self->b->ep, self->to_a, in, len, in));
	RIG_STEP_UNTIL(self->rig, granted.number);

	/* The sender fills the link and stops; the receiver has read none of it. */
	self->b->paused = true;
	rig_settle(self->rig);
	MUST(!shim_cancel(self->b->ep, in));
	memset(in, CANARY, len);
	self->b->paused = false;
	self->a->paused = true;
	MUST(rig_await_promptly(self->rig, self->b, in).error == ECANCELED);

	self->a->paused = false;
	rig_await(self->rig, self->a, out);
	rig_connect(self->rig, self->a, self->b);
	intact = all_bytes_are(in, len, CANARY);
	free(in);
	free(out);
	return intact;
}

PAIR_TEST(late_frames_miss_the_canary)
{
	EXPECT_TRUE(canary_survives(self));
}

PAIR_TEST(late_frames_hit_it_once_invalidation_is_taken_out)
{
	keep_numbers = true;
	EXPECT_FALSE(canary_survives(self));
}

TEST_HARNESS_MAIN
