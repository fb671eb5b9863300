// SPDX-License-Identifier: GPL-2.0
/* The blows: kills, stops, clean restarts and cuts, in a seeded order. */
#include <signal.h>

#include "common/process.h"
#include "faults/chaos/fleet.h"

#define STOP_MS_MAX 400
#define SHORT_CUT_MS_MAX 300
#define CUTS_PER_LONG_CUT 6

struct weather {
	struct fleet *fleet;
	const struct storm *storm;
	/* When each stop, and the cut, ends; 0 if there is none. */
	uint64_t resume_at[SEATS_MAX];
	uint64_t mend_at;
};

static uint64_t roll(struct weather *weather, uint64_t limit)
{
	return random_below(&weather->fleet->random, limit);
}

/* A worker that is quitting may have gone, but it is not reaped yet. */
static void send_signal(const struct weather *weather, unsigned int seat,
			int signal)
{
	const pid_t pid = weather->fleet->pids[seat];

	MUST(pid > 0 && !kill(pid, signal));
}

static void relent(struct weather *weather, uint64_t now)
{
	for (unsigned int seat = 0; seat < SEATS_MAX; seat++) {
		if (!weather->resume_at[seat] || weather->resume_at[seat] > now)
			continue;
		weather->resume_at[seat] = 0;
		send_signal(weather, seat, SIGCONT);
	}
	if (weather->mend_at && weather->mend_at <= now) {
		weather->mend_at = 0;
		fleet_set_link(weather->fleet, true);
	}
}

static void cut(struct weather *weather, unsigned int short_ms)
{
	struct fleet *fleet = weather->fleet;
	const bool is_long = weather->storm->long_cuts &&
			     fleet->cuts % CUTS_PER_LONG_CUT == 1;

	if (weather->mend_at)
		return;
	if (is_long)
		fleet->board->long_cut_from = clock_ns();
	fleet_set_link(fleet, false);
	weather->mend_at = deadline_in(is_long ? LONG_CUT_MS : short_ms);
}

/* Every blow takes as many numbers, so that timing does not change the order. */
static void strike(struct weather *weather)
{
	struct fleet *fleet = weather->fleet;
	const unsigned int seat = roll(weather, fleet->board->seats);
	const unsigned int percent = roll(weather, 100);
	const uint64_t length = roll(weather, UINT32_MAX);

	if (percent < 3) {
		cut(weather, length % SHORT_CUT_MS_MAX);
	} else if (percent < 30 || !seat || fleet->board->seat[seat].spared) {
		send_signal(weather, seat, SIGSTOP);
		weather->resume_at[seat] =
			weather->resume_at[seat] ?:
				deadline_in(length % STOP_MS_MAX);
		fleet->stops++;
	} else if (percent < 45) {
		fleet->board->seat[seat].order = ORDER_QUIT;
	} else {
		fleet_kill(fleet, seat);
		fleet_start(fleet, seat);
	}
}

/* Cancels, imports, and every path, protocol and kind of memory. */
static bool tried_everything(const struct fleet *fleet)
{
	const struct board *board = fleet->board;

	for (int total = TOTAL_CANCELLED; total < TOTALS; total++) {
		if (total == TOTAL_PROTOCOLS + SHIM_PROTOCOL_DEVICE &&
		    !(board->kinds >> SHIM_MEM_CUDA))
			continue;
		if (!board->totals[total] &&
		    (total < TOTAL_KINDS ||
		     board->kinds & 1u << (total - TOTAL_KINDS)))
			return false;
	}
	return true;
}

void storm_run(struct fleet *fleet, const struct storm *storm)
{
	struct weather weather = { .fleet = fleet, .storm = storm };
	uint64_t end;

	for (unsigned int seat = 0; seat < fleet->board->seats; seat++)
		fleet_start(fleet, seat);
	fleet_await_contact(fleet);

	end = deadline_in(storm->milliseconds);
	cut(&weather, SHORT_CUT_MS_MAX / 2);
	while (clock_ns() < end || fleet->kills < storm->kills) {
		fleet_watch(fleet, roll(&weather, 2000 * storm->pause_ms));
		relent(&weather, clock_ns());
		strike(&weather);
	}
	relent(&weather, NO_DEADLINE);

	for (end = deadline_in(CHAOS_PATIENCE_MS); !tried_everything(fleet);
	     fleet_watch(fleet, 1000))
		MUST(clock_ns() < end);
}
