// SPDX-License-Identifier: MIT
/*
 * Connecting and disconnecting. After the handshake:
 *
 *	client				server
 *	CTRL_LINK		->
 *				<-	CTRL_LINK
 *	an empty RDMA write	->
 *				<-	an empty RDMA write, or CTRL_REFUSED
 *
 * The server admits the link only when that write has arrived. So if the socket
 * works and the fabric does not, the client moves on to another path and the
 * server's user never hears of it.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "path/verbs/verbs.h"

/* Rings shrink until this many fit the memlock limit, and with many links. */
#define RINGS_PER_LIMIT 256
#define LINKS_WITH_LARGE_RINGS 64
#define RING_OF_MANY (32 * KIB)

static void socket_ready(struct watch *watch, uint32_t events);

static struct inet_conn *link_new(struct path *base)
{
	struct verbs_path *path = verbs_path_of(base);
	struct verbs_link *link = calloc(1, sizeof(*link));

	if (!link)
		return NULL;
	link->link.ops = &verbs_path_ops;
	link->link.host = base->host;
	link->path = path;
	link->conn.link = &link->link;
	link->conn.admits_later = true;
	link->conn.watch = (struct watch){ .fd = -1, .ready = socket_ready };
	list_init(&link->unacked);
	list_init(&link->unflushed);
	list_init(&link->failed);
	list_add_tail(&link->by_path, &path->links);
	path->link_count++;
	base->idle = false;
	return &link->conn;
}

static void send_closed(struct verbs_link *link)
{
	struct verbs_ctrl ctrl;

	if (!link->connected || link->error || link->conn.watch.fd < 0)
		return;
	memset(&ctrl, 0, sizeof(ctrl));
	ctrl.type = CTRL_CLOSED;
	ctrl.read = link->rx.tail;
	inet_send(link->conn.watch.fd, &ctrl, sizeof(ctrl));
}

void verbs_disconnect(struct link *base)
{
	struct verbs_link *link = verbs_link_of(base);
	struct verbs_path *path = link->path;

	/* The peer may await a reply, and gives up at the socket's end. */
	if (!base->rail)
		verbs_rings_drain(link);
	verbs_data_qps_close(link);
	verbs_initiator_close(link);
	verbs_owner_close(link);
	verbs_rings_close(link);
	send_closed(link);
	inet_conn_close(&link->conn);
	list_del(&link->by_path);
	list_del(&link->unacked);
	list_del(&link->failed);
	free(link->cause);
	free(link);
	path->path.idle = !--path->link_count;
}

void verbs_link_fail(struct verbs_link *link, int err)
{
	if (link->error)
		return;
	link->error = err;
	link->cause = strdup(shim_last_error());
	/* The NIC must not acknowledge frames that come too late to deliver. */
	verbs_queue_stop(&link->queue);
	list_add_tail(&link->failed, &link->path->failed);
	link->link.host->armed = false;
}

int verbs_link_error(const struct verbs_link *link)
{
	return fail(-link->error, "%s",
		    link->cause ?: error_name(-link->error));
}

void verbs_ctrl_send(struct verbs_link *link, const struct verbs_ctrl *ctrl)
{
	int err = link->error ?:
			  inet_send(link->conn.watch.fd, ctrl, sizeof(*ctrl));

	if (err)
		verbs_link_fail(link, err);
	else if (list_empty(&link->unacked))
		list_add_tail(&link->unacked, &link->path->unacked);
}

static int refuse(struct verbs_link *link, int err)
{
	struct verbs_ctrl ctrl = { .type = CTRL_REFUSED, .number = -err };

	memset(ctrl.cause, 0, sizeof(ctrl.cause));
	snprintf(ctrl.cause, sizeof(ctrl.cause), "%s", shim_last_error());
	verbs_ctrl_send(link, &ctrl);
	return err;
}

static size_t ring_size_for(const struct verbs_path *path)
{
	size_t size = path->link_count > LINKS_WITH_LARGE_RINGS ?
			      RING_OF_MANY :
			      VERBS_RING_MAX;

	while (size > VERBS_RING_MIN &&
	       size > path->memory.limit / RINGS_PER_LIMIT)
		size /= 2;
	return size;
}

static void send_link_ctrl(struct verbs_link *link)
{
	struct verbs_ctrl ctrl;

	verbs_rings_describe(link, &ctrl);
	verbs_ctrl_send(link, &ctrl);
}

