// SPDX-License-Identifier: MIT
/* Ranking this host's IP addresses by how well a peer can reach them. */
#include "path/inet/iface.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <linux/rtnetlink.h>
#include <shim/endpoint.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/context.h"
#include "base/error.h"
#include "base/fork.h"

#define LOOPBACK_LIST "127.0.0.1,::1"
#define MBITS_BITS 24

enum reach {
	REACH_HOST,
	REACH_LINK,
	REACH_UNROUTED,
	REACH_ROUTED,
};

bool inet_is_loopback(const struct in6_addr *ip)
{
	return IN6_IS_ADDR_LOOPBACK(ip) ||
	       (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == IN_LOOPBACKNET);
}

const char *inet_ip_text(const struct in6_addr *ip, char text[INET6_ADDRSTRLEN])
{
	if (IN6_IS_ADDR_V4MAPPED(ip))
		return inet_ntop(AF_INET, &ip->s6_addr32[3], text,
				 INET6_ADDRSTRLEN);
	return inet_ntop(AF_INET6, ip, text, INET6_ADDRSTRLEN);
}

static bool is_ipv4(const struct iface_addr *addr)
{
	return IN6_IS_ADDR_V4MAPPED(&addr->iface.ip);
}

static enum reach reach_of(const struct iface_addr *addr)
{
	const uint8_t *bytes = addr->iface.ip.s6_addr;

	if (addr->loopback || addr->scope >= RT_SCOPE_HOST)
		return REACH_HOST;
	/* 169.254.0.0/16 has global scope unless it was added with another. */
	if (addr->scope == RT_SCOPE_LINK ||
	    (is_ipv4(addr) && bytes[12] == 169 && bytes[13] == 254))
		return REACH_LINK;
	return addr->route ? REACH_ROUTED : REACH_UNROUTED;
}

/* Nothing can listen on it while it is checked for a duplicate, or has one. */
static bool is_tentative(const struct iface_addr *addr)
{
	return addr->flags & IFA_F_DADFAILED ||
	       (addr->flags & (IFA_F_TENTATIVE | IFA_F_OPTIMISTIC)) ==
		       IFA_F_TENTATIVE;
}

static bool is_external(const struct iface_addr *addr)
{
	return addr->hardware || addr->route >= ROUTE_BACKUP;
}

/* It claims a high speed, but leads only to this host's containers or guests. */
static bool is_for_containers(const struct iface_addr *addr)
{
	static const char *const names[] = {
		"docker*",  "podman*", "cni*",	  "virbr*", "lx[cd]br*",
		"flannel*", "cali*",   "cilium*", "kube-*",
	};
	bool found = addr->bridge && addr->route < ROUTE_GATEWAY;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		found |= !fnmatch(names[i], addr->name, 0);
	return found && !is_external(addr);
}

static uint64_t score_of(const struct iface_addr *addr)
{
	/* The weightiest comes first. */
	const struct {
		uint32_t value, bits;
	} parts[] = {
		{ !addr->no_carrier, 1 },
		{ reach_of(addr), 2 },
		{ !(addr->flags & IFA_F_DEPRECATED), 1 },
		{ IFACE_ENTRIES_MAX - addr->position, 7 },
		{ !is_for_containers(addr), 1 },
		{ is_external(addr), 1 },
		{ min_u64(addr->mbits, (1 << MBITS_BITS) - 1), MBITS_BITS },
		{ addr->route, 3 },
	};
	uint64_t score = 0;

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		score = score << parts[i].bits | parts[i].value;
	return reach_of(addr) == REACH_HOST ? 0 : score;
}

/* Within an interface. IFA_F_TEMPORARY marks a secondary address in IPv4. */
static int compare_siblings(const struct iface_addr *a,
			    const struct iface_addr *b)
{
	const int differences[] = {
		(int)reach_of(b) - (int)reach_of(a),
		(a->flags & IFA_F_DEPRECATED) - (b->flags & IFA_F_DEPRECATED),
		a->position - b->position,
		is_ipv4(b) - is_ipv4(a),
		(a->flags & IFA_F_TEMPORARY) - (b->flags & IFA_F_TEMPORARY),
		b->has_gateway - a->has_gateway,
		inet_is_loopback(&b->iface.ip) - inet_is_loopback(&a->iface.ip),
	};

	for (size_t i = 0; i < ARRAY_SIZE(differences); i++)
		if (differences[i])
			return differences[i];
	return a->order - b->order;
}

