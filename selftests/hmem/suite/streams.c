// SPDX-License-Identifier: GPL-2.0
/* SHIM_MSG_STREAM: no operation overtakes a kernel that is still running. */
#include <sched.h>

#ifdef HAVE_CUDA
#include "hmem/bare_cuda.h"
#endif
#include "hmem/bare.h"
#include "hmem/suite/device.h"

#define ON_STREAM .flags = SHIM_MSG_STREAM, .stream = stream
#define POLLS 30

static const size_t lens[] = { 0, 8, 5000, RINGED };

static const struct way {
	uint32_t path;
	uint32_t flags;
	enum shim_protocol protocol;
} ways[] = {
	{ SHIM_PATH_SHM, 0, SHIM_PROTOCOL_DEVICE },
	{ SHIM_PATH_SHM, SHIM_ENDPOINT_PEERS_MAY_MAP, SHIM_PROTOCOL_DIRECT },
	{ SHIM_PATH_TCP, 0, SHIM_PROTOCOL_PIPELINE },
};

static void *stream;
static struct fake_kernel kernel;
/* The operations' buffer, and what a kernel copies to or from it. */
static char *buffer, *other;

static void set_up(void)
{
	const struct bare_ops *bare = bare_ops(variant->kind);

	bare->open();
	stream = bare->stream_new();
	/* A smaller one may lie in a pool, which no peer may map. */
	buffer = alloc_as(allocator(), variant, 4 * MIB, 0);
	other = alloc(RINGED);
}

static void tear_down(void)
{
	const struct bare_ops *bare = bare_ops(variant->kind);

	OK(shim_mem_free(allocator(), buffer));
	OK(shim_mem_free(ctx, other));
	bare->stream_free(stream);
	bare->close();
}

static void launch(void *dst, const void *src, size_t len)
{
	kernel = (struct fake_kernel){ .dst = dst, .src = src, .len = len };
	gpu->launch(stream, &kernel);
}

/* Its result is the pattern @seed in the buffer. */
static void launch_producer(size_t len, unsigned int seed)
{
	fill(buffer, len, 200);
	fill(other, len, seed);
	launch(buffer, other, len);
}

/* It saves the pattern @seed from the buffer, unless that is overwritten first. */
static void launch_consumer(size_t len, unsigned int seed)
{
	fill(buffer, len, seed);
	launch(other, buffer, len);
}

/* Gives an operation that would overtake the kernel every chance to. */
static void idle(void)
{
	struct shim_completion stray;

	for (int i = 0; i < POLLS; i++) {
		EQUAL(0, shim_poll(ep, &stray, 1));
		sched_yield();
	}
	EQUAL(0, shim_wait(ep, &stray, 1, 1));
}

static void release_and_await(void)
{
	idle();
	gpu->release(&kernel);
	OK(await().error);
	EQUAL(0, gpu->device_syncs);
}

static void open_connected(const struct way *way, bool sends)
{
	char hello = 0;

	talk_open_on(way->path, way->flags);
	if (sends)
		send_all(&hello, 1);
	else
		recv_all(&hello, 1);
}

static void messages_wait_for_both_streams(void)
{
	set_up();
	for (const struct way *way = ways; way < ways + ARRAY_SIZE(ways);
	     way++) {
		open_connected(way, true);
		for (size_t i = 0; i < ARRAY_SIZE(lens); i++) {
			launch_producer(lens[i], i + 1);
			OK(shim_sendmsg(ep, OP(buffer, lens[i], ON_STREAM)));
			talk_meet();
			release_and_await();
			/* Now only the receiver has a kernel. */
			post_send(buffer, lens[i]);
			OK(await().error);
		}
		EQUAL(2 * RINGED, moved_by(way->protocol));
		talk_close();
	}
	tear_down();
}

static void messages_wait_for_both_streams_peer(void)
{
	set_up();
	for (const struct way *way = ways; way < ways + ARRAY_SIZE(ways);
	     way++) {
		open_connected(way, false);
		for (size_t i = 0; i < ARRAY_SIZE(lens); i++) {
			OK(shim_recvmsg(ep, OP(buffer, lens[i])));
			idle();
			talk_meet();
			OK(await().error);
			CHECK(holds(buffer, lens[i], i + 1));

			launch_consumer(lens[i], 50);
			OK(shim_recvmsg(ep, OP(buffer, lens[i], ON_STREAM)));
			release_and_await();
			CHECK(holds(other, lens[i], 50));
			CHECK(holds(buffer, lens[i], i + 1));
		}
		talk_close();
	}
	tear_down();
}