static int on_link_ctrl(struct verbs_link *link, const struct verbs_ctrl *ctrl)
{
	const size_t size = ctrl->ring_size;
	int err = 0;

	/* Not every driver checks the MTU that it is given. */
	if (link->link.piece_max || size < VERBS_RING_MIN ||
	    size & (size - 1) || ctrl->port.mtu < IBV_MTU_256)
		return fail(EPROTO, "the peer described its link wrongly");
	if (ctrl->takes_rdma && link->path->memory.piece)
		link->link.rdma = &verbs_rdma_ops;

	if (link->conn.incoming)
		err = verbs_rings_open(link,
				       min_u64(size,
					       ring_size_for(link->path)));
	if (!err)
		err = verbs_rings_connect(link, ctrl);
	if (err)
		return link->conn.incoming ? refuse(link, err) : err;

	if (link->conn.incoming)
		send_link_ctrl(link);
	else
		verbs_rings_post(link);
	return 0;
}

int verbs_link_establish(struct verbs_link *link)
{
	struct handshake_msg unsent;
	int err;

	if (!link->link.piece_max)
		return fail(EPROTO, "the peer wrote before it was connected");
	if (link->conn.incoming) {
		/* The client has given up, and may be on another path by now. */
		if (link->error)
			return link->error;
		err = handshake_admit(&link->conn.handshake, 0, &unsent);
		if (err == -EAGAIN)
			error_set("another connection is under way");
		if (err)
			return refuse(link, err);
		verbs_rings_post(link);
	}
	link->connected = true;
	link->link.host->up->connected(&link->link);
	return 0;
}

static int on_closed(struct verbs_link *link, const struct verbs_ctrl *ctrl)
{
	if (ctrl->read > link->tx.posted)
		return fail(EPROTO,
			    "the peer claims frames that were not sent");
	link->link.safe = max_u64(link->link.safe, ctrl->read);
	return link->connected ? inet_lost(0) : 0;
}

static int on_ctrl(struct verbs_link *link, const struct verbs_ctrl *ctrl)
{
	if (ctrl->type == CTRL_CLOSED)
		return on_closed(link, ctrl);
	if (ctrl->type == CTRL_REGION_QP_REQUEST)
		return verbs_owner_on_request(link, ctrl);
	if (ctrl->type == CTRL_REGION_QP_REPLY)
		return verbs_initiator_on_reply(link, ctrl);
	if (link->connected || ctrl->type > CTRL_REFUSED)
		return verbs_data_qps_on_ctrl(link, ctrl);
	if (ctrl->type == CTRL_LINK)
		return on_link_ctrl(link, ctrl);
	return fail(ctrl->number > ERRNO_MAX ? EPROTO : (int)ctrl->number,
		    "the peer refused the connection: %.*s",
		    (int)sizeof(ctrl->cause), ctrl->cause);
}

static int continue_handshake(struct verbs_link *link)
{
	int err = inet_conn_handshake(&link->conn);

	if (err || link->conn.handshake.expect || link->conn.incoming)
		return err;

	err = verbs_rings_open(link, ring_size_for(link->path));
	if (!err)
		send_link_ctrl(link);
	return err;
}

static int read_ctrl(struct verbs_link *link)
{
	int err = inet_receive(link->conn.watch.fd, &link->ctrl,
			       sizeof(link->ctrl), &link->ctrl_have);

	if (!link->connected)
		err = handshake_retry_if_reset(err);
	return err <= 0 ? err : on_ctrl(link, &link->ctrl);
}

void verbs_ctrl_receive(struct verbs_link *link)
{
	int err;

	if (link->error)
		return;
	err = link->conn.handshake.expect ? continue_handshake(link) :
					    read_ctrl(link);
	if (err)
		verbs_link_fail(link, inet_conn_explain(&link->conn, err));
}

static void socket_ready(struct watch *watch, uint32_t events)
{
	(void)events;
	verbs_ctrl_receive(container_of(watch, struct verbs_link, conn.watch));
}

/* One queue pair, connected to itself. Frames are enough for that. */
static int connect_self(struct link *base)
{
	struct verbs_link *link = verbs_link_of(base);
	struct verbs_ctrl ctrl;
	int err = verbs_rings_open(link, ring_size_for(link->path));

	if (err)
		return err;
	verbs_rings_describe(link, &ctrl);
	ctrl.takes_rdma = false;
	return on_link_ctrl(link, &ctrl);
}

const struct inet_ops verbs_inet_ops = { link_new, connect_self };

int verbs_connect(struct path *base, const struct address *address,
		  struct link **link)
{
	struct verbs_path *path = verbs_path_of(base);

	return verbs_device_check(&path->device) ?:
		       inet_link_connect(&path->listener, address,
					 address->verbs_port, 0, link);
}
