/* SPDX-License-Identifier: MIT */
/* This host's IP addresses, and the choice among them. */
#ifndef SHIM_PATH_INET_IFACE_H
#define SHIM_PATH_INET_IFACE_H

#include <net/if.h>
#include <netinet/in.h>
#include <string.h>

#include "base/util.h"

#define IFACE_ENTRIES_MAX 64
#define IFACE_ENTRY_SIZE 80
/* Where an IPv4 address starts within the IPv6 address that maps it. */
#define IPV4_PREFIX_BITS 96

struct inet_iface {
	/* IPv6, or IPv4 mapped into it. */
	struct in6_addr ip;
	/* The interface's index, or 0 if that is unknown. */
	unsigned int index;
	/* It is not the endpoint's first. */
	bool further;
	/* Its sockets use this interface, whatever the routes prefer. */
	bool pinned;
};

/* The best route of an address's family through its interface. */
enum iface_route {
	ROUTE_NONE,
	ROUTE_SUBNET,
	ROUTE_GATEWAY,
	/* A default route, but another has a lower metric. */
	ROUTE_BACKUP,
	ROUTE_DEFAULT,
};

/* One address of an interface that is up. */
struct iface_addr {
	struct inet_iface iface;
	/* Empty if a sandbox hides it. */
	char name[IF_NAMESIZE];
	/* An IPv4 alias, such as eth0:1. */
	char label[IF_NAMESIZE];
	bool loopback;
	bool no_carrier;
	/* The interface is a NIC, or is built on one. */
	bool hardware;
	bool bridge;
	/* The index of the bridge or bond that it is a port of, or 0. */
	unsigned int master;
	uint32_t mbits;

	/* IFA_F_* and RT_SCOPE_*. */
	uint8_t flags;
	uint8_t scope;
	/* Of the IPv6 form. */
	uint8_t prefix_bits;
	enum iface_route route;
	/* With ROUTE_BACKUP or better. */
	uint32_t metric;
	/* A gateway is in its subnet. */
	bool has_gateway;

	/* Where the kernel lists it. */
	int order;

	bool chosen;
	/* The first entry that matches it, or -1; whether one spells it out. */
	int position;
	bool named;
	/* That of its interface's best address. */
	uint64_t score;
};

static inline struct in6_addr inet_map_ipv4(const void *ipv4)
{
	struct in6_addr ip = { .s6_addr = { [10] = 0xff, [11] = 0xff } };

	memcpy(&ip.s6_addr32[3], ipv4, sizeof(struct in_addr));
	return ip;
}

/* An IPv6 subnet holds no IPv4 address, even if it covers the mapped ones. */
static inline bool inet_in_subnet(const struct in6_addr *ip,
				  const struct in6_addr *subnet,
				  unsigned int bits)
{
	for (unsigned int i = 0; i < bits; i++)
		if ((ip->s6_addr[i / 8] ^ subnet->s6_addr[i / 8]) &
		    0x80 >> i % 8)
			return false;
	return IN6_IS_ADDR_V4MAPPED(ip) == IN6_IS_ADDR_V4MAPPED(subnet);
}

/*
 * netlink.c. Returns the number of addresses, or -EPERM if a sandbox forbids the
 * listing. Free *@addrs. With @briefly, routes and speeds are not read.
 */
int iface_addrs_read(struct iface_addr **addrs, bool briefly);

/* filter.c: the syntax of SHIM_TCP_IFACE. */
struct iface_entry {
	bool excludes;
	/* Of @ip, in its IPv6 form; -1 if the entry is a name or a pattern. */
	int bits;
	struct in6_addr ip;
	/* That name or pattern, or the zone of @ip, which may be empty. */
	char name[IFACE_ENTRY_SIZE];
};

struct iface_filter {
	int count;
	struct iface_entry entries[IFACE_ENTRIES_MAX];
};

int iface_filter_parse(struct iface_filter *filter, const char *text);
/* Returns whether @addr is chosen. If so, sets its @position and @named. */
bool iface_filter_apply(const struct iface_filter *filter,
			struct iface_addr *addr);

/* iface.c */
/*
 * Gives all that the list @wanted chooses, or loopback if that is empty. The best
 * is first, and an interface's addresses are together. Returns their number, and
 * never 0: -EINVAL if the list is wrong, and -ENODEV if loopback is down. Free
 * *@addrs.
 */
int inet_ifaces_choose(const char *wanted, struct iface_addr **addrs);
/* Gives the first of those. */
int inet_iface_find(const char *wanted, struct inet_iface *iface);
bool inet_is_loopback(const struct in6_addr *ip);
const char *inet_ip_text(const struct in6_addr *ip,
			 char text[INET6_ADDRSTRLEN]);

#endif
