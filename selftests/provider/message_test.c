// SPDX-License-Identifier: GPL-2.0
/* fi_msg(3) and fi_tagged(3). */
#include <kselftest_harness.h>

#include "common/allocations.h"
#include "rig.h"

#define LARGE (3 << 20)
#define DATA 0x1122334455667788
#define ANY FI_ADDR_UNSPEC

static char out[LARGE], in[LARGE];

RIG_FIXTURE(message);

static ssize_t tsend_with(struct node *node, size_t len, uint64_t tag,
			  uint64_t flags)
{
	const struct fi_msg_tagged msg = {
		.msg_iov = &(struct iovec){ out, len },
		.iov_count = 1,
		.addr = node->peer,
		.tag = tag,
		.context = out,
		.data = DATA,
	};

	return fi_tsendmsg(node->ep, &msg, flags);
}

static ssize_t trecv_with(struct node *node, uint64_t tag, void *context,
			  uint64_t flags)
{
	const struct fi_msg_tagged msg = {
		.msg_iov = &(struct iovec){ in, LARGE },
		.iov_count = 1,
		.addr = ANY,
		.tag = tag,
		.context = context,
	};

	return fi_trecvmsg(node->ep, &msg, flags);
}

/* Peeks until the message with @tag has arrived at b. */
static void await_arrival(struct rig *rig, uint64_t tag)
{
	const long long end = now_ms() + PATIENCE_MS;
	struct fi_cq_tagged_entry entry;

	for (;;) {
		MUST(!trecv_with(&rig->b, tag, NULL, FI_PEEK));
		if (fi_cq_read(rig->b.rx, &entry, 1) == 1)
			return;
		MUST(rig_next_error(rig, rig->b.rx).err == FI_ENOMSG);
		MUST(now_ms() < end);
		rig_progress(rig);
	}
}

TEST_F(message, carries_every_size_posted_or_unexpected)
{
	static const size_t sizes[] = { 0, 1, 256, 4097, 65536, LARGE };
	OPEN_RIG();

	for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++) {
		const size_t len = sizes[i / 2];
		struct fi_cq_tagged_entry entry;

		fill(out, len, i);
		ASSERT_EQ(0, fi_send(a->ep, out, len, NULL, a->peer, out));
		if (i % 2)
			rig_settle(rig);
		ASSERT_EQ(0, fi_recv(b->ep, in, LARGE, NULL, ANY, in));
		entry = rig_next(rig, b->rx);
		EXPECT_EQ((void *)in, entry.op_context);
		EXPECT_EQ(FI_RECV | FI_MSG, entry.flags);
		EXPECT_EQ(len, entry.len);
		EXPECT_TRUE(holds(in, len, i));
		entry = rig_next(rig, a->tx);
		EXPECT_EQ((void *)out, entry.op_context);
		EXPECT_EQ(FI_SEND | FI_MSG, entry.flags);
	}
}

TEST_F(message, gathers_and_scatters)
{
	OPEN_RIG();
	const struct iovec from[9] = { { out, 10 }, { out + 10, 99990 } };
	const struct iovec to[] = { { in, 7 },
				    { in + 7, 0 },
				    { in + 7, 99993 } };

	fill(out, 100000, 1);
	ASSERT_EQ(0, fi_recvv(b->ep, to, NULL, 3, ANY, NULL));
	ASSERT_EQ(0, fi_sendv(a->ep, from, NULL, 2, a->peer, NULL));
	EXPECT_EQ(100000, rig_next(rig, b->rx).len);
	EXPECT_TRUE(holds(in, 100000, 1));
	rig_next(rig, a->tx);

	fill(out, 100000, 2);
	ASSERT_EQ(0, fi_trecvv(b->ep, to, NULL, 3, ANY, 5, 0, NULL));
	ASSERT_EQ(0, fi_tsendv(a->ep, from, NULL, 8, a->peer, 5, NULL));
	EXPECT_EQ(100000, rig_next(rig, b->rx).len);
	EXPECT_TRUE(holds(in, 100000, 2));
	EXPECT_EQ(-FI_EINVAL, fi_sendv(a->ep, from, NULL, 9, a->peer, NULL));
}

