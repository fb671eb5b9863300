// SPDX-License-Identifier: MIT
/*
 * The exporter's thread. It holds the robust futex, takes up and ends importers
 * and, once an export offers the socket route, serves that. It never waits for
 * one client.
 */
#include <poll.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "share/export/export.h"
#include "share/socket.h"

/*
 * At most this many clients may wait with no request. A dropped one reconnects.
 */
#define WAITING_MAX 8
#define WAITING_MS 1000
/* How long to leave the listeners alone when no descriptor is free. */
#define BACKOFF_MS 20

enum {
	POLL_WAKE,
	POLL_IMPORTERS,
	POLL_LISTENERS,
	POLL_CLIENTS = POLL_LISTENERS + 2
};

struct server {
	struct share *share;
	pthread_t thread;
	struct robust_futex robust_futex;
	sem_t futex_held;
	/* Tells the thread that one of the next two has been set. */
	int wake_fd;
	atomic_bool stopping;
	/* Once it is set, the next three never change. */
	atomic_bool listening;
	struct unix_listener listener;
	uint64_t net_ns;
	uint64_t runtime_dir;

	/* Only the thread uses the rest. The oldest client is first. */
	struct {
		int sock;
		uint64_t deadline;
	} waiting[WAITING_MAX];
	unsigned int waiting_count;
	uint64_t resume_at;
	/* A request has failed for want of a descriptor. */
	bool short_of_fds;
};

struct unix_name server_name(const uint8_t exporter[EXPORTER_ID_SIZE])
{
	uint8_t digest[SECRET_SIZE];

	secret_mac(exporter, "socket", strlen("socket"), digest);
	return unix_name("share", digest, sizeof(digest));
}

static struct shim_export *find_export(struct share *share,
				       const struct request *request)
{
	struct shim_export *exp = table_find(&share->table,
					     request->body.generation);
	uint8_t proof[SECRET_SIZE];

	if (!exp || !(exp->routes & SHIM_ROUTE_SOCKET))
		return NULL;
	secret_mac(exp->token, &request->body, sizeof(request->body), proof);
	return secret_equal(proof, request->proof) ? exp : NULL;
}

/* Like find_export(), but checks for a free first. May drop the lock. */
static struct shim_export *find_confirmed(struct share *share,
					  const struct request *request)
{
	struct shim_export *exp = find_export(share, request);
	struct shim_mem_info info;

	if (!exp || !export_is_watched(exp))
		return exp;
	info = exp->allocation->info;
	share_unlock(share);
	hmem_confirm(share->ctx, &info);
	share_lock(share);
	return find_export(share, request);
}

/* Sends @reply with a new hold table, and keeps @sock as its connection. */
static int send_with_holds(struct share *share, int sock,
			   const struct reply *reply, int *fds,
			   unsigned int fd_count)
{
	struct importer *importer;
	struct hold_table *table;
	int err;

	if (share->table.page->importer_count >= IMPORTERS_MAX)
		return fail_too_many_importers();
	fds[fd_count] = hold_table_new(&table);
	if (fds[fd_count] < 0)
		return fds[fd_count];
	importer = importer_add(share, sock, table, &err);
	if (importer) {
		err = unix_send(sock, reply,
				SECRET_SIZE + reply_body_size(reply), fds,
				fd_count + 1);
		if (err)
			importer_remove(share, importer);
	}
	fd_close(fds[fd_count]);
	return err;
}

