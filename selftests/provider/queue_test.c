// SPDX-License-Identifier: GPL-2.0
/* fi_cq(3), fi_cntr(3) and fi_eq(3), short of blocking. */
#include <kselftest_harness.h>

#include "libfabric/compat.h"
#include "rig.h"

#define ANY FI_ADDR_UNSPEC

RIG_FIXTURE(queue);

static void send_tagged(struct rig *rig, const char *text, uint64_t tag)
{
	MUST(!RETRY(rig, fi_tinjectdata(rig->a.ep, text, strlen(text),
					tag + 100, rig->a.peer, tag)));
}

TEST_F(queue, fills_exactly_the_entries_of_each_format)
{
	static const size_t sizes[] = {
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	struct rig *rig = &self->rig;

	for (int i = 2 * FI_CQ_FORMAT_CONTEXT; i < 2 * (int)ARRAY_SIZE(sizes);
	     i++) {
		struct fi_cq_tagged_entry entries[3];
		const size_t size = sizes[i / 2];
		char in[2][8], *bytes = (char *)entries;

		rig_open(rig, variant->path,
			 &(struct setup){ .format = i / 2, .split = i % 2 });
		send_tagged(rig, "one", 0);
		send_tagged(rig, "two", 1);
		ASSERT_EQ(0, fi_trecv(rig->b.ep, in[1], 8, NULL, ANY, 2, 0, 0));
		send_tagged(rig, "end", 2);
		rig_next(rig, rig->b.rx);
		for (int k = 0; k < 2; k++)
			ASSERT_EQ(0, fi_trecv(rig->b.ep, in[k], 8, NULL, ANY, k,
					      0, in[k]));

		memset(entries, 0x5a, sizeof(entries));
		ASSERT_EQ(2, fi_cq_read(rig->b.rx, entries, 3));
		for (size_t k = 0; k < 2; k++) {
			const struct fi_cq_tagged_entry expected = {
				in[k],
				FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA,
				3,
				in[k],
				k + 100,
				k,
			};

			EXPECT_EQ(0, memcmp(bytes + k * size, &expected, size));
		}
		EXPECT_EQ(0x5a, bytes[2 * size]);
		rig_close(rig);
	}
}

TEST_F(queue, an_error_entry_keeps_its_place_and_says_what_was_cut)
{
	OPEN_RIG();
	struct fi_cq_tagged_entry entries[3];
	char in[3][4], text[8];
	struct fi_cq_err_entry error = { .err_data = text,
					 .err_data_size = sizeof(text) };

	EXPECT_EQ(-FI_EAGAIN, fi_cq_readerr(b->rx, &error, 0));
	send_tagged(rig, "one", 0);
	send_tagged(rig, "too long", 1);
	send_tagged(rig, "two", 2);
	rig_connect(rig);
	for (int i = 0; i < 3; i++)
		ASSERT_EQ(0, fi_trecv(b->ep, in[i], 4, NULL, ANY, i, 0, in[i]));

	EXPECT_EQ(1, fi_cq_read(b->rx, entries, 3));
	EXPECT_EQ(-FI_EAVAIL, fi_cq_read(b->rx, entries, 3));
	EXPECT_EQ(-FI_EAVAIL, fi_cq_read(b->rx, entries, 3));
	ASSERT_EQ(1, fi_cq_readerr(b->rx, &error, 0));
	EXPECT_EQ(FI_ETRUNC, error.err);
	EXPECT_EQ((void *)in[1], error.op_context);
	EXPECT_EQ(4, error.len);
	EXPECT_EQ(4, error.olen);
	EXPECT_EQ(1, error.tag);
	EXPECT_EQ(101, error.data);
	EXPECT_EQ(0, memcmp(in[1], "too ", 4));
	EXPECT_EQ((void *)text, error.err_data);
	EXPECT_EQ(strlen(text) + 1, error.err_data_size);
	ASSERT_EQ(1, fi_cq_read(b->rx, entries, 3));
	EXPECT_EQ(2, entries[0].tag);
}

TEST_F(queue, an_error_entry_that_is_used_again_gets_the_whole_text)
{
	OPEN_RIG();
	struct fi_cq_err_entry error = {};
	char in;

	ASSERT_EQ(0, fi_trecv(b->ep, &in, 1, NULL, ANY, 0, 0, NULL));
	send_tagged(rig, "too long", 0);
	ASSERT_EQ(1, RETRY(rig, fi_cq_readerr(b->rx, &error, 0)));
	EXPECT_STREQ(strerror(EMSGSIZE), error.err_data);

	ASSERT_EQ(0, fi_trecv(b->ep, &in, 1, NULL, ANY, 0, 0, &in));
	ASSERT_EQ(0, fi_cancel(&b->ep->fid, &in));
	ASSERT_EQ(1, RETRY(rig, fi_cq_readerr(b->rx, &error, 0)));
	EXPECT_STREQ(strerror(ECANCELED), error.err_data);
}

TEST_F(queue, an_error_entry_has_a_source_only_in_the_versions_with_one)
{
	const uint32_t api = fi_version() < NEWEST_API ? fi_version() :
							 NEWEST_API;
	OPEN_RIG(.api = api);
	struct {
		struct fi_cq_err_entry entry;
		fi_addr_t room;
	} error = {};
	char in;

	*err_entry_source(&error.entry) = 77;
	ASSERT_EQ(0, fi_trecv(b->ep, &in, 1, NULL, ANY, 0, 0, NULL));
	send_tagged(rig, "too long", 0);
	ASSERT_EQ(1, RETRY(rig, fi_cq_readerr(b->rx, &error.entry, 0)));
	EXPECT_EQ(api >= FI_VERSION(1, 20) ? b->peer : 77,
		  *err_entry_source(&error.entry));
}

TEST_F(queue, a_queue_that_is_not_read_holds_up_no_other)
{
	enum {
		COUNT = 5000
	};
	OPEN_RIG(.split = true);
	char in;

	for (long i = 1; i <= COUNT; i++)
		ASSERT_EQ(0, fi_send(a->ep, "x", 1, NULL, a->peer, (void *)i));
	ASSERT_EQ(0, fi_recv(a->ep, &in, 1, NULL, ANY, &in));
	ASSERT_EQ(0, fi_send(b->ep, "y", 1, NULL, b->peer, NULL));
	EXPECT_EQ(&in, rig_next(rig, a->rx).op_context);
	for (long i = 1; i <= COUNT; i++)
		ASSERT_EQ((void *)i, rig_next(rig, a->tx).op_context);
}

TEST_F(queue, counters_count_each_kind_with_or_without_a_completion)
{
	static const uint64_t at_a[COUNTERS] = {
		[SENDS] = 2, [WRITES] = 2, [READS] = 3
	};
	static const uint64_t at_b[COUNTERS] = {
		[RECVS] = 2, [WRITTEN] = 2, [READ_FROM] = 3
	};
	OPEN_RIG(.counters = true, .selective = true);
	uint64_t target = 0, one = 1, old[3], key;
	struct fid_mr *mr = node_register(b, &target, 8, ALL_RIGHTS);

	key = fi_mr_key(mr);
	rig_connect(rig);
	ASSERT_EQ(0, fi_trecv(b->ep, old, 8, NULL, ANY, 1, 0, NULL));
	ASSERT_EQ(0, fi_tsend(a->ep, &one, 8, NULL, a->peer, 1, NULL));
	ASSERT_EQ(0, fi_write(a->ep, &one, 8, NULL, a->peer, 0, key, NULL));
	ASSERT_EQ(0, fi_inject_atomic(a->ep, &one, 1, a->peer, 0, key,
				      FI_UINT64, FI_SUM));
	ASSERT_EQ(0, fi_read(a->ep, old, 8, NULL, a->peer, 0, key, NULL));
	for (int i = 1; i < 3; i++)
		ASSERT_EQ(0, fi_fetch_atomic(a->ep, &one, 1, NULL, &old[i],
					     NULL, a->peer, 0, key, FI_UINT64,
					     FI_SUM, NULL));

	for (int i = 0; i < COUNTERS; i++)
		ASSERT_EQ(0,
			  RETRY(rig,
				fi_cntr_read(a->counters[i]) < at_a[i] ||
						fi_cntr_read(b->counters[i]) <
							at_b[i] ?
					-FI_EAGAIN :
					0));
	for (int i = 0; i < COUNTERS; i++) {
		EXPECT_EQ(at_a[i], fi_cntr_read(a->counters[i]));
		EXPECT_EQ(at_b[i], fi_cntr_read(b->counters[i]));
		EXPECT_EQ(0, fi_cntr_readerr(a->counters[i]));
	}
	EXPECT_TRUE(cq_is_empty(a->tx));
	EXPECT_EQ(0, fi_close(&mr->fid));
}

TEST_F(queue, a_counter_goes_on_from_the_value_that_is_set)
{
	OPEN_RIG(.counters = true);
	struct fid_cntr *cntr = b->counters[RECVS];
	char in;

	rig_connect(rig);
	ASSERT_EQ(0, fi_cntr_add(cntr, 10));
	EXPECT_EQ(11, fi_cntr_read(cntr));
	ASSERT_EQ(0, fi_cntr_set(cntr, 0));
	ASSERT_EQ(0, fi_cntr_seterr(cntr, 5));
	ASSERT_EQ(0, fi_cntr_adderr(cntr, 1));
	rig_connect(rig);
	ASSERT_EQ(0, fi_recv(b->ep, &in, 1, NULL, ANY, &in));
	ASSERT_EQ(0, fi_cancel(&b->ep->fid, &in));
	EXPECT_EQ(1, fi_cntr_read(cntr));
	EXPECT_EQ(7, fi_cntr_readerr(cntr));
}

TEST_F(queue, an_event_queue_keeps_what_is_written)
{
	OPEN_RIG();
	struct fi_eq_attr attr = { .size = 4, .flags = FI_WRITE };
	struct fi_eq_err_entry error = {};
	struct fi_eq_entry entry = {};
	struct fid_eq *eq;
	uint32_t event;

	ASSERT_EQ(0, fi_eq_open(a->fabric, &attr, &eq, NULL));
	EXPECT_EQ(-FI_EAGAIN, fi_eq_read(eq, &event, &entry, sizeof(entry), 0));
	for (entry.data = 0; entry.data < 40; entry.data++)
		ASSERT_EQ(sizeof(entry),
			  fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0));
	EXPECT_EQ(-FI_EAGAIN, fi_eq_readerr(eq, &error, 0));
	EXPECT_EQ(-FI_ETOOSMALL, fi_eq_read(eq, &event, &entry, 1, 0));
	for (uint64_t i = 0; i < 60; i++) {
		ASSERT_EQ(sizeof(entry),
			  fi_eq_read(eq, &event, &entry, sizeof(entry),
				     i % 2 ? 0 : FI_PEEK));
		EXPECT_EQ(FI_NOTIFY, event);
		EXPECT_EQ(i / 2, entry.data);
	}
	EXPECT_EQ(0, fi_close(&eq->fid));
}

