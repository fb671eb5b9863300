// SPDX-License-Identifier: MIT
/* An owner's shared receive context, fed through <shim/owner.h>. */
#include "av.h"
#include "mr.h"
#include "owner.h"

#if HAVE_PEER_API

/*
 * The fields of a struct fi_peer_rx_entry. Before libfabric 2.3 two pointers came
 * first, so the library that is loaded decides, and not the headers.
 */
struct entry_fields {
	struct fid_peer_srx *srx;
	fi_addr_t addr;
	size_t msg_size;
	uint64_t tag;
	uint64_t cq_data;
	uint64_t flags;
	void *context;
	size_t count;
	void **desc;
	void *peer_context;
	void *owner_context;
	struct iovec *iov;
};

_Static_assert(offsetof(struct fi_peer_rx_entry, iov) -
			       offsetof(struct fi_peer_rx_entry, srx) ==
		       offsetof(struct entry_fields, iov),
	       "the entry has changed again");

static struct entry_fields *fields_of(struct fi_peer_rx_entry *entry)
{
	return (void *)((void **)entry +
			(fi_version() < FI_VERSION(2, 3) ? 2 : 0));
}

/* One message, from its arrival to its completion. */
struct arrival {
	/* Tells it from another provider's; see source_of_entry(). */
	const struct fi_ops_srx_peer *ops;
	struct srx *srx;
	/* NULL once that is closed. */
	struct ep *ep;
	struct fi_peer_rx_entry *entry;
	struct shim_envelope envelope;
	struct shim_target target;
	struct iovec mapped[SHIM_IOV_MAX];
	size_t len;
	/* A positive errno. While it is queued: libshim has withdrawn it. */
	int error;
	TAILQ_ENTRY(arrival) link;
};

TAILQ_HEAD(arrivals, arrival);

struct srx {
	struct fid_ep fid;
	struct domain *domain;
	struct fid_peer_srx *owner;
	/* The one that found no receive, until libshim queues it. */
	struct arrival *next;
	/* Those in the owner's queue, and those that are yet to be reported. */
	struct arrivals queued;
	struct arrivals ended;
	/* The endpoints that are bound to it. */
	unsigned int users;
};

static struct fi_ops_srx_peer peer_ops;

static void arrival_free(struct arrival *arrival)
{
	arrival->srx->owner->owner_ops->free_entry(arrival->entry);
	free(arrival);
}

static void end(struct arrival *arrival, size_t len, int error)
{
	arrival->len = len;
	arrival->error = error;
	TAILQ_INSERT_TAIL(&arrival->srx->ended, arrival, link);
}

/* A buffer that cannot be used takes no bytes, and fails its receive. */
static struct shim_target *target_of(struct arrival *arrival)
{
	const struct entry_fields *entry = fields_of(arrival->entry);
	struct shim_msg msg = { .iov = entry->iov,
				.iov_count = entry->count,
				.kind = arrival->ep->kind };

	if (entry->count > SHIM_IOV_MAX ||
	    (arrival->srx->domain->mapped_mrs && entry->desc &&
	     mr_translate(&msg, entry->desc, arrival->mapped))) {
		arrival->error = EINVAL;
		msg.iov_count = 0;
	}
	arrival->target = (struct shim_target){ msg.iov, msg.iov_count,
						msg.kind, entry->context };
	return &arrival->target;
}

static struct shim_target *on_match(struct shim_feeder *feeder,
				    const struct shim_envelope *envelope)
{
	struct ep *ep = feeder->owner_data;
	struct srx *srx = ep->srx;
	const struct fi_ops_srx_owner *ops = srx->owner->owner_ops;
	struct fi_peer_match_attr attr = { .addr = av_source(ep,
							     envelope->peer),
					   .msg_size = envelope->len,
					   .tag = envelope->tag };
	struct fi_peer_rx_entry *entry;
	struct arrival *arrival;
	int err;

	/* libshim had no memory to queue the last one. */
	if (srx->next)
		arrival_free(srx->next);
	srx->next = NULL;
	arrival = malloc(sizeof(*arrival));
	if (!arrival)
		return NULL;
	err = (envelope->flags & SHIM_MSG_TAGGED ?
		       ops->get_tag :
		       ops->get_msg)(srx->owner, &attr, &entry);
	if (err && err != -FI_ENOENT) {
		FI_WARN(&provider, FI_LOG_EP_DATA,
			"the owner refused a message: %s\n", fi_strerror(-err));
		free(arrival);
		return NULL;
	}
	*arrival = (struct arrival){ .ops = &peer_ops,
				     .srx = srx,
				     .ep = ep,
				     .entry = entry,
				     .envelope = *envelope };
	if (!err)
		return target_of(arrival);
	srx->next = arrival;
	return NULL;
}

