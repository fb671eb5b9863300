// SPDX-License-Identifier: MIT
/*
 * Usage: bench-lists [ROUNDS [BLOCKS]]
 *
 * Times shim_read_list() on a paged cache, in turn with its baselines. The
 * owner never polls: its endpoint has a progress thread.
 */
#include "lists.h"

#include <errno.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../bench.h"

/* To see how time grows, blocks are cut into this many segments. */
#define PARTS 16

enum contender {
	MEMCPY,
	VISIBLE,
	ORDINARY,
	ONE_READ,
	UCX,
	POSTING,
	FEW_PARTS,
	MANY_PARTS,
	CONTENDERS
};

/* Regions of each kind of memory by layer, and then one of all ordinary layers. */
#define WHOLE (2 * LAYERS)

struct bench {
	struct pair pair;
	struct cache cache;
	char *visible[LAYERS];
	struct shim_endpoint *ep;
	shim_peer_t owner;
	struct shim_region *regions[WHOLE + 1];
	uint64_t keys[WHOLE + 1];
	struct shim_rma_segment *segments;
	/* Of the last list: the time in the call, and the memory that it took. */
	double posting;
	size_t memory;
	/* That memory for a segment of the longest list. */
	size_t bytes_each;
	unsigned int rounds;
	double seconds[CONTENDERS][ROUNDS_MAX];
};

void *allocate(size_t size)
{
	void *memory;

	if (posix_memalign(&memory, 4 * KIB, size))
		bench_fail("allocate memory", strerror(ENOMEM));
	return memset(memory, 0, size);
}

static size_t *shuffled(size_t count)
{
	size_t *order = allocate(count * sizeof(*order));

	for (size_t i = 0; i < count; i++) {
		const size_t other = random() % (i + 1);

		order[i] = order[other];
		order[other] = i;
	}
	return order;
}

/* What both ends of the block at this place hold. */
static uint64_t stamp(size_t layer, size_t offset)
{
	return offset * LAYERS + layer + 1;
}

static void stamp_layer(char *memory, size_t size, size_t layer)
{
	for (size_t at = 0; at < size; at += BLOCK_SIZE) {
		*(uint64_t *)(memory + at) = stamp(layer, at);
		((uint64_t *)(memory + at + BLOCK_SIZE))[-1] = stamp(layer, at);
	}
}

static void make_cache(struct bench *bench, size_t per_layer)
{
	const struct shim_mem_opts opts = { .struct_size = sizeof(opts),
					    .flags = SHIM_MEM_PEER_VISIBLE };
	const size_t count = per_layer * LAYERS, size = per_layer * BLOCK_SIZE;
	size_t *from = shuffled(count), *to = shuffled(count);
	struct cache *cache = &bench->cache;

	*cache = (struct cache){
		.layers = allocate(count * BLOCK_SIZE),
		.layer_size = size,
		.target = allocate(bench->pair.is_parent ? count * BLOCK_SIZE :
							   1),
		.blocks = allocate(count * sizeof(*cache->blocks)),
		.count = count,
	};
	for (size_t i = 0; bench->pair.is_parent && i < count; i++)
		cache->blocks[i] =
			(struct block){ cache->target + to[i] * BLOCK_SIZE,
					from[i] / per_layer,
					from[i] % per_layer * BLOCK_SIZE };
	for (size_t i = 0; i < LAYERS; i++) {
		stamp_layer(cache->layers + i * size, size, i);
		if (bench->pair.is_parent)
			continue;
		must(shim_mem_alloc(bench->pair.ctx, size, &opts,
				    (void **)&bench->visible[i]),
		     "allocate a layer");
		memcpy(bench->visible[i], cache->layers + i * size, size);
	}
	bench->segments = allocate(count * PARTS * sizeof(*bench->segments));
	free(from);
	free(to);
}

static void open_regions(struct bench *bench)
{
	const struct cache *cache = &bench->cache;

	for (size_t i = 0; i <= WHOLE; i++) {
		char *start = i < LAYERS ?
				      bench->visible[i] :
				      cache->layers +
					      i % LAYERS * cache->layer_size;

		must(shim_region_open(bench->ep, start,
				      cache->layer_size *
					      (i == WHOLE ? LAYERS : 1),
				      NULL, &bench->regions[i]),
		     "open a region");
		bench->keys[i] = shim_region_key(bench->regions[i]);
	}
}

