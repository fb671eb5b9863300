// SPDX-License-Identifier: MIT
/* Medians, and the two ways to print them. */
#include <stdio.h>
#include <string.h>

#include "figure.h"
#include "timing.h"

static const char *const unit_names[] = {
	[UNIT_ONE_WAY_NS] = "ns",
	[UNIT_NS] = "ns",
	[UNIT_MILLION_PER_S] = "M/s",
	[UNIT_GB_PER_S] = "GB/s",
};

static double median(const struct run *run, const struct figure *figure,
		     const struct figure *base)
{
	return median_ratio(figure->samples, base ? base->samples : NULL,
			    run->rounds);
}

static const struct figure *base_of(const struct run *run,
				    const struct figure *figure)
{
	for (size_t i = 0; figure->versus && i < run->count; i++)
		if (!strcmp(run->figures[i].key, figure->versus))
			return *run->figures[i].failure ? NULL :
							  &run->figures[i];
	return NULL;
}

void print_table(const struct run *run)
{
	printf("Path %s, CPUs %d and %d, medians of %u round%s\n\n", run->path,
	       run->cpus[0], run->cpus[1], run->rounds,
	       run->rounds == 1 ? "" : "s");
	for (size_t i = 0; i < run->count; i++) {
		const struct figure *figure = &run->figures[i];
		const struct figure *base = base_of(run, figure);
		double value;

		printf("%-44s", figure->title);
		if (*figure->failure) {
			printf("not measured: %s\n", figure->failure);
			continue;
		}
		value = median(run, figure, NULL);
		printf("%11.*f %-*s", value < 10 ? 3 : 1, value, base ? 4 : 0,
		       unit_names[figure->unit]);
		if (base)
			printf("  %.3g times %s", median(run, figure, base),
			       run->versus_what);
		putchar('\n');
	}
}

/* Every string here is the program's own or strerror()'s, and needs no escape. */
void print_json(const struct run *run)
{
	printf("{\"path\": \"%s\", \"cpus\": [%d, %d], \"rounds\": %u, \"figures\": {",
	       run->path, run->cpus[0], run->cpus[1], run->rounds);
	for (size_t i = 0; i < run->count; i++) {
		const struct figure *figure = &run->figures[i];
		const struct figure *base = base_of(run, figure);

		printf("%s\n  \"%s\": {", i ? "," : "", figure->key);
		if (*figure->failure) {
			printf("\"error\": \"%s\"}", figure->failure);
			continue;
		}
		printf("\"value\": %.6g, \"unit\": \"%s\"",
		       median(run, figure, NULL), unit_names[figure->unit]);
		if (base)
			printf(", \"versus\": \"%s\", \"ratio\": %.4g",
			       base->key, median(run, figure, base));
		putchar('}');
	}
	puts("\n}}");
}
