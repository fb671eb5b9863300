// SPDX-License-Identifier: GPL-2.0
/* A token goes round 8 processes on one core, by pipes and by shim_wait(). */
#include <fcntl.h>
#include <unistd.h>

#include "bench.h"

#define PROCESSES 8
#define LAPS 1500
#define RING_TARGET 3

struct ring {
	int pipes[PROCESSES][2];
	/* The rest is of this process. */
	int rank;
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	shim_peer_t next;
};

static void pass_token(struct ring *ring, bool by_shim, uint64_t token)
{
	const int fd = ring->pipes[(ring->rank + 1) % PROCESSES][1];

	if (!by_shim) {
		MUST(write(fd, &token, sizeof(token)) == sizeof(token));
		return;
	}
	MUST(!shim_send(ring->ep, ring->next, &token, sizeof(token), NULL));
	await_success(ring->ep);
}

static uint64_t take_token(struct ring *ring, bool by_shim)
{
	const int fd = ring->pipes[ring->rank][0];
	uint64_t token;

	if (!by_shim) {
		MUST(read(fd, &token, sizeof(token)) == sizeof(token));
		return token;
	}
	MUST(!shim_recv(ring->ep, SHIM_PEER_ANY, &token, sizeof(token), NULL));
	await_success(ring->ep);
	return token;
}

static void open_ring(struct ring *ring)
{
	MUST(!shim_context_open(NULL, &ring->ctx));
	ring->ep = open_endpoint(ring->ctx, SHIM_PATH_SHM);
}

/* The token says how it comes the next time. */
static void relay(int sock, void *arg)
{
	struct ring *ring = arg;
	bool by_shim = false;

	open_ring(ring);
	ring->next = introduce(ring->ep, sock);
	for (;;) {
		const uint64_t token = take_token(ring, by_shim);

		pass_token(ring, by_shim, token);
		by_shim = token;
	}
}

static double measure(void *ring, int by_shim)
{
	const uint64_t start = clock_ns();

	for (int lap = 1; lap <= LAPS; lap++) {
		pass_token(ring, by_shim, lap == LAPS ? !by_shim : by_shim);
		take_token(ring, by_shim);
	}
	return (double)(clock_ns() - start) / (LAPS * PROCESSES);
}

void bench_ring(void)
{
	struct test_child children[PROCESSES];
	struct shim_address next;
	struct ring ring;

	for (int i = 0; i < PROCESSES; i++)
		MUST(!pipe2(ring.pipes[i], O_CLOEXEC));
	for (ring.rank = 1; ring.rank < PROCESSES; ring.rank++)
		children[ring.rank] = test_child_start(relay, &ring);
	ring.rank = 0;
	open_ring(&ring);
	next = *shim_endpoint_address(ring.ep);
	for (int i = PROCESSES - 1; i; i--) {
		test_send(children[i].sock, &next, sizeof(next));
		MUST(test_recv(children[i].sock, &next, sizeof(next)));
	}
	MUST(!shim_peer_add(ring.ep, &next, &ring.next));

	print_heading("Token's hop, ns, by", "pipes", "shm");
	compare("8 processes on one core", measure, &ring, RING_TARGET);

	for (int i = 1; i < PROCESSES; i++)
		test_child_kill(&children[i]);
	for (int i = 0; i < PROCESSES; i++) {
		close(ring.pipes[i][0]);
		close(ring.pipes[i][1]);
	}
	MUST(!shim_endpoint_close(ring.ep) && !shim_context_close(ring.ctx));
}
