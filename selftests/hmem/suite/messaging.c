// SPDX-License-Identifier: GPL-2.0
/* Messages between memory of any kinds, over the shm path. */
#include "hmem/suite/suite.h"

#define LARGE (MIB + 7)
#define MEDIUM (256 * KIB)
#define UNIT (2 * MIB)
#define SENDS 10000
#define WINDOW 8

static const size_t sizes[] = { 0, 1, 5000, LARGE };

static void send_to_every_kind(uint32_t flags)
{
	char *ptr = alloc(LARGE);

	talk_open(flags);
	for (unsigned int i = 0; variants[i]; i++) {
		fill(ptr, LARGE, i + 1);
		for (size_t at = 0; at < ARRAY_SIZE(sizes); at++)
			send_all(ptr, sizes[at]);
	}
	talk_close();
	OK(shim_mem_free(ctx, ptr));
}

static void receive_in_every_kind(uint32_t flags)
{
	talk_open(flags);
	for (unsigned int i = 0; variants[i]; i++) {
		char *ptr = alloc_as(ctx, variants[i], LARGE, 0);
		uint64_t direct = received_directly();

		for (size_t at = 0; at < ARRAY_SIZE(sizes); at++) {
			recv_all(ptr, sizes[at]);
			CHECK(holds(ptr, sizes[at], i + 1));
		}
		if (!flags)
			EQUAL(0, received_directly());
		else if (variants[i]->kind == variant->kind)
			CHECK(received_directly() - direct >= LARGE);
		OK(shim_mem_free(ctx, ptr));
	}
	talk_close();
}

static void staged_messages_reach_every_kind(void)
{
	send_to_every_kind(0);
}

static void staged_messages_reach_every_kind_peer(void)
{
	receive_in_every_kind(0);
}

static void mapped_messages_reach_every_kind(void)
{
	send_to_every_kind(SHIM_ENDPOINT_PEERS_MAY_MAP);
}

static void mapped_messages_reach_every_kind_peer(void)
{
	receive_in_every_kind(SHIM_ENDPOINT_PEERS_MAY_MAP);
}

static const uint32_t both_ways[] = { 0, SHIM_ENDPOINT_PEERS_MAY_MAP };

static void a_message_changes_only_its_range(void)
{
	char *ptr = alloc_as(allocator(), variant, EDGE_SIZE, 0);

	for (size_t way = 0; way < ARRAY_SIZE(both_ways); way++) {
		talk_open(both_ways[way]);
		for (const struct edge *edge = edges; edge < edges + EDGES;
		     edge++) {
			fill(ptr + edge->offset, edge->len, 2);
			send_all(ptr + edge->offset, edge->len);
		}
		EQUAL(-EINVAL, shim_send(ep, partner, ptr + 1, 2 * UNIT, NULL));
		EQUAL(-EMSGSIZE,
		      shim_send(ep, partner, ptr + 1, SIZE_MAX, NULL));
		talk_close();
	}
	OK(shim_mem_free(allocator(), ptr));
}

static void a_message_changes_only_its_range_peer(void)
{
	char *ptr = alloc(EDGE_SIZE);

	for (size_t way = 0; way < ARRAY_SIZE(both_ways); way++) {
		talk_open(both_ways[way]);
		for (const struct edge *edge = edges; edge < edges + EDGES;
		     edge++) {
			fill(ptr, EDGE_SIZE, 1);
			recv_all(ptr + edge->offset, edge->len);
			CHECK(only_edge_holds(ptr, edge, 1, 2));
		}
		EQUAL(-EINVAL,
		      shim_recv(ep, partner, ptr + 1, EDGE_SIZE, NULL));
		talk_close();
	}
	OK(shim_mem_free(ctx, ptr));
}

/* Each row takes the place of the last: as large, larger, two, and over both. */
static const size_t generations[][2] = {
	{ UNIT }, { UNIT }, { 2 * UNIT }, { UNIT, UNIT }, { 2 * UNIT },
};

static void a_reused_address_sends_the_new_bytes(void)
{
	unsigned int seed = 0;

	talk_open(SHIM_ENDPOINT_PEERS_MAY_MAP);
	for (size_t row = 0; row < ARRAY_SIZE(generations); row++) {
		char *ptrs[2] = { NULL };

		for (size_t i = 0; i < 2 && generations[row][i]; i++) {
			size_t size = generations[row][i];

			ptrs[i] = alloc_as(allocator(), variant, size, 0);
			fill(ptrs[i] + size - MEDIUM, MEDIUM, ++seed);
			send_all(ptrs[i] + size - MEDIUM, MEDIUM);
		}
		OK(shim_mem_free(allocator(), ptrs[0]));
		OK(shim_mem_free(allocator(), ptrs[1]));
	}
	talk_close();
}

