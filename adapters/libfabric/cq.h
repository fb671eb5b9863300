/* SPDX-License-Identifier: MIT */
/*
 * Completion queues. libshim has one queue for each endpoint, while these are
 * shared and split at will. A queue that has one endpoint all to itself
 * translates straight into the user's array. Any other completion, and each
 * error, waits in the backlog of the queue that it is for.
 */
#ifndef SHIM_PROVIDER_CQ_H
#define SHIM_PROVIDER_CQ_H

#include "ep.h"

/* Completions taken from an endpoint at once. */
#define CQ_BATCH 64

struct cq_event {
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	size_t overflow;
	/* A positive errno of libshim. */
	int error;
	/* Allocated, or NULL if @error says it all. */
	char *reason;
};

struct cq {
	struct fid_cq fid;
	/* The endpoint that is bound to it, if there is just one. */
	struct ep *only_ep;
	/* The same, if that endpoint has no other queue. */
	struct ep *direct;
	enum fi_cq_format format;
	/* The backlog: a ring, whose size is a power of two. */
	uint32_t count;
	uint32_t head;
	uint32_t size;
	uint32_t errors;
	struct cq_event *ring;
	struct waiter waiter;
	/* With FI_PEER, where the backlog goes; see owner.h. */
	struct fid_peer_cq *owner;
	/* Bindings and poll sets. */
	atomic_uint users;
	char err_data[SHIM_ERROR_TEXT_MAX];
};

int cq_open(struct fid_domain *domain, struct fi_cq_attr *attr,
	    struct fid_cq **fid, void *context);
/* NULL if @fid is anything else. */
struct cq *cq_from(struct fid *fid);

/* To be called when one of its endpoints is enabled or disabled. */
void cq_update_endpoints(struct cq *cq);

/* Makes progress, moves a batch to the backlogs, and returns its size. */
int cq_collect(struct ep *ep);
/* Collects from all its endpoints, and returns whether it has entries. */
bool cq_poll(struct cq *cq);

/* Returns false if it cannot take another batch. Accepts NULL. */
bool cq_make_room(struct cq *cq);
/* Queues a completion of @ep, for which room was made. */
void cq_deliver(struct ep *ep, const struct shim_completion *completion);

/* The oldest entry of a backlog that has one. */
const struct cq_event *cq_first(const struct cq *cq);
void cq_drop_first(struct cq *cq);
void cq_describe_error(struct cq *cq, const struct cq_event *event,
		       struct fi_cq_err_entry *out);
const char *cq_strerror(struct fid_cq *fid, int prov_errno,
			const void *err_data, char *buf, size_t len);

#endif
