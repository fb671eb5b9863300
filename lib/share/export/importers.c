// SPDX-License-Identifier: MIT
/* The exporter's side of share/holds.h, and the counts of every route. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/stat.h>

#include "base/module.h"
#include "base/unix.h"
#include "share/export/export.h"

/* How often to count again if the counts change meanwhile. */
#define COUNT_TRIES 4

static int watch(int epoll_fd, int fd, uint32_t events, void *object)
{
	struct epoll_event event = { .events = events, .data.ptr = object };

	if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event))
		return fail_errno("cannot watch for importers");
	return 0;
}

/* A forked child may have the socket too, so closing would not unwatch it. */
static void unwatch(struct share *share, int fd)
{
	epoll_ctl(share->importers.epoll_fd, EPOLL_CTL_DEL, fd, NULL);
	epoll_ctl(share->progress_fd, EPOLL_CTL_DEL, fd, NULL);
}

int importers_open(struct share *share)
{
	int fd;

	if (share->importers.epoll_fd >= 0)
		return 0;
	fd = fd_new(epoll_create1(EPOLL_CLOEXEC));
	if (fd < 0)
		return fail_errno("epoll_create1");
	share->importers.epoll_fd = fd;
	server_wake(share);
	return 0;
}

int importers_open_registration(struct share *share)
{
	struct importers *importers = &share->importers;
	struct stat status;
	int ends[2], err;

	if (importers->registration[0] >= 0)
		return 0;
	err = unix_pair(ends);
	if (err)
		return err;
	if (fstat(ends[1], &status))
		err = fail_errno("cannot examine a socket");
	err = err ?: watch(importers->epoll_fd, ends[0], EPOLLIN, NULL);
	/* What cannot be taken up stays queued, and must not make anyone spin. */
	if (!err)
		err = watch(share->progress_fd, ends[0], EPOLLIN | EPOLLET,
			    &importers->watched);
	if (err) {
		unwatch(share, ends[0]);
		fd_close(ends[0]);
		fd_close(ends[1]);
		return err;
	}
	memcpy(importers->registration, ends, sizeof(ends));
	share->table.page->registration_fd = ends[1];
	share->table.page->registration_inode = status.st_ino;
	return 0;
}

void importer_remove(struct share *share, struct importer *importer)
{
	unwatch(share, importer->sock);
	munmap(importer->table, sizeof(*importer->table));
	list_del(&importer->link);
	share->table.page->importer_count--;
	free(importer);
}

struct importer *importer_add(struct share *share, int sock,
			      struct hold_table *table, int *err)
{
	struct importer *importer = malloc(sizeof(*importer));

	if (!importer) {
		munmap(table, sizeof(*table));
		*err = fail_no_memory();
		return NULL;
	}
	*importer = (struct importer){ .watched = WATCHED_IMPORTER,
				       .sock = sock,
				       .table = table };
	list_add_tail(&importer->link, &share->importers.list);
	share->table.page->importer_count++;
	/* The exporter's thread hears of a hang-up, but not the doorbell. */
	*err = watch(share->importers.epoll_fd, sock, EPOLLRDHUP, importer) ?:
		       watch(share->progress_fd, sock, EPOLLIN,
			     &importer->watched);
	if (!*err)
		return importer;
	importer_remove(share, importer);
	return NULL;
}

/* The packet stays queued until nothing can fail, so no importer is lost. */
static int register_one(struct share *share)
{
	const int queue = share->importers.registration[0];
	struct importer *importer = NULL;
	int fds[2] = { -1, -1 }, err;
	unsigned int count = ARRAY_SIZE(fds);
	ssize_t len = unix_peek_sockets(queue, &(char){ 0 }, 1, fds, &count, 1);
	void *table;

	err = len < 0 ? (int)len :
			memfd_map(fds[1], sizeof(struct hold_table),
				  PROT_READ | PROT_WRITE, &table);
	if (!err)
		importer = importer_add(share, fds[0], table, &err);
	if (!err || err == -EPROTO)
		err = unix_skip(queue);
	if (err && importer)
		importer_remove(share, importer);
	if (err || !importer)
		fd_close(fds[0]);
	fd_close(fds[1]);
	if (!err || err == -EAGAIN)
		return 0;
	return fail(-err, "cannot count a new importer: %s", shim_last_error());
}

/* Adds what @importer says about @exp, and returns whether it says anything. */
static bool add_hold(struct counts *counts, const struct importer *importer,
		     const struct shim_export *exp)
{
	const struct hold *hold =
		&importer->table->holds[slot_of(exp->description.generation)];
	uint64_t abandoned, count, held;

	if (!exp->hold_tag || hold->tag != exp->hold_tag)
		return false;
	abandoned = hold->abandoned;
	count = hold->count;
	held = min_u64(count & HELD_MAX, export_notifies(exp) ? HELD_MAX : 1);
	abandoned = min_u64(abandoned, held);
	counts->done += count >> HELD_BITS;
	counts->died += abandoned;
	counts->holders += held - abandoned;
	return true;
}

/* The event is only a candidate; export_is_newly_idle() has the last word. */
static void suggest_idle(struct shim_export *exp)
{
	if (export_notifies(exp))
		event_queue(exp->share, &exp->event, SHIM_EVENT_IDLE);
}

