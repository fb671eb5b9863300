// SPDX-License-Identifier: MIT
/* Reliable queue pairs, and the two completion queues that they all share. */
#include <fcntl.h>
#include <string.h>

#include "base/clock.h"
#include "path/verbs/device.h"

/*
 * Seven tries of 4.096 us << 16: 2 s, unless the queue is patient. To Soft-RoCE,
 * one more retry means for ever.
 */
#define ACK_TIMEOUT 16
#define RETRIES 6
#define RETRIES_MAX 7
#define ACK_TIMEOUT_MAX 31
#define ACK_UNIT_NS UINT64_C(4096)
#define TRIAL_NS (2 * NS_PER_S)
#define REVIEW_NS (250 * NS_PER_MS)
#define HOP_LIMIT 64
#define PACKET_NUMBER_MASK 0xffffff
#define INLINE_WANTED 128
#define REAP_BATCH 32
#define RNR_RETRY_FOR_EVER 7
/* A send's wr_id has its queue's id, and above that its place in its chain. */
#define PLACE_SHIFT 56
#define QUEUE_ID_MASK ((UINT64_C(1) << PLACE_SHIFT) - 1)

static void unwatch(struct verbs_device *device)
{
	loop_remove(&device->host->loop, &device->completions);
	loop_remove(&device->host->loop, &device->events);
}

static __cold void lose_device(struct verbs_device *device)
{
	if (device->gone)
		return;
	device->gone = true;
	/* Both descriptors stay ready for good. */
	unwatch(device);
	device->lost(device);
}

static void completions_ready(struct watch *watch, uint32_t events)
{
	struct verbs_device *device = container_of(watch, struct verbs_device,
						   completions);
	struct ibv_cq *cq;
	void *ours;

	while (!device->ibv.get_cq_event(device->channel, &cq, &ours)) {
		device->ibv.ack_cq_events(cq, 1);
		((struct verbs_cq *)ours)->armed = false;
		/* Arming may be under way, and this has used it up. */
		device->host->armed = false;
	}
	if (events & (EPOLLERR | EPOLLHUP))
		lose_device(device);
}

/* What concerns a port or a queue pair also shows in its completions. */
static void events_ready(struct watch *watch, uint32_t events)
{
	struct verbs_device *device = container_of(watch, struct verbs_device,
						   events);
	bool fatal = events & (EPOLLERR | EPOLLHUP);
	struct ibv_async_event event;

	while (!device->ibv.get_async_event(device->context, &event)) {
		fatal |= event.event_type == IBV_EVENT_DEVICE_FATAL ||
			 event.event_type == IBV_EVENT_CQ_ERR;
		device->ibv.ack_async_event(&event);
	}
	if (fatal)
		lose_device(device);
}

static int watch_device(struct verbs_device *device, struct watch *watch)
{
	if (fcntl(watch->fd, F_SETFL, O_NONBLOCK))
		return fail_errno("cannot watch the RDMA device");
	return loop_add(&device->host->loop, watch, EPOLLIN);
}

static bool cq_open(struct verbs_device *device, struct verbs_cq *cq, int size)
{
	cq->cq = device->ibv.create_cq(device->context,
				       (int)min_u64(size, device->cq_size_max),
				       cq, device->channel, 0);
	return cq->cq;
}

int verbs_cqs_open(struct verbs_device *device, struct path_host *host,
		   int size)
{
	device->host = host;
	device->channel = device->ibv.create_comp_channel(device->context);
	if (!device->channel)
		return fail_errno("cannot make a completion channel");
	device->completions.fd = fd_track(device->channel->fd);
	device->completions.ready = completions_ready;
	device->events.fd = device->context->async_fd;
	device->events.ready = events_ready;

	if (!cq_open(device, &device->sends, size) ||
	    !cq_open(device, &device->receives, size))
		return fail(
			ENODEV,
			"cannot make a completion queue: %s; check the memlock limit",
			error_name(errno));
	return hash_init(&device->queues)			  ?:
		       watch_device(device, &device->completions) ?:
		       watch_device(device, &device->events);
}

