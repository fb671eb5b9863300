// SPDX-License-Identifier: GPL-2.0
/* A peer that knows the secret and breaks the rules is lost, and harms nobody. */
#include <kselftest_harness.h>

#include "endpoint/endpoint.h"
#include "path/shm/shm.h"
#include "conn/connection.h"
#include "rig.h"

#define LEN MIB

FIXTURE(rogue)
{
	struct rig *rig;
	struct node *victim;
	struct node *bystander;
};

FIXTURE_VARIANT(rogue)
{
	uint32_t paths;
};

FIXTURE_VARIANT_ADD(rogue, shm){ SHIM_PATH_SHM };
FIXTURE_VARIANT_ADD(rogue, tcp){ SHIM_PATH_TCP };

FIXTURE_SETUP(rogue)
{
	static struct rig rig;

	rig.paths = variant->paths;
	self->rig = &rig;
	self->victim = rig_add(&rig, OPTS());
	self->bystander = rig_add(&rig, OPTS());
}

FIXTURE_TEARDOWN(rogue)
{
	if (__test_passed(_metadata))
		rig_close(self->rig);
}

/* It makes no more progress of its own. */
static struct connection *turn_rogue(struct rig *rig, struct node *victim,
				     shim_peer_t *id)
{
	struct node *rogue = rig_add(rig, OPTS());

	rig_connect(rig, rogue, victim);
	rogue->paused = true;
	*id = rig_id(rig, victim, rogue);
	return conn_find(conns_of(rogue->ep), rig_id(rig, rogue, victim));
}

/* The victim's transfer 1 is a send, and its transfer 2 a read. */
static const struct frame out_of_turn[] = {
	{ .type = FRAME_CTS, .arg = { 1, LEN + 1, LEN + 1 } },
	{ .type = FRAME_CTS, .arg = { 1, LEN, LEN - 1 } },
	{ .type = FRAME_CTS, .arg = { 2, LEN, LEN } },
	{ .type = FRAME_DATA, .len = 8, .arg = { 1 } },
	{ .type = FRAME_DATA, .len = 8, .arg = { 2, 1 } },
	{ .type = FRAME_DATA, .len = 8, .arg = { 2, UINT64_MAX - 3 } },
	{ .type = FRAME_FIN, .arg = { 2 } },
	{ .type = FRAME_FIN, .arg = { 1, UINT64_MAX } },
	{ .type = FRAME_KEY, .arg = { 1 } },
	{ .type = FRAME_WRITTEN, .arg = { 2, 0, LEN } },
	{ .type = FRAME_REWIND, .arg = { 2 } },
	{ .type = FRAME_RING, .arg = { 1 } },
	{ .type = FRAME_FILLED, .arg = { 2, 0, LEN } },
	{ .type = FRAME_DRAINED, .arg = { 0, 0, LEN } },
	{ .type = FRAME_LOOKUP, .arg = { 1, 1, LINK_REGIONS } },
	{ .type = FRAME_ACCESSED, .arg = { LINK_COUNTERS } },
	{ .type = FRAME_ACCESSED, .arg = { 1, UINT64_MAX } },
};

static const struct frame no_region = { .type = FRAME_REGION, .arg = { 0, 1 } };

TEST_F_TIMEOUT(rogue, a_frame_out_of_turn_fails_its_transfers_alone, 300)
{
	struct shim_endpoint *ep = self->victim->ep;
	struct rig *rig = self->rig;
	uint8_t *out = malloc(LEN), *in = calloc(1, LEN), *copy = malloc(LEN);

	pattern_fill(out, LEN, 1);
	for (size_t i = 0; i < ARRAY_SIZE(out_of_turn); i++) {
		shim_peer_t id;
		struct connection *conn = turn_rogue(rig, self->victim, &id);

		ASSERT_EQ(0, shim_send(ep, id, out, LEN, out));
		ASSERT_EQ(0,
			  shim_read(ep,
				    MSG(in, LEN, .peer = id, .user_data = in),
				    0, 0));
		/* On shm the read starts once its key is looked up. */
		ASSERT_EQ(0, conn_send(conn, &no_region, NULL));
		conns_flush(conn->set);
		RIG_STEP_UNTIL(rig,
			       conn_find(conns_of(ep), id)->last_number == 2);
		ASSERT_EQ(0,
			  shim_send(ep,
				    rig_id(rig, self->victim, self->bystander),
				    out, LEN, NULL));
		ASSERT_EQ(0, conn_send(conn, &out_of_turn[i], "nonsense"));
		conns_flush(conn->set);

		EXPECT_EQ(EPROTO, rig_await(rig, self->victim, out).error);
		EXPECT_EQ(EPROTO, rig_await(rig, self->victim, in).error);
		EXPECT_TRUE(all_bytes_are(in, LEN, 0));

		memset(copy, 0, LEN);
		ASSERT_EQ(0, shim_recv(self->bystander->ep, SHIM_PEER_ANY, copy,
				       LEN, NULL));
		EXPECT_EQ(0, rig_await(rig, self->bystander, NULL).error);
		EXPECT_EQ(0, rig_await(rig, self->victim, NULL).error);
		EXPECT_EQ(0, memcmp(copy, out, LEN));
	}
	free(out);
	free(in);
	free(copy);
}

