// SPDX-License-Identifier: GPL-2.0
/*
 * Two processes under libfabric's lnx, which links the provider with shm.
 * interop_test.sh runs this under libfabric 2.6.
 */
#include <kselftest_harness.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <sched.h>

#include "common/process.h"

#define LARGE (3 << 20)
#define DATA 0x1122334455667788
#define LAST_TAG 1000

static const size_t sizes[] = { 0, 8, 200, 5000, 60000, LARGE };
static char out[LARGE], in[LARGE];

struct side {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t peer;
	int sock;
};

static void side_open(struct side *side, int sock)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_info *hints = fi_allocinfo();
	char name[2048] = {};
	size_t len = sizeof(name);

	hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = strdup("lnx");
	MUST(!fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &side->info));
	fi_freeinfo(hints);
	MUST(!fi_fabric(side->info->fabric_attr, &side->fabric, NULL));
	MUST(!fi_domain(side->fabric, side->info, &side->domain, NULL));
	MUST(!fi_av_open(side->domain, &av_attr, &side->av, NULL));
	MUST(!fi_cq_open(side->domain, &cq_attr, &side->cq, NULL));
	MUST(!fi_endpoint(side->domain, side->info, &side->ep, NULL));
	MUST(!fi_ep_bind(side->ep, &side->av->fid, 0));
	MUST(!fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(!fi_enable(side->ep));

	MUST(!fi_getname(&side->ep->fid, name, &len));
	test_send(sock, name, sizeof(name));
	MUST(test_recv(sock, name, sizeof(name)));
	MUST(fi_av_insert(side->av, name, 1, &side->peer, 0, NULL) == 1);
	side->sock = sock;
	for (size_t i = 0; i < LARGE; i++)
		out[i] = i * 7 + (i >> 10) + 1;
}

static void side_close(struct side *side)
{
	MUST(!fi_close(&side->ep->fid));
	MUST(!fi_close(&side->cq->fid));
	MUST(!fi_close(&side->av->fid));
	MUST(!fi_close(&side->domain->fid));
	MUST(!fi_close(&side->fabric->fid));
	fi_freeinfo(side->info);
}

/* The next completion, good or bad. The harness has the deadline. */
static struct fi_cq_err_entry next(struct side *side)
{
	struct fi_cq_err_entry entry = {};
	ssize_t result;

	while ((result = fi_cq_read(side->cq, &entry, 1)) == -FI_EAGAIN)
		sched_yield();
	MUST(result == 1 || fi_cq_readerr(side->cq, &entry, 0) == 1);
	return entry;
}

static void post_send(struct side *side, size_t len, uint64_t tag,
		      void *context)
{
	MUST(!fi_tsenddata(side->ep, out, len, NULL, DATA, side->peer, tag,
			   context));
}

static void post_recv(struct side *side, size_t len, uint64_t tag,
		      void *context, uint64_t flags)
{
	const struct fi_msg_tagged msg = { .msg_iov = &(struct iovec){ in,
								       len },
					   .iov_count = 1,
					   .addr = side->peer,
					   .tag = tag,
					   .context = context };

	memset(in, 0, len);
	MUST(!fi_trecvmsg(side->ep, &msg, flags | FI_COMPLETION));
}

static void await_arrival(struct side *side, uint64_t tag)
{
	do
		post_recv(side, 0, tag, NULL, FI_PEEK);
	while (next(side).err == FI_ENOMSG);
}

static bool received(struct side *side, size_t len, uint64_t tag)
{
	const struct fi_cq_err_entry entry = next(side);

	return !entry.err &&
	       entry.flags == (FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA) &&
	       entry.len == len && entry.tag == tag && entry.data == DATA &&
	       !memcmp(in, out, len);
}

static void send_each_when_told(struct side *side)
{
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		MUST(test_await(side->sock));
		post_send(side, sizes[i], i, NULL);
		MUST(!next(side).err);
	}
}

