// SPDX-License-Identifier: MIT
/*
 * "make demo": a producer shares a buffer with a consumer in another process,
 * and then the two exchange small and large messages. Every byte is checked.
 */
#include <err.h>
#include <errno.h>
#include <shim/shim.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define BUFFER_MIB 32
#define BUFFER_SIZE (BUFFER_MIB * MIB)
#define BUFFER_WORDS (BUFFER_SIZE / sizeof(uint64_t))
#define PHASE_SECONDS 0.4
#define PINGS_PER_CLOCK_READ 100
#define PATIENCE_MS 60000

/* What the consumer is asked to do next. Any smaller number is a ping. */
#define ASK_STREAM (UINT64_MAX - 1)
#define ASK_FINISH UINT64_MAX

struct side {
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	shim_peer_t peer;
};

static void must(int ret, const char *action)
{
	if (ret < 0)
		errx(EXIT_FAILURE, "cannot %s: %s", action, shim_last_error());
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void open_side(struct side *side)
{
	*side = (struct side){ .peer = SHIM_PEER_ANY };
	must(shim_context_open(NULL, &side->ctx), "start");
	must(shim_endpoint_open(side->ctx, NULL, &side->ep),
	     "open an endpoint");
}

static void close_side(struct side *side)
{
	must(shim_endpoint_close(side->ep), "close the endpoint");
	must(shim_context_close(side->ctx), "close the context");
}

static struct shim_peer_info query_peer(const struct side *side)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };

	must(shim_peer_query(side->ep, side->peer, &info), "query the peer");
	return info;
}

/* Waits for the one operation that is under way. */
static void complete(struct side *side)
{
	struct shim_completion done;
	int count;

	do {
		count = shim_wait(side->ep, &done, 1, PATIENCE_MS);
	} while (count == -EINTR);
	must(count, "wait");
	if (!count)
		errx(EXIT_FAILURE, "the other process does not answer");
	side->peer = done.peer;
	if (done.error)
		errx(EXIT_FAILURE, "a message failed: %s: %s",
		     strerror(done.error), query_peer(side).reason);
}

static void put(struct side *side, const void *buf, size_t len)
{
	struct shim_completion none;
	int ret;

	while ((ret = shim_send(side->ep, side->peer, buf, len, NULL)) ==
	       -EAGAIN)
		must(shim_poll(side->ep, &none, 1), "make progress");
	must(ret, "send");
	complete(side);
}

static void take(struct side *side, void *buf, size_t len)
{
	must(shim_recv(side->ep, side->peer, buf, len, NULL), "receive");
	complete(side);
}

static void put_word(struct side *side, uint64_t word)
{
	put(side, &word, sizeof(word));
}

static uint64_t take_word(struct side *side)
{
	uint64_t word;

	take(side, &word, sizeof(word));
	return word;
}

static uint64_t pattern(size_t index)
{
	return (index + 1) * 0x9e3779b97f4a7c15;
}

static void verify(const uint64_t *words, const char *what)
{
	for (size_t i = 0; i < BUFFER_WORDS; i++)
		if (words[i] != pattern(i))
			errx(EXIT_FAILURE, "%s differs at byte %zu", what,
			     i * sizeof(*words));
}

static void consume_buffer(struct side *side)
{
	struct shim_import_info info = { .struct_size = sizeof(info) };
	struct shim_handle handle;
	struct shim_import *imp;

	take(side, &handle, sizeof(handle));
	must(shim_import_open(side->ctx, &handle, NULL, &imp),
	     "import the buffer");
	must(shim_import_query(imp, &info), "query the import");
	put_word(side, info.route);

	take_word(side);
	verify(shim_import_ptr(imp), "the shared buffer");
	must(shim_import_release(imp), "release the import");
	put_word(side, 0);
}

static void consume_messages(struct side *side)
{
	void *copy = calloc(1, BUFFER_SIZE);
	uint64_t request;

	if (!copy)
		errx(EXIT_FAILURE, "out of memory");
	do {
		request = take_word(side);
		for (size_t i = 0; request == ASK_STREAM && i < BUFFER_MIB; i++)
			take(side, (char *)copy + i * MIB, MIB);
		if (request == ASK_FINISH)
			verify(copy, "what was received");
		put_word(side, request);
	} while (request != ASK_FINISH);
	free(copy);
}