TEST_F(message, matches_tags_under_a_mask_and_apart_from_plain_messages)
{
	OPEN_RIG();
	const uint64_t high = 1ULL << 63;
	struct fi_cq_tagged_entry entry;

	ASSERT_EQ(0, fi_recv(b->ep, in, 1, NULL, ANY, NULL));
	ASSERT_EQ(0, fi_trecv(b->ep, in, 1, NULL, ANY, 0x10, 0xf, NULL));
	ASSERT_EQ(0, fi_trecv(b->ep, in, 1, NULL, ANY, high | 0x10, 0xf, in));
	ASSERT_EQ(0, fi_tsend(a->ep, "t", 1, NULL, a->peer, high | 0x13, NULL));
	entry = rig_next(rig, b->rx);
	EXPECT_EQ((void *)in, entry.op_context);
	EXPECT_EQ(FI_RECV | FI_TAGGED, entry.flags);
	EXPECT_EQ(high | 0x13, entry.tag);
	EXPECT_EQ(FI_SEND | FI_TAGGED, rig_next(rig, a->tx).flags);
}

TEST_F(message, directed_receive_takes_only_its_sender)
{
	OPEN_RIG();
	const fi_addr_t itself = node_insert(b, b->ep);
	char from_a = 0, from_itself = 0;

	ASSERT_EQ(0, fi_recv(b->ep, &from_itself, 1, NULL, itself, NULL));
	ASSERT_EQ(0, fi_recv(b->ep, &from_a, 1, NULL, b->peer, NULL));
	ASSERT_EQ(0, RETRY(rig, fi_inject(a->ep, "a", 1, a->peer)));
	rig_next(rig, b->rx);
	ASSERT_EQ(0, RETRY(rig, fi_inject(b->ep, "b", 1, itself)));
	rig_next(rig, b->rx);
	EXPECT_EQ('a', from_a);
	EXPECT_EQ('b', from_itself);
}

TEST_F(message, ignores_the_source_without_those_capabilities)
{
	OPEN_RIG(.caps = FI_MSG);
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;

	ASSERT_EQ(0, fi_recv(b->ep, in, 1, NULL, 12345, NULL));
	ASSERT_EQ(0, fi_send(a->ep, "x", 1, NULL, a->peer, NULL));
	ASSERT_EQ(1, RETRY(rig, fi_cq_readfrom(b->rx, &entry, 1, &source)));
	EXPECT_EQ(FI_ADDR_NOTAVAIL, source);
}

TEST_F(message, carries_remote_data)
{
	OPEN_RIG(.selective = true);
	const struct fi_msg any = { .addr = ANY };

	rig_connect(rig);
	ASSERT_EQ(0, fi_senddata(a->ep, NULL, 0, NULL, DATA, a->peer, NULL));
	ASSERT_EQ(0, RETRY(rig, fi_injectdata(a->ep, NULL, 0, DATA, a->peer)));
	ASSERT_EQ(0, fi_tsenddata(a->ep, out, 1, NULL, DATA, a->peer, 1, NULL));
	ASSERT_EQ(0,
		  RETRY(rig, fi_tinjectdata(a->ep, out, 1, DATA, a->peer, 1)));
	ASSERT_EQ(0, tsend_with(a, LARGE, 1, FI_REMOTE_CQ_DATA));
	ASSERT_EQ(0, tsend_with(a, 1, 1, 0));

	for (int i = 0; i < 5; i++) {
		struct fi_cq_tagged_entry entry;

		ASSERT_EQ(0, i < 2 ? fi_recvmsg(b->ep, &any, FI_COMPLETION) :
				     trecv_with(b, 1, NULL, FI_COMPLETION));
		entry = rig_next(rig, b->rx);
		EXPECT_TRUE(entry.flags & FI_REMOTE_CQ_DATA);
		EXPECT_EQ(DATA, entry.data);
	}
	ASSERT_EQ(0, trecv_with(b, 1, NULL, FI_COMPLETION));
	EXPECT_FALSE(rig_next(rig, b->rx).flags & FI_REMOTE_CQ_DATA);
}

TEST_F(message, inject_frees_the_buffer_at_once)
{
	static const uint64_t levels[] = { 0, FI_DELIVERY_COMPLETE };
	OPEN_RIG();
	const size_t most = a->info->tx_attr->inject_size;

	fill(out, most, 9);
	ASSERT_EQ(0, RETRY(rig, fi_tinject(a->ep, out, most, a->peer, 9)));
	for (size_t i = 0; i < ARRAY_SIZE(levels); i++) {
		fill(out, most, i);
		ASSERT_EQ(0, RETRY(rig, tsend_with(a, most, i,
						   FI_INJECT | levels[i])));
		memset(out, 0, most);
		ASSERT_EQ(0, trecv_with(b, i, NULL, 0));
		rig_next(rig, b->rx);
		EXPECT_TRUE(holds(in, most, i));
		EXPECT_EQ((void *)out, rig_next(rig, a->tx).op_context);
	}
	ASSERT_EQ(0, trecv_with(b, 9, NULL, 0));
	rig_next(rig, b->rx);
	EXPECT_TRUE(holds(in, most, 9));
	EXPECT_TRUE(cq_is_empty(a->tx));
	EXPECT_EQ(-FI_EMSGSIZE, fi_inject(a->ep, out, most + 1, a->peer));
}

