// SPDX-License-Identifier: MIT
/* fi_getinfo(): one entry for each network interface that fits. */
#include "info.h"

#include "av.h"
#include "domain.h"

struct request {
	uint32_t version;
	const struct fi_info *hints;
	/* The open domain that the hints name, or NULL. */
	struct domain *domain;
	const char *domain_name;
	/* The address to listen on, if its family is set. */
	union ip_sockaddr source;
	uint16_t port;
	bool has_destination;
	union ip_sockaddr destination;
	/* The entries so far, and the interface of the last one. */
	struct fi_info *list;
	struct fi_info **tail;
	struct shim_iface last;
};

static int read_source(struct request *request, const char *node,
		       const char *service, uint64_t flags)
{
	const struct fi_info *hints = request->hints;

	if (flags & FI_SOURCE) {
		if ((node || service) &&
		    sockaddr_resolve(&request->source, node, service, flags))
			return -FI_ENODATA;
	} else if (hints && hints->src_addr &&
		   !sockaddr_read(&request->source, hints->src_addr,
				  hints->src_addrlen)) {
		return refuse(FI_ENODATA,
			      "the source is not an IP address and a port\n");
	}
	request->port = sockaddr_port(&request->source);
	if (sockaddr_is_wildcard(&request->source))
		request->source.any.sa_family = AF_UNSPEC;
	return 0;
}

static int read_destination(struct request *request, const char *node,
			    const char *service, uint64_t flags)
{
	const struct fi_info *hints = request->hints;
	union ip_sockaddr *sockaddr = &request->destination;

	request->has_destination = true;
	if (!(flags & FI_SOURCE) && node && strstr(node, "://"))
		return av_parse(node, service, &sockaddr->padded);

	if (!(flags & FI_SOURCE) && (node || service)) {
		if (sockaddr_resolve(sockaddr, node ?: "127.0.0.1", service,
				     flags))
			return -FI_ENODATA;
	} else if (!hints || !hints->dest_addr) {
		request->has_destination = false;
		return 0;
	} else if (!sockaddr_read(sockaddr, hints->dest_addr,
				  hints->dest_addrlen)) {
		return hints->dest_addrlen == sizeof(*sockaddr) ?
			       av_check(&sockaddr->padded) :
			       -FI_ENODATA;
	}
	if (request->source.any.sa_family)
		return 0;
	return sockaddr_route(&request->source, sockaddr);
}

static void *duplicate(const union ip_sockaddr *sockaddr)
{
	void *copy = malloc(sizeof(*sockaddr));

	return copy ? memcpy(copy, sockaddr, sizeof(*sockaddr)) : NULL;
}

/* What an open domain has settled, other hints cannot change. */
static void describe_domain(struct domain *domain, struct fi_domain_attr *attr)
{
	attr->domain = &domain->fid;
	attr->mr_mode = domain->mr_mode;
	if (!domain->locks)
		attr->threading = FI_THREAD_DOMAIN;
}

static struct fi_info *info_new(const struct request *request, const char *name,
				union ip_sockaddr source)
{
	const struct fi_info *hints = request->hints;
	struct fi_info *info = fi_allocinfo();

	if (!info)
		return NULL;
	attrs_fill(request->version, hints, info);
	if (hints && hints->fabric_attr)
		info->fabric_attr->fabric = hints->fabric_attr->fabric;
	if (request->domain)
		describe_domain(request->domain, info->domain_attr);

	sockaddr_set_port(&source, request->port);
	info->src_addr = duplicate(&source);
	info->src_addrlen = sizeof(source);
	if (request->has_destination) {
		info->dest_addr = duplicate(&request->destination);
		info->dest_addrlen = sizeof(request->destination);
	}
	info->fabric_attr->name = strdup(PROVIDER_NAME);
	info->domain_attr->name = strdup(name);

	if (info->src_addr && info->fabric_attr->name &&
	    info->domain_attr->name && (info->dest_addr || !info->dest_addrlen))
		return info;
	fi_freeinfo(info);
	return NULL;
}

