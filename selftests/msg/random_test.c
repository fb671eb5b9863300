// SPDX-License-Identifier: GPL-2.0
/*
 * Random messages and receives, against a matcher that just scans two lists.
 * TEST_SEED in the environment picks another run.
 */
#include "fixture.h"

#define SENDERS 4
/* Never ignored, and in no tag but that of the message that ends a burst. */
#define MARKER (UINT64_C(1) << 63)
#define OPS_MAX 12000

struct op {
	bool is_send;
	bool tagged;
	/* The sender's index, or -1 for any. */
	int sender;
	uint64_t tag;
	uint64_t ignore;
	size_t len;
	uint8_t *buf;
	struct op *match;
	bool cancelled;
	bool completed;
};

struct model {
	struct rig *rig;
	struct node *sink;
	struct node *senders[SENDERS];
	unsigned short seed[3];
	size_t count;
	struct op ops[OPS_MAX];
};

static unsigned int pick(struct model *model, unsigned int choices)
{
	return nrand48(model->seed) % choices;
}

static bool accepts(const struct op *receive, const struct op *send)
{
	return receive->tagged == send->tagged &&
	       (receive->sender < 0 || receive->sender == send->sender) &&
	       !((receive->tag ^ send->tag) & ~receive->ignore);
}

static bool is_waiting(const struct op *op)
{
	return !op->match && !op->cancelled;
}

static void reference_match(struct model *model, struct op *op)
{
	for (struct op *other = model->ops; other < op; other++) {
		if (other->is_send == op->is_send || !is_waiting(other) ||
		    !(op->is_send ? accepts(other, op) : accepts(op, other)))
			continue;
		op->match = other;
		other->match = op;
		return;
	}
}

static size_t pick_len(struct model *model)
{
	static const unsigned int most[] = {
		9, 9, 9, 40, 300, 300, 9000, 70000
	};

	return pick(model, pick(model, 40) ?
				   most[pick(model, ARRAY_SIZE(most))] :
				   400000);
}

static struct op *new_op(struct model *model, bool is_send, int sender)
{
	struct op *op = &model->ops[model->count++];

	op->is_send = is_send;
	op->sender = sender;
	op->tagged = pick(model, 8);
	op->tag = op->tagged ? pick(model, 64) : 0;
	/* More shapes than the library indexes at once. */
	if (!is_send && op->tagged && !pick(model, 3))
		op->ignore = pick(model, 4) ? pick(model, 64) : ~MARKER;
	op->len = is_send || !pick(model, 10) ? pick_len(model) : 400000;
	op->buf = malloc(op->len + 1);
	MUST(op->buf);
	reference_match(model, op);
	return op;
}

static struct shim_msg describe(struct op *op, const struct iovec *iov,
				shim_peer_t peer)
{
	return (struct shim_msg){
		.struct_size = sizeof(struct shim_msg),
		.flags = op->tagged ? SHIM_MSG_TAGGED : 0,
		.iov = iov,
		.iov_count = 1,
		.peer = peer,
		.tag = op->tag,
		.ignore = op->ignore,
		.user_data = op,
	};
}

static shim_peer_t sender_id(const struct model *model, int sender)
{
	return sender < 0 ?
		       SHIM_PEER_ANY :
		       rig_id(model->rig, model->sink, model->senders[sender]);
}

/* The marker shows that the sink has matched or queued the whole burst. */
static void send_burst(struct model *model, unsigned int count)
{
	const int sender = (int)pick(model, SENDERS);
	struct node *node = model->senders[sender];
	const shim_peer_t sink = rig_id(model->rig, node, model->sink);

	while (count--) {
		struct op *op = new_op(model, true, sender);
		const struct iovec iov = { op->buf, op->len };
		const struct shim_msg msg = describe(op, &iov, sink);

		pattern_fill(op->buf, op->len, op - model->ops);
		MUST(!shim_sendmsg(node->ep, &msg));
	}
	MUST(!shim_tsend(node->ep, sink, NULL, 0, MARKER, model));
	MUST(!shim_trecv(model->sink->ep, SHIM_PEER_ANY, NULL, 0, MARKER, 0,
			 model));
	MUST(!rig_await(model->rig, node, model).error);
	MUST(!rig_await(model->rig, model->sink, model).error);
}

