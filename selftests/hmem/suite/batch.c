// SPDX-License-Identifier: GPL-2.0
/* Copies of many pieces, and rings. */
#include "hmem/hmem.h"
#include "hmem/suite/suite.h"

#define PIECES 1000
/* Together they take several chunks of a copy that goes through the host. */
#define PIECE ((size_t)1201)
#define TOTAL (PIECES * PIECE)
#define RING_SIZE (4 * MIB)

static struct shim_mem_info describe(const void *ptr)
{
	struct shim_mem_info info;

	OK(hmem_identify(ctx, ptr, 1, SHIM_MEM_AUTO, true, &info));
	return info;
}

static int finish(struct hmem_copy *copy)
{
	int err;

	while ((err = hmem_copy_poll(copy)) == -EAGAIN)
		;
	return err;
}

/* Adds the pieces from @first on, in steps of @step, last one first. */
static void add(struct hmem_copy **copy, char *dst, const char *src,
		size_t first, size_t step)
{
	const struct shim_mem_info to = describe(dst), from = describe(src);

	for (size_t i = first; i < PIECES; i += step) {
		const size_t at = TOTAL - (i + 1) * PIECE;

		OK(hmem_copy_add(ctx, copy, dst + at, &to, src + at, &from,
				 PIECE));
	}
}

static int copy_pieces(char *dst, const char *src)
{
	struct hmem_copy *copy = NULL;

	add(&copy, dst, src, 0, 1);
	return finish(copy);
}

static void a_batch_is_one_submission_and_acquires_nothing(void)
{
	char *src = alloc(TOTAL), *dst = alloc(TOTAL);
	long acquisitions, calls;

	OK(copy_pieces(dst, src));
	fill(src, TOTAL, 1);
	acquisitions = gpu->acquisitions;
	calls = gpu->calls;
	gpu->batches = gpu->bytes_through_host = 0;
	OK(copy_pieces(dst, src));
	EQUAL(acquisitions, gpu->acquisitions);
	EQUAL(0, gpu->bytes_through_host);
	EQUAL(variant->kind != SHIM_MEM_ROCR, gpu->batches);
	CHECK(variant->kind != SHIM_MEM_CUDA || gpu->calls - calls < 40);
	CHECK(holds(dst, TOTAL, 1));
	OK(shim_mem_free(ctx, src));
	OK(shim_mem_free(ctx, dst));
}

static void an_older_driver_takes_pieces_singly(void)
{
	char *src, *dst;

	OK(shim_context_close(ctx));
	gpu->no_batches = true;
	OK(shim_context_open(NULL, &ctx));
	src = alloc(TOTAL);
	dst = alloc(TOTAL);
	fill(src, TOTAL, 1);
	OK(copy_pieces(dst, src));
	CHECK(holds(dst, TOTAL, 1));
	EQUAL(0, gpu->batches);
	EQUAL(1, gpu->events_made);
	OK(shim_mem_free(ctx, src));
	OK(shim_mem_free(ctx, dst));
}

static void one_copy_gathers_from_every_kind(void)
{
	char *dst = alloc(TOTAL), *sources[16];
	struct hmem_copy *copy = NULL;
	size_t count = 0;

	for (; variants[count]; count++) {
		sources[count] = alloc_as(ctx, variants[count], TOTAL,
					  is_device(variants[count]));
		fill(sources[count], TOTAL, 1);
	}
	for (size_t i = 0; i < count; i++)
		add(&copy, dst, sources[i], i, count);
	OK(finish(copy));
	CHECK(holds(dst, TOTAL, 1));
	while (count--)
		OK(shim_mem_free(ctx, sources[count]));
	OK(shim_mem_free(ctx, dst));
}

/* The driver refuses a piece in the middle, when others are running already. */
static void pieces_may_leave_a_registration(void)
{
	uint8_t *bytes = pattern(TOTAL, 1);
	char *dst = alloc(TOTAL);

	OK(shim_mem_register_host(ctx, variant->kind, bytes, TOTAL / 2 + 1));
	OK(copy_pieces(dst, (char *)bytes));
	CHECK(holds(dst, TOTAL, 1));
	OK(shim_mem_unregister_host(ctx, variant->kind, bytes));
	OK(shim_mem_free(ctx, dst));
	free(bytes);
}

