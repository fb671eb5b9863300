// SPDX-License-Identifier: GPL-2.0
/* The futex mutex excludes, and no waiter sleeps for ever. */
#include <kselftest_harness.h>
#include <pthread.h>
#include <sched.h>

#include "base/lock.h"

#define THREADS 4
#define ROUNDS 50000

static struct lock lock;
static unsigned int total;

static void *count(void *unused)
{
	for (int i = 0; i < ROUNDS; i++) {
		unsigned int before;

		lock_acquire(&lock);
		before = total;
		/* This makes the others wait, even on one CPU. */
		if (i % 1000 == 0)
			sched_yield();
		total = before + 1;
		lock_release(&lock);
	}
	return unused;
}

TEST(no_update_is_lost)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, count, NULL));
	for (int i = 0; i < THREADS; i++)
		ASSERT_EQ(0, pthread_join(threads[i], NULL));
	EXPECT_EQ(THREADS * ROUNDS, total);
}

static void *acquire(void *error)
{
	errno = EDOM;
	lock_acquire(&lock);
	*(int *)error = errno;
	return NULL;
}

TEST(a_waiter_that_the_unlock_missed_gets_the_lock)
{
	pthread_t thread;
	int error = 0;

	lock_acquire(&lock);
	ASSERT_EQ(0, pthread_create(&thread, NULL, acquire, &error));
	while (lock.state != LOCK_CONTENDED)
		usleep(100);
	usleep(20000);
	EXPECT_EQ(0, error);
	/* This is an unlock that read the state before the waiter came. */
	lock.state = LOCK_FREE;
	ASSERT_EQ(0, pthread_join(thread, NULL));
	EXPECT_EQ(EDOM, error);
}

TEST_HARNESS_MAIN
