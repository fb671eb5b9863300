// SPDX-License-Identifier: GPL-2.0
/* Messages between two processes over two shaped links, against the first alone. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net/rails.h"

#define TOTAL (128 * MIB)

struct run {
	const char *ifaces;
	size_t len;
};

static void receive_all(int sock, void *arg)
{
	const struct run *run = arg;
	char *bytes = pattern_new(run->len, 0);
	struct node node;

	host_enter(1);
	node = node_open_tcp(run->ifaces);
	node_meet(&node, sock);
	for (size_t done = 0; done < TOTAL; done += run->len) {
		MUST(!shim_recv(node.ep, node.peer, bytes, run->len, NULL));
		MUST(!node_await(&node).error);
	}
	MUST(pattern_matches(bytes, run->len, 1));
	node_close(&node);
	free(bytes);
}

/* One message at a time, from a new connection on. */
static double mbits(const char *ifaces, size_t len)
{
	struct run run = { ifaces, len };
	struct test_child child = test_child_start(receive_all, &run);
	struct node node = node_open_tcp(ifaces);
	char *bytes = pattern_new(len, 1);
	uint64_t start, ns;

	node_meet(&node, child.sock);
	start = clock_ns();
	for (size_t done = 0; done < TOTAL; done += len) {
		MUST(!shim_send(node.ep, node.peer, bytes, len, NULL));
		MUST(!node_await(&node).error);
	}
	ns = clock_ns() - start;
	node_close(&node);
	MUST(!test_child_wait(&child));
	free(bytes);
	return 8000.0 * TOTAL / (double)ns;
}

int main(void)
{
	static const char *const rates[] = { "1gbit", "250mbit", "10mbit" };
	static const size_t lens[] = { MIB, 8 * MIB, TOTAL };

	if (!hosts_make("192.0.2.")) {
		fputs("This " NO_NAMESPACES ".\n", stderr);
		return 1;
	}
	rails_add_link("198.51.100.");
	rails_shape(WIRE, rates[0]);
	printf("Mbit/s on tcp; the first link has %s\n", rates[0]);
	printf("message  second link  first alone   both  ratio\n");
	for (size_t i = 0; i < ARRAY_SIZE(lens); i++) {
		double alone;

		fflush(stdout);
		alone = mbits(WIRE, lens[i]);
		for (size_t j = 0; j < ARRAY_SIZE(rates); j++) {
			double both;

			rails_shape(SECOND, rates[j]);
			both = mbits(BOTH, lens[i]);
			printf("%3zu MiB  %11s  %11.0f  %5.0f  %5.2f\n",
			       (size_t)(lens[i] / MIB), rates[j], alone, both,
			       both / alone);
			fflush(stdout);
		}
	}
	return 0;
}
