// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: bench-gpu [cuda|ze|rocr|host [LARGEST_MIB]]
 *
 * Times transfers between two processes on the first GPU, in turn with the
 * driver's own copy and with UCX. Each ends before the next begins. The kind
 * "host" only tries out this program.
 */
#include "gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../../tools/bench/timing.h"
#include "hmem/bare.h"

#define ROUNDS 5
#define REPEATS_MAX 40
#define BLOCK (8 * KIB)
#define BLOCKS_MAX 10000
#define TARGET_SIZE (64 * MIB)
#define SECONDS_MAX 115

enum way {
	DRIVER,
	PRIVATE,
	VISIBLE,
	UCX,
	WAYS
};

/* A message of @len bytes, or a list of that many in all. */
struct row {
	size_t len;
	bool list;
	double seconds[WAYS][ROUNDS];
	/* What carried most of the bytes. */
	enum shim_protocol protocols[WAYS];
};

static struct pair pair;
static const struct bare_ops *bare;
static struct ucx *ucx;
static size_t largest = 256 * MIB;
/* The parent's target, or the child's private source; and its second buffer. */
static char *buffer, *second;
static struct shim_region *regions[WAYS];
static uint64_t keys[WAYS];
static struct shim_rma_segment segments[BLOCKS_MAX];

static void nothing(void)
{
}

static void host_copy(void *dst, const void *src, size_t len)
{
	memcpy(dst, src, len);
}

static const struct bare_ops host_ops = { .open = nothing,
					  .close = nothing,
					  .alloc = malloc,
					  .free = free,
					  .copy = host_copy };

static void copy(void *dst, const void *src, size_t len)
{
	must(shim_mem_copy(pair.ctx, dst, src, len), "copy");
}

/* Each word holds its offset, plus one. */
static void stamp(char *memory)
{
	uint64_t *words = (uint64_t *)pair.private;

	for (size_t at = 0; at < largest; at += MIB) {
		for (size_t i = 0; i < MIB / sizeof(*words); i++)
			words[i] = at + i * sizeof(*words) + 1;
		copy(memory + at, words, MIB);
	}
}

/* Checks that the word at @at came from @offset, and spoils it for the next way. */
static void check_word(char *at, uint64_t offset)
{
	uint64_t word;

	copy(&word, at, sizeof(word));
	if (word != offset + 1)
		bench_fail("trust the time", "a byte is wrong");
	copy(at, &(uint64_t){ 0 }, sizeof(word));
}

static void check(const struct row *row, enum way way)
{
	const size_t last = row->len - sizeof(uint64_t);

	if (!row->list || way == DRIVER)
		check_word(buffer + last, last);
	else
		for (size_t i = 0; i < row->len / BLOCK; i += 97)
			check_word(segments[i].buf, segments[i].offset);
}

/* The blocks lie in different orders at the two ends, and none has a neighbour. */
static void make_list(size_t count, uint64_t key)
{
	for (size_t i = 0; i < count; i++)
		segments[i] = (struct shim_rma_segment){
			buffer + i * 4099 % count * BLOCK, key,
			i * 7919 % count * BLOCK, BLOCK
		};
}

static void await(void)
{
	struct shim_completion done;

	while (!must(shim_poll(pair.ep, &done, 1), "poll"))
		;
	if (done.error)
		bench_fail("move the bytes", strerror(done.error));
}

static void shim_list(size_t count)
{
	const struct shim_msg msg = { .struct_size = sizeof(msg),
				      .peer = pair.peer };
	struct shim_completion none;
	static uint64_t lists;

	lists++;
	if (pair.is_parent) {
		must(shim_read_list(pair.ep, &msg, segments, count), "read");
		await();
		pair.lines->value = lists;
	}
	while (pair.lines->value < lists)
		must(shim_poll(pair.ep, &none, 1), "poll");
}

static void shim_message(enum way way, size_t len)
{
	if (pair.is_parent)
		must(shim_recv(pair.ep, pair.peer, buffer, len, NULL),
		     "receive");
	else
		must(shim_send(pair.ep, pair.peer,
			       way == VISIBLE ? second : buffer, len, NULL),
		     "send");
	await();
}

