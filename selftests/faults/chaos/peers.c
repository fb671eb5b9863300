// SPDX-License-Identifier: GPL-2.0
/* Following the other seats, and telling which failures have a cause. */
#include "faults/chaos/worker.h"

#define RETRY_MS 30
/* How long after a cut TCP's timers may still blame it. */
#define CUT_ECHO_NS (20 * NS_PER_S)

bool life_has_ended(unsigned int life)
{
	return me.board->seat[seat_of(life)].life != life;
}

static bool cut_explains(unsigned int life, int error)
{
	const uint64_t until = me.board->cut_until, now = clock_ns();

	if (host_of(seat_of(life)) == host_of(seat_of(me.life)) || !until ||
	    until < now - min_u64(now, CUT_ECHO_NS))
		return false;
	return error == ETIMEDOUT || error == ECONNRESET ||
	       error == EHOSTUNREACH || error == ENETUNREACH;
}

static bool end_explains(unsigned int life, int error)
{
	/* With EACCES, another process has the port by now. */
	return life_has_ended(life) &&
	       (error == ECONNRESET || error == ECONNREFUSED ||
		error == ECANCELED || error == EACCES);
}

void check_explained(unsigned int life, int error)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };
	const struct peer *peer = &me.peers[seat_of(life)];

	if (life && (end_explains(life, error) || cut_explains(life, error)))
		return;
	if (me.closing && error == ECANCELED)
		return;
	if (life && peer->life == life)
		shim_peer_query(me.ep, peer->id, &info);
	worker_fail("nothing explains \"%s\" from life %u%s: %s",
		    strerror(error), life,
		    life_has_ended(life) ? ", which has ended" : "",
		    info.reason);
}

void peer_tally(struct peer *peer)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };

	MUST(!shim_peer_query(me.ep, peer->id, &info));
	for (int i = 0; i <= SHIM_PROTOCOL_DEVICE; i++) {
		const uint64_t fresh = info.received[i] - peer->tallied[i];

		peer->tallied[i] = info.received[i];
		count(TOTAL_PROTOCOLS + i, fresh);
		count(info.path == SHIM_PATH_SHM ? TOTAL_SHM : TOTAL_TCP,
		      fresh);
	}
}

/* Returns false if the peer is still reading our CUDA memory. */
static bool try_remove(struct peer *peer)
{
	int err;

	if (!peer->life)
		return true;
	err = shim_peer_remove(me.ep, peer->id);
	if (err == -EBUSY)
		return false;
	MUST(!err);
	lane_close(peer);
	*peer = (struct peer){};
	return true;
}

void peers_remove_all(void)
{
	for (unsigned int i = 0; i < me.board->seats; i++)
		MUST(try_remove(&me.peers[i]));
}

static void refresh(struct peer *peer, const struct seat *seat)
{
	struct shim_address address;
	const unsigned int life = notice_read(&seat->address, &address,
					      sizeof(address));

	/*
	 * A dead peer stays until its successor comes, to fail by itself, and
	 * until its messages are in, since removing it drops them.
	 */
	if (life && life != peer->life &&
	    !(peer->life && ledger_awaits(peer->life)) && try_remove(peer)) {
		peer->life = life;
		peer->address = address;
		MUST(!shim_peer_add(me.ep, &address, &peer->id));
		lane_open(peer);
	} else if (peer->retry_at && clock_ns() >= peer->retry_at) {
		shim_peer_t id;

		peer->retry_at = 0;
		MUST(!shim_peer_add(me.ep, &peer->address, &id));
		MUST(id == peer->id);
	}
}

void peers_refresh(void)
{
	for (unsigned int i = 0; i < me.board->seats; i++)
		refresh(&me.peers[i], &me.board->seat[i]);
}

void peer_on_lost(const struct shim_completion *event)
{
	for (struct peer *peer = me.peers; peer < me.peers + SEATS_MAX;
	     peer++) {
		if (!peer->life || peer->id != event->peer)
			continue;
		check_explained(peer->life, event->error);
		peer->was_lost = true;
		peer->retry_at = deadline_in(RETRY_MS);
		/* What was under way may be lost. */
		peer->last_strict = 0;
	}
}

struct peer *peer_pick(void)
{
	struct peer *peer = &me.peers[roll(me.board->seats)];

	return peer->life && !peer->retry_at ? peer : NULL;
}
