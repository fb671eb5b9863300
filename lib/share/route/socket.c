// SPDX-License-Identifier: MIT
/* The importer's side of the socket route: ask the exporter's thread. */
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "share/route/route.h"

#define RETRY_MS 2

struct exchange {
	struct socket_call *call;
	union {
		struct reply reply;
		struct refusal refusal;
	};
	int fds[UNIX_FDS_MAX];
	unsigned int fd_count;
	/* The last of @fds is a hold table. */
	bool has_holds;
};

/* Nobody listens. If the socket would be reachable, the exporter has ended. */
static int fail_unreachable(const struct entry *entry)
{
	const char *dir = entry->share->ctx->settings.runtime_dir;
	const struct handle *handle = &entry->handle;

	if ((handle->net_ns && handle->net_ns == namespace_id("net")) ||
	    (handle->runtime_dir && handle->runtime_dir == folder_id(dir)))
		return fail_gone();
	return fail(
		ECONNREFUSED,
		"the exporter is in another network namespace, or has ended; set SHIM_RUNTIME_DIR on both sides to a folder that they share");
}

static int send_request(const struct entry *entry, struct socket_call *call)
{
	int sock = unix_connect(&entry->share->ctx->settings,
				server_name(entry->key.exporter));
	int err;

	if (sock < 0)
		return sock == -ECONNREFUSED ? fail_unreachable(entry) : sock;
	err = unix_send(sock, &call->request, sizeof(call->request), NULL, 0);
	if (err)
		unix_close(sock);
	else
		call->sock = sock;
	return err == -ECONNRESET ? -EAGAIN : err;
}

static bool is_proved(const struct entry *entry,
		      const struct exchange *exchange, size_t len)
{
	const struct reply *reply = &exchange->reply;
	uint8_t proof[SECRET_SIZE];

	if (len < offsetof(struct reply, body.desc.metadata) ||
	    len != SECRET_SIZE + reply_body_size(reply))
		return false;
	secret_mac(entry->key.token, &reply->body, len - SECRET_SIZE, proof);
	return secret_equal(proof, reply->proof) &&
	       secret_equal(reply->body.nonce,
			    exchange->call->request.body.nonce);
}

/* Returns the answer's length, or -EAGAIN if it may yet come. Never waits. */
static ssize_t ask(const struct entry *entry, struct exchange *exchange)
{
	struct socket_call *call = exchange->call;
	ssize_t len;

	if (call->sock < 0)
		return send_request(entry, call) ?: -EAGAIN;
	len = unix_peek(call->sock, &exchange->reply, sizeof(exchange->reply));
	if (len > 0 && is_proved(entry, exchange, len)) {
		exchange->fd_count = ARRAY_SIZE(exchange->fds);
		len = unix_recv_sockets(call->sock, &exchange->reply,
					sizeof(exchange->reply), exchange->fds,
					&exchange->fd_count,
					entry_has_bundle(entry));
	}
	if (len != -ECONNRESET)
		return len;
	unix_close(call->sock);
	call->sock = -1;
	return -EAGAIN;
}

static ssize_t await_answer(const struct entry *entry,
			    struct exchange *exchange, bool wait)
{
	const struct socket_call *call = exchange->call;
	ssize_t len;

	while ((len = ask(entry, exchange)) == -EAGAIN) {
		struct pollfd answer = { .fd = call->sock, .events = POLLIN };
		const int left = deadline_left_ms(call->deadline);

		if (!left)
			return fail(
				ETIMEDOUT,
				"the exporter did not answer in %u ms, so it is stopped, overloaded or out of descriptors; resume it, or use the module or pidfd route",
				entry->timeout_ms);
		if (!wait)
			return -EINPROGRESS;
		poll(&answer, 1, call->sock < 0 ? RETRY_MS : left);
	}
	return len;
}

static int fail_refused(const struct refusal *refusal)
{
	if (refusal->error == ESTALE)
		return fail_stale();
	if (refusal->error == EUSERS)
		return fail_too_many_importers();
	if (refusal->error == EPROTONOSUPPORT)
		return fail(
			EPROTONOSUPPORT,
			"the exporter's socket speaks version %u, and this libshim version %u; upgrade the older",
			refusal->version, SOCKET_VERSION);
	return fail(EIO, "the exporter cannot send the file: %s",
		    error_name(refusal->error));
}

