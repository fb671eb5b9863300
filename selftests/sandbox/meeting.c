// SPDX-License-Identifier: GPL-2.0
#include "sandbox/meeting.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

#define BUFFER_SIZE (8 * KIB)
/* Enough for a direct copy. */
#define MESSAGE_SIZE (256 * KIB)
#define PATIENCE_MS 60000

/* What one side tells the test, which passes the owner's on to the visitor. */
struct report {
	struct shim_handle handle;
	struct shim_address address;
	bool exported, listens;
	struct outcome route, path;
	/* From the owner, at the end. */
	bool buffer_was_written;
	struct shim_peer_info visitor;
};

static bool is_filled(const char *bytes, size_t len, char value)
{
	return bytes[0] == value && !memcmp(bytes, bytes + 1, len - 1);
}

static bool succeeds(struct outcome *outcome, int result)
{
	if (result < 0)
		outcome_fail(outcome, shim_last_error());
	return result >= 0;
}

/* The promises are for machines without RDMA. */
static bool open_endpoint(struct shim_context *ctx, struct shim_endpoint **ep,
			  struct outcome *outcome)
{
	struct shim_endpoint_opts opts = { .struct_size = sizeof(opts) };

	if (!access("/dev/infiniband", F_OK))
		opts.paths = SHIM_PATH_SHM | SHIM_PATH_TCP;
	outcome_start(outcome);
	return succeeds(outcome, shim_endpoint_open(ctx, &opts, ep));
}

/* Returns one message to its sender, and goes on until the test speaks. */
static void echo(struct shim_endpoint *ep, int sock, struct report *report)
{
	struct pollfd fds[] = { { sock, POLLIN, 0 },
				{ shim_endpoint_fd(ep), POLLIN, 0 } };
	static char message[MESSAGE_SIZE];
	struct shim_completion done;

	MUST(!shim_recv(ep, SHIM_PEER_ANY, message, sizeof(message), NULL));
	while (!fds[0].revents) {
		if (shim_poll(ep, &done, 1) && done.op == SHIM_OP_RECV) {
			report->visitor.struct_size = sizeof(report->visitor);
			MUST(!done.error);
			MUST(!shim_peer_query(ep, done.peer, &report->visitor));
			MUST(!shim_send(ep, done.peer, message, done.len,
					NULL));
		}
		if (!shim_endpoint_arm(ep))
			poll(fds, ARRAY_SIZE(fds), -1);
	}
}

static void run_owner(int sock, void *arg)
{
	struct report *report = arg;
	struct shim_endpoint *ep = NULL;
	struct shim_export *exp = NULL;
	struct shim_context *ctx;
	void *buffer = NULL;

	MUST(!shim_context_open(NULL, &ctx));
	outcome_start(&report->route);
	report->exported =
		succeeds(&report->route,
			 shim_mem_alloc(ctx, BUFFER_SIZE, NULL, &buffer) ?:
				 shim_export_mem(ctx, buffer, BUFFER_SIZE, NULL,
						 &exp));
	if (report->exported) {
		memset(buffer, 'o', BUFFER_SIZE);
		report->handle = *shim_export_handle(exp);
	}
	report->listens = open_endpoint(ctx, &ep, &report->path);
	if (report->listens)
		report->address = *shim_endpoint_address(ep);
	test_send(sock, report, sizeof(*report));

	if (report->listens)
		echo(ep, sock, report);
	MUST(test_await(sock));
	report->buffer_was_written = exp && is_filled(buffer, BUFFER_SIZE, 'v');
	test_send(sock, report, sizeof(*report));
	MUST(!shim_endpoint_close(ep) && !shim_export_release(exp));
	MUST(!shim_mem_free(ctx, buffer) && !shim_context_close(ctx));
}

static void visit_buffer(struct shim_context *ctx, struct report *report)
{
	const struct shim_import_opts opts = { .struct_size = sizeof(opts),
					       .timeout_ms = PATIENCE_MS };
	struct shim_import_info info = { .struct_size = sizeof(info) };
	struct shim_import *imp;

	outcome_start(&report->route);
	if (!succeeds(&report->route,
		      shim_import_open(ctx, &report->handle, &opts, &imp)))
		return;
	MUST(!shim_import_query(imp, &info));
	report->route.way = info.route;
	MUST(is_filled(shim_import_ptr(imp), BUFFER_SIZE, 'o'));
	memset(shim_import_ptr(imp), 'v', BUFFER_SIZE);
	MUST(!shim_import_release(imp));
}