static void connect_on(struct bench *bench, enum shim_path path)
{
	struct pair *pair = &bench->pair;
	const struct shim_endpoint_opts opts = {
		.struct_size = sizeof(opts),
		.flags = pair->is_parent ? 0 : SHIM_ENDPOINT_AUTO_PROGRESS,
		.paths = path,
	};
	struct shim_address address;

	must(shim_endpoint_open(pair->ctx, &opts, &bench->ep),
	     "open an endpoint");
	if (!pair->is_parent)
		open_regions(bench);
	address = *shim_endpoint_address(bench->ep);
	pair_agree(pair, false, &address, sizeof(address));
	pair_agree(pair, false, bench->keys, sizeof(bench->keys));
	if (pair->is_parent)
		must(shim_peer_add(bench->ep, &address, &bench->owner),
		     "add the owner");
}

static void disconnect(struct bench *bench)
{
	for (size_t i = 0; i <= WHOLE; i++)
		must(shim_region_close(bench->regions[i]), "close a region");
	must(shim_endpoint_close(bench->ep), "close an endpoint");
}

static size_t heap_in_use(void)
{
	const struct mallinfo2 info = mallinfo2();

	return info.uordblks + info.hblkhd;
}

static double read_segments(struct bench *bench, size_t count)
{
	const struct shim_msg msg = { .struct_size = sizeof(msg),
				      .peer = bench->owner };
	const size_t heap = heap_in_use();
	const double start = seconds_now();
	struct shim_completion done;

	must(shim_read_list(bench->ep, &msg, bench->segments, count),
	     "read a list");
	bench->posting = seconds_now() - start;
	bench->memory = heap_in_use() - heap;
	must(shim_wait(bench->ep, &done, 1, -1), "wait");
	if (done.error)
		bench_fail("read a list", strerror(done.error));
	return seconds_now() - start;
}

/* Reads all blocks, each in @parts segments far apart in the list. */
static double read_blocks(struct bench *bench, const uint64_t *keys,
			  size_t parts)
{
	const size_t count = bench->cache.count;
	const size_t len = BLOCK_SIZE / parts;

	for (size_t i = 0; i < count * parts; i++) {
		const struct block *block = &bench->cache.blocks[i % count];
		const size_t skip = i / count * len;

		bench->segments[i] =
			(struct shim_rma_segment){ block->to + skip,
						   keys[block->layer],
						   block->offset + skip, len };
	}
	return read_segments(bench, count * parts);
}

static double read_whole(struct bench *bench)
{
	*bench->segments =
		(struct shim_rma_segment){ bench->cache.target,
					   bench->keys[WHOLE], 0,
					   bench->cache.count * BLOCK_SIZE };
	return read_segments(bench, 1);
}

static double copy_blocks(const struct cache *cache)
{
	const double start = seconds_now();

	for (size_t i = 0; i < cache->count; i++) {
		const struct block *block = &cache->blocks[i];

		memcpy(block->to,
		       cache->layers + block->layer * cache->layer_size +
			       block->offset,
		       BLOCK_SIZE);
	}
	return seconds_now() - start;
}

/* Checks that every block has come, and spoils it for the next contender. */
static double checked(const struct cache *cache, double seconds)
{
	for (size_t i = 0; i < cache->count; i++) {
		const struct block *block = &cache->blocks[i];
		uint64_t *first = (uint64_t *)block->to;
		uint64_t *last = (uint64_t *)(block->to + BLOCK_SIZE) - 1;

		if (*first != stamp(block->layer, block->offset) ||
		    *last != *first)
			bench_fail("trust the time", "a block is wrong");
		*first = 0;
		*last = 0;
	}
	return seconds;
}

