// SPDX-License-Identifier: GPL-2.0
/*
 * A round trip of 8 bytes between a hub and one of its peers. The hub receives
 * from any peer. The peers share one core, so each request says which of them
 * gets the next.
 */
#include <stdio.h>

#include "bench.h"

#define WARM_UP_NS (70 * NS_PER_MS)
#define MEASURE_NS (40 * NS_PER_MS)

struct turn {
	uint32_t crowd;
	uint32_t member;
};

struct hubs {
	struct crowd crowds[2];
	struct turn turn;
	bool all_in_turn;
};

static void send_and_receive(struct shim_endpoint *ep, shim_peer_t peer,
			     struct turn *turn)
{
	const struct turn request = *turn;

	MUST(!shim_recv(ep, SHIM_PEER_ANY, turn, sizeof(*turn), NULL));
	MUST(!shim_send(ep, peer, &request, sizeof(request), NULL));
	await_success(ep);
	await_success(ep);
}

static void answer(int sock, void *arg)
{
	struct hubs *hubs = arg;
	struct turn turn = {};

	pin_to_cpu(1);
	crowd_join(&hubs->crowds[0], sock);
	crowd_join(&hubs->crowds[1], sock);
	for (;;) {
		const struct crowd *crowd = &hubs->crowds[turn.crowd];
		struct shim_endpoint *ep = crowd->members[turn.member];
		const shim_peer_t hub = crowd->ids[turn.member];

		MUST(!shim_recv(ep, hub, &turn, sizeof(turn), NULL));
		await_success(ep);
		MUST(!shim_send(ep, hub, &turn, sizeof(turn), NULL));
		await_success(ep);
	}
}

static void round_trip(struct hubs *hubs, struct turn next)
{
	const struct crowd *crowd = &hubs->crowds[hubs->turn.crowd];

	send_and_receive(crowd->hub, crowd->ids[hubs->turn.member], &next);
	hubs->turn = next;
}

static double run_for(struct hubs *hubs, uint32_t which, uint64_t duration)
{
	const unsigned int count = hubs->crowds[which].count;
	const uint64_t start = clock_ns();
	uint64_t trips = 0, elapsed;

	do {
		for (uint32_t i = 0; i < 250; i++, trips++)
			round_trip(hubs,
				   (struct turn){ which, hubs->all_in_turn ?
								 i % count :
								 count / 2 });
		elapsed = clock_ns() - start;
	} while (elapsed < duration);
	return (double)elapsed / (double)trips;
}

static double measure(void *hubs, int which)
{
	run_for(hubs, which, WARM_UP_NS);
	return run_for(hubs, which, MEASURE_NS);
}

static void bench_path(enum shim_path path)
{
	struct hubs hubs = { .crowds = { { .path = path, .count = 25 },
					 { .path = path, .count = 250 } } };
	struct test_child child = test_child_start(answer, &hubs);
	char name[64];

	for (int i = 0; i < 2; i++) {
		crowd_open_hub(&hubs.crowds[i]);
		crowd_gather(&hubs.crowds[i], child.sock);
	}
	for (int all = 0; all < 2; all++) {
		hubs.all_in_turn = all;
		snprintf(name, sizeof(name), "%s, %s", shim_path_name(path),
			 all ? "all in turn" : "one active");
		compare(name, measure, &hubs, SCALE_TARGET);
	}
	test_child_kill(&child);
	for (int i = 0; i < 2; i++)
		MUST(!shim_endpoint_close(hubs.crowds[i].hub) &&
		     !shim_context_close(hubs.crowds[i].ctx));
}

void bench_peers(void)
{
	print_heading("Round trip, ns, among peers", "25", "250");
	bench_path(SHIM_PATH_SHM);
	bench_path(SHIM_PATH_TCP);
}
