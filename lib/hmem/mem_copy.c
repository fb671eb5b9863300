// SPDX-License-Identifier: MIT
/* The public copies: wait for fences, copy, and end the CPU access. */
#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "hmem/copy_list.h"
#include "hmem/ops.h"

#define SPIN_NS (50 * NS_PER_US)
#define YIELD_NS (5 * NS_PER_MS)
#define NAP_NS (50 * NS_PER_US)

struct shim_copy {
	struct shim_context *ctx;
	struct hmem_span dst;
	struct hmem_span src;
	/* NULL until CPU access to both buffers has begun. */
	struct hmem_copy *running;
};

static int prepare(struct shim_copy *copy, struct shim_context *ctx, void *dst,
		   const void *src, size_t len, bool blocking)
{
	uintptr_t to = (uintptr_t)dst, from = (uintptr_t)src;
	int err;

	copy->ctx = ctx;
	copy->running = NULL;
	err = hmem_span_of(ctx, dst, len, &copy->dst) ?:
		      hmem_span_of(ctx, src, len, &copy->src);
	if (err)
		return err;
	if ((to - from < len || from - to < len) &&
	    (!blocking || hmem_is_vendor(copy->dst.info.kind)))
		return fail(EINVAL, "the two ranges of the copy overlap");
	return 0;
}

static void end_access(struct shim_copy *copy)
{
	hmem_end_access(copy->ctx, &copy->dst.info, SHIM_ACCESS_WRITE);
	hmem_end_access(copy->ctx, &copy->src.info, SHIM_ACCESS_READ);
}

static int launch(struct shim_copy *copy, uint64_t deadline)
{
	struct shim_context *ctx = copy->ctx;
	int err;

	err = hmem_begin_access(ctx->hmem, &copy->src.info, SHIM_ACCESS_READ,
				deadline);
	if (err)
		return err;
	err = hmem_begin_access(ctx->hmem, &copy->dst.info, SHIM_ACCESS_WRITE,
				deadline);
	if (err) {
		hmem_end_access(ctx, &copy->src.info, SHIM_ACCESS_READ);
		return err;
	}
	err = hmem_copy_start(ctx, (void *)copy->dst.ptr, &copy->dst.info,
			      copy->src.ptr, &copy->src.info, copy->src.len,
			      &copy->running);
	if (err)
		end_access(copy);
	return err;
}

/*
 * Drivers' events have no descriptor to sleep on. *@start begins as 0. Returns
 * false at the deadline.
 */
static bool pause_between_polls(uint64_t *start, uint64_t deadline)
{
	const struct timespec nap = { .tv_nsec = NAP_NS };
	const uint64_t now = clock_ns();

	*start = *start ?: now;
	if (now >= deadline)
		return false;
	if (now - *start > YIELD_NS)
		nanosleep(&nap, NULL);
	else if (now - *start > SPIN_NS)
		sched_yield();
	return true;
}

int hmem_copy_wait(struct hmem_copy *copy, uint64_t deadline)
{
	uint64_t start = 0;
	int err;

	do {
		err = hmem_copy_poll(copy);
	} while (err == -EAGAIN && deadline &&
		 pause_between_polls(&start, deadline));
	return err;
}

static int run(struct shim_copy *copy, uint64_t deadline)
{
	int err = copy->running ? 0 : launch(copy, deadline);

	if (err)
		return err;
	err = hmem_copy_wait(copy->running, deadline);
	if (err != -EAGAIN)
		end_access(copy);
	return err;
}

int shim_mem_copy(struct shim_context *ctx, void *dst, const void *src,
		  size_t len)
{
	struct shim_copy copy;

	return prepare(&copy, ctx, dst, src, len, true) ?:
							  run(&copy, NO_DEADLINE);
}

int shim_copy_start(struct shim_context *ctx, void *dst, const void *src,
		    size_t len, struct shim_copy **out)
{
	struct shim_copy *copy;
	int err;

	if (!out)
		return fail(EINVAL, "the place for the copy is NULL");
	copy = malloc(sizeof(*copy));
	if (!copy)
		return fail_no_memory();
	err = prepare(copy, ctx, dst, src, len, false) ?: launch(copy, 0);
	if (err && err != -EAGAIN) {
		free(copy);
		return err;
	}
	ctx->hmem->held++;
	*out = copy;
	return 0;
}

int shim_copy_wait(struct shim_copy *copy, int timeout_ms)
{
	int err = copy ? hmem_enter(copy->ctx) :
			 fail(EINVAL, "the copy is NULL");

	if (err)
		return err;
	err = run(copy, timeout_ms ? deadline_in(timeout_ms) : 0);
	if (err != -EAGAIN) {
		copy->ctx->hmem->held--;
		free(copy);
	}
	return err;
}

int shim_mem_wait_stream(struct shim_context *ctx, const void *ptr,
			 void *stream, int timeout_ms)
{
	const uint64_t deadline = deadline_in(timeout_ms);
	struct shim_mem_info mem;
	const struct hmem_stream named = { .handle = stream,
					   .ptr = ptr,
					   .mem = &mem };
	struct hmem_point *point;
	uint64_t start = 0;
	int err = hmem_enter(ctx);

	if (!err)
		err = hmem_identify_nowait(ctx, ptr, 0, SHIM_MEM_AUTO, true,
					   &mem);
	err = err ?: hmem_point_record(ctx, &named, &point);
	if (err)
		return err;
	do {
		err = hmem_point_poll(point);
	} while (err == -EAGAIN && pause_between_polls(&start, deadline));
	hmem_point_put(point);
	if (err == -EAGAIN)
		return fail(ETIMEDOUT, "the stream is still busy after %d ms",
			    timeout_ms);
	return err;
}
