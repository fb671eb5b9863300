/* SPDX-License-Identifier: MIT */
/* This host's network interfaces, and places on the network. */
#ifndef SHIM_PROVIDER_IFACE_H
#define SHIM_PROVIDER_IFACE_H

#include <net/if.h>
#include <netinet/in.h>

#include "provider.h"

/*
 * An IP address and a port, padded with zeros to the size of an endpoint's
 * address. It says where to listen or which way a host lies, but it reaches no
 * endpoint, since it lacks the secret.
 */
union place {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
	struct shim_address padded;
};

/* Takes a place or a bare sockaddr; returns false for anything else. */
bool place_read(union place *place, const void *addr, size_t len);
/* Either name may be NULL. @flags may have FI_NUMERICHOST. */
int place_resolve(union place *place, const char *node, const char *service,
		  uint64_t flags);
/* Finds our address on the way to @remote, and sends nothing. */
int place_route(union place *local, const union place *remote);
bool place_is_wildcard(const union place *place);
uint16_t place_port(const union place *place);
void place_set_port(union place *place, uint16_t port);

struct iface {
	char name[IF_NAMESIZE];
	union place place;
	/* Higher is better, and loopback has 0. */
	uint64_t merit;
};

/*
 * Lists each interface that is up, best first, with its best address. Unless
 * it is NULL, @setting keeps only the one of that name or IP address, and
 * @place only the one with that address. Returns their number; free *@list.
 */
int ifaces_list(const char *setting, const union place *place,
		struct iface **list);

#endif
