// SPDX-License-Identifier: MIT
/* The figures of --sweep. Each size runs right after half of it, its yardstick. */
#include <stdio.h>

#include "figure.h"

/* The powers of two from 1 byte to 64 MiB. */
#define SIZES 27
#define WINDOW_BYTES (4 * MIB)

/* An odd message is a byte longer, so just past each limit, and misaligned. */
static const struct series {
	const char *key;
	const char *title;
	loop_fn *loop;
	bool odd;
} all_series[] = {
	{ "latency", "latency", library_ping_pong, false },
	{ "fresh", "fresh", library_stream, false },
	{ "fresh_odd", "fresh, unaligned", library_stream, true },
	{ "both", "fresh, both ways", library_exchange, false },
	{ "both_odd", "fresh, both ways, unaligned", library_exchange, true },
};

static void plan_figure(struct figure *figure, const struct series *series,
			size_t size)
{
	const bool latency = series->loop == library_ping_pong;
	const size_t window = WINDOW_BYTES / size ?: 1;

	*figure = (struct figure){
		.unit = latency ? UNIT_ONE_WAY_NS : UNIT_GB_PER_S,
		.loop = series->loop,
		.work.size = size + series->odd,
		.work.offset = series->odd,
		.work.window = window < WINDOW_MAX ? window : WINDOW_MAX,
		.work.fresh = !latency,
		.versus = size > 1 ? figure[-1].key : NULL,
	};
	snprintf(figure->key, sizeof(figure->key), "%s_%zu", series->key,
		 figure->work.size);
	snprintf(figure->title, sizeof(figure->title), "%s, %zu B",
		 series->title, figure->work.size);
}

void plan_sweep(struct run *run)
{
	static struct figure sweep[ARRAY_SIZE(all_series) * SIZES];

	for (size_t i = 0; i < ARRAY_SIZE(sweep); i++)
		plan_figure(&sweep[i], &all_series[i / SIZES],
			    (size_t)1 << i % SIZES);
	run->figures = sweep;
	run->count = ARRAY_SIZE(sweep);
	run->versus_what = "the size before";
}
