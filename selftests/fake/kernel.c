// SPDX-License-Identifier: GPL-2.0
/* The program's kernels, which run until a test releases them. */
#include <string.h>

#include "fake/device.h"

struct launch {
	struct list node;
	/* A gate has no kernel, and waits for @word to reach @value. */
	struct fake_kernel *kernel;
	const _Atomic uint64_t *word;
	uint64_t value;
	const void *stream;
	uint64_t number;
};

static struct list launches = { &launches, &launches };
static uint64_t last_number;

static char *bytes_at(const void *address)
{
	const struct block *block = block_find(address);

	if (!block || !block->memory)
		return (char *)address;
	return block->memory->bytes + block->offset +
	       ((const char *)address - block->base);
}

static void run(struct fake_kernel *kernel)
{
	if (kernel->len)
		memcpy(bytes_at(kernel->dst), bytes_at(kernel->src),
		       kernel->len);
	kernel->ended = true;
}

uint64_t kernel_queue(const void *stream, struct fake_kernel *kernel)
{
	struct launch *launch = malloc(sizeof(*launch));

	if (!launch)
		abort();
	*launch = (struct launch){ .kernel = kernel,
				   .stream = stream,
				   .number = ++last_number };
	list_add_tail(&launch->node, &launches);
	return last_number;
}

void gate_queue(const void *stream, const _Atomic uint64_t *word,
		uint64_t value)
{
	struct launch *gate;

	kernel_queue(stream, NULL);
	gate = container_of(launches.prev, struct launch, node);
	gate->word = word;
	gate->value = value;
}

static const struct launch *gate_at(const _Atomic uint64_t *word)
{
	list_for_each(node, &launches) {
		const struct launch *gate = container_of(node, struct launch,
							 node);

		if (gate->word == word)
			return gate;
	}
	return NULL;
}

bool gate_is_passed(const _Atomic uint64_t *word)
{
	const struct launch *gate;

	while ((gate = gate_at(word)))
		if (!kernels_run(gate->stream, gate->number))
			return false;
	return true;
}

uint64_t kernels_queued(void)
{
	return last_number;
}

bool kernels_run(const void *stream, uint64_t last)
{
	list_for_each_safe(node, &launches) {
		struct launch *launch = container_of(node, struct launch, node);
		struct fake_kernel *kernel = launch->kernel;

		if (launch->stream != stream || launch->number > last)
			continue;
		if (kernel ? !kernel->released : *launch->word < launch->value)
			return false;
		if (kernel)
			run(kernel);
		list_del(node);
		free(launch);
	}
	return true;
}

static const void *kernel_stream(const struct fake_kernel *kernel)
{
	list_for_each(node, &launches) {
		struct launch *launch = container_of(node, struct launch, node);

		if (launch->kernel == kernel)
			return launch->stream;
	}
	return NULL;
}

void kernel_release(struct fake_kernel *kernel)
{
	const void *stream;

	/* A thread that waits for it holds the driver's lock. */
	kernel->released = true;
	driver_lock();
	stream = kernel_stream(kernel);
	if (stream)
		stream_run(stream);
	driver_unlock();
}

void kernel_launch(void *stream, struct fake_kernel *kernel)
{
	driver_lock();
	if (!stream_launch(stream, kernel))
		violation_in(__func__, "a bad stream");
	driver_unlock();
}
