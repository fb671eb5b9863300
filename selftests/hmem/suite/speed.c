// SPDX-License-Identifier: GPL-2.0
/*
 * Device-to-device copies: the vendor's own, shim_mem_copy(), and a message from
 * another process, each awaited before the next. It reports and does not judge.
 */
#include "base/clock.h"
#include "hmem/bare.h"
#include "hmem/suite/suite.h"

#define LARGEST (64 * MIB)
#define ROUNDS 7

static const size_t sizes[] = { 64 * KIB, MIB, 16 * MIB, LARGEST };

enum way {
	VENDOR,
	COPY,
	MESSAGE,
	WAYS
};

static size_t repeats(size_t size)
{
	return min_u64(2 * LARGEST / size, 200);
}

static void device_to_device_speed(void)
{
	const struct bare_ops *bare = bare_ops(variant->kind);
	void *src;

	bare->open();
	src = bare->alloc(LARGEST);
	fill(src, LARGEST, 1);
	talk_open(SHIM_ENDPOINT_PEERS_MAY_MAP);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		for (int round = 0; round < ROUNDS; round++) {
			talk_meet();
			for (size_t left = repeats(sizes[i]) + 1; left; left--)
				send_all(src, sizes[i]);
		}
	}
	talk_close();
	bare->free(src);
	bare->close();
}

/* The first copy warms up, and is not timed. */
static uint64_t time_copies(enum way way, void *dst, const void *src,
			    size_t size)
{
	uint64_t start = 0;

	if (way == MESSAGE)
		talk_meet();
	for (size_t i = 0; i <= repeats(size); i++) {
		if (way == VENDOR)
			bare_ops(variant->kind)->copy(dst, src, size);
		else if (way == COPY)
			OK(shim_mem_copy(ctx, dst, src, size));
		else
			recv_all(dst, size);
		start = start ?: clock_ns();
	}
	return (clock_ns() - start) / repeats(size);
}

static int compare_times(const void *a, const void *b)
{
	const uint64_t *left = a, *right = b;

	return (*left > *right) - (*left < *right);
}

static void device_to_device_speed_peer(void)
{
	const struct bare_ops *bare = bare_ops(variant->kind);
	void *src, *dst;

	bare->open();
	src = bare->alloc(LARGEST);
	dst = bare->alloc(LARGEST);
	fill(src, LARGEST, 2);
	talk_open(0);
	printf("# %s, device to device: median of %d rounds, in us and GB/s\n",
	       variant->name, ROUNDS);
	printf("# %9s %19s %19s %19s\n", "bytes", "vendor's copy",
	       "shim_mem_copy", "message");
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		uint64_t times[WAYS][ROUNDS];

		for (int round = 0; round < ROUNDS; round++)
			for (int way = 0; way < WAYS; way++)
				times[way][round] = time_copies(way, dst, src,
								sizes[i]);
		CHECK(holds(dst, sizes[i], 1));
		printf("# %9zu", sizes[i]);
		for (int way = 0; way < WAYS; way++) {
			uint64_t *median = &times[way][ROUNDS / 2];

			qsort(times[way], ROUNDS, sizeof(*median),
			      compare_times);
			printf(" %10.1f %8.1f", (double)*median / NS_PER_US,
			       (double)sizes[i] / (double)*median);
		}
		putchar('\n');
	}
	CHECK(received_directly());
	talk_close();
	bare->free(src);
	bare->free(dst);
	bare->close();
}

const struct test_case speed_cases[] = {
	PAIR(device_to_device_speed, DEVICE | PER_DRIVER | BENCHMARK),
	{ 0 },
};
