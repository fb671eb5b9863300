// SPDX-License-Identifier: MIT
/* fi_getinfo(): one entry for each network interface that fits. */
#include "info.h"

#include "av.h"
#include "domain.h"
#include "iface.h"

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
	/* Whether the user chose the interface, in any way. */
	bool chosen;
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

static struct fi_info *info_new(const struct request *request,
				const struct iface *iface)
{
	const struct fi_info *hints = request->hints;
	struct fi_info *info = fi_allocinfo();
	union ip_sockaddr source = iface->sockaddr;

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
	info->domain_attr->name = strdup(iface->name);

	if (info->src_addr && info->fabric_attr->name &&
	    info->domain_attr->name && (info->dest_addr || !info->dest_addrlen))
		return info;
	fi_freeinfo(info);
	return NULL;
}

/*
 * Open MPI deals its ranks out over all entries. So a request for other hosts
 * gets only the best interfaces, and one for this host the least exposed.
 */
static bool suits(const struct request *request, const struct iface *iface,
		  const struct iface *best, const struct iface *worst)
{
	const uint64_t caps = request->hints ? request->hints->caps : 0;

	if (request->domain_name)
		return !strcmp(request->domain_name, iface->name);
	if (request->chosen || !(caps & COMM_CAPS))
		return true;
	return iface->score == (caps & FI_REMOTE_COMM ? best : worst)->score;
}

static int list_infos(const struct request *request, const struct iface *ifaces,
		      int count, struct fi_info **list)
{
	struct fi_info **tail = list;

	for (int i = 0; i < count; i++) {
		if (!suits(request, &ifaces[i], ifaces, &ifaces[count - 1]))
			continue;
		*tail = info_new(request, &ifaces[i]);
		if (!*tail) {
			fi_freeinfo(*list);
			*list = NULL;
			return -FI_ENOMEM;
		}
		tail = &(*tail)->next;
	}
	return *list ? 0 : -FI_ENODATA;
}

/* Opening a context is what checks libshim's own settings. */
static int check_settings(struct tunables *tunables)
{
	struct shim_context *ctx = NULL;
	int err = tunables_read(tunables) ?:
			  fabric_result(shim_context_open(NULL, &ctx));

	shim_context_close(ctx);
	return err;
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
	    domain->mr_mode & ~attr->mr_mode & ~FI_MR_SCALABLE)
		return refuse(
			FI_ENODATA,
			"the open domain has another threading or MR mode\n");
	return 0;
}

int info_get(uint32_t version, const char *node, const char *service,
	     uint64_t flags, const struct fi_info *hints, struct fi_info **info)
{
	struct request request = { .version = version, .hints = hints };
	const union ip_sockaddr *source = &request.source;
	struct tunables tunables;
	struct iface *ifaces;
	int count, err;

	*info = NULL;
	if ((hints && !attrs_supported(version, hints)) ||
	    read_domain(&request) || check_settings(&tunables) ||
	    read_source(&request, node, service, flags) ||
	    read_destination(&request, node, service, flags))
		return -FI_ENODATA;

	source = source->any.sa_family ? source : NULL;
	request.chosen = source || *tunables.iface;
	count = ifaces_list(*tunables.iface ? tunables.iface : NULL, source,
			    &ifaces);
	if (count < 0)
		return count;

	if (count)
		err = list_infos(&request, ifaces, count, info);
	else if (!request.chosen)
		err = list_infos(&request,
				 &(struct iface){ .name = LOCAL_DOMAIN }, 1,
				 info);
	else if (*tunables.iface)
		err = refuse(
			FI_ENODATA,
			"no interface that is up fits \"%s\"%s; set SHIM_TCP_IFACE or FI_SHIM_TCP_IFACE to one name or IP address\n",
			tunables.iface, source ? " and the node" : "");
	else
		err = refuse(FI_ENODATA,
			     "no interface that is up fits the node\n");
	free(ifaces);
	return err;
}
