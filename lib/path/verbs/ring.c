// SPDX-License-Identifier: MIT
/*
 * Frames. The sender builds them in a ring of its own, and writes runs of them
 * to the same place in the peer's. A frame that starts near the end runs on
 * into slack, so none is ever split.
 *
 * Each write's immediate data says how long the run is, and gives back room and
 * receives. A write is made only when the peer has both. The last receive is
 * kept for a write without frames, so that the two ends never both wait for a credit.
 *
 * A queue pair dies with its process, and what it had yet to send dies too. So
 * a frame is safe only once the peer's NIC has acknowledged it, which takes a
 * round trip but nothing of the peer's process.
 */
#include <endian.h>
#include <poll.h>
#include <sched.h>
#include <string.h>

#include "base/clock.h"
#include "base/copy.h"
#include "base/pages.h"
#include "path/verbs/layout.h"
#include "path/verbs/verbs.h"

/* A wait for the peer's NIC spins for a round trip, then yields, then sleeps. */
#define SPIN_NS (30 * NS_PER_US)
#define YIELD_NS NS_PER_MS
#define SLEEP_NS (200 * NS_PER_US)

_Static_assert(VERBS_RING_MAX / UNIT <= IMM_UNITS_MASK, "a run fits its field");

static size_t frame_size(size_t payload)
{
	return align_up(sizeof(struct header) + payload, UNIT);
}

static size_t payload_max(size_t ring_size)
{
	return max_u64(ring_size / 4, LINK_FRAME_MIN);
}

static size_t size_with_slack(size_t ring_size)
{
	return ring_size + frame_size(payload_max(ring_size));
}

size_t verbs_rings_footprint(size_t ring_size)
{
	return 2 * size_with_slack(ring_size);
}

static size_t offset_of(const struct verbs_link *link, uint64_t position)
{
	return position & (link->ring_size - 1);
}

/* Whether we have more credits than @spare, and room in the send queue. */
static bool may_post(const struct verbs_link *link, unsigned int spare)
{
	return link->credits > spare && link->queue.in_flight < VERBS_SENDS;
}

void verbs_rings_post(struct verbs_link *link)
{
	const size_t offset = offset_of(link, link->tx.posted);
	struct ibv_sge run = {
		.addr = (uintptr_t)link->tx.bytes + offset,
		.length = link->link.taken - link->tx.posted,
		.lkey = link->mr->lkey,
	};
	struct ibv_send_wr work = {
		.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
		.sg_list = &run,
		.num_sge = !!run.length,
		.imm_data = htobe32(run.length / UNIT |
				    link->room_owed / UNIT << IMM_ROOM_SHIFT |
				    link->credits_owed << IMM_CREDITS_SHIFT),
		.wr.rdma = { link->their_ring + offset, link->their_key },
	};
	int err;

	if (run.length && run.length <= link->queue.inline_max)
		work.send_flags = IBV_SEND_INLINE;
	link->tx.posted = link->link.taken;
	link->write_ends[(link->writes_done + link->queue.in_flight) %
			 VERBS_SENDS] = link->tx.posted;
	err = verbs_queue_post(&link->queue, &work);
	if (unlikely(err))
		verbs_link_fail(link, err);
	link->credits--;
	link->credits_owed = 0;
	link->room_owed = 0;
}

static void return_credits_if_due(struct verbs_link *link)
{
	if ((link->room_owed >= link->ring_size / 4 ||
	     link->credits_owed >= RECEIVES / 2) &&
	    may_post(link, 0) && !link->error)
		verbs_rings_post(link);
}

static void write_completed(struct verbs_queue *queue,
			    enum ibv_wc_status status)
{
	struct verbs_link *link = container_of(queue, struct verbs_link, queue);
	const uint64_t end =
		link->write_ends[link->writes_done++ % VERBS_SENDS];

	if (unlikely(status != IBV_WC_SUCCESS)) {
		verbs_link_fail(link, verbs_queue_error(queue, status));
		return;
	}
	link->link.safe = max_u64(link->link.safe, end);
	link->link.stalled = false;
	return_credits_if_due(link);
}

void verbs_update_safe(struct link *base)
{
	struct verbs_link *link = verbs_link_of(base);

	if (link->queue.in_flight)
		verbs_reap_sends(&link->path->device);
}

static void post_held_frames(struct verbs_link *link)
{
	if (link->link.taken != link->tx.posted && !link->error)
		verbs_rings_post(link);
}

void verbs_flush(struct path *base)
{
	struct verbs_path *path = verbs_path_of(base);

	while (!list_empty(&path->unflushed)) {
		post_held_frames(container_of(list_pop(&path->unflushed),
					      struct verbs_link, unflushed));
		/* The queue of completed sends may not be armed. */
		base->host->armed = false;
	}
}