static void move(const struct row *row, enum way way)
{
	if (way == DRIVER && pair.is_parent)
		bare->copy(buffer, second, row->len);
	else if (way == UCX && row->list)
		ucx_list(ucx, segments, row->len / BLOCK);
	else if (way == UCX)
		ucx_message(ucx, row->len);
	else if (way != DRIVER && row->list)
		shim_list(row->len / BLOCK);
	else if (way != DRIVER)
		shim_message(way, row->len);
}

/* Waits for the other process, which may need this one's progress to get here. */
static void meet(void)
{
	_Atomic uint64_t *arrivals = &pair.lines[2].value;
	struct shim_completion none;
	static uint64_t meetings;

	meetings++;
	for (++*arrivals; *arrivals < 2 * meetings;) {
		must(shim_poll(pair.ep, &none, 1), "poll");
		if (ucx)
			ucx_progress(ucx);
	}
}

static struct shim_peer_info peer_now(void)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };

	must(shim_peer_query(pair.ep, pair.peer, &info), "ask about the peer");
	return info;
}

static enum shim_protocol most_used(const struct shim_peer_info *before)
{
	const struct shim_peer_info now = peer_now();
	int most = 0;

	for (int i = 1; i < SHIM_PROTOCOLS_MAX; i++)
		if (now.received[i] - before->received[i] >
		    now.received[most] - before->received[most])
			most = i;
	return most;
}

/* The first transfer is not timed, since it may connect, map or allocate. */
static void time_way(struct row *row, enum way way, int round)
{
	size_t repeats = row->list ? 1 : 2 * largest / row->len;
	struct shim_peer_info before;
	double start;

	repeats = repeats < REPEATS_MAX ? repeats : REPEATS_MAX;
	if (row->list)
		make_list(row->len / BLOCK, keys[way]);
	move(row, way);
	before = peer_now();
	meet();
	start = seconds_now();
	for (size_t i = 0; i < repeats; i++)
		move(row, way);
	row->seconds[way][round] = (seconds_now() - start) / (double)repeats;
	row->protocols[way] = most_used(&before);
	if (pair.is_parent)
		check(row, way);
	meet();
}

static void print_row(const struct row *row)
{
	if (row->list)
		printf("%6zu x 8 KiB", row->len / BLOCK);
	else if (row->len >= MIB)
		printf("%10zu MiB", row->len / MIB);
	else if (row->len >= KIB)
		printf("%10zu KiB", row->len / KIB);
	else
		printf("%12zu B", row->len);
	for (enum way way = 0; way < (ucx ? WAYS : UCX); way++) {
		const double seconds = median_ratio(row->seconds[way], NULL,
						    ROUNDS);

		printf(" %9.1f %7.1f", seconds * 1e6,
		       (double)row->len / seconds / 1e9);
	}
	printf("  %s, %s\n", shim_protocol_name(row->protocols[PRIVATE]),
	       shim_protocol_name(row->protocols[VISIBLE]));
}

static struct row measure(size_t len, bool list)
{
	struct row row = { .len = len, .list = list };

	for (int round = 0; round < ROUNDS; round++)
		for (enum way way = 0; way < (ucx ? WAYS : UCX); way++)
			time_way(&row, way, round);
	if (pair.is_parent)
		print_row(&row);
	return row;
}

static void print_target(const struct row *row, enum way way, const char *what,
			 double target)
{
	const double ratio = median_ratio(row->seconds[DRIVER],
					  row->seconds[way], ROUNDS);

	printf("%zu MiB from %s, by %s: %.2f of the driver's copy; target %g at %zu MiB\n",
	       row->len / MIB, what, shim_protocol_name(row->protocols[way]),
	       ratio, target, TARGET_SIZE / MIB);
}

