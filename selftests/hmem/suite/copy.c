// SPDX-License-Identifier: GPL-2.0
/* Copies, blocking and not. */
#include <pthread.h>

#include "hmem/suite/suite.h"

/* Several chunks of a copy that goes through the host, and part of one. */
#define LARGE (MIB + MIB / 2 + 5)
#define COPIES 64
#define PIECE ((size_t)4099)
#define THREADS 4

static void every_kind_copies_to_this_one(void)
{
	char *dst = alloc(LARGE);

	for (unsigned int i = 0; variants[i]; i++) {
		char *src = alloc_as(ctx, variants[i], LARGE + 1, 0);

		fill(src + 1, LARGE, i + 1);
		OK(shim_mem_copy(ctx, dst, src + 1, LARGE));
		CHECK(holds(dst, LARGE, i + 1));
		OK(shim_mem_free(ctx, src));
	}
	OK(shim_mem_free(ctx, dst));
}

static void a_copy_changes_only_its_range(void)
{
	char *ptr = alloc(EDGE_SIZE), bytes[2];

	for (const struct edge *edge = edges; edge < edges + EDGES; edge++) {
		fill(ptr, EDGE_SIZE, 1);
		fill(ptr + edge->offset, edge->len, 2);
		CHECK(only_edge_holds(ptr, edge, 1, 2));
	}
	EQUAL(-EINVAL, shim_mem_copy(ctx, ptr + EDGE_SIZE - 1, "ab", 2));
	EQUAL(-EINVAL, shim_mem_copy(ctx, bytes, ptr + EDGE_SIZE - 1, 2));
	EQUAL(-EINVAL, shim_mem_copy(ctx, ptr + 1, bytes, SIZE_MAX));
	EQUAL(-EINVAL, shim_mem_copy(ctx, ptr, NULL, 1));
	CHECK(only_edge_holds(ptr, &edges[EDGES - 1], 1, 2));
	EQUAL(is_device(variant) ? -EINVAL : 0,
	      shim_mem_copy(ctx, ptr + 1, ptr, 2));
	OK(shim_mem_free(ctx, ptr));
}

static void copy_across_devices(void)
{
	const struct shim_mem_opts opts = { sizeof(opts), variant->flags,
					    variant->kind, 1 };
	struct shim_mem_info info = { .struct_size = sizeof(info) };
	void *near, *far;
	int err;

	err = shim_mem_alloc(allocator(), LARGE, &opts, &far);
	if (err == -ENODEV && !gpu)
		skip("there is one device");
	OK(err);
	OK(shim_mem_query(ctx, far, &info));
	EQUAL(1, info.device);
	near = alloc(LARGE);
	fill(far, LARGE, 1);
	OK(shim_mem_copy(ctx, near, far, LARGE));
	CHECK(holds(near, LARGE, 1));
	fill(near, LARGE, 2);
	OK(shim_mem_copy(ctx, far, near, LARGE));
	CHECK(holds(far, LARGE, 2));
	OK(shim_mem_free(ctx, near));
	OK(shim_mem_free(allocator(), far));
}

static void copy_across_devices_that_are_no_peers(void)
{
	gpu->no_peer_access = true;
	copy_across_devices();
}

static void many_copies_overlap_and_reuse_their_events(void)
{
	char *src = alloc(COPIES * PIECE), *dst = alloc(COPIES * PIECE);
	struct shim_copy *copies[COPIES];

	for (unsigned int round = 1; round <= 3; round++) {
		fill(src, COPIES * PIECE, round);
		for (size_t i = 0; i < COPIES; i++)
			OK(shim_copy_start(ctx, dst + i * PIECE,
					   src + i * PIECE, PIECE, &copies[i]));
		if (gpu)
			EQUAL(COPIES, gpu->copies_in_flight);
		for (size_t i = COPIES; i--;)
			OK(shim_copy_wait(copies[i], -1));
		CHECK(holds(dst, COPIES * PIECE, round));
	}
	if (gpu)
		EQUAL(COPIES, gpu->events_made);
	OK(shim_mem_free(ctx, src));
	OK(shim_mem_free(ctx, dst));
}