static void exchange(struct shim_endpoint *ep, char *message,
		     struct report *report)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };
	static char answer[MESSAGE_SIZE];
	struct shim_completion done = {};
	shim_peer_t peer;

	memset(message, 'm', MESSAGE_SIZE);
	MUST(!shim_peer_add(ep, &report->address, &peer));
	if (!succeeds(&report->path,
		      shim_send(ep, peer, message, MESSAGE_SIZE, NULL) ?:
			      shim_recv(ep, peer, answer, sizeof(answer),
					NULL)))
		return;
	for (int i = 0; i < 2 && !done.error; i++)
		MUST(shim_wait(ep, &done, 1, PATIENCE_MS) == 1);
	MUST(!shim_peer_query(ep, peer, &info));
	if (done.error) {
		outcome_fail(&report->path, info.reason);
		return;
	}
	MUST(is_filled(answer, sizeof(answer), 'm'));
	report->path.way = info.path;
}

static void run_visitor(int sock, void *arg)
{
	const struct shim_mem_opts visible = { .struct_size = sizeof(visible),
					       .flags = SHIM_MEM_PEER_VISIBLE };
	static char ordinary[MESSAGE_SIZE];
	struct report *report = arg;
	struct shim_endpoint *ep = NULL;
	struct shim_context *ctx;
	void *message = NULL;

	MUST(!shim_context_open(NULL, &ctx));
	if (report->exported)
		visit_buffer(ctx, report);
	shim_mem_alloc(ctx, MESSAGE_SIZE, &visible, &message);
	if (report->listens && open_endpoint(ctx, &ep, &report->path))
		exchange(ep, message ?: ordinary, report);
	test_send(sock, report, sizeof(*report));
	MUST(!shim_endpoint_close(ep));
	MUST(!shim_mem_free(ctx, message) && !shim_context_close(ctx));
}

/* A large message takes one copy wherever its receiver can import. */
static void check_protocol(const struct mix *mix,
			   const struct shim_peer_info *info)
{
	const bool direct = info->path == SHIM_PATH_SHM &&
			    promised_route(&mix->visitor, &mix->owner).way;

	/* On a busy machine the receiver does not wait for the socket route. */
	if (direct && strstr(info->reason, "did not answer"))
		return;
	MUST(info->received[SHIM_PROTOCOL_DIRECT] ==
	     (direct ? MESSAGE_SIZE : 0));
}

static struct report meet(const struct mix *mix)
{
	struct report seen = {}, last;
	struct test_child owner, visitor;

	owner = box_start(&mix->owner, OWNER, run_owner, &seen);
	MUST(test_recv(owner.sock, &seen, sizeof(seen)));
	visitor = box_start(&mix->visitor, VISITOR, run_visitor, &seen);
	MUST(test_recv(visitor.sock, &seen, sizeof(seen)));
	test_notify(owner.sock);
	MUST(test_recv(owner.sock, &last, sizeof(last)));
	MUST(!test_child_wait(&visitor) && !test_child_wait(&owner));

	MUST(last.buffer_was_written == !!seen.route.way);
	MUST(last.visitor.path == seen.path.way);
	seen.visitor = last.visitor;
	return seen;
}

bool gives(struct mix mix, struct promise route, struct promise path)
{
	const struct report report = meet(&mix);
	const bool kept = promise_kept(&mix, "route", route, &report.route);

	return promise_kept(&mix, "path", path, &report.path) && kept;
}

bool is_as_promised(struct mix mix)
{
	const struct report report = meet(&mix);

	if (!promise_kept(&mix, "route",
			  promised_route(&mix.owner, &mix.visitor),
			  &report.route) ||
	    !promise_kept(&mix, "path", promised_path(&mix), &report.path))
		return false;
	check_protocol(&mix, &report.visitor);
	return true;
}
