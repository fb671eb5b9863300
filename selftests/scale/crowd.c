// SPDX-License-Identifier: GPL-2.0
#include "crowd.h"

#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define PATIENCE_MS 30000

struct shim_endpoint *open_endpoint(struct shim_context *ctx, uint32_t paths)
{
	const struct shim_endpoint_opts opts = { .struct_size = sizeof(opts),
						 .paths = paths };
	struct shim_endpoint *ep;

	MUST(!shim_endpoint_open(ctx, &opts, &ep));
	return ep;
}

shim_peer_t introduce(struct shim_endpoint *ep, int sock)
{
	struct shim_address address;
	shim_peer_t peer;

	test_send(sock, shim_endpoint_address(ep), sizeof(address));
	MUST(test_recv(sock, &address, sizeof(address)));
	MUST(!shim_peer_add(ep, &address, &peer));
	return peer;
}

struct shim_completion await_success(struct shim_endpoint *ep)
{
	struct shim_completion done;

	MUST(shim_wait(ep, &done, 1, PATIENCE_MS) == 1 && !done.error);
	return done;
}

static void open_context(struct crowd *crowd)
{
	struct rlimit limit;

	MUST(crowd->count <= CROWD_MAX && !getrlimit(RLIMIT_NOFILE, &limit));
	test_fd_limit(min_u64(limit.rlim_max, 16384));
	MUST(!shim_context_open(NULL, &crowd->ctx));
}

void crowd_open_hub(struct crowd *crowd)
{
	open_context(crowd);
	crowd->hub = open_endpoint(crowd->ctx, crowd->path);
}

void crowd_gather(struct crowd *crowd, int sock)
{
	for (unsigned int i = 0; i < crowd->count; i++)
		crowd->ids[i] = introduce(crowd->hub, sock);
	for (unsigned int i = 0; i < crowd->count; i++) {
		MUST(!shim_recv(crowd->hub, SHIM_PEER_ANY, NULL, 0, NULL));
		MUST(await_success(crowd->hub).peer == crowd->ids[i]);
		test_notify(sock);
	}
}

void crowd_join(struct crowd *crowd, int sock)
{
	open_context(crowd);
	for (unsigned int i = 0; i < crowd->count; i++) {
		crowd->members[i] = open_endpoint(crowd->ctx, crowd->path);
		crowd->ids[i] = introduce(crowd->members[i], sock);
	}
	for (unsigned int i = 0; i < crowd->count; i++) {
		MUST(!shim_send(crowd->members[i], crowd->ids[i], NULL, 0,
				NULL));
		await_success(crowd->members[i]);
		MUST(test_await(sock));
	}
}

bool is_readable(int sock)
{
	return poll(&(struct pollfd){ .fd = sock, .events = POLLIN }, 1, 0) > 0;
}

void pin_to_cpu(unsigned int nth)
{
	static cpu_set_t allowed;
	cpu_set_t one;
	int cpu = 0;

	if (!CPU_COUNT(&allowed))
		MUST(!sched_getaffinity(0, sizeof(allowed), &allowed));
	MUST((int)nth < CPU_COUNT(&allowed));
	while (!CPU_ISSET(cpu, &allowed) || nth--)
		cpu++;
	CPU_ZERO(&one);
	CPU_SET(cpu, &one);
	MUST(!sched_setaffinity(0, sizeof(one), &one));
}

size_t resident_bytes(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "re");
	char line[256];
	size_t kib = 0;

	MUST(file);
	while (!kib && fgets(line, sizeof(line), file))
		if (!strncmp(line, "Rss:", 4))
			kib = strtoul(line + 4, NULL, 10);
	fclose(file);
	MUST(kib);
	return kib * KIB;
}
