// SPDX-License-Identifier: GPL-2.0
/* Blocking reads, wait objects and wait sets. */
#include <fcntl.h>
#include <kselftest_harness.h>
#include <time.h>

#include "rig.h"

#define ANY FI_ADDR_UNSPEC
/* Long enough that the other side has gone to sleep. */
#define NAP_MS 50

RIG_FIXTURE(wait);

/* Connects too, if need be, while the other side sleeps. */
static void *send_later(void *arg)
{
	struct node *a = arg;

	usleep(NAP_MS * 1000);
	MUST(!fi_send(a->ep, "x", 1, NULL, a->peer, NULL));
	rig_next(&(struct rig){ .a = *a }, a->tx);
	return NULL;
}

static pthread_t expect_message(struct rig *rig)
{
	static char in;
	pthread_t thread;

	MUST(!fi_recv(rig->b.ep, &in, 1, NULL, ANY, NULL));
	MUST(!pthread_create(&thread, NULL, send_later, &rig->a));
	return thread;
}

static bool readable(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1,
		    timeout_ms) == 1;
}

/* Gives whether the wait object is silent once there is no more to do. */
static bool falls_silent(struct node *node, struct fid *fid, int fd)
{
	for (int i = 0; i < 100; i++) {
		fi_cq_read(node->rx, NULL, 0);
		if (!fi_trywait(node->fabric, &fid, 1) && !readable(fd, 0))
			return true;
	}
	return false;
}

TEST_F(wait, sread_wakes_for_a_message_with_each_wait_object)
{
	static const enum fi_wait_obj types[] = { FI_WAIT_UNSPEC, FI_WAIT_FD,
						  FI_WAIT_YIELD,
						  FI_WAIT_POLLFD };
	struct rig *rig = &self->rig;

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct fi_cq_tagged_entry entry;
		fi_addr_t source;

		rig_open(rig, variant->path,
			 &(struct setup){ .wait = types[i], .split = i % 2 });
		for (int round = 0; round < 2; round++) {
			const pthread_t thread = expect_message(rig);

			ASSERT_EQ(1, fi_cq_sreadfrom(rig->b.rx, &entry, 1,
						     &source, NULL, -1));
			EXPECT_EQ(rig->b.peer, source);
			pthread_join(thread, NULL);
		}
		rig_close(rig);
	}
}

TEST_F(wait, sread_sleeps_until_its_timeout)
{
	OPEN_RIG(.wait = FI_WAIT_UNSPEC);
	struct fi_cq_tagged_entry entry;
	long long start;
	clock_t used;

	rig_connect(rig);
	start = now_ms();
	used = clock();
	EXPECT_EQ(-FI_EAGAIN, fi_cq_sread(b->rx, &entry, 1, NULL, 300));
	EXPECT_LE(300, now_ms() - start);
	EXPECT_GT(CLOCKS_PER_SEC / 10, clock() - used);
}

static void *signal_later(void *cq)
{
	usleep(NAP_MS * 1000);
	MUST(!fi_cq_signal(cq));
	return NULL;
}

TEST_F(wait, a_signal_ends_one_sread_whether_before_or_during_it)
{
	OPEN_RIG(.wait = FI_WAIT_FD);
	struct fi_cq_tagged_entry entry;
	pthread_t thread;

	ASSERT_EQ(0, fi_cq_signal(b->rx));
	EXPECT_EQ(-FI_EAGAIN, fi_cq_sread(b->rx, &entry, 1, NULL, -1));
	ASSERT_EQ(0, pthread_create(&thread, NULL, signal_later, b->rx));
	EXPECT_EQ(-FI_EAGAIN, fi_cq_sread(b->rx, &entry, 1, NULL, -1));
	pthread_join(thread, NULL);

	thread = expect_message(rig);
	EXPECT_EQ(1, fi_cq_sread(b->rx, &entry, 1, NULL, -1));
	pthread_join(thread, NULL);
}

TEST_F(wait, blocking_needs_a_wait_object)
{
	OPEN_RIG(.counters = true);
	struct fi_cq_attr attr = { .wait_obj = FI_WAIT_MUTEX_COND };
	struct fi_cq_tagged_entry entry;
	struct fid_cq *cq;
	int fd;

	EXPECT_EQ(-FI_EINVAL, fi_cq_sread(a->rx, &entry, 1, NULL, 0));
	EXPECT_EQ(-FI_EINVAL, fi_cntr_wait(a->counters[SENDS], 1, 0));
	EXPECT_EQ(-FI_ENODATA, fi_control(&a->rx->fid, FI_GETWAIT, &fd));
	EXPECT_EQ(-FI_ENOSYS, fi_cq_open(a->domain, &attr, &cq, NULL));
}

