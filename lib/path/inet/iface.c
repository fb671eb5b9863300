// SPDX-License-Identifier: MIT
/* This host's IP addresses: listing them, and choosing one to listen on. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/context.h"
#include "base/sysfile.h"
#include "path/inet/inet.h"

#define IPV4_OFFSET 12

/* The parts of an interface's score, the weightiest first. */
#define SCORE_EXTERNAL (UINT64_C(1) << 40)
#define SCORE_PER_MBIT 4
#define SCORE_DEFAULT_ROUTE 2
#define SCORE_NOT_LOOPBACK 1

/* What the user asked for: a name, an address, both, or neither. */
struct iface_filter {
	const char *name;
	bool has_ip;
	struct in6_addr ip;
	char text[sizeof(((struct path_host *)NULL)->iface)];
};

/* One address of an interface that is up. */
struct iface_addr {
	char name[IF_NAMESIZE];
	struct in6_addr ip;
	unsigned int flags;
	/* Where the kernel first lists the interface, and this address. */
	int iface_order;
	int order;
	uint64_t score;
};

static struct in6_addr map_ipv4(struct in_addr ipv4)
{
	struct in6_addr ip = { .s6_addr = { [10] = 0xff, [11] = 0xff } };

	memcpy(ip.s6_addr + IPV4_OFFSET, &ipv4, sizeof(ipv4));
	return ip;
}

bool inet_is_loopback(const struct in6_addr *ip)
{
	return IN6_IS_ADDR_LOOPBACK(ip) ||
	       (IN6_IS_ADDR_V4MAPPED(ip) &&
		ip->s6_addr[IPV4_OFFSET] == IN_LOOPBACKNET);
}

const char *inet_ip_text(const struct in6_addr *ip, char text[INET6_ADDRSTRLEN])
{
	if (IN6_IS_ADDR_V4MAPPED(ip))
		return inet_ntop(AF_INET, ip->s6_addr + IPV4_OFFSET, text,
				 INET6_ADDRSTRLEN);
	return inet_ntop(AF_INET6, ip, text, INET6_ADDRSTRLEN);
}

/* An address may stand in brackets, and have "%name" after it. */
static void parse_filter(struct iface_filter *filter, const char *wanted)
{
	const size_t len = strlen(wanted);
	const int bracket = len > 2 && *wanted == '[' && wanted[len - 1] == ']';
	struct in_addr ipv4;
	char *zone;

	snprintf(filter->text, sizeof(filter->text), "%.*s",
		 (int)len - 2 * bracket, wanted + bracket);
	zone = strchr(filter->text, '%');
	if (zone)
		*zone++ = '\0';

	filter->has_ip = true;
	filter->name = zone;
	if (inet_pton(AF_INET, filter->text, &ipv4) == 1) {
		filter->ip = map_ipv4(ipv4);
	} else if (inet_pton(AF_INET6, filter->text, &filter->ip) != 1) {
		filter->has_ip = false;
		filter->name = len ? wanted : NULL;
	}
}

static bool filter_matches(const struct iface_filter *filter,
			   const struct iface_addr *addr)
{
	return (!filter->name || !strcmp(filter->name, addr->name)) &&
	       (!filter->has_ip || IN6_ARE_ADDR_EQUAL(&filter->ip, &addr->ip));
}

/* Gives the entry's IP address, if it has one and is up. */
static bool read_ip(const struct ifaddrs *entry, struct in6_addr *ip)
{
	const void *address = entry->ifa_addr;

	if (!address || !(entry->ifa_flags & IFF_UP))
		return false;
	if (entry->ifa_addr->sa_family == AF_INET)
		*ip = map_ipv4(((const struct sockaddr_in *)address)->sin_addr);
	else if (entry->ifa_addr->sa_family == AF_INET6)
		*ip = ((const struct sockaddr_in6 *)address)->sin6_addr;
	else
		return false;
	return true;
}