TEST_F(queue, a_poll_set_names_the_members_that_have_news)
{
	OPEN_RIG(.counters = true);
	struct fid *members[] = { &b->rx->fid, &b->counters[RECVS]->fid,
				  &b->counters[SENDS]->fid };
	struct fid_poll *set;
	void *contexts[3];
	char in;

	ASSERT_EQ(0, fi_poll_open(b->domain, &(struct fi_poll_attr){}, &set));
	for (size_t i = 0; i < ARRAY_SIZE(members); i++)
		ASSERT_EQ(0, fi_poll_add(set, members[i], 0));
	EXPECT_EQ(-FI_EINVAL, fi_poll_add(set, &a->rx->fid, 0));
	EXPECT_EQ(0, fi_poll(set, contexts, 3));

	send_tagged(rig, "x", 0);
	ASSERT_EQ(0, fi_trecv(b->ep, &in, 1, NULL, ANY, 0, 0, NULL));
	ASSERT_EQ(0, RETRY(rig, fi_cq_read(b->rx, NULL, 0)));
	ASSERT_EQ(2, fi_poll(set, contexts, 3));
	EXPECT_EQ(members[0]->context, contexts[0]);
	EXPECT_EQ(members[1]->context, contexts[1]);
	rig_next(rig, b->rx);
	EXPECT_EQ(0, fi_poll(set, contexts, 3));

	EXPECT_EQ(-FI_EBUSY, fi_close(&set->fid));
	for (size_t i = 0; i < ARRAY_SIZE(members); i++)
		EXPECT_EQ(0, fi_poll_del(set, members[i], 0));
	EXPECT_EQ(0, fi_close(&set->fid));
}

TEST_HARNESS_MAIN
