// SPDX-License-Identifier: MIT
/*
 * Dealing pieces to rails by their measured speed, so that all finish together.
 *
 * A further rail must never cost more than it brings. So it holds no more bytes
 * than it has delivered since it was last late, and the first link takes its
 * pieces over rather than wait for them.
 */
#include "base/clock.h"
#include "proto/stripe.h"

#define PIECE_MIN (128 * KIB)
#define PIECE_MAX (4 * MIB)
#define PIECE_NS (4 * NS_PER_MS)
/* Where pieces pin their memory, or bytes should be left for a rail to come. */
#define SHORT_DEPTH 4
/* 1 Gbit/s. */
#define FIRST_GUESS 0.125
/* A speed is that of about this long. A longer pause was not the link's. */
#define MEMORY_NS (200 * NS_PER_MS)
#define PAUSE_MAX_NS (20 * NS_PER_MS)
/* A rail that moves nothing while others move for this long is late. */
#define SILENCE_NS (200 * NS_PER_MS)
#define JITTER_NS (300 * NS_PER_US)
#define REST_MIN_NS (8 * NS_PER_MS)
#define REST_MAX_NS (500 * NS_PER_MS)
/* An unused rail is tried again, ever more seldom. */
#define PROBE_MIN_NS (100 * NS_PER_MS)
#define PROBE_DOUBLINGS 5
/* One this long is striped even with no use for it yet, as a rail may return. */
#define LONG_TRANSFER (16 * MIB)
/* Most requests that have pieces dealt at a time. */
#define STRIPES_MAX 64

/* The state of the rails during one call. */
struct round {
	struct rails *rails;
	uint64_t now;
	/* Bytes that are in no piece yet. */
	uint64_t undealt;
	uint8_t usable;
	/* A rail is being connected. */
	bool growing;
	uint64_t load[RAILS_MAX];
	unsigned int depth[RAILS_MAX];
};

static struct piece *piece_of(struct list *by_rail)
{
	return container_of(by_rail, struct piece, by_rail);
}

/* In bytes per ns. Until it is measured, a rail counts as like the first. */
static double speed(const struct rails *rails, unsigned int index)
{
	const struct rail_pace *pace = &rails->at[index].pace;

	if (!pace->bytes)
		pace = &rails->at[0].pace;
	return pace->bytes ? pace->bytes / pace->ns : FIRST_GUESS;
}

/* Keeps the speed, but lets what follows soon outweigh it. */
static void forget(struct rail_pace *pace, double keep_ns)
{
	if (pace->ns <= keep_ns)
		return;
	pace->bytes *= keep_ns / pace->ns;
	pace->ns = keep_ns;
}

static bool is_usable(const struct rail *rail, uint64_t now)
{
	return rail_is_up(rail) && !rail->conn->link->stalled &&
	       now >= rail->pace.resume_at;
}

static bool probe_is_due(const struct rail *rail, uint64_t now)
{
	return now - rail->pace.used_at > PROBE_MIN_NS << rail->pace.probes;
}

bool stripe_pays(struct request *req)
{
	struct rails *rails = rails_are_possible(req->conn) ?
				      rails_get(req->conn) :
				      NULL;
	uint64_t now;

	if (!rails || (rails->paired && rails->count == 1))
		return false;
	now = clock_ns();
	rails_review(req->conn, now);
	if (!rails->paired)
		return req->conn->set->nic_count > 1;
	if (req->want >= LONG_TRANSFER || !list_empty(&rails->stripes))
		return true;
	for (unsigned int i = 1; i < rails->count; i++) {
		const double share = speed(rails, i) /
				     (speed(rails, 0) + speed(rails, i));

		if (is_usable(&rails->at[i], now) &&
		    (share * (double)req->want >= PIECE_MIN ||
		     probe_is_due(&rails->at[i], now)))
			return true;
	}
	return false;
}