static void receive_burst(struct model *model, unsigned int count)
{
	while (count--) {
		struct op *op = new_op(model, false,
				       (int)pick(model, SENDERS + 1) - 1);
		const struct iovec iov = { op->buf, op->len };
		const struct shim_msg msg =
			describe(op, &iov, sender_id(model, op->sender));

		MUST(!shim_recvmsg(model->sink->ep, &msg));
	}
}

static void cancel_if_waiting(struct model *model, struct op *op)
{
	if (op->is_send || !is_waiting(op))
		return;
	op->cancelled = true;
	MUST(!shim_cancel(model->sink->ep, op));
}

static void check_receive(struct model *model, const struct op *op,
			  const struct shim_completion *done)
{
	const struct op *send = op->match;

	if (op->cancelled) {
		MUST(done->error == ECANCELED);
		return;
	}
	MUST(send && done->msg_len == send->len && done->tag == send->tag);
	MUST(done->peer == sender_id(model, send->sender));
	MUST(done->error == (send->len > op->len ? EMSGSIZE : 0));
	MUST(done->len == min_u64(send->len, op->len));
	MUST(pattern_holds(op->buf, done->len, send - model->ops));
}

/* Frees each buffer at its completion, for AddressSanitizer to watch. */
static void check_completions(struct model *model)
{
	for (int i = 0; i < model->rig->count; i++) {
		struct node *node = &model->rig->nodes[i];

		while (node->done_count) {
			const struct shim_completion *done =
				&node->done[--node->done_count];
			struct op *op = done->user_data;

			MUST(!op->completed);
			op->completed = true;
			if (op->is_send)
				MUST(!done->error);
			else
				check_receive(model, op, done);
			free(op->buf);
		}
	}
}

static bool all_completed(struct model *model)
{
	check_completions(model);
	for (size_t i = 0; i < model->count; i++)
		if (!model->ops[i].completed)
			return false;
	return true;
}

static void wind_up(struct model *model)
{
	for (struct op *op = model->ops; op < model->ops + model->count; op++) {
		struct shim_envelope envelope;
		struct shim_claim *claim;
		struct shim_msg filter;

		cancel_if_waiting(model, op);
		if (!is_waiting(op))
			continue;
		filter = describe(op, NULL, sender_id(model, op->sender));
		MUST(!shim_peek(model->sink->ep, &filter, &envelope, &claim));
		MUST(envelope.len == op->len);
		MUST(!shim_claim_discard(model->sink->ep, claim));
	}
	RIG_STEP_UNTIL(model->rig, all_completed(model));
}

PAIR_TEST(matching_agrees_with_the_reference)
{
	const size_t total = rig_emulated() ? OPS_MAX / 10 : OPS_MAX;
	const long seed = strtol(getenv("TEST_SEED") ?: "1", NULL, 0);
	struct model *model = calloc(1, sizeof(*model));
	/* Half the senders are local, and the others use the variant's path. */
	const uint32_t paths[] = { SHIM_PATH_SHM, variant->path };

	ASSERT_NE(NULL, model);
	model->rig = self->rig;
	model->seed[1] = seed;
	model->sink = rig_add(self->rig, OPTS(.paths = paths[0] | paths[1],
					      .unexpected_bytes = MIB));
	for (int i = 0; i < SENDERS; i++)
		model->senders[i] = rig_add(self->rig,
					    OPTS(.paths = paths[i % 2]));

	while (model->count + 100 < total) {
		/* Each queue in turn grows deep. */
		const bool sends_lead = model->count / 500 % 2;

		send_burst(model, pick(model, sends_lead ? 50 : 10));
		receive_burst(model, pick(model, sends_lead ? 10 : 50));
		if (model->count)
			cancel_if_waiting(
				model, &model->ops[pick(model, model->count)]);
		check_completions(model);
	}
	wind_up(model);
	for (int i = 0; i < SENDERS; i++)
		EXPECT_EQ(paths[i % 2],
			  node_peer(model->sink, sender_id(model, i)).path);
	free(model);
}

TEST_HARNESS_MAIN
