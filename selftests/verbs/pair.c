// SPDX-License-Identifier: GPL-2.0
#include "pair.h"

#include <sched.h>
#include <sys/mman.h>

#include "endpoint/endpoint.h"
#include "path/verbs/verbs.h"
#include "proto/staging.h"

int side_try_open(struct side *side, const struct shim_endpoint_opts *given)
{
	struct shim_endpoint_opts opts = {};

	if (given)
		opts = *given;
	opts.struct_size = sizeof(opts);
	opts.paths |= SHIM_PATH_VERBS;
	opts.iface = getenv("TEST_RDMA_IFACE");
	MUST(opts.iface);

	*side = (struct side){};
	MUST(!shim_context_open(NULL, &side->ctx));
	return shim_endpoint_open(side->ctx, &opts, &side->ep);
}

void side_open(struct side *side, const struct shim_endpoint_opts *opts)
{
	MUST(!side_try_open(side, opts));
}

void side_close(struct side *side)
{
	MUST(!shim_endpoint_close(side->ep));
	MUST(!shim_context_close(side->ctx));
	*side = (struct side){};
}

void side_meet(struct side *side, int sock)
{
	struct shim_address theirs;

	side_open(side, NULL);
	test_send(sock, shim_endpoint_address(side->ep), sizeof(theirs));
	MUST(test_recv(sock, &theirs, sizeof(theirs)));
	MUST(!shim_peer_add(side->ep, &theirs, &side->peer));
}

void pair_connect(struct side *a, struct side *b)
{
	MUST(!shim_peer_add(a->ep, shim_endpoint_address(b->ep), &a->peer));
	MUST(!shim_peer_add(b->ep, shim_endpoint_address(a->ep), &b->peer));
	a->other = b;
	b->other = a;
}

void pair_open(struct side *a, struct side *b)
{
	side_open(a, NULL);
	side_open(b, NULL);
	pair_connect(a, b);
}

void pair_close(struct side *a, struct side *b)
{
	side_close(a);
	side_close(b);
	MUST(!spy.objects);
}

void side_turn(struct side *side)
{
	MUST(!shim_poll(side->ep, NULL, 0));
	if (side->other)
		MUST(!shim_poll(side->other->ep, NULL, 0));
	/* Soft-RoCE does its work on the same CPUs. */
	sched_yield();
}

struct shim_completion side_next(struct side *side)
{
	struct shim_completion done;

	TURN_UNTIL(side, shim_poll(side->ep, &done, 1) == 1);
	return done;
}

struct shim_peer_info side_info(struct side *side)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };

	MUST(!shim_peer_query(side->ep, side->peer, &info));
	return info;
}

struct verbs_link *side_link(struct side *side)
{
	return verbs_link_of(conn_find(conns_of(side->ep), side->peer)->link);
}

/* No two words of it are alike, nor are two seeds' words. */
static void *make_pattern(size_t len, unsigned int seed)
{
	const size_t count = len / sizeof(uint64_t) + 1;
	uint64_t *words = malloc(count * sizeof(*words));

	MUST(words);
	for (size_t i = 0; i < count; i++)
		words[i] = (i << 24) + seed;
	return words;
}

void side_fill(struct side *side, void *buf, size_t len, unsigned int seed)
{
	void *pattern = make_pattern(len, seed);

	MUST(!shim_mem_copy(side->ctx, buf, pattern, len));
	free(pattern);
}

bool side_holds(struct side *side, const void *buf, size_t len,
		unsigned int seed)
{
	void *pattern = make_pattern(len, seed), *found = malloc(len + 1);
	bool same;

	MUST(found && !shim_mem_copy(side->ctx, found, buf, len));
	same = !memcmp(found, pattern, len);
	free(found);
	free(pattern);
	return same;
}

void *side_alloc(struct side *side, enum shim_mem_kind kind, size_t len)
{
	const struct shim_mem_opts opts = { sizeof(opts), .kind = kind };
	void *buf;

	MUST(!shim_mem_alloc(side->ctx, len, &opts, &buf));
	return buf;
}

void *map_anonymous(void *at, size_t len)
{
	void *buf = mmap(at, len, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1,
			 0);

	MUST(buf != MAP_FAILED);
	return buf;
}

void must_move(struct side *from, void *source, void *sink, size_t len)
{
	static unsigned int seed;
	struct side *to = from->other;
	struct shim_completion received;

	side_fill(from, source, len, ++seed);
	MUST(!shim_recv(to->ep, SHIM_PEER_ANY, sink, len, NULL));
	MUST(!shim_send(from->ep, from->peer, source, len, NULL));
	MUST(!side_next(from).error);
	received = side_next(to);
	MUST(!received.error && received.len == len);
	MUST(side_holds(to, sink, len, seed));
}

void must_exchange(struct side *from, size_t len)
{
	char *source = malloc(len + 1), *sink = malloc(len + 1);

	MUST(source && sink);
	sink[len] = (char)CANARY;
	must_move(from, source, sink, len);
	MUST(sink[len] == (char)CANARY);
	free(source);
	free(sink);
}

unsigned int side_chunks(const struct side *side)
{
	return side_chunks_out(side) + side->ep->proto.staging.idle_count;
}

unsigned int side_chunks_out(const struct side *side)
{
	return side->ep->proto.staging.in_use;
}

size_t side_idle_chunks(const struct side *side, struct iovec *chunks)
{
	size_t count = 0;

	list_for_each(pos, &side->ep->proto.staging.idle) {
		MUST(count < CHUNKS_MAX);
		chunks[count++] = (struct iovec){
			container_of(pos, struct hmem_chunk, node)->bytes,
			CHUNK_SIZE
		};
	}
	return count;
}