TEST_F_TIMEOUT(rogue, a_notice_longer_than_its_region_is_not_reported, 300)
{
	static uint8_t bytes[64];
	struct shim_completion done;
	struct shim_region *region;
	shim_peer_t id;
	struct connection *conn = turn_rogue(self->rig, self->victim, &id);

	ASSERT_EQ(0, shim_region_open(self->victim->ep, bytes, sizeof(bytes),
				      NULL, &region));
	for (uint64_t len = sizeof(bytes); len >= sizeof(bytes) - 1; len--) {
		const struct wire_rts rts = { .op = SHIM_OP_WRITE,
					      .flags = RTS_NOTICE,
					      .region_offset = 1 };
		const struct frame frame = {
			.type = FRAME_RTS,
			.flags = SHIM_MSG_DATA,
			.len = sizeof(rts),
			.arg = { ++conn->last_number, len,
				 shim_region_key(region) },
		};

		ASSERT_EQ(0, conn_send(conn, &frame, &rts));
	}
	conns_flush(conn->set);
	done = rig_await(self->rig, self->victim, NULL);
	EXPECT_EQ(SHIM_OP_REMOTE_WRITE, done.op);
	EXPECT_EQ(sizeof(bytes) - 1, done.len);
	EXPECT_EQ(0, shim_region_close(region));
}

TEST_F_TIMEOUT(rogue, a_sender_past_its_headers_is_lost, 300)
{
	const struct frame frame = { .type = FRAME_MESSAGE };
	struct proto *proto = &self->victim->ep->proto;
	shim_peer_t id;
	struct connection *conn = turn_rogue(self->rig, self->victim, &id);

	/* As if other peers had filled the queue. */
	proto->conns.queued += UNEXPECTED_MAX;
	for (uint64_t until = rig_deadline();
	     !node_peer(self->victim, id).error;) {
		ASSERT_LT(rig_now_ms(), until);
		conn_send(conn, &frame, NULL);
		conns_flush(conn->set);
		node_step(self->victim);
	}
	proto->conns.queued -= UNEXPECTED_MAX;
	EXPECT_EQ(EPROTO, node_peer(self->victim, id).error);
	EXPECT_LE(proto->conns.queued, 8192);
}

TEST_F_TIMEOUT(rogue, a_sender_past_its_credit_is_lost_at_the_budget, 300)
{
	static const char payload[LINK_FRAME_MIN];
	const struct frame frame = { .type = FRAME_MESSAGE,
				     .flags = SHIM_MSG_TAGGED,
				     .len = sizeof(payload) };
	struct node *victim = rig_add(self->rig, OPTS(.unexpected_bytes = MIB));
	shim_peer_t id;
	struct connection *conn = turn_rogue(self->rig, victim, &id);

	for (uint64_t until = rig_deadline(); !node_peer(victim, id).error;) {
		ASSERT_LT(rig_now_ms(), until);
		conn_send(conn, &frame, payload);
		node_step(victim);
		/* Paths learn of room in their own poll. */
		conn->link->ops->poll(conn->set->paths[0]);
		if (!conn->link)
			break;
	}
	RIG_STEP_UNTIL(self->rig, node_peer(victim, id).error);
	EXPECT_EQ(EPROTO, node_peer(victim, id).error);
	EXPECT_LE(node_peer(victim, id).received[SHIM_PROTOCOL_EAGER],
		  MIB + CREDIT_FLOOR);
	rig_connect(self->rig, self->bystander, victim);
}

TEST(a_false_count_of_consumed_frames_loses_the_peer)
{
	static struct rig rig = { .paths = SHIM_PATH_SHM };
	struct node *victim = rig_add(&rig, OPTS());
	struct node *bystander = rig_add(&rig, OPTS());
	shim_peer_t id;
	struct connection *conn = turn_rogue(&rig, victim, &id);

	shm_link_of(conn->link)->ours->consumed = 1u << 30;
	while (!shim_sendmsg(victim->ep,
			     MSG(NULL, 0, .peer = id,
				 .flags = SHIM_MSG_INJECT | SHIM_MSG_QUIET)))
		;
	ASSERT_EQ(0, shim_send(victim->ep, id, NULL, 0, &id));
	EXPECT_EQ(EPROTO, rig_await(&rig, victim, &id).error);
	rig_connect(&rig, bystander, victim);
	rig_close(&rig);
}

TEST_HARNESS_MAIN