static void run_round(struct bench *bench, struct ucx *ucx, unsigned int round)
{
	const struct cache *cache = &bench->cache;
	const uint64_t *ordinary = bench->keys + LAYERS;
	double took[CONTENDERS];
	char token = 0;

	took[UCX] = ucx_read(ucx);
	if (bench->pair.is_parent) {
		checked(cache, took[UCX]);
		took[MEMCPY] = checked(cache, copy_blocks(cache));
		took[VISIBLE] = checked(cache,
					read_blocks(bench, bench->keys, 1));
		took[ORDINARY] = checked(cache,
					 read_blocks(bench, ordinary, 1));
		took[POSTING] = bench->posting;
		took[ONE_READ] = read_whole(bench);
		took[MANY_PARTS] = checked(cache,
					   read_blocks(bench, ordinary, PARTS));
		bench->bytes_each = bench->memory / (cache->count * PARTS);
		/* The start of the same list is spread over as much memory. */
		took[FEW_PARTS] = read_segments(bench,
						cache->count * PARTS / 10);
		for (int i = 0; i < CONTENDERS; i++)
			bench->seconds[i][round] = took[i];
	}
	pair_agree(&bench->pair, true, &token, 1);
}

/* The median time of @of, or of its ratio to that of @to in the same round. */
static double typical(const struct bench *bench, enum contender of,
		      const enum contender *to)
{
	return median_ratio(bench->seconds[of], to ? bench->seconds[*to] : NULL,
			    bench->rounds);
}

static void print_speed(const struct bench *bench, const char *title,
			enum contender ours, const char *baseline,
			enum contender theirs, double target)
{
	const double gigabytes = (double)(bench->cache.count * BLOCK_SIZE) /
				 1e9;

	printf("  %-16s %6.2f GB/s  %5.2f times %-13s at %5.2f GB/s; target %g\n",
	       title, gigabytes / typical(bench, ours, NULL),
	       typical(bench, theirs, &ours), baseline,
	       gigabytes / typical(bench, theirs, NULL), target);
}

static void print_results(const struct bench *bench, enum shim_path path)
{
	const size_t count = bench->cache.count;

	printf("%s: %zu shuffled blocks of 8 KiB, medians of %u rounds, UCX %s\n",
	       shim_path_name(path), count, bench->rounds, ucx_version());
	if (path == SHIM_PATH_SHM) {
		print_speed(bench, "peer-visible", VISIBLE, "memcpy()", MEMCPY,
			    0.9);
		print_speed(bench, "ordinary memory", ORDINARY, "memcpy()",
			    MEMCPY, 0.7);
	} else {
		print_speed(bench, "ordinary memory", ORDINARY, "one long read",
			    ONE_READ, 0.85);
	}
	print_speed(bench, "ordinary memory", ORDINARY, "UCX", UCX, 1.5);
	printf("  posting takes %.1f ns a segment; target 20\n",
	       typical(bench, POSTING, NULL) * 1e9 / (double)count);
	printf("  %zu short segments take %.1f times as long as a tenth, and %zu bytes each; targets 12 and 64\n",
	       count * PARTS,
	       typical(bench, MANY_PARTS, &(enum contender){ FEW_PARTS }),
	       bench->bytes_each);
}

static void measure(struct bench *bench, enum shim_path path)
{
	struct ucx *ucx = ucx_open(&bench->pair, &bench->cache, path);

	connect_on(bench, path);
	/* The first round connects and maps, and the next takes its place. */
	run_round(bench, ucx, 0);
	for (unsigned int round = 0; round < bench->rounds; round++)
		run_round(bench, ucx, round);
	if (bench->pair.is_parent)
		print_results(bench, path);
	disconnect(bench);
	ucx_close(ucx);
}

static size_t argument(const char *text, size_t usual, size_t least,
		       size_t most)
{
	char *end = "";
	const size_t value = text ? strtoul(text, &end, 10) : usual;

	if (*end || value < least || value > most) {
		fprintf(stderr,
			"bench-lists: \"%s\" is not a number from %zu to %zu\n",
			text, least, most);
		exit(2);
	}
	return value;
}

int main(int argc, char **argv)
{
	static struct bench bench;
	const size_t blocks = argument(argc > 2 ? argv[2] : NULL, 60000, LAYERS,
				       SHIM_LIST_MAX / PARTS);

	bench.rounds = argument(argv[1], 9, 1, ROUNDS_MAX);
	pair_start(&bench.pair);
	make_cache(&bench, blocks / LAYERS);
	measure(&bench, SHIM_PATH_SHM);
	measure(&bench, SHIM_PATH_TCP);
	for (size_t i = 0; i < LAYERS; i++)
		must(shim_mem_free(bench.pair.ctx, bench.visible[i]),
		     "free a layer");
	pair_finish(&bench.pair);
	return 0;
}