/* A dead peer or device acknowledges nothing, but a descriptor says so. */
static void sleep_briefly(struct verbs_link *link)
{
	const struct timespec limit = { .tv_nsec = SLEEP_NS };
	struct verbs_device *device = &link->path->device;
	struct pollfd fds[] = {
		{ .fd = link->conn.watch.fd, .events = POLLIN },
		{ .fd = device->events.fd, .events = POLLIN },
	};

	ppoll(fds, ARRAY_SIZE(fds), &limit, NULL);
	if (fds[0].revents)
		verbs_ctrl_receive(link);
	if (fds[1].revents)
		device->events.ready(&device->events, EPOLLIN);
}

/* Returns whether all frames are safe, or else the link has failed. */
static bool await_acks(struct verbs_link *link)
{
	struct link *base = &link->link;
	uint64_t safe = base->safe, since = 0;

	post_held_frames(link);
	while (base->safe < base->taken) {
		/* The clock comes first, in case this process is stopped. */
		const uint64_t now = clock_ns();

		verbs_update_safe(base);
		if (!since || base->safe != safe)
			since = now;
		safe = base->safe;

		verbs_queues_review(&link->path->device, now);
		if (link->queue.timed_out)
			verbs_link_fail(
				link, verbs_queue_error(&link->queue,
							IBV_WC_RETRY_EXC_ERR));
		if (link->error)
			break;
		if (now - since > YIELD_NS)
			sleep_briefly(link);
		else if (now - since > SPIN_NS)
			sched_yield();
	}
	return base->safe == base->taken;
}

/* No completion will follow that could wait, or report a failure. */
static __noinline int finish_injection(struct verbs_link *link)
{
	link->link.host->armed = false;
	return await_acks(link) ? 0 : verbs_link_error(link);
}

int verbs_send(struct link *base, const struct frame *frame,
	       const void *payload)
{
	struct verbs_link *link = verbs_link_of(base);
	struct verbs_ring *tx = &link->tx;
	const size_t size = frame_size(frame->len);
	const size_t offset = offset_of(link, base->taken);
	struct header *header = (void *)(tx->bytes + offset);
	bool alone;

	/* Such a send comes again with a request, which can wait. */
	if (frame->must_be_safe && !frame->injected)
		return -EAGAIN;
	/* An injection that failed may have arrived, so ask for no retry. */
	if (unlikely(link->error))
		return frame->must_be_safe ? verbs_link_error(link) : -EAGAIN;
	/* A run that is not posted yet has its credit set aside already. */
	if (unlikely(base->taken + size - tx->tail > link->ring_size ||
		     (base->taken == tx->posted && !may_post(link, 1))))
		return -EAGAIN;

	*header = (struct header){
		.type = frame->type,
		.flags = frame->flags,
		.len = frame->len,
		.arg = { frame->arg[0], frame->arg[1], frame->arg[2] },
	};
	if (frame->len)
		copy_bytes(header + 1, payload, frame->len);
	base->taken += size;
	if (frame->must_be_safe)
		return finish_injection(link);

	/* A lone frame leaves at once, and those close behind it together. */
	alone = list_empty(&link->unflushed);
	if ((alone && !frame->more) || offset + size >= link->ring_size ||
	    base->taken - tx->posted >= link->ring_size / 4)
		verbs_rings_post(link);
	if (alone)
		list_add_tail(&link->unflushed, &link->path->unflushed);
	base->host->unflushed = true;
	return 0;
}

static int malformed(void)
{
	return fail(EPROTO, "the peer wrote a malformed frame");
}

static int deliver_run(struct verbs_link *link, size_t len)
{
	const size_t offset = offset_of(link, link->rx.tail);
	const char *next = link->rx.bytes + offset;

	if (!range_fits(offset, len, size_with_slack(link->ring_size)))
		return malformed();
	link->rx.tail += len;

	while (len) {
		struct header header = *(const volatile struct header *)next;
		const struct frame frame = {
			.type = header.type,
			.flags = header.flags,
			.len = header.len,
			.arg = { header.arg[0], header.arg[1], header.arg[2] },
		};
		int err;

		if (unlikely(frame.len > link->link.message_max ||
			     frame_size(frame.len) > len))
			return malformed();
		err = link->link.host->up->deliver(&link->link, &frame,
						   next + sizeof(header));
		if (unlikely(err))
			return err;
		next += frame_size(frame.len);
		len -= frame_size(frame.len);
	}
	return 0;
}