static void *on_queue(struct shim_feeder *feeder,
		      const struct shim_envelope *envelope)
{
	struct srx *srx = ((struct ep *)feeder->owner_data)->srx;
	const struct fi_ops_srx_owner *ops = srx->owner->owner_ops;
	struct arrival *arrival = srx->next;
	struct entry_fields *fields;

	if (!arrival)
		return NULL;
	fields = fields_of(arrival->entry);
	arrival->envelope = *envelope;
	fields->peer_context = arrival;
	fields->cq_data = envelope->data;
	if (envelope->flags & SHIM_MSG_DATA)
		fields->flags |= FI_REMOTE_CQ_DATA;
	if ((envelope->flags & SHIM_MSG_TAGGED ?
		     ops->queue_tag :
		     ops->queue_msg)(arrival->entry))
		return NULL;
	srx->next = NULL;
	TAILQ_INSERT_TAIL(&srx->queued, arrival, link);
	return arrival;
}

/* An owner cannot be told, so the receive that takes the message fails. */
static void on_withdraw(struct shim_feeder *feeder, void *queued, int error)
{
	((struct arrival *)queued)->error = error;
}

static void on_received(struct shim_feeder *feeder, struct shim_target *target,
			const struct shim_envelope *envelope, size_t len,
			int error)
{
	struct arrival *arrival = container_of(target, struct arrival, target);

	end(arrival, len, arrival->error ?: error);
}

/* Nor can it be told to fail the receives that name a peer. */
static void on_lost(struct shim_feeder *feeder, shim_peer_t peer, int error)
{
}

static const struct shim_owner_ops owner_ops = {
	.struct_size = sizeof(owner_ops),
	.match = on_match,
	.queue = on_queue,
	.withdraw = on_withdraw,
	.received = on_received,
	.lost = on_lost,
};

static void complete(const struct arrival *arrival)
{
	const struct entry_fields *entry = fields_of(arrival->entry);
	const struct shim_envelope *envelope = &arrival->envelope;
	struct ep *ep = arrival->ep;

	cntr_count_receive(ep, arrival->error);
	if (arrival->error ||
	    (entry->flags | ep->forced_flags[RX]) & FI_COMPLETION)
		cq_deliver(ep,
			   &(struct shim_completion){
				   .user_data = entry->context,
				   .op = SHIM_OP_RECV,
				   .error = arrival->error,
				   .flags = envelope->flags,
				   .len = arrival->len,
				   .msg_len = envelope->len,
				   .tag = envelope->tag,
				   .peer = envelope->peer,
				   .data = envelope->data,
				   .buf = entry->count ? entry->iov->iov_base :
							 NULL,
			   });
	/* Freeing the entry may report the end of a multi-receive. */
	owner_report(ep);
}

void srx_complete(struct ep *ep)
{
	struct arrivals *ended = &ep->srx->ended;
	struct arrival *arrival, *next;

	for (arrival = TAILQ_FIRST(ended);
	     arrival && cq_make_room(arrival->ep->cqs[RX]); arrival = next) {
		next = TAILQ_NEXT(arrival, link);
		TAILQ_REMOVE(ended, arrival, link);
		complete(arrival);
		arrival_free(arrival);
	}
}

static int start_entry(struct fi_peer_rx_entry *entry)
{
	struct arrival *arrival = fields_of(entry)->peer_context;
	struct domain *domain = arrival->srx->domain;
	struct ep *ep;

	domain_enter(domain);
	ep = arrival->ep;
	TAILQ_REMOVE(&arrival->srx->queued, arrival, link);
	if (!ep)
		arrival_free(arrival);
	else if (arrival->error)
		end(arrival, 0, arrival->error);
	else
		(arrival->envelope.flags & SHIM_MSG_TAGGED ?
			 ep->feeder.ops->start_tag :
			 ep->feeder.ops->start_msg)(&ep->feeder,
						    &arrival->envelope,
						    target_of(arrival));
	if (ep)
		srx_complete(ep);
	domain_leave(domain);
	return ep ? 0 : -FI_EOPBADSTATE;
}

static void drop_message(const struct arrival *arrival)
{
	struct ep *ep = arrival->ep;

	if (ep && !arrival->error)
		(arrival->envelope.flags & SHIM_MSG_TAGGED ?
			 ep->feeder.ops->discard_tag :
			 ep->feeder.ops->discard_msg)(&ep->feeder,
						      &arrival->envelope);
}

/* libfabric's owners free a discarded entry themselves. */
static int discard_entry(struct fi_peer_rx_entry *entry)
{
	struct arrival *arrival = fields_of(entry)->peer_context;
	struct domain *domain = arrival->srx->domain;

	domain_enter(domain);
	TAILQ_REMOVE(&arrival->srx->queued, arrival, link);
	drop_message(arrival);
	domain_leave(domain);
	free(arrival);
	return 0;
}

static struct fi_ops_srx_peer peer_ops = {
	.size = sizeof(peer_ops),
	.start_msg = start_entry,
	.start_tag = start_entry,
	.discard_msg = discard_entry,
	.discard_tag = discard_entry,
};

