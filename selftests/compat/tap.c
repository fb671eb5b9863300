// SPDX-License-Identifier: GPL-2.0
/*
 * Listens to the verbs path on a real device. Each write is waited for, so that
 * the order is always the same, and the numbers that the device hands out go on
 * the tape as counts.
 */
#include <sched.h>

#include "common/process.h"
#include "compat/stage.h"
#include "verbs/spy.h"

bool tap_refuses_to_connect;

#ifndef HAVE_VERBS
void tap_log_note(const void *bytes)
{
	MUST(!bytes);
}
#else
#include "path/verbs/verbs.h"

#define OBJECTS_MAX 16
#define HELD_MAX 64
#define FIRST_QUEUE 0xd1d200
#define FIRST_KEY 0xc1c2c300

/* The saved format, which must not follow the library's structs. */
#define NOTE_RING_AT 8
#define NOTE_CAUSE_AT 8
#define NOTE_QUEUE_AT 16
#define NOTE_KEY_AT 44
#define KEY_FRAME 7
#define KEY_FRAME_KEY_AT 24

static struct queue {
	uint32_t real_number;
	/* What TURN_JOINED holds. */
	struct {
		uint32_t number, their_number, their_packet, packet;
		uint8_t their_gid[16];
		uint32_t their_lid, mtu;
	} route;
} queues[OBJECTS_MAX];

static struct registration {
	uint32_t real_key, local_key;
	uint64_t iova;
	char *bytes;
} registrations[OBJECTS_MAX];

/* Completions that were waited for, and that the library has yet to ask for. */
static struct {
	struct ibv_cq *cq;
	struct ibv_wc done[HELD_MAX];
	unsigned int head, tail;
} held[2];

static unsigned int queue_count, registration_count;
static struct verbs_library real;
static struct ibv_context_ops real_ops;

/* These two search from the newest, as a device reuses its numbers. */
static struct queue *queue_of(uint32_t real_number)
{
	struct queue *queue = queues + queue_count;

	do
		MUST(queue > queues);
	while ((--queue)->real_number != real_number);
	return queue;
}

static const struct registration *registration_of(uint32_t key, bool local)
{
	const struct registration *found = registrations + registration_count;

	do {
		MUST(found > registrations);
		found--;
	} while ((local ? found->local_key : found->real_key) != key);
	return found;
}

static uint32_t key_name(uint32_t real_key)
{
	return FIRST_KEY + (registration_of(real_key, false) - registrations);
}

static uint32_t word_at(const void *bytes, size_t at)
{
	uint32_t word;

	memcpy(&word, (const char *)bytes + at, sizeof(word));
	return word;
}

static void set_word(void *bytes, size_t at, uint32_t word)
{
	memcpy((char *)bytes + at, &word, sizeof(word));
}

void tap_log_note(const void *bytes)
{
	const uint32_t type = word_at(bytes, 0),
		       key = word_at(bytes, NOTE_KEY_AT);
	char note[STAGE_NOTE_SIZE];
	uint64_t ring;

	memcpy(note, bytes, sizeof(note));
	if (type == 2) {
		/* The wording of a refusal is not kept. */
		MUST(!strncmp(note + NOTE_CAUSE_AT, shim_last_error(),
			      sizeof(note) - NOTE_CAUSE_AT - 1));
		memset(note + NOTE_CAUSE_AT, 0, sizeof(note) - NOTE_CAUSE_AT);
	}
	if (word_at(note, NOTE_QUEUE_AT))
		set_word(note, NOTE_QUEUE_AT,
			 queue_of(word_at(note, NOTE_QUEUE_AT))->route.number);
	if (type == 1) {
		memcpy(&ring, note + NOTE_RING_AT, sizeof(ring));
		ring -= registration_of(key, false)->iova;
		memcpy(note + NOTE_RING_AT, &ring, sizeof(ring));
		set_word(note, NOTE_KEY_AT, key_name(key));
	}
	stage_log(TURN_NOTE, note, sizeof(note), NULL, 0);
}

