// SPDX-License-Identifier: MIT
/* A connection's state, and the reason that it gives the user. */
#include "conn/connection.h"

#include <inttypes.h>
#include <stdio.h>

struct connection *conn_new(struct conn_set *set, shim_peer_t id)
{
	struct connection *conn = calloc(1, sizeof(*conn));

	if (!conn)
		return NULL;
	conn->set = set;
	conn->id = id;
	list_init(&conn->backlog);
	list_init(&conn->controls);
	list_init(&conn->unstarted);
	list_init(&conn->fenced);
	list_init(&conn->streams);
	list_init(&conn->in_flight);
	list_init(&conn->requests);
	list_init(&conn->connecting);
	list_init(&conn->departed);
	list_init(&conn->creditor);
	list_init(&conn->throttled);
	list_init(&conn->receives);
	list_init(&conn->messages[0]);
	list_init(&conn->messages[1]);
	return conn;
}

int conn_create(struct conn_set *set, struct peer_slot *slot)
{
	slot->conn = conn_new(set, slot->id);
	return slot->conn ? 0 : fail_no_memory();
}

void conn_destroy(struct connection *conn)
{
	conn->set->budget_used -= conn->from_budget;
	free(conn->reason);
	free(conn);
}

void conn_reset(struct connection *conn)
{
	conn->state = SHIM_PEER_IDLE;
	conn->error = 0;
	conn->last_number = 0;
	conn->their_last_number = 0;
	conn->import_after = 0;
	conn->ring_after = 0;
	conn->path_index = 0;
	free(conn->reason);
	conn->reason = NULL;
}

void conn_explain(struct connection *conn, const char *prefix)
{
	char text[SHIM_ERROR_TEXT_MAX];

	snprintf(text, sizeof(text), "%s%s%s", prefix, *prefix ? ": " : "",
		 shim_last_error());
	if (conn->error || (conn->reason && !strcmp(text, conn->reason)))
		return;
	log_line(&conn->set->host.ctx->settings, LOG_INFO,
		 "peer %#" PRIx64 ": %s", conn->id, text);
	free(conn->reason);
	conn->reason = strdup(text);
}

void conn_break(struct connection *conn, int err)
{
	if (conn->error)
		return;
	conn_explain(conn, "");
	conn->error = err;
	conn->clear = false;
	conn_schedule(conn);
}
