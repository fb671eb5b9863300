// SPDX-License-Identifier: GPL-2.0
/*
 * FI_THREAD_SAFE and FI_PROGRESS_AUTO. tsan_test.sh runs this under
 * ThreadSanitizer too.
 */
#include <kselftest_harness.h>
#include <sched.h>
#include <stdatomic.h>

#include "rig.h"

#define THREADS 4
#define ROUNDS 100
#define LARGEST 100000

struct worker {
	pthread_t thread;
	struct rig *rig;
	int number;
	uint64_t key;
	char out[LARGEST];
	char in[LARGEST];
};

static struct worker workers[THREADS];

RIG_FIXTURE(threads);

static void start_all(struct rig *rig, void *(*run)(void *))
{
	for (int i = 0; i < THREADS; i++) {
		workers[i].rig = rig;
		workers[i].number = i;
		MUST(!pthread_create(&workers[i].thread, NULL, run,
				     &workers[i]));
	}
}

static void join_all(void)
{
	for (int i = 0; i < THREADS; i++)
		pthread_join(workers[i].thread, NULL);
}

/* Any thread may read any completion, and ticks it off for its owner. */
static void await_all(struct rig *rig, atomic_int *pending)
{
	struct fid_cq *cqs[] = { rig->a.tx, rig->b.rx };

	while (*pending) {
		for (size_t i = 0; i < ARRAY_SIZE(cqs); i++) {
			struct fi_cq_tagged_entry entries[4];
			ssize_t count = fi_cq_read(cqs[i], entries, 4);

			MUST(count > 0 || count == -FI_EAGAIN);
			while (count-- > 0)
				--*(atomic_int *)entries[count].op_context;
		}
		sched_yield();
	}
}

static void *do_everything(void *arg)
{
	struct worker *worker = arg;
	struct node *a = &worker->rig->a, *b = &worker->rig->b;
	const uint64_t one = 1;
	atomic_int pending;

	for (int round = 0; round < ROUNDS; round++) {
		const size_t len = round % 10 ? round * 5 : LARGEST;
		struct fid_mr *mr = node_register(b, worker->in, LARGEST,
						  ALL_RIGHTS);
		fi_addr_t peer = node_insert(a, b->ep);

		fill(worker->out, len, worker->number + round);
		pending = 3;
		MUST(!fi_trecv(b->ep, worker->in, len, NULL, b->peer,
			       worker->number, 0, &pending));
		MUST(!fi_tsend(a->ep, worker->out, len, NULL, peer,
			       worker->number, &pending));
		MUST(!fi_atomic(a->ep, &one, 1, NULL, peer, 0, worker->key,
				FI_UINT64, FI_SUM, &pending));
		await_all(worker->rig, &pending);

		memset(worker->out, 0, len);
		pending = 1;
		MUST(!fi_read(a->ep, worker->out, len, NULL, peer, 0,
			      fi_mr_key(mr), &pending));
		await_all(worker->rig, &pending);
		MUST(holds(worker->out, len, worker->number + round));
		MUST(fi_cntr_read(a->counters[READS]) > (uint64_t)round);
		MUST(!fi_av_remove(a->av, &peer, 1, 0));
		MUST(!fi_close(&mr->fid));
	}
	return NULL;
}

static void share_everything(struct __test_metadata *_metadata, struct rig *rig)
{
	struct node *b = &rig->b;
	uint64_t total = 0;
	struct fid_mr *mr = node_register(b, &total, 8, ALL_RIGHTS);

	for (int i = 0; i < THREADS; i++)
		workers[i].key = fi_mr_key(mr);
	start_all(rig, do_everything);
	join_all();
	EXPECT_EQ(THREADS * ROUNDS, total);
	EXPECT_EQ(THREADS * ROUNDS, fi_cntr_read(b->counters[RECVS]));
	EXPECT_EQ(0, fi_close(&mr->fid));
}

TEST_F(threads, share_endpoints_queues_addresses_and_regions)
{
	OPEN_RIG(.threading = FI_THREAD_SAFE, .counters = true);
	share_everything(_metadata, rig);
}

TEST_F(threads, share_them_with_progress_threads_too)
{
	OPEN_RIG(.threading = FI_THREAD_SAFE, .counters = true,
		 .progress = FI_PROGRESS_AUTO);
	share_everything(_metadata, rig);
}

/* Half of them sleep on the queue, and half on the counter. */
static void *sleep_for_messages(void *arg)
{
	const struct worker *worker = arg;
	struct node *b = &worker->rig->b;
	struct fi_cq_tagged_entry entry;

	for (int i = 0; i < ROUNDS; i++) {
		if (worker->number % 2)
			MUST(fi_cq_sread(b->rx, &entry, 1, NULL, -1) == 1);
		else
			MUST(!fi_cntr_wait(b->counters[RECVS],
					   2 * i + 1 + worker->number / 2, -1));
	}
	return NULL;
}

