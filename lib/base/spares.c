// SPDX-License-Identifier: MIT
#include "base/spares.h"

#include <malloc.h>
#include <stdlib.h>

#include "base/pool.h"

#define BYTES_KEPT (4 * MIB)
#define IDLE_TRIMS 3

struct spare {
	struct spare *next;
};

/* NULL for a size that is not kept. */
static struct spare **class_of(struct spares *spares, size_t size)
{
	if (POOL_BYPASS || size < sizeof(struct spare) || size > BYTES_KEPT)
		return NULL;
	return &spares->classes[32 - __builtin_clz(size - 1)];
}

static void *pop(struct spares *spares, struct spare **class)
{
	struct spare *spare = *class;

	*class = spare->next;
	spares->bytes -= malloc_usable_size(spare);
	return spare;
}

/* Dropping one that is too small lets a class settle at its largest size. */
void *spare_get(struct spares *spares, size_t size)
{
	struct spare **class = spares->bytes ? class_of(spares, size) : NULL;

	if (class && *class) {
		void *block = pop(spares, class);

		if (malloc_usable_size(block) >= size)
			return block;
		free(block);
	}
	return malloc(size);
}

void spare_put(struct spares *spares, void *block, size_t size)
{
	struct spare **class = class_of(spares, size);
	struct spare *spare = block;

	spares->idle = 0;
	if (!class || spares->bytes >= BYTES_KEPT) {
		free(block);
		return;
	}
	spare->next = *class;
	*class = spare;
	spares->bytes += malloc_usable_size(block);
}

void spares_trim(struct spares *spares)
{
	if (++spares->idle >= IDLE_TRIMS)
		spares_clear(spares);
}

void spares_clear(struct spares *spares)
{
	for (size_t i = 0; i < SPARE_CLASSES; i++)
		while (spares->classes[i])
			free(pop(spares, &spares->classes[i]));
}