/* Returns their number, or -EPERM if a sandbox forbids it. Free *@addrs. */
static int read_addrs(struct iface_addr **addrs)
{
	struct ifaddrs *all;
	int count = 0;

	*addrs = NULL;
	if (getifaddrs(&all)) {
		if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
			return fail_errno("cannot list the network interfaces");
		return fail(
			EPERM,
			"cannot list the network interfaces: %s; set SHIM_TCP_IFACE to an IP address",
			error_name(errno));
	}
	for (struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		count++;
	*addrs = calloc(count + 1, sizeof(**addrs));
	count = 0;
	for (struct ifaddrs *entry = all; entry && *addrs;
	     entry = entry->ifa_next) {
		struct iface_addr *addr = *addrs + count;

		if (!read_ip(entry, &addr->ip))
			continue;
		snprintf(addr->name, sizeof(addr->name), "%s", entry->ifa_name);
		addr->flags = entry->ifa_flags;
		count++;
	}
	freeifaddrs(all);
	return *addrs ? count : fail_no_memory();
}

/* The more peers can reach such an address, the higher. */
static int ip_score(const struct in6_addr *ip)
{
	if (IN6_IS_ADDR_V4MAPPED(ip))
		return 3;
	return IN6_IS_ADDR_LINKLOCAL(ip) ? 1 : 2;
}

static int fail_no_match(const char *wanted, const struct iface_addr *addrs,
			 int count)
{
	char list[SHIM_ERROR_TEXT_MAX] = "", text[INET6_ADDRSTRLEN];
	size_t used = 0;

	for (int i = 0; i < count && used < sizeof(list); i++)
		used += snprintf(list + used, sizeof(list) - used, "%s%s (%s)",
				 used ? ", " : "", addrs[i].name,
				 inet_ip_text(&addrs[i].ip, text));
	if (!used)
		return fail(
			*wanted ? EINVAL : ENODEV,
			"no network interface is up; bring one up (ip link set lo up)%s",
			*wanted ? ", or unset SHIM_TCP_IFACE" : "");
	if (!*wanted)
		return fail(
			ENODEV,
			"loopback is down; bring it up, or set SHIM_TCP_IFACE to one of %s",
			list);
	return fail(
		EINVAL,
		"no interface that is up has the name or address \"%s\"; set SHIM_TCP_IFACE to one of %s",
		wanted, list);
}

/*
 * A sandbox may forbid the listing and still allow sockets, so an IP address is
 * then taken on trust. A name cannot be.
 */
static int assume_ip(const struct iface_filter *filter, struct in6_addr *ip)
{
	const struct in_addr loopback = { htonl(INADDR_LOOPBACK) };

	*ip = filter->has_ip ? filter->ip : map_ipv4(loopback);
	return filter->name && !filter->has_ip ? -EINVAL : 0;
}

static int find(const char *wanted, struct inet_iface *iface)
{
	struct iface_addr *addrs, *best = NULL;
	const int count = read_addrs(&addrs);
	struct iface_filter filter;
	int err = 0;

	parse_filter(&filter, wanted);
	*iface = (struct inet_iface){};
	if (count < 0)
		return count == -EPERM ? assume_ip(&filter, &iface->ip) : count;

	for (struct iface_addr *addr = addrs; addr < addrs + count; addr++)
		if (filter_matches(&filter, addr) &&
		    (*wanted || inet_is_loopback(&addr->ip)) &&
		    (!best || ip_score(&addr->ip) > ip_score(&best->ip)))
			best = addr;
	if (best)
		*iface = (struct inet_iface){ best->ip,
					      if_nametoindex(best->name) };
	else
		err = fail_no_match(wanted, addrs, count);
	free(addrs);
	return err;
}

int inet_iface_find(const char *wanted, struct inet_iface *iface)
{
	int err;

	/* libc asks the kernel through sockets of its own. */
	stdio_reserve();
	err = find(wanted, iface);
	stdio_release();
	return err;
}

static bool has_default_route(const char *name)
{
	FILE *routes = fopen("/proc/net/route", "re");
	char line[256], iface[IF_NAMESIZE], mask[9];
	bool found = false;

	if (!routes)
		return false;
	while (!found && fgets(line, sizeof(line), routes))
		found = sscanf(line, "%15s %*s %*s %*s %*s %*s %*s %8s", iface,
			       mask) == 2 &&
			!strcmp(iface, name) && !strcmp(mask, "00000000");
	fclose(routes);
	return found;
}

static bool sysfs_has(const char *name, const char *file)
{
	char path[64];

	snprintf(path, sizeof(path), "/sys/class/net/%s/%s", name, file);
	return !access(path, F_OK);
}

/* A container bridge claims a high speed, but leads to no other host. */
static uint64_t iface_score(const struct iface_addr *addr)
{
	uint64_t score = SCORE_NOT_LOOPBACK;
	char path[64], text[16];
	long mbits;

	if (addr->flags & IFF_LOOPBACK)
		return 0;
	if (has_default_route(addr->name))
		score |= SCORE_EXTERNAL | SCORE_DEFAULT_ROUTE;
	if (sysfs_has(addr->name, "device") || sysfs_has(addr->name, "bonding"))
		score |= SCORE_EXTERNAL;
	snprintf(path, sizeof(path), "/sys/class/net/%s/speed", addr->name);
	mbits = strtol(sysfile_read(path, text, sizeof(text)), NULL, 10);
	return score + (mbits > 0 ? (uint64_t)mbits * SCORE_PER_MBIT : 0);
}

static int compare_addrs(const void *left, const void *right)
{
	const struct iface_addr *a = left, *b = right;

	if (a->score != b->score)
		return a->score < b->score ? 1 : -1;
	if (a->iface_order != b->iface_order)
		return a->iface_order - b->iface_order;
	return ip_score(&b->ip) - ip_score(&a->ip) ?: a->order - b->order;
}

static void sort_addrs(struct iface_addr *addrs, int count)
{
	for (int i = 0; i < count; i++) {
		int first = 0;

		while (strcmp(addrs[first].name, addrs[i].name) != 0)
			first++;
		addrs[i].order = i;
		addrs[i].iface_order = first;
		addrs[i].score = first < i ? addrs[first].score :
					     iface_score(&addrs[i]);
	}
	qsort(addrs, count, sizeof(*addrs), compare_addrs);
}

/* Drops the addresses that have no carrier, or that need a zone. */
static int keep_usable(struct iface_addr *addrs, int count)
{
	int kept = 0;

	for (int i = 0; i < count; i++)
		if (addrs[i].flags & IFF_RUNNING &&
		    !IN6_IS_ADDR_LINKLOCAL(&addrs[i].ip))
			addrs[kept++] = addrs[i];
	return kept;
}

int shim_list_ifaces(struct shim_context *ctx, const char *wanted,
		     int (*visit)(const struct shim_iface *iface, void *arg),
		     void *arg)
{
	struct shim_iface iface = { .struct_size = sizeof(iface) };
	struct iface_filter filter;
	struct iface_addr *addrs;
	bool matched = false;
	int count, result = 0;

	if (!ctx || !visit)
		return fail(EINVAL, "the context or the callback is NULL");
	if (fork_check(ctx->epoch))
		return -ECHILD;
	wanted = wanted && *wanted ? wanted : ctx->settings.tcp_iface;
	parse_filter(&filter, wanted);

	stdio_reserve();
	count = read_addrs(&addrs);
	if (count > 0) {
		count = keep_usable(addrs, count);
		sort_addrs(addrs, count);
	}
	stdio_release();
	if (count == -EPERM && *wanted) {
		struct in6_addr ip;

		result = assume_ip(&filter, &ip);
		inet_ip_text(&ip, iface.address);
		return result ?: visit(&iface, arg);
	}
	if (count < 0)
		return count;

	for (int i = 0; i < count && !result; i++) {
		if (!filter_matches(&filter, &addrs[i]))
			continue;
		matched = true;
		iface.score = addrs[i].score;
		memcpy(iface.name, addrs[i].name, sizeof(iface.name));
		inet_ip_text(&addrs[i].ip, iface.address);
		result = visit(&iface, arg);
	}
	if (!matched && *wanted)
		result = fail_no_match(wanted, addrs, count);
	free(addrs);
	return result;
}