static void a_reused_address_sends_the_new_bytes_peer(void)
{
	char *ptr = alloc(MEDIUM);
	unsigned int seed = 0;

	talk_open(0);
	for (size_t row = 0; row < ARRAY_SIZE(generations); row++) {
		for (size_t i = 0; i < 2 && generations[row][i]; i++) {
			recv_all(ptr, MEDIUM);
			CHECK(holds(ptr, MEDIUM, ++seed));
		}
	}
	EQUAL(seed * MEDIUM, received_directly());
	talk_close();
	OK(shim_mem_free(ctx, ptr));
}

static void repeated_sends_open_one_ipc_handle(void)
{
	char *ptr = alloc_as(allocator(), variant, MEDIUM, 0);

	fill(ptr, MEDIUM, 1);
	talk_open(SHIM_ENDPOINT_PEERS_MAY_MAP);
	for (int i = 0; i < scaled(SENDS); i++)
		send_all(ptr, MEDIUM);
	if (gpu)
		EQUAL(1, gpu->ipc_gets);
	talk_close();
	OK(shim_mem_free(allocator(), ptr));
}

static void repeated_sends_open_one_ipc_handle_peer(void)
{
	char *ptr = alloc(MEDIUM);

	talk_open(0);
	for (int i = 0; i < scaled(SENDS); i++)
		recv_all(ptr, MEDIUM);
	EQUAL((uint64_t)scaled(SENDS) * MEDIUM, received_directly());
	if (gpu) {
		/* Level Zero's first import is a trial. */
		EQUAL(1 + (variant->kind == SHIM_MEM_ZE), gpu->ipc_opens);
		EQUAL(scaled(SENDS), gpu->copies);
	}
	CHECK(holds(ptr, MEDIUM, 1));
	talk_close();
	OK(shim_mem_free(ctx, ptr));
}

static void copies_overlap_and_end_with_no_new_message(void)
{
	char *ptr = alloc(MEDIUM);

	fill(ptr, MEDIUM, 1);
	talk_open(SHIM_ENDPOINT_PEERS_MAY_MAP);
	for (int i = 0; i < WINDOW; i++)
		post_send(ptr, MEDIUM);
	for (int i = 0; i < WINDOW; i++)
		OK(await().error);
	talk_close();
	OK(shim_mem_free(ctx, ptr));
}

static void copies_overlap_and_end_with_no_new_message_peer(void)
{
	char *ptr = alloc(WINDOW * MEDIUM);
	struct shim_completion early;

	talk_open(0);
	gpu->hold_copies = true;
	for (size_t i = 0; i < WINDOW; i++)
		OK(shim_recv(ep, partner, ptr + i * MEDIUM, MEDIUM, NULL));
	while (gpu->copies_in_flight < WINDOW)
		EQUAL(0, shim_wait(ep, &early, 1, 1));
	gpu->hold_copies = false;
	for (size_t i = 0; i < WINDOW; i++)
		OK(await().error);
	for (size_t i = 0; i < WINDOW; i++)
		CHECK(holds(ptr + i * MEDIUM, MEDIUM, 1));
	talk_close();
	OK(shim_mem_free(ctx, ptr));
}

/* The sender's device fails under a staged message, the receiver's under any. */
static void a_failed_copy_fails_only_its_message(void)
{
	char *ptr = alloc(MEDIUM);

	fill(ptr, MEDIUM, 1);
	for (size_t way = 0; way < ARRAY_SIZE(both_ways); way++) {
		talk_open(both_ways[way]);
		post_send(ptr, MEDIUM);
		await();
		send_all(ptr, MEDIUM);
		talk_close();
	}
	talk_open(0);
	gpu->fail_copy = 1;
	post_send(ptr, MEDIUM);
	EQUAL(EIO, await().error);
	EQUAL(0, gpu->copies_in_flight);
	send_all(ptr, MEDIUM);
	talk_close();
	OK(shim_mem_free(ctx, ptr));
}

static void a_failed_copy_fails_only_its_message_peer(void)
{
	char *ptr = alloc(MEDIUM);

	for (size_t way = 0; way <= ARRAY_SIZE(both_ways); way++) {
		fill(ptr, MEDIUM, 2);
		talk_open(0);
		gpu->fail_copy = way < ARRAY_SIZE(both_ways);
		OK(shim_recv(ep, partner, ptr, MEDIUM, NULL));
		/* Another way to fetch the bytes may have worked. */
		if (!await().error)
			CHECK(holds(ptr, MEDIUM, 1));
		EQUAL(0, gpu->copies_in_flight);
		recv_all(ptr, MEDIUM);
		CHECK(holds(ptr, MEDIUM, 1));
		talk_close();
	}
	OK(shim_mem_free(ctx, ptr));
}

