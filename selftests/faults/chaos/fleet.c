// SPDX-License-Identifier: GPL-2.0
#include "faults/chaos/fleet.h"

#include <dirent.h>
#include <inttypes.h>
#include <net/if.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/dmabuf.h"
#include "common/process.h"
#include "fake/fake.h"
#include "net/hosts.h"

#define WATCH_US 500
#define COPY_DELAY_US 200

#define FLEET_AWAIT(fleet, condition)                                    \
	for (const uint64_t give_up_at = deadline_in(CHAOS_PATIENCE_MS); \
	     !(condition); fleet_watch(fleet, WATCH_US))                 \
	MUST(clock_ns() < give_up_at && #condition)

bool fleet_open(struct fleet *fleet, unsigned int seats, uint64_t seed)
{
	*fleet = (struct fleet){ .random = seed, .dmabufs_at_start = -1 };
	/* Only in a guest does nobody else make any. */
	if (getenv("HMEM_SHIM_KO"))
		fleet->dmabufs_at_start = test_dmabuf_count();
	if (!hosts_make(NETWORK))
		return false;
	/* A worker must be able to listen while the link is down. */
	for (int host = HOSTS; host--;) {
		host_enter(host);
		host_run("ip address add " NETWORK "%d/32 dev lo", host + 1);
	}
	fleet->wire_socket = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	MUST(fleet->wire_socket >= 0);
	snprintf(fleet->runtime_dir, sizeof(fleet->runtime_dir),
		 "%s/chaos.XXXXXX", getenv("TMPDIR") ?: "/tmp");
	MUST(mkdtemp(fleet->runtime_dir));

	fleet->board = mmap(NULL, sizeof(*fleet->board), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	MUST(fleet->board != MAP_FAILED);
	fleet->board->seed = seed;
	fleet->board->seats = seats;
	fleet->board->kinds = 1u << SHIM_MEM_HOST;
	printf("# seed %" PRIu64 "\n", seed);
	fflush(stdout);
	return true;
}

uint64_t fleet_test_seed(void)
{
	return strtoull(getenv("SEED") ?: "1", NULL, 10);
}

void fleet_add_dmabufs(struct fleet *fleet)
{
	struct shim_support support = { .struct_size = sizeof(support) };
	struct shim_context *ctx;

	MUST(!shim_context_open(NULL, &ctx));
	MUST(!shim_mem_kind_support(ctx, SHIM_MEM_DMABUF, &support));
	MUST(!shim_context_close(ctx));
	if (support.error)
		strcpy(fleet->left_out[SHIM_MEM_DMABUF], support.detail);
	else
		fleet->board->kinds |= 1u << SHIM_MEM_DMABUF;
}

/* Only the workers start the drivers. */
void fleet_add_gpus(struct fleet *fleet)
{
	for (int kind = SHIM_MEM_CUDA; kind <= SHIM_MEM_ROCR; kind++) {
		struct fake_gpu *gpu = fake_gpu_load(kind);

		if (!gpu) {
			snprintf(fleet->left_out[kind],
				 sizeof(*fleet->left_out),
				 "its fake driver does not load: %s",
				 dlerror() ?: "unknown cause");
			continue;
		}
		fleet->board->kinds |= 1u << kind;
		/* So that cancels and deaths meet copies in flight. */
		gpu->delay_us = COPY_DELAY_US;
	}
}

void fleet_start(struct fleet *fleet, unsigned int index)
{
	const unsigned int life = ++fleet->started * SEATS_MAX + index;
	struct seat *seat = &fleet->board->seat[index];

	seat->order = ORDER_WORK;
	seat->resting = false;
	seat->spared = false;
	for (int i = 0; i < SEATS_MAX; i++)
		seat->reached[i] = 0;
	seat->life = life;
	fleet->lives[index] = life;

	fleet->pids[index] = fork();
	MUST(fleet->pids[index] >= 0);
	if (fleet->pids[index])
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	host_enter(host_of(index));
	if (!host_of(index))
		MUST(!setenv("SHIM_RUNTIME_DIR", fleet->runtime_dir, 1));
	worker_run(fleet->board, life);
	_exit(0);
}

/* Returns whether the worker has ended, which must be as it was meant to. */
static bool reap(struct fleet *fleet, unsigned int index, bool killed)
{
	struct seat *seat = &fleet->board->seat[index];
	int status;

	if (!fleet->pids[index] ||
	    waitpid(fleet->pids[index], &status, killed ? 0 : WNOHANG) <= 0)
		return false;
	if (status ? !killed || status != SIGKILL : seat->order < ORDER_QUIT) {
		dprintf(STDERR_FILENO,
			"# life %u in seat %u ended with status %#x; seed %" PRIu64
			"\n",
			fleet->lives[index], index, status, fleet->board->seed);
		_exit(1);
	}
	fleet->quits += !status;
	fleet->kills += !!status;
	fleet->pids[index] = 0;
	seat->reaped = fleet->lives[index];
	return true;
}

void fleet_kill(struct fleet *fleet, unsigned int seat)
{
	fleet->board->seat[seat].life = 0;
	MUST(fleet->pids[seat] > 0 && !kill(fleet->pids[seat], SIGKILL));
	MUST(reap(fleet, seat, true));
}

void fleet_watch(struct fleet *fleet, unsigned int microseconds)
{
	usleep(microseconds);
	for (unsigned int i = 0; i < fleet->board->seats; i++)
		if (reap(fleet, i, false) && !fleet->closing)
			fleet_start(fleet, i);
}

void fleet_set_link(struct fleet *fleet, bool up)
{
	struct ifreq request = { .ifr_name = WIRE };

	fleet->board->cut_until = up ? clock_ns() : NO_DEADLINE;
	fleet->cuts += !up;
	MUST(!ioctl(fleet->wire_socket, SIOCGIFFLAGS, &request));
	request.ifr_flags = (request.ifr_flags & ~IFF_UP) | (up ? IFF_UP : 0);
	MUST(!ioctl(fleet->wire_socket, SIOCSIFFLAGS, &request));
}

static bool all_in_contact(const struct fleet *fleet)
{
	const struct board *board = fleet->board;

	for (unsigned int from = 0; from < board->seats; from++)
		for (unsigned int to = 0; to < board->seats; to++)
			if (board->seat[from].order != ORDER_WORK ||
			    board->seat[from].reached[to] != fleet->lives[to])
				return false;
	return true;
}

void fleet_await_contact(struct fleet *fleet)
{
	FLEET_AWAIT(fleet, all_in_contact(fleet));
}

unsigned int fleet_count_sockets(const struct fleet *fleet)
{
	DIR *listing = opendir(fleet->runtime_dir);
	const struct dirent *entry;
	unsigned int count = 0;

	MUST(listing);
	while ((entry = readdir(listing)))
		count += entry->d_name[0] != '.';
	closedir(listing);
	return count;
}

/* Any that were in flight, with their descriptors, would show here too. */
static bool has_unix_sockets(int host)
{
	char line[512];
	int lines = 0;
	FILE *table;

	host_enter(host);
	table = fopen("/proc/thread-self/net/unix", "re");
	MUST(table);
	while (fgets(line, sizeof(line), table))
		lines++;
	fclose(table);
	return lines > 1;
}

static bool all_delivered(const struct board *board)
{
	for (unsigned int from = 0; from < board->seats; from++)
		for (unsigned int to = 0; to < board->seats; to++)
			if (board->ledgers[from][to].settled !=
			    board->ledgers[from][to].added)
				return false;
	return true;
}

static void dismiss(struct fleet *fleet, unsigned int seat, enum order order)
{
	fleet->board->seat[seat].order = order;
	FLEET_AWAIT(fleet, !fleet->pids[seat]);
}

void fleet_close(struct fleet *fleet)
{
	struct board *board = fleet->board;

	/* Old successes must not count: the link may have been cut since. */
	for (unsigned int from = 0; from < board->seats; from++)
		for (unsigned int to = 0; to < board->seats; to++)
			board->seat[from].reached[to] = 0;
	fleet_await_contact(fleet);

	fleet->closing = true;
	for (unsigned int i = 0; i < board->seats; i++)
		board->seat[i].order = ORDER_REST;
	for (unsigned int i = 0; i < board->seats; i++)
		FLEET_AWAIT(fleet, board->seat[i].resting);
	FLEET_AWAIT(fleet, all_delivered(board));
	for (unsigned int i = board->seats; i--;)
		dismiss(fleet, i, i ? ORDER_QUIT : ORDER_QUIT_LAST);

	/* This fails unless the folder is empty. */
	MUST(!rmdir(fleet->runtime_dir));
	for (int host = 0; host < HOSTS; host++)
		FLEET_AWAIT(fleet, !has_unix_sockets(host));
	if (fleet->dmabufs_at_start >= 0)
		MUST(test_dmabuf_await_count(fleet->dmabufs_at_start) ==
		     fleet->dmabufs_at_start);
	close(fleet->wire_socket);
}

void fleet_print_totals(const struct fleet *fleet)
{
	const _Atomic uint64_t *totals = fleet->board->totals;

	printf("# seed %" PRIu64
	       ": %u kills, %u clean exits, %u stops, %u cuts\n",
	       fleet->board->seed, fleet->kills, fleet->quits, fleet->stops,
	       fleet->cuts);
	printf("# %" PRIu64 " operations: %" PRIu64 " imports, %" PRIu64
	       " cancelled, %" PRIu64 " failed with a cause\n",
	       totals[TOTAL_OPERATIONS], totals[TOTAL_IMPORTS],
	       totals[TOTAL_CANCELLED], totals[TOTAL_FAILED]);
	printf("# of the sends that succeeded, %" PRIu64
	       " arrived after their sender's end, and a long cut excused %" PRIu64
	       "\n",
	       totals[TOTAL_OUTLIVED_SENDER], totals[TOTAL_EXCUSED]);
	printf("# %" PRIu64 " bytes checked; payloads by memory:",
	       totals[TOTAL_BYTES]);
	for (int kind = SHIM_MEM_HOST; kind <= SHIM_MEM_ROCR; kind++)
		printf(" %s %" PRIu64, shim_mem_kind_name(kind),
		       totals[TOTAL_KINDS + kind]);
	printf("\n");
	for (int kind = SHIM_MEM_HOST; kind <= SHIM_MEM_ROCR; kind++)
		if (*fleet->left_out[kind])
			printf("# left out %s memory: %s\n",
			       shim_mem_kind_name(kind), fleet->left_out[kind]);
	fflush(stdout);
}
