// SPDX-License-Identifier: MIT
/*
 * A cache server lends pages of device memory to clients, without a copy. There
 * are more clients than pages. One client finishes, one is killed, and one has
 * its request aborted. Usage: cache_server host|dmabuf|cuda|ze|rocr
 *
 * A GPU mapping cannot be taken away from a process. So an abort revokes the
 * export, and the page is used again once its client has let go or died.
 */
#include <errno.h>
#include <shim/shim.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	FINISHES,
	IS_KILLED,
	IS_ABORTED,
	CLIENTS
};
enum {
	PAGES = 2,
	PAGE_SIZE = 2 << 20
};

/* Tags. ABORT and RETURN differ in one bit, so that one receive takes either. */
enum {
	GET,
	PAGE,
	ABORT,
	RETURN
};

struct page {
	void *device;
	struct shim_export *exp;
	int client;
};

static struct shim_context *ctx;
static struct shim_endpoint *ep;

static void check(int result)
{
	if (result >= 0)
		return;
	fprintf(stderr, "%s\n", shim_last_error());
	exit(1);
}

/* Waits for the one operation that was just started. */
static void finish(int started)
{
	struct shim_completion done;

	check(started);
	check(shim_wait(ep, &done, 1, -1));
	if (done.error) {
		fprintf(stderr, "%s\n", strerror(done.error));
		exit(1);
	}
}

static int run_client(int who, const struct shim_address *address)
{
	struct shim_event event = { .struct_size = sizeof(event) };
	struct shim_handle handle;
	struct shim_import *imp;
	shim_peer_t server;
	char text[32];

	check(shim_context_open(NULL, &ctx));
	check(shim_endpoint_open(ctx, NULL, &ep));
	check(shim_peer_add(ep, address, &server));
	finish(shim_tsend(ep, server, &who, sizeof(who), GET, NULL));
	finish(shim_trecv(ep, server, &handle, sizeof(handle), PAGE, 0, NULL));

	/* A real client would hand shim_import_ptr() to its GPU kernels. */
	check(shim_import_open(ctx, &handle, NULL, &imp));
	check(shim_import_read(imp, 0, text, sizeof(text)));
	printf("client %d: read \"%s\"\n", who, text);

	if (who == IS_KILLED)
		raise(SIGKILL);
	if (who == IS_ABORTED) {
		finish(shim_tsend(ep, server, NULL, 0, ABORT, NULL));
		check(shim_event_read(ctx, &event, -1));
		if (event.type == SHIM_EVENT_REVOKED)
			printf("client %d: revoked\n", who);
	}
	check(shim_import_release(imp));
	finish(shim_tsend(ep, server, NULL, 0, RETURN, NULL));
	check(shim_endpoint_close(ep));
	check(shim_context_close(ctx));
	return 0;
}

/* A free page is a posted receive, so requests queue until there is one. */
static void offer(struct page *page)
{
	check(shim_trecv(ep, SHIM_PEER_ANY, &page->client, sizeof(page->client),
			 GET, 0, page));
}

static int lend(struct page *page, shim_peer_t peer)
{
	char text[32] = "";

	snprintf(text, sizeof(text), "entry %d", page->client);
	check(shim_mem_copy(ctx, page->device, text, sizeof(text)));
	/* A new handle for each loan, so that an old one never opens the page. */
	check(shim_export_mem(ctx, page->device, PAGE_SIZE, NULL, &page->exp));
	return shim_tsend(ep, peer, shim_export_handle(page->exp),
			  SHIM_HANDLE_SIZE, PAGE, page);
}

static void take_back(struct page *page, bool returned)
{
	printf("server: client %d %s\n", page->client,
	       returned ? "returned its page" : "is gone");
	check(shim_export_release(page->exp));
	page->exp = NULL;
	offer(page);
}

/* Each page has one operation pending. Returns whether its loan has ended. */
static bool advance(struct page *page, const struct shim_completion *done)
{
	int err;

	if (!page->exp && done->error) {
		offer(page);
		return false;
	}
	if (done->error || done->tag == RETURN) {
		take_back(page, !done->error);
		return true;
	}
	if (done->tag == ABORT)
		check(shim_export_revoke(page->exp));

	/* A receive that names its peer fails if that peer dies. */
	if (done->tag == GET)
		err = lend(page, done->peer);
	else
		err = shim_trecv(ep, done->peer, NULL, 0, ABORT, ABORT ^ RETURN,
				 page);
	if (err == -ECONNRESET) {
		take_back(page, false);
		return true;
	}
	check(err);
	return false;
}

static void serve(enum shim_mem_kind kind, int address_pipe)
{
	const struct shim_mem_opts opts = { .struct_size = sizeof(opts),
					    .kind = kind };
	struct page pages[PAGES] = { 0 };

	check(shim_context_open(NULL, &ctx));
	for (int i = 0; i < PAGES; i++)
		check(shim_mem_alloc(ctx, PAGE_SIZE, &opts, &pages[i].device));
	check(shim_endpoint_open(ctx, NULL, &ep));
	for (int i = 0; i < PAGES; i++)
		offer(&pages[i]);
	for (int who = 0; who < CLIENTS; who++)
		if (write(address_pipe, shim_endpoint_address(ep),
			  SHIM_ADDRESS_SIZE) != SHIM_ADDRESS_SIZE)
			exit(1);

	for (int ended = 0; ended < CLIENTS;) {
		struct shim_completion done;

		check(shim_wait(ep, &done, 1, -1));
		ended += advance(done.user_data, &done);
	}

	check(shim_endpoint_close(ep));
	for (int i = 0; i < PAGES; i++)
		check(shim_mem_free(ctx, pages[i].device));
	check(shim_context_close(ctx));
}

int main(int argc, char **argv)
{
	enum shim_mem_kind kind = SHIM_MEM_HOST;
	struct shim_address address;
	int fds[2];

	while (argc == 2 && shim_mem_kind_name(kind) &&
	       strcmp(shim_mem_kind_name(kind), argv[1]) != 0)
		kind++;
	if (argc != 2 || !shim_mem_kind_name(kind)) {
		fputs("usage: cache_server host|dmabuf|cuda|ze|rocr\n", stderr);
		return 2;
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	if (pipe(fds))
		return 1;

	/* GPU drivers do not survive fork(), so the clients start first. */
	for (int who = 0; who < CLIENTS; who++) {
		if (fork() != 0)
			continue;
		close(fds[1]);
		if (read(fds[0], &address, sizeof(address)) != sizeof(address))
			return 1;
		return run_client(who, &address);
	}
	serve(kind, fds[1]);
	while (wait(NULL) > 0)
		continue;
	return 0;
}
