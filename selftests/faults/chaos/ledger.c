// SPDX-License-Identifier: GPL-2.0
/*
 * Holding each send's result against what its receiver got. The record is on
 * the board, so it outlives a sender that is killed.
 */
#include <inttypes.h>

#include "faults/chaos/worker.h"

#define FATE_BITS 8
/* A worker that has missed a message for this long is not killed. */
#define SUSPECT_NS (500 * NS_PER_MS)
/* What was sent this long before a cut may still have been under way. */
#define UNDER_WAY_NS (2 * NS_PER_S)

enum fate {
	SUCCEEDED = 1 << 0,
	/* It was refused, or ended with ECANCELED. */
	WITHDRAWN = 1 << 1,
	/* It may or may not arrive. */
	FAILED = 1 << 2,
	ARRIVED = 1 << 3,
};

/* When the oldest open message from each seat was last seen to be queued. */
static uint64_t queued_at[SEATS_MAX];

static struct ledger *ledger_of(unsigned int from, unsigned int to)
{
	return &me.board->ledgers[seat_of(from)][seat_of(to)];
}

static struct ledger_entry *entry_of(struct ledger *ledger, uint64_t number)
{
	return &ledger->entries[number % LEDGER_ENTRIES];
}

uint64_t ledger_add(unsigned int to, uint64_t previous)
{
	struct ledger *ledger = ledger_of(me.life, to);
	const uint64_t number = ledger->added + 1;
	struct ledger_entry *entry = entry_of(ledger, number);

	if (number - ledger->settled > LEDGER_ENTRIES)
		return 0;
	entry->state = number << FATE_BITS;
	entry->from = me.life;
	entry->to = to;
	entry->previous = previous;
	ledger->added = number;
	return number;
}

/* Returns all of the message's fates, or 0 if its entry has been reused. */
static unsigned int add_fate(unsigned int from, unsigned int to,
			     uint64_t number, enum fate fate)
{
	struct ledger_entry *entry = entry_of(ledger_of(from, to), number);
	uint64_t state = entry->state;

	do {
		if (state >> FATE_BITS != number)
			return 0;
	} while (!atomic_compare_exchange_weak(&entry->state, &state,
					       state | fate));
	CHECK(!(state & fate), "message %" PRIu64 " from life %u came twice",
	      number, from);
	state |= fate;
	CHECK(!(state & ARRIVED && state & WITHDRAWN),
	      "message %" PRIu64
	      " from life %u to life %u arrived, although its send was refused or ended with ECANCELED",
	      number, from, to);
	return state & ((1 << FATE_BITS) - 1);
}

void ledger_sent(unsigned int to, uint64_t number, int error)
{
	struct ledger_entry *entry = entry_of(ledger_of(me.life, to), number);

	/* Only this process could reuse the entry. */
	if (entry->state >> FATE_BITS == number)
		entry->ended_at = clock_ns();
	add_fate(me.life, to, number,
		 !error		    ? SUCCEEDED :
		 error == ECANCELED ? WITHDRAWN :
				      FAILED);
}

static bool is_reaped(unsigned int life)
{
	return me.board->seat[seat_of(life)].reaped >= life;
}

uint64_t ledger_arrived(unsigned int from, uint64_t number)
{
	const uint64_t previous =
		entry_of(ledger_of(from, me.life), number)->previous;
	const unsigned int fates = add_fate(from, me.life, number, ARRIVED);

	if (fates & SUCCEEDED && is_reaped(from))
		count(TOTAL_OUTLIVED_SENDER, 1);
	return fates ? previous : 0;
}

static bool long_cut_explains(const struct ledger_entry *entry)
{
	const uint64_t from = me.board->long_cut_from;

	return from &&
	       host_of(seat_of(entry->from)) != host_of(seat_of(me.life)) &&
	       entry->ended_at + UNDER_WAY_NS >= from &&
	       entry->ended_at <= from + LONG_CUT_MS * NS_PER_MS + UNDER_WAY_NS;
}

/* Passes the entries that need no more watching. Returns for how long the next has been due. */
static uint64_t settle(struct ledger *ledger)
{
	for (; ledger->settled < ledger->added; ledger->settled++) {
		const uint64_t number = ledger->settled + 1;
		const struct ledger_entry *entry = entry_of(ledger, number);
		/* Read first, since the state is final only after that. */
		const bool sender_gone = is_reaped(entry->from);
		const uint64_t state = entry->state;
		uint64_t due;

		if (entry->to != me.life ||
		    state & (ARRIVED | WITHDRAWN | FAILED))
			continue;
		if (!(state & SUCCEEDED)) {
			if (sender_gone)
				continue;
			break;
		}
		due = clock_ns() -
		      max_u64(entry->ended_at, queued_at[seat_of(entry->from)]);
		/* Every receive that it fits may be waiting for a stopped peer. */
		if (due > SUSPECT_NS &&
		    message_is_queued(entry->from, number)) {
			queued_at[seat_of(entry->from)] = clock_ns();
			break;
		}
		if (due > UNDER_WAY_NS && long_cut_explains(entry)) {
			count(TOTAL_EXCUSED, 1);
			continue;
		}
		CHECK(due < CHAOS_PATIENCE_MS * NS_PER_MS,
		      "message %" PRIu64
		      " from life %u%s never arrived, although its send succeeded",
		      number, entry->from,
		      sender_gone ? ", which has ended," : "");
		return due;
	}
	return 0;
}

void ledger_check(void)
{
	uint64_t due = 0;

	for (unsigned int from = 0; from < me.board->seats; from++)
		due = max_u64(due, settle(ledger_of(from, me.life)));
	me.seat->spared = due > SUSPECT_NS;
}

bool ledger_awaits(unsigned int from)
{
	struct ledger *ledger = ledger_of(from, me.life);

	settle(ledger);
	return ledger->settled < ledger->added &&
	       entry_of(ledger, ledger->settled + 1)->from <= from;
}
