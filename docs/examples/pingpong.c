// SPDX-License-Identifier: MIT
/*
 * A tagged ping-pong in an epoll loop that also serves a timer. The first
 * process prints its address, and the second reads it:
 *
 *	pingpong listen | pingpong call
 */
#include <shim/shim.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

enum {
	ROUNDS = 1000,
	DEADLINE_S = 60
};

static struct shim_endpoint *ep;
static bool calling;
static uint64_t inbox;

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

/* The tag is the round. Each side adds one to the value that it got. */
static void expect(shim_peer_t peer, uint64_t round)
{
	check(shim_trecv(ep, peer, &inbox, sizeof(inbox), round, 0, NULL));
}

static void hit(shim_peer_t peer, uint64_t round)
{
	static uint64_t outbox;

	outbox = inbox + 1;
	check(shim_tsend(ep, peer, &outbox, sizeof(outbox), round, NULL));
}

/* Returns whether the game is over. */
static bool handle(const struct shim_completion *done)
{
	struct shim_peer_info peer = { .struct_size = sizeof(peer) };
	const bool last = done->tag == ROUNDS - 1;

	if (done->error) {
		check(shim_peer_query(ep, done->peer, &peer));
		die(peer.reason);
	}
	/* Once a send has completed, its buffer may take the next value. */
	if (done->op == SHIM_OP_SEND) {
		if (last && !calling)
			return true;
		expect(done->peer, calling ? done->tag : done->tag + 1);
		return false;
	}
	if (last && calling) {
		check(shim_peer_query(ep, done->peer, &peer));
		printf("%d hits by %s\n", (int)inbox,
		       shim_path_name(peer.path));
		return true;
	}
	hit(done->peer, calling ? done->tag + 1 : done->tag);
	return false;
}

static void watch(int epoll, int fd)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = fd };

	if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event))
		die("cannot watch a descriptor");
}

static void play(void)
{
	const struct itimerspec deadline = { .it_value.tv_sec = DEADLINE_S };
	const int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	const int epoll = epoll_create1(EPOLL_CLOEXEC);

	timerfd_settime(timer, 0, &deadline, NULL);
	watch(epoll, timer);
	watch(epoll, check(shim_endpoint_fd(ep)));

	for (;;) {
		struct shim_completion done;
		struct epoll_event event;

		while (check(shim_poll(ep, &done, 1)))
			if (handle(&done))
				return;
		/* Arming comes last, and is refused if more work came in. */
		if (shim_endpoint_arm(ep) == 0 &&
		    epoll_wait(epoll, &event, 1, -1) == 1 &&
		    event.data.fd == timer)
			die("out of time");
	}
}

int main(int argc, char **argv)
{
	char text[SHIM_ADDRESS_TEXT_MAX];
	struct shim_address address;
	struct shim_context *ctx;
	shim_peer_t peer;

	calling = argc == 2 && strcmp(argv[1], "call") == 0;
	if (!calling && (argc != 2 || strcmp(argv[1], "listen") != 0))
		die("usage: pingpong listen | pingpong call");
	check(shim_context_open(NULL, &ctx));
	check(shim_endpoint_open(ctx, NULL, &ep));

	if (calling) {
		if (!fgets(text, sizeof(text), stdin))
			die("no address on standard input");
		check(shim_address_parse(text, &address));
		check(shim_peer_add(ep, &address, &peer));
		hit(peer, 0);
	} else {
		check(shim_address_format(shim_endpoint_address(ep), text,
					  sizeof(text)));
		puts(text);
		fflush(stdout);
		/* The first ping's completion names the caller. */
		expect(SHIM_PEER_ANY, 0);
	}
	play();

	check(shim_endpoint_close(ep));
	check(shim_context_close(ctx));
	return 0;
}