/* Keeps the counts of an importer that has gone. What it still held, died. */
static void importer_end(struct share *share, struct importer *importer)
{
	const int sock = importer->sock;

	for (uint32_t slot = 0; slot < share->table.capacity; slot++) {
		struct shim_export *exp = share->table.slots[slot].exp;
		struct counts last = {};

		if (!exp || !add_hold(&last, importer, exp))
			continue;
		exp->done += last.done;
		exp->died += last.died + last.holders;
		suggest_idle(exp);
	}
	importer_remove(share, importer);
	unix_close(sock);
}

static void check_slot(struct share *share, struct importer *importer,
		       uint32_t slot)
{
	struct shim_export *exp = slot < share->table.capacity ?
					  share->table.slots[slot].exp :
					  NULL;

	if (exp && add_hold(&(struct counts){}, importer, exp))
		suggest_idle(exp);
}

static void read_log(struct share *share, struct importer *importer)
{
	const struct hold_table *table = importer->table;
	const uint32_t first = importer->log_seen, count = table->log_count;

	importer->log_seen = count;
	for (uint32_t n = min_u64(count - first, HOLD_LOG_SIZE); n; n--)
		check_slot(share, importer,
			   table->log[(count - n) % HOLD_LOG_SIZE]);

	/* The log has wrapped, perhaps while it was being read. */
	if (table->log_count - first >= HOLD_LOG_SIZE)
		for (uint32_t slot = 0; slot < share->table.capacity; slot++)
			check_slot(share, importer, slot);
}

void importer_wake_up(struct share *share, struct importer *importer)
{
	ssize_t len = unix_recv(importer->sock, &(char){ 0 }, 1, NULL, NULL);

	if (len == -ECONNRESET || len == -EPROTO) {
		importer_end(share, importer);
		return;
	}
	importer->table->rung = 0;
	read_log(share, importer);
}

/*
 * epoll reports ready sockets in turn. So with one registration for each event,
 * importers that have come and gone take a few descriptors, however many wait.
 */
int importers_update(struct share *share)
{
	const int epoll_fd = share->importers.epoll_fd;
	struct epoll_event event;
	int err = 0;

	for (int i = 0; i < 2 * IMPORTERS_MAX && !err && epoll_fd >= 0; i++) {
		const int ready = epoll_wait(epoll_fd, &event, 1, 0);

		if (ready < 0 && errno != EINTR)
			return fail_errno("cannot look for importers");
		if (!ready)
			break;
		if (ready > 0 && event.data.ptr)
			importer_end(share, event.data.ptr);
		else if (ready > 0)
			err = register_one(share);
	}
	return err;
}

void importers_close(struct share *share)
{
	struct importers *importers = &share->importers;

	list_for_each_safe(link, &importers->list)
		importer_end(share, container_of(link, struct importer, link));
	fd_close(importers->registration[0]);
	fd_close(importers->registration[1]);
	fd_close(importers->epoll_fd);
}

static struct counts count_holds(const struct shim_export *exp)
{
	struct counts counts = { .done = exp->done, .died = exp->died };

	list_for_each(link, &exp->share->importers.list)
		add_hold(&counts, container_of(link, struct importer, link),
			 exp);
	return counts;
}

static int ask_module(const struct shim_export *exp,
		      struct hmem_shim_grant_state *state)
{
	struct shim_context *ctx = exp->share->ctx;
	int err = 0;

	*state = (struct hmem_shim_grant_state){ .size = sizeof(*state),
						 .id = exp->grant };
	if (exp->grant)
		err = module_call(ctx, HMEM_SHIM_GRANT_STATE, state);
	return err ? module_fail(ctx, err, "count the holders") : 0;
}

/*
 * One importer may take the buffer just before another lets go, and a single
 * pass could miss both. Two passes that agree give the counts at every moment
 * between them, which is when the module and the sockets are asked.
 */
int export_count(const struct shim_export *exp, struct counts *counts)
{
	struct hmem_shim_grant_state state;
	bool settled = false;

	*counts = count_holds(exp);
	for (int i = 0; i < COUNT_TRIES && !settled; i++) {
		const struct counts before = *counts;
		int err = ask_module(exp, &state);

		if (!err && exp->hold_tag)
			err = importers_update(exp->share);
		if (err)
			return err;
		*counts = count_holds(exp);
		settled = !memcmp(&before, counts, sizeof(before));
	}
	counts->done += state.out_done;
	counts->died += state.out_died;
	counts->holders += state.out_holders;
	counts->adopters = state.out_adopters;
	if (!settled && !counts->holders)
		counts->holders = 1;
	return 0;
}

int export_is_newly_idle(struct shim_export *exp, struct counts *counts)
{
	int err = export_count(exp, counts);

	/* Freeing the memory released the grant, and its holders are unknown. */
	if (err || (exp->routes & SHIM_ROUTE_MODULE && !exp->grant))
		return err;
	if (counts->holders || counts->done + counts->died == exp->reported)
		return 0;
	exp->reported = counts->done + counts->died;
	return 1;
}
