// SPDX-License-Identifier: MIT
/* Waiting for an export's stream point, on the host or in a stream. */
#include <stdlib.h>

#include "base/clock.h"
#include "share/import/import.h"

/* A point of an exporter that is held. */
struct awaited {
	struct exporter *exporter;
	const struct point_state *state;
	uint64_t generation;
	uint64_t serial;
};

/* Holds a stream of the program's back until the point has passed. */
struct gate {
	struct poll_item item;
	struct awaited point;
	struct hmem_point *closed;
};

static struct awaited latest_point(const struct entry *entry)
{
	struct awaited point = {
		.exporter = entry->exporter,
		.state = &entry->exporter->table->points[entry->handle.point],
		.generation = entry->handle.key.generation,
	};

	point.serial = point.state->set;
	/* The entry goes to another export only once all points have passed. */
	if (point.state->generation != point.generation)
		point.serial = 0;
	return point;
}

/* Gives -EAGAIN, with no message, while the point may yet pass. */
static int point_poll(const struct awaited *point)
{
	/* Read first, since the exporter may pass the point and then end. */
	const bool gone = atomic_load(&point->exporter->table->robust_futex) &
			  FUTEX_OWNER_DIED;

	if (point->state->passed < point->serial)
		return gone ? fail(EOWNERDEAD,
				   "the exporter ended before its stream had finished with the buffer") :
			      -EAGAIN;
	if (point->state->failed &&
	    point->state->generation == point->generation)
		return fail(EIO, "the work on the exporter's stream failed");
	return 0;
}

int entry_check_point(const struct entry *entry)
{
	if (entry->exporter->table_size == sizeof(struct table_page) &&
	    entry->handle.point < POINTS_MAX && latest_point(entry).serial)
		return 0;
	return exporter_check(entry->exporter, entry->handle.key.generation) ?:
		       fail(EINVAL,
			    "the handle does not match its export; get it again");
}

int import_wait(const struct shim_import *imp, uint64_t deadline)
{
	struct awaited point;
	uint64_t start = 0;
	int err;

	if (!imp->fixed.ordered)
		return 0;
	point = latest_point(imp->entry);
	while ((err = point_poll(&point)) == -EAGAIN) {
		const uint64_t now = clock_ns();

		if (now >= deadline)
			return fail(
				ETIMEDOUT,
				"the exporter's stream has not reached its point in time, or the exporter is stopped");
		start = start ?: now;
		poller_nap(start);
	}
	return err;
}

int shim_import_wait(struct shim_import *imp, int timeout_ms)
{
	return import_check(imp) ?: import_wait(imp, deadline_in(timeout_ms));
}

/* A stream that waited for a dead exporter would hang its whole device. */
static void poll_gate(struct poll_item *item, bool last)
{
	struct gate *gate = container_of(item, struct gate, item);
	struct share *share = gate->point.exporter->share;

	if (point_poll(&gate->point) == -EAGAIN && !last)
		return;
	hmem_gate_open(gate->closed);
	list_del(&item->link);
	share->gate_poller.pending--;
	share_lock(share);
	exporter_put(share, gate->point.exporter);
	share_unlock(share);
	free(gate);
}

static int reserve_gate(struct poller *poller)
{
	int err;

	pthread_mutex_lock(&poller->lock);
	if (poller->pending == POINTS_MAX)
		err = fail(EAGAIN, "%d streams wait for exporters already",
			   POINTS_MAX);
	else
		err = poller_start(poller);
	poller->pending += !err;
	pthread_mutex_unlock(&poller->lock);
	return err;
}

static int close_gate(const struct entry *entry, void *handle,
		      struct hmem_point **gate)
{
	struct shim_context *ctx = entry->share->ctx;
	struct shim_mem_info mem;
	const struct hmem_stream stream = { .handle = handle,
					    .kind = entry->key.kind,
					    .ptr = entry->ptr,
					    .mem = entry->ptr ? &mem : NULL };
	const int err = entry->ptr ? hmem_identify_nowait(ctx, entry->ptr, 1,
							  SHIM_MEM_AUTO, true,
							  &mem) :
				     0;

	return err ?: hmem_gate_add(ctx, &stream, gate);
}

/* The driver is called without the poller's lock, which opening a gate needs. */
static int add_gate(const struct entry *entry, struct gate *gate, void *stream)
{
	struct share *share = entry->share;
	struct poller *poller = &share->gate_poller;
	int err = reserve_gate(poller);

	if (err)
		return err;
	err = close_gate(entry, stream, &gate->closed);
	pthread_mutex_lock(&poller->lock);
	if (err) {
		poller->pending--;
	} else {
		share_lock(share);
		exporter_hold(share, entry->exporter);
		share_unlock(share);
		poller_add(poller, &gate->item);
	}
	pthread_mutex_unlock(&poller->lock);
	return err;
}

int shim_import_wait_stream(struct shim_import *imp, void *stream)
{
	struct awaited point;
	struct gate *gate;
	int err = import_check(imp);

	if (err || !imp->fixed.ordered)
		return err;
	point = latest_point(imp->entry);
	err = point_poll(&point);
	if (err != -EAGAIN)
		return err;
	gate = malloc(sizeof(*gate));
	if (!gate)
		return fail_no_memory();
	*gate = (struct gate){ .item.poll = poll_gate, .point = point };
	err = add_gate(imp->entry, gate, stream);
	if (err)
		free(gate);
	return err;
}
