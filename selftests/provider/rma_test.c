// SPDX-License-Identifier: GPL-2.0
/* fi_rma(3) and fi_mr(3). */
#include <kselftest_harness.h>

#include "rig.h"

#define LARGE (2 << 20)

static char local[LARGE], remote[LARGE];

RIG_FIXTURE(rma);

/* Gives the error that a write of one byte completes with, or 0. */
static int write_error(struct rig *rig, fi_addr_t peer, uint64_t offset,
		       uint64_t key)
{
	struct fi_cq_tagged_entry entry;

	MUST(!fi_write(rig->a.ep, "w", 1, NULL, peer, offset, key, NULL));
	if (RETRY(rig, fi_cq_read(rig->a.tx, &entry, 1)) == 1)
		return 0;
	return rig_next_error(rig, rig->a.tx).err;
}

TEST_F(rma, writes_and_reads_in_each_mode_of_registration)
{
	static const int modes[] = { 0, FI_MR_SCALABLE, FI_MR_BASIC,
				     FI_MR_VIRT_ADDR, FI_MR_PROV_KEY };
	static const size_t sizes[] = { 0, 1, 5000, LARGE - 8 };
	struct rig *rig = &self->rig;
	struct node *a = &rig->a;

	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		const int mode = modes[i] == FI_MR_BASIC ? ~0 : modes[i];
		const uint64_t at =
			8 + (mode & FI_MR_VIRT_ADDR ? (uintptr_t)remote : 0);
		struct fid_mr *mr;

		rig_open(rig, variant->path,
			 &(struct setup){ .mr_mode = modes[i] });
		ASSERT_EQ(0, fi_mr_reg(rig->b.domain, remote, LARGE, ALL_RIGHTS,
				       0, 42, 0, &mr, NULL));
		EXPECT_EQ(!(mode & FI_MR_PROV_KEY), fi_mr_key(mr) == 42);
		for (size_t k = 0; k < ARRAY_SIZE(sizes); k++) {
			const size_t len = sizes[k];

			fill(local, len, i + k);
			ASSERT_EQ(0, fi_write(a->ep, local, len, NULL, a->peer,
					      at, fi_mr_key(mr), NULL));
			EXPECT_EQ(FI_RMA | FI_WRITE,
				  rig_next(rig, a->tx).flags);
			EXPECT_TRUE(holds(remote + 8, len, i + k));
			memset(local, 0, len);
			ASSERT_EQ(0, fi_read(a->ep, local, len, NULL, a->peer,
					     at, fi_mr_key(mr), NULL));
			EXPECT_EQ(FI_RMA | FI_READ, rig_next(rig, a->tx).flags);
			EXPECT_TRUE(holds(local, len, i + k));
		}
		EXPECT_TRUE(cq_is_empty(rig->b.rx));
		EXPECT_EQ(0, fi_close(&mr->fid));
		rig_close(rig);
	}
}

TEST_F(rma, takes_vectors_and_one_remote_segment)
{
	OPEN_RIG();
	struct fid_mr *mr = node_register(b, remote, LARGE, ALL_RIGHTS);
	const struct iovec iov[] = { { local, 3 }, { local + 3, 69997 } };
	struct fi_rma_iov there[2] = { { 0, 70000, fi_mr_key(mr) } };
	struct fi_msg_rma msg = { iov, NULL, 2, a->peer, there, 1, local, 0 };

	fill(local, 70000, 1);
	ASSERT_EQ(0, fi_writemsg(a->ep, &msg, FI_DELIVERY_COMPLETE));
	EXPECT_EQ((void *)local, rig_next(rig, a->tx).op_context);
	EXPECT_TRUE(holds(remote, 70000, 1));
	fill(remote, 70000, 2);
	ASSERT_EQ(0, fi_readmsg(a->ep, &msg, 0));
	rig_next(rig, a->tx);
	EXPECT_TRUE(holds(local, 70000, 2));

	there[0].len--;
	EXPECT_EQ(-FI_EINVAL, fi_writemsg(a->ep, &msg, 0));
	there[0].len++;
	msg.rma_iov_count = 2;
	EXPECT_EQ(-FI_EINVAL, fi_writemsg(a->ep, &msg, 0));
	EXPECT_EQ(0, fi_close(&mr->fid));
}

