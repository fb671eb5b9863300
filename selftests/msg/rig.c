// SPDX-License-Identifier: GPL-2.0
#include "rig.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

#define BATCH 256

bool rig_emulated(void)
{
	return getenv("HMEM_SHIM_KO");
}

uint64_t rig_now_ms(void)
{
	return clock_ns() / NS_PER_MS;
}

uint64_t rig_deadline(void)
{
	return rig_now_ms() + (rig_emulated() ? 120000 : 30000);
}

struct node *rig_add_stranger(struct rig *rig, struct shim_endpoint_opts opts)
{
	struct node *node = &rig->nodes[rig->count];

	MUST(rig->count++ < RIG_NODES_MAX);
	opts.struct_size = sizeof(opts);
	opts.paths = opts.paths ?: rig->paths;
	MUST(!shim_context_open(NULL, &node->ctx));
	MUST(!shim_endpoint_open(node->ctx, &opts, &node->ep));
	return node;
}

struct node *rig_add(struct rig *rig, struct shim_endpoint_opts opts)
{
	struct node *node = rig_add_stranger(rig, opts);

	for (int i = 0; i < rig->count; i++) {
		struct node *other = &rig->nodes[i];

		if (!other->ep)
			continue;
		MUST(!shim_peer_add(node->ep, shim_endpoint_address(other->ep),
				    &node->peers[i]));
		MUST(!shim_peer_add(other->ep, shim_endpoint_address(node->ep),
				    &other->peers[rig->count - 1]));
	}
	return node;
}

void rig_close(struct rig *rig)
{
	rig_step(rig);
	for (struct node *node = rig->nodes; rig->count; rig->count--, node++) {
		MUST(!node->done_count);
		MUST(!shim_endpoint_close(node->ep));
		MUST(!shim_context_close(node->ctx));
		free(node->done);
		*node = (struct node){};
	}
}

shim_peer_t rig_id(const struct rig *rig, const struct node *at,
		   const struct node *of)
{
	return at->peers[of - rig->nodes];
}

void rig_connect(struct rig *rig, struct node *a, struct node *b)
{
	MUST(!shim_recv(b->ep, SHIM_PEER_ANY, NULL, 0, b));
	MUST(!shim_send(a->ep, rig_id(rig, a, b), NULL, 0, a));
	MUST(!rig_await(rig, a, a).error);
	MUST(!rig_await(rig, b, b).error);
}

void node_step(struct node *node)
{
	int count;

	do {
		if (node->done_room - node->done_count < BATCH) {
			node->done_room = 2 * node->done_room + BATCH;
			node->done = reallocarray(node->done, node->done_room,
						  sizeof(*node->done));
			MUST(node->done);
		}
		count = shim_poll(node->ep, node->done + node->done_count,
				  BATCH);
		MUST(count >= 0);
		node->done_count += count;
	} while (count == BATCH);
}

void rig_step(struct rig *rig)
{
	for (int i = 0; i < rig->count; i++)
		if (rig->nodes[i].ep && !rig->nodes[i].paused)
			node_step(&rig->nodes[i]);
}

void rig_settle(struct rig *rig)
{
	const uint64_t until = rig_now_ms() + (rig_emulated() ? 300 : 30);

	while (rig_now_ms() < until)
		rig_step(rig);
	/* On a loaded machine, the time may have passed without a step. */
	for (int steps = 0; steps < 100; steps++)
		rig_step(rig);
}

bool node_take(struct node *node, void *user_data, struct shim_completion *done)
{
	for (size_t i = 0; i < node->done_count; i++) {
		if (node->done[i].user_data != user_data)
			continue;
		if (done)
			*done = node->done[i];
		memmove(&node->done[i], &node->done[i + 1],
			(--node->done_count - i) * sizeof(*node->done));
		return true;
	}
	return false;
}

struct shim_completion rig_await(struct rig *rig, struct node *node,
				 void *user_data)
{
	struct shim_completion done;

	RIG_STEP_UNTIL(rig, node_take(node, user_data, &done));
	return done;
}

struct shim_completion rig_await_promptly(struct rig *rig, struct node *node,
					  void *user_data)
{
	const uint64_t start = rig_now_ms();
	const struct shim_completion done = rig_await(rig, node, user_data);

	MUST(rig_now_ms() - start < (rig_emulated() ? 5000 : 1000));
	return done;
}

struct shim_peer_info node_peer(struct node *node, shim_peer_t peer)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };

	MUST(!shim_peer_query(node->ep, peer, &info));
	return info;
}

uint64_t node_counter(struct node *node, enum shim_op op, bool failed)
{
	uint64_t counts[2];

	MUST(!shim_counter_read(node->ep, op, &counts[0], &counts[1]));
	return counts[failed];
}

size_t carriage_size(enum carriage carriage)
{
	if (carriage == ONE_FRAME)
		return 1000;
	if (carriage == EAGER_STREAM)
		return 40 * KIB + 1;
	return (rig_emulated() ? 2 : 6) * MIB + 3;
}

uint8_t *node_buffer(struct node *node, enum carriage carriage, uint32_t seed)
{
	const struct shim_mem_opts opts = { .struct_size = sizeof(opts),
					    .flags = SHIM_MEM_PEER_VISIBLE };
	const size_t size = carriage_size(carriage);
	void *buf = NULL;

	if (carriage == VISIBLE)
		MUST(!shim_mem_alloc(node->ctx, size, &opts, &buf));
	else
		buf = malloc(size);
	MUST(buf);
	pattern_fill(buf, size, seed);
	return buf;
}

void node_buffer_free(struct node *node, enum carriage carriage, void *buf)
{
	if (carriage == VISIBLE)
		MUST(!shim_mem_free(node->ctx, buf));
	else
		free(buf);
}

static uint64_t pattern_word(size_t offset, uint32_t seed)
{
	const uint64_t word = (offset + 1 + ((uint64_t)seed << 36)) *
			      0x9e3779b97f4a7c15;

	return word ^ word >> 37;
}

void pattern_fill(void *buf, size_t len, uint32_t seed)
{
	for (size_t at = 0; at < len; at += 8) {
		const uint64_t word = pattern_word(at, seed);

		if (len - at >= 8)
			__builtin_memcpy((char *)buf + at, &word, 8);
		else
			memcpy((char *)buf + at, &word, len - at);
	}
}

bool pattern_holds(const void *buf, size_t len, uint32_t seed)
{
	for (size_t at = 0; at < len; at += 8) {
		const uint64_t word = pattern_word(at, seed);
		uint64_t found = word;

		if (len - at >= 8)
			__builtin_memcpy(&found, (const char *)buf + at, 8);
		else
			memcpy(&found, (const char *)buf + at, len - at);
		if (found != word)
			return false;
	}
	return true;
}

bool all_bytes_are(const void *buf, size_t len, uint8_t value)
{
	const uint8_t *bytes = buf;

	return !len || (*bytes == value && !memcmp(bytes, bytes + 1, len - 1));
}

static shim_peer_t swap_addresses(struct node *node, int sock)
{
	struct shim_address address;
	shim_peer_t peer;

	test_send(sock, shim_endpoint_address(node->ep), sizeof(address));
	MUST(test_recv(sock, &address, sizeof(address)));
	MUST(!shim_peer_add(node->ep, &address, &peer));
	return peer;
}

shim_peer_t child_join(struct rig *rig, int sock)
{
	*rig = (struct rig){ .paths = rig->paths };
	return swap_addresses(rig_add_stranger(rig, OPTS()), sock);
}

shim_peer_t rig_adopt(struct node *node, const struct test_child *child)
{
	return swap_addresses(node, child->sock);
}
