// SPDX-License-Identifier: MIT
/*
 * Bulk bytes: RDMA writes on a queue pair that can be replaced.
 *
 * The sink makes the lane and numbers it, and each key names its lane. The
 * sink's end only binds and invalidates windows, so its work never waits for
 * the network. When either end sees an error it drops the lane and says so,
 * which fails the operations on it and nothing else.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "path/verbs/verbs.h"

/* Each operation has one work request in flight at most. */
#define LANE_OPS 128
#define RETIRED_MAX 256
/* An operation that takes longer to let go is ended with its lane. */
#define RELEASE_NS (250 * NS_PER_MS)
#define LANE_RETRY_NS (5 * NS_PER_S)

struct window {
	struct ibv_mw *mw;
	struct window *next;
};

struct verbs_lane {
	struct verbs_queue queue;
	struct verbs_link *link;
	uint32_t generation;
	bool joined;
	/* Its operations, and those of them with work in flight, in order. */
	struct list ops;
	struct list posted;
	unsigned int op_count;
	/*
	 * A window has 256 keys in turn. One whose key the peer may yet use is
	 * retired: it stays invalid for as long as the lane lasts.
	 */
	struct window *spare;
	struct window *retired;
	unsigned int retired_count;
};

enum op_state {
	OP_AWAITS_LANE,
	OP_BINDING,
	OP_EXPOSED,
	OP_INVALIDATING,
	OP_WRITING,
	/* It holds nothing, and has no lane. */
	OP_OVER,
};

struct verbs_op {
	struct bulk_op op;
	enum op_state state;
	int error;
	struct verbs_lane *lane;
	struct list by_lane;
	struct list posted;
	struct verbs_registration *registration;
	struct window *window;
	uint64_t iova;
	size_t len;
	bool early;
	uint64_t deadline;
};

static struct verbs_op *op_of(struct bulk_op *op)
{
	return container_of(op, struct verbs_op, op);
}

static bool is_inbound(const struct verbs_lane *lane)
{
	return lane->link->inbound == lane;
}

static void window_push(struct window **stack, struct window *window)
{
	window->next = *stack;
	*stack = window;
}

static void windows_free(struct window *window)
{
	while (window) {
		struct window *next = window->next;

		ibv_dealloc_mw(window->mw);
		free(window);
		window = next;
	}
}

static int window_get(struct verbs_lane *lane, struct window **out)
{
	struct window *window = lane->spare;

	if (window) {
		lane->spare = window->next;
	} else {
		window = malloc(sizeof(*window));
		if (!window)
			return fail_no_memory();
		window->mw = ibv_alloc_mw(lane->queue.device->pd,
					  IBV_MW_TYPE_2);
		if (!window->mw) {
			free(window);
			return fail(EIO, "the NIC has no memory window left");
		}
	}
	window->next = NULL;
	*out = window;
	return 0;
}

/* The hardware can no longer reach the range, except by the range's own key. */
static void op_finish(struct verbs_op *op, int err)
{
	struct verbs_lane *lane = op->lane;
	struct verbs_path *path = lane->link->path;

	if (op->window) {
		window_push(op->early ? &lane->retired : &lane->spare,
			    op->window);
		lane->retired_count += op->early;
	}
	if (!is_inbound(lane))
		path->writes_in_flight--;
	else if (op->registration->kind == SHIM_MEM_HOST)
		path->memory.exposed -= op->len;
	verbs_memory_put(op->registration);

	list_del(&op->by_lane);
	list_del(&op->posted);
	lane->op_count--;
	op->lane = NULL;
	op->state = OP_OVER;
	op->error = err;
}

static void lane_free(struct verbs_lane *lane)
{
	struct verbs_link *link;

	if (!lane)
		return;
	link = lane->link;
	/* A bound window holds its queue pair, which holds the memory. */
	list_for_each(pos, &lane->ops) {
		struct verbs_op *op = container_of(pos, struct verbs_op,
						   by_lane);

		windows_free(op->window);
		op->window = NULL;
	}
	windows_free(lane->spare);
	windows_free(lane->retired);
	verbs_queue_close(&lane->queue);
	list_for_each_safe(pos, &lane->ops)
		op_finish(container_of(pos, struct verbs_op, by_lane),
			  -ECONNRESET);

	*(is_inbound(lane) ? &link->inbound : &link->outbound) = NULL;
	free(lane);
}

void verbs_lanes_close(struct verbs_link *link)
{
	lane_free(link->inbound);
	lane_free(link->outbound);
}

static void tell(struct verbs_link *link, enum verbs_note_type type,
		 uint32_t generation, const struct verbs_lane *lane)
{
	struct verbs_note note;

	memset(&note, 0, sizeof(note));
	note.type = type;
	note.number = generation;
	if (lane)
		note.queue = lane->queue.name;
	verbs_link_tell(link, &note);
}

