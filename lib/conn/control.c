// SPDX-License-Identifier: MIT
/* Control frames, which need no credit and wait only for room on the link. */
#include "conn/connection.h"

/* Only a peer that asks without ever reading gets near this. */
#define CONTROLS_MAX (8u << 20)

/* A payload counts as the frames that would take as much memory. */
static uint32_t weight(const struct frame *frame)
{
	return 1 + frame->len / sizeof(struct control);
}

static void drop_control(struct connection *conn, struct control *control)
{
	list_del(&control->node);
	conn->control_count -= weight(&control->frame);
	free(control->payload);
	pool_put(&conn->set->control_pool, control);
}

void conn_control_with(struct connection *conn, const struct frame *frame,
		       const void *payload)
{
	struct control *control = NULL;
	void *copy = NULL;

	if (conn->error ||
	    (!conn->control_count && !conn_send(conn, frame, payload)))
		return;

	if (payload)
		copy = malloc(frame->len);
	if (conn->control_count < CONTROLS_MAX && (copy || !payload))
		control = pool_get(&conn->set->control_pool);
	if (!control) {
		free(copy);
		conn_break(conn, fail(ENOBUFS,
				      "no room to queue a reply to the peer"));
		return;
	}
	control->frame = *frame;
	control->payload = payload ? memcpy(copy, payload, frame->len) : NULL;
	list_add_tail(&control->node, &conn->controls);
	conn->control_count += weight(frame);
	/* A new operation must not overtake the end of a cancelled one. */
	conn->clear = false;
	conn_schedule(conn);
}

bool conn_push_controls(struct connection *conn)
{
	const uint32_t count = conn->control_count;

	list_for_each_safe(pos, &conn->controls) {
		struct control *control = container_of(pos, struct control,
						       node);

		if (conn_send(conn, &control->frame, control->payload))
			break;
		drop_control(conn, control);
	}
	return conn->control_count != count;
}

void conn_drop_controls(struct connection *conn)
{
	list_for_each_safe(pos, &conn->controls)
		drop_control(conn, container_of(pos, struct control, node));
}
