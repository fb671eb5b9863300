// SPDX-License-Identifier: GPL-2.0
/* Mass death in mid-operation, and unloading afterwards. */
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>

#include "fixture.h"

#define PROCESSES 8
#define ROUNDS 200
#define DEBUG_KERNEL_SECONDS 20
#define SIZE (8 * PAGE)

MODULE_FIXTURE(storm);

struct board {
	/* Read while being rewritten: a torn token is just stale. */
	struct hmem_shim_export grants[PROCESSES];
	pid_t pids[PROCESSES];
	unsigned long started, mapped, monitored;
};

static unsigned long load(const unsigned long *counter)
{
	return __atomic_load_n(counter, __ATOMIC_SEQ_CST);
}

static void count(unsigned long *counter)
{
	__atomic_fetch_add(counter, 1, __ATOMIC_SEQ_CST);
}

static void visit(struct board *board, int dev, int other, bool close_device)
{
	struct hmem_shim_import import =
		import_request(&board->grants[other],
			       HMEM_SHIM_IMPORT_FD | HMEM_SHIM_IMPORT_NOTIFY);
	static char *windows[PROCESSES];
	char *window = MAP_FAILED;
	int ret;

	if (close_device)
		dev = open_device();
	ret = CALL(dev, &import);
	MUST(!ret || ret == -ESTALE);
	if (!ret) {
		window = mmap(NULL, SIZE, PROT_RW, MAP_SHARED, import.out_fd,
			      0);
		close(import.out_fd);
	}
	if (close_device)
		close(dev);
	if (window == MAP_FAILED)
		return;

	if (try_store(window, 1) && try_store(window + SIZE - 1, 1))
		count(&board->mapped);
	if (windows[other])
		munmap(windows[other], SIZE);
	windows[other] = window;
}

static void take_part(struct board *board, int me, struct peer *parent)
{
	char *mine = make_memory(SIZE, 0);
	int dev = open_device();

	/* Spinning now would starve the parent while it forks the rest. */
	peer_wait(parent);
	for (int turn = 0;; turn++) {
		__u64 old = turn ? board->grants[me].out_id : 0;

		board->grants[me] = export_memory(dev, mine, SIZE, ENFORCED,
						  RW);
		if (old)
			MUST(!TRY(dev, revoke, .id = old) &&
			     !TRY(dev, release, .id = old));
		else
			count(&board->started);
		for (int i = 1; i < PROCESSES; i++) {
			visit(board, dev, (me + i) % PROCESSES, i == 1);
			sched_yield();
		}
	}
}

static void monitor(struct board *board)
{
	static char text[65536];
	char path[32];

	for (unsigned int i = 0;; i++) {
		snprintf(path, sizeof(path), "/proc/%d/%s",
			 board->pids[i % PROCESSES], i % 5 ? "maps" : "smaps");
		if (!read_text(path, text, sizeof(text)) &&
		    strstr(text, "[hmem_shim]"))
			count(&board->monitored);
		sched_yield();
	}
}

TEST_F_TIMEOUT(storm, processes_that_map_each_other_are_killed_at_once,
	       LONG_TIMEOUT)
{
	struct board *board = mmap(NULL, sizeof(*board), PROT_RW,
				   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	/* Emulated, a kernel with all its checkers takes seconds per round. */
	bool is_debug = !access("/sys/kernel/debug/kmemleak", F_OK);
	time_t deadline = time(NULL) + DEBUG_KERNEL_SECONDS;
	unsigned long round = 0;
	struct peer watcher, peers[PROCESSES];

	ASSERT_NE(MAP_FAILED, board);
	if (peer_fork(&watcher))
		monitor(board);

	while (round < ROUNDS && !(is_debug && time(NULL) > deadline)) {
		unsigned long goal;

		round++;
		for (int i = 0; i < PROCESSES; i++) {
			if (peer_fork(&peers[i]))
				take_part(board, i, &peers[i]);
			board->pids[i] = peers[i].pid;
		}
		for (int i = 0; i < PROCESSES; i++)
			peer_post(&peers[i]);
		while (load(&board->started) < round * PROCESSES)
			usleep(5000);
		while (!load(&board->monitored))
			usleep(5000);
		goal = load(&board->mapped) + PROCESSES + round % 32;
		while (load(&board->mapped) < goal)
			usleep(5000);

		for (int i = 0; i < PROCESSES; i++)
			kill(peers[i].pid, SIGKILL);
		for (int i = 0; i < PROCESSES; i++)
			ASSERT_EQ(SIGKILL, peer_join(&peers[i]));
	}
	peer_kill(&watcher);
	TH_LOG("%lu rounds, %lu mappings", round, board->mapped);
}

static int unload(void)
{
	return syscall(SYS_delete_module, "hmem_shim", O_NONBLOCK) ? -errno : 0;
}

/* Runs after the storm: cases run in the order of the file. */
TEST_F_TIMEOUT(storm, the_module_unloads_once_the_last_mapping_has_gone,
	       LONG_TIMEOUT)
{
	const char *path = getenv("HMEM_SHIM_KO");
	struct hmem_shim_pin_dmabuf pin =
		REQUEST(pin_dmabuf, .length = PAGE, .rights = RW,
			.address = address_of(make_memory(PAGE, 1)));
	struct hmem_shim_export grant = export_memory(self->exporter,
						      make_memory(PAGE, 1),
						      PAGE, ENFORCED, RW);
	char *window = map_grant(self->importer, &grant, PROT_RW);
	int ret, tries = 0;

	if (!path)
		SKIP(return,
			   "HMEM_SHIM_KO does not name the module to load again");
	ASSERT_EQ(0, CALL(self->exporter, &pin));
	close(self->exporter);
	close(self->importer);
	EXPECT_EQ(-EWOULDBLOCK, unload());
	EXPECT_EQ(1, *window);
	munmap(window, PAGE);
	EXPECT_EQ(-EWOULDBLOCK, unload());
	close(pin.out_fd);

	while ((ret = unload()) == -EWOULDBLOCK && tries++ < 500)
		usleep(10000);
	ASSERT_EQ(0, ret);
	EXPECT_EQ(-1, access(HMEM_SHIM_DEVICE, F_OK));
	ASSERT_EQ(0, syscall(SYS_finit_module, open(path, O_RDONLY), "", 0));
}

TEST_HARNESS_MAIN
