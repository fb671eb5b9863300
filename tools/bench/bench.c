// SPDX-License-Identifier: MIT
/* What is measured, and the rounds that measure it in turn. */
#include "bench.h"

#include <stdio.h>
#include <string.h>

#include "figure.h"
#include "timing.h"

#define DEFAULT_ROUNDS 9
#define SAMPLE_SECONDS 0.03

/* clang-format off */
#define FIGURE(name, text, measure, run, base, ...) \
	{ .key = name, .title = text, .unit = measure, .loop = run, \
	  .versus = base, .work = { __VA_ARGS__ } }

/* A bare loop runs right before the figure that is compared with it. */
static struct figure standard[] = {
	FIGURE("bare_hop", "bare cache-line hop", UNIT_ONE_WAY_NS,
	       bare_hop, NULL, .size = 8),
	FIGURE("latency_8", "latency, 8 B", UNIT_ONE_WAY_NS,
	       library_ping_pong, "bare_hop", .size = 8),
	FIGURE("latency_4k", "latency, 4 KiB", UNIT_ONE_WAY_NS,
	       library_ping_pong, NULL, .size = 4 * KIB),
	FIGURE("rate_8", "message rate, 8 B", UNIT_MILLION_PER_S,
	       library_stream, NULL, .size = 8, .window = 64),
	FIGURE("fresh_64k", "fresh 64 KiB", UNIT_GB_PER_S,
	       library_stream, NULL, .size = 64 * KIB, .window = 16, .fresh = true),
	FIGURE("bare_readv_1m", "bare process_vm_readv, fresh 1 MiB", UNIT_GB_PER_S,
	       bare_readv, NULL, .size = MIB, .window = 4, .fresh = true),
	FIGURE("fresh_1m", "fresh 1 MiB", UNIT_GB_PER_S,
	       library_stream, "bare_readv_1m", .size = MIB, .window = 4, .fresh = true),
	FIGURE("hot_1m", "unchanged 1 MiB", UNIT_GB_PER_S,
	       library_stream, NULL, .size = MIB, .window = 4),
	FIGURE("fresh_16m", "fresh 16 MiB", UNIT_GB_PER_S,
	       library_stream, NULL, .size = 16 * MIB, .window = 4, .fresh = true),
	FIGURE("bare_mapped_1m", "bare copy from a mapping, fresh 1 MiB", UNIT_GB_PER_S,
	       bare_mapped_copy, NULL, .size = MIB, .window = 4, .fresh = true),
	FIGURE("visible_1m", "peer-visible, fresh 1 MiB", UNIT_GB_PER_S,
	       library_stream, "bare_mapped_1m", .size = MIB, .window = 4, .fresh = true,
	       .visible = true),
	FIGURE("bare_import", "bare pidfd_getfd, mmap and munmap", UNIT_NS,
	       bare_import, NULL, .size = 4 * KIB),
	FIGURE("cached_import", "cached import and release", UNIT_NS,
	       library_cached_import, "bare_import", .size = 4 * KIB),
};

/* clang-format on */

/* Both processes get the parent's time, and its failure. */
static double time_turns(struct pair *pair, struct figure *figure,
			 uint64_t turns)
{
	double seconds = seconds_now();
	const char *failure = figure->loop(pair, &figure->work, turns);

	seconds = seconds_now() - seconds;
	snprintf(figure->failure, sizeof(figure->failure), "%s", failure ?: "");
	pair_agree(pair, true, &seconds, sizeof(seconds));
	pair_agree(pair, true, figure->failure, sizeof(figure->failure));
	return seconds;
}

static void calibrate(struct pair *pair, struct figure *figure)
{
	/* The first turn connects and faults pages in. */
	time_turns(pair, figure, 1);
	figure->turns = 1;
	/* One slow try may be the machine's doing, so it takes two in a row. */
	for (int slow = 0; slow < 2 && !*figure->failure;) {
		slow++;
		if (time_turns(pair, figure, figure->turns) < SAMPLE_SECONDS) {
			figure->turns *= 2;
			slow = 0;
		}
	}
}

static double sample(struct pair *pair, struct figure *figure)
{
	const struct workload *work = &figure->work;
	double turn;

	/* The loop before this one has left the caches in another state. */
	time_turns(pair, figure, figure->turns / 2 ?: 1);
	turn = time_turns(pair, figure, figure->turns) / (double)figure->turns;

	switch (figure->unit) {
	case UNIT_ONE_WAY_NS:
		return turn / 2 * 1e9;
	case UNIT_NS:
		return turn * 1e9;
	case UNIT_MILLION_PER_S:
		return work->window / turn / 1e6;
	default:
		return (double)(work->window * work->size) / turn / 1e9;
	}
}

static void measure(struct run *run)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };
	struct pair pair;

	pair_start(&pair);
	for (size_t i = 0; i < run->count; i++)
		calibrate(&pair, &run->figures[i]);
	for (unsigned int round = 0; round < run->rounds; round++)
		for (struct figure *figure = run->figures;
		     figure < run->figures + run->count; figure++)
			if (!*figure->failure)
				figure->samples[round] = sample(&pair, figure);

	must(shim_peer_query(pair.ep, pair.peer, &info), "ask for the path");
	run->path = shim_path_name(info.path);
	memcpy(run->cpus, pair.cpus, sizeof(run->cpus));
	pair_finish(&pair);
}

void bench_run(const struct bench_opts *opts)
{
	struct run run = { .figures = standard,
			   .count = ARRAY_SIZE(standard),
			   .versus_what = "bare",
			   .rounds = opts->rounds ?: DEFAULT_ROUNDS };

	if (opts->sweep)
		plan_sweep(&run);
	measure(&run);
	if (opts->json)
		print_json(&run);
	else
		print_table(&run);
}
