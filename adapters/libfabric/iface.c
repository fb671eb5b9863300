// SPDX-License-Identifier: MIT
#include "iface.h"

#include <ifaddrs.h>
#include <stdio.h>
#include <unistd.h>

#include "info.h"

/* From the most telling down: see score_of(). */
#define SCORE_EXTERNAL (UINT64_C(1) << 40)
#define SCORE_PER_MBIT 4
#define SCORE_DEFAULT_ROUTE 2
#define SCORE_NOT_LOOPBACK 1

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
static uint64_t score_of(const struct ifaddrs *entry)
{
	const char *name = entry->ifa_name;
	uint64_t score = SCORE_NOT_LOOPBACK;

	if (entry->ifa_flags & IFF_LOOPBACK)
		return 0;
	if (has_default_route(name))
		score |= SCORE_EXTERNAL | SCORE_DEFAULT_ROUTE;
	if (has_hardware(name))
		score |= SCORE_EXTERNAL;
	return score + (uint64_t)speed_of(name) * SCORE_PER_MBIT;
}

static bool read_usable(const struct ifaddrs *entry,
			union ip_sockaddr *sockaddr)
{
	const unsigned int up = IFF_UP | IFF_RUNNING;

	if (!entry->ifa_addr || (entry->ifa_flags & up) != up ||
	    !sockaddr_read(sockaddr, entry->ifa_addr,
			   sockaddr_size(entry->ifa_addr->sa_family)))
		return false;
	return sockaddr->any.sa_family == AF_INET ||
	       !IN6_IS_ADDR_LINKLOCAL(&sockaddr->in6.sin6_addr);
}

static bool fits_setting(const char *setting, const char *name,
			 const union ip_sockaddr *sockaddr)
{
	union ip_sockaddr named;

	return !strcmp(setting, name) || (sockaddr_parse(&named, setting) &&
					  sockaddr_same_ip(&named, sockaddr));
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
	return setting && sockaddr_parse(&(*list)->sockaddr, setting);
}

/* Keeps the list in order, and each interface in it once, IPv4 preferred. */
static int add_iface(struct iface *list, int count, const struct ifaddrs *entry,
		     const union ip_sockaddr *sockaddr)
{
	uint64_t score;
	int at;

	for (at = 0; at < count; at++) {
		if (strcmp(list[at].name, entry->ifa_name) != 0)
			continue;
		if (list[at].sockaddr.any.sa_family == AF_INET6 &&
		    sockaddr->any.sa_family == AF_INET)
			list[at].sockaddr = *sockaddr;
		return count;
	}
	score = score_of(entry);
	for (; at && list[at - 1].score < score; at--)
		list[at] = list[at - 1];
	list[at] = (struct iface){ .sockaddr = *sockaddr, .score = score };
	text_copy(list[at].name, sizeof(list[at].name), entry->ifa_name);
	return count + 1;
}

int ifaces_list(const char *setting, const union ip_sockaddr *wanted,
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
		union ip_sockaddr sockaddr;

		if (read_usable(entry, &sockaddr) &&
		    (!wanted || sockaddr_same_ip(wanted, &sockaddr)) &&
		    (!setting ||
		     fits_setting(setting, entry->ifa_name, &sockaddr)))
			count = add_iface(*list, count, entry, &sockaddr);
	}
	freeifaddrs(all);
	return *list ? count : -FI_ENOMEM;
}
