// SPDX-License-Identifier: MIT
#include "pair.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define SMALL_BUFFER (4 * KIB)

void bench_fail(const char *action, const char *cause)
{
	fprintf(stderr, "shimctl: bench: cannot %s: %s\n", action, cause);
	exit(EXIT_FAILURE);
}

static void require(bool done, const char *action)
{
	if (!done)
		bench_fail(action, strerror(errno));
}

/* The bare loops would otherwise spin for ever on a dead child. */
static void on_child_end(int number)
{
	static const char text[] =
		"shimctl: bench: the second process ended early\n";

	(void)number;
	(void)!write(STDERR_FILENO, text, sizeof(text) - 1);
	_exit(EXIT_FAILURE);
}

static void choose_cpus(int cpus[2])
{
	cpu_set_t allowed;
	int found = 0;

	require(!sched_getaffinity(0, sizeof(allowed), &allowed),
		"list the CPUs");
	for (int cpu = 0; cpu < CPU_SETSIZE && found < 2; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			cpus[found++] = cpu;
	if (found < 2)
		cpus[1] = cpus[0];
}

static void pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	require(!sched_setaffinity(0, sizeof(set), &set), "pin to a CPU");
}

static void *map_shared(size_t size)
{
	void *ptr = mmap(NULL, size, PROT_READ | PROT_WRITE,
			 MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	require(ptr != MAP_FAILED, "map shared memory");
	return ptr;
}

static void split(struct pair *pair)
{
	const struct sigaction action = { .sa_handler = on_child_end,
					  .sa_flags = SA_NOCLDSTOP };
	const pid_t parent = getpid();
	int sockets[2];

	require(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets),
		"make a socket pair");
	sigaction(SIGCHLD, &action, NULL);
	fflush(NULL);
	pair->other = fork();
	require(pair->other >= 0, "start a second process");

	pair->is_parent = pair->other;
	pair->socket = sockets[pair->is_parent];
	close(sockets[!pair->is_parent]);
	if (!pair->is_parent) {
		pair->other = parent;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	}
	pin(pair->cpus[!pair->is_parent]);
}

void pair_agree(struct pair *pair, bool parent_decides, void *bytes, size_t len)
{
	const bool decides = pair->is_parent == parent_decides;
	char token = 0;
	bool done;

	if (decides)
		done = recv(pair->socket, &token, 1, 0) == 1 &&
		       send(pair->socket, bytes, len, MSG_NOSIGNAL) > 0;
	else
		done = send(pair->socket, &token, 1, MSG_NOSIGNAL) == 1 &&
		       recv(pair->socket, bytes, len, 0) > 0;
	/* The other process has said why it ended. */
	if (!done)
		exit(EXIT_FAILURE);
}

static void connect_endpoints(struct pair *pair)
{
	struct shim_address addresses[2];

	must(shim_endpoint_open(pair->ctx, NULL, &pair->ep),
	     "open an endpoint");
	for (int of_parent = 0; of_parent < 2; of_parent++) {
		addresses[of_parent] = *shim_endpoint_address(pair->ep);
		pair_agree(pair, of_parent, &addresses[of_parent],
			   sizeof(addresses[0]));
	}
	must(shim_peer_add(pair->ep, &addresses[!pair->is_parent], &pair->peer),
	     "add the peer");
}

static void make_buffers(struct pair *pair)
{
	const struct shim_mem_opts opts = { .struct_size = sizeof(opts),
					    .flags = SHIM_MEM_PEER_VISIBLE };

	pair->private = aligned_alloc(4 * KIB, BUFFER_SIZE);
	pair->inbox = aligned_alloc(4 * KIB, BUFFER_SIZE);
	require(pair->private && pair->inbox, "allocate a buffer");
	must(shim_mem_alloc(pair->ctx, BUFFER_SIZE, &opts,
			    (void **)&pair->visible),
	     "allocate a buffer");
	memset(pair->private, 1, BUFFER_SIZE);
	memset(pair->visible, 1, BUFFER_SIZE);
	memset(pair->mapped, 1, BUFFER_SIZE);

	pair->remote = pair->private;
	pair_agree(pair, false, &pair->remote, sizeof(pair->remote));
}

static void export_small_buffer(struct pair *pair)
{
	if (!pair->is_parent) {
		pair->remote_fd = memfd_create("bench", MFD_CLOEXEC);
		require(!ftruncate(pair->remote_fd, SMALL_BUFFER),
			"make a memfd");
		must(shim_mem_alloc(pair->ctx, SMALL_BUFFER, NULL,
				    &pair->small),
		     "allocate a buffer");
		/* With no route, the handle stays empty and importing it fails. */
		if (!shim_export_mem(pair->ctx, pair->small, SMALL_BUFFER, NULL,
				     &pair->export))
			pair->handle = *shim_export_handle(pair->export);
	}
	pair_agree(pair, false, &pair->handle, sizeof(pair->handle));
	pair_agree(pair, false, &pair->remote_fd, sizeof(pair->remote_fd));
}

void pair_start(struct pair *pair)
{
	*pair = (struct pair){};
	choose_cpus(pair->cpus);
	pair->lines = map_shared(sizeof(*pair->lines) * 2 * LINE_PAIRS);
	pair->mapped = map_shared(BUFFER_SIZE);
	split(pair);
	must(shim_context_open(NULL, &pair->ctx), "start");
	connect_endpoints(pair);
	make_buffers(pair);
	export_small_buffer(pair);
}

void pair_finish(struct pair *pair)
{
	char token = 0;

	signal(SIGCHLD, SIG_DFL);
	pair_agree(pair, true, &token, 1);
	must(shim_endpoint_close(pair->ep), "close the endpoint");
	must(shim_mem_free(pair->ctx, pair->visible), "free a buffer");
	free(pair->private);
	free(pair->inbox);
	must(shim_export_release(pair->export), "release an export");
	must(shim_mem_free(pair->ctx, pair->small), "free a buffer");
	must(shim_context_close(pair->ctx), "clean up");
	if (!pair->is_parent)
		exit(EXIT_SUCCESS);
	waitpid(pair->other, NULL, 0);
}