TEST_F(message, completes_at_the_level_asked_for)
{
	static const uint64_t levels[] = { FI_TRANSMIT_COMPLETE,
					   FI_DELIVERY_COMPLETE };
	OPEN_RIG();
	struct rig a_alone = { .a = *a };

	rig_connect(rig);
	ASSERT_EQ(0, tsend_with(a, 8, 9, FI_INJECT_COMPLETE));
	rig_next(&a_alone, a->tx);

	for (size_t i = 0; i < ARRAY_SIZE(levels); i++) {
		fill(out, 8, i);
		ASSERT_EQ(0, trecv_with(b, i, NULL, 0));
		ASSERT_EQ(0, tsend_with(a, 8, i, levels[i]));
		rig_settle(&a_alone);
		EXPECT_TRUE(cq_is_empty(a->tx));
		rig_next(rig, a->tx);
		EXPECT_TRUE(holds(in, 8, i));
	}
	EXPECT_EQ(-FI_EBADFLAGS, tsend_with(a, 8, 0, FI_COMMIT_COMPLETE));
}

TEST_F(message, a_fence_waits_for_a_send_that_waits_for_its_match)
{
	OPEN_RIG(.tx_flags = FI_MATCH_COMPLETE);
	uint64_t word = 0, one = 1;
	struct fid_mr *mr = node_register(b, &word, 8, FI_REMOTE_WRITE);
	const struct fi_msg_rma write = {
		.msg_iov = &(struct iovec){ &one, 8 },
		.iov_count = 1,
		.addr = a->peer,
		.rma_iov = &(struct fi_rma_iov){ 0, 8, fi_mr_key(mr) },
		.rma_iov_count = 1,
		.context = &one,
	};

	ASSERT_EQ(0, fi_tsend(a->ep, out, 8, NULL, a->peer, 1, in));
	ASSERT_EQ(0, fi_writemsg(a->ep, &write, FI_FENCE | FI_MATCH_COMPLETE));
	ASSERT_EQ(0, tsend_with(a, 8, 2, FI_FENCE));
	await_arrival(rig, 1);
	rig_settle(rig);
	EXPECT_TRUE(cq_is_empty(a->tx));
	EXPECT_EQ(0, word);

	ASSERT_EQ(0, trecv_with(b, 1, NULL, 0));
	EXPECT_EQ((void *)in, rig_next(rig, a->tx).op_context);
	EXPECT_EQ((void *)&one, rig_next(rig, a->tx).op_context);
	EXPECT_EQ((void *)out, rig_next(rig, a->tx).op_context);
	EXPECT_EQ(1, word);
	EXPECT_EQ(0, fi_close(&mr->fid));
}

TEST_F(message, a_peek_that_finds_nothing_has_no_error_data)
{
	OPEN_RIG();
	char text[8] = "kept";
	struct fi_cq_err_entry error = { .err_data = text,
					 .err_data_size = sizeof(text) };

	ASSERT_EQ(0, trecv_with(b, 1, NULL, FI_PEEK));
	ASSERT_EQ(1, fi_cq_readerr(b->rx, &error, 0));
	EXPECT_EQ(0, error.err_data_size);
	EXPECT_STREQ("kept", text);
	EXPECT_STREQ(strerror(ENOMSG), fi_cq_strerror(b->rx, error.prov_errno,
						      error.err_data, NULL, 0));
}

/* MPICH's MPI_Dist_graph_create() goes wrong otherwise. */
TEST_F(message, a_peek_leaves_progress_to_the_queue)
{
	OPEN_RIG();
	struct rig a_alone = { .a = *a };

	rig_connect(rig);
	ASSERT_EQ(0, tsend_with(a, 8, 1, 0));
	rig_next(&a_alone, a->tx);
	ASSERT_EQ(0, trecv_with(b, 1, NULL, FI_PEEK));
	EXPECT_EQ(FI_ENOMSG, rig_next_error(rig, b->rx).err);
	await_arrival(rig, 1);
}

TEST_F(message, takes_the_default_level_from_the_endpoint)
{
	OPEN_RIG(.tx_flags = FI_DELIVERY_COMPLETE);

	rig_connect(rig);
	ASSERT_EQ(0, fi_send(a->ep, "x", 1, NULL, a->peer, NULL));
	rig_settle(&(struct rig){ .a = *a });
	EXPECT_TRUE(cq_is_empty(a->tx));
	rig_next(rig, a->tx);
}

