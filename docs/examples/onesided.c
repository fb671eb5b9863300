// SPDX-License-Identifier: MIT
/*
 * One-sided access. A parent opens a region. Its child writes to it, adds to a
 * counter in it and reads it back, while the parent only makes progress.
 */
#include <shim/shim.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

struct board {
	uint64_t visits;
	char text[32];
};

/* All that a peer needs. It is plain bytes, so it can travel any way. */
struct region_info {
	struct shim_address address;
	uint64_t key;
};

static struct shim_endpoint *ep;

static int check(int result)
{
	if (result >= 0)
		return result;
	fprintf(stderr, "%s\n", shim_last_error());
	exit(1);
}

static void die(const char *why)
{
	fprintf(stderr, "%s\n", why);
	exit(1);
}

/* Takes the result of starting an operation, and waits for its completion. */
static void finish(int started)
{
	struct shim_peer_info peer = { .struct_size = sizeof(peer) };
	struct shim_completion done;

	check(started);
	if (!check(shim_wait(ep, &done, 1, 60 * 1000)))
		die("out of time");
	if (done.error) {
		check(shim_peer_query(ep, done.peer, &peer));
		die(peer.reason);
	}
}

static void serve(int fd)
{
	struct board board = { .visits = 41 };
	struct shim_region *region;
	struct region_info info;

	check(shim_region_open(ep, &board, sizeof(board), NULL, &region));
	info.address = *shim_endpoint_address(ep);
	info.key = shim_region_key(region);
	if (write(fd, &info, sizeof(info)) != sizeof(info))
		die("cannot pass the key on");

	/* Waiting makes progress, and progress serves the peer's accesses. */
	finish(shim_recv(ep, SHIM_PEER_ANY, NULL, 0, NULL));
	check(shim_region_close(region));
	printf("parent: \"%s\", %d visits\n", board.text, (int)board.visits);
}

static void visit(int fd)
{
	const uint64_t one = 1;
	const struct shim_atomic_args add = {
		.struct_size = sizeof(add),
		.op = SHIM_ATOMIC_SUM,
		.type = SHIM_TYPE_UINT64,
		.count = 1,
		.operand = &one,
	};
	struct iovec local;
	struct shim_msg msg = {
		.struct_size = sizeof(msg),
		.iov = &local,
		.iov_count = 1,
	};
	struct region_info info;
	char text[] = "hello";
	struct board copy = { 0 };
	uint64_t before = 0;

	if (read(fd, &info, sizeof(info)) != sizeof(info))
		die("got no key");
	check(shim_peer_add(ep, &info.address, &msg.peer));

	local = (struct iovec){ text, sizeof(text) };
	finish(shim_write(ep, &msg, info.key, offsetof(struct board, text)));

	local = (struct iovec){ &before, sizeof(before) };
	finish(shim_atomic(ep, &msg, info.key, offsetof(struct board, visits),
			   &add));

	local = (struct iovec){ &copy, sizeof(copy) };
	finish(shim_read(ep, &msg, info.key, 0));
	printf("child: \"%s\", %d visits, %d before\n", copy.text,
	       (int)copy.visits, (int)before);

	/* An empty message tells the parent that it may close the region. */
	finish(shim_send(ep, msg.peer, NULL, 0, NULL));
}

int main(void)
{
	struct shim_context *ctx;
	int fds[2], status = 0;
	pid_t child;

	if (pipe(fds))
		die("cannot make a pipe");
	child = fork();
	if (child < 0)
		die("cannot fork");
	close(fds[child ? 0 : 1]);

	/* A context does not cross a fork, so each process opens its own. */
	check(shim_context_open(NULL, &ctx));
	check(shim_endpoint_open(ctx, NULL, &ep));
	if (child) {
		serve(fds[1]);
		waitpid(child, &status, 0);
	} else {
		visit(fds[0]);
	}
	check(shim_endpoint_close(ep));
	check(shim_context_close(ctx));
	return status != 0;
}
