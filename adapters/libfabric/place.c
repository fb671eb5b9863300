// SPDX-License-Identifier: MIT
#include "place.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

size_t sockaddr_size(sa_family_t family)
{
	if (family == AF_INET)
		return sizeof(struct sockaddr_in);
	return family == AF_INET6 ? sizeof(struct sockaddr_in6) : 0;
}

bool place_read(union place *place, const void *addr, size_t len)
{
	size_t used;

	memset(place, 0, sizeof(*place));
	if (!addr || len > sizeof(struct sockaddr_storage))
		return false;
	memcpy(place, addr, len < sizeof(*place) ? len : sizeof(*place));
	used = sockaddr_size(place->any.sa_family);
	for (size_t i = used; i < sizeof(*place); i++)
		if (place->padded.bytes[i])
			return false;
	return used && used <= len;
}

int place_resolve(union place *place, const char *node, const char *service,
		  uint64_t flags)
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
	err = place_read(place, best->ai_addr, best->ai_addrlen) ? 0 :
								   -FI_ENODATA;
	freeaddrinfo(found);
	return err;
}

int place_route(union place *local, const union place *remote)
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
	place_set_port(local, 0);
	return err;
}

bool place_is_wildcard(const union place *place)
{
	if (place->any.sa_family == AF_INET)
		return place->in.sin_addr.s_addr == htonl(INADDR_ANY);
	return IN6_IS_ADDR_UNSPECIFIED(&place->in6.sin6_addr);
}

_Static_assert(offsetof(union place, in.sin_port) ==
		       offsetof(union place, in6.sin6_port),
	       "both families keep the port in one place");

uint16_t place_port(const union place *place)
{
	return ntohs(place->in.sin_port);
}

void place_set_port(union place *place, uint16_t port)
{
	place->in.sin_port = htons(port);
}

bool place_same_ip(const union place *a, const union place *b)
{
	if (a->any.sa_family != b->any.sa_family)
		return false;
	if (a->any.sa_family == AF_INET)
		return a->in.sin_addr.s_addr == b->in.sin_addr.s_addr;
	return IN6_ARE_ADDR_EQUAL(&a->in6.sin6_addr, &b->in6.sin6_addr);
}

bool place_parse(union place *place, const char *setting)
{
	const int len = (int)strlen(setting);
	const int bracket = *setting == '[' && setting[len - 1] == ']';
	char text[SETTING_SIZE];

	snprintf(text, sizeof(text), "%.*s", len - 2 * bracket,
		 setting + bracket);
	memset(place, 0, sizeof(*place));
	if (inet_pton(AF_INET, text, &place->in.sin_addr) == 1)
		place->any.sa_family = AF_INET;
	else if (inet_pton(AF_INET6, text, &place->in6.sin6_addr) == 1)
		place->any.sa_family = AF_INET6;
	return place->any.sa_family;
}
