// SPDX-License-Identifier: GPL-2.0
/* As much of libibverbs as a scene needs. A write arrives as it is posted. */
#include "common/process.h"
#include "compat/stage.h"

struct nic_faults nic_faults;

#ifndef HAVE_VERBS
uint64_t nic_offset_of(uint64_t address)
{
	return address;
}
#else
#include <sys/eventfd.h>
#include <unistd.h>

#include "path/verbs/verbs.h"

#define OBJECTS_MAX 16
#define CQ_DEPTH 64

struct cq {
	struct ibv_cq cq;
	struct ibv_wc done[CQ_DEPTH];
	unsigned int head, tail;
};

struct qp {
	struct ibv_qp qp;
	uint64_t receive_id;
	/* What TURN_JOINED holds. */
	struct {
		uint32_t number, their_number, their_packet, packet;
		uint8_t their_gid[16];
		uint32_t their_lid, mtu;
	} route;
};

struct mr {
	struct ibv_mr mr;
	uint64_t iova;
};

/* Numbers and keys are indices here, and are never reused. */
static struct qp qps[OBJECTS_MAX];
static struct mr mrs[OBJECTS_MAX];
static unsigned int qp_count, mr_count;

static bool strikes(bool *fault)
{
	const bool set = *fault;

	*fault = false;
	return set;
}

uint64_t nic_offset_of(uint64_t address)
{
	const struct mr *mr = mrs;

	while (address - mr->iova >= mr->mr.length)
		MUST(++mr < mrs + OBJECTS_MAX);
	return address - mr->iova;
}

static char *bytes_at(uint32_t key, uint64_t address, size_t len)
{
	const struct mr *mr = &mrs[key % OBJECTS_MAX];

	MUST(mr->mr.rkey == key && mr->mr.addr);
	MUST(range_fits(address - mr->iova, len, mr->mr.length));
	return (char *)mr->mr.addr + (address - mr->iova);
}

static void complete(struct ibv_cq *base, struct ibv_wc done)
{
	struct cq *cq = container_of(base, struct cq, cq);

	MUST(cq->head - cq->tail < CQ_DEPTH);
	cq->done[cq->head++ % CQ_DEPTH] = done;
}

static void write_to(const struct qp *to, const struct ibv_send_wr *work)
{
	const struct ibv_sge *from = work->sg_list;
	const uint32_t key = work->wr.rdma.rkey, len = from->length;
	const char *bytes = bytes_at(from->lkey, from->addr, len);
	/* What TURN_WROTE holds, before the bytes. */
	const struct {
		uint32_t queue, opcode, key, immediate;
		uint64_t offset;
	} head = { to->qp.qp_num, work->opcode, key, work->imm_data,
		   work->wr.rdma.remote_addr - mrs[key % OBJECTS_MAX].iova };

	stage_log(TURN_WROTE, &head, sizeof(head), bytes, len);
	memcpy(bytes_at(key, work->wr.rdma.remote_addr, len), bytes, len);
	if (work->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		complete(to->qp.recv_cq,
			 (struct ibv_wc){ .wr_id = to->receive_id,
					  .imm_data = work->imm_data });
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *work,
		     struct ibv_send_wr **refused)
{
	const uint32_t to = container_of(qp, struct qp, qp)->route.their_number;
	struct ibv_wc done = { .wr_id = work->wr_id };

	(void)refused;
	if (work->opcode == IBV_WR_RDMA_WRITE && strikes(&nic_faults.write))
		done.status = IBV_WC_REM_ACCESS_ERR;
	else
		write_to(&qps[to % OBJECTS_MAX], work);
	complete(qp->send_cq, done);
	return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *work,
		     struct ibv_recv_wr **refused)
{
	(void)refused;
	container_of(qp, struct qp, qp)->receive_id = work->wr_id;
	return 0;
}

static int poll_cq(struct ibv_cq *base, int max, struct ibv_wc *done)
{
	struct cq *cq = container_of(base, struct cq, cq);
	int count = 0;

	while (count < max && cq->tail != cq->head)
		done[count++] = cq->done[cq->tail++ % CQ_DEPTH];
	return count;
}

static struct ibv_context context = {
	.ops = { .poll_cq = poll_cq,
		 .post_send = post_send,
		 .post_recv = post_recv },
};

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *addr, size_t len,
			     uint64_t iova, unsigned int access)
{
	const uint32_t key = 0xc1c2c300 + mr_count;

	(void)pd;
	(void)access;
	MUST(mr_count < OBJECTS_MAX);
	mrs[mr_count] = (struct mr){
		{ .addr = addr, .length = len, .lkey = key, .rkey = key }, iova
	};
	return &mrs[mr_count++].mr;
}

/* It gets a key, but no write can reach it. */
static struct ibv_mr *reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset,
				    size_t len, uint64_t iova, int fd,
				    int access)
{
	(void)offset;
	(void)fd;
	return reg_mr(pd, NULL, len, iova, access);
}

