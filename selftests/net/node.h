/* SPDX-License-Identifier: GPL-2.0 */
/* An endpoint with a context of its own. A helper that fails ends the test. */
#ifndef SELFTESTS_NET_NODE_H
#define SELFTESTS_NET_NODE_H

#include <shim/shim.h>

#include "base/clock.h"
#include "common/process.h"

/* For what should happen at once, on a slow and busy machine. */
#define PATIENCE_MS 20000

#define EXPECT_SAYS(words, text) \
	EXPECT_NE(NULL, strstr(text, words)) TH_LOG("it says: %s", text)

struct node {
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	/* The last one added. */
	shim_peer_t peer;
	/* Another node of this process, which makes progress while this waits. */
	struct node *partner;
	/* Optional. Called with @host before progress, which may make sockets. */
	void (*enter)(int host);
	int host;
};

int node_try_open(struct node *node, struct shim_endpoint_opts opts);
struct node node_open(struct shim_endpoint_opts opts);
/* With only the tcp path. @iface may be NULL. */
struct node node_open_tcp(const char *iface);
void node_close(struct node *node);

const struct shim_address *node_address(const struct node *node);
shim_peer_t node_add(struct node *node, const struct shim_address *address);
/* Makes two nodes of this process peers and partners. */
void node_pair(struct node *a, struct node *b);
/* Swaps addresses with the process at the other end of @sock, and connects. */
shim_peer_t node_meet(struct node *node, int sock);
struct shim_peer_info node_query(const struct node *node, shim_peer_t peer);

/* Makes progress, and leaves the completions unread. */
void node_progress(struct node *node);
void node_progress_until(struct node *node, uint64_t give_up_at);
void node_run_for(struct node *node, int ms);
struct shim_completion node_await(struct node *node);

/* A loop, whose body runs between the turns. */
#define NODE_RUN_UNTIL(node, condition)                            \
	for (const uint64_t give_up_at = deadline_in(PATIENCE_MS); \
	     !(condition); node_progress_until(node, give_up_at))

/* @len bytes that depend on @seed and on their offset. Free them. */
char *pattern_new(size_t len, uint64_t seed);
bool pattern_matches(const char *bytes, size_t len, uint64_t seed);

/* Each waits for its own completion, which must be the next and a success. */
void node_send_pattern(struct node *node, size_t len, uint64_t tag);
void node_recv_pattern(struct node *node, size_t len, uint64_t tag);
/* Sends to @from's last peer, which is @to, and checks what arrives. */
void node_transfer(struct node *from, struct node *to, size_t len);

/*
 * Starts a process that, once notified, sends @node a pattern of 100 bytes with
 * tag 1. It may use @paths; 0 means all.
 */
struct test_child node_start_client(const struct node *node, uint32_t paths);

uint64_t ms_since(uint64_t start_ns);
size_t heap_in_use(void);

#endif
