// SPDX-License-Identifier: MIT
/*
 * Asking the kernel for interfaces, addresses and routes. getifaddrs() tells
 * neither an address's scope and state nor an interface's kind.
 */
#include "path/inet/iface.h"

#include <linux/rtnetlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/sysfile.h"

/* The most that the kernel puts in one datagram of a dump. */
#define DUMP_SIZE (32 * KIB)
/* IFF_LOWER_UP, whose header clashes with libc's. IFF_RUNNING lags behind it. */
#define HAS_CARRIER (1 << 16)

struct table {
	struct iface_addr *items;
	int count;
};

struct survey {
	int sock;
	bool briefly;
	/* A link is an address with only the fields of its interface set. */
	struct table links;
	struct table addrs;
	char reply[DUMP_SIZE] __aligned(NLMSG_ALIGNTO);
};

struct attrs {
	const struct rtattr *first;
	int len;
};

static struct attrs attrs_of(const struct nlmsghdr *msg, size_t header_size)
{
	return (struct attrs){ (const void *)msg + NLMSG_SPACE(header_size),
			       (int)(msg->nlmsg_len -
				     NLMSG_SPACE(header_size)) };
}

/* Gives the payload, which is NULL if there is no such attribute. */
static struct attrs find_attr(struct attrs attrs, int type)
{
	for (const struct rtattr *attr = attrs.first; RTA_OK(attr, attrs.len);
	     attr = RTA_NEXT(attr, attrs.len))
		if ((attr->rta_type & NLA_TYPE_MASK) == type)
			return (struct attrs){ RTA_DATA(attr),
					       (int)RTA_PAYLOAD(attr) };
	return (struct attrs){};
}

static uint32_t attr_number(struct attrs attrs, int type)
{
	const struct attrs found = find_attr(attrs, type);

	return found.first ? *(const uint32_t *)found.first : 0;
}

static const char *attr_text(struct attrs attrs, int type)
{
	return (const char *)find_attr(attrs, type).first ?: "";
}

static bool attr_ip(struct attrs attrs, int type, struct in6_addr *ip)
{
	const struct attrs found = find_attr(attrs, type);

	if (found.len == sizeof(struct in_addr))
		*ip = inet_map_ipv4(found.first);
	else if (found.len == sizeof(*ip))
		memcpy(ip, found.first, sizeof(*ip));
	else
		return false;
	return true;
}

static int append(struct table *table, const struct iface_addr *item)
{
	/* The room doubles whenever the count reaches a power of two. */
	if (!(table->count & (table->count - 1))) {
		struct iface_addr *items =
			reallocarray(table->items, 2 * (size_t)table->count + 1,
				     sizeof(*items));

		if (!items)
			return ENOMEM;
		table->items = items;
	}
	table->items[table->count++] = *item;
	return 0;
}

static struct iface_addr *find_link(struct survey *survey, unsigned int index)
{
	for (int i = 0; i < survey->links.count; i++)
		if (survey->links.items[i].iface.index == index)
			return &survey->links.items[i];
	return NULL;
}

static bool is_built_on_nic(const char *kind)
{
	static const char *const kinds[] = { "bond",  "team",	 "vlan",
					     "ipoib", "macvlan", "ipvlan" };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (!strcmp(kind, kinds[i]))
			return true;
	return false;
}

static void read_sysfs(struct iface_addr *link)
{
	char path[64], text[16];
	long mbits;

	snprintf(path, sizeof(path), "/sys/class/net/%s/device", link->name);
	link->hardware |= !access(path, F_OK);
	snprintf(path, sizeof(path), "/sys/class/net/%s/speed", link->name);
	mbits = strtol(sysfile_read(path, text, sizeof(text)), NULL, 10);
	link->mbits = mbits > 0 ? mbits : 0;
}

