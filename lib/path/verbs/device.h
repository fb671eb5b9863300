/* SPDX-License-Identifier: MIT */
/* One port of an RDMA device, and the reliable queue pairs on it. */
#ifndef SHIM_PATH_VERBS_DEVICE_H
#define SHIM_PATH_VERBS_DEVICE_H

#include <infiniband/verbs.h>

#include "base/hash.h"
#include "path/inet/inet.h"

/* What libibverbs exports. Its other calls are inline. */
/* clang-format off */
#define VERBS_FUNCTIONS(F)						\
	F(get_device_list) F(free_device_list)				\
	F(open_device) F(close_device) F(query_device) F(query_port)	\
	F(alloc_pd) F(dealloc_pd) F(reg_mr_iova2) F(reg_dmabuf_mr)	\
	F(dereg_mr) F(create_comp_channel) F(destroy_comp_channel)	\
	F(create_cq) F(resize_cq) F(destroy_cq) F(get_cq_event)		\
	F(ack_cq_events) F(create_qp) F(modify_qp) F(destroy_qp)	\
	F(get_async_event) F(ack_async_event)				\
	F(is_fork_initialized) F(wc_status_str)
/* clang-format on */

#define VERBS_POINTER(name) __typeof__(ibv_##name) *name;

struct verbs_library {
	VERBS_FUNCTIONS(VERBS_POINTER)
	__typeof__(_ibv_query_gid_table) *query_gid_table;
};

/* How to reach a port. Part of the wire format. */
struct verbs_port {
	uint8_t gid[16];
	uint16_t lid;
	/* enum ibv_mtu, and IBV_LINK_LAYER_* */
	uint8_t mtu;
	uint8_t link_layer;
};

/* How to reach a queue pair there. Part of the wire format. */
struct verbs_queue_name {
	uint32_t number;
	uint32_t first_packet;
};

struct verbs_cq {
	struct ibv_cq *cq;
	/* Room for the queue pairs that exist, and for those just destroyed. */
	unsigned int reserved;
	unsigned int stale;
	bool armed;
};

struct verbs_device {
	struct verbs_library ibv;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct verbs_port port;
	uint8_t port_number;
	uint8_t gid_index;
	bool has_windows;
	/* It follows the page tables for a region, and needs no page pinned. */
	bool has_odp;
	/* Such a region may have other addresses on the device than here. */
	bool odp_takes_iova;
	/* RDMA reads that a queue pair may have under way. */
	uint8_t read_depth;
	/* It can retry a send without end. */
	bool retries_for_ever;
	uint64_t review_at;
	int cq_size_max;

	struct path_host *host;
	struct ibv_comp_channel *channel;
	struct watch completions;
	struct watch events;
	/* It was removed or has failed, so its work may never complete. */
	bool gone;
	/* Called when that is found. Makes no upcall. */
	void (*lost)(struct verbs_device *device);
	/* Two, so that sends can be reaped where no upcall is allowed. */
	struct verbs_cq sends;
	struct verbs_cq receives;
	unsigned int sends_in_flight;

	/* Completions name their queue by an id, as they may outlive it. */
	struct hash_table queues;
	uint64_t last_queue_id;
};

struct verbs_queue {
	/* NULL unless it is open. */
	struct ibv_qp *qp;
	struct verbs_device *device;
	struct verbs_queue_name name;
	uint64_t id;
	struct hash_node by_id;
	/* NULL for the device's. */
	struct ibv_pd *pd;
	/* 0 unless it is for access to regions. */
	uint8_t read_depth;
	/* It waits out an outage. Any other fails after 2 s of silence. */
	bool patient;
	/* It is not patient until a send has completed. */
	bool on_trial;
	/* Since when no send has completed, or 0; and whether that ended it. */
	uint64_t waiting_since;
	bool timed_out;
	unsigned int send_depth;
	unsigned int receive_depth;
	unsigned int in_flight;
	unsigned int inline_max;
	/* After a failed completion: the work request's place in its chain. */
	uint8_t failed_at;
	/* For each post, in order. May close the queue, but makes no upcall. */
	void (*completed)(struct verbs_queue *queue, enum ibv_wc_status status);
};

/* device.c. All three give -ENODEV where RDMA cannot work. */
int verbs_library_load(struct verbs_library *ibv);
/* Opens the port that suits @iface, on a zeroed @device with its library. */
int verbs_device_open(struct verbs_device *device,
		      const struct inet_iface *iface);
void verbs_device_close(struct verbs_device *device);

static inline int verbs_device_check(const struct verbs_device *device)
{
	if (!device->gone)
		return 0;
	return fail(
		ENODEV,
		"the RDMA device was removed or has failed; open a new endpoint once it is back");
}

/* queue.c */
int verbs_cqs_open(struct verbs_device *device, struct path_host *host,
		   int size);
void verbs_cqs_close(struct verbs_device *device);
/* Makes the next completion that matters wake the loop. */
void verbs_cqs_arm(struct verbs_device *device);
/* Takes up to @max completions. */
int verbs_cq_poll(struct verbs_cq *cq, struct ibv_wc *done, int max);
/* Calls completed() for the sends that are over; returns whether any was. */
bool verbs_reap_sends(struct verbs_device *device);

/* The caller sets the depths and completed() first. */
int verbs_queue_open(struct verbs_queue *queue, struct verbs_device *device);
int verbs_queue_connect(struct verbs_queue *queue,
			const struct verbs_port *port,
			const struct verbs_queue_name *name);
/* Makes it take no more, if it is open. What it has taken is completed. */
void verbs_queue_stop(struct verbs_queue *queue);
/* The hardware has let go of all its work on return. */
void verbs_queue_close(struct verbs_queue *queue);
/*
 * Call often while sends are in flight. Fails the queues that have waited for too
 * long, and returns whether it was time to look.
 */
bool verbs_queues_review(struct verbs_device *device, uint64_t now);
struct verbs_queue *verbs_queue_find(struct verbs_device *device, uint64_t id);
/* Posts a chain of up to 256, of which only the last is signalled. */
int verbs_queue_post(struct verbs_queue *queue, struct ibv_send_wr *work);
/* Posts a receive without a buffer, for a write's immediate data. */
int verbs_queue_post_recv(struct verbs_queue *queue);
/* Explains a failed completion. */
int verbs_queue_error(const struct verbs_queue *queue,
		      enum ibv_wc_status status);

#endif
