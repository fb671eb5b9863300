// SPDX-License-Identifier: GPL-2.0
/*
 * The parts of fi_peer(3) that lnx does not use, under an owner with room for one
 * message. lnx_test.c has the rest.
 */
#include <kselftest_harness.h>

#include "rig.h"

#if FI_MAJOR_VERSION >= 2

#include <rdma/providers/fi_peer.h>

#define LARGE (1 << 20)

static char out[LARGE], in[LARGE];

static struct {
	struct fid_peer_cq cq;
	struct fid_peer_cntr cntr;
	struct fid_peer_srx srx;
	struct fi_peer_rx_entry entry;
	struct iovec iov;
	bool posted, queued, full;
	unsigned int written, freed, done, failed;
	struct fi_cq_err_entry last;
	struct fid_ep *context;
} owner;

static ssize_t on_write(struct fid_peer_cq *cq __attribute__((unused)),
			void *context, uint64_t flags, size_t len, void *buf,
			uint64_t data, uint64_t tag, fi_addr_t source)
{
	if (owner.full)
		return -FI_EAGAIN;
	owner.last = (struct fi_cq_err_entry){ .op_context = context,
					       .flags = flags,
					       .len = len,
					       .buf = buf,
					       .data = data,
					       .tag = tag,
					       .src_addr = source };
	owner.written++;
	return 0;
}

static ssize_t on_error(struct fid_peer_cq *cq __attribute__((unused)),
			const struct fi_cq_err_entry *error)
{
	owner.last = *error;
	owner.written++;
	return 0;
}

static void on_done(struct fid_peer_cntr *cntr __attribute__((unused)))
{
	owner.done++;
}

static void on_failed(struct fid_peer_cntr *cntr __attribute__((unused)))
{
	owner.failed++;
}

static int get_msg(struct fid_peer_srx *srx, struct fi_peer_match_attr *attr,
		   struct fi_peer_rx_entry **entry)
{
	owner.entry = (struct fi_peer_rx_entry){ .srx = srx,
						 .addr = attr->addr,
						 .msg_size = attr->msg_size,
						 .flags = FI_MSG | FI_RECV,
						 .context = in,
						 .count = 1,
						 .iov = &owner.iov };
	*entry = &owner.entry;
	return owner.posted ? 0 : -FI_ENOENT;
}

static int queue_msg(struct fi_peer_rx_entry *entry)
{
	owner.queued = entry == &owner.entry;
	return 0;
}

static void update_addr(struct fid_peer_srx *srx,
			fi_addr_t (*get_addr)(struct fi_peer_rx_entry *))
{
	if (owner.entry.srx == srx && owner.entry.addr == FI_ADDR_UNSPEC)
		owner.entry.addr = get_addr(&owner.entry);
}

static void free_entry(struct fi_peer_rx_entry *entry)
{
	owner.freed += entry == &owner.entry;
}

/* Puts b under the owner, with an address vector that has user ids. */
static void adopt(struct rig *rig)
{
	static struct fi_ops_cq_owner cq_ops = { sizeof(cq_ops), on_write,
						 on_error };
	static struct fi_ops_cntr_owner cntr_ops = { sizeof(cntr_ops), on_done,
						     on_failed };
	static struct fi_ops_srx_owner srx_ops = { .size = sizeof(srx_ops),
						   .get_msg = get_msg,
						   .queue_msg = queue_msg,
						   .foreach_unspec_addr =
							   update_addr,
						   .free_entry = free_entry };
	struct fi_peer_cq_context cq = { sizeof(cq), &owner.cq };
	struct fi_peer_cntr_context cntr = { sizeof(cntr), &owner.cntr };
	struct fi_peer_srx_context srx = { sizeof(srx), &owner.srx };
	struct node *b = &rig->b;

	owner.cq.owner_ops = &cq_ops;
	owner.cntr.owner_ops = &cntr_ops;
	owner.srx.owner_ops = &srx_ops;
	owner.iov = (struct iovec){ in, LARGE };
	node_close_ep(b);
	MUST(!fi_close(&b->tx->fid) && !fi_close(&b->av->fid));
	MUST(!fi_av_open(b->domain,
			 &(struct fi_av_attr){ .flags = FI_AV_USER_ID }, &b->av,
			 NULL));
	MUST(!fi_cq_open(b->domain, &(struct fi_cq_attr){ .flags = FI_PEER },
			 &b->tx, &cq));
	b->rx = b->tx;
	MUST(!fi_cntr_open(b->domain,
			   &(struct fi_cntr_attr){ .flags = FI_PEER },
			   &b->counters[0], &cntr));
	MUST(!fi_srx_context(b->domain,
			     &(struct fi_rx_attr){ .op_flags = FI_PEER },
			     &owner.context, &srx));
	b->ep = node_new_ep(b, &(struct setup){});
	MUST(!fi_ep_bind(b->ep, &b->counters[0]->fid, FI_SEND | FI_RECV));
	MUST(!fi_ep_bind(b->ep, &owner.context->fid, 0));
	MUST(!fi_enable(b->ep));
	rig->a.peer = node_insert(&rig->a, b->ep);
}

