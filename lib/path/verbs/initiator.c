// SPDX-License-Identifier: MIT
/*
 * The initiator's end of access to regions. A batch is one chain of work
 * requests, of which only the last is signalled.
 *
 * An access to a closed region puts its QP into the error state at both ends.
 * That ends every batch, and new ones go to the spare QP, which is connected
 * already: the owner may be stopped. It replaces the failed one when it runs.
 */
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "path/verbs/verbs.h"

#define SEND_DEPTH (4 * RDMA_BATCH_PIECES)
/* A cancel waits for what is posted, so that is no more than the link needs. */
#define POSTED_BYTES_MAX (4 * RDMA_BATCH_BYTES)
/* If a cancelled batch takes longer, its QP is destroyed. */
#define RELEASE_NS (500 * NS_PER_MS)
#define QP_RETRY_NS (5 * NS_PER_S)

struct region_qp {
	struct verbs_queue queue;
	struct verbs_initiator *initiator;
	bool connected;
};

struct verbs_initiator {
	struct verbs_link *link;
	struct region_qp qps[VERBS_REGION_QPS];
	/* The one that takes the batches, or NULL. */
	struct region_qp *active;
	/* The owner has replied to all the first requests. */
	bool ready;
	/* After a QP could not be made, the next try waits until then. */
	uint64_t retry_at;
	/* Batches that are not posted yet, and those that are, in order. */
	struct list waiting;
	struct list posted;
	unsigned int posted_pieces;
	size_t posted_bytes;
	/* The last key that was refused. It must not cost the spare too. */
	struct rdma_key revoked;
};

struct piece {
	struct ibv_sge local;
	uint64_t remote_addr;
	struct rdma_key key;
	struct verbs_registration *registration;
};

struct verbs_batch {
	struct rdma_batch batch;
	/* NULL once it is over, and holds nothing. */
	struct verbs_initiator *initiator;
	struct list node;
	bool writes;
	bool submitted;
	int error;
	size_t len;
	uint64_t deadline;
	struct piece pieces[RDMA_BATCH_PIECES];
};

static struct verbs_batch *batch_of(struct rdma_batch *batch)
{
	return container_of(batch, struct verbs_batch, batch);
}

static struct verbs_batch *first_in(const struct list *batches)
{
	return list_first_entry(batches, struct verbs_batch, node);
}

static void batch_finish(struct verbs_batch *batch, int err)
{
	if (batch->batch.started) {
		batch->initiator->posted_pieces -= batch->batch.count;
		batch->initiator->posted_bytes -= batch->len;
	}
	for (unsigned int i = 0; i < batch->batch.count; i++)
		verbs_memory_put(batch->pieces[i].registration);
	list_del(&batch->node);
	batch->initiator = NULL;
	batch->error = err;
}

static void finish_all(struct list *batches, int err)
{
	list_for_each_safe(pos, batches)
		batch_finish(container_of(pos, struct verbs_batch, node), err);
}

static void qp_close(struct region_qp *qp)
{
	struct verbs_initiator *initiator = qp->initiator;

	verbs_queue_close(&qp->queue);
	qp->connected = false;
	if (initiator->active != qp)
		return;
	/* After an error, the unsignalled work requests complete too. */
	qp->queue.device->sends.stale += initiator->posted_pieces;
	initiator->active = NULL;
}

static bool has_qp(const struct verbs_initiator *initiator)
{
	for (int i = 0; i < VERBS_REGION_QPS; i++)
		if (initiator->qps[i].queue.qp)
			return true;
	return false;
}

static void work_completed(struct verbs_queue *queue,
			   enum ibv_wc_status status);

static void request_qp(struct verbs_initiator *initiator, unsigned int index)
{
	struct verbs_device *device = &initiator->link->path->device;
	struct verbs_queue *queue = &initiator->qps[index].queue;
	struct verbs_ctrl ctrl;

	*queue = (struct verbs_queue){
		.read_depth = device->read_depth,
		.send_depth = SEND_DEPTH,
		.completed = work_completed,
	};
	if (verbs_queue_open(queue, device)) {
		verbs_queue_close(queue);
		initiator->retry_at = clock_coarse_ns() + QP_RETRY_NS;
		return;
	}
	memset(&ctrl, 0, sizeof(ctrl));
	ctrl.type = CTRL_REGION_QP_REQUEST;
	ctrl.number = index;
	ctrl.queue = queue->name;
	ctrl.read_depth = queue->read_depth;
	verbs_ctrl_send(initiator->link, &ctrl);
}

static void request_missing_qps(struct verbs_initiator *initiator)
{
	for (unsigned int i = 0; i < VERBS_REGION_QPS; i++)
		if (!initiator->qps[i].queue.qp &&
		    clock_coarse_ns() >= initiator->retry_at)
			request_qp(initiator, i);
}

