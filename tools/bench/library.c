// SPDX-License-Identifier: MIT
#include <errno.h>
#include <string.h>

#include "loops.h"

enum tag {
	TAG_DATA = 1,
	TAG_REPLY
};

static _Noreturn void fail_operation(struct pair *pair, int error)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };

	shim_peer_query(pair->ep, pair->peer, &info);
	bench_fail("exchange messages",
		   info.error ? info.reason : strerror(error));
}

static inline void complete(struct pair *pair, unsigned int count)
{
	struct shim_completion done[WINDOW_MAX];

	while (count) {
		int got = shim_wait(pair->ep, done,
				    count < WINDOW_MAX ? count : WINDOW_MAX,
				    -1);

		/* Stopping and resuming the job interrupts a sleep. */
		if (got == -EINTR)
			continue;
		count -= must(got, "wait");
		for (int i = 0; i < got; i++)
			if (done[i].error)
				fail_operation(pair, done[i].error);
	}
}

static inline void post_send(struct pair *pair, const char *buf, size_t len,
			     enum tag tag)
{
	must(shim_tsend(pair->ep, pair->peer, buf, len, tag, NULL), "send");
}

static inline void post_receive(struct pair *pair, char *buf, size_t len,
				enum tag tag)
{
	must(shim_trecv(pair->ep, pair->peer, buf, len, tag, 0, NULL),
	     "receive");
}

/* As MPI_Send and MPI_Recv would: each operation ends before the next starts. */
const char *library_ping_pong(struct pair *pair, const struct workload *work,
			      uint64_t turns)
{
	char *buf = work->visible ? pair->visible : pair->private;

	for (uint64_t step = pair->is_parent;
	     step < 2 * turns + pair->is_parent; step++) {
		if (step % 2)
			post_send(pair, buf, work->size, TAG_DATA);
		else
			post_receive(pair, buf, work->size, TAG_DATA);
		complete(pair, 1);
	}
	return NULL;
}

static void send_window(struct pair *pair, const struct workload *work,
			uint64_t turn)
{
	char *buf = (work->visible ? pair->visible : pair->private) +
		    work->offset;

	for (unsigned int i = 0; i < work->window; i++, buf += work->size) {
		if (work->fresh)
			memset(buf, fresh_byte(turn, i), work->size);
		post_send(pair, buf, work->size, TAG_DATA);
	}
}

static void receive_window(struct pair *pair, const struct workload *work,
			   char *buf)
{
	for (unsigned int i = 0; i < work->window; i++, buf += work->size)
		post_receive(pair, buf, work->size, TAG_DATA);
}

const char *library_stream(struct pair *pair, const struct workload *work,
			   uint64_t turns)
{
	char *buf = pair->private + work->offset;

	for (uint64_t turn = 1; turn <= turns; turn++) {
		if (!pair->is_parent) {
			send_window(pair, work, turn);
			post_receive(pair, NULL, 0, TAG_REPLY);
			complete(pair, work->window + 1);
			continue;
		}
		receive_window(pair, work, buf);
		complete(pair, work->window);
		if (work->fresh)
			check_window(buf, work, turn);
		post_send(pair, NULL, 0, TAG_REPLY);
		complete(pair, 1);
	}
	return NULL;
}

/* A window each way at once. Each is the other's reply. */
const char *library_exchange(struct pair *pair, const struct workload *work,
			     uint64_t turns)
{
	char *buf = pair->inbox + work->offset;

	for (uint64_t turn = 1; turn <= turns; turn++) {
		receive_window(pair, work, buf);
		send_window(pair, work, turn);
		complete(pair, 2 * work->window);
		if (work->fresh)
			check_window(buf, work, turn);
	}
	return NULL;
}

const char *library_cached_import(struct pair *pair,
				  const struct workload *work, uint64_t turns)
{
	struct shim_import *import;

	(void)work;
	while (pair->is_parent && turns--)
		if (shim_import_open(pair->ctx, &pair->handle, NULL, &import) ||
		    shim_import_release(import))
			return "no route works; see shimctl info";
	return NULL;
}