/* The callbacks of a dump return a positive errno, or 0. */
static int on_link(struct survey *survey, const struct nlmsghdr *msg)
{
	const struct ifinfomsg *info = NLMSG_DATA(msg);
	const struct attrs attrs = attrs_of(msg, sizeof(*info));
	const char *kind = attr_text(find_attr(attrs, IFLA_LINKINFO),
				     IFLA_INFO_KIND);
	struct iface_addr link = {
		.iface.index = info->ifi_index,
		.master = attr_number(attrs, IFLA_MASTER),
		.loopback = info->ifi_flags & IFF_LOOPBACK,
		.no_carrier = !(info->ifi_flags & (HAS_CARRIER | IFF_RUNNING)),
		.hardware = is_built_on_nic(kind),
		.bridge = !strcmp(kind, "bridge"),
	};

	if (!(info->ifi_flags & IFF_UP))
		return 0;
	snprintf(link.name, sizeof(link.name), "%s",
		 attr_text(attrs, IFLA_IFNAME));
	if (!survey->briefly && !link.loopback)
		read_sysfs(&link);
	return append(&survey->links, &link);
}

static void note_bridged_nics(struct survey *survey)
{
	for (int i = 0; i < survey->links.count; i++) {
		const struct iface_addr *port = &survey->links.items[i];
		struct iface_addr *master = find_link(survey, port->master);

		if (master)
			master->hardware |= port->hardware;
	}
}

static int on_addr(struct survey *survey, const struct nlmsghdr *msg)
{
	const struct ifaddrmsg *info = NLMSG_DATA(msg);
	const struct attrs attrs = attrs_of(msg, sizeof(*info));
	const struct iface_addr *link = find_link(survey, info->ifa_index);
	const bool ipv4 = info->ifa_family == AF_INET;
	struct iface_addr addr;

	if (!link || (!ipv4 && info->ifa_family != AF_INET6))
		return 0;
	addr = *link;
	/* On a point-to-point link, IFA_ADDRESS is the other end's. */
	if (!attr_ip(attrs, IFA_LOCAL, &addr.iface.ip) &&
	    !attr_ip(attrs, IFA_ADDRESS, &addr.iface.ip))
		return 0;
	snprintf(addr.label, sizeof(addr.label), "%s",
		 attr_text(attrs, IFA_LABEL));
	addr.flags = info->ifa_flags;
	addr.scope = info->ifa_scope;
	addr.prefix_bits = info->ifa_prefixlen + (ipv4 ? IPV4_PREFIX_BITS : 0);
	addr.order = survey->addrs.count;
	return append(&survey->addrs, &addr);
}

/* @hop has the attributes of the route's next hop, which is on interface @index. */
static void note_route(struct survey *survey, const struct nlmsghdr *msg,
		       unsigned int index, struct attrs hop)
{
	const struct rtmsg *route = NLMSG_DATA(msg);
	const struct attrs attrs = attrs_of(msg, sizeof(*route));
	const uint32_t metric = attr_number(attrs, RTA_PRIORITY);
	const bool ipv4 = route->rtm_family == AF_INET;
	const unsigned int bits = route->rtm_dst_len +
				  (ipv4 ? IPV4_PREFIX_BITS : 0);
	struct in6_addr subnet = {}, gateway;
	const bool has_gateway = attr_ip(hop, RTA_GATEWAY, &gateway);

	attr_ip(attrs, RTA_DST, &subnet);
	for (int i = 0; i < survey->addrs.count; i++) {
		struct iface_addr *addr = &survey->addrs.items[i];
		const struct in6_addr *ip = &addr->iface.ip;
		enum iface_route kind = ROUTE_NONE;

		if (addr->iface.index != index ||
		    !!IN6_IS_ADDR_V4MAPPED(ip) != ipv4)
			continue;
		if (!route->rtm_dst_len && route->rtm_table == RT_TABLE_MAIN)
			kind = ROUTE_BACKUP;
		else if (has_gateway || find_attr(hop, RTA_VIA).first)
			kind = ROUTE_GATEWAY;
		else if (bits == 128 ? !IN6_ARE_ADDR_EQUAL(ip, &subnet) :
				       inet_in_subnet(ip, &subnet, bits))
			kind = ROUTE_SUBNET;

		if (kind > addr->route ||
		    (kind == addr->route && metric < addr->metric)) {
			addr->route = kind;
			addr->metric = metric;
		}
		addr->has_gateway |= has_gateway &&
				     inet_in_subnet(&gateway, ip,
						    addr->prefix_bits);
	}
}