static void a_slow_copy_outlasts_its_timeout(void)
{
	uint8_t *bytes = pattern(LARGE, 1);
	char *ptr = alloc(LARGE);
	struct shim_copy *copy;

	gpu->hold_copies = true;
	OK(shim_copy_start(ctx, ptr, bytes, LARGE, &copy));
	EQUAL(-EAGAIN, shim_copy_wait(copy, 0));
	EQUAL(-EAGAIN, shim_copy_wait(copy, 10));
	gpu->hold_copies = false;
	OK(shim_copy_wait(copy, -1));
	CHECK(holds(ptr, LARGE, 1));
	OK(shim_mem_free(ctx, ptr));
	free(bytes);
}

/* Fails the first, second, ... thing that @countdown counts, until none is left. */
static void sweep_copy(atomic_long *countdown, char *dst, char *src)
{
	for (long nth = 1;; nth++) {
		int err;

		*countdown = nth;
		err = shim_mem_copy(ctx, dst, src, LARGE);
		EQUAL(0, gpu->copies_in_flight);
		if (*countdown) {
			*countdown = 0;
			OK(err);
			CHECK(nth > 1);
			return;
		}
		CHECK(err == -EIO || err == -ENOMEM);
	}
}

static void a_failed_copy_leaves_nothing_running(void)
{
	const struct variant other = {
		.kind = variant->kind == SHIM_MEM_ZE ? SHIM_MEM_ROCR :
						       SHIM_MEM_ZE,
	};
	char *near = alloc(LARGE), *far = alloc_as(ctx, &other, LARGE, 0);

	fill(far, LARGE, 1);
	sweep_copy(&gpu->fail_call, near, far);
	sweep_copy(&gpu->fail_copy, near, far);
	CHECK(holds(near, LARGE, 1));
	fill(near, LARGE, 2);
	sweep_copy(&gpu->fail_copy, far, near);
	CHECK(holds(far, LARGE, 2));
	OK(shim_mem_free(ctx, near));
	OK(shim_mem_free(ctx, far));
}

static void registered_host_memory_takes_one_copy(void)
{
	uint8_t *bytes = pattern(LARGE, 1);
	char *ptr = alloc(LARGE);

	OK(shim_mem_register_host(ctx, variant->kind, bytes, LARGE));
	OK(shim_mem_copy(ctx, ptr, bytes, LARGE));
	if (gpu)
		EQUAL(1, gpu->copies);
	OK(shim_mem_copy(ctx, bytes + 5, ptr, 100));
	CHECK(holds(bytes + 5, 100, 1));
	CHECK(holds(ptr, LARGE, 1));
	EQUAL(-EINVAL, shim_mem_register_host(ctx, variant->kind, ptr, LARGE));
	OK(shim_mem_free(ctx, ptr));

	EQUAL(-EBUSY, shim_context_close(ctx));
	OK(shim_mem_unregister_host(ctx, variant->kind, bytes));
	EQUAL(-EINVAL, shim_mem_unregister_host(ctx, variant->kind, bytes));
	free(bytes);
}

static void *churn(void *seed)
{
	for (int i = 0; i < scaled(300); i++) {
		char *ptr = alloc(2 * PIECE);

		fill(ptr, PIECE, (uintptr_t)seed);
		OK(shim_mem_copy(ctx, ptr + PIECE, ptr, PIECE));
		CHECK(holds(ptr + PIECE, PIECE, (uintptr_t)seed));
		OK(shim_mem_free(ctx, ptr));
	}
	return NULL;
}

static void threads_share_a_context(void)
{
	pthread_t threads[THREADS];

	for (uintptr_t i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, churn, (void *)(i + 1)));
	for (size_t i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
}

const struct test_case copy_cases[] = {
	CASE(every_kind_copies_to_this_one, ALL_KINDS),
	CASE(a_copy_changes_only_its_range, 0),
	CASE(copy_across_devices, DEVICE),
	CASE(copy_across_devices_that_are_no_peers, FAKE),
	CASE(many_copies_overlap_and_reuse_their_events, 0),
	CASE(a_slow_copy_outlasts_its_timeout, FAKE),
	CASE(a_failed_copy_leaves_nothing_running, FAKE | ALL_KINDS),
	CASE(registered_host_memory_takes_one_copy, DEVICE),
	CASE(threads_share_a_context, 0),
	{ 0 },
};