static void send_all(struct side *side)
{
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		post_send(side, sizes[i], i, NULL);
	post_send(side, 0, LAST_TAG, NULL);
	for (size_t i = 0; i <= ARRAY_SIZE(sizes); i++)
		MUST(!next(side).err);
}

static void send_and_cancel(struct side *side)
{
	struct fi_context context;

	post_send(side, LARGE, 1, &context);
	post_send(side, 0, 2, NULL);
	MUST(!next(side).err);
	MUST(!fi_cancel(&side->ep->fid, &context));
	MUST(next(side).err == FI_ECANCELED);
	post_send(side, LARGE, LAST_TAG, NULL);
	MUST(!next(side).err);
}

static void run_sender(int sock, void *arg)
{
	void (*const *send)(struct side * side) = arg;
	struct side side;

	side_open(&side, sock);
	(*send)(&side);
	test_await(sock);
	side_close(&side);
}

FIXTURE(lnx)
{
	struct test_child sender;
	struct side side;
};

FIXTURE_SETUP(lnx)
{
	unsetenv("FI_PROVIDER");
	setenv("FI_LNX_PROV_LINKS", "shm+shim", 1);
	/* Otherwise a peer on this host is left to shm. */
	setenv("FI_LNX_DISABLE_SHM", "1", 1);
}

FIXTURE_TEARDOWN(lnx)
{
	if (!__test_passed(_metadata))
		return;
	EXPECT_EQ(0, test_child_wait(&self->sender));
	side_close(&self->side);
}

#define START(send)                                         \
	void (*role)(struct side *) = send;                 \
	struct side *side = &self->side;                    \
	self->sender = test_child_start(run_sender, &role); \
	side_open(side, self->sender.sock)

TEST_F(lnx, expected_messages)
{
	START(send_each_when_told);

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		post_recv(side, LARGE, i, NULL, 0);
		test_notify(side->sock);
		EXPECT_TRUE(received(side, sizes[i], i));
	}
}

TEST_F(lnx, unexpected_messages_in_another_order)
{
	START(send_all);

	await_arrival(side, LAST_TAG);
	for (size_t i = ARRAY_SIZE(sizes); i--;) {
		post_recv(side, LARGE, i, NULL, 0);
		EXPECT_TRUE(received(side, sizes[i], i));
	}
}

TEST_F(lnx, claimed_discarded_and_truncated_messages)
{
	struct fi_cq_err_entry error;
	struct fi_context context;

	START(send_all);

	await_arrival(side, LAST_TAG);
	post_recv(side, 0, 4, &context, FI_PEEK | FI_CLAIM);
	EXPECT_EQ(sizes[4], next(side).len);
	post_recv(side, LARGE, 4, &context, FI_CLAIM);
	EXPECT_EQ(sizes[4], next(side).len);
	EXPECT_EQ(0, memcmp(in, out, sizes[4]));
	post_recv(side, 0, 5, &context, FI_PEEK | FI_DISCARD);
	EXPECT_EQ(LARGE, next(side).len);
	post_recv(side, 100, 3, NULL, 0);
	error = next(side);
	EXPECT_EQ(FI_ETRUNC, error.err);
	EXPECT_EQ(sizes[3] - 100, error.olen);
	/* The sender finishes only once it hears of the discard. */
	post_recv(side, 0, LAST_TAG, NULL, 0);
	EXPECT_TRUE(received(side, 0, LAST_TAG));
}

TEST_F(lnx, a_cancelled_send_fails_its_receive_and_no_other)
{
	/* Under lnx, shm's own fi_cancel() crashes. */
	setenv("FI_LNX_PROV_LINKS", "shim", 1);
	START(send_and_cancel);

	await_arrival(side, LAST_TAG);
	post_recv(side, LARGE, 1, NULL, 0);
	EXPECT_EQ(FI_ECANCELED, next(side).err);
	post_recv(side, LARGE, LAST_TAG, NULL, 0);
	EXPECT_TRUE(received(side, LARGE, LAST_TAG));
}

TEST_HARNESS_MAIN