TEST_F(wait, the_descriptor_is_readable_only_while_there_is_news)
{
	OPEN_RIG(.wait = FI_WAIT_FD, .split = true);
	struct fid *fid = &b->rx->fid;
	pthread_t thread;
	char in;
	int fd;

	ASSERT_EQ(0, fi_control(fid, FI_GETWAIT, &fd));
	ASSERT_TRUE(falls_silent(b, fid, fd));
	thread = expect_message(rig);
	while (cq_is_empty(b->rx))
		if (!fi_trywait(b->fabric, &fid, 1))
			ASSERT_TRUE(readable(fd, PATIENCE_MS));
	pthread_join(thread, NULL);

	/* Reading another queue must not swallow the news for this one. */
	ASSERT_EQ(0, fi_recv(b->ep, &in, 1, NULL, ANY, NULL));
	ASSERT_TRUE(falls_silent(b, fid, fd));
	send_later(a);
	rig_settle(rig);
	EXPECT_TRUE(readable(fd, 0));
	EXPECT_EQ(-FI_EAGAIN, fi_trywait(b->fabric, &fid, 1));
	rig_next(rig, b->rx);
	EXPECT_TRUE(falls_silent(b, fid, fd));
}

TEST_F(wait, a_counter_wakes_at_its_threshold_or_on_an_error)
{
	OPEN_RIG(.wait = FI_WAIT_UNSPEC, .counters = true, .selective = true,
		 .tx_flags = FI_COMPLETION);
	struct fid_cntr *cntr = b->counters[RECVS];
	pthread_t thread;
	char in;

	EXPECT_EQ(0, fi_cntr_wait(cntr, 0, 0));
	EXPECT_EQ(-FI_ETIMEDOUT, fi_cntr_wait(cntr, 1, 10));
	for (uint64_t count = 1; count <= 2; count++) {
		thread = expect_message(rig);
		EXPECT_EQ(0, fi_cntr_wait(cntr, count, -1));
		pthread_join(thread, NULL);
	}
	ASSERT_EQ(0, fi_recv(b->ep, &in, 1, NULL, ANY, &in));
	ASSERT_EQ(0, fi_cancel(&b->ep->fid, &in));
	EXPECT_EQ(-FI_EAVAIL, fi_cntr_wait(cntr, 3, -1));
	EXPECT_EQ(-FI_ETIMEDOUT, fi_cntr_wait(cntr, 3, 10));
}

TEST_F(wait, an_event_queue_has_a_descriptor_too)
{
	OPEN_RIG();
	struct fi_eq_attr attr = { .flags = FI_WRITE, .wait_obj = FI_WAIT_FD };
	struct fi_eq_entry entry = {};
	struct fid_eq *eq;
	struct fid *fid;
	uint32_t event;
	int fd;

	ASSERT_EQ(0, fi_eq_open(a->fabric, &attr, &eq, NULL));
	fid = &eq->fid;
	ASSERT_EQ(0, fi_control(fid, FI_GETWAIT, &fd));
	EXPECT_TRUE(falls_silent(a, fid, fd));
	EXPECT_EQ(-FI_EAGAIN,
		  fi_eq_sread(eq, &event, &entry, sizeof(entry), 10, 0));
	fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0);
	EXPECT_TRUE(readable(fd, 0));
	EXPECT_EQ(-FI_EAGAIN, fi_trywait(a->fabric, &fid, 1));
	EXPECT_EQ(sizeof(entry),
		  fi_eq_sread(eq, &event, &entry, sizeof(entry), -1, 0));
	EXPECT_TRUE(falls_silent(a, fid, fd));
	EXPECT_EQ(0, fi_close(fid));
}

TEST_F(wait, a_wait_set_wakes_for_any_member)
{
	OPEN_RIG();
	struct fi_wait_attr attr = { .wait_obj = FI_WAIT_FD };
	struct fi_cntr_attr cntr_attr = { .wait_obj = FI_WAIT_SET };
	struct fi_cq_attr cq_attr = { .wait_obj = FI_WAIT_SET,
				      .format = FI_CQ_FORMAT_TAGGED };
	struct fid_cntr *cntr;
	struct fid_wait *set;
	pthread_t thread;

	ASSERT_EQ(0, fi_wait_open(b->fabric, &attr, &set));
	cq_attr.wait_set = set;
	cntr_attr.wait_set = set;
	ASSERT_EQ(0, fi_cntr_open(b->domain, &cntr_attr, &cntr, NULL));
	node_close_ep(b);
	ASSERT_EQ(0, fi_cq_open(b->domain, &cq_attr, &b->rx, NULL));
	b->ep = node_new_ep(b, &(struct setup){});
	ASSERT_EQ(0, fi_enable(b->ep));
	a->peer = node_insert(a, b->ep);
	EXPECT_EQ(-FI_ETIMEDOUT, fi_wait(set, 10));

	thread = expect_message(rig);
	while (cq_is_empty(b->rx))
		ASSERT_EQ(0, fi_wait(set, PATIENCE_MS));
	pthread_join(thread, NULL);
	ASSERT_EQ(0, fi_cntr_add(cntr, 1));
	EXPECT_EQ(0, fi_wait(set, PATIENCE_MS));

	EXPECT_EQ(-FI_EBUSY, fi_close(&set->fid));
	node_close_ep(b);
	EXPECT_EQ(0, fi_close(&b->rx->fid));
	b->rx = b->tx;
	EXPECT_EQ(0, fi_close(&cntr->fid));
	EXPECT_EQ(0, fi_close(&set->fid));
}

TEST_F(wait, objects_leave_a_closed_standard_stream_closed)
{
	close(STDIN_FILENO);
	OPEN_RIG(.wait = FI_WAIT_FD, .counters = true);

	rig_connect(rig);
	EXPECT_EQ(-1, fcntl(STDIN_FILENO, F_GETFD));
}

TEST_HARNESS_MAIN