static void an_endpoint_can_do_without_vendor_calls(void)
{
	char *ptr = alloc(MEDIUM);

	fill(ptr, MEDIUM, 1);
	talk_open(SHIM_ENDPOINT_PEERS_MAY_MAP | SHIM_ENDPOINT_LOAD_VENDORS);
	send_all(ptr, MEDIUM);
	recv_all(ptr, MEDIUM);
	recv_all(ptr, 1);
	talk_close();
	OK(shim_mem_free(ctx, ptr));
}

static void an_endpoint_can_do_without_vendor_calls_peer(void)
{
	char *ptr = alloc(1), *bytes = malloc(MEDIUM);
	long calls = gpu->calls;

	talk_open(SHIM_ENDPOINT_NO_VENDOR_CALLS);
	EQUAL(-EPERM, shim_send(ep, partner, ptr, 1, NULL));
	EQUAL(-EPERM, shim_recv(ep, partner, ptr, 1, NULL));
	recv_all(bytes, MEDIUM);
	send_all(bytes, MEDIUM);
	send_all(bytes, 1);
	talk_close();
	EQUAL(calls, gpu->calls);
	CHECK(holds(bytes, MEDIUM, 1));
	free(bytes);
	OK(shim_mem_free(ctx, ptr));
}

#define BLOCK 5000
#define BLOCKS ((size_t)128)

/* Serves a region of the case's kind, and then one of ordinary memory. */
static void lists_reach_a_region_directly(void)
{
	char *ptrs[2] = { alloc(BLOCKS * BLOCK), malloc(BLOCKS * BLOCK) };
	struct shim_mem_info info = { .struct_size = sizeof(info) };

	OK(shim_mem_query(ctx, ptrs[0], &info));
	talk_open(SHIM_ENDPOINT_PEERS_MAY_MAP);
	for (size_t i = 0; i < ARRAY_SIZE(ptrs); i++) {
		const bool direct = i ? !access("/dev/hmem_shim", R_OK | W_OK) :
					!(info.flags & SHIM_MEM_LEGACY_IPC);
		struct shim_region *region;
		uint64_t key;

		fill(ptrs[i], BLOCKS * BLOCK, 1);
		OK(shim_region_open(ep, ptrs[i], BLOCKS * BLOCK, NULL,
				    &region));
		key = shim_region_key(region);
		tell(&key, sizeof(key), -1);
		tell(&direct, sizeof(direct), -1);
		talk_meet();
		CHECK(holds(ptrs[i], BLOCKS * BLOCK, 2));
		OK(shim_region_close(region));
	}
	talk_close();
	OK(shim_mem_free(ctx, ptrs[0]));
	free(ptrs[1]);
}

static void lists_reach_a_region_directly_peer(void)
{
	struct shim_rma_segment segments[BLOCKS];
	char *ptr = alloc(BLOCKS * BLOCK);
	struct shim_msg msg = { .struct_size = sizeof(msg) };

	talk_open(0);
	msg.peer = partner;
	for (int region = 0; region < 2; region++) {
		const uint64_t before = received_directly();
		uint64_t key;
		bool direct;

		hear(&key, sizeof(key));
		hear(&direct, sizeof(direct));
		for (size_t i = 0; i < BLOCKS; i++) {
			const size_t at = i * 37 % BLOCKS * BLOCK;

			segments[i] = (struct shim_rma_segment){ ptr + at, key,
								 at, BLOCK };
		}
		OK(shim_read_list(ep, &msg, segments, BLOCKS));
		OK(await().error);
		CHECK(holds(ptr, BLOCKS * BLOCK, 1));
		if (direct)
			EQUAL(BLOCKS * BLOCK, received_directly() - before);
		fill(ptr, BLOCKS * BLOCK, 2);
		OK(shim_write_list(ep, &msg, segments, BLOCKS));
		OK(await().error);
		talk_meet();
	}
	talk_close();
	OK(shim_mem_free(ctx, ptr));
}

const struct test_case messaging_cases[] = {
	PAIR(lists_reach_a_region_directly, 0),
	PAIR(staged_messages_reach_every_kind, ALL_KINDS),
	PAIR(mapped_messages_reach_every_kind, ALL_KINDS),
	PAIR(a_message_changes_only_its_range, 0),
	PAIR(a_reused_address_sends_the_new_bytes, 0),
	PAIR(repeated_sends_open_one_ipc_handle, DEVICE),
	PAIR(copies_overlap_and_end_with_no_new_message, FAKE),
	PAIR(a_failed_copy_fails_only_its_message, FAKE | PER_DRIVER),
	PAIR(an_endpoint_can_do_without_vendor_calls,
	     FAKE | PER_DRIVER | ALL_KINDS),
	{ 0 },
};
