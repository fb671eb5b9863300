// SPDX-License-Identifier: MIT
/*
 * Handing over a paged KV cache. Run these in any order, and kill and restart
 * either at any time:
 *
 *	kv_cache prefill FILE [host|dmabuf|cuda|ze|rocr]
 *	seq 100 | kv_cache decode FILE [KIND]
 *
 * Decode asks for each prompt. Prefill fills some free pages, and replies with
 * their numbers. Decode reads them all with one list, whose notification tells
 * prefill that they are free again. FILE holds prefill's current address.
 */
#include <errno.h>
#include <fcntl.h>
#include <shim/shim.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	LAYERS = 4,
	PAGES = 64,
	PAGE_BYTES = 8192,
	PROMPT_PAGES = 16,
};

/* Keys die with their process, so they travel with each reply. */
struct page_table {
	uint64_t keys[LAYERS];
	uint64_t count;
	uint64_t pages[PROMPT_PAGES];
};

static struct shim_context *ctx;
static struct shim_endpoint *ep;
static char *layers[LAYERS];
/* In prefill: the decode process that each page is kept for, or 0. */
static shim_peer_t kept_for[PAGES];

static void check(int result)
{
	if (result >= 0)
		return;
	fprintf(stderr, "%s\n", shim_last_error());
	exit(1);
}

/* Stands for the model: what page @index of a prompt holds in @layer. */
static const char *compute(long prompt, int layer, uint64_t index)
{
	static char page[PAGE_BYTES];

	memset(page, (int)prompt, sizeof(page));
	sprintf(page, "%ld/%d/%d", prompt, layer, (int)index);
	return page;
}

static void fill_pages(shim_peer_t peer, long prompt, struct page_table table)
{
	/* An injected message is copied at once, and this one has no completion. */
	const struct shim_msg reply = {
		.struct_size = sizeof(reply),
		.flags = SHIM_MSG_INJECT | SHIM_MSG_QUIET,
		.iov = &(struct iovec){ &table, sizeof(table) },
		.iov_count = 1,
		.peer = peer,
	};

	for (size_t page = 0; page < PAGES && table.count < PROMPT_PAGES;
	     page++) {
		if (kept_for[page])
			continue;
		/* Meanwhile, the progress thread serves reads of other pages. */
		for (int i = 0; i < LAYERS; i++)
			check(shim_mem_copy(ctx, layers[i] + page * PAGE_BYTES,
					    compute(prompt, i, table.count),
					    PAGE_BYTES));
		kept_for[page] = peer;
		table.pages[table.count++] = page;
	}
	printf("prompt %ld: ready\n", prompt);
	/* Any other error means that it is lost, and an event will say so. */
	while (shim_sendmsg(ep, &reply) == -EAGAIN)
		usleep(100);
}

static void free_pages(shim_peer_t peer, const char *why)
{
	int count = 0;

	for (int page = 0; page < PAGES; page++) {
		if (kept_for[page] == peer)
			kept_for[page] = 0;
		count += !kept_for[page];
	}
	printf("%s: %d pages free\n", why, count);
}

static void prefill(const char *file)
{
	/* An address holds a secret, so only this user may read the file. */
	const int fd = open(file, O_WRONLY | O_CREAT, 0600);
	const struct shim_region_opts read_only = {
		.struct_size = sizeof(read_only),
		.access = SHIM_ACCESS_READ,
	};
	struct page_table empty = { 0 };
	struct shim_completion done;
	struct shim_region *region;
	long prompt;

	for (int i = 0; i < LAYERS; i++) {
		check(shim_region_open(ep, layers[i],
				       (size_t)PAGES * PAGE_BYTES, &read_only,
				       &region));
		empty.keys[i] = shim_region_key(region);
	}
	if (write(fd, shim_endpoint_address(ep), SHIM_ADDRESS_SIZE) < 0) {
		perror(file);
		exit(1);
	}
	close(fd);

	check(shim_recv(ep, SHIM_PEER_ANY, &prompt, sizeof(prompt), NULL));
	for (;;) {
		if (shim_wait(ep, &done, 1, -1) != 1)
			continue;
		if (done.op == SHIM_OP_REMOTE_READ) {
			free_pages(done.peer, "handed over");
		} else if (done.op == SHIM_OP_PEER_LOST) {
			/* This also drops a request that it left behind. */
			shim_peer_remove(ep, done.peer);
			free_pages(done.peer, "decode is gone");
		} else if (done.op == SHIM_OP_RECV) {
			if (!done.error)
				fill_pages(done.peer, prompt, empty);
			check(shim_recv(ep, SHIM_PEER_ANY, &prompt,
					sizeof(prompt), NULL));
		}
	}
}

