// SPDX-License-Identifier: MIT
/* The verbs path's state in an endpoint, and its operations. */
#include "path/verbs/verbs.h"

#include <stdlib.h>
#include <unistd.h>

#define POLL_BATCH 16
/* Completion queues grow as links come, and some NICs lock their memory. */
#define CQ_SIZE 4095
#define CQ_SIZE_FRUGAL 128

static void verbs_path_close(struct path *base)
{
	struct verbs_path *path = verbs_path_of(base);

	inet_unlisten(&path->listener);
	verbs_memory_destroy(&path->memory);
	verbs_cqs_close(&path->device);
	verbs_device_close(&path->device);
	free(path);
}

static int check_memlock_limit(void)
{
	const size_t needed = verbs_rings_footprint(VERBS_RING_MIN);

	if (verbs_memlock_limit() >= align_up(needed, getpagesize()))
		return 0;
	verbs_memlock_refusal(needed);
	return -ENODEV;
}

static void device_lost(struct verbs_device *device)
{
	struct verbs_path *path = container_of(device, struct verbs_path,
					       device);

	path->path.broken = true;
	list_for_each(pos, &path->links)
		verbs_link_fail(container_of(pos, struct verbs_link, by_path),
				verbs_device_check(device));
}

static int set_up(struct verbs_path *path, struct path_host *host,
		  const struct inet_iface *rail)
{
	struct verbs_device *device = &path->device;
	struct inet_iface iface;
	int err = verbs_library_load(&device->ibv) ?: check_memlock_limit();

	if (rail)
		iface = *rail;
	else if (!err)
		err = inet_iface_find(host->iface, &iface);
	if (!err)
		err = verbs_device_open(device, &iface);
	if (!err)
		err = verbs_memory_init(&path->memory, device);
	if (!err)
		err = verbs_cqs_open(device, host,
				     path->memory.piece == VERBS_PIECE_MAX ?
					     CQ_SIZE :
					     CQ_SIZE_FRUGAL);
	if (err)
		return err;
	return inet_listen(&path->listener, &path->path, &verbs_inet_ops, rail,
			   host->address.verbs_port);
}

/* @rail is NULL for the first interface. */
static int verbs_open_on(struct path_host *host, const struct inet_iface *rail,
			 struct path **out)
{
	struct verbs_path *path = calloc(1, sizeof(*path));
	int err;

	if (!path)
		return fail_no_memory();
	path->path = (struct path){
		.ops = &verbs_path_ops,
		.host = host,
		.idle = true,
	};
	path->device.lost = device_lost;
	list_init(&path->links);
	list_init(&path->unflushed);
	list_init(&path->unacked);
	list_init(&path->failed);

	/* Here libibverbs opens all the files that it keeps. */
	stdio_reserve();
	err = set_up(path, host, rail);
	stdio_release();
	if (err)
		verbs_path_close(&path->path);
	else
		*out = &path->path;
	return err;
}

static int verbs_path_open(struct path_host *host, struct path **out)
{
	return verbs_open_on(host, NULL, out);
}

static int receive_batch(struct verbs_path *path)
{
	struct ibv_wc done[POLL_BATCH];
	const int count = verbs_cq_poll(&path->device.receives, done,
					POLL_BATCH);

	for (int i = 0; i < count; i++) {
		struct verbs_queue *queue = verbs_queue_find(&path->device,
							     done[i].wr_id);

		if (likely(queue))
			verbs_rings_arrived(container_of(queue,
							 struct verbs_link,
							 queue),
					    &done[i]);
	}
	return count;
}

/* Reports the links that had failed, after all that they received by then. */
static __noinline void report_failures(struct verbs_path *path)
{
	const struct verbs_cq *cq = &path->device.receives;
	int batches = (int)(cq->reserved + cq->stale) / POLL_BATCH + 1;
	struct list due;

	list_init(&due);
	list_add(&due, &path->failed);
	list_del_init(&path->failed);

	while (batches-- && receive_batch(path) == POLL_BATCH)
		;
	while (!list_empty(&due)) {
		struct verbs_link *link =
			list_first_entry(&due, struct verbs_link, failed);

		link_fail(&link->link, verbs_link_error(link));
	}
}

static bool verbs_poll(struct path *base)
{
	struct verbs_path *path = verbs_path_of(base);
	bool worked = receive_batch(path) > 0;

	if (path->device.sends_in_flight)
		worked |= verbs_reap_sends(&path->device);
	if (likely(list_empty(&path->failed)))
		return worked;
	report_failures(path);
	return true;
}

static bool verbs_arm(struct path *base)
{
	struct verbs_path *path = verbs_path_of(base);

	if (!base->idle)
		verbs_cqs_arm(&path->device);
	return path->listener.base.paused || path->memory.cache.count ||
	       !list_empty(&path->unacked) || path->device.sends_in_flight;
}

static void verbs_tick(struct path *base, uint64_t now)
{
	struct verbs_path *path = verbs_path_of(base);

	inet_tick(&path->listener, now);
	verbs_memory_sweep(&path->memory, now);
	list_for_each_safe(pos, &path->unacked) {
		struct verbs_link *link = container_of(pos, struct verbs_link,
						       unacked);
		const int result =
			inet_check_liveness(&link->link, link->conn.watch.fd,
					    &link->conn.liveness, now);

		if (result < 0)
			verbs_link_fail(link,
					inet_conn_explain(&link->conn, result));
		if (result <= 0)
			list_del_init(pos);
	}
	if (!verbs_queues_review(&path->device, now))
		return;
	list_for_each(pos, &path->links) {
		struct verbs_link *link = container_of(pos, struct verbs_link,
						       by_path);

		link->link.stalled |= link->queue.waiting_since &&
				      link->queue.waiting_since < now;
	}
}

const struct path_ops verbs_path_ops = {
	.id = SHIM_PATH_VERBS,
	.summary = "RDMA over InfiniBand or RoCE, set up over TCP",
	.open = verbs_path_open,
	.open_rail = verbs_open_on,
	.close = verbs_path_close,
	.connect = verbs_connect,
	.disconnect = verbs_disconnect,
	.send = verbs_send,
	.flush = verbs_flush,
	.update_safe = verbs_update_safe,
	.poll = verbs_poll,
	.arm = verbs_arm,
	.tick = verbs_tick,
};