void verbs_cqs_close(struct verbs_device *device)
{
	if (!device->channel)
		return;
	unwatch(device);
	hash_destroy(&device->queues);
	if (device->sends.cq)
		device->ibv.destroy_cq(device->sends.cq);
	if (device->receives.cq)
		device->ibv.destroy_cq(device->receives.cq);
	fd_untrack(device->channel->fd);
	/* libibverbs refuses to destroy the queues of a removed device. */
	if (device->ibv.destroy_comp_channel(device->channel))
		fd_close(device->completions.fd);
}

static void cq_arm(struct verbs_device *device, struct verbs_cq *cq)
{
	if (cq->armed || device->gone)
		return;
	cq->armed = true;
	if (ibv_req_notify_cq(cq->cq, 0))
		lose_device(device);
}

void verbs_cqs_arm(struct verbs_device *device)
{
	cq_arm(device, &device->receives);
	if (device->sends_in_flight)
		cq_arm(device, &device->sends);
}

int verbs_cq_poll(struct verbs_cq *cq, struct ibv_wc *done, int max)
{
	const int count = ibv_poll_cq(cq->cq, max, done);

	if (count < max)
		cq->stale = 0;
	return count;
}

/* An overrun would end every connection, so there is room for the worst case. */
static int cq_reserve(struct verbs_device *device, struct verbs_cq *cq,
		      unsigned int count)
{
	const uint64_t needed = (uint64_t)cq->reserved + cq->stale + count;
	int error = 0;

	if (needed > (uint64_t)device->cq_size_max)
		return fail(
			ENOSPC,
			"the RDMA device's completion queues hold %d entries, which is too few for another peer",
			device->cq_size_max);
	if (needed > (uint64_t)cq->cq->cqe) {
		error = device->ibv.resize_cq(
			cq->cq, (int)min_u64(2 * needed, device->cq_size_max));
		cq->armed = false;
		device->host->armed = false;
	}
	if (error)
		return fail(
			ENOMEM,
			"cannot enlarge a completion queue: %s; check the memlock limit",
			error_name(error));
	return 0;
}

bool verbs_reap_sends(struct verbs_device *device)
{
	struct ibv_wc done[REAP_BATCH];
	bool any = false;
	int count;

	do {
		count = verbs_cq_poll(&device->sends, done, REAP_BATCH);
		for (int i = 0; i < count; i++) {
			struct verbs_queue *queue =
				verbs_queue_find(device,
						 done[i].wr_id & QUEUE_ID_MASK);

			if (!queue)
				continue;
			any = true;
			queue->in_flight--;
			queue->waiting_since = 0;
			queue->on_trial &= queue->timed_out;
			device->sends_in_flight--;
			queue->failed_at = done[i].wr_id >> PLACE_SHIFT;
			queue->completed(queue, done[i].status);
		}
	} while (count == REAP_BATCH);
	return any;
}

static struct ibv_qp *create_qp(struct verbs_queue *queue,
				unsigned int inline_max)
{
	struct verbs_device *device = queue->device;
	struct ibv_qp_init_attr attr = {
		.send_cq = device->sends.cq,
		.recv_cq = device->receives.cq,
		.cap = {
			.max_send_wr = queue->send_depth,
			.max_recv_wr = queue->receive_depth ?: 1,
			.max_send_sge = 1,
			.max_recv_sge = 1,
			.max_inline_data = inline_max,
		},
		.qp_type = IBV_QPT_RC,
	};

	queue->inline_max = inline_max;
	return device->ibv.create_qp(queue->pd ?: device->pd, &attr);
}

static int modify(struct verbs_queue *queue, struct ibv_qp_attr *attr, int mask)
{
	errno = queue->device->ibv.modify_qp(queue->qp, attr,
					     mask | IBV_QP_STATE);
	if (errno)
		return fail(
			EHOSTUNREACH,
			"cannot connect a queue pair: %s; check that the two RDMA ports reach each other",
			error_name(errno));
	return 0;
}