/* Sets @sock to -1 if it has become an importer's. */
static int send_export(struct share *share, int *sock,
		       const struct request *request)
{
	struct shim_export *exp = find_confirmed(share, request);
	unsigned int fd_count = 0;
	struct reply reply;
	int fds[UNIX_FDS_MAX], err;

	if (!exp)
		return -ESTALE;

	memcpy(reply.body.nonce, request->body.nonce, SECRET_SIZE);
	reply.body.desc.description = exp->description;
	memcpy(reply.body.desc.metadata, exp->metadata,
	       exp->description.metadata_len);
	secret_mac(exp->token, &reply.body, reply_body_size(&reply),
		   reply.proof);

	if (exp->file->backing.fd >= 0)
		fds[fd_count++] = exp->file->backing.fd;
	if (request->body.flags & REQUEST_TABLE) {
		fds[fd_count++] = share->table.fd;
		fds[fd_count++] = share->table.liveness_pipe[0];
	}
	if (request->body.flags & REQUEST_HOLDS && exp->hold_tag) {
		err = send_with_holds(share, *sock, &reply, fds, fd_count);
		if (!err)
			*sock = -1;
		/* A plain export is served all the same under a low ulimit -f. */
		if (err != -EFBIG || export_notifies(exp))
			return err;
	}
	return unix_send(*sock, &reply, SECRET_SIZE + reply_body_size(&reply),
			 fds, fd_count);
}

/* Returns false if the client has not sent its request yet. */
static bool serve(struct server *server, int *sock)
{
	struct share *share = server->share;
	union {
		struct request request;
		uint8_t of_any_version[REQUEST_SIZE_MAX];
	} packet;
	struct refusal refusal = { SOCKET_VERSION, EPROTO };
	ssize_t len = unix_recv(*sock, &packet, sizeof(packet), NULL, NULL);

	if (len == -EAGAIN)
		return false;
	if (len >= (ssize_t)sizeof(packet.request.body.version) &&
	    packet.request.body.version != SOCKET_VERSION) {
		refusal.error = EPROTONOSUPPORT;
	} else if (len == sizeof(packet.request)) {
		share_lock(share);
		refusal.error = -send_export(share, sock, &packet.request);
		share_unlock(share);
		server->short_of_fds |= refusal.error == EMFILE;
	}
	/* A client that gets no answer asks again, and a shortage may pass. */
	if (refusal.error && len != -ENOMEM && !is_shortage(-refusal.error) &&
	    refusal.error != ENOBUFS)
		unix_send(*sock, &refusal, sizeof(refusal), NULL, 0);
	return true;
}

static void drop_client(struct server *server, unsigned int index)
{
	unix_close(server->waiting[index].sock);
	server->waiting_count--;
	memmove(&server->waiting[index], &server->waiting[index + 1],
		(server->waiting_count - index) * sizeof(server->waiting[0]));
}

static void accept_client(struct server *server, int listen_fd)
{
	int sock = unix_accept(listen_fd);

	if (sock == -EAGAIN)
		return;
	if (sock < 0) {
		if (server->waiting_count)
			drop_client(server, 0);
		else
			server->resume_at = deadline_in(BACKOFF_MS);
		return;
	}
	if (serve(server, &sock)) {
		unix_close(sock);
		return;
	}
	if (server->waiting_count == WAITING_MAX)
		drop_client(server, 0);
	server->waiting[server->waiting_count].sock = sock;
	server->waiting[server->waiting_count].deadline =
		deadline_in(WAITING_MS);
	server->waiting_count++;
}

static void update_importers(struct server *server)
{
	share_lock(server->share);
	if (importers_update(server->share))
		server->resume_at = deadline_in(BACKOFF_MS);
	share_unlock(server->share);
}

static void wait_for_work(const struct server *server, struct pollfd *fds)
{
	bool paused = server->resume_at > clock_ns();
	uint64_t deadline = paused ? server->resume_at : NO_DEADLINE;
	const bool accepts = server->listening && !paused;

	fds[POLL_WAKE] = (struct pollfd){ server->wake_fd, POLLIN, 0 };
	fds[POLL_IMPORTERS] = (struct pollfd){
		paused ? -1 : server->share->importers.epoll_fd, POLLIN, 0
	};
	for (int i = 0; i < 2; i++)
		fds[POLL_LISTENERS + i] = (struct pollfd){
			accepts ? server->listener.fds[i] : -1, POLLIN, 0
		};
	for (unsigned int i = 0; i < server->waiting_count; i++) {
		fds[POLL_CLIENTS + i] =
			(struct pollfd){ server->waiting[i].sock, POLLIN, 0 };
		deadline = min_u64(deadline, server->waiting[i].deadline);
	}
	poll(fds, POLL_CLIENTS + server->waiting_count,
	     deadline_left_ms(deadline));
}

