// SPDX-License-Identifier: MIT
/* The tcp path's state in an endpoint, its housekeeping and its operations. */
#include "path/tcp/tcp.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/release.h"

#define REVIEW_NS (400 * NS_PER_MS)

/* @rail is NULL for the first interface. */
static int tcp_open_on(struct path_host *host, const struct inet_iface *rail,
		       struct path **out)
{
	static const struct inet_ops ops = { tcp_link_new, tcp_connect_self };
	struct tcp_path *path = calloc(1, sizeof(*path));
	int err;

	if (!path)
		return fail_no_memory();
	path->path = (struct path){
		.ops = &tcp_path_ops,
		.host = host,
		.idle = true,
	};
	list_init(&path->unflushed);
	list_init(&path->coalescing);
	list_init(&path->owing_ack);
	list_init(&path->unpaired);
	list_init(&path->in_use);
	list_init(&path->closing);

	err = inet_listen(&path->listener, &path->path, &ops, rail,
			  host->address.tcp_port);
	if (err)
		free(path);
	else
		*out = &path->path;
	return err;
}

static int tcp_path_open(struct path_host *host, struct path **out)
{
	host->address.tcp_port[0] = host->port >> 8;
	host->address.tcp_port[1] = host->port & 0xff;
	return tcp_open_on(host, NULL, out);
}

static void tcp_path_close(struct path *base)
{
	struct tcp_path *path = tcp_path_of(base);

	inet_unlisten(&path->listener);
	tcp_linger_finish(path);
	free(path);
}

static void give_back_buffers(struct tcp_link *link)
{
	if (!link->tx.end) {
		free_with_pages(link->tx.queue, link->tx.size);
		link->tx.queue = NULL;
		link->tx.size = 0;
	}
	if (!link->rx.partial_len) {
		free_with_pages(link->rx.partial, TCP_PARTIAL_MAX);
		link->rx.partial = NULL;
	}
}

static void review_link(struct tcp_link *link, uint64_t now)
{
	const int in_flight = inet_check_liveness(&link->link,
						  tcp_tx_socket(link),
						  &link->conn.liveness, now);

	if (in_flight < 0)
		tcp_stop_sending(link, -in_flight);
	if (link->used_since_review) {
		link->used_since_review = false;
		return;
	}
	give_back_buffers(link);
	if (in_flight <= 0)
		list_del_init(&link->node);
}

static void tcp_tick(struct path *base, uint64_t now)
{
	struct tcp_path *path = tcp_path_of(base);

	inet_tick(&path->listener, now);
	tcp_review_polling(path);
	if (now < path->review_at)
		return;

	path->review_at = now + REVIEW_NS;
	tcp_linger_step_all(path);
	list_for_each_safe(pos, &path->in_use)
		review_link(container_of(pos, struct tcp_link, node), now);
}

const struct path_ops tcp_path_ops = {
	.id = SHIM_PATH_TCP,
	.summary = "a TCP connection to and from each peer",
	.open = tcp_path_open,
	.open_rail = tcp_open_on,
	.close = tcp_path_close,
	.linger = tcp_lingers,
	.connect = tcp_connect,
	.disconnect = tcp_disconnect,
	.send = tcp_send,
	.sendv = tcp_sendv,
	.flush = tcp_flush,
	.hand_over = tcp_hand_over,
	.update_safe = tcp_update_safe,
	.poll = tcp_poll,
	.arm = tcp_arm,
	.tick = tcp_tick,
};