int verbs_queue_open(struct verbs_queue *queue, struct verbs_device *device)
{
	struct ibv_qp_attr init = {
		.qp_state = IBV_QPS_INIT,
		.port_num = device->port_number,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE |
				   (queue->read_depth ? IBV_ACCESS_REMOTE_READ :
							0),
	};
	int err = verbs_device_check(device);

	if (!err)
		err = cq_reserve(device, &device->sends, queue->send_depth);
	if (!err)
		err = cq_reserve(device, &device->receives,
				 queue->receive_depth);
	/* Numbers of queue pairs repeat, so an old packet must not fit. */
	if (!err)
		err = random_fill(&queue->name, sizeof(queue->name));
	if (err)
		return err;
	queue->device = device;
	queue->waiting_since = 0;
	queue->timed_out = false;
	queue->qp = create_qp(queue, INLINE_WANTED) ?: create_qp(queue, 0);
	if (!queue->qp)
		return fail(
			ENOMEM,
			"cannot make a queue pair: %s; check the memlock limit",
			error_name(errno));

	queue->name.number = queue->qp->qp_num;
	queue->name.first_packet &= PACKET_NUMBER_MASK;
	queue->id = ++device->last_queue_id;
	hash_insert(&device->queues, &queue->by_id, queue->id);
	device->sends.reserved += queue->send_depth;
	device->receives.reserved += queue->receive_depth;
	return modify(queue, &init,
		      IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

static struct ibv_ah_attr route_to(const struct verbs_device *device,
				   const struct verbs_port *port)
{
	const size_t subnet_size = sizeof(port->gid) / 2;
	struct ibv_ah_attr route = {
		.dlid = port->lid,
		.port_num = device->port_number,
		.is_global = port->link_layer != IBV_LINK_LAYER_INFINIBAND ||
			     memcmp(port->gid, device->port.gid, subnet_size),
		.grh.sgid_index = device->gid_index,
		.grh.hop_limit = HOP_LIMIT,
	};

	memcpy(route.grh.dgid.raw, port->gid, sizeof(port->gid));
	return route;
}

/*
 * A queue pair that gives up cannot be mended while either process computes. So a
 * NIC's few retries are spread over the peer timeout, although the loss of a
 * burst's last packet then takes that much longer to repair.
 */
static uint8_t patient_ack_timeout(const struct verbs_device *device)
{
	uint8_t timeout = ACK_TIMEOUT;

	while (!device->retries_for_ever && timeout < ACK_TIMEOUT_MAX &&
	       RETRIES_MAX * (ACK_UNIT_NS << timeout) <
		       device->host->peer_timeout_ns)
		timeout++;
	return timeout;
}

/* A queue pair for regions is patient too: a one-sided write is not repeated. */
static bool is_patient(const struct verbs_queue *queue)
{
	return queue->patient || queue->read_depth;
}

static void review_queue(struct verbs_queue *queue, uint64_t now)
{
	const struct verbs_device *device = queue->device;
	/* One retry must follow the end of an outage. */
	const uint64_t limit = device->host->peer_timeout_ns +
			       2 * (ACK_UNIT_NS << patient_ack_timeout(device));

	if (!queue->in_flight || !is_patient(queue) || queue->timed_out)
		return;
	queue->waiting_since = queue->waiting_since ?: now;
	if (now < queue->waiting_since + (queue->on_trial ? TRIAL_NS : limit))
		return;
	/* Its sends now complete with an error. */
	queue->timed_out = true;
	verbs_queue_stop(queue);
}

bool verbs_queues_review(struct verbs_device *device, uint64_t now)
{
	if (!device->sends_in_flight || now < device->review_at)
		return false;
	device->review_at = now + REVIEW_NS;
	if (verbs_reap_sends(device))
		device->host->armed = false;
	for (size_t i = 0; i <= device->queues.mask; i++)
		hash_for_each_possible(pos, &device->queues, i)
			review_queue(container_of(pos, struct verbs_queue,
						  by_id),
				     now);
	return true;
}

int verbs_queue_connect(struct verbs_queue *queue,
			const struct verbs_port *port,
			const struct verbs_queue_name *name)
{
	const struct verbs_device *device = queue->device;
	struct ibv_qp_attr receiving = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = min_u64(port->mtu, device->port.mtu),
		.dest_qp_num = name->number,
		.rq_psn = name->first_packet & PACKET_NUMBER_MASK,
		.max_dest_rd_atomic = queue->read_depth,
		.min_rnr_timer = 1,
		.ah_attr = route_to(device, port),
	};
	/*
	 * Credits keep a receive posted, so lacking one is the peer's fault. But
	 * a NIC also says that it is not ready while it pages a region in.
	 */
	struct ibv_qp_attr sending = {
		.qp_state = IBV_QPS_RTS,
		.sq_psn = queue->name.first_packet,
		.timeout = is_patient(queue) ? patient_ack_timeout(device) :
					       ACK_TIMEOUT,
		.retry_cnt = is_patient(queue) ? RETRIES_MAX : RETRIES,
		.rnr_retry = queue->read_depth ? RNR_RETRY_FOR_EVER : 0,
		.max_rd_atomic = queue->read_depth,
	};
	int err;

	if (port->link_layer != device->port.link_layer)
		return fail(EHOSTUNREACH,
			    "one end is on InfiniBand and the other on RoCE");
	err = modify(queue, &receiving,
		     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			     IBV_QP_MIN_RNR_TIMER);
	if (err)
		return err;
	return modify(queue, &sending,
		      IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			      IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

void verbs_queue_stop(struct verbs_queue *queue)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	if (queue->qp)
		queue->device->ibv.modify_qp(queue->qp, &attr, IBV_QP_STATE);
}

void verbs_queue_close(struct verbs_queue *queue)
{
	struct verbs_device *device = queue->device;

	if (!queue->qp)
		return;
	device->ibv.destroy_qp(queue->qp);
	queue->qp = NULL;
	hash_remove(&device->queues, &queue->by_id);
	device->sends_in_flight -= queue->in_flight;
	device->sends.reserved -= queue->send_depth;
	device->sends.stale += queue->in_flight;
	device->receives.reserved -= queue->receive_depth;
	device->receives.stale += queue->receive_depth;
}

struct verbs_queue *verbs_queue_find(struct verbs_device *device, uint64_t id)
{
	hash_for_each_possible(pos, &device->queues, id)
		if (pos->hash == id)
			return container_of(pos, struct verbs_queue, by_id);
	return NULL;
}

int verbs_queue_post(struct verbs_queue *queue, struct ibv_send_wr *work)
{
	struct ibv_send_wr *last = work, *refused;
	int error;

	for (work->wr_id = queue->id; last->next; last = last->next)
		last->next->wr_id = last->wr_id + (UINT64_C(1) << PLACE_SHIFT);
	last->send_flags |= IBV_SEND_SIGNALED;
	error = ibv_post_send(queue->qp, work, &refused);
	if (unlikely(error))
		return fail(EIO, "the RDMA device refuses a send: %s",
			    error_name(error));
	queue->in_flight++;
	queue->device->sends_in_flight++;
	return 0;
}

int verbs_queue_post_recv(struct verbs_queue *queue)
{
	struct ibv_recv_wr work = { .wr_id = queue->id }, *refused;
	const int error = ibv_post_recv(queue->qp, &work, &refused);

	if (unlikely(error))
		return fail(EIO, "the RDMA device refuses a receive: %s",
			    error_name(error));
	return 0;
}

int verbs_queue_error(const struct verbs_queue *queue,
		      enum ibv_wc_status status)
{
	const uint64_t waited = is_patient(queue) && !queue->on_trial ?
					queue->device->host->peer_timeout_ns :
					TRIAL_NS;

	if (status == IBV_WC_RETRY_EXC_ERR || queue->timed_out)
		return fail(
			ETIMEDOUT,
			"the peer's RDMA port was silent for %g s: it is down, or the fabric does not reach it",
			(double)waited / NS_PER_S);
	return fail(ECONNRESET, "the RDMA connection failed: %s",
		    queue->device->ibv.wc_status_str(status));
}
