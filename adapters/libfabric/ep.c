// SPDX-License-Identifier: MIT
/* Opening, binding, enabling, aliasing and closing endpoints. */
#include <arpa/inet.h>
#include <stdio.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>

#include "av.h"
#include "cntr.h"
#include "cq.h"
#include "eq.h"
#include "rails.h"
#include "owner.h"

#define DEFAULT_MIN_MULTI_RECV 64
#define WAITERS_MAX (DIRECTIONS + COUNTER_SLOTS)

static const uint64_t direction_flags[] = { FI_TRANSMIT, FI_RECV };
static const uint64_t direction_op_flags[] = { TX_OP_FLAGS, RX_OP_FLAGS };

/* The same waiter may come more than once. */
static size_t list_waiters(const struct ep *ep, struct waiter **waiters)
{
	size_t count = 0;

	for (int i = 0; i < DIRECTIONS; i++)
		if (ep->cqs[i])
			waiters[count++] = &ep->cqs[i]->waiter;
	for (int i = 0; i < COUNTER_SLOTS; i++)
		if (ep->cntrs[i])
			waiters[count++] = &ep->cntrs[i]->waiter;
	return count;
}

bool ep_signals(const struct ep *ep, const struct waiter *waiter)
{
	struct waiter *waiters[WAITERS_MAX];

	for (size_t i = list_waiters(ep, waiters); i--;)
		if (waiters[i] == waiter)
			return true;
	return false;
}

static int bind_cq(struct ep *ep, struct cq *cq, uint64_t flags)
{
	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION) ||
	    !(flags & (FI_TRANSMIT | FI_RECV)))
		return -FI_EBADFLAGS;
	if (cq->waiter.domain != ep->domain)
		return -FI_EDOMAIN;
	for (int i = 0; i < DIRECTIONS; i++)
		if (flags & direction_flags[i] && ep->cqs[i])
			return refuse(FI_EINVAL,
				      "a completion queue is bound already\n");

	for (int i = 0; i < DIRECTIONS; i++) {
		if (!(flags & direction_flags[i]))
			continue;
		ep->cqs[i] = cq;
		ep->has_owner |= cq->owner != NULL;
		cq->users++;
		if (!(flags & FI_SELECTIVE_COMPLETION))
			ep->forced_flags[i] = FI_COMPLETION;
	}
	return 0;
}

static int bind_av(struct ep *ep, struct av *av)
{
	if (av->domain != ep->domain)
		return -FI_EDOMAIN;
	if (ep->av)
		return refuse(FI_EINVAL,
			      "an address vector is bound already\n");
	ep->av = av;
	av->users++;
	return 0;
}

static int ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ep *ep = ep_from(fid);
	int err;

	domain_enter(ep->domain);
	if (ep->enabled)
		err = -FI_EOPBADSTATE;
	else if (cq_from(other))
		err = bind_cq(ep, cq_from(other), flags);
	else if (cntr_from(other))
		err = cntr_bind(cntr_from(other), ep, flags);
	else if (av_from(other))
		err = bind_av(ep, av_from(other));
	else if (other && other->fclass == FI_CLASS_SRX_CTX)
		err = srx_bind(ep, other);
	else
		err = eq_bind(&ep->eq, other);
	domain_leave(ep->domain);
	return err;
}

static int open_shim(struct ep *ep)
{
	if (ep->shim)
		return 0;
	return fabric_result(
		rails_open_endpoint(ep->domain->ctx, &ep->opts, &ep->shim));
}

/* Without either, the user could not see these operations complete. */
static bool has_cq_or_counter(const struct ep *ep, enum direction way,
			      uint64_t operations)
{
	return ep->cqs[way] || !(ep->caps & operations) ||
	       cntr_bound_for(ep) & operations;
}

static void attach_queues(struct ep *ep)
{
	for (int i = 0; i < DIRECTIONS; i++)
		if (ep->cqs[i])
			cq_update_endpoints(ep->cqs[i]);
}

static void detach(struct ep *ep, int fd)
{
	struct waiter *waiters[WAITERS_MAX];

	for (size_t i = list_waiters(ep, waiters); i--;)
		waiter_unwatch(waiters[i], fd);
	peers_free(&ep->peers, ep->shim);
}

static int enable(struct ep *ep)
{
	struct waiter *waiters[WAITERS_MAX];
	int err;

	if (ep->enabled)
		return 0;
	if (!ep->av)
		return refuse(FI_ENOAV, "bind an address vector first\n");
	if (!has_cq_or_counter(ep, TX, FI_SEND | FI_READ | FI_WRITE) ||
	    !has_cq_or_counter(ep, RX, FI_RECV))
		return refuse(FI_ENOCQ, "bind the completion queues first\n");
	err = open_shim(ep);
	if (!err && ep->srx)
		err = srx_attach(ep);
	if (err)
		return err;

	err = av_attach(ep);
	for (size_t i = list_waiters(ep, waiters); !err && i--;)
		err = waiter_watch(waiters[i], shim_endpoint_fd(ep->shim));
	if (err) {
		detach(ep, shim_endpoint_fd(ep->shim));
		return err;
	}
	ep->enabled = true;
	LIST_INSERT_HEAD(&ep->domain->eps, ep, link);
	attach_queues(ep);
	return 0;
}

