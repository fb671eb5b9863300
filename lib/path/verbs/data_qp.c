// SPDX-License-Identifier: MIT
/*
 * RDMA writes of payload, on a data QP that can be replaced.
 *
 * The sink makes the data QP and gives it a generation, which each key
 * includes. The sink's end only binds and invalidates memory windows, so its
 * work never waits for the network. When either end sees an error it destroys
 * the QP and tells the other, which fails the operations on it and nothing
 * else.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "path/verbs/verbs.h"

/* Each operation has one work request in flight at most. */
#define DATA_QP_OPS 128
#define RETIRED_MAX 256
/* If releasing an operation takes longer, its data QP is destroyed. */
#define RELEASE_NS (250 * NS_PER_MS)
#define DATA_QP_RETRY_NS (5 * NS_PER_S)

struct window {
	struct ibv_mw *mw;
	struct window *next;
};

struct verbs_data_qp {
	struct verbs_queue queue;
	struct verbs_link *link;
	uint32_t generation;
	bool connected;
	/* Its operations, and those of them with work in flight, in order. */
	struct list ops;
	struct list posted;
	unsigned int op_count;
	/*
	 * A window has 256 keys in turn. One whose key the peer may yet use is
	 * retired: it stays invalid for as long as the data QP lasts.
	 */
	struct window *spare;
	struct window *retired;
	unsigned int retired_count;
};

enum op_state {
	OP_AWAITS_DATA_QP,
	OP_BINDING,
	OP_EXPOSED,
	OP_INVALIDATING,
	OP_WRITING,
	/* It holds nothing, and has no data QP. */
	OP_OVER,
};

struct verbs_op {
	struct rdma_op op;
	enum op_state state;
	int error;
	struct verbs_data_qp *data_qp;
	struct list by_qp;
	struct list posted;
	struct verbs_registration *registration;
	struct window *window;
	uint64_t iova;
	size_t len;
	bool early;
	uint64_t deadline;
};

static struct verbs_op *op_of(struct rdma_op *op)
{
	return container_of(op, struct verbs_op, op);
}