TEST_F(rma, a_write_with_data_completes_at_the_target)
{
	OPEN_RIG(.split = true);
	struct fid_mr *mr = node_register(b, remote, LARGE, FI_REMOTE_WRITE);
	const uint64_t key = fi_mr_key(mr);
	struct fi_cq_tagged_entry entry;

	fill(local, LARGE, 1);
	ASSERT_EQ(0, fi_writedata(a->ep, local, LARGE, NULL, 7, a->peer, 0, key,
				  NULL));
	entry = rig_next(rig, b->rx);
	EXPECT_EQ(FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, entry.flags);
	EXPECT_EQ(NULL, entry.op_context);
	EXPECT_EQ(7, entry.data);
	EXPECT_TRUE(holds(remote, LARGE, 1));
	rig_next(rig, a->tx);

	fill(local, 100, 2);
	ASSERT_EQ(0, RETRY(rig, fi_inject_write(a->ep, local, 100, a->peer, 100,
						key)));
	ASSERT_EQ(0, RETRY(rig, fi_inject_writedata(a->ep, local, 100, 8,
						    a->peer, 0, key)));
	memset(local, 0, 100);
	EXPECT_EQ(8, rig_next(rig, b->rx).data);
	rig_settle(rig);
	EXPECT_TRUE(holds(remote, 100, 2) && holds(remote + 100, 100, 2));
	EXPECT_TRUE(cq_is_empty(a->tx));
	EXPECT_EQ(0, fi_close(&mr->fid));
}

TEST_F(rma, checks_key_rights_and_range)
{
	OPEN_RIG();
	struct fid_mr *readable = node_register(b, remote, 8, FI_REMOTE_READ);
	struct fid_mr *private = node_register(b, remote, 8, FI_RECV);
	struct fid_mr *mr = node_register(b, remote, 8, FI_REMOTE_WRITE);
	const uint64_t key = fi_mr_key(mr);

	EXPECT_EQ(FI_EACCES, write_error(rig, a->peer, 0, fi_mr_key(readable)));
	EXPECT_EQ(FI_ENOKEY, write_error(rig, a->peer, 0, fi_mr_key(private)));
	EXPECT_EQ(FI_EACCES, write_error(rig, a->peer, 8, key));
	EXPECT_EQ(0, write_error(rig, a->peer, 7, key));
	EXPECT_EQ(0, fi_close(&mr->fid));
	EXPECT_EQ(FI_ENOKEY, write_error(rig, a->peer, 0, key));
	EXPECT_EQ(0, memcmp(remote, "\0\0\0\0\0\0\0w\0", 9));
	EXPECT_EQ(0, fi_close(&readable->fid));
	EXPECT_EQ(0, fi_close(&private->fid));
}

TEST_F(rma, a_region_is_on_every_endpoint_that_permits_it)
{
	OPEN_RIG();
	struct fid_mr *mr = node_register(b, remote, 8, ALL_RIGHTS);
	struct fid_ep *later = node_new_ep(b, &(struct setup){}), *closed;

	b->info->caps &= ~(FI_REMOTE_READ | FI_REMOTE_WRITE);
	b->info->rx_attr->caps = 0;
	closed = node_new_ep(b, &(struct setup){});
	ASSERT_EQ(0, fi_enable(later));
	ASSERT_EQ(0, fi_enable(closed));
	EXPECT_EQ(0, fi_mr_bind(mr, &later->fid, 0));
	EXPECT_EQ(0, fi_mr_enable(mr));
	node_close_ep(b);

	EXPECT_EQ(0, write_error(rig, node_insert(a, later), 0, fi_mr_key(mr)));
	EXPECT_EQ(FI_ENOKEY,
		  write_error(rig, node_insert(a, closed), 0, fi_mr_key(mr)));
	EXPECT_EQ(0, fi_close(&later->fid));
	EXPECT_EQ(0, fi_close(&closed->fid));
	EXPECT_EQ(0, fi_close(&mr->fid));
}

