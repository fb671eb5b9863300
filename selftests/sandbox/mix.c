// SPDX-License-Identifier: GPL-2.0
#include "sandbox/mix.h"

#include <shim/endpoint.h>
#include <shim/share.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sysfile.h"

#define REFUSAL_NS NS_PER_S

/* Indexed by whether it is a path, and then by the way. */
static unsigned int tally[2][WAY_NONE];

static bool one_in(unsigned int *state, unsigned int count)
{
	return rand_r(state) / 16 % count == 0;
}

static struct box draw_box(unsigned int *state, bool with_folder)
{
	struct box box = {};

	for (int i = 0; i < 31; i++)
		if (ALL_NAMESPACES & 1 << i && one_in(state, 3))
			box.namespaces |= 1 << i;
	for (int i = 0; i < DENIALS; i++)
		if (one_in(state, 8))
			box.denials |= 1u << i;
	box.error = one_in(state, 2) ? EPERM : ENOSYS;
	box.other_uid = one_in(state, 4);
	box.node = !one_in(state, 3);
	box.no_proc = one_in(state, 4);
	box.own_boot_id = one_in(state, 8);
	box.folder = with_folder ? FOLDER_SHARED : FOLDER_UNSET;
	if (one_in(state, 10))
		box.folder = FOLDER_PRIVATE;
	return box;
}

struct mix mix_draw(unsigned int seed)
{
	unsigned int state = seed * 2654435761u;
	const bool with_folder = one_in(&state, 2);
	const struct box owner = draw_box(&state, with_folder);

	return (struct mix){ owner, draw_box(&state, with_folder) };
}

static bool share(int namespace, const struct box *a, const struct box *b)
{
	if (namespace == CLONE_NEWNET && world_is_wired())
		return false;
	return !((a->namespaces | b->namespaces) & namespace);
}

static bool sockets_meet(const struct box *a, const struct box *b)
{
	return share(CLONE_NEWNET, a, b) ||
	       (a->folder == FOLDER_SHARED && b->folder == FOLDER_SHARED);
}

static bool seem_two_hosts(const struct box *a, const struct box *b)
{
	return (a->own_boot_id || b->own_boot_id) && !a->no_proc && !b->no_proc;
}

/* A user has every capability over a user namespace that they made. */
static bool may_trace(const struct box *importer, const struct box *exporter)
{
	char scope[8];

	sysfile_read("/proc/sys/kernel/yama/ptrace_scope", scope,
		     sizeof(scope));
	return importer->other_uid == exporter->other_uid &&
	       !(importer->namespaces & CLONE_NEWUSER) &&
	       *scope <= (exporter->namespaces & CLONE_NEWUSER ? '2' : '0');
}

#define REFUSED(...) ((struct promise){ .says = { __VA_ARGS__ } })

struct promise promised_route(const struct box *exporter,
			      const struct box *importer)
{
	const bool serves = !(exporter->denials & (DENY_UNIX | DENY_THREADS));

	if (exporter->denials & DENY_MEMFD)
		return REFUSED("memfd_create",
			       "allow it in this process's seccomp filter");
	if (exporter->node && importer->node && world_has_module())
		return (struct promise){ .way = SHIM_ROUTE_MODULE };
	if (share(CLONE_NEWPID, exporter, importer) &&
	    may_trace(importer, exporter) &&
	    !(importer->denials & (DENY_PIDFD | DENY_AS_DOCKER)))
		return (struct promise){ .way = SHIM_ROUTE_PIDFD };
	if (serves && !(importer->denials & DENY_UNIX) &&
	    sockets_meet(exporter, importer))
		return (struct promise){ .way = SHIM_ROUTE_SOCKET };

	if (seem_two_hosts(exporter, importer))
		return REFUSED("another machine", "from a container",
			       "SHIM_RUNTIME_DIR");
	if (!serves)
		return REFUSED("pidfd route: ", "allow the socket route");
	if (importer->denials & DENY_UNIX)
		return REFUSED("Unix socket", "seccomp filter");
	return REFUSED(
		"another network namespace",
		"set SHIM_RUNTIME_DIR on both sides to a folder that they share");
}