/* What has completed stays in the queues, and the rest is dropped. */
static int disable(struct ep *ep)
{
	struct counts counts[COUNTER_SLOTS];
	int err;

	while (cq_collect(ep) == CQ_BATCH)
		;
	cntr_read_counts(ep, counts);
	peers_report(&ep->peers, ep->shim);
	err = shim_endpoint_shutdown(ep->shim);
	if (err)
		return fabric_failure(err);
	cntr_save_counts(ep, counts);
	detach(ep, shim_endpoint_fd(ep->shim));
	ep->enabled = false;
	LIST_REMOVE(ep, link);
	attach_queues(ep);
	return 0;
}

static int release(struct ep *ep)
{
	int err = ep->aliases ? -FI_EBUSY : 0;

	if (!err && ep->enabled)
		err = disable(ep);
	if (!err && ep->srx)
		srx_unbind(ep);
	if (!err)
		err = fabric_result(shim_endpoint_close(ep->shim));
	if (err)
		return err;

	for (int i = 0; i < DIRECTIONS; i++)
		if (ep->cqs[i])
			ep->cqs[i]->users--;
	for (int i = 0; i < COUNTER_SLOTS; i++)
		if (ep->cntrs[i])
			ep->cntrs[i]->users--;
	if (ep->av)
		ep->av->users--;
	eq_unbind(ep->eq);
	return 0;
}

static int ep_close(struct fid *fid)
{
	struct ep_view *view = container_of(fid, struct ep_view, fid.fid);
	struct ep *ep = view->ep;
	struct domain *domain = ep->domain;
	int err = 0;

	domain_enter(domain);
	if (view == &ep->view)
		err = release(ep);
	else
		ep->aliases--;
	domain_leave(domain);
	if (err)
		return err;
	/* The endpoint starts with its own view. */
	free(view);
	domain->users--;
	return 0;
}

/* Gives the one direction that @flags name. */
static int direction_of(uint64_t flags)
{
	if (!(flags & FI_TRANSMIT) == !(flags & FI_RECV))
		return refuse(FI_EINVAL,
			      "name either FI_TRANSMIT or FI_RECV\n");
	return flags & FI_RECV ? RX : TX;
}

static int get_op_flags(const struct ep_view *view, uint64_t *flags)
{
	const int direction = direction_of(*flags);

	if (direction < 0)
		return direction;
	*flags = view->op_flags[direction];
	return 0;
}

static int set_op_flags(struct ep_view *view, uint64_t flags)
{
	const int direction = direction_of(flags);

	if (direction < 0)
		return direction;
	flags &= ~direction_flags[direction];
	if (flags & ~direction_op_flags[direction])
		return -FI_EBADFLAGS;
	view->op_flags[direction] = flags;
	return 0;
}

static int make_alias(const struct ep_view *view, const struct fi_alias *args)
{
	struct ep_view copy = *view, *alias;
	int err = set_op_flags(&copy, args->flags);

	if (err)
		return err;
	alias = malloc(sizeof(*alias));
	if (!alias)
		return -FI_ENOMEM;
	*alias = copy;
	view->ep->aliases++;
	view->ep->domain->users++;
	*args->fid = &alias->fid.fid;
	return 0;
}

static int control(struct ep_view *view, int command, void *arg)
{
	switch (command) {
	case FI_ENABLE:
		return enable(view->ep);
	case FI_GETOPSFLAG:
		return arg ? get_op_flags(view, arg) : -FI_EINVAL;
	case FI_SETOPSFLAG:
		return arg ? set_op_flags(view, *(uint64_t *)arg) : -FI_EINVAL;
	case FI_ALIAS:
		return arg ? make_alias(view, arg) : -FI_EINVAL;
	default:
		return -FI_ENOSYS;
	}
}

static int ep_control(struct fid *fid, int command, void *arg)
{
	struct ep_view *view = container_of(fid, struct ep_view, fid.fid);
	struct domain *domain = view->ep->domain;
	int err;

	domain_enter(domain);
	err = control(view, command, arg);
	domain_leave(domain);
	return err;
}

static int ep_getname(fid_t fid, void *addr, size_t *len)
{
	struct ep *ep = ep_from(fid);
	const size_t room = addr ? *len : 0;
	int err;

	domain_enter(ep->domain);
	err = room ? open_shim(ep) : 0;
	if (!err && room)
		memcpy(addr, shim_endpoint_address(ep->shim),
		       room < SHIM_ADDRESS_SIZE ? room : SHIM_ADDRESS_SIZE);
	domain_leave(ep->domain);
	*len = SHIM_ADDRESS_SIZE;
	return err ?: room < SHIM_ADDRESS_SIZE ? -FI_ETOOSMALL : 0;
}

