// SPDX-License-Identifier: GPL-2.0
/* Buffers of every kind, and the patterns in them. */
#include <inttypes.h>
#include <stdlib.h>

#include "faults/chaos/worker.h"

#define GUARD_SEED 0xdead
/* One use in this many gets a new buffer, maybe at the old one's address. */
#define USES_PER_BUFFER 24

static const struct {
	enum shim_mem_kind kind;
	uint32_t flags;
} memories[] = {
	{ SHIM_MEM_HOST, 0 },
	{ SHIM_MEM_HOST, SHIM_MEM_PEER_VISIBLE },
	{ SHIM_MEM_HOST, SHIM_MEM_PEER_VISIBLE },
	{ SHIM_MEM_DMABUF, 0 },
	{ SHIM_MEM_DMABUF, SHIM_MEM_PEER_VISIBLE },
	{ SHIM_MEM_CUDA, 0 },
	{ SHIM_MEM_CUDA, SHIM_MEM_PEER_VISIBLE },
	{ SHIM_MEM_CUDA, SHIM_MEM_PEER_VISIBLE | SHIM_MEM_VMM },
	{ SHIM_MEM_ZE, 0 },
	{ SHIM_MEM_ZE, SHIM_MEM_PEER_VISIBLE },
	{ SHIM_MEM_ROCR, 0 },
	{ SHIM_MEM_ROCR, SHIM_MEM_PEER_VISIBLE },
};

static uint64_t scratch[BUFFER_MAX / sizeof(uint64_t) + 1];

static uint64_t pattern_word(uint64_t key, size_t index)
{
	return key + index * UINT64_C(0x9e3779b97f4a7c15);
}

static void check_scratch(size_t len, uint64_t seed, const char *what)
{
	const size_t words = len / sizeof(*scratch);
	const uint64_t key = scramble(seed);
	const uint64_t last = pattern_word(key, words);
	size_t i = 0;

	while (i < words && scratch[i] == pattern_word(key, i))
		i++;
	CHECK(i == words && !memcmp(&scratch[i], &last, len % sizeof(last)),
	      "%s is wrong from byte %zu of %zu (pattern %#" PRIx64 ")", what,
	      i * sizeof(last), len, seed);
}

static bool try_make(struct buffer *buffer, size_t size, size_t memory)
{
	const struct shim_mem_opts opts = { .struct_size = sizeof(opts),
					    .kind = memories[memory].kind,
					    .flags = memories[memory].flags };

	if (!(me.board->kinds & 1u << opts.kind))
		return false;
	*buffer = (struct buffer){ .size = size, .kind = opts.kind };
	MUST(!shim_mem_alloc(me.ctx, size, &opts, (void **)&buffer->ptr));
	return true;
}

void buffers_warm_up(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(memories); i++) {
		struct buffer buffer;

		if (!try_make(&buffer, 1, i))
			continue;
		buffer_take_back(&buffer, 1);
		buffer_free(&buffer);
	}
}

static void check_guard(struct buffer *buffer)
{
	if (!buffer->guarded)
		return;
	MUST(!shim_mem_copy(me.ctx, scratch, buffer->ptr, buffer->guarded));
	check_scratch(buffer->guarded, GUARD_SEED,
		      "a buffer that was handed back");
	buffer->guarded = 0;
}

void buffer_free(struct buffer *buffer)
{
	check_guard(buffer);
	if (buffer->kind == SHIM_MEM_AUTO)
		free(buffer->ptr);
	else
		MUST(!shim_mem_free(me.ctx, buffer->ptr));
	*buffer = (struct buffer){};
}

void buffer_prepare(struct buffer *buffer, size_t size)
{
	check_guard(buffer);
	if (buffer->ptr && buffer->size >= size && roll(USES_PER_BUFFER))
		return;
	buffer_free(buffer);
	size = size ?: 1;
	if (roll(4) && try_make(buffer, size, roll(ARRAY_SIZE(memories))))
		return;
	*buffer = (struct buffer){ .ptr = malloc(size), .size = size };
	MUST(buffer->ptr);
}

void buffer_make_exportable(struct buffer *buffer, size_t size)
{
	for (;;) {
		struct shim_mem_info info = { .struct_size = sizeof(info) };

		if (!try_make(buffer, size, roll(ARRAY_SIZE(memories))))
			continue;
		MUST(!shim_mem_query(me.ctx, buffer->ptr, &info));
		if (!(info.flags & SHIM_MEM_LEGACY_IPC))
			return;
		buffer_free(buffer);
	}
}

void buffer_fill(struct buffer *buffer, size_t len, uint64_t seed)
{
	const uint64_t key = scramble(seed);

	for (size_t i = 0; i <= len / sizeof(*scratch); i++)
		scratch[i] = pattern_word(key, i);
	MUST(!shim_mem_copy(me.ctx, buffer->ptr, scratch, len));
}

void buffer_check(const struct buffer *buffer, size_t len, uint64_t seed)
{
	MUST(!shim_mem_copy(me.ctx, scratch, buffer->ptr, len));
	check_scratch(len, seed, "a payload");
	count(TOTAL_BYTES, len);
	count(TOTAL_KINDS + (buffer->kind ?: SHIM_MEM_HOST), 1);
}

void buffer_take_back(struct buffer *buffer, size_t len)
{
	buffer_fill(buffer, len, GUARD_SEED);
	buffer->guarded = len;
}

void import_check_bytes(struct shim_import *imp, size_t len, uint64_t seed)
{
	MUST(!shim_import_read(imp, 0, scratch, len));
	check_scratch(len, seed, "an import");
	count(TOTAL_BYTES, len);
}