static bool has_shm(const struct box *box)
{
	return !(box->denials & (DENY_MEMFD | DENY_UNIX));
}

static bool has_tcp(const struct box *box)
{
	return !(box->denials & DENY_INET) && !box->loopback_down;
}

struct promise promised_path(const struct mix *mix)
{
	const struct box *owner = &mix->owner, *visitor = &mix->visitor;
	const bool shm = has_shm(owner) && has_shm(visitor);
	const bool tcp = has_tcp(owner) && has_tcp(visitor);

	if (shm && sockets_meet(owner, visitor))
		return (struct promise){ .way = SHIM_PATH_SHM };
	if (tcp && (world_is_wired() || (share(CLONE_NEWNET, owner, visitor) &&
					 !seem_two_hosts(owner, visitor))))
		return (struct promise){ .way = SHIM_PATH_TCP };

	if ((!has_shm(owner) && !has_tcp(owner)) ||
	    (!has_shm(visitor) && !has_tcp(visitor)))
		return REFUSED("no path can be used", "seccomp filter");
	return REFUSED(shm ? "SHIM_RUNTIME_DIR" : NULL,
		       tcp ? "SHIM_TCP_IFACE" : NULL,
		       visitor->denials & (DENY_MEMFD | DENY_UNIX | DENY_INET) ?
			       "seccomp filter" :
			       NULL);
}

void outcome_start(struct outcome *outcome)
{
	*outcome = (struct outcome){ .started_ns = clock_ns() };
}

void outcome_fail(struct outcome *outcome, const char *text)
{
	outcome->failed_ns = clock_ns();
	snprintf(outcome->text, sizeof(outcome->text), "%s", text);
}

static void print_box(const char *name, const struct box *box)
{
	dprintf(STDERR_FILENO,
		"#   %s: namespaces %#x, other_uid %d, node %d, no_proc %d, own_boot_id %d, folder %d, denials %#x, error %d\n",
		name, box->namespaces, box->other_uid, box->node, box->no_proc,
		box->own_boot_id, box->folder, box->denials, box->error);
}

bool promise_kept(const struct mix *mix, const char *what,
		  struct promise promise, const struct outcome *outcome)
{
	const char *lacks = NULL;

	tally[!strcmp(what, "path")][promise.way]++;
	for (size_t i = 0; i < ARRAY_SIZE(promise.says); i++)
		if (promise.says[i] && !strstr(outcome->text, promise.says[i]))
			lacks = promise.says[i];
	if (!outcome->way &&
	    outcome->failed_ns - outcome->started_ns > REFUSAL_NS)
		lacks = "(an end within a second)";
	if (outcome->way == promise.way && !lacks)
		return true;

	dprintf(STDERR_FILENO, "# %s %u, promised %u; lacks \"%s\": %s\n", what,
		outcome->way, promise.way, lacks ?: "", outcome->text);
	print_box("owner", &mix->owner);
	print_box("visitor", &mix->visitor);
	return false;
}

uint32_t promises_tally(const char *what)
{
	const bool is_path = !strcmp(what, "path");
	const unsigned int *counts = tally[is_path];
	uint32_t ways = counts[0] ? WAY_NONE : 0;

	dprintf(STDERR_FILENO, "# %s: %u refused", what, counts[0]);
	for (uint32_t way = 1; way < WAY_NONE; way <<= 1) {
		if (!counts[way])
			continue;
		ways |= way;
		dprintf(STDERR_FILENO, ", %u by %s", counts[way],
			is_path ? shim_path_name(way) : shim_route_name(way));
	}
	dprintf(STDERR_FILENO, "\n");
	return ways;
}
