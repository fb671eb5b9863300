// SPDX-License-Identifier: MIT
/* Choosing the IP address to listen on. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

#include "path/inet.h"

#define IPV4_OFFSET 12

/* What the user asked for: a name, an address, both, or neither. */
struct wish {
	const char *name;
	bool has_ip;
	struct in6_addr ip;
	char text[sizeof(((struct path_host *)NULL)->iface)];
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
static void parse_wish(struct wish *wish, const char *wanted)
{
	const size_t len = strlen(wanted);
	const int bracket = len > 2 && *wanted == '[' && wanted[len - 1] == ']';
	struct in_addr ipv4;
	char *zone;

	snprintf(wish->text, sizeof(wish->text), "%.*s", (int)len - 2 * bracket,
		 wanted + bracket);
	zone = strchr(wish->text, '%');
	if (zone)
		*zone++ = '\0';

	wish->has_ip = true;
	wish->name = zone;
	if (inet_pton(AF_INET, wish->text, &ipv4) == 1) {
		wish->ip = map_ipv4(ipv4);
	} else if (inet_pton(AF_INET6, wish->text, &wish->ip) != 1) {
		wish->has_ip = false;
		wish->name = len ? wanted : NULL;
	}
}

/* Gives the entry's IP address, if it has one and is up. */
static bool usable(const struct ifaddrs *entry, struct in6_addr *ip)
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

/* 0 if it does not fit the wish. Otherwise, the more peers reach it the higher. */
static int rank(const struct wish *wish, const char *name,
		const struct in6_addr *ip)
{
	if (wish->name && strcmp(wish->name, name) != 0)
		return 0;
	if (wish->has_ip && !IN6_ARE_ADDR_EQUAL(&wish->ip, ip))
		return 0;
	if (!wish->name && !wish->has_ip && !inet_is_loopback(ip))
		return 0;
	if (IN6_IS_ADDR_V4MAPPED(ip))
		return 3;
	return IN6_IS_ADDR_LINKLOCAL(ip) ? 1 : 2;
}

static int refuse(const char *wanted, const struct ifaddrs *all)
{
	char list[SHIM_ERROR_TEXT_MAX] = "", text[INET6_ADDRSTRLEN];
	struct in6_addr ip;
	size_t used = 0;

	for (; all && used < sizeof(list); all = all->ifa_next)
		if (usable(all, &ip))
			used += snprintf(list + used, sizeof(list) - used,
					 "%s%s (%s)", used ? ", " : "",
					 all->ifa_name,
					 inet_ip_text(&ip, text));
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

/* A sandbox may forbid the listing and still allow sockets. */
static int trust_wish(const struct wish *wish, struct inet_iface *iface)
{
	const struct in_addr loopback = { htonl(INADDR_LOOPBACK) };

	if (wish->name && !wish->has_ip)
		return fail(
			EINVAL,
			"cannot list the network interfaces: %s; set SHIM_TCP_IFACE to an IP address",
			error_name(errno));
	*iface = (struct inet_iface){
		.ip = wish->has_ip ? wish->ip : map_ipv4(loopback),
	};
	return 0;
}

static int find(const char *wanted, struct inet_iface *iface)
{
	const char *best_name = NULL;
	struct ifaddrs *all;
	struct wish wish;
	int best = 0, err = 0;

	parse_wish(&wish, wanted);
	if (getifaddrs(&all)) {
		if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
			return fail_errno("cannot list the network interfaces");
		return trust_wish(&wish, iface);
	}

	for (const struct ifaddrs *entry = all; entry;
	     entry = entry->ifa_next) {
		struct in6_addr ip;

		if (usable(entry, &ip) &&
		    rank(&wish, entry->ifa_name, &ip) > best) {
			best = rank(&wish, entry->ifa_name, &ip);
			best_name = entry->ifa_name;
			iface->ip = ip;
		}
	}
	if (best_name)
		iface->index = if_nametoindex(best_name);
	else
		err = refuse(wanted, all);
	freeifaddrs(all);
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