static bool is_inbound(const struct verbs_data_qp *data_qp)
{
	return data_qp->link->inbound == data_qp;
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

static int window_get(struct verbs_data_qp *data_qp, struct window **out)
{
	struct window *window = data_qp->spare;

	if (window) {
		data_qp->spare = window->next;
	} else {
		window = malloc(sizeof(*window));
		if (!window)
			return fail_no_memory();
		window->mw = ibv_alloc_mw(data_qp->queue.device->pd,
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
	struct verbs_data_qp *data_qp = op->data_qp;
	struct verbs_path *path = data_qp->link->path;

	if (op->window) {
		window_push(op->early ? &data_qp->retired : &data_qp->spare,
			    op->window);
		data_qp->retired_count += op->early;
	}
	if (!is_inbound(data_qp))
		path->writes_in_flight--;
	else if (op->registration->kind == SHIM_MEM_HOST)
		path->memory.exposed -= op->len;
	verbs_memory_put(op->registration);

	list_del(&op->by_qp);
	list_del(&op->posted);
	data_qp->op_count--;
	op->data_qp = NULL;
	op->state = OP_OVER;
	op->error = err;
}

static void data_qp_free(struct verbs_data_qp *data_qp)
{
	struct verbs_link *link;

	if (!data_qp)
		return;
	link = data_qp->link;
	/* A bound window holds its queue pair, which holds the memory. */
	list_for_each(pos, &data_qp->ops) {
		struct verbs_op *op = container_of(pos, struct verbs_op, by_qp);

		windows_free(op->window);
		op->window = NULL;
	}
	windows_free(data_qp->spare);
	windows_free(data_qp->retired);
	verbs_queue_close(&data_qp->queue);
	list_for_each_safe(pos, &data_qp->ops)
		op_finish(container_of(pos, struct verbs_op, by_qp),
			  -ECONNRESET);

	*(is_inbound(data_qp) ? &link->inbound : &link->outbound) = NULL;
	free(data_qp);
}

void verbs_data_qps_close(struct verbs_link *link)
{
	data_qp_free(link->inbound);
	data_qp_free(link->outbound);
}

static void send_qp_ctrl(struct verbs_link *link, enum verbs_ctrl_type type,
			 uint32_t generation,
			 const struct verbs_data_qp *data_qp)
{
	struct verbs_ctrl ctrl;

	memset(&ctrl, 0, sizeof(ctrl));
	ctrl.type = type;
	ctrl.number = generation;
	if (data_qp)
		ctrl.queue = data_qp->queue.name;
	verbs_ctrl_send(link, &ctrl);
}

/* Logs shim_last_error() as the cause. */
static void data_qp_drop(struct verbs_data_qp *data_qp)
{
	struct verbs_link *link = data_qp->link;

	log_line(&link->link.host->ctx->settings, LOG_INFO,
		 "verbs: replacing a data QP: %s", shim_last_error());
	send_qp_ctrl(link,
		     is_inbound(data_qp) ? CTRL_QP_SINK_CLOSED :
					   CTRL_QP_SOURCE_CLOSED,
		     data_qp->generation, NULL);
	data_qp_free(data_qp);
}

static void work_completed(struct verbs_queue *queue, enum ibv_wc_status status)
{
	struct verbs_data_qp *data_qp =
		container_of(queue, struct verbs_data_qp, queue);
	struct verbs_op *op = list_first_entry(&data_qp->posted,
					       struct verbs_op, posted);

	if (status != IBV_WC_SUCCESS) {
		verbs_queue_error(queue, status);
		data_qp_drop(data_qp);
		return;
	}
	list_del_init(&op->posted);
	if (op->state == OP_BINDING)
		op->state = OP_EXPOSED;
	else
		op_finish(op, 0);
}

/* On failure the data QP is gone, and @op is over. */
static int op_post(struct verbs_op *op, enum op_state state,
		   struct ibv_send_wr *work)
{
	int err = verbs_queue_post(&op->data_qp->queue, work);

	if (err) {
		data_qp_drop(op->data_qp);
		return err;
	}
	op->state = state;
	list_add_tail(&op->posted, &op->data_qp->posted);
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
	op->op.key.word[1] = (uint64_t)op->data_qp->generation << 32 | key;
	op->state = OP_EXPOSED;
	if (!mw)
		return 0;
	err = op_post(op, OP_BINDING, &bind);
	if (!err)
		mw->rkey = key;
	return err;
}

static int data_qp_new(struct verbs_link *link, uint32_t generation,
		       struct verbs_data_qp **slot)
{
	struct verbs_data_qp *data_qp = calloc(1, sizeof(*data_qp));
	int err;

	if (!data_qp)
		return fail_no_memory();
	data_qp->link = link;
	data_qp->generation = generation;
	data_qp->queue.send_depth = DATA_QP_OPS;
	data_qp->queue.completed = work_completed;
	list_init(&data_qp->ops);
	list_init(&data_qp->posted);
	*slot = data_qp;
	err = verbs_queue_open(&data_qp->queue, &link->path->device);
	if (err)
		data_qp_free(data_qp);
	return err;
}

static int data_qp_connect(struct verbs_data_qp *data_qp,
			   const struct verbs_ctrl *ctrl)
{
	data_qp->connected = true;
	return verbs_queue_connect(&data_qp->queue, &data_qp->link->their_port,
				   &ctrl->queue);
}

static void on_qp_request(struct verbs_link *link,
			  const struct verbs_ctrl *ctrl)
{
	data_qp_free(link->outbound);
	if (data_qp_new(link, ctrl->number, &link->outbound))
		send_qp_ctrl(link, CTRL_QP_SOURCE_CLOSED, ctrl->number, NULL);
	else if (data_qp_connect(link->outbound, ctrl))
		data_qp_drop(link->outbound);
	else
		send_qp_ctrl(link, CTRL_QP_REPLY, ctrl->number, link->outbound);
}

static void on_qp_reply(struct verbs_data_qp *data_qp,
			const struct verbs_ctrl *ctrl)
{
	if (data_qp_connect(data_qp, ctrl)) {
		data_qp_drop(data_qp);
		return;
	}
	data_qp->link->data_qp_retry_at = 0;
	list_for_each(pos, &data_qp->ops)
		if (op_expose(container_of(pos, struct verbs_op, by_qp)))
			return;
}

static struct verbs_data_qp *if_current(struct verbs_data_qp *data_qp,
					uint32_t generation)
{
	return data_qp && data_qp->generation == generation ? data_qp : NULL;
}

int verbs_data_qps_on_ctrl(struct verbs_link *link,
			   const struct verbs_ctrl *ctrl)
{
	struct verbs_data_qp *inbound = if_current(link->inbound, ctrl->number);

	switch (link->link.rdma ? ctrl->type : 0) {
	case CTRL_QP_REQUEST:
		on_qp_request(link, ctrl);
		return 0;
	case CTRL_QP_REPLY:
		if (inbound && !inbound->connected)
			on_qp_reply(inbound, ctrl);
		return 0;
	case CTRL_QP_SINK_CLOSED:
		data_qp_free(if_current(link->outbound, ctrl->number));
		return 0;
	case CTRL_QP_SOURCE_CLOSED:
		data_qp_free(inbound);
		return 0;
	default:
		return verbs_ctrl_out_of_turn();
	}
}

static int need_inbound_data_qp(struct verbs_link *link)
{
	int err;

	if (link->inbound && link->inbound->retired_count >= RETIRED_MAX) {
		error_set("%d requests were cancelled on it", RETIRED_MAX);
		data_qp_drop(link->inbound);
	}
	if (link->inbound)
		return 0;
	if (clock_coarse_ns() < link->data_qp_retry_at)
		return fail(EIO, "no queue pair could be made for RDMA");

	/* Cleared once the source has replied. */
	link->data_qp_retry_at = clock_coarse_ns() + DATA_QP_RETRY_NS;
	err = data_qp_new(link, ++link->last_generation, &link->inbound);
	if (!err)
		send_qp_ctrl(link, CTRL_QP_REQUEST, link->last_generation,
			     link->inbound);
	return err;
}

static int op_new(struct verbs_data_qp *data_qp, struct rdma_range *range,
		  struct verbs_op **out)
{
	struct verbs_path *path = data_qp->link->path;
	struct verbs_op *op;
	int err;

	if (data_qp->op_count == DATA_QP_OPS)
		return fail(ENOBUFS, "%d RDMA operations are under way already",
			    DATA_QP_OPS);
	op = calloc(1, sizeof(*op));
	if (!op)
		return fail_no_memory();
	err = verbs_memory_get(&path->memory, range, is_inbound(data_qp),
			       &op->registration);
	if (err) {
		free(op);
		return err;
	}

	op->op.ops = &verbs_rdma_ops;
	op->data_qp = data_qp;
	op->iova = op->registration->iova +
		   (range->addr - op->registration->base);
	op->len = range->len;
	list_init(&op->posted);
	list_add_tail(&op->by_qp, &data_qp->ops);
	data_qp->op_count++;
	if (!is_inbound(data_qp))
		path->writes_in_flight++;
	else if (op->registration->kind == SHIM_MEM_HOST)
		path->memory.exposed += op->len;
	*out = op;
	return 0;
}

static int verbs_expose(struct link *base, struct rdma_range *range,
			struct rdma_op **out)
{
	struct verbs_link *link = verbs_link_of(base);
	struct verbs_op *op;
	int err = need_inbound_data_qp(link) ?:
					       op_new(link->inbound, range, &op);

	if (err)
		return err;
	if (verbs_registration_lasts(op->registration))
		err = window_get(op->data_qp, &op->window);
	if (err)
		op_finish(op, err);
	else if (op->data_qp->connected)
		err = op_expose(op);

	if (err)
		free(op);
	else
		*out = &op->op;
	return err;
}

static int verbs_write(struct link *base, struct rdma_range *range,
		       const struct rdma_key *key, uint64_t offset,
		       struct rdma_op **out)
{
	struct verbs_link *link = verbs_link_of(base);
	struct verbs_data_qp *data_qp = if_current(link->outbound,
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

	if (!data_qp)
		return fail(ESTALE, "an RDMA write failed, and was retried");
	err = op_new(data_qp, range, &op);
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

static int verbs_op_poll(struct rdma_op *base)
{
	struct verbs_op *op = op_of(base);

	if (op->data_qp && !list_empty(&op->posted))
		verbs_reap_sends(op->data_qp->queue.device);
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

static bool verbs_op_release(struct rdma_op *base, bool early)
{
	struct verbs_op *op = op_of(base);

	op->early = early && op->state != OP_AWAITS_DATA_QP;
	verbs_op_poll(base);
	if (op->state == OP_AWAITS_DATA_QP || op->state == OP_EXPOSED)
		invalidate(op);

	if (op->data_qp && !op->deadline) {
		op->deadline = clock_ns() + RELEASE_NS;
	} else if (op->data_qp && clock_ns() > op->deadline) {
		error_set("an operation was slow to release its buffer");
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): freeing a data QP clears it */
		data_qp_drop(op->data_qp);
	}
	if (op->data_qp)
		return false;
	free(op);
	return true;
}

const struct rdma_ops verbs_rdma_ops = {
	.regions = &verbs_region_ops,
	.expose = verbs_expose,
	.write = verbs_write,
	.poll = verbs_op_poll,
	.release = verbs_op_release,
};