TEST_F(message, selective_completion_reports_the_chosen_and_the_failed)
{
	OPEN_RIG(.selective = true);
	char small;

	ASSERT_EQ(0, trecv_with(b, 1, NULL, 0));
	ASSERT_EQ(0, fi_trecv(b->ep, &small, 1, NULL, ANY, 2, 0, &small));
	ASSERT_EQ(0, trecv_with(b, 3, in, FI_COMPLETION));
	ASSERT_EQ(0, tsend_with(a, 8, 1, 0));
	ASSERT_EQ(0, tsend_with(a, 8, 2, 0));
	ASSERT_EQ(0, tsend_with(a, 8, 3, FI_COMPLETION));
	EXPECT_EQ(&small, rig_next_error(rig, b->rx).op_context);
	EXPECT_EQ(3, rig_next(rig, b->rx).tag);
	rig_next(rig, a->tx);
	EXPECT_TRUE(cq_is_empty(a->tx) && cq_is_empty(b->rx));
}

TEST_F(message, peek_describes_and_leaves_the_message)
{
	OPEN_RIG();
	struct fi_cq_tagged_entry entry;
	struct fi_cq_err_entry error;
	struct fi_context context;
	fi_addr_t source;

	ASSERT_EQ(0, trecv_with(b, 7, &context, FI_PEEK));
	error = rig_next_error(rig, b->rx);
	EXPECT_EQ(FI_ENOMSG, error.err);
	EXPECT_EQ(&context, error.op_context);

	ASSERT_EQ(0, tsend_with(a, LARGE, 7, FI_REMOTE_CQ_DATA));
	await_arrival(rig, 7);
	ASSERT_EQ(0, trecv_with(b, 7, &context, FI_PEEK));
	ASSERT_EQ(1, fi_cq_readfrom(b->rx, &entry, 1, &source));
	EXPECT_EQ(FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, entry.flags);
	EXPECT_EQ(LARGE, entry.len);
	EXPECT_EQ(NULL, entry.buf);
	EXPECT_EQ(DATA, entry.data);
	EXPECT_EQ(7, entry.tag);
	EXPECT_EQ(b->peer, source);
}

TEST_F(message, claim_reserves_a_message_for_one_receive)
{
	OPEN_RIG();
	struct fi_cq_tagged_entry entry;
	struct fi_context context;

	fill(out, LARGE, 1);
	ASSERT_EQ(0, tsend_with(a, LARGE, 7, 0));
	await_arrival(rig, 7);
	EXPECT_EQ(-FI_EINVAL, trecv_with(b, 7, NULL, FI_PEEK | FI_CLAIM));
	ASSERT_EQ(0, trecv_with(b, 7, &context, FI_PEEK | FI_CLAIM));
	EXPECT_EQ(LARGE, rig_next(rig, b->rx).len);
	ASSERT_EQ(0, trecv_with(b, 7, NULL, FI_PEEK));
	EXPECT_EQ(FI_ENOMSG, rig_next_error(rig, b->rx).err);

	ASSERT_EQ(0, trecv_with(b, 0, &context, FI_CLAIM));
	entry = rig_next(rig, b->rx);
	EXPECT_EQ(&context, entry.op_context);
	EXPECT_EQ(FI_RECV | FI_TAGGED, entry.flags);
	EXPECT_EQ(7, entry.tag);
	EXPECT_TRUE(holds(in, LARGE, 1));
	EXPECT_EQ(-FI_EINVAL, trecv_with(b, 0, &context, FI_CLAIM));
}

TEST_F(message, discard_drops_a_peeked_or_claimed_message)
{
	OPEN_RIG();
	struct fi_cq_tagged_entry entry;
	struct fi_context context;
	fi_addr_t source;

	ASSERT_EQ(0, tsend_with(a, LARGE, 1, 0));
	ASSERT_EQ(0, tsend_with(a, 8, 2, FI_REMOTE_CQ_DATA));
	await_arrival(rig, 2);
	EXPECT_EQ(-FI_EBADFLAGS, trecv_with(b, 1, &context, FI_DISCARD));
	ASSERT_EQ(0, trecv_with(b, 1, &context, FI_PEEK | FI_DISCARD));
	EXPECT_EQ(LARGE, rig_next(rig, b->rx).len);
	ASSERT_EQ(0, trecv_with(b, 2, &context, FI_PEEK | FI_CLAIM));
	rig_next(rig, b->rx);
	ASSERT_EQ(0, trecv_with(b, 0, &context, FI_CLAIM | FI_DISCARD));
	ASSERT_EQ(1, fi_cq_readfrom(b->rx, &entry, 1, &source));
	EXPECT_EQ(&context, entry.op_context);
	EXPECT_EQ(FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, entry.flags);
	EXPECT_EQ(8, entry.len);
	EXPECT_EQ(2, entry.tag);
	EXPECT_EQ(DATA, entry.data);
	EXPECT_EQ(b->peer, source);

	for (uint64_t tag = 1; tag <= 2; tag++) {
		rig_next(rig, a->tx);
		ASSERT_EQ(0, trecv_with(b, tag, NULL, FI_PEEK));
		EXPECT_EQ(FI_ENOMSG, rig_next_error(rig, b->rx).err);
	}
}

