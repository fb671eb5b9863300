// SPDX-License-Identifier: GPL-2.0
/* The provider is as good a guest as the library. */
#include <kselftest_harness.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "manners/process_state.h"
#include "provider/rig.h"

#define MESSAGE_SIZE (1 << 20)

static const struct setup setup = { .wait = FI_WAIT_FD, .counters = true };
static struct process_state before;
static atomic_bool stop_reading;

/* clang-format off */
FIXTURE(provider) {};
FIXTURE_VARIANT(provider) {
	const char *path;
};
FIXTURE_VARIANT_ADD(provider, shm) { "shm" };
FIXTURE_VARIANT_ADD(provider, tcp) { "tcp" };
/* clang-format on */

FIXTURE_SETUP(provider)
{
	rig_environment(variant->path);
	signal(SIGPIPE, SIG_DFL);
	state_record(&before);
}

FIXTURE_TEARDOWN(provider)
{
}

static void begin_use(struct rig *rig, const char *path)
{
	static char sent[MESSAGE_SIZE], received[MESSAGE_SIZE];
	struct fi_cq_tagged_entry entry;

	rig_open(rig, path, &setup);
	fill(sent, sizeof(sent), 1);
	MUST(!fi_recv(rig->b.ep, received, sizeof(received), NULL,
		      FI_ADDR_UNSPEC, NULL));
	MUST(!fi_send(rig->a.ep, sent, sizeof(sent), NULL, rig->a.peer, NULL));
	rig_next(rig, rig->b.rx);
	rig_next(rig, rig->a.tx);
	MUST(holds(received, sizeof(received), 1));

	MUST(fi_cq_sread(rig->a.tx, &entry, 1, NULL, 1) == -FI_EAGAIN);
	MUST(fi_send(rig->a.ep, sent, 1, NULL, rig->a.peer + 1, NULL) ==
	     -FI_EINVAL);
	MUST(fi_close(&rig->a.domain->fid) == -FI_EBUSY);
}

TEST_F(provider, changes_nothing_and_leaves_nothing)
{
	struct rig rig;

	begin_use(&rig, variant->path);
	state_expect_kept(&before, 0);
	rig_close(&rig);
	state_expect_restored(&before);
}

static void use_frozen(int sock, void *arg)
{
	struct rig rig;

	(void)sock;
	output_capture();
	state_freeze();
	begin_use(&rig, arg);
	rig_close(&rig);
	MUST(!output_release());
}

TEST_F(provider, prints_nothing_and_changes_nothing_for_a_moment)
{
	struct test_child child = test_child_start(use_frozen,
						   (void *)variant->path);

	EXPECT_EQ(0, test_child_wait(&child));
}

static void use_inherited(int sock, void *arg)
{
	struct node *node = arg;
	struct fid *queue = &node->tx->fid;
	struct fi_cq_tagged_entry entry;
	struct fid_ep *ep;
	char byte = 0;

	(void)sock;
	MUST(!test_mapping_count("/memfd:"));
	MUST(fi_send(node->ep, &byte, 1, NULL, node->peer, NULL) ==
	     -FI_EOPBADSTATE);
	MUST(fi_inject(node->ep, &byte, 1, node->peer) == -FI_EOPBADSTATE);
	MUST(fi_recv(node->ep, &byte, 1, NULL, node->peer, NULL) ==
	     -FI_EOPBADSTATE);
	MUST(fi_read(node->ep, &byte, 1, NULL, node->peer, 0, 1, NULL) ==
	     -FI_EOPBADSTATE);
	MUST(fi_cq_read(node->tx, &entry, 1) == -FI_EOPBADSTATE);
	MUST(fi_cq_sread(node->tx, &entry, 1, NULL, -1) == -FI_EOPBADSTATE);
	MUST(fi_cntr_wait(node->counters[SENDS], 100, -1) == -FI_EOPBADSTATE);
	MUST(fi_trywait(node->fabric, &queue, 1) == -FI_EOPBADSTATE);
	ep = node_new_ep(node, &setup);
	MUST(fi_enable(ep) == -FI_EOPBADSTATE);
	MUST(fi_close(&node->ep->fid) == -FI_EOPBADSTATE);
}

TEST_F(provider, gives_a_forked_child_errors)
{
	struct test_child child;
	struct rig rig;

	begin_use(&rig, variant->path);
	child = test_child_start(use_inherited, &rig.a);
	EXPECT_EQ(0, test_child_wait(&child));
	rig_connect(&rig);
	rig_close(&rig);
}

static void *keep_reading(void *cq)
{
	struct fi_cq_tagged_entry entry;

	while (!stop_reading)
		MUST(fi_cq_read(cq, &entry, 1) == -FI_EAGAIN);
	return NULL;
}

static void read_inherited(int sock, void *cq)
{
	struct fi_cq_tagged_entry entry;

	(void)sock;
	MUST(fi_cq_read(cq, &entry, 1) == -FI_EOPBADSTATE);
}

TEST_F(provider, gives_them_even_if_another_thread_was_in_a_call)
{
	pthread_t reader;
	struct rig rig;

	rig_open(&rig, variant->path,
		 &(struct setup){ .threading = FI_THREAD_SAFE, .split = true });
	ASSERT_EQ(0, pthread_create(&reader, NULL, keep_reading, rig.a.rx));
	for (int i = 0; i < 10; i++) {
		struct test_child child = test_child_start(read_inherited,
							   rig.a.tx);

		EXPECT_EQ(0, test_child_wait(&child));
	}
	stop_reading = true;
	pthread_join(reader, NULL);
	rig_close(&rig);
}

/* Takes one message, leaves a child behind, and waits to be killed. */
static void run_peer(int sock, void *arg)
{
	struct fi_cq_tagged_entry entry;
	size_t len = NAME_SIZE;
	char name[NAME_SIZE];
	struct rig rig;

	rig_open(&rig, arg, &setup);
	MUST(!fi_getname(&rig.a.ep->fid, name, &len));
	test_send(sock, name, len);
	MUST(!fi_recv(rig.a.ep, name, 1, NULL, FI_ADDR_UNSPEC, NULL));
	MUST(fi_cq_sread(rig.a.rx, &entry, 1, NULL, PATIENCE_MS) == 1);
	if (!fork())
		test_notify(sock);
	test_await(sock);
}

TEST_F(provider, sees_a_death_behind_a_child_without_sigpipe)
{
	struct test_child child = test_child_start(run_peer,
						   (void *)variant->path);
	char name[NAME_SIZE];
	struct rig rig;
	fi_addr_t peer;
	ssize_t result;

	rig_open(&rig, variant->path, &setup);
	ASSERT_TRUE(test_recv(child.sock, name, sizeof(name)));
	ASSERT_EQ(1, fi_av_insert(rig.a.av, name, 1, &peer, 0, NULL));
	ASSERT_EQ(0, RETRY(&rig, fi_inject(rig.a.ep, "x", 1, peer)));
	ASSERT_TRUE(test_await(child.sock));
	ASSERT_EQ(0, kill(child.pid, SIGKILL));
	ASSERT_EQ(child.pid, waitpid(child.pid, NULL, 0));

	do
		result = RETRY(&rig, fi_inject(rig.a.ep, "x", 1, peer));
	while (!result);
	EXPECT_EQ(-FI_ECONNRESET, result);
	/* The orphan has lived until now. */
	EXPECT_EQ(-1, recv(child.sock, name, 1, MSG_DONTWAIT));
	close(child.sock);
	rig_close(&rig);
}

TEST_HARNESS_MAIN