/* Takes the result of starting an operation, and gives that of the operation. */
static int finish(int err)
{
	struct shim_completion done;

	if (err)
		return err;
	while (shim_wait(ep, &done, 1, -1) != 1)
		continue;
	return -done.error;
}

/* Each step names the peer, and so fails if that dies. */
static int fetch(shim_peer_t peer, long prompt)
{
	const struct shim_msg notify = { .struct_size = sizeof(notify),
					 .flags = SHIM_MSG_DATA,
					 .peer = peer };
	struct shim_rma_segment list[LAYERS * PROMPT_PAGES];
	struct page_table table;
	size_t count = 0;
	int err = finish(shim_send(ep, peer, &prompt, sizeof(prompt), NULL));

	if (err)
		return err;
	printf("prompt %ld: asked\n", prompt);
	err = finish(shim_recv(ep, peer, &table, sizeof(table), NULL));
	if (err || table.count != PROMPT_PAGES)
		return err ? err : -ENOSPC;

	for (int i = 0; i < LAYERS; i++)
		for (size_t page = 0; page < PROMPT_PAGES; page++)
			list[count++] = (struct shim_rma_segment){
				.buf = layers[i] + page * PAGE_BYTES,
				.key = table.keys[i],
				.offset = table.pages[page] * PAGE_BYTES,
				.len = PAGE_BYTES,
			};
	return finish(shim_read_list(ep, &notify, list, count));
}

/* A restarted process has a new address, and so is a new peer. */
static shim_peer_t find_prefill(const char *file)
{
	for (;; usleep(20000)) {
		const int fd = open(file, O_RDONLY);
		struct shim_address address;
		const ssize_t len = read(fd, &address, sizeof(address));
		shim_peer_t peer;

		close(fd);
		if (len == sizeof(address) &&
		    !shim_peer_add(ep, &address, &peer))
			return peer;
	}
}

static bool cache_is_right(long prompt)
{
	char page[PAGE_BYTES];

	for (int i = 0; i < LAYERS; i++) {
		for (size_t index = 0; index < PROMPT_PAGES; index++) {
			check(shim_mem_copy(ctx, page,
					    layers[i] + index * PAGE_BYTES,
					    PAGE_BYTES));
			if (memcmp(page, compute(prompt, i, index),
				   PAGE_BYTES) != 0)
				return false;
		}
	}
	return true;
}

static void decode(const char *file)
{
	shim_peer_t peer = find_prefill(file);
	char line[32];
	int err;

	while (fgets(line, sizeof(line), stdin)) {
		const long prompt = strtol(line, NULL, 10);

		while ((err = fetch(peer, prompt))) {
			printf("prompt %ld: %s; trying again\n", prompt,
			       strerror(-err));
			check(shim_peer_remove(ep, peer));
			usleep(100000);
			peer = find_prefill(file);
		}
		printf("prompt %ld: %s\n", prompt,
		       cache_is_right(prompt) ? "intact" : "damaged");
	}
}

int main(int argc, char **argv)
{
	const bool is_prefill = argc > 1 && !strcmp(argv[1], "prefill");
	struct shim_endpoint_opts opts = { .struct_size = sizeof(opts) };
	struct shim_mem_opts memory = { .struct_size = sizeof(memory),
					.kind = SHIM_MEM_HOST };

	while (argc > 3 && shim_mem_kind_name(memory.kind) &&
	       strcmp(shim_mem_kind_name(memory.kind), argv[3]) != 0)
		memory.kind++;
	if (argc < 3 || (!is_prefill && strcmp(argv[1], "decode") != 0) ||
	    !shim_mem_kind_name(memory.kind)) {
		fputs("usage: kv_cache prefill|decode FILE [KIND]\n", stderr);
		return 2;
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	if (is_prefill) {
		opts.flags = SHIM_ENDPOINT_AUTO_PROGRESS |
			     SHIM_ENDPOINT_PEER_EVENTS;
		/* A decode process on this host then copies from a mapping. */
		memory.flags = SHIM_MEM_PEER_VISIBLE;
	}

	check(shim_context_open(NULL, &ctx));
	for (int i = 0; i < LAYERS; i++)
		check(shim_mem_alloc(ctx, (size_t)PAGES * PAGE_BYTES, &memory,
				     (void **)&layers[i]));
	check(shim_endpoint_open(ctx, &opts, &ep));
	if (is_prefill)
		prefill(argv[2]);
	else
		decode(argv[2]);
	return 0;
}
