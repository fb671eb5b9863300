// SPDX-License-Identifier: GPL-2.0
/* Another library's receive queue, fed by two endpoints. */
#include "fixture.h"

#define FEEDERS 2

struct entry {
	struct shim_feeder *feeder;
	struct shim_envelope envelope;
	int withdrawn;
};

/* Queues every message, and records what it is told. */
struct owner {
	struct shim_feeder feeders[FEEDERS];
	struct node *nodes[FEEDERS];
	struct entry entries[8];
	struct shim_envelope offered;
	int queued;
	int received;
	int lost;
	struct shim_feeder *last_feeder;
	size_t last_len;
	int last_error;
};

static struct shim_target *match(struct shim_feeder *feeder,
				 const struct shim_envelope *envelope)
{
	((struct owner *)feeder->owner_data)->offered = *envelope;
	return NULL;
}

static void *queue(struct shim_feeder *feeder,
		   const struct shim_envelope *envelope)
{
	struct owner *owner = feeder->owner_data;

	MUST(envelope->len == owner->offered.len);
	if (owner->queued == ARRAY_SIZE(owner->entries))
		return NULL;
	owner->entries[owner->queued] = (struct entry){ feeder, *envelope, 0 };
	return &owner->entries[owner->queued++];
}

static void withdraw(struct shim_feeder *feeder, void *queued, int error)
{
	struct entry *entry = queued;

	MUST(entry->feeder == feeder && !entry->withdrawn);
	entry->withdrawn = error;
}

static void received(struct shim_feeder *feeder, struct shim_target *target,
		     const struct shim_envelope *envelope, size_t len,
		     int error)
{
	struct owner *owner = feeder->owner_data;

	MUST(target->iov->iov_len == envelope->len);
	owner->received++;
	owner->last_feeder = feeder;
	owner->last_len = len;
	owner->last_error = error;
}

static void lost(struct shim_feeder *feeder, shim_peer_t peer, int error)
{
	MUST(peer != SHIM_PEER_ANY && error > 0);
	((struct owner *)feeder->owner_data)->lost++;
}

static const struct shim_owner_ops owner_ops = {
	sizeof(owner_ops), 0, match, queue, withdraw, received, lost,
};

/* The first feeder is on shm, and the second on the rig's path. */
static struct owner *make_owner(struct rig *rig)
{
	static struct owner owner;

	for (int i = 0; i < FEEDERS; i++) {
		owner.nodes[i] =
			rig_add_stranger(rig,
					 OPTS(.paths = i ? 0 : SHIM_PATH_SHM));
		owner.feeders[i].owner_ops = &owner_ops;
		owner.feeders[i].owner_data = &owner;
		MUST(!shim_endpoint_feed(owner.nodes[i]->ep,
					 &owner.feeders[i]));
	}
	return &owner;
}

static struct entry *send_to(struct rig *rig, struct owner *owner, int feeder,
			     struct node *from, void *buf, size_t len,
			     bool tagged)
{
	const int index = owner->queued;
	shim_peer_t peer;

	MUST(!shim_peer_add(from->ep,
			    shim_endpoint_address(owner->nodes[feeder]->ep),
			    &peer));
	MUST(!shim_sendmsg(from->ep,
			   MSG(buf, len, .peer = peer, .tag = 3,
			       .flags = tagged ? SHIM_MSG_TAGGED : 0)));
	RIG_STEP_UNTIL(rig, owner->queued > index);
	return &owner->entries[index];
}

static void resume(struct entry *entry, struct shim_target *target)
{
	const struct shim_feeder_ops *ops = entry->feeder->ops;
	const bool tagged = entry->envelope.flags & SHIM_MSG_TAGGED;

	if (target)
		(tagged ? ops->start_tag : ops->start_msg)(entry->feeder,
							   &entry->envelope,
							   target);
	else
		(tagged ? ops->discard_tag :
			  ops->discard_msg)(entry->feeder, &entry->envelope);
}

static void round_trip(struct rig *rig, struct owner *owner, int feeder,
		       struct node *from, enum carriage carriage, bool tagged)
{
	const size_t len = carriage_size(carriage);
	uint8_t *out = node_buffer(from, carriage, 4);
	const struct iovec in = { malloc(len), len };
	struct shim_target target = { .iov = &in, .iov_count = 1 };