static void release(struct rig *rig)
{
	MUST(fi_close(&owner.context->fid) == -FI_EBUSY);
	node_close_ep(&rig->b);
	MUST(!owner.queued || !owner.srx.peer_ops->discard_msg(&owner.entry));
	MUST(!fi_close(&owner.context->fid));
}

#define OPEN_OWNED_RIG()                                        \
	OPEN_RIG(.caps = PLAIN_CAPS | FI_PEER | FI_AV_USER_ID); \
	adopt(rig)

#define AWAIT(condition) MUST(!RETRY(rig, (condition) ? 0 : -FI_EAGAIN))

RIG_FIXTURE(peer);

TEST_F(peer, reports_and_counts_at_the_owner)
{
	OPEN_OWNED_RIG();

	b->peer = node_insert(b, a->ep);
	ASSERT_EQ(0, fi_av_set_user_id(b->av, b->peer, 77, 0));
	owner.posted = true;
	owner.full = true;
	fill(out, LARGE, 1);
	ASSERT_EQ(0, fi_senddata(a->ep, out, LARGE, NULL, 5, a->peer, NULL));
	AWAIT(owner.done == 1);
	owner.full = false;
	AWAIT(owner.written == 1);
	EXPECT_EQ(FI_MSG | FI_RECV | FI_REMOTE_CQ_DATA, owner.last.flags);
	EXPECT_EQ((void *)in, owner.last.op_context);
	EXPECT_EQ(LARGE, owner.last.len);
	EXPECT_EQ(5, owner.last.data);
	EXPECT_EQ(77, owner.last.src_addr);
	EXPECT_TRUE(holds(in, LARGE, 1));

	owner.iov.iov_len = 3;
	ASSERT_EQ(0, fi_send(a->ep, out, 8, NULL, a->peer, NULL));
	AWAIT(owner.written == 2);
	EXPECT_EQ(FI_ETRUNC, owner.last.err);
	EXPECT_EQ(5, owner.last.olen);
	EXPECT_EQ(1, owner.failed);
	EXPECT_EQ(2, owner.freed);

	ASSERT_EQ(0, fi_send(b->ep, out, 8, NULL, b->peer, out));
	AWAIT((fi_cntr_read(b->counters[0]), owner.done == 2));
	EXPECT_EQ(FI_MSG | FI_SEND, owner.last.flags);
	EXPECT_EQ(-FI_ENOSYS, fi_cq_readerr(b->tx, &owner.last, 0));
	EXPECT_EQ(-FI_ENOSYS, fi_cntr_add(b->counters[0], 1));
	release(rig);
}

TEST_F(peer, names_the_sender_of_a_queued_message_later)
{
	OPEN_OWNED_RIG();

	ASSERT_EQ(0, fi_senddata(a->ep, "early", 6, NULL, 5, a->peer, NULL));
	AWAIT(owner.queued);
	EXPECT_EQ(5, owner.entry.cq_data);
	b->peer = node_insert(b, a->ep);
	EXPECT_EQ(FI_ADDR_UNSPEC, owner.entry.addr);
	ASSERT_EQ(0, fi_av_set_user_id(b->av, b->peer, 77, 0));
	EXPECT_EQ(77, owner.entry.addr);
	owner.queued = false;
	ASSERT_EQ(0, owner.srx.peer_ops->start_msg(&owner.entry));
	AWAIT(owner.freed == 1);
	EXPECT_STREQ("early", in);

	/* This one outlasts its endpoint. */
	ASSERT_EQ(0, fi_send(a->ep, out, 1000, NULL, a->peer, NULL));
	AWAIT(owner.queued);
	release(rig);
	EXPECT_EQ(1, owner.written);
}

#else

TEST(peer_api)
{
	SKIP(return,
		   "needs the headers of libfabric 2: run tools/fetch-fabric");
}

#endif

TEST_HARNESS_MAIN