static void measure_all(void)
{
	static const size_t sizes[] = { 8,	  4 * KIB,     64 * KIB, MIB,
					16 * MIB, TARGET_SIZE, 256 * MIB };
	const size_t blocks = largest / BLOCK;
	struct row judged = {};

	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
		if (sizes[i] <= largest && sizes[i] <= TARGET_SIZE)
			judged = measure(sizes[i], false);
		else if (sizes[i] <= largest)
			measure(sizes[i], false);
	}
	measure((blocks < BLOCKS_MAX ? blocks : BLOCKS_MAX) * BLOCK, true);
	if (!pair.is_parent)
		return;
	puts("For the list, the driver copies as many bytes in one piece.");
	print_target(&judged, PRIVATE, "private memory", 0.45);
	print_target(&judged, VISIBLE, "peer-visible memory", 0.9);
	if (*peer_now().reason)
		printf("libshim says: %s\n", peer_now().reason);
}

/* Gives the first kind that has a device, among those that @name allows. */
static enum shim_mem_kind find_gpu(const char *name, struct shim_support *about)
{
	for (enum shim_mem_kind kind = SHIM_MEM_HOST; kind <= SHIM_MEM_ROCR;
	     kind++) {
		bare = kind == SHIM_MEM_HOST ? &host_ops : bare_ops(kind);
		if (name ? strcmp(name, shim_mem_kind_name(kind)) != 0 :
			   kind < SHIM_MEM_CUDA)
			continue;
		must(shim_mem_kind_support(pair.ctx, kind, about),
		     "find a GPU");
		if (bare && !about->error)
			return kind;
	}
	bench_fail("find a GPU",
		   "there is none of that kind; see 'shimctl info'");
}

static void open_buffers(enum shim_mem_kind kind)
{
	/* CUDA's other memory cannot be read without its owner. */
	const struct shim_mem_opts opts = {
		.struct_size = sizeof(opts),
		.flags = SHIM_MEM_PEER_VISIBLE |
			 (kind == SHIM_MEM_CUDA ? SHIM_MEM_VMM : 0),
		.kind = kind,
	};

	buffer = bare->alloc(largest);
	must(shim_mem_alloc(pair.ctx, largest, &opts, (void **)&second),
	     "allocate");
	stamp(second);
	if (!pair.is_parent)
		stamp(buffer);
	for (enum way way = PRIVATE; way <= VISIBLE && !pair.is_parent; way++) {
		must(shim_region_open(pair.ep, way == VISIBLE ? second : buffer,
				      largest, NULL, &regions[way]),
		     "open a region");
		keys[way] = shim_region_key(regions[way]);
	}
	pair_agree(&pair, false, keys, sizeof(keys));
}

int main(int argc, char **argv)
{
	struct shim_support about = { .struct_size = sizeof(about) };
	enum shim_mem_kind kind;

	largest = argc > 2 ? strtoul(argv[2], NULL, 10) * MIB : largest;
	if (argc > 3 || !largest || largest > 256 * MIB) {
		fputs("Usage: bench-gpu [cuda|ze|rocr|host [LARGEST_MIB, up to 256]]\n",
		      stderr);
		return 2;
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	pair_start(&pair);
	alarm(SECONDS_MAX);
	kind = find_gpu(argv[1], &about);
	bare->open();
	open_buffers(kind);
	ucx = ucx_open ? ucx_open(&pair, kind, buffer, largest) : NULL;

	if (pair.is_parent) {
		printf("%s: %s; medians of %d rounds, in us and GB/s\n",
		       shim_mem_kind_name(kind), about.detail, ROUNDS);
		if (!ucx)
			puts("UCX is not installed, or was built without this kind of memory.");
		printf("%14s %17s %17s %17s%s  protocols\n", "",
		       "driver's copy", "private memory", "peer-visible",
		       ucx ? "               UCX" : "");
	}
	measure_all();

	if (ucx)
		ucx_close(ucx);
	for (enum way way = PRIVATE; way <= VISIBLE; way++)
		must(shim_region_close(regions[way]), "close a region");
	/* UCX's imports do not keep the memory alive. */
	pair_agree(&pair, true, &(char){ 0 }, 1);
	must(shim_mem_free(pair.ctx, second), "free a buffer");
	bare->free(buffer);
	bare->close();
	pair_finish(&pair);
	return 0;
}