/* Logs shim_last_error() as the cause. */
static void lane_drop(struct verbs_lane *lane)
{
	struct verbs_link *link = lane->link;

	log_line(&link->link.host->ctx->settings, LOG_INFO,
		 "verbs: replacing a bulk queue pair: %s", shim_last_error());
	tell(link,
	     is_inbound(lane) ? NOTE_LANE_SINK_LEFT : NOTE_LANE_SOURCE_LEFT,
	     lane->generation, NULL);
	lane_free(lane);
}

static void work_completed(struct verbs_queue *queue, enum ibv_wc_status status)
{
	struct verbs_lane *lane = container_of(queue, struct verbs_lane, queue);
	struct verbs_op *op = list_first_entry(&lane->posted, struct verbs_op,
					       posted);

	if (status != IBV_WC_SUCCESS) {
		verbs_queue_error(queue, status);
		lane_drop(lane);
		return;
	}
	list_del_init(&op->posted);
	if (op->state == OP_BINDING)
		op->state = OP_EXPOSED;
	else
		op_finish(op, 0);
}

/* On failure the lane is gone, and @op is over. */
static int op_post(struct verbs_op *op, enum op_state state,
		   struct ibv_send_wr *work)
{
	int err = verbs_queue_post(&op->lane->queue, work);

	if (err) {
		lane_drop(op->lane);
		return err;
	}
	op->state = state;
	list_add_tail(&op->posted, &op->lane->posted);
	return 0;
}

static int op_expose(struct verbs_op *op)
{
	struct ibv_mw *mw = op->window ? op->window->mw : NULL;
	const uint32_t key = mw ? ibv_inc_rkey(mw->rkey) :
				  op->registration->mr->rkey;
	struct ibv_send_wr bind = {
		.opcode = IBV_WR_BIND_MW,
		.bind_mw = { mw,
			     key,
			     { op->registration->mr, op->iova, op->len,
			       IBV_ACCESS_REMOTE_WRITE } },
	};
	int err;

	op->op.key.word[0] = op->iova;
	op->op.key.word[1] = (uint64_t)op->lane->generation << 32 | key;
	op->state = OP_EXPOSED;
	if (!mw)
		return 0;
	err = op_post(op, OP_BINDING, &bind);
	if (!err)
		mw->rkey = key;
	return err;
}

static int lane_new(struct verbs_link *link, uint32_t generation,
		    struct verbs_lane **slot)
{
	struct verbs_lane *lane = calloc(1, sizeof(*lane));
	int err;

	if (!lane)
		return fail_no_memory();
	lane->link = link;
	lane->generation = generation;
	lane->queue.send_depth = LANE_OPS;
	lane->queue.completed = work_completed;
	list_init(&lane->ops);
	list_init(&lane->posted);
	*slot = lane;
	err = verbs_queue_open(&lane->queue, &link->path->device);
	if (err)
		lane_free(lane);
	return err;
}

static int lane_join(struct verbs_lane *lane, const struct verbs_note *note)
{
	lane->joined = true;
	return verbs_queue_connect(&lane->queue, &lane->link->their_port,
				   &note->queue);
}

static void on_offered(struct verbs_link *link, const struct verbs_note *note)
{
	lane_free(link->outbound);
	if (lane_new(link, note->number, &link->outbound))
		tell(link, NOTE_LANE_SOURCE_LEFT, note->number, NULL);
	else if (lane_join(link->outbound, note))
		lane_drop(link->outbound);
	else
		tell(link, NOTE_LANE_JOINED, note->number, link->outbound);
}

static void on_joined(struct verbs_lane *lane, const struct verbs_note *note)
{
	if (lane_join(lane, note)) {
		lane_drop(lane);
		return;
	}
	lane->link->lane_after = 0;
	list_for_each(pos, &lane->ops)
		if (op_expose(container_of(pos, struct verbs_op, by_lane)))
			return;
}

static struct verbs_lane *if_current(struct verbs_lane *lane,
				     uint32_t generation)
{
	return lane && lane->generation == generation ? lane : NULL;
}

int verbs_lanes_on_note(struct verbs_link *link, const struct verbs_note *note)
{
	struct verbs_lane *inbound = if_current(link->inbound, note->number);

	switch (link->link.bulk ? note->type : 0) {
	case NOTE_LANE_OFFERED:
		on_offered(link, note);
		return 0;
	case NOTE_LANE_JOINED:
		if (inbound && !inbound->joined)
			on_joined(inbound, note);
		return 0;
	case NOTE_LANE_SINK_LEFT:
		lane_free(if_current(link->outbound, note->number));
		return 0;
	case NOTE_LANE_SOURCE_LEFT:
		lane_free(inbound);
		return 0;
	default:
		return fail(EPROTO, "the peer sent a note out of turn");
	}
}