static void *run(void *arg)
{
	struct pollfd fds[POLL_CLIENTS + WAITING_MAX];
	struct server *server = arg;

	robust_futex_hold(&server->robust_futex,
			  &server->share->table.page->robust_futex);
	sem_post(&server->futex_held);
	pthread_setname_np(pthread_self(), "shim-export");
	while (!server->stopping) {
		wait_for_work(server, fds);
		if (fds[POLL_WAKE].revents)
			eventfd_read(server->wake_fd, &(eventfd_t){ 0 });
		if (fds[POLL_IMPORTERS].revents)
			update_importers(server);
		for (unsigned int i = server->waiting_count; i-- > 0;)
			if (fds[POLL_CLIENTS + i].revents ?
				    serve(server, &server->waiting[i].sock) :
				    server->waiting[i].deadline <= clock_ns())
				drop_client(server, i);
		for (int i = POLL_LISTENERS; i < POLL_CLIENTS; i++)
			if (fds[i].revents)
				accept_client(server, fds[i].fd);
		while (server->short_of_fds && server->waiting_count)
			drop_client(server, 0);
		server->short_of_fds = false;
	}
	while (server->waiting_count)
		drop_client(server, 0);
	return NULL;
}

static int start_thread(struct server *server)
{
	int error;

	sem_init(&server->futex_held, 0, 0);
	error = thread_start(&server->thread, run, server);
	if (!error)
		TEMP_FAILURE_RETRY(sem_wait(&server->futex_held));
	if (error == EAGAIN)
		return fail(
			ENOMEM,
			"cannot start the exporter's thread: %s; raise the limit on tasks, or leave the socket route out",
			error_name(error));
	errno = error;
	return error ? fail_errno("cannot start the exporter's thread") : 0;
}

int server_start(struct share *share)
{
	struct server *server;
	int err;

	if (share->server)
		return 0;
	server = calloc(1, sizeof(*server));
	if (!server)
		return fail_no_memory();
	server->share = share;
	server->wake_fd = fd_new(eventfd(0, EFD_CLOEXEC));
	err = server->wake_fd < 0 ? fail_errno("eventfd") :
				    start_thread(server);
	if (err) {
		fd_close(server->wake_fd);
		free(server);
		return err;
	}
	share->server = server;
	return 0;
}

int server_listen(struct share *share)
{
	const struct settings *settings = &share->ctx->settings;
	int err = server_start(share);
	struct server *server = share->server;

	if (err || server->listening)
		return err;
	err = unix_listen(&server->listener, settings, server_name(share->id));
	if (err)
		return err;
	if (server->listener.fds[0] >= 0)
		server->net_ns = namespace_id("net");
	server->runtime_dir = folder_id(settings->runtime_dir);
	server->listening = true;
	server_wake(share);
	return 0;
}

void server_wake(struct share *share)
{
	if (share->server)
		eventfd_write(share->server->wake_fd, 1);
}

void server_stop(struct share *share)
{
	struct server *server = share->server;

	if (!server)
		return;
	server->stopping = true;
	server_wake(share);
	pthread_join(server->thread, NULL);
	if (server->listening)
		unix_unlisten(&server->listener, &share->ctx->settings);
	fd_close(server->wake_fd);
	free(server);
	share->server = NULL;
}

void server_locate(const struct server *server, struct handle *handle)
{
	handle->net_ns = server->net_ns;
	handle->runtime_dir = server->runtime_dir;
}