	for (int discard = 0; discard < 2; discard++) {
		struct entry *entry;

		owner->queued = owner->received = 0;
		entry = send_to(rig, owner, feeder, from, out, len, tagged);
		MUST(entry->feeder == &owner->feeders[feeder]);
		MUST(entry->envelope.len == len &&
		     entry->envelope.tag == (tagged ? 3 : 0));
		MUST(shim_endpoint_close(owner->nodes[feeder]->ep) == -EBUSY);

		resume(entry, discard ? NULL : &target);
		MUST(!rig_await(rig, from, NULL).error);
		RIG_STEP_UNTIL(rig, owner->received == !discard);
		MUST(owner->last_feeder == entry->feeder && !owner->last_error);
		MUST(owner->last_len == len &&
		     pattern_holds(in.iov_base, len, 4));
	}
	node_buffer_free(from, carriage, out);
	free(in.iov_base);
}

PAIR_TEST(each_message_is_started_or_discarded_by_the_feeder_that_queued_it)
{
	struct node *senders[] = {
		rig_add(self->rig, OPTS(.paths = SHIM_PATH_SHM)), self->a
	};
	struct owner *owner = make_owner(self->rig);

	for_each_carriage(carriage)
		for (int i = 0; i < 2 * FEEDERS; i++)
			round_trip(self->rig, owner, i % FEEDERS,
				   senders[i % FEEDERS], carriage, i / FEEDERS);
	EXPECT_NE(owner->feeders[0].data, owner->feeders[1].data);
	EXPECT_EQ(0, owner->lost);
}

PAIR_TEST(a_lost_sender_withdraws_only_what_has_not_come)
{
	struct owner *owner = make_owner(self->rig);
	uint8_t *buf = node_buffer(self->a, RENDEZVOUS, 1);
	struct entry *whole = send_to(self->rig, owner, 1, self->a, buf, 100,
				      true);
	struct entry *announced = send_to(self->rig, owner, 1, self->a, buf,
					  carriage_size(RENDEZVOUS), true);

	EXPECT_EQ(0, rig_await(self->rig, self->a, NULL).error);
	ASSERT_EQ(0, shim_endpoint_close(self->a->ep));
	self->a->ep = NULL;
	RIG_STEP_UNTIL(self->rig, owner->lost);
	EXPECT_EQ(ECONNRESET, announced->withdrawn);
	EXPECT_EQ(0, whole->withdrawn);
	resume(whole, NULL);
	free(buf);
}

PAIR_TEST(a_shutdown_hands_back_a_target_once)
{
	struct owner *owner = make_owner(self->rig);
	const struct iovec buf = { node_buffer(self->a, RENDEZVOUS, 1),
				   carriage_size(RENDEZVOUS) };
	struct shim_target target = { .iov = &buf, .iov_count = 1 };

	resume(send_to(self->rig, owner, 1, self->a, buf.iov_base, buf.iov_len,
		       false),
	       &target);
	ASSERT_EQ(0, shim_endpoint_shutdown(owner->nodes[1]->ep));
	rig_await(self->rig, self->a, NULL);
	EXPECT_EQ(1, owner->received);
	EXPECT_EQ(ECANCELED, owner->last_error);
	free(buf.iov_base);
}

PAIR_TEST(an_endpoint_has_one_owner_from_its_start)
{
	struct owner *owner = make_owner(self->rig);
	struct shim_feeder spare = { .owner_ops = &owner_ops }, empty = {};

	EXPECT_EQ(-EOPNOTSUPP,
		  shim_recv(owner->nodes[0]->ep, SHIM_PEER_ANY, NULL, 0, NULL));
	EXPECT_EQ(-EBUSY, shim_endpoint_feed(owner->nodes[0]->ep, &spare));
	EXPECT_EQ(-EBUSY, shim_endpoint_feed(self->a->ep, &spare));
	EXPECT_EQ(-EINVAL, shim_endpoint_feed(self->a->ep, &empty));
}

TEST_HARNESS_MAIN
