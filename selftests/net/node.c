// SPDX-License-Identifier: GPL-2.0
#include "net/node.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "base/pool.h"

#define TAG_HELLO UINT64_MAX

int node_try_open(struct node *node, struct shim_endpoint_opts opts)
{
	int err;

	*node = (struct node){};
	opts.struct_size = sizeof(opts);
	MUST(!shim_context_open(NULL, &node->ctx));
	err = shim_endpoint_open(node->ctx, &opts, &node->ep);
	if (err)
		MUST(!shim_context_close(node->ctx));
	return err;
}

struct node node_open(struct shim_endpoint_opts opts)
{
	struct node node;

	MUST(!node_try_open(&node, opts));
	return node;
}

struct node node_open_tcp(const char *iface)
{
	return node_open((struct shim_endpoint_opts){ .paths = SHIM_PATH_TCP,
						      .iface = iface });
}

void node_close(struct node *node)
{
	if (node->partner && node->partner->partner == node)
		node->partner->partner = NULL;
	MUST(!shim_endpoint_close(node->ep));
	MUST(!shim_context_close(node->ctx));
	*node = (struct node){};
}

const struct shim_address *node_address(const struct node *node)
{
	return shim_endpoint_address(node->ep);
}

shim_peer_t node_add(struct node *node, const struct shim_address *address)
{
	MUST(!shim_peer_add(node->ep, address, &node->peer));
	return node->peer;
}

void node_pair(struct node *a, struct node *b)
{
	node_add(a, node_address(b));
	node_add(b, node_address(a));
	a->partner = b;
	b->partner = a;
}

shim_peer_t node_meet(struct node *node, int sock)
{
	struct shim_address address;

	test_send(sock, node_address(node), sizeof(address));
	MUST(test_recv(sock, &address, sizeof(address)));
	node_add(node, &address);
	node_send_pattern(node, 1, TAG_HELLO);
	node_recv_pattern(node, 1, TAG_HELLO);
	return node->peer;
}

struct shim_peer_info node_query(const struct node *node, shim_peer_t peer)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };

	MUST(!shim_peer_query(node->ep, peer, &info));
	return info;
}

static void enter_host(const struct node *node)
{
	if (node->enter)
		node->enter(node->host);
}

static int node_poll(struct node *node, struct shim_completion *done)
{
	enter_host(node);
	return shim_poll(node->ep, done, !!done);
}

void node_progress(struct node *node)
{
	MUST(!node_poll(node, NULL));
	if (node->partner)
		MUST(!node_poll(node->partner, NULL));
}

void node_progress_until(struct node *node, uint64_t give_up_at)
{
	MUST(clock_ns() < give_up_at);
	node_progress(node);
}

void node_run_for(struct node *node, int ms)
{
	const uint64_t end = deadline_in(ms);

	NODE_RUN_UNTIL(node, clock_ns() >= end)
		;
}

struct shim_completion node_await(struct node *node)
{
	struct shim_completion done;

	if (node->partner)
		NODE_RUN_UNTIL(node, node_poll(node, &done) == 1)
			;
	else
		MUST(shim_wait(node->ep, &done, 1, PATIENCE_MS) == 1);
	return done;
}

static uint64_t pattern_word(size_t offset, uint64_t seed)
{
	return (offset + (seed << 32) + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

char *pattern_new(size_t len, uint64_t seed)
{
	uint64_t *words = malloc(len + sizeof(*words));

	MUST(words);
	for (size_t i = 0; i <= len / sizeof(*words); i++)
		words[i] = pattern_word(i, seed);
	return (char *)words;
}

bool pattern_matches(const char *bytes, size_t len, uint64_t seed)
{
	char *expected = pattern_new(len, seed);
	const bool same = !memcmp(bytes, expected, len);

	free(expected);
	return same;
}

static void await_success(struct node *node, const void *user_data, size_t len)
{
	const struct shim_completion done = node_await(node);

	MUST(!done.error);
	MUST(done.user_data == user_data && done.len == len);
}

void node_send_pattern(struct node *node, size_t len, uint64_t tag)
{
	char *bytes = pattern_new(len, tag);

	enter_host(node);
	MUST(!shim_tsend(node->ep, node->peer, bytes, len, tag, bytes));
	await_success(node, bytes, len);
	free(bytes);
}

static char *post_receive(struct node *node, shim_peer_t peer, size_t len,
			  uint64_t tag)
{
	char *bytes = calloc(1, len + 1);

	enter_host(node);
	MUST(bytes && !shim_trecv(node->ep, peer, bytes, len, tag, 0, bytes));
	return bytes;
}

static void finish_receive(struct node *node, char *bytes, size_t len,
			   uint64_t tag)
{
	await_success(node, bytes, len);
	MUST(pattern_matches(bytes, len, tag));
	free(bytes);
}

void node_recv_pattern(struct node *node, size_t len, uint64_t tag)
{
	finish_receive(node, post_receive(node, SHIM_PEER_ANY, len, tag), len,
		       tag);
}

void node_transfer(struct node *from, struct node *to, size_t len)
{
	struct node sender = *from, receiver = *to;
	char *bytes = post_receive(to, SHIM_PEER_ANY, len, len);

	sender.partner = to;
	receiver.partner = from;
	node_send_pattern(&sender, len, len);
	finish_receive(&receiver, bytes, len, len);
}

struct call {
	const struct shim_address *address;
	uint32_t paths;
};

static void send_when_told(int sock, void *arg)
{
	const struct call *call = arg;
	struct node node =
		node_open((struct shim_endpoint_opts){ .paths = call->paths });

	node_add(&node, call->address);
	MUST(test_await(sock));
	node_send_pattern(&node, 100, 1);
	node_close(&node);
}

struct test_child node_start_client(const struct node *node, uint32_t paths)
{
	struct call call = { node_address(node), paths };

	return test_child_start(send_when_told, &call);
}

uint64_t ms_since(uint64_t start_ns)
{
	return (clock_ns() - start_ns) / NS_PER_MS;
}

#ifdef __SANITIZE_ADDRESS__
size_t __sanitizer_get_current_allocated_bytes(void);

size_t heap_in_use(void)
{
	return __sanitizer_get_current_allocated_bytes();
}
#else
size_t heap_in_use(void)
{
	const struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd + pool_mapped_bytes();
}
#endif