static int try_register(struct node *node, uint64_t rights, uint64_t offset,
			uint64_t key, uint64_t flags)
{
	struct fid_mr *mr;
	int err = fi_mr_reg(node->domain, remote, 8, rights, offset, key, flags,
			    &mr, NULL);

	return err ?: fi_close(&mr->fid);
}

TEST_F(rma, refuses_bad_registrations)
{
	OPEN_RIG();
	struct fid_mr *mr = node_register(b, remote, 8, ALL_RIGHTS), *other;
	const struct iovec iov[] = { { remote, 1 }, { local, 1 } };
	const uint64_t key = fi_mr_key(mr);

	EXPECT_EQ(-FI_ENOKEY, try_register(b, FI_REMOTE_READ, 0, key, 0));
	EXPECT_EQ(0, try_register(b, FI_SEND, 0, key, 0));
	EXPECT_EQ(-FI_EINVAL, try_register(b, FI_SEND, 1, 0, 0));
	EXPECT_EQ(-FI_EBADFLAGS, try_register(b, FI_SEND, 0, 0, FI_RMA_PMEM));
	EXPECT_EQ(-FI_EINVAL, fi_mr_regv(b->domain, iov, 2, FI_SEND, 0, 0, 0,
					 &other, NULL));
	EXPECT_EQ(0, fi_close(&mr->fid));
	EXPECT_EQ(0, try_register(b, FI_REMOTE_READ, 0, key, 0));
}

TEST_F(rma, a_raw_key_maps_to_one_that_works)
{
	OPEN_RIG(.mr_mode = FI_MR_BASIC);
	struct fid_mr *mr = node_register(b, remote, 8, ALL_RIGHTS);
	uint64_t base, key;
	uint8_t raw[16];
	size_t size = 0;

	EXPECT_EQ(-FI_ETOOSMALL, fi_mr_raw_attr(mr, &base, raw, &size, 0));
	ASSERT_EQ(0, fi_mr_raw_attr(mr, &base, raw, &size, 0));
	ASSERT_EQ(0, fi_mr_map_raw(a->domain, base, raw, size, &key, 0));
	EXPECT_EQ(0, write_error(rig, a->peer, base, key));
	EXPECT_EQ(0, fi_mr_unmap_key(a->domain, key));
	EXPECT_EQ(0, fi_close(&mr->fid));
}

TEST_F(rma, registration_reports_to_an_event_queue_if_asked)
{
	OPEN_RIG();
	struct fi_eq_entry entry;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_mr *mr;
	uint32_t event;

	ASSERT_EQ(0, fi_domain(a->fabric, a->info, &domain, NULL));
	ASSERT_EQ(0, fi_eq_open(a->fabric, &(struct fi_eq_attr){}, &eq, NULL));
	ASSERT_EQ(0, fi_domain_bind(domain, &eq->fid, FI_REG_MR));
	ASSERT_EQ(0, fi_mr_reg(domain, local, 8, FI_SEND, 0, 0, 0, &mr, local));
	ASSERT_EQ(sizeof(entry),
		  fi_eq_read(eq, &event, &entry, sizeof(entry), 0));
	EXPECT_EQ(FI_MR_COMPLETE, event);
	EXPECT_EQ(&mr->fid, entry.fid);
	EXPECT_EQ((void *)local, entry.context);

	EXPECT_EQ(-FI_EBUSY, fi_close(&domain->fid));
	EXPECT_EQ(0, fi_close(&mr->fid));
	EXPECT_EQ(0, fi_close(&domain->fid));
	EXPECT_EQ(0, fi_close(&eq->fid));
}

TEST_HARNESS_MAIN
