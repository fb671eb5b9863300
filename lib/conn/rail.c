// SPDX-License-Identifier: MIT
/*
 * Dialling and losing rails. The client of the first link dials them too, since
 * it may not be reachable itself. Either end starts a round on the first link:
 *
 *	client				server
 *	RAILS_ASK		->
 *				<-	RAILS_OFFER (token, addresses)
 *	RAILS_PAIRED		->
 *
 * The client then dials each rail that is down. Its HELLO has the token with the
 * rail's index, so no other peer can join a rail to this connection.
 */
#include "conn/rail.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"

#define ROUND_NS (250 * NS_PER_MS)
/* Short, so that TCP's backoff never delays the return of a rail. */
#define GIVE_UP_NS NS_PER_S
#define DIAL_NS (1500 * NS_PER_MS)
#define NIC_BITS 4

static bool is_server(const struct connection *conn)
{
	return conn->link->inet->incoming;
}

struct rails *rails_get(struct connection *conn)
{
	struct rails *rails = conn->rails;

	if (rails)
		return rails;
	rails = calloc(1, sizeof(*rails));
	if (!rails || random_fill(&rails->token, sizeof(rails->token))) {
		free(rails);
		return NULL;
	}
	rails->token -= rails->token % RAILS_MAX;
	rails->count = 1;
	rails->at[0].conn = conn;
	list_init(&rails->stripes);
	for (unsigned int i = 0; i < RAILS_MAX; i++)
		list_init(&rails->at[i].pieces);
	conn->rails = rails;
	return rails;
}

static void explain(struct rail *rail, const char *why)
{
	free(rail->why_down);
	rail->why_down = why ? strdup(why) : NULL;
}

/* Parts a rail from its connection, which the next progress frees. */
static void drop(struct rail *rail, int err)
{
	struct connection *conn = rail->conn;

	if (!conn)
		return;
	conn_break(conn, err);
	explain(rail, conn->reason);
	conn->first = NULL;
	rail->conn = NULL;
}

static int attach(struct connection *first, unsigned int index,
		  struct link *link)
{
	struct connection *conn = conn_new(first->set, first->id);
	struct rail *rail = &first->rails->at[index];

	if (!conn)
		return fail_no_memory();
	conn->state = SHIM_PEER_CONNECTING;
	conn->deadline = NO_DEADLINE;
	list_add_tail(&conn->connecting, &first->set->connecting);
	conn->first = first;
	conn->rail = index;
	conn->link = link;
	link->user = conn;
	link->dial_ns = DIAL_NS;
	rail->conn = conn;
	rail->stalled_since = 0;
	rail->pace = (struct rail_pace){};
	return 0;
}

int rail_admit(struct peer_slot *slot, struct link *link)
{
	struct connection *first = slot ? slot->conn : NULL;
	const unsigned int index = link->rail % RAILS_MAX;

	if (!first || !first->rails || !is_server(first) || !index ||
	    link->ops != first->link->ops ||
	    link->rail - index != first->rails->token)
		return fail(ENOTCONN, "the rail belongs to no connection");
	drop(&first->rails->at[index],
	     fail(ECONNRESET, "the peer has dialled it again"));
	first->rails->given_up &= ~(1u << index);
	return attach(first, index, link);
}

void rail_lose(struct connection *conn)
{
	if (conn->first) {
		conn->first->rails->given_up |= 1u << conn->rail;
		drop(&conn->first->rails->at[conn->rail], conn->error);
	}
	conn->state = SHIM_PEER_LOST;
	conn->set->on_lost(conn);
	conn_drop_controls(conn);
	conn->link->ops->disconnect(conn->link);
	list_del(&conn->backlog);
	list_del(&conn->connecting);
	conn_destroy(conn);
}

void rails_close(struct connection *conn)
{
	for (unsigned int i = 1; conn->rails && i < RAILS_MAX; i++) {
		drop(&conn->rails->at[i], conn->error);
		explain(&conn->rails->at[i], NULL);
	}
	free(conn->rails);
	conn->rails = NULL;
}

void rails_reap(struct conn_set *set)
{
	list_for_each_safe(pos, &set->backlog) {
		struct connection *conn = container_of(pos, struct connection,
						       backlog);

		if (conn->rail && conn->error)
			rail_lose(conn);
	}
}

static void offer(struct connection *conn)
{
	struct conn_set *set = conn->set;
	struct rails *rails = conn->rails;
	struct wire_nic nics[RAILS_MAX] = {};
	const struct frame frame = {
		.type = FRAME_RAILS,
		.len = set->nic_count * sizeof(*nics),
		.arg = { RAILS_OFFER, rails->token, rails->given_up },
	};

	for (unsigned int i = 0; i < set->nic_count; i++) {
		struct path *path;

		memcpy(nics[i].ip, &set->nics[i].addr.iface.ip,
		       sizeof(nics[i].ip));
		if (!path_on_nic(set, conn->link->ops, i, &path))
			memcpy(nics[i].port, path->inet->port,
			       sizeof(nics[i].port));
		else
			for (unsigned int j = 1; j < rails->count; j++)
				if (rails->at[j].nic == i)
					explain(&rails->at[j],
						shim_last_error());
	}
	rails->given_up = 0;
	conn_control_with(conn, &frame, nics);
}

static int dial(struct connection *first, unsigned int index,
		const struct wire_nic *theirs)
{
	struct address address = first->link->inet->remote;
	struct link *link;
	struct path *path;
	int err = path_on_nic(first->set, first->link->ops,
			      first->rails->at[index].nic, &path);

	if (err)
		return err;
	if (all_zero(theirs->port, sizeof(theirs->port)))
		return fail(EHOSTUNREACH, "the peer cannot listen on its end");
	memcpy(address.ip, theirs->ip, sizeof(address.ip));
	err = inet_link_connect(path->inet, &address, theirs->port,
				first->rails->token + index, &link);
	if (err)
		return err;
	err = attach(first, index, link);
	if (err)
		link->ops->disconnect(link);
	return err;
}

