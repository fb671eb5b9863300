// SPDX-License-Identifier: MIT
/*
 * Stream points on exports. A thread polls the driver's events, and tells in the
 * table how far each export has come. The events themselves are not shared: only
 * CUDA can do that cleanly, and using one after its process has gone is undefined.
 */
#include <stdlib.h>

#include "share/export/export.h"

struct point {
	struct list link;
	uint64_t serial;
	struct hmem_point *event;
};

/*
 * An export's entry in the table's points. It outlives the export until the last
 * point has passed, and is then kept for another. The poller's lock guards it.
 */
struct export_points {
	/* On the poller's list while @pending is not empty. */
	struct poll_item item;
	struct share *share;
	uint32_t index;
	/* Oldest first. */
	struct list pending;
	bool released;
	struct deferred_free deferred;
	/* The memory, which tells whose the streams are. */
	const void *ptr;
	struct shim_mem_info mem;
};

static struct point_state *state_of(const struct export_points *points)
{
	return &points->share->table.page->points[points->index];
}

/* An entry that has failed stays so, since importers may yet look at it. */
static void recycle(struct export_points *points)
{
	if (state_of(points)->failed)
		free(points);
	else
		list_add(&points->item.link, &points->share->spare_points);
}

static void poll_points(struct poll_item *item, bool last)
{
	struct export_points *points = container_of(item, struct export_points,
						    item);
	struct point_state *state = state_of(points);
	bool running = false;

	list_for_each_safe(link, &points->pending) {
		struct point *point = container_of(link, struct point, link);
		const int err = running ? -EAGAIN :
					  hmem_point_poll(point->event);

		running = err == -EAGAIN;
		if (running && !last)
			return;
		if (err && !running)
			state->failed = 1;
		if (!running)
			state->passed = point->serial;
		hmem_point_put(point->event);
		list_del(link);
		free(point);
		points->share->point_poller.pending--;
	}
	list_del(&item->link);
	if (points->released)
		recycle(points);
}

/* Takes over @point, unless it fails. */
static int queue_point(struct export_points *points, struct point *point)
{
	struct share *share = points->share;
	struct poller *poller = &share->point_poller;
	int err;

	pthread_mutex_lock(&poller->lock);
	if (poller->pending == POINTS_MAX)
		err = fail(EAGAIN,
			   "%d stream points are pending; wait for the streams",
			   POINTS_MAX);
	else
		err = poller_start(poller);
	if (!err) {
		if (list_empty(&points->pending))
			poller_add(poller, &points->item);
		list_add_tail(&point->link, &points->pending);
		poller->pending++;
		point->serial = ++share->point_serial;
		state_of(points)->set = point->serial;
	}
	pthread_mutex_unlock(&poller->lock);
	return err;
}

static int add_point(struct export_points *points, void *handle)
{
	const struct hmem_stream stream = {
		.handle = handle,
		.ptr = points->ptr,
		.mem = points->mem.id ? &points->mem : NULL,
	};
	struct point *point = calloc(1, sizeof(*point));
	int err;

	if (!point)
		return fail_no_memory();
	err = hmem_point_record(points->share->ctx, &stream, &point->event);
	err = err ?: queue_point(points, point);
	if (err) {
		hmem_point_put(point->event);
		free(point);
	}
	return err;
}

static int take_entry(struct share *share, struct export_points **out)
{
	if (!list_empty(&share->spare_points)) {
		*out = container_of(list_pop(&share->spare_points),
				    struct export_points, item.link);
		return 0;
	}
	if (share->points_used == POINTS_MAX)
		return fail(
			ENOSPC,
			"a context holds at most %d exports with SHIM_EXPORT_STREAM; release some",
			POINTS_MAX);
	*out = calloc(1, sizeof(**out));
	if (!*out)
		return fail_no_memory();
	(*out)->item.poll = poll_points;
	(*out)->share = share;
	(*out)->index = share->points_used++;
	list_init(&(*out)->pending);
	return 0;
}

/* Importers learn from the robust futex that a point will never pass. */
static int show_liveness(struct share *share)
{
	int err;

	share_lock(share);
	err = server_start(share);
	share_unlock(share);
	if (!err && !robust_futex_has_owner(&share->table.page->robust_futex))
		return fail(
			EOPNOTSUPP,
			"a stream point needs set_robust_list, which is blocked; allow it, or wait for the stream before exporting");
	return err;
}

int points_open(struct shim_export *exp, const struct source *source,
		void *stream)
{
	struct share *share = exp->share;
	struct export_points *points;
	int err = show_liveness(share);

	if (err)
		return err;
	pthread_mutex_lock(&share->point_poller.lock);
	err = take_entry(share, &exp->points);
	points = exp->points;
	if (!err) {
		points->released = false;
		points->ptr = source->ptr;
		points->mem = source->info;
		state_of(points)->generation = exp->description.generation;
		exp->point_index = points->index;
	}
	pthread_mutex_unlock(&share->point_poller.lock);
	return err ?: add_point(points, stream);
}

/* A program may exit as soon as it has waited for its stream and released. */
static void release(struct shim_context *ctx, struct deferred_free *deferred)
{
	struct export_points *points =
		container_of(deferred, struct export_points, deferred);

	pthread_mutex_lock(&ctx->share->point_poller.lock);
	points->released = true;
	if (list_empty(&points->pending))
		recycle(points);
	else
		poll_points(&points->item, false);
	pthread_mutex_unlock(&ctx->share->point_poller.lock);
}

void points_release(struct shim_export *exp)
{
	if (!exp->points)
		return;
	exp->points->deferred.destroy = release;
	share_defer_free(exp->share, &exp->points->deferred);
}

void points_close(struct share *share)
{
	poller_stop(&share->point_poller);
	list_for_each_safe(link, &share->spare_points)
		free(container_of(link, struct export_points, item.link));
}

int shim_export_set_stream(struct shim_export *exp, void *stream)
{
	const int err = export_check(exp);

	if (!err && !exp->points)
		return fail(EINVAL,
			    "the export was made without SHIM_EXPORT_STREAM");
	return err ?: add_point(exp->points, stream);
}