/* Time counts only when some rail has moved, so a busy peer slows none. */
static void measure(struct round *round)
{
	struct rails *rails = round->rails;
	bool any = false;

	for (unsigned int i = 0; i < rails->count; i++) {
		struct rail *rail = &rails->at[i];

		list_for_each(pos, &rail->pieces) {
			struct piece *piece = piece_of(pos);
			const uint64_t moved = max_u64(piece->req->moved,
						       piece->measured);

			rail->unmeasured += moved - piece->measured;
			piece->measured = moved;
			round->load[i] += piece->len - moved;
			round->depth[i]++;
		}
		any |= rail->unmeasured > 0;
	}
	for (unsigned int i = 0; any && i < rails->count; i++) {
		struct rail *rail = &rails->at[i];
		struct rail_pace *pace = &rail->pace;
		const uint64_t ns = min_u64(round->now - pace->measured_at + 1,
					    PAUSE_MAX_NS + rails->rtt_ns);

		if (!round->depth[i] && !rail->unmeasured)
			continue;
		pace->silent_ns = rail->unmeasured ? 0 : pace->silent_ns + ns;
		pace->bytes += (double)rail->unmeasured;
		pace->ns += (double)ns;
		pace->measured_at = round->now;
		rail->unmeasured = 0;
		forget(pace, MEMORY_NS);
	}
}

/* Whether the first link, which has nothing to do, would be done sooner. */
static bool holds_up_first(const struct round *round, unsigned int index)
{
	const struct rails *rails = round->rails;
	const struct rail *rail = &rails->at[index];
	const struct piece *oldest = piece_of(rail->pieces.next);
	const double taken = (double)(round->now - rail->pace.began_at) -
			     (double)(rails->rtt_ns + JITTER_NS);

	/* Memory that is far from the first link waits for longer. */
	if (!(oldest->whole->state.stripe.nearest & 1))
		return taken > SILENCE_NS + 2 * (double)oldest->len /
						    speed(rails, index);
	return taken > 2 * (double)oldest->len / speed(rails, 0);
}

static void take_back(struct round *round, unsigned int index)
{
	struct rail *rail = &round->rails->at[index];
	const struct piece *oldest = piece_of(rail->pieces.next);
	struct rail_pace *pace = &rail->pace;
	const double first = speed(round->rails, 0);
	const double thought = speed(round->rails, index);
	const double seen = (double)oldest->measured /
			    (double)(round->now - pace->began_at + 1);

	/* A shaper lets a burst through, which looks like great speed. */
	pace->ns = PIECE_NS;
	pace->bytes = ((thought < first ? thought : first) + seen) / 2 *
		      PIECE_NS;
	pace->trusted = 0;
	pace->silent_ns = 0;
	if (!oldest->measured) {
		pace->rest_ns = min_u64(max_u64(2 * pace->rest_ns, REST_MIN_NS),
					REST_MAX_NS);
		pace->resume_at = round->now + pace->rest_ns;
	}
	round->usable &= ~(1u << index);
	while (!list_empty(&rail->pieces))
		request_end(piece_of(list_pop(&rail->pieces))->req, -ECANCELED);
}

/* The bytes that a rail may yet take, if those in @mask are to end together. */
static double quota(const struct round *round, unsigned int index, uint8_t mask)
{
	double bytes = (double)round->undealt, all = 0;

	for (unsigned int i = 0; i < round->rails->count; i++) {
		if (!(mask & 1u << i))
			continue;
		bytes += (double)round->load[i];
		all += speed(round->rails, i);
	}
	return bytes * speed(round->rails, index) / all -
	       (double)round->load[index];
}