TEST_F(message, cancel_hands_a_receive_or_a_send_back)
{
	OPEN_RIG();
	struct fi_cq_err_entry error;

	ASSERT_EQ(0, trecv_with(b, 1, in, 0));
	EXPECT_EQ(0, fi_cancel(&b->ep->fid, in));
	error = rig_next_error(rig, b->rx);
	EXPECT_EQ(FI_ECANCELED, error.err);
	EXPECT_EQ((void *)in, error.op_context);
	EXPECT_EQ(FI_RECV | FI_TAGGED, error.flags);
	EXPECT_EQ(0, fi_cancel(&b->ep->fid, in));

	ASSERT_EQ(0, tsend_with(a, LARGE, 1, 0));
	await_arrival(rig, 1);
	EXPECT_EQ(0, fi_cancel(&a->ep->fid, out));
	EXPECT_EQ(FI_ECANCELED, rig_next_error(rig, a->tx).err);
	EXPECT_TRUE(cq_is_empty(b->rx));
}

TEST_F(message, multi_receive_packs_messages_until_little_is_left)
{
	OPEN_RIG();
	const struct fi_msg msg = { .msg_iov = &(struct iovec){ in, 4096 },
				    .iov_count = 1,
				    .addr = ANY,
				    .context = in };
	const size_t len = 1000;
	struct fi_cq_tagged_entry entry;

	ASSERT_EQ(0, fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT,
			       FI_OPT_MIN_MULTI_RECV, &len, sizeof(len)));
	ASSERT_EQ(0, fi_recvmsg(b->ep, &msg, FI_MULTI_RECV));
	for (size_t i = 0; i < 4; i++) {
		fill(out, len, i);
		ASSERT_EQ(0, fi_send(a->ep, out, len, NULL, a->peer, NULL));
		rig_next(rig, a->tx);
		entry = rig_next(rig, b->rx);
		EXPECT_EQ(FI_RECV | FI_MSG, entry.flags);
		EXPECT_EQ(in + i * len, entry.buf);
		EXPECT_TRUE(holds(entry.buf, entry.len, i));
	}
	entry = rig_next(rig, b->rx);
	EXPECT_EQ(FI_MULTI_RECV, entry.flags);
	EXPECT_EQ((void *)in, entry.op_context);
}

/* Under AddressSanitizer, libshim's pools allocate each object afresh. */
#ifndef __SANITIZE_ADDRESS__
TEST_F(message, a_steady_exchange_allocates_nothing)
{
	OPEN_RIG();
	unsigned long before = 0;

	for (int i = 0; i < 1000; i++) {
		if (i == 100)
			before = test_allocation_count();
		ASSERT_EQ(0, trecv_with(b, i, NULL, 0));
		ASSERT_EQ(0, tsend_with(a, i % 2 ? 8 : 4096, i, 0));
		rig_next(rig, b->rx);
		rig_next(rig, a->tx);
	}
	EXPECT_EQ(before, test_allocation_count());
}
#endif

TEST_F(message, retrying_is_enough_while_sends_to_another_peer_succeed)
{
	OPEN_RIG();
	const fi_addr_t other = node_insert(a, a->ep);
	const long long end = now_ms() + PATIENCE_MS;
	ssize_t result;

	/* Nothing here reads a's queue, and connecting needs its progress. */
	while ((result = fi_inject(a->ep, "", 1, a->peer)) == -FI_EAGAIN) {
		ASSERT_LT(now_ms(), end);
		ASSERT_EQ(0, fi_send(a->ep, "", 1, NULL, other, NULL));
		fi_cq_read(b->rx, NULL, 0);
		usleep(1000);
	}
	EXPECT_EQ(0, result);
}

TEST_HARNESS_MAIN