static int dereg_mr(struct ibv_mr *mr)
{
	*mr = (struct ibv_mr){};
	return 0;
}

static struct ibv_comp_channel *create_channel(struct ibv_context *unused)
{
	static struct ibv_comp_channel channels[2];

	(void)unused;
	channels[stage.side].fd = eventfd(0, EFD_CLOEXEC);
	return &channels[stage.side];
}

static int destroy_channel(struct ibv_comp_channel *channel)
{
	return close(channel->fd);
}

static struct ibv_cq *create_cq(struct ibv_context *owner, int size, void *user,
				struct ibv_comp_channel *channel, int vector)
{
	struct cq *cq = calloc(1, sizeof(*cq));

	(void)size;
	(void)user;
	(void)channel;
	(void)vector;
	MUST(cq);
	cq->cq = (struct ibv_cq){ .context = owner, .cqe = INT_MAX };
	return &cq->cq;
}

static int destroy_cq(struct ibv_cq *cq)
{
	free(container_of(cq, struct cq, cq));
	return 0;
}

static struct ibv_qp *create_qp(struct ibv_pd *pd,
				struct ibv_qp_init_attr *attr)
{
	(void)pd;
	MUST(qp_count < OBJECTS_MAX && attr->qp_type == IBV_QPT_RC);
	qps[qp_count].qp = (struct ibv_qp){ .context = &context,
					    .send_cq = attr->send_cq,
					    .recv_cq = attr->recv_cq,
					    .qp_num = 0xd1d200 + qp_count };
	return &qps[qp_count++].qp;
}

static int modify_qp(struct ibv_qp *base, struct ibv_qp_attr *attr, int mask)
{
	struct qp *qp = container_of(base, struct qp, qp);

	(void)mask;
	if (attr->qp_state == IBV_QPS_RTR) {
		if (strikes(&nic_faults.connect))
			return EINVAL;
		qp->route.number = base->qp_num;
		qp->route.their_number = attr->dest_qp_num;
		qp->route.their_packet = attr->rq_psn;
		qp->route.their_lid = attr->ah_attr.dlid;
		qp->route.mtu = attr->path_mtu;
		memcpy(qp->route.their_gid, &attr->ah_attr.grh.dgid, 16);
	} else if (attr->qp_state == IBV_QPS_RTS) {
		qp->route.packet = attr->sq_psn;
		stage_log(TURN_JOINED, &qp->route, sizeof(qp->route), NULL, 0);
	}
	return 0;
}

static int destroy_qp(struct ibv_qp *qp)
{
	(void)qp;
	return 0;
}

static enum ibv_fork_status is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

static const char *status_text(enum ibv_wc_status status)
{
	(void)status;
	return "the scene fails it";
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker's names */
__typeof__(verbs_memory_init) __real_verbs_memory_init;

/* This machine's memlock limit would choose the sizes of rings and keys. */
uint64_t __wrap_verbs_memlock_limit(void)
{
	return UINT64_MAX;
}

int __wrap_verbs_memory_init(struct verbs_memory *memory,
			     struct verbs_device *device)
{
	const int err = __real_verbs_memory_init(memory, device);

	memory->limit = UINT64_MAX;
	memory->piece = VERBS_PIECE_MAX;
	return err;
}

int __wrap_verbs_library_load(struct verbs_library *ibv)
{
	*ibv = (struct verbs_library){
		.reg_mr_iova2 = reg_mr,
		.reg_dmabuf_mr = reg_dmabuf_mr,
		.dereg_mr = dereg_mr,
		.create_comp_channel = create_channel,
		.destroy_comp_channel = destroy_channel,
		.create_cq = create_cq,
		.destroy_cq = destroy_cq,
		.create_qp = create_qp,
		.modify_qp = modify_qp,
		.destroy_qp = destroy_qp,
		.is_fork_initialized = is_fork_initialized,
		.wc_status_str = status_text,
	};
	return 0;
}

int __wrap_verbs_device_open(struct verbs_device *device,
			     const struct inet_iface *iface)
{
	struct path_host *host =
		container_of(device, struct verbs_path, device)->path.host;

	(void)iface;
	device->context = &context;
	device->cq_size_max = INT_MAX;
	random_fill(device->port.gid, sizeof(device->port.gid));
	device->port.lid = 0xe1e2 + stage.side;
	device->port.mtu = stage.side ? IBV_MTU_1024 : IBV_MTU_4096;
	device->port.link_layer = IBV_LINK_LAYER_INFINIBAND;
	/* The library would take any port. */
	host->address.verbs_port[0] = host->port >> 8;
	host->address.verbs_port[1] = host->port & 0xff;
	return 0;
}

void __wrap_verbs_device_close(struct verbs_device *device)
{
	(void)device;
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*) */
#endif