static int on_route(struct survey *survey, const struct nlmsghdr *msg)
{
	const struct rtmsg *route = NLMSG_DATA(msg);
	const struct attrs attrs = attrs_of(msg, sizeof(*route));
	struct attrs hops = find_attr(attrs, RTA_MULTIPATH);

	if (route->rtm_type != RTN_UNICAST ||
	    (route->rtm_family != AF_INET && route->rtm_family != AF_INET6))
		return 0;
	note_route(survey, msg, attr_number(attrs, RTA_OIF), attrs);
	for (const struct rtnexthop *hop = (const void *)hops.first;
	     hops.len > 0 && RTNH_OK(hop, hops.len);
	     hops.len -= RTNH_ALIGN(hop->rtnh_len), hop = RTNH_NEXT(hop))
		note_route(survey, msg, hop->rtnh_ifindex,
			   (struct attrs){ RTNH_DATA(hop),
					   hop->rtnh_len - (int)sizeof(*hop) });
	return 0;
}

/* Of each family's default routes, the kernel uses those with the lowest metric. */
static void note_default_routes(struct table *addrs)
{
	uint32_t lowest[2] = { UINT32_MAX, UINT32_MAX };

	for (int pass = 0; pass < 2; pass++) {
		for (int i = 0; i < addrs->count; i++) {
			struct iface_addr *addr = &addrs->items[i];
			const bool ipv4 = IN6_IS_ADDR_V4MAPPED(&addr->iface.ip);

			if (addr->route != ROUTE_BACKUP || addr->no_carrier)
				continue;
			lowest[ipv4] = min_u64(lowest[ipv4], addr->metric);
			if (pass && addr->metric == lowest[ipv4])
				addr->route = ROUTE_DEFAULT;
		}
	}
}

/* Returns a positive errno, or 0. */
static int dump(struct survey *survey, int type,
		int (*visit)(struct survey *survey, const struct nlmsghdr *msg))
{
	const struct {
		struct nlmsghdr header;
		struct ifinfomsg any_family;
	} request = { .header = { .nlmsg_len = sizeof(request),
				  .nlmsg_type = type,
				  .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP } };
	int error = 0;

	if (TEMP_FAILURE_RETRY(send(survey->sock, &request, sizeof(request),
				    MSG_NOSIGNAL)) < 0)
		return errno;
	while (!error) {
		ssize_t len = TEMP_FAILURE_RETRY(
			recv(survey->sock, survey->reply, DUMP_SIZE, 0));

		if (len <= 0)
			return len ? errno : EIO;
		for (const struct nlmsghdr *msg = (const void *)survey->reply;
		     NLMSG_OK(msg, len) && !error; msg = NLMSG_NEXT(msg, len)) {
			if (msg->nlmsg_type == NLMSG_DONE)
				return 0;
			if (msg->nlmsg_type == NLMSG_ERROR)
				return -*(const int *)NLMSG_DATA(msg);
			error = visit(survey, msg);
		}
	}
	return error;
}

static bool is_shortage(int error)
{
	return error == EMFILE || error == ENFILE || error == ENOMEM ||
	       error == ENOBUFS;
}

static int run_survey(struct survey *survey)
{
	int error;

	survey->sock = fd_new(
		socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
	if (survey->sock < 0)
		return errno;
	error = dump(survey, RTM_GETLINK, on_link);
	note_bridged_nics(survey);
	error = error ?: dump(survey, RTM_GETADDR, on_addr);
	if (!error && !survey->briefly) {
		/* A sandbox may tell the addresses, and yet no routes. */
		error = dump(survey, RTM_GETROUTE, on_route);
		error = is_shortage(error) ? error : 0;
		note_default_routes(&survey->addrs);
	}
	fd_close(survey->sock);
	return error;
}

int iface_addrs_read(struct iface_addr **addrs, bool briefly)
{
	struct survey *survey = calloc(1, sizeof(*survey));
	int error, count;

	*addrs = NULL;
	if (!survey)
		return fail_no_memory();
	survey->briefly = briefly;
	error = run_survey(survey);
	count = survey->addrs.count;
	if (error)
		free(survey->addrs.items);
	else
		*addrs = survey->addrs.items;
	free(survey->links.items);
	free(survey);

	errno = error;
	if (is_shortage(error))
		return fail_errno("cannot list the network interfaces");
	if (error)
		return fail(
			EPERM,
			"cannot list the network interfaces: %s; set SHIM_TCP_IFACE to an IP address",
			error_name(error));
	return count;
}