static int need_inbound_lane(struct verbs_link *link)
{
	int err;

	if (link->inbound && link->inbound->retired_count >= RETIRED_MAX) {
		error_set("%d transfers were cancelled on it", RETIRED_MAX);
		lane_drop(link->inbound);
	}
	if (link->inbound)
		return 0;
	if (clock_coarse_ns() < link->lane_after)
		return fail(EIO, "no queue pair could be made for RDMA");

	/* Cleared once the source has joined. */
	link->lane_after = clock_coarse_ns() + LANE_RETRY_NS;
	err = lane_new(link, ++link->last_generation, &link->inbound);
	if (!err)
		tell(link, NOTE_LANE_OFFERED, link->last_generation,
		     link->inbound);
	return err;
}

static int op_new(struct verbs_lane *lane, struct bulk_range *range,
		  struct verbs_op **out)
{
	struct verbs_path *path = lane->link->path;
	struct verbs_op *op;
	int err;

	if (lane->op_count == LANE_OPS)
		return fail(ENOBUFS, "%d RDMA operations are under way already",
			    LANE_OPS);
	op = calloc(1, sizeof(*op));
	if (!op)
		return fail_no_memory();
	err = verbs_memory_get(&path->memory, range, is_inbound(lane),
			       &op->registration);
	if (err) {
		free(op);
		return err;
	}

	op->op.ops = &verbs_bulk_ops;
	op->lane = lane;
	op->iova = op->registration->iova +
		   (range->addr - op->registration->base);
	op->len = range->len;
	list_init(&op->posted);
	list_add_tail(&op->by_lane, &lane->ops);
	lane->op_count++;
	if (!is_inbound(lane))
		path->writes_in_flight++;
	else if (op->registration->kind == SHIM_MEM_HOST)
		path->memory.exposed += op->len;
	*out = op;
	return 0;
}

static int verbs_expose(struct link *base, struct bulk_range *range,
			struct bulk_op **out)
{
	struct verbs_link *link = verbs_link_of(base);
	struct verbs_op *op;
	int err = need_inbound_lane(link) ?: op_new(link->inbound, range, &op);

	if (err)
		return err;
	if (verbs_registration_lasts(op->registration))
		err = window_get(op->lane, &op->window);
	if (err)
		op_finish(op, err);
	else if (op->lane->joined)
		err = op_expose(op);

	if (err)
		free(op);
	else
		*out = &op->op;
	return err;
}

static int verbs_write(struct link *base, struct bulk_range *range,
		       const struct bulk_key *key, uint64_t offset,
		       struct bulk_op **out)
{
	struct verbs_link *link = verbs_link_of(base);
	struct verbs_lane *lane = if_current(link->outbound,
					     key->word[1] >> 32);
	struct ibv_sge bytes;
	struct ibv_send_wr work = {
		.opcode = IBV_WR_RDMA_WRITE,
		.sg_list = &bytes,
		.num_sge = 1,
		.wr.rdma = { key->word[0] + offset, (uint32_t)key->word[1] },
	};
	struct verbs_op *op;
	int err;

	if (!lane)
		return fail(ESTALE, "an RDMA write failed, and was retried");
	err = op_new(lane, range, &op);
	if (err)
		return err == -ENOBUFS && link->path->writes_in_flight ?
			       -EAGAIN :
			       err;

	bytes = (struct ibv_sge){ op->iova, op->len,
				  op->registration->mr->lkey };
	err = op_post(op, OP_WRITING, &work);
	if (err)
		free(op);
	else
		*out = &op->op;
	return err;
}

static int verbs_op_poll(struct bulk_op *base)
{
	struct verbs_op *op = op_of(base);

	if (op->lane && !list_empty(&op->posted))
		verbs_reap_sends(op->lane->queue.device);
	if (op->state == OP_OVER)
		return op->error;
	return op->state == OP_EXPOSED ? 0 : -EAGAIN;
}

static void invalidate(struct verbs_op *op)
{
	struct ibv_send_wr work = {
		.opcode = IBV_WR_LOCAL_INV,
		.invalidate_rkey = (uint32_t)op->op.key.word[1],
	};

	/* Without a window, the key goes with the registration. */
	if (op->window && op->state == OP_EXPOSED)
		op_post(op, OP_INVALIDATING, &work);
	else
		op_finish(op, 0);
}

static bool verbs_op_release(struct bulk_op *base, bool early)
{
	struct verbs_op *op = op_of(base);

	op->early = early && op->state != OP_AWAITS_LANE;
	verbs_op_poll(base);
	if (op->state == OP_AWAITS_LANE || op->state == OP_EXPOSED)
		invalidate(op);

	if (op->lane && !op->deadline) {
		op->deadline = clock_ns() + RELEASE_NS;
	} else if (op->lane && clock_ns() > op->deadline) {
		error_set("an operation was slow to let go of its buffer");
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a lane clears it as it goes */
		lane_drop(op->lane);
	}
	if (op->lane)
		return false;
	free(op);
	return true;
}

const struct bulk_ops verbs_bulk_ops = {
	.expose = verbs_expose,
	.write = verbs_write,
	.poll = verbs_op_poll,
	.release = verbs_op_release,
};