static int check_answer(const struct entry *entry, struct exchange *exchange,
			size_t len)
{
	unsigned int fd_count = form_has_file(entry->handle.form);

	if (len == sizeof(exchange->refusal))
		return fail_refused(&exchange->refusal);
	if (exchange->call->request.body.flags & REQUEST_TABLE)
		fd_count += 2;
	exchange->has_holds = exchange->call->request.body.flags &
				      REQUEST_HOLDS &&
			      (entry->counted || exchange->fd_count > fd_count);
	fd_count += exchange->has_holds;
	if (is_proved(entry, exchange, len) && exchange->fd_count == fd_count)
		return 0;
	return fail(
		EPROTO,
		"what answers on the exporter's socket is not the exporter of this handle");
}

/* Takes over @fds, which came after the file, and the connection if it stays. */
static int first_contact(struct entry *entry, const struct exchange *exchange,
			 const int *fds)
{
	struct socket_call *call = exchange->call;
	struct exporter *exporter = entry->exporter;
	int err = 0;

	share_lock(entry->share);
	if (call->request.body.flags & REQUEST_TABLE) {
		err = exporter_set_table(exporter, fds[0]);
		if (err)
			fd_close(fds[1]);
		else
			err = exporter_set_pipe(entry->share, exporter, fds[1]);
		fds += 2;
	}
	if (exchange->has_holds) {
		if (err) {
			fd_close(fds[0]);
		} else {
			err = holds_attach(exporter, fds[0], call->sock);
			call->sock = -1;
		}
	}
	share_unlock(entry->share);
	return err;
}

static int make_request(struct entry *entry, struct request *request)
{
	int err = random_fill(request->body.nonce, SECRET_SIZE);

	request->body.version = SOCKET_VERSION;
	request->body.generation = entry->handle.key.generation;
	share_lock(entry->share);
	request->body.flags = entry->exporter->liveness_pipe < 0 ?
				      REQUEST_TABLE :
				      0;
	if (entry_lacks_holds(entry))
		request->body.flags |= REQUEST_HOLDS;
	share_unlock(entry->share);
	secret_mac(entry->key.token, &request->body, sizeof(request->body),
		   request->proof);
	return err;
}

static int take_answer(struct entry *entry, struct exchange *exchange,
		       size_t len, struct fetched *fetched)
{
	const int err = check_answer(entry, exchange, len);
	const int *fds = exchange->fds;

	if (err) {
		while (exchange->fd_count)
			entry_close_file(entry, fds[--exchange->fd_count]);
		return err;
	}
	fetched->desc = exchange->reply.body.desc;
	if (form_has_file(entry->handle.form))
		fetched->fd = *fds++;
	return first_contact(entry, exchange, fds);
}

static int fetch(struct entry *entry, struct fetched *fetched)
{
	struct socket_call own = {}, *call = fetched->call ?: &own;
	struct exchange exchange = { .call = call };
	ssize_t len;
	int err;

	if (!call->deadline) {
		err = make_request(entry, &call->request);
		if (err)
			return err;
		call->sock = -1;
		call->deadline = deadline_in(entry->timeout_ms);
	}
	len = await_answer(entry, &exchange, !fetched->call);
	err = len < 0 ? (int)len : take_answer(entry, &exchange, len, fetched);
	if (err != -EINPROGRESS)
		socket_call_end(call);
	return err;
}

static int try_sockets(const struct settings *settings)
{
	struct unix_listener listener;
	uint8_t id[EXPORTER_ID_SIZE];
	int sock, err = random_fill(id, sizeof(id));

	err = err ?: unix_listen(&listener, settings, server_name(id));
	if (err)
		return err;
	sock = unix_connect(settings, listener.name);
	unix_close(sock);
	unix_unlisten(&listener, settings);
	return sock < 0 ? sock : 0;
}

static int support(struct shim_context *ctx, struct shim_support *out)
{
	const char *dir = ctx->settings.runtime_dir;
	int err = try_sockets(&ctx->settings);
	char detail[SHIM_ERROR_TEXT_MAX];

	if (err)
		return support_report(
			out, -err, shim_last_error(),
			"allow Unix sockets, and set SHIM_RUNTIME_DIR to a writable folder");
	snprintf(detail, sizeof(detail),
		 "Unix sockets, within this network namespace%s%.256s",
		 *dir ? " and through " : "", dir);
	return support_report(out, 0, detail, "");
}

const struct route socket_route = {
	.id = SHIM_ROUTE_SOCKET,
	.fetch = fetch,
	.support = support,
};
