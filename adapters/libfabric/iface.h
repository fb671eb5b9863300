/* SPDX-License-Identifier: MIT */
/* This host's network interfaces. */
#ifndef SHIM_PROVIDER_IFACE_H
#define SHIM_PROVIDER_IFACE_H

#include <net/if.h>

#include "sockaddr.h"

struct iface {
	char name[IF_NAMESIZE];
	union ip_sockaddr sockaddr;
	/* Higher is better, and loopback has 0. */
	uint64_t score;
};

/*
 * Lists each interface that is up, best first, with its best address. Unless
 * it is NULL, @setting keeps only the one of that name or IP address, and
 * @place only the one with that address. Returns their number; free *@list.
 */
int ifaces_list(const char *setting, const union ip_sockaddr *sockaddr,
		struct iface **list);

#endif