/* Gives 0 if the rail is to get no piece of the @left bytes for now. */
static uint64_t piece_len(struct round *round, unsigned int index, uint8_t mask,
			  uint64_t left)
{
	struct rails *rails = round->rails;
	struct rail *rail = &rails->at[index];
	const double share = quota(round, index, mask);
	const uint64_t load = round->load[index];
	/* The first link is never kept short by what we think of it. */
	const uint64_t least = index ? PIECE_MIN : 4 * PIECE_MIN;
	const double usual = speed(rails, index) *
			     (PIECE_NS + (double)rails->rtt_ns / 2);
	uint64_t len = min_u64(max_u64((uint64_t)usual, least), PIECE_MAX);

	if (round->depth[index] >= (rail->conn->link->rdma || round->growing ?
					    SHORT_DEPTH :
					    RAIL_DEPTH))
		return 0;
	len = min_u64(len, share > 0 ? (uint64_t)share : 0);
	if (index)
		len = min_u64(len,
			      max_u64(rail->pace.trusted + PIECE_MIN, load) -
				      load);
	len = align_down(len, 4 * KIB);

	if (index && !load && probe_is_due(rail, round->now)) {
		rail->pace.probes += rail->pace.probes < PROBE_DOUBLINGS;
		forget(&rail->pace, PIECE_NS / 2.0);
		return min_u64(PIECE_MIN, left);
	}
	/* The lowest rail takes what is too little to share. */
	if (!(mask & ((1u << index) - 1)) && (len || !load)) {
		len = max_u64(len, PIECE_MIN);
		return left < len + PIECE_MIN ? left : len;
	}
	if (len < PIECE_MIN)
		return 0;
	if (load || len > PIECE_MIN)
		rail->pace.probes = 0;
	return min_u64(len, left);
}

static void note_piece(struct round *round, unsigned int index, uint64_t len)
{
	struct rail_pace *pace = &round->rails->at[index].pace;

	if (!round->depth[index]++) {
		pace->measured_at = round->now;
		pace->began_at = round->now;
	}
	pace->used_at = round->now;
	round->load[index] += len;
}

static void deal_request(struct round *round, struct request *whole)
{
	struct stripe *stripe = &whole->state.stripe;
	const uint8_t mask = round->usable & stripe->nearest ?: round->usable;
	bool dealt = true;

	while (!list_empty(&stripe->undone) && !stripe->failure &&
	       round->depth[0] < 2 * RAIL_DEPTH) {
		note_piece(round, 0,
			   list_first_entry(&stripe->undone, struct piece, node)
				   ->len);
		piece_start_again(whole);
	}
	while (dealt) {
		dealt = false;
		for (unsigned int i = round->rails->count; i--;) {
			const uint64_t left = whole->want - stripe->next.done;
			uint64_t len;

			if (!left || stripe->failure)
				return;
			len = mask & 1u << i ? piece_len(round, i, mask, left) :
					       0;
			if (!len ||
			    round->now < round->rails->at[i].pace.resume_at)
				continue;
			note_piece(round, i, len);
			round->undealt -= len;
			piece_start(whole, i, len);
			dealt = true;
		}
	}
}

static void deal_all(struct round *round)
{
	const struct list *stripes = &round->rails->stripes;
	struct request *due[STRIPES_MAX];
	unsigned int count = 0;

	round->undealt = 0;
	for (struct list *pos = stripes->next;
	     pos != stripes && count < STRIPES_MAX; pos = pos->next) {
		struct request *whole = stripe_request(pos);

		round->undealt += whole->want - whole->state.stripe.next.done;
		due[count++] = whole;
	}
	for (unsigned int i = 0; i < count; i++)
		deal_request(round, due[i]);
}

bool stripe_deal(struct connection *conn)
{
	struct round round = { .rails = conn->rails,
			       .now = clock_ns(),
			       .usable = 1 };
	struct rails *rails = conn->rails;
	bool taken = false, timed = false;

	rails_review(conn, round.now);
	measure(&round);
	round.growing = !rails->paired;
	for (unsigned int i = 1; i < rails->count; i++) {
		const struct rail *rail = &rails->at[i];

		round.usable |= is_usable(rail, round.now) << i;
		round.growing |= !rail_is_up(rail) && !rail->why_down;
	}
	deal_all(&round);

	for (unsigned int i = 1; i < rails->count; i++) {
		if (list_empty(&rails->at[i].pieces))
			continue;
		timed = true;
		if (rails->at[i].pace.silent_ns > SILENCE_NS + rails->rtt_ns ||
		    (!round.depth[0] && holds_up_first(&round, i))) {
			take_back(&round, i);
			taken = true;
		}
	}
	if (taken)
		deal_all(&round);
	/* The oldest request keeps calling for as long as time matters. */
	if (timed && !list_empty(&rails->stripes))
		request_schedule(stripe_request(rails->stripes.next));
	return timed;
}