/* Says where the endpoint is to listen. */
static void set_listen_address(struct ep *ep, const union ip_sockaddr *sockaddr)
{
	const void *ip = sockaddr->any.sa_family == AF_INET ?
				 (const void *)&sockaddr->in.sin_addr :
				 &sockaddr->in6.sin6_addr;

	ep->opts.port = sockaddr_port(sockaddr);
	if (sockaddr_is_wildcard(sockaddr))
		return;
	ep->opts.iface = inet_ntop(sockaddr->any.sa_family, ip, ep->ip,
				   INET6_ADDRSTRLEN);
	if (sockaddr->any.sa_family == AF_INET6 && sockaddr->in6.sin6_scope_id)
		snprintf(ep->ip + strlen(ep->ip),
			 sizeof(ep->ip) - strlen(ep->ip), "%%%u",
			 sockaddr->in6.sin6_scope_id);
}

static int ep_setname(fid_t fid, void *addr, size_t len)
{
	struct ep *ep = ep_from(fid);
	union ip_sockaddr sockaddr;
	int err;

	if (!sockaddr_read(&sockaddr, addr, len))
		return refuse(FI_EINVAL,
			      "only an IP address and a port can be set\n");
	domain_enter(ep->domain);
	err = ep->shim ? -FI_EOPBADSTATE : 0;
	if (!err)
		set_listen_address(ep, &sockaddr);
	domain_leave(ep->domain);
	return err;
}

static struct fi_ops ep_fid_ops = FID_OPS(ep_close, ep_bind, ep_control);

static struct fi_ops_cm cm_ops = {
	.size = sizeof(cm_ops),
	.setname = ep_setname,
	.getname = ep_getname,
	.getpeer = UNSUPPORTED,
	.connect = UNSUPPORTED,
	.listen = UNSUPPORTED,
	.accept = UNSUPPORTED,
	.reject = UNSUPPORTED,
	.shutdown = UNSUPPORTED,
	.join = UNSUPPORTED,
};

static struct fi_ops_collective collective_ops = {
	.size = sizeof(collective_ops),
	.barrier = UNSUPPORTED,
	.broadcast = UNSUPPORTED,
	.alltoall = UNSUPPORTED,
	.allreduce = UNSUPPORTED,
	.allgather = UNSUPPORTED,
	.reduce_scatter = UNSUPPORTED,
	.reduce = UNSUPPORTED,
	.scatter = UNSUPPORTED,
	.gather = UNSUPPORTED,
	.msg = UNSUPPORTED,
	.barrier2 = UNSUPPORTED,
};

struct ep *ep_from(struct fid *fid)
{
	return fid && fid->ops == &ep_fid_ops ?
		       container_of(fid, struct ep_view, fid.fid)->ep :
		       NULL;
}

static void read_info(struct ep *ep, const struct fi_info *info)
{
	union ip_sockaddr sockaddr;

	ep->caps = caps_complete(info->caps);
	ep->kind = ep->caps & FI_HMEM ? SHIM_MEM_AUTO : SHIM_MEM_HOST;
	if (!(ep->caps & FI_HMEM))
		ep->opts.flags |= SHIM_ENDPOINT_NO_VENDOR_CALLS;
	if (!(ep->caps & FI_REMOTE_READ))
		ep->opts.flags |= SHIM_ENDPOINT_NO_CONTEXT_READ;
	if (!(ep->caps & FI_REMOTE_WRITE))
		ep->opts.flags |= SHIM_ENDPOINT_NO_CONTEXT_WRITE;
	if (ep->domain->auto_progress)
		ep->opts.flags |= SHIM_ENDPOINT_AUTO_PROGRESS;
	if (info->tx_attr)
		ep->view.op_flags[TX] = info->tx_attr->op_flags;
	if (info->rx_attr)
		ep->view.op_flags[RX] = info->rx_attr->op_flags;

	if (strcmp(ep->domain->name, LOCAL_DOMAIN) != 0)
		ep->opts.iface = ep->domain->name;
	if (sockaddr_read(&sockaddr, info->src_addr, info->src_addrlen))
		set_listen_address(ep, &sockaddr);
}

int ep_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **out,
	    void *context)
{
	struct domain *domain = domain_of(fid);
	struct tunables tunables;
	struct ep *ep;

	if (!info || !attrs_supported(domain->fabric->fid.api_version, info))
		return refuse(FI_EINVAL,
			      "this fi_info is not one of the provider's\n");
	if (tunables_read(&tunables))
		return -FI_EINVAL;
	ep = calloc(1, sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;

	ep->view.fid = (struct fid_ep){
		.fid = fid_make(FI_CLASS_EP, &ep_fid_ops, context),
		.ops = &ep_ops,
		.cm = &cm_ops,
		.msg = &msg_ops,
		.rma = &rma_ops,
		.tagged = &tagged_ops,
		.atomic = &atomic_ops,
		.collective = &collective_ops,
	};
	ep->view.ep = ep;
	ep->domain = domain;
	ep->opts = tunables.endpoint;
	ep->min_multi_recv = DEFAULT_MIN_MULTI_RECV;
	read_info(ep, info);
	domain->users++;
	*out = &ep->view.fid;
	return 0;
}