static int compare_addrs(const void *left, const void *right)
{
	const struct iface_addr *a = left, *b = right;

	if (a->score != b->score)
		return a->score < b->score ? 1 : -1;
	if (a->iface.index != b->iface.index)
		return a->iface.index < b->iface.index ? -1 : 1;
	return compare_siblings(a, b);
}

static void sort_addrs(struct iface_addr *addrs, int count)
{
	for (int i = 0; i < count; i++) {
		const uint64_t score = addrs[i].chosen ? score_of(&addrs[i]) :
							 0;

		for (int j = 0; j < count; j++)
			if (addrs[j].iface.index == addrs[i].iface.index)
				addrs[j].score = max_u64(addrs[j].score, score);
	}
	if (count)
		qsort(addrs, count, sizeof(*addrs), compare_addrs);
}

/* Every interface has an fe80:: address, also one that nobody has set up. */
static bool is_last_resort(const struct iface_addr *addr)
{
	return !addr->named &&
	       (addr->no_carrier || IN6_IS_ADDR_LINKLOCAL(&addr->iface.ip));
}

/* Sorts @addrs, and moves the chosen ones to the front if there are any. */
static int keep_chosen(const struct iface_filter *filter,
		       struct iface_addr *addrs, int count)
{
	bool has_better = !filter->count;
	int kept = 0;

	for (struct iface_addr *addr = addrs; addr < addrs + count; addr++) {
		addr->chosen = iface_filter_apply(filter, addr) &&
			       !is_tentative(addr);
		has_better |= addr->chosen && !is_last_resort(addr) &&
			      reach_of(addr) != REACH_HOST;
	}
	for (struct iface_addr *addr = addrs; addr < addrs + count; addr++)
		addr->chosen &= !has_better || !is_last_resort(addr);
	sort_addrs(addrs, count);
	for (int i = 0; i < count; i++)
		if (addrs[i].chosen)
			addrs[kept++] = addrs[i];
	return kept;
}

/* Adds the choices to the cause in shim_last_error(). */
static int fail_with_choices(int error, const struct iface_addr *addrs,
			     int count)
{
	char list[SHIM_ERROR_TEXT_MAX] = "", text[INET6_ADDRSTRLEN];
	size_t used = 0;

	for (int i = 0; i < count && used < sizeof(list); i++)
		if (is_tentative(&addrs[i]) || !is_last_resort(&addrs[i]))
			used += snprintf(list + used, sizeof(list) - used,
					 "%s%s (%s%s)", used ? ", " : "",
					 addrs[i].name,
					 inet_ip_text(&addrs[i].iface.ip, text),
					 is_tentative(&addrs[i]) ?
						 ", still tentative" :
						 "");
	if (!used)
		return fail(
			error,
			"%s; no network interface is up, so bring one up (ip link set lo up)",
			shim_last_error());
	return fail(error, "%s; set SHIM_TCP_IFACE to one of %s",
		    shim_last_error(), list);
}

static int fail_no_match(const char *wanted, const struct iface_addr *addrs,
			 int count)
{
	if (*wanted) {
		error_set("no interface that is up fits \"%.200s\"", wanted);
		return fail_with_choices(EINVAL, addrs, count);
	}
	if (!count)
		return fail(
			ENODEV,
			"no network interface is up; bring one up (ip link set lo up)");
	error_set("loopback is down");
	return fail_with_choices(ENODEV, addrs, count);
}

/*
 * A sandbox may forbid the listing and still allow sockets, so the list's first
 * IP address is then taken on trust. A name or a subnet cannot be.
 */
static int assume_ip(const struct iface_filter *filter,
		     struct iface_addr **addrs)
{
	for (int i = 0; i < filter->count; i++) {
		struct iface_addr addr = { .iface.ip = filter->entries[i].ip };

		if (filter->entries[i].bits != 128 ||
		    !iface_filter_apply(filter, &addr))
			continue;
		*addrs = malloc(sizeof(addr));
		if (!*addrs)
			return fail_no_memory();
		**addrs = addr;
		return 1;
	}
	return filter->count ? -EINVAL : -EPERM;
}

