/* SPDX-License-Identifier: MIT */
/* IPv4 and IPv6 socket addresses. */
#ifndef SHIM_PROVIDER_SOCKADDR_H
#define SHIM_PROVIDER_SOCKADDR_H

#include <netinet/in.h>

#include "provider.h"

/*
 * An IP address and a port, padded with zeros to the size of an endpoint's
 * address. It says where to listen or which way a host lies, but it reaches no
 * endpoint, since it lacks the secret.
 */
union ip_sockaddr {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
	struct shim_address padded;
};

/* Takes a padded or a bare sockaddr; returns false for anything else. */
bool sockaddr_read(union ip_sockaddr *sockaddr, const void *addr, size_t len);
/* Either name may be NULL. @flags may have FI_NUMERICHOST. */
int sockaddr_resolve(union ip_sockaddr *sockaddr, const char *node,
		     const char *service, uint64_t flags);
/* Finds our address on the way to @remote, and sends nothing. */
int sockaddr_route(union ip_sockaddr *local, const union ip_sockaddr *remote);
bool sockaddr_is_wildcard(const union ip_sockaddr *sockaddr);
bool sockaddr_same_ip(const union ip_sockaddr *a, const union ip_sockaddr *b);
uint16_t sockaddr_port(const union ip_sockaddr *sockaddr);
void sockaddr_set_port(union ip_sockaddr *sockaddr, uint16_t port);

#endif
