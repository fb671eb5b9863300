// SPDX-License-Identifier: MIT
#include "iface.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

#include "info.h"

/* From the most telling down: see merit_of(). */
#define MERIT_LEADS_OUT (UINT64_C(1) << 40)
#define MERIT_PER_MBIT 4
#define MERIT_DEFAULT_ROUTE 2
#define MERIT_NOT_LOOPBACK 1

static size_t sockaddr_size(sa_family_t family)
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

static bool same_ip(const union place *a, const union place *b)
{
	if (a->any.sa_family != b->any.sa_family)
		return false;
	if (a->any.sa_family == AF_INET)
		return a->in.sin_addr.s_addr == b->in.sin_addr.s_addr;
	return IN6_ARE_ADDR_EQUAL(&a->in6.sin6_addr, &b->in6.sin6_addr);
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

/* In Mbit/s; 0 if it is unknown. */
static uint32_t speed_of(const char *name)
{
	char path[64], text[16] = "";
	FILE *file;
	long speed;

	snprintf(path, sizeof(path), "/sys/class/net/%s/speed", name);
	file = fopen(path, "re");
	if (!file)
		return 0;
	speed = fgets(text, sizeof(text), file) ? strtol(text, NULL, 10) : 0;
	fclose(file);
	return speed > 0 ? speed : 0;
}

static bool has_hardware(const char *name)
{
	static const char *const signs[] = { "device", "bonding" };
	char path[64];

	for (size_t i = 0; i < count_of(signs); i++) {
		snprintf(path, sizeof(path), "/sys/class/net/%s/%s", name,
			 signs[i]);
		if (!access(path, F_OK))
			return true;
	}
	return false;
}

/* A container bridge claims a high speed, but leads to no other host. */
static uint64_t merit_of(const struct ifaddrs *entry)
{
	const char *name = entry->ifa_name;
	uint64_t merit = MERIT_NOT_LOOPBACK;

	if (entry->ifa_flags & IFF_LOOPBACK)
		return 0;
	if (has_default_route(name))
		merit |= MERIT_LEADS_OUT | MERIT_DEFAULT_ROUTE;
	if (has_hardware(name))
		merit |= MERIT_LEADS_OUT;
	return merit + (uint64_t)speed_of(name) * MERIT_PER_MBIT;
}

static bool read_usable(const struct ifaddrs *entry, union place *place)
{
	const unsigned int up = IFF_UP | IFF_RUNNING;

	if (!entry->ifa_addr || (entry->ifa_flags & up) != up ||
	    !place_read(place, entry->ifa_addr,
			sockaddr_size(entry->ifa_addr->sa_family)))
		return false;
	return place->any.sa_family == AF_INET ||
	       !IN6_IS_ADDR_LINKLOCAL(&place->in6.sin6_addr);
}

/* Takes an IP address, which may stand in brackets. */
static bool place_parse(union place *place, const char *setting)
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

static bool fits_setting(const char *setting, const char *name,
			 const union place *place)
{
	union place named;

	return !strcmp(setting, name) ||
	       (place_parse(&named, setting) && same_ip(&named, place));
}

/* Where a sandbox forbids the listing, an IP address is taken on trust. */
static int list_unseen(const char *setting, struct iface **list)
{
	FI_WARN(&provider, FI_LOG_CORE,
		"cannot list interfaces: %m; to reach other hosts, set SHIM_TCP_IFACE to an IP address\n");
	*list = malloc(sizeof(**list));
	if (!*list)
		return -FI_ENOMEM;
	**list = (struct iface){ .name = LOCAL_DOMAIN };
	return setting && place_parse(&(*list)->place, setting);
}

/* Keeps the list in order, and each interface in it once, IPv4 preferred. */
static int add_iface(struct iface *list, int count, const struct ifaddrs *entry,
		     const union place *place)
{
	uint64_t merit;
	int at;

	for (at = 0; at < count; at++) {
		if (strcmp(list[at].name, entry->ifa_name) != 0)
			continue;
		if (list[at].place.any.sa_family == AF_INET6 &&
		    place->any.sa_family == AF_INET)
			list[at].place = *place;
		return count;
	}
	merit = merit_of(entry);
	for (; at && list[at - 1].merit < merit; at--)
		list[at] = list[at - 1];
	list[at] = (struct iface){ .place = *place, .merit = merit };
	text_copy(list[at].name, sizeof(list[at].name), entry->ifa_name);
	return count + 1;
}

int ifaces_list(const char *setting, const union place *wanted,
		struct iface **list)
{
	struct ifaddrs *all = NULL;
	size_t room = 1;
	int count = 0;

	if (getifaddrs(&all))
		return list_unseen(setting, list);
	for (struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		room++;
	*list = calloc(room, sizeof(**list));

	for (struct ifaddrs *entry = all; entry && *list;
	     entry = entry->ifa_next) {
		union place place;

		if (read_usable(entry, &place) &&
		    (!wanted || same_ip(wanted, &place)) &&
		    (!setting ||
		     fits_setting(setting, entry->ifa_name, &place)))
			count = add_iface(*list, count, entry, &place);
	}
	freeifaddrs(all);
	return *list ? count : -FI_ENOMEM;
}