static int add_info(struct request *request, const char *name,
		    union ip_sockaddr source)
{
	if (request->domain_name && strcmp(request->domain_name, name) != 0)
		return 0;
	if (!request->list)
		request->tail = &request->list;
	*request->tail = info_new(request, name, source);
	if (!*request->tail)
		return -FI_ENOMEM;
	request->tail = &(*request->tail)->next;
	return 0;
}

/*
 * Open MPI spreads its ranks over all entries. So a request for other hosts
 * gets only the best interfaces, and one for this host the least exposed.
 */
static int add_iface(const struct shim_iface *iface, void *arg)
{
	struct request *request = arg;
	const uint64_t caps = request->hints ? request->hints->caps : 0;
	union ip_sockaddr source;

	if (sockaddr_resolve(&source, iface->address, NULL, FI_NUMERICHOST))
		return -FI_ENODATA;
	if ((request->source.any.sa_family &&
	     !sockaddr_same_ip(&request->source, &source)) ||
	    (request->list && !strcmp(request->last.name, iface->name)))
		return 0;
	if (request->list && caps & COMM_CAPS &&
	    iface->score < request->last.score && !request->domain_name) {
		if (caps & FI_REMOTE_COMM)
			return 0;
		fi_freeinfo(request->list);
		request->list = NULL;
	}
	request->last = *iface;
	return add_info(request, *iface->name ? iface->name : LOCAL_DOMAIN,
			source);
}

static int add_ifaces(struct request *request, struct shim_context *ctx,
		      const char *filter)
{
	const int err = shim_list_ifaces(ctx, filter, add_iface, request);

	if (err == -EINVAL)
		return refuse_setting(FI_ENODATA, "%s%s\n",
				      *filter ? "FI_SHIM_TCP_IFACE: " : "",
				      shim_last_error());
	/* A sandbox that forbids the listing still has shared memory. */
	if (err && fabric_failure(err) != -FI_EPERM)
		return err == -ENOMEM ? -FI_ENOMEM : -FI_ENODATA;
	if (request->last.struct_size)
		return 0;
	if (request->source.any.sa_family)
		return refuse(
			FI_ENODATA,
			"no interface that is up fits the node; if SHIM_TCP_IFACE or FI_SHIM_TCP_IFACE is set, it must name the node's\n");
	return add_info(request, LOCAL_DOMAIN, (union ip_sockaddr){});
}

static int read_domain(struct request *request)
{
	const struct fi_domain_attr *attr =
		request->hints ? request->hints->domain_attr : NULL;
	struct domain *domain;

	request->domain_name = attr ? attr->name : NULL;
	if (!attr || !attr->domain)
		return 0;
	if (attr->domain->fid.ops != &domain_fid_ops)
		return -FI_ENODATA;
	domain = domain_of(attr->domain);
	request->domain = domain;
	request->domain_name = domain->name;
	if ((!domain->locks && attr->threading &&
	     attr->threading != FI_THREAD_DOMAIN) ||
	    domain->mr_mode & ~attr->mr_mode & ~MR_SCALABLE)
		return refuse(
			FI_ENODATA,
			"the open domain has another threading or MR mode\n");
	return 0;
}

/* This also checks libshim's own settings. */
static int open_context(struct shim_context **ctx)
{
	const int err = shim_context_open(NULL, ctx);

	if (err == -EINVAL)
		return refuse_setting(FI_EINVAL, "%s\n", shim_last_error());
	return fabric_result(err);
}

int info_get(uint32_t version, const char *node, const char *service,
	     uint64_t flags, const struct fi_info *hints, struct fi_info **info)
{
	struct request request = { .version = version, .hints = hints };
	struct shim_context *ctx;
	struct tunables tunables;
	int err;

	*info = NULL;
	if ((hints && !attrs_supported(version, hints)) ||
	    read_domain(&request) || tunables_read(&tunables) ||
	    read_source(&request, node, service, flags) ||
	    read_destination(&request, node, service, flags) ||
	    open_context(&ctx))
		return -FI_ENODATA;
	err = add_ifaces(&request, ctx, tunables.iface);
	shim_context_close(ctx);
	if (err) {
		fi_freeinfo(request.list);
		return err;
	}
	*info = request.list;
	return *info ? 0 : -FI_ENODATA;
}