/* A host message, and an injection, are matched later but delivered first. */
static void a_waiting_send_holds_up_no_other(void)
{
	char word[8] = "second";
	int err;

	set_up();
	open_connected(ways, true);
	for (size_t i = 1; i < ARRAY_SIZE(lens); i++) {
		for (uint32_t inject = 0; inject <= SHIM_MSG_INJECT;
		     inject += SHIM_MSG_INJECT) {
			launch_producer(lens[i], 1);
			OK(shim_sendmsg(ep, OP(buffer, lens[i], ON_STREAM)));
			while ((err = shim_sendmsg(ep, OP(word, 8,
							  .flags = inject))) ==
			       -EAGAIN)
				EQUAL(0, shim_poll(ep, NULL, 0));
			OK(err);
			CHECK(await().user_data == word);
			talk_meet();
			release_and_await();
		}
	}
	talk_close();
	tear_down();
}

static void a_waiting_send_holds_up_no_other_peer(void)
{
	char word[8];

	set_up();
	open_connected(ways, false);
	for (size_t i = 2; i < 2 * ARRAY_SIZE(lens); i++) {
		OK(shim_recvmsg(ep, OP(buffer, RINGED)));
		OK(shim_recvmsg(ep, OP(word, 8)));
		CHECK(await().user_data == word);
		talk_meet();
		EQUAL(lens[i / 2], await().len);
		CHECK(holds(buffer, lens[i / 2], 1));
	}
	talk_close();
	tear_down();
}

static void cancel_buffer(void)
{
	idle();
	OK(shim_cancel(ep, buffer));
	EQUAL(ECANCELED, await().error);
}

static void a_cancel_does_not_wait_for_the_kernel(void)
{
	set_up();
	launch(NULL, NULL, 0);
	for (const struct way *way = ways; way < ways + ARRAY_SIZE(ways);
	     way++) {
		open_connected(way, true);
		for (size_t i = 0; i < ARRAY_SIZE(lens); i++) {
			OK(shim_sendmsg(ep, OP(buffer, lens[i], ON_STREAM)));
			cancel_buffer();
		}
		/* The short one outlives the receive that is cancelled. */
		post_send(other, 8);
		OK(await().error);
		talk_meet();
		post_send(other, RINGED);
		EQUAL(ECANCELED, await().error);
		OK(shim_sendmsg(ep, OP(buffer, RINGED, ON_STREAM)));
		OK(shim_endpoint_shutdown(ep));
		EQUAL(ECANCELED, await().error);
		talk_close();
	}
	gpu->release(&kernel);
	tear_down();
}

static void await_message(void)
{
	while (shim_peek(ep, OP(NULL, 0), NULL, NULL))
		sched_yield();
}

static void a_cancel_does_not_wait_for_the_kernel_peer(void)
{
	set_up();
	launch(NULL, NULL, 0);
	for (const struct way *way = ways; way < ways + ARRAY_SIZE(ways);
	     way++) {
		open_connected(way, false);
		talk_meet();
		idle();
		await_message();
		OK(shim_recvmsg(ep, OP(buffer, RINGED, ON_STREAM)));
		cancel_buffer();
		recv_all(other, 8);
		await_message();
		OK(shim_recvmsg(ep, OP(buffer, RINGED, ON_STREAM)));
		cancel_buffer();
		talk_close();
	}
	gpu->release(&kernel);
	tear_down();
}

static void access_region(bool writes, bool list, size_t len, uint64_t key)
{
	const struct shim_rma_segment halves[] = {
		{ buffer + len / 2, key, len / 2, len - len / 2 },
		{ buffer, key, 0, len / 2 },
	};
	struct shim_msg msg = { .struct_size = sizeof(msg),
				.peer = partner,
				ON_STREAM };

	if (list)
		OK((writes ? shim_write_list : shim_read_list)(ep, &msg, halves,
							       2));
	else
		OK((writes ? shim_write : shim_read)(ep,
						     OP(buffer, len, ON_STREAM),
						     key, 0));
	release_and_await();
}

static void reads_writes_and_lists_wait_for_the_stream(void)
{
	unsigned int seed = 0;

	set_up();
	for (const struct way *way = ways; way < ways + ARRAY_SIZE(ways);
	     way++) {
		uint64_t key;

		open_connected(way, true);
		key = hear_key();
		for (size_t i = 0; i < 2 * ARRAY_SIZE(lens); i++) {
			const size_t len = lens[i / 2];

			launch_producer(len, ++seed);
			access_region(true, i % 2, len, key);
			launch_consumer(len, 50);
			access_region(false, i % 2, len, key);
			CHECK(holds(other, len, 50));
			CHECK(holds(buffer, len, seed));
		}
		talk_meet();
		talk_close();
	}
	tear_down();
}