static int consume(int address_pipe)
{
	struct shim_address address;
	struct side side;

	/* The producer has said why it failed. */
	if (read(address_pipe, &address, sizeof(address)) != sizeof(address))
		return EXIT_FAILURE;
	open_side(&side);
	must(shim_peer_add(side.ep, &address, &side.peer), "add the producer");
	put_word(&side, 0);

	consume_buffer(&side);
	consume_messages(&side);
	close_side(&side);
	return EXIT_SUCCESS;
}

static void share_buffer(struct side *side, uint64_t *words)
{
	struct shim_export *exp;
	uint64_t route;

	must(shim_export_mem(side->ctx, words, BUFFER_SIZE, NULL, &exp),
	     "export the buffer");
	put(side, shim_export_handle(exp), sizeof(struct shim_handle));
	route = take_word(side);

	/* Written after the import, this can be seen only in the same pages. */
	for (size_t i = 0; i < BUFFER_WORDS; i++)
		words[i] = pattern(i);
	put_word(side, 0);
	take_word(side);

	printf("shared %d MiB by route %s: no copy, verified\n", BUFFER_MIB,
	       shim_route_name(route));
	must(shim_export_release(exp), "release the export");
}

static void ask(struct side *side, uint64_t request, const char *stream)
{
	put_word(side, request);
	for (size_t i = 0; stream && i < BUFFER_MIB; i++)
		put(side, stream + i * MIB, MIB);
	if (take_word(side) != request)
		errx(EXIT_FAILURE, "an answer differs from its request");
}

static void send_small(struct side *side)
{
	double start = now(), seconds;
	uint64_t pings = 0;

	do {
		for (int i = 0; i < PINGS_PER_CLOCK_READ; i++)
			ask(side, pings++, NULL);
		seconds = now() - start;
	} while (seconds < PHASE_SECONDS);

	printf("sent 8-byte messages by path %s: %.2f us one way, verified\n",
	       shim_path_name(query_peer(side).path),
	       seconds * 1e6 / 2 / (double)pings);
}

static void send_large(struct side *side, const void *buffer)
{
	double start, seconds, bytes = 0;
	struct shim_peer_info info;

	/* The first pass faults the consumer's pages in. */
	ask(side, ASK_STREAM, buffer);
	start = now();
	do {
		ask(side, ASK_STREAM, buffer);
		bytes += BUFFER_SIZE;
		seconds = now() - start;
	} while (seconds < PHASE_SECONDS);
	info = query_peer(side);
	ask(side, ASK_FINISH, NULL);

	printf("sent 1 MiB messages by path %s, in %s: %.2f GB/s, verified\n",
	       shim_path_name(info.path),
	       info.sent[SHIM_PROTOCOL_DIRECT] ? "one copy" : "a pipeline",
	       bytes / seconds / 1e9);
}

static void produce(int address_pipe)
{
	struct shim_mem_opts opts = { .struct_size = sizeof(opts),
				      .flags = SHIM_MEM_PEER_VISIBLE };
	struct side side;
	void *buffer;

	open_side(&side);
	must(shim_mem_alloc(side.ctx, BUFFER_SIZE, &opts, &buffer), "allocate");
	if (write(address_pipe, shim_endpoint_address(side.ep),
		  sizeof(struct shim_address)) < 0)
		err(EXIT_FAILURE, "cannot pass on the address");
	take_word(&side);

	share_buffer(&side, buffer);
	send_small(&side);
	send_large(&side, buffer);
	must(shim_mem_free(side.ctx, buffer), "free the buffer");
	close_side(&side);
}

int main(void)
{
	int ends[2], status;
	pid_t consumer;

	setvbuf(stdout, NULL, _IOLBF, 0);
	consumer = pipe(ends) ? -1 : fork();
	if (consumer < 0)
		err(EXIT_FAILURE, "cannot start the consumer");
	if (!consumer) {
		close(ends[1]);
		return consume(ends[0]);
	}

	printf("libshim %s, from process %d to process %d:\n", shim_version(),
	       getpid(), consumer);
	produce(ends[1]);
	if (waitpid(consumer, &status, 0) < 0 || status)
		errx(EXIT_FAILURE, "the consumer failed");
	return EXIT_SUCCESS;
}