/* Ends all batches: @culprit with @err. Logs shim_last_error() as the cause. */
static void replace_qp(struct verbs_batch *culprit, int err)
{
	struct verbs_initiator *initiator = culprit->initiator;

	log_line(&initiator->link->link.host->ctx->settings, LOG_INFO,
		 "verbs: replacing a region QP: %s", shim_last_error());
	qp_close(initiator->active);
	batch_finish(culprit, err);
	finish_all(&initiator->posted, -ESTALE);
	finish_all(&initiator->waiting, -ESTALE);
	request_missing_qps(initiator);
}

static int post(struct verbs_batch *batch)
{
	struct verbs_initiator *initiator = batch->initiator;
	const unsigned int count = batch->batch.count;
	struct ibv_send_wr work[RDMA_BATCH_PIECES];

	for (unsigned int i = 0; i < count; i++)
		work[i] = (struct ibv_send_wr){
			.next = i + 1 < count ? &work[i + 1] : NULL,
			.opcode = batch->writes ? IBV_WR_RDMA_WRITE :
						  IBV_WR_RDMA_READ,
			.sg_list = &batch->pieces[i].local,
			.num_sge = 1,
			.wr.rdma = { batch->pieces[i].remote_addr,
				     (uint32_t)batch->pieces[i].key.word[1] },
		};
	batch->batch.started = true;
	initiator->posted_pieces += count;
	initiator->posted_bytes += batch->len;
	list_move_tail(&batch->node, &initiator->posted);
	/* The queue of completed sends may not be armed. */
	initiator->link->link.host->armed = false;
	return verbs_queue_post(&initiator->active->queue, work);
}

static void post_waiting(struct verbs_initiator *initiator)
{
	for (int i = 0; i < VERBS_REGION_QPS && !initiator->active; i++)
		if (initiator->ready && initiator->qps[i].connected)
			initiator->active = &initiator->qps[i];
	if (!initiator->active)
		return;

	list_for_each_safe(pos, &initiator->waiting) {
		struct verbs_batch *batch =
			container_of(pos, struct verbs_batch, node);

		if (!batch->submitted)
			continue;
		if (initiator->posted_pieces + batch->batch.count >
			    SEND_DEPTH ||
		    initiator->posted_bytes + batch->len > POSTED_BYTES_MAX)
			return;
		if (post(batch)) {
			replace_qp(batch, -EIO);
			return;
		}
	}
}

/* A process that dies loses its registrations too, but has closed nothing. */
static bool has_hung_up(const struct verbs_link *link)
{
	struct pollfd socket = { .fd = link->conn.watch.fd,
				 .events = POLLRDHUP };

	return poll(&socket, 1, 0) > 0;
}

static void work_completed(struct verbs_queue *queue, enum ibv_wc_status status)
{
	struct verbs_initiator *initiator =
		container_of(queue, struct region_qp, queue)->initiator;
	struct verbs_batch *batch = first_in(&initiator->posted);

	if (status == IBV_WC_SUCCESS) {
		batch_finish(batch, 0);
		post_waiting(initiator);
		return;
	}
	verbs_queue_error(queue, status);
	if (status != IBV_WC_REM_ACCESS_ERR ||
	    queue->failed_at >= batch->batch.count ||
	    has_hung_up(initiator->link)) {
		replace_qp(batch, -EIO);
		return;
	}
	batch->batch.refused = queue->failed_at;
	initiator->revoked = batch->pieces[queue->failed_at].key;
	replace_qp(batch, -ENOKEY);
}

int verbs_initiator_on_reply(struct verbs_link *link,
			     const struct verbs_ctrl *ctrl)
{
	struct verbs_initiator *initiator = link->initiator;
	struct region_qp *qp;

	if (!initiator || ctrl->number >= VERBS_REGION_QPS)
		return verbs_ctrl_out_of_turn();
	qp = &initiator->qps[ctrl->number];
	if (!qp->queue.qp || qp->connected)
		return verbs_ctrl_out_of_turn();

	qp->queue.read_depth = min_u64(qp->queue.read_depth, ctrl->read_depth);
	qp->connected = ctrl->read_depth &&
			!verbs_queue_connect(&qp->queue, &link->their_port,
					     &ctrl->queue);
	if (!qp->connected) {
		qp_close(qp);
		initiator->retry_at = clock_coarse_ns() + QP_RETRY_NS;
	}
	/* Nothing completes before the spare is there, as the owner may stop then. */
	for (int i = 0; i < VERBS_REGION_QPS && !initiator->ready; i++)
		if (initiator->qps[i].queue.qp && !initiator->qps[i].connected)
			return 0;
	initiator->ready = true;
	if (!has_qp(initiator))
		finish_all(&initiator->waiting, -EIO);
	post_waiting(initiator);
	return 0;
}