/* lnx also asks about the entries of its other providers. */
static fi_addr_t source_of_entry(struct fi_peer_rx_entry *entry)
{
	const struct arrival *arrival = fields_of(entry)->peer_context;

	if (!arrival || arrival->ops != &peer_ops || !arrival->ep)
		return FI_ADDR_UNSPEC;
	return av_source(arrival->ep, arrival->envelope.peer);
}

void srx_update_sources(struct ep *ep)
{
	struct fid_peer_srx *owner = ep->srx->owner;

	if (!TAILQ_EMPTY(&ep->srx->queued))
		owner->owner_ops->foreach_unspec_addr(owner, source_of_entry);
}

int srx_attach(struct ep *ep)
{
	/* An fi_enable() that failed may be repeated. */
	if (ep->feeder.ops)
		return 0;
	ep->feeder.owner_ops = &owner_ops;
	ep->feeder.owner_data = ep;
	return fabric_result(shim_endpoint_feed(ep->shim, &ep->feeder));
}

void srx_unbind(struct ep *ep)
{
	struct srx *srx = ep->srx;
	struct arrival *arrival, *next;

	for (arrival = TAILQ_FIRST(&srx->ended); arrival; arrival = next) {
		next = TAILQ_NEXT(arrival, link);
		if (arrival->ep == ep) {
			TAILQ_REMOVE(&srx->ended, arrival, link);
			arrival_free(arrival);
		}
	}
	/* The owner may yet discard these. */
	TAILQ_FOREACH(arrival, &srx->queued, link)
	{
		if (arrival->ep == ep) {
			drop_message(arrival);
			arrival->ep = NULL;
		}
	}
	srx->users--;
	ep->srx = NULL;
}

static int srx_close(struct fid *fid)
{
	struct srx *srx = container_of(fid, struct srx, fid.fid);
	struct arrival *arrival, *next;

	if (srx->users)
		return -FI_EBUSY;
	for (arrival = TAILQ_FIRST(&srx->queued); arrival; arrival = next) {
		next = TAILQ_NEXT(arrival, link);
		free(arrival);
	}
	if (srx->next)
		arrival_free(srx->next);
	srx->domain->users--;
	free(srx);
	return 0;
}

static struct fi_ops srx_fid_ops = FID_OPS(srx_close, UNSUPPORTED, UNSUPPORTED);

int srx_bind(struct ep *ep, struct fid *fid)
{
	struct srx *srx = container_of(fid, struct srx, fid.fid);

	if (fid->ops != &srx_fid_ops || srx->domain != ep->domain)
		return -FI_EDOMAIN;
	if (ep->srx)
		return refuse(FI_EINVAL,
			      "a receive context is bound already\n");
	ep->srx = srx;
	ep->has_owner = true;
	srx->users++;
	return 0;
}

/* Receives are posted at the owner. */
static struct fi_ops_ep no_ep_ops = {
	sizeof(no_ep_ops), UNSUPPORTED, UNSUPPORTED, UNSUPPORTED,
	UNSUPPORTED,	   UNSUPPORTED, UNSUPPORTED, UNSUPPORTED,
};

static struct fi_ops_msg no_msg_ops = {
	.size = sizeof(no_msg_ops),
	.recv = UNSUPPORTED,
	.recvv = UNSUPPORTED,
	.recvmsg = UNSUPPORTED,
};

static struct fi_ops_tagged no_tagged_ops = {
	.size = sizeof(no_tagged_ops),
	.recv = UNSUPPORTED,
	.recvv = UNSUPPORTED,
	.recvmsg = UNSUPPORTED,
};

int srx_open(struct fid_domain *domain, struct fi_rx_attr *attr,
	     struct fid_ep **fid, void *context)
{
	const struct fi_peer_srx_context *given = context;
	struct srx *srx;

	if (!attr || !(attr->op_flags & FI_PEER))
		return refuse(FI_ENOSYS,
			      "only an owner's receive context can be shared\n");
	if (!given || !given->srx || !fid)
		return refuse(FI_EINVAL,
			      "FI_PEER needs a struct fi_peer_srx_context\n");
	if (domain_of(domain)->auto_progress)
		return refuse(
			FI_EINVAL,
			"an owner's receive context needs manual progress\n");
	srx = calloc(1, sizeof(*srx));
	if (!srx)
		return -FI_ENOMEM;
	srx->fid = (struct fid_ep){
		.fid = fid_make(FI_CLASS_SRX_CTX, &srx_fid_ops, NULL),
		.ops = &no_ep_ops,
		.msg = &no_msg_ops,
		.tagged = &no_tagged_ops,
	};
	srx->domain = domain_of(domain);
	srx->domain->users++;
	srx->owner = given->srx;
	srx->owner->peer_ops = &peer_ops;
	TAILQ_INIT(&srx->queued);
	TAILQ_INIT(&srx->ended);
	*fid = &srx->fid;
	return 0;
}

#endif
