// SPDX-License-Identifier: MIT
#include "sockaddr.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <strings.h>
#include <unistd.h>

static size_t sockaddr_size(sa_family_t family)
{
	if (family == AF_INET)
		return sizeof(struct sockaddr_in);
	return family == AF_INET6 ? sizeof(struct sockaddr_in6) : 0;
}

bool sockaddr_read(union ip_sockaddr *sockaddr, const void *addr, size_t len)
{
	size_t used;

	memset(sockaddr, 0, sizeof(*sockaddr));
	if (!addr || len > sizeof(struct sockaddr_storage))
		return false;
	memcpy(sockaddr, addr,
	       len < sizeof(*sockaddr) ? len : sizeof(*sockaddr));
	used = sockaddr_size(sockaddr->any.sa_family);
	for (size_t i = used; i < sizeof(*sockaddr); i++)
		if (sockaddr->padded.bytes[i])
			return false;
	return used && used <= len;
}

int sockaddr_resolve(union ip_sockaddr *sockaddr, const char *node,
		     const char *service, uint64_t flags)
{
	const struct addrinfo hints = {
		.ai_flags = AI_PASSIVE |
			    (flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0),
		.ai_socktype = SOCK_STREAM,
	};
	struct addrinfo *found, *best;
	int err;

	/* getaddrinfo() would wrap it around. */
	if (service && strtoull(service, NULL, 10) > UINT16_MAX)
		return refuse(FI_ENODATA, "the service is not a port\n");
	/* A small root may have no /etc/hosts, and DNS is not to be asked this. */
	if (node && !(flags & FI_NUMERICHOST) && !strcasecmp(node, "localhost"))
		node = "127.0.0.1";
	err = getaddrinfo(node, service, &hints, &found);
	if (err)
		return refuse(FI_ENODATA,
			      "cannot resolve the node and service: %s\n",
			      gai_strerror(err));
	for (best = found; best->ai_family != AF_INET && best->ai_next;)
		best = best->ai_next;
	if (best->ai_family != AF_INET)
		best = found;
	err = sockaddr_read(sockaddr, best->ai_addr, best->ai_addrlen) ?
		      0 :
		      -FI_ENODATA;
	freeaddrinfo(found);
	return err;
}

int sockaddr_route(union ip_sockaddr *local, const union ip_sockaddr *remote)
{
	const sa_family_t family = remote->any.sa_family;
	const int sock = socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	socklen_t len = sizeof(*local);
	int err = 0;

	memset(local, 0, sizeof(*local));
	if (sock < 0 || connect(sock, &remote->any, sockaddr_size(family)) ||
	    getsockname(sock, &local->any, &len))
		err = refuse(FI_ENODATA, "no route to the node: %m\n");
	if (sock >= 0)
		close(sock);
	sockaddr_set_port(local, 0);
	return err;
}

bool sockaddr_is_wildcard(const union ip_sockaddr *sockaddr)
{
	if (sockaddr->any.sa_family == AF_INET)
		return sockaddr->in.sin_addr.s_addr == htonl(INADDR_ANY);
	return IN6_IS_ADDR_UNSPECIFIED(&sockaddr->in6.sin6_addr);
}

_Static_assert(offsetof(union ip_sockaddr, in.sin_port) ==
		       offsetof(union ip_sockaddr, in6.sin6_port),
	       "both families keep the port at one offset");

uint16_t sockaddr_port(const union ip_sockaddr *sockaddr)
{
	return ntohs(sockaddr->in.sin_port);
}

void sockaddr_set_port(union ip_sockaddr *sockaddr, uint16_t port)
{
	sockaddr->in.sin_port = htons(port);
}

bool sockaddr_same_ip(const union ip_sockaddr *a, const union ip_sockaddr *b)
{
	if (a->any.sa_family != b->any.sa_family)
		return false;
	if (a->any.sa_family == AF_INET)
		return a->in.sin_addr.s_addr == b->in.sin_addr.s_addr;
	return IN6_ARE_ADDR_EQUAL(&a->in6.sin6_addr, &b->in6.sin6_addr);
}
