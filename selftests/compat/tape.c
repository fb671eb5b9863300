// SPDX-License-Identifier: GPL-2.0
/*
 * The file is the invitation, and then each turn: a word for its kind, and its
 * bytes in hex. "00*N" stands for N zeros.
 */
#include "compat/tape.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "common/process.h"

#define GROUP 8
#define GROUPS_PER_LINE 4

static const char *const kind_names[] = { "caller", "listener", "memfd",
					  "pipe",   "socket",	"sent",
					  "took",   "segment",	"knock",
					  "note",   "joined",	"wrote" };

void turn_extend(struct turn *turn, const void *bytes, size_t len)
{
	turn->bytes = realloc(turn->bytes, turn->len + len + 1);
	MUST(turn->bytes);
	if (bytes)
		memcpy(turn->bytes + turn->len, bytes, len);
	else
		memset(turn->bytes + turn->len, 0, len);
	turn->len += len;
}

struct turn *tape_add(struct tape *tape, enum turn_kind kind, const void *bytes,
		      size_t len)
{
	struct turn *turn = &tape->turns[tape->count];

	MUST(tape->count++ < ARRAY_SIZE(tape->turns));
	*turn = (struct turn){ .kind = kind };
	turn_extend(turn, bytes, len);
	return turn;
}

void tape_free(struct tape *tape)
{
	while (tape->count)
		free(tape->turns[--tape->count].bytes);
}

static void load_word(struct tape *tape, const char *word)
{
	struct turn *turn;

	for (size_t kind = 0; kind < ARRAY_SIZE(kind_names); kind++) {
		if (strcmp(word, kind_names[kind]) == 0) {
			tape_add(tape, kind, NULL, 0);
			return;
		}
	}
	MUST(tape->count);
	turn = &tape->turns[tape->count - 1];
	if (!strncmp(word, "00*", 3)) {
		turn_extend(turn, NULL, strtoul(word + 3, NULL, 10));
		return;
	}
	for (; *word; word += 2) {
		const char digits[] = { word[0], word[1], '\0' };
		char *end;
		const uint8_t byte = strtoul(digits, &end, 16);

		MUST(end == digits + 2);
		turn_extend(turn, &byte, 1);
	}
}

void tape_load(struct tape *tape, const char *path)
{
	FILE *file = fopen(path, "re");
	char word[32];

	tape->count = 0;
	MUST(file && fgets(tape->invitation, sizeof(tape->invitation), file));
	tape->invitation[strcspn(tape->invitation, "\n")] = '\0';
	while (fscanf(file, "%31s", word) == 1)
		load_word(tape, word);
	fclose(file);
}

/* Returns how many bytes it has taken. */
static size_t save_group(FILE *file, const uint8_t *bytes, size_t len)
{
	size_t zeros = 0;

	while (zeros < len && !bytes[zeros])
		zeros++;
	zeros -= zeros % GROUP;
	if (zeros > GROUP) {
		fprintf(file, "00*%zu", zeros);
		return zeros;
	}
	len = min_u64(len, GROUP);
	for (size_t i = 0; i < len; i++)
		fprintf(file, "%02x", bytes[i]);
	return len;
}

void tape_save(const struct tape *tape, const char *path)
{
	FILE *file = fopen(path, "we");

	MUST(file);
	fprintf(file, "%s\n", tape->invitation);
	for (size_t i = 0; i < tape->count; i++) {
		const struct turn *turn = &tape->turns[i];

		fputs(kind_names[turn->kind], file);
		for (size_t at = 0, groups = 0; at < turn->len; groups++) {
			fputs(groups % GROUPS_PER_LINE ? " " : "\n\t", file);
			at += save_group(file, turn->bytes + at,
					 turn->len - at);
		}
		fputc('\n', file);
	}
	MUST(!fclose(file));
}