static void log_write(const struct queue *queue, const struct ibv_send_wr *work)
{
	const struct ibv_sge *piece = work->sg_list;
	const struct registration *from = registration_of(piece->lkey, true);
	const uint32_t key = work->wr.rdma.rkey;
	/* What TURN_WROTE holds, before the bytes. */
	const struct {
		uint32_t queue, opcode, key, immediate;
		uint64_t offset;
	} head = { queue->route.their_number, work->opcode, key_name(key),
		   work->imm_data,
		   work->wr.rdma.remote_addr -
			   registration_of(key, false)->iova };
	char *bytes = calloc(1, piece->length + 1);

	MUST(bytes);
	memcpy(bytes, from->bytes + (piece->addr - from->iova), piece->length);
	if (work->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && bytes[0] == KEY_FRAME)
		set_word(bytes, KEY_FRAME_KEY_AT,
			 key_name(word_at(bytes, KEY_FRAME_KEY_AT)));
	stage_log(TURN_WROTE, &head, sizeof(head), bytes, piece->length);
	free(bytes);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *work,
		     struct ibv_send_wr **refused)
{
	__auto_type ours = &held[stage.side];
	struct ibv_wc *done = &ours->done[ours->head % HELD_MAX];
	int got;

	MUST(ours->head - ours->tail < HELD_MAX);
	MUST(!real_ops.post_send(qp, work, refused));
	while (!(got = real_ops.poll_cq(qp->send_cq, 1, done)))
		sched_yield();
	MUST(got == 1);
	ours->cq = qp->send_cq;
	ours->head++;
	if (done->status == IBV_WC_SUCCESS)
		log_write(queue_of(qp->qp_num), work);
	return 0;
}

static int poll_cq(struct ibv_cq *cq, int max, struct ibv_wc *done)
{
	__auto_type ours = &held[cq == held[1].cq];
	int count = 0;

	while (cq == ours->cq && count < max && ours->tail != ours->head)
		done[count++] = ours->done[ours->tail++ % HELD_MAX];
	return count ?: real_ops.poll_cq(cq, max, done);
}

static struct ibv_mr *note_registration(struct ibv_mr *mr, void *bytes,
					uint64_t iova)
{
	MUST(mr && registration_count < OBJECTS_MAX);
	registrations[registration_count++] =
		(struct registration){ mr->rkey, mr->lkey, iova, bytes };
	return mr;
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *addr, size_t len,
			     uint64_t iova, unsigned int access)
{
	return note_registration(real.reg_mr_iova2(pd, addr, len, iova, access),
				 addr, iova);
}

/* No scene writes from it. */
static struct ibv_mr *reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset,
				    size_t len, uint64_t iova, int fd,
				    int access)
{
	return note_registration(real.reg_dmabuf_mr(pd, offset, len, iova, fd,
						    access),
				 NULL, iova);
}

static struct ibv_qp *create_qp(struct ibv_pd *pd,
				struct ibv_qp_init_attr *attr)
{
	struct ibv_qp *qp = real.create_qp(pd, attr);

	MUST(qp && queue_count < OBJECTS_MAX);
	queues[queue_count].real_number = qp->qp_num;
	queues[queue_count].route.number = FIRST_QUEUE + queue_count;
	queue_count++;
	return qp;
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	__auto_type route = &queue_of(qp->qp_num)->route;

	if (attr->qp_state == IBV_QPS_RTR && tap_refuses_to_connect) {
		tap_refuses_to_connect = false;
		return EINVAL;
	}
	if (attr->qp_state == IBV_QPS_RTR) {
		route->their_number = queue_of(attr->dest_qp_num)->route.number;
		route->their_packet = attr->rq_psn;
		route->their_lid = attr->ah_attr.dlid;
		route->mtu = attr->path_mtu;
		memcpy(route->their_gid, &attr->ah_attr.grh.dgid,
		       sizeof(route->their_gid));
	} else if (attr->qp_state == IBV_QPS_RTS) {
		route->packet = attr->sq_psn;
		stage_log(TURN_JOINED, route, sizeof(*route), NULL, 0);
	}
	return real.modify_qp(qp, attr, mask);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker's names */
__typeof__(verbs_device_open) __real_verbs_device_open;

int __wrap_verbs_device_open(struct verbs_device *device,
			     const struct inet_iface *iface)
{
	struct path_host *host =
		container_of(device, struct verbs_path, device)->path.host;

	spy.hide_windows = true;
	spy.emulate_dmabuf = true;
	MUST(!__real_verbs_device_open(device, iface));

	real = device->ibv;
	device->ibv.reg_mr_iova2 = reg_mr;
	device->ibv.reg_dmabuf_mr = reg_dmabuf_mr;
	device->ibv.create_qp = create_qp;
	device->ibv.modify_qp = modify_qp;
	real_ops = device->context->ops;
	device->context->ops.post_send = post_send;
	device->context->ops.poll_cq = poll_cq;

	/* The library would take any port. */
	host->address.verbs_port[0] = host->port >> 8;
	host->address.verbs_port[1] = host->port & 0xff;
	return 0;
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*) */
#endif