void verbs_initiator_close(struct verbs_link *link)
{
	struct verbs_initiator *initiator = link->initiator;

	if (!initiator)
		return;
	for (int i = 0; i < VERBS_REGION_QPS; i++)
		qp_close(&initiator->qps[i]);
	finish_all(&initiator->posted, -ECONNRESET);
	finish_all(&initiator->waiting, -ECONNRESET);
	free(initiator);
}

static int need_initiator(struct verbs_link *link)
{
	struct verbs_initiator *initiator = link->initiator;

	if (!initiator) {
		initiator = calloc(1, sizeof(*initiator));
		if (!initiator)
			return fail_no_memory();
		initiator->link = link;
		for (int i = 0; i < VERBS_REGION_QPS; i++)
			initiator->qps[i].initiator = initiator;
		list_init(&initiator->waiting);
		list_init(&initiator->posted);
		link->initiator = initiator;
	}
	if (link->path->device.read_depth)
		request_missing_qps(initiator);
	if (!has_qp(initiator))
		return fail(EIO, "no queue pair could be made for RDMA");
	return 0;
}

static int batch_new(struct link *base, bool writes, struct rdma_batch **out)
{
	struct verbs_link *link = verbs_link_of(base);
	struct verbs_batch *batch;
	int err = need_initiator(link);

	if (err)
		return err;
	batch = malloc(sizeof(*batch));
	if (!batch)
		return fail_no_memory();
	memset(batch, 0, offsetof(struct verbs_batch, pieces));
	batch->batch.ops = &verbs_region_ops;
	batch->initiator = link->initiator;
	batch->writes = writes;
	list_add_tail(&batch->node, &link->initiator->waiting);
	*out = &batch->batch;
	return 0;
}

static int batch_add(struct rdma_batch *base, struct rdma_range *range,
		     bool scattered, const struct rdma_key *key,
		     uint64_t offset)
{
	struct verbs_batch *batch = batch_of(base);
	struct verbs_initiator *initiator = batch->initiator;
	struct piece *piece = &batch->pieces[base->count];
	struct verbs_registration *r = base->count ? piece[-1].registration :
						     NULL;
	int err = 0;

	if (!memcmp(key, &initiator->revoked, sizeof(*key)))
		return -ENOKEY;
	/* Staging brings pieces together that lay apart in the buffer. */
	if (r && range->chunk && !memcmp(key, &piece[-1].key, sizeof(*key)) &&
	    key->word[0] + offset ==
		    piece[-1].remote_addr + piece[-1].local.length) {
		piece[-1].local.length += range->len;
		batch->len += range->len;
		return 0;
	}
	if (r && range_fits((uintptr_t)range->addr - (uintptr_t)r->base,
			    range->len, r->len))
		r->users++;
	else
		err = verbs_memory_get_local(&initiator->link->path->memory,
					     range, !batch->writes, scattered,
					     &r);
	if (err)
		return err;

	*piece = (struct piece){
		.local = { r->iova + (range->addr - r->base), range->len,
			   r->mr->lkey },
		.remote_addr = key->word[0] + offset,
		.key = *key,
		.registration = r,
	};
	base->count++;
	batch->len += range->len;
	return 0;
}

static void batch_submit(struct rdma_batch *base)
{
	struct verbs_batch *batch = batch_of(base);

	batch->submitted = true;
	if (batch->initiator)
		post_waiting(batch->initiator);
}

static int batch_poll(struct rdma_batch *base)
{
	const struct verbs_batch *batch = batch_of(base);

	return batch->initiator ? -EAGAIN : batch->error;
}

static bool batch_release(struct rdma_batch *base)
{
	struct verbs_batch *batch = batch_of(base);

	if (batch->initiator && !base->started) {
		batch_finish(batch, 0);
	} else if (batch->initiator) {
		/* The clock comes first, in case this process is stopped. */
		const uint64_t now = clock_ns();

		batch->deadline = batch->deadline ?: now + RELEASE_NS;
		verbs_reap_sends(&batch->initiator->link->path->device);
		if (batch->initiator && now <= batch->deadline)
			return false;
	}
	if (batch->initiator) {
		error_set("an operation was slow to release its buffer");
		replace_qp(batch, -ECANCELED);
	}
	free(batch);
	return true;
}

const struct rdma_region_ops verbs_region_ops = {
	.serve = verbs_serve,
	.revoke = verbs_revoke,
	.batch_new = batch_new,
	.add = batch_add,
	.submit = batch_submit,
	.poll = batch_poll,
	.release = batch_release,
};