static void a_failed_batch_leaves_nothing_running(void)
{
	char *src = alloc(TOTAL), *dst = alloc(TOTAL);
	const struct shim_mem_info read_only = { .flags = SHIM_MEM_READ_ONLY };
	struct hmem_copy *copy = NULL;

	add(&copy, dst, src, 0, 1);
	EQUAL(-EACCES,
	      hmem_copy_add(ctx, &copy, dst, &read_only, src, NULL, 1));
	CHECK(!copy && !gpu->copies);

	for (long nth = 1; nth < 2 * PIECES; nth += 1 + nth / 8 * 8) {
		int err;

		gpu->fail_call = nth;
		err = copy_pieces(dst, src);
		EQUAL(gpu->fail_call ? 0 : -ENOMEM, err);
		EQUAL(0, gpu->copies_in_flight);
	}
	gpu->fail_call = 0;
	gpu->fail_copy = PIECES / 2;
	EQUAL(-EIO, copy_pieces(dst, src));
	EQUAL(0, gpu->copies_in_flight);
	fill(src, TOTAL, 1);
	OK(copy_pieces(dst, src));
	CHECK(holds(dst, TOTAL, 1));
	OK(shim_mem_free(ctx, src));
	OK(shim_mem_free(ctx, dst));
}

static void a_ring_is_zeroed_on_its_device(void)
{
	char *ptr = alloc_as(ctx, variant, 1, 1), *zeros = calloc(1, RING_SIZE);
	const struct shim_mem_info near = describe(ptr);
	struct shim_mem_info ring, other;
	struct hmem_copy *zeroing;

	gpu->dirty_memory = true;
	OK(hmem_ring_alloc(ctx, &near, RING_SIZE, &ring, &zeroing));
	OK(finish(zeroing));
	EQUAL(1, ring.device);
	EQUAL(SHIM_MEM_SHAREABLE,
	      ring.flags & (SHIM_MEM_SHAREABLE | SHIM_MEM_LEGACY_IPC));
	EQUAL(0, gpu->bytes_through_host);
	CHECK(equals(ring.base, zeros, RING_SIZE));

	gpu->capacity = gpu->memory_in_use;
	EQUAL(-ENOMEM,
	      hmem_ring_alloc(ctx, &near, RING_SIZE, &other, &zeroing));
	hmem_ring_free(ctx, &ring);
	EQUAL(0, gpu->device_syncs);
	OK(shim_mem_free(ctx, ptr));
	free(zeros);
}

static enum hmem_reach reach(const struct shim_mem_info *mem, const void *uuid)
{
	return hmem_device_reach(ctx, mem, variant->kind, uuid);
}

static void devices_are_known_by_their_uuids(void)
{
	void *ptrs[] = { alloc_as(ctx, variant, 1, 0),
			 alloc_as(ctx, variant, 1, 1) };
	const struct shim_mem_info first = describe(ptrs[0]);
	const struct shim_mem_info second = describe(ptrs[1]);
	uint8_t theirs[HMEM_UUID_SIZE];

	tell(hmem_device_uuid(ctx, &first), HMEM_UUID_SIZE, -1);
	hear(theirs, sizeof(theirs));
	EQUAL(HMEM_SAME_DEVICE, reach(&second, theirs));
	EQUAL(HMEM_PEER_DEVICE, reach(&first, theirs));
	gpu->no_peer_access = true;
	EQUAL(HMEM_NO_PEER_ACCESS, reach(&first, theirs));
	EQUAL(HMEM_NOT_VISIBLE,
	      hmem_device_reach(ctx, &second, SHIM_MEM_HOST, theirs));
	OK(shim_mem_free(ctx, ptrs[0]));
	OK(shim_mem_free(ctx, ptrs[1]));
}

static void devices_are_known_by_their_uuids_peer(void)
{
	uint8_t theirs[HMEM_UUID_SIZE];
	struct shim_mem_info only;

	gpu->devices = gpu->first_device = 1;
	only = describe(alloc(1));
	hear(theirs, sizeof(theirs));
	tell(hmem_device_uuid(ctx, &only), HMEM_UUID_SIZE, -1);
	EQUAL(HMEM_NOT_VISIBLE, reach(&only, theirs));
	OK(shim_mem_free(ctx, only.base));
}

const struct test_case batch_cases[] = {
	CASE(a_batch_is_one_submission_and_acquires_nothing, FAKE),
	CASE(an_older_driver_takes_pieces_singly, FAKE | CUDA | PER_DRIVER),
	CASE(one_copy_gathers_from_every_kind, FAKE | ALL_KINDS | PER_DRIVER),
	CASE(pieces_may_leave_a_registration, DEVICE | PER_DRIVER),
	CASE(a_failed_batch_leaves_nothing_running, FAKE | PER_DRIVER),
	CASE(a_ring_is_zeroed_on_its_device, FAKE | PER_DRIVER),
	PAIR(devices_are_known_by_their_uuids, FAKE | PER_DRIVER),
	{ 0 },
};