static void reads_writes_and_lists_wait_for_the_stream_peer(void)
{
	char *ptr = alloc(RINGED);

	for (const struct way *way = ways; way < ways + ARRAY_SIZE(ways);
	     way++) {
		struct shim_region *region;

		open_connected(way, false);
		region = offer_region(ptr, RINGED);
		talk_meet();
		OK(shim_region_close(region));
		talk_close();
	}
	OK(shim_mem_free(ctx, ptr));
}

/* The endpoint is its own partner. */
static void every_call_takes_a_stream_or_refuses_it(void)
{
	const struct shim_atomic_args add = { .struct_size = sizeof(add),
					      .op = SHIM_ATOMIC_READ,
					      .type = SHIM_TYPE_UINT8,
					      .count = 1 };
	char host[8] = "old", word[8] = "new";
	struct shim_msg *short_msg;
	struct shim_claim *claim;

	set_up();
	OK(shim_endpoint_open(ctx, NULL, &ep));
	OK(shim_peer_add(ep, shim_endpoint_address(ep), &partner));

	send_all(word, 8);
	while (shim_peek(ep, OP(NULL, 0), NULL, &claim))
		;
	launch(NULL, NULL, 0);
	OK(shim_claim_recv(ep, claim,
			   OP(host, 8, .kind = SHIM_MEM_HOST, ON_STREAM)));
	idle();
	CHECK(!strcmp(host, "old"));
	release_and_await();
	CHECK(!strcmp(host, "new"));

	launch_consumer(16, 50);
	OK(shim_recvmsg(ep, OP(buffer, 16,
			       .flags = SHIM_MSG_STREAM | SHIM_MSG_MULTI,
			       .stream = stream)));
	send_all(word, 8);
	send_all(word, 8);
	release_and_await();
	OK(await().error);
	EQUAL(SHIM_OP_MULTI_RECV, await().op);
	CHECK(holds(other, 16, 50) && equals(buffer + 8, word, 8));

	EQUAL(-EINVAL,
	      shim_sendmsg(ep, OP(word, 8,
				  .flags = SHIM_MSG_STREAM | SHIM_MSG_INJECT)));
	EQUAL(-EINVAL,
	      shim_write(ep,
			 OP(word, 8,
			    .flags = SHIM_MSG_STREAM | SHIM_MSG_INJECT),
			 1, 0));
	EQUAL(-EOPNOTSUPP, shim_atomic(ep, OP(word, 1, ON_STREAM), 1, 0, &add));
	short_msg = OP(word, 8, ON_STREAM);
	short_msg->struct_size = offsetof(struct shim_msg, stream);
	EQUAL(-EINVAL, shim_sendmsg(ep, short_msg));
	OK(shim_endpoint_close(ep));
	tear_down();
}

#ifdef HAVE_CUDA
/* The first use of an allocation would otherwise wait for the default stream. */
static void the_default_stream_is_followed_but_not_awaited(void)
{
	CUdeviceptr address;

	use_device(0);
	address = plain_new(RINGED);
	buffer = ptr_of(address);
	open_connected(ways, true);
	stall_for(20000);
	OK(shim_sendmsg(ep, OP(buffer, RINGED, .flags = SHIM_MSG_STREAM)));
	talk_meet();
	idle();
	CHECK(is_stalled());
	stall_end();
	OK(await().error);
	EQUAL(RINGED, moved_by(SHIM_PROTOCOL_DEVICE));
	talk_close();
	OK(CU(cuMemFree)(address));
	leave_device(0);
}

static void the_default_stream_is_followed_but_not_awaited_peer(void)
{
	char *ptr = alloc(RINGED);

	open_connected(ways, false);
	OK(shim_recv(ep, partner, ptr, RINGED, NULL));
	talk_meet();
	OK(await().error);
	talk_close();
	OK(shim_mem_free(ctx, ptr));
}
#endif

const struct test_case stream_cases[] = {
#ifdef HAVE_CUDA
	PAIR(the_default_stream_is_followed_but_not_awaited, ONCE),
#endif
	PAIR(messages_wait_for_both_streams, FAKE | PER_DRIVER | LATEST),
	PAIR(a_waiting_send_holds_up_no_other, FAKE | ONCE),
	PAIR(a_cancel_does_not_wait_for_the_kernel, FAKE | PER_DRIVER | LATEST),
	PAIR(reads_writes_and_lists_wait_for_the_stream, FAKE | ONCE),
	CASE(every_call_takes_a_stream_or_refuses_it,
	     FAKE | PER_DRIVER | LATEST),
	{ 0 },
};
