/* SPDX-License-Identifier: MIT */
/* Places on the network. */
#ifndef SHIM_PROVIDER_PLACE_H
#define SHIM_PROVIDER_PLACE_H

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

/* 0 for a family other than IPv4 and IPv6. */
size_t sockaddr_size(sa_family_t family);

/* Takes a place or a bare sockaddr; returns false for anything else. */
bool place_read(union place *place, const void *addr, size_t len);
/* Takes an IP address, which may stand in brackets. */
bool place_parse(union place *place, const char *setting);
/* Either name may be NULL. @flags may have FI_NUMERICHOST. */
int place_resolve(union place *place, const char *node, const char *service,
		  uint64_t flags);
/* Finds our address on the way to @remote, and sends nothing. */
int place_route(union place *local, const union place *remote);
bool place_is_wildcard(const union place *place);
bool place_same_ip(const union place *a, const union place *b);
uint16_t place_port(const union place *place);
void place_set_port(union place *place, uint16_t port);

#endif