static int take_write(struct verbs_link *link, uint32_t imm)
{
	const size_t len = (size_t)(imm & IMM_UNITS_MASK) * UNIT;
	int err = 0;

	link->tx.tail += (size_t)(imm >> IMM_ROOM_SHIFT & IMM_UNITS_MASK) *
			 UNIT;
	link->credits += imm >> IMM_CREDITS_SHIFT;
	if (unlikely(link->tx.tail > link->tx.posted ||
		     link->credits > RECEIVES ||
		     link->room_owed + len > link->ring_size))
		return fail(EPROTO, "the peer has lost count of its credits");

	if (unlikely(!link->connected))
		err = verbs_link_establish(link);
	if (!err)
		err = deliver_run(link, len);
	link->room_owed += len;
	return err;
}

void verbs_rings_arrived(struct verbs_link *link, const struct ibv_wc *done)
{
	int err;

	/* The send that broke the queue pair has a better cause to give. */
	if (unlikely(done->status != IBV_WC_SUCCESS)) {
		verbs_reap_sends(&link->path->device);
		verbs_link_fail(link,
				verbs_queue_error(&link->queue, done->status));
		return;
	}
	if (unlikely(link->discarding))
		return;
	err = take_write(link, be32toh(done->imm_data));
	link->discarding = err;
	if (!err && !link->error)
		err = verbs_queue_post_recv(&link->queue);
	if (unlikely(err)) {
		verbs_link_fail(link, err);
		return;
	}
	link->credits_owed++;
	return_credits_if_due(link);
}

static int register_rings(struct verbs_link *link, size_t ring_size)
{
	const struct verbs_device *device = &link->path->device;
	const size_t size = verbs_rings_footprint(ring_size);
	char *bytes = pages_for_device(size);
	int err;

	if (!bytes)
		return fail_no_memory();
	do {
		link->mr = device->ibv.reg_mr_iova2(
			device->pd, bytes, size, (uintptr_t)bytes,
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	} while (!link->mr && errno == ENOMEM &&
		 verbs_memory_evict(&link->path->memory));

	if (!link->mr) {
		err = errno == ENOMEM ? verbs_memlock_refusal(size) :
					fail_errno("cannot register a ring");
		munmap(bytes, size);
		return err;
	}
	link->ring_size = ring_size;
	link->tx.bytes = bytes;
	link->rx.bytes = bytes + size / 2;
	return 0;
}

int verbs_rings_open(struct verbs_link *link, size_t ring_size)
{
	int err;

	link->queue.send_depth = VERBS_SENDS;
	link->queue.receive_depth = RECEIVES;
	link->queue.completed = write_completed;
	link->queue.patient = true;
	/* If the fabric does not reach the peer, the client soon tries tcp. */
	link->queue.on_trial = !link->conn.incoming;
	err = verbs_queue_open(&link->queue, &link->path->device);
	for (int i = 0; i < RECEIVES && !err; i++)
		err = verbs_queue_post_recv(&link->queue);
	if (err)
		return err;

	err = register_rings(link, ring_size);
	if (err == -ENOMEM && ring_size > VERBS_RING_MIN)
		err = register_rings(link, VERBS_RING_MIN);
	return err;
}

void verbs_rings_describe(const struct verbs_link *link,
			  struct verbs_ctrl *ctrl)
{
	memset(ctrl, 0, sizeof(*ctrl));
	ctrl->type = CTRL_LINK;
	ctrl->queue = link->queue.name;
	ctrl->port = link->path->device.port;
	ctrl->ring_addr = (uintptr_t)link->rx.bytes;
	ctrl->ring_key = link->mr->rkey;
	ctrl->ring_size = link->ring_size;
	ctrl->takes_rdma = !!link->path->memory.piece;
}

int verbs_rings_connect(struct verbs_link *link, const struct verbs_ctrl *ctrl)
{
	link->ring_size = min_u64(link->ring_size, ctrl->ring_size);
	link->link.message_max = payload_max(link->ring_size);
	/* Two pieces fit even the smallest ring, so one is always under way. */
	link->link.piece_max = link->link.message_max - sizeof(struct header);
	link->their_port = ctrl->port;
	link->their_ring = ctrl->ring_addr;
	link->their_key = ctrl->ring_key;
	link->credits = RECEIVES;
	return verbs_queue_connect(&link->queue, &ctrl->port, &ctrl->queue);
}

void verbs_rings_drain(struct verbs_link *link)
{
	await_acks(link);
}

void verbs_rings_close(struct verbs_link *link)
{
	size_t size;

	list_del(&link->unflushed);
	verbs_queue_close(&link->queue);
	if (!link->mr)
		return;
	size = link->mr->length;
	link->path->device.ibv.dereg_mr(link->mr);
	munmap(link->tx.bytes, size);
}