/* An empty @wanted stands for loopback, or with @or_all for every address. */
static int choose(const char *wanted, bool or_all, struct iface_addr **addrs)
{
	const bool loopback = !*wanted && !or_all;
	const int count = iface_addrs_read(addrs, loopback);
	struct iface_filter filter;
	int kept;

	if (count < 0 && count != -EPERM)
		return count;
	kept = iface_filter_parse(&filter, loopback ? LOOPBACK_LIST : wanted);
	if (count < 0)
		return kept ?: assume_ip(&filter, addrs);

	kept = kept ? fail_with_choices(EINVAL, *addrs, count) :
		      keep_chosen(&filter, *addrs, count);
	if (!kept && filter.count)
		kept = fail_no_match(wanted, *addrs, count);
	if (kept < 0) {
		free(*addrs);
		*addrs = NULL;
	}
	return kept;
}

int inet_ifaces_choose(const char *wanted, struct iface_addr **addrs)
{
	return choose(wanted, false, addrs);
}

int inet_iface_find(const char *wanted, struct inet_iface *iface)
{
	struct iface_addr *addrs;
	const int count = inet_ifaces_choose(wanted, &addrs);

	if (count > 0)
		*iface = addrs->iface;
	free(addrs);
	return count > 0 ? 0 : count;
}

static void explain(const struct iface_addr *addr, char *text, size_t size)
{
	static const char *const routes[] = {
		[ROUTE_NONE] = "no route",
		[ROUTE_SUBNET] = "a route to its subnet",
		[ROUTE_GATEWAY] = "a route through a gateway",
		[ROUTE_BACKUP] = "a backup default route",
		[ROUTE_DEFAULT] = "the default route",
	};
	char speed[20] = "", entry[32] = "";

	if (addr->mbits)
		snprintf(speed, sizeof(speed), ", %u Mbit/s", addr->mbits);
	if (addr->position >= 0)
		snprintf(entry, sizeof(entry), ", entry %d of the list",
			 addr->position + 1);
	if (!*addr->name)
		snprintf(text, size, "taken on trust: a sandbox hides it");
	else if (reach_of(addr) == REACH_HOST)
		snprintf(text, size, "reaches only this host%s", entry);
	else
		snprintf(text, size, "%s%s%s%s%s%s%s%s",
			 addr->no_carrier ? "no carrier, " : "",
			 reach_of(addr) == REACH_LINK ? "link-local" :
							routes[addr->route],
			 addr->flags & IFA_F_DEPRECATED ? ", deprecated" : "",
			 !(addr->flags & IFA_F_TEMPORARY) ? "" :
			 is_ipv4(addr)			  ? ", secondary" :
							    ", temporary",
			 is_for_containers(addr) ? ", for containers" : "",
			 addr->hardware ? ", hardware" : "", speed, entry);
}

static struct shim_iface describe(const struct iface_addr *addr)
{
	struct shim_iface iface = { .struct_size = sizeof(iface),
				    .score = addr->score };
	const size_t len = strlen(inet_ip_text(&addr->iface.ip, iface.address));

	memcpy(iface.name, addr->name, sizeof(iface.name));
	if (IN6_IS_ADDR_LINKLOCAL(&addr->iface.ip) && *addr->name &&
	    len + 1 + strlen(addr->name) < sizeof(iface.address))
		snprintf(iface.address + len, sizeof(iface.address) - len,
			 "%%%s", addr->name);
	explain(addr, iface.reason, sizeof(iface.reason));
	return iface;
}

int shim_list_ifaces(struct shim_context *ctx, const char *wanted,
		     int (*visit)(const struct shim_iface *iface, void *arg),
		     void *arg)
{
	struct iface_addr *addrs;
	int count, result = 0;

	if (!ctx || !visit)
		return fail(EINVAL, "the context or the callback is NULL");
	if (fork_check(ctx->epoch))
		return -ECHILD;
	count = choose(wanted && *wanted ? wanted : ctx->settings.tcp_iface,
		       true, &addrs);
	for (int i = 0; i < count && !result; i++) {
		const struct shim_iface iface = describe(&addrs[i]);

		result = visit(&iface, arg);
	}
	free(addrs);
	return count < 0 ? count : result;
}