static int malformed(void)
{
	return fail(EPROTO, "the peer described its interfaces wrongly");
}

static int on_offer(struct connection *conn, const struct frame *frame,
		    const void *payload)
{
	struct frame reply = { .type = FRAME_RAILS, .arg = { RAILS_PAIRED } };
	struct wire_nic theirs[RAILS_MAX] = {};
	struct rails *rails = conn->rails;

	if (frame->len > sizeof(theirs) || frame->len % sizeof(*theirs) ||
	    frame->arg[1] % RAILS_MAX)
		return malformed();
	if (frame->len)
		memcpy(theirs, payload, frame->len);
	if (!rails->paired)
		nics_pair(conn, theirs, frame->len / sizeof(*theirs));
	rails->paired = true;
	rails->asked = false;
	rails->token = frame->arg[1];

	reply.arg[1] = rails->count;
	for (unsigned int i = 0; i < rails->count; i++)
		reply.arg[2] |= (uint64_t)(rails->at[i].nic << NIC_BITS |
					   rails->at[i].their_nic)
				<< 8 * i;
	conn_control(conn, &reply);

	for (unsigned int i = 1; i < rails->count; i++) {
		struct rail *rail = &rails->at[i];

		if (frame->arg[2] & 1u << i)
			drop(rail, fail(ECONNRESET, "the peer has lost it"));
		if (!rail->conn && dial(conn, i, &theirs[rail->their_nic]))
			explain(rail, shim_last_error());
	}
	return 0;
}

static int on_paired(struct connection *conn, const struct frame *frame)
{
	struct rails *rails = conn->rails;

	rails->asked = false;
	if (rails->paired)
		return 0;
	if (!frame->arg[1] || frame->arg[1] > RAILS_MAX)
		return malformed();
	for (unsigned int i = 0; i < frame->arg[1]; i++) {
		const uint8_t pair = frame->arg[2] >> 8 * i;
		const uint8_t ours = pair % (1u << NIC_BITS);

		if (ours >= (conn->set->nic_count ?: 1) ||
		    pair >> NIC_BITS >= RAILS_MAX)
			return malformed();
		rails->at[i].nic = ours;
		rails->at[i].their_nic = pair >> NIC_BITS;
	}
	rails->count = frame->arg[1];
	rails->paired = true;
	return 0;
}

int rails_on_frame(struct connection *conn, const struct frame *frame,
		   const void *payload)
{
	const uint64_t step = frame->arg[0];

	if (!conn->link->inet || step > RAILS_PAIRED ||
	    is_server(conn) == (step == RAILS_OFFER))
		return fail(EPROTO, "the peer asked for rails out of turn");
	/* Without an answer, the peer does not ask again. */
	if (!rails_get(conn))
		return 0;
	if (step == RAILS_OFFER)
		return on_offer(conn, frame, payload);
	if (step == RAILS_PAIRED)
		return on_paired(conn, frame);
	offer(conn);
	return 0;
}

static void check_stall(struct rails *rails, unsigned int index, uint64_t now)
{
	struct rail *rail = &rails->at[index];

	if (!rail->conn || !rail->conn->link->stalled)
		rail->stalled_since = 0;
	else if (!rail->stalled_since)
		rail->stalled_since = now;
	else if (now - rail->stalled_since >= GIVE_UP_NS)
		conn_break(rail->conn,
			   fail(ETIMEDOUT, "the link has fallen silent"));
}

void rails_review(struct connection *conn, uint64_t now)
{
	struct rails *rails = conn->rails;
	bool any_down = !rails->paired;

	for (unsigned int i = 1; i < rails->count; i++) {
		check_stall(rails, i, now);
		any_down |= !rails->at[i].conn;
	}
	if (!any_down || rails->asked || now - rails->asked_at < ROUND_NS)
		return;
	rails->asked = true;
	rails->asked_at = now;
	if (is_server(conn))
		offer(conn);
	else
		conn_control(conn, &(struct frame){ .type = FRAME_RAILS,
						    .arg = { RAILS_ASK } });
}

uint64_t rails_arrived(const struct connection *conn)
{
	uint64_t sum = 0;

	if (conn->path != SHIM_PATH_TCP)
		return 0;
	for (unsigned int i = 1; conn->rails && i < RAILS_MAX; i++)
		sum += conn->rails->at[i].carried[0];
	return sum;
}

void rails_describe(const struct connection *conn, char *text, size_t size)
{
	const struct rails *rails = conn->rails;
	const struct conn_set *set = conn->set;
	size_t used = strlen(text);

	if (!rails || !rails->paired || rails->count + set->nic_count <= 2)
		return;
	for (unsigned int i = 0; i < set->nic_count && used < size; i++) {
		const char *why = "it reaches no interface of the peer's";
		uint64_t sent = 0, received = 0;

		for (unsigned int j = 0; j < rails->count; j++) {
			const struct rail *rail = &rails->at[j];

			if (rail->nic != i)
				continue;
			received += rail->carried[0];
			sent += rail->carried[1];
			if (rail_is_up(rail))
				why = NULL;
			else if (why)
				why = rail->why_down ?: "it is not connected";
		}
		used += snprintf(text + used, size - used,
				 "%s%s: sent %" PRIu64 ", received %" PRIu64
				 "%s%.120s",
				 used ? "; " : "", set->nics[i].addr.name, sent,
				 received, why ? ", unused: " : "", why ?: "");
	}
}