static void feed_sleepers(struct __test_metadata *_metadata, struct rig *rig)
{
	struct node *a = &rig->a, *b = &rig->b;

	start_all(rig, sleep_for_messages);
	for (int i = 0; i < ROUNDS * THREADS / 2; i++) {
		/* In odd rounds it is the receive call that completes it. */
		if (i % 2 == 0)
			ASSERT_EQ(0, fi_recv(b->ep, NULL, 0, NULL, b->peer, 0));
		ASSERT_EQ(0, RETRY(rig, fi_inject(a->ep, NULL, 0, a->peer)));
		if (i % 3)
			rig_progress(rig);
		usleep(i % 5 * 100);
		if (i % 2)
			ASSERT_EQ(0, fi_recv(b->ep, NULL, 0, NULL, b->peer, 0));
	}
	join_all();
	EXPECT_TRUE(cq_is_empty(b->rx));
}

TEST_F(threads, sleepers_wake_for_what_another_thread_picked_up)
{
	OPEN_RIG(.threading = FI_THREAD_SAFE, .counters = true, .split = true,
		 .wait = FI_WAIT_UNSPEC);
	feed_sleepers(_metadata, rig);
}

TEST_F(threads, sleepers_wake_for_what_a_progress_thread_picked_up)
{
	OPEN_RIG(.threading = FI_THREAD_SAFE, .counters = true, .split = true,
		 .wait = FI_WAIT_UNSPEC, .progress = FI_PROGRESS_AUTO);
	feed_sleepers(_metadata, rig);
}

TEST_F(threads, manual_progress_starts_none)
{
	const int before = test_thread_count(0);

	OPEN_RIG();
	rig_connect(rig);
	EXPECT_EQ(before, test_thread_count(0));
}

TEST_F(threads, automatic_progress_serves_a_passive_target)
{
	OPEN_RIG(.counters = true, .wait = FI_WAIT_FD,
		 .progress = FI_PROGRESS_AUTO);
	static char target[LARGEST], out[LARGEST], in[LARGEST];
	struct fid_mr *mr = node_register(b, target, LARGEST, ALL_RIGHTS);
	struct fi_cq_tagged_entry entry;

	ASSERT_EQ(FI_PROGRESS_AUTO, b->info->domain_attr->data_progress);
	ASSERT_EQ(FI_PROGRESS_AUTO, b->info->domain_attr->control_progress);
	fill(out, LARGEST, 1);
	ASSERT_EQ(0, fi_write(a->ep, out, LARGEST, NULL, a->peer, 0,
			      fi_mr_key(mr), out));
	ASSERT_EQ(1, fi_cq_sread(a->tx, &entry, 1, NULL, PATIENCE_MS));
	EXPECT_EQ((void *)out, entry.op_context);

	/* Here it is the initiator that makes no call. */
	ASSERT_EQ(0, fi_read(a->ep, in, LARGEST, NULL, a->peer, 0,
			     fi_mr_key(mr), in));
	ASSERT_EQ(0, fi_atomic(a->ep, &(uint8_t){ 0 }, 1, NULL, a->peer, 0,
			       fi_mr_key(mr), FI_UINT8, FI_SUM, NULL));
	ASSERT_EQ(0, fi_cntr_wait(b->counters[WRITTEN], 2, PATIENCE_MS));
	ASSERT_EQ(0, fi_cntr_wait(a->counters[READS], 1, PATIENCE_MS));
	EXPECT_TRUE(holds(in, LARGEST, 1));
	EXPECT_EQ(0, fi_close(&mr->fid));
}

static void *sleep_for_user(void *arg)
{
	const struct worker *worker = arg;

	MUST(!fi_cntr_wait(worker->rig->b.counters[SENDS], worker->number + 1,
			   -1));
	return NULL;
}

TEST_F(threads, adding_to_a_counter_wakes_each_sleeper_at_its_threshold)
{
	OPEN_RIG(.threading = FI_THREAD_SAFE, .counters = true,
		 .wait = FI_WAIT_FD);

	start_all(rig, sleep_for_user);
	for (int i = 0; i < THREADS; i++) {
		usleep(20000);
		ASSERT_EQ(EBUSY, pthread_tryjoin_np(workers[i].thread, NULL));
		ASSERT_EQ(0, fi_cntr_add(b->counters[SENDS], 1));
		pthread_join(workers[i].thread, NULL);
	}
}

TEST_HARNESS_MAIN
