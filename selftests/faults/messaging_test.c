// SPDX-License-Identifier: GPL-2.0
/* Failing each call while endpoints open, connect, transfer and close. */
#include <kselftest_harness.h>

#include "fake/fake.h"
#include "faults/sweep/pair.h"

#define LONGEST (160 * KIB)

static char source[LONGEST], sink[LONGEST];

enum timing {
	EXPECTED,
	/* The receive is posted once the message is queued. */
	UNEXPECTED,
	/* The receive names its sender, so both ends call at once. */
	NAMED,
};

struct message {
	size_t len;
	enum timing timing;
	uint32_t flags;
	/* Where these are NULL, "source" and "sink" are used. */
	void *from, *to;
	uint64_t tag;
};

static void fill_source(size_t len)
{
	static uint8_t seed;

	seed++;
	for (size_t i = 0; i < len; i += 61)
		source[i] = (char)(seed + i / 61);
	memset(sink, 0xee, len);
}

static struct shim_msg describe(struct side *side, struct iovec *iov)
{
	return (struct shim_msg){ .struct_size = sizeof(struct shim_msg),
				  .iov = iov,
				  .iov_count = 1,
				  .peer = side->peer,
				  .user_data = side_user_data(side) };
}

static void await_arrival(struct pair *pair, const struct shim_msg *filter)
{
	struct shim_envelope envelope;
	int err;

	while ((err = shim_peek(pair->b.ep, filter, &envelope, NULL)) ==
		       -ENOMSG &&
	       !pair_has_failed(pair))
		pair_poll(pair);
	if (err && err != -ENOMSG)
		side_posted(&pair->b, err);
}

static void attempt_message(struct pair *pair, void *arg)
{
	struct message *message = arg;
	struct iovec from = { message->from ?: source, message->len };
	struct iovec to = { message->to ?: sink, message->len };
	struct shim_msg send = describe(&pair->a, &from);
	struct shim_msg receive = describe(&pair->b, &to);
	static uint64_t last_tag;

	send.flags = SHIM_MSG_TAGGED | message->flags;
	send.tag = ++last_tag;
	receive.flags = SHIM_MSG_TAGGED;
	receive.tag = send.tag;
	if (message->timing != NAMED)
		receive.peer = SHIM_PEER_ANY;

	if (message->timing != UNEXPECTED)
		side_posted(&pair->b, shim_recvmsg(pair->b.ep, &receive));
	side_posted(&pair->a, shim_sendmsg(pair->a.ep, &send));
	if (message->timing != UNEXPECTED)
		return;
	await_arrival(pair, &receive);
	if (!pair_has_failed(pair))
		side_posted(&pair->b, shim_recvmsg(pair->b.ep, &receive));
}

static void exchange(struct pair *pair, const char *name,
		     struct message message)
{
	fill_source(message.len);
	if (message.from)
		REQUIRE(!shim_mem_copy(pair->a.ctx, message.from, source,
				       message.len));
	pair_step(pair, name, attempt_message, &message);
	if (message.to)
		REQUIRE(!shim_mem_copy(pair->b.ctx, sink, message.to,
				       message.len));
	REQUIRE(pair->b.done.len == message.len);
	REQUIRE(!memcmp(source, sink, message.len));
}

#define EXCHANGE(pair, ...) \
	exchange(pair, #__VA_ARGS__, (struct message){ __VA_ARGS__ })

static void open_connected(struct pair *pair, uint32_t path)
{
	pair_open(pair, path, false);
	attempt_message(pair, &(struct message){ .len = 1 });
	pair_await(pair);
	REQUIRE(!pair_has_failed(pair));
}

/* In the run that has no fault, the bytes must have gone the intended way. */
static void require_protocol(const struct pair *pair,
			     enum shim_protocol protocol)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };

	REQUIRE(!shim_peer_query(pair->b.ep, pair->b.peer, &info));
	REQUIRE(sweep_failed_call() || info.received[protocol]);
}

static void *allocate(struct side *side, enum shim_mem_kind kind,
		      uint32_t flags)
{
	const struct shim_mem_opts opts = { .struct_size = sizeof(opts),
					    .kind = kind,
					    .flags = flags };
	void *ptr;

	REQUIRE(!shim_mem_alloc(side->ctx, LONGEST, &opts, &ptr));
	return ptr;
}

static void open_connect_and_close(const void *paths)
{
	struct pair pair;

	pair_open(&pair, *(const uint32_t *)paths, true);
	EXCHANGE(&pair, .len = 8);
	pair_close(&pair, true);
}

static void call_each_other(const void *paths)
{
	struct pair pair;

	pair_open(&pair, *(const uint32_t *)paths, false);
	EXCHANGE(&pair, .len = 8, .timing = NAMED);
	pair_close(&pair, false);
}

static void send_by_each_protocol(const void *path)
{
	struct pair pair;
	void *visible;

	open_connected(&pair, *(const uint32_t *)path);
	EXCHANGE(&pair, .len = 100, .timing = UNEXPECTED);
	EXCHANGE(&pair, .len = 3000, .flags = SHIM_MSG_CONFIRM);
	EXCHANGE(&pair, .len = 40 * KIB, .timing = UNEXPECTED);
	require_protocol(&pair, SHIM_PROTOCOL_EAGER);
	EXCHANGE(&pair, .len = LONGEST, .timing = UNEXPECTED);
	require_protocol(&pair, SHIM_PROTOCOL_PIPELINE);

	if (*(const uint32_t *)path == SHIM_PATH_SHM) {
		visible = allocate(&pair.a, SHIM_MEM_HOST,
				   SHIM_MEM_PEER_VISIBLE);
		EXCHANGE(&pair, .len = LONGEST, .from = visible);
		require_protocol(&pair, SHIM_PROTOCOL_DIRECT);
		REQUIRE(!shim_mem_free(pair.a.ctx, visible));
	}
	pair_close(&pair, false);
}

static void send_between_devices(const void *path)
{
	struct pair pair;
	void *staged, *visible, *to;

	open_connected(&pair, *(const uint32_t *)path);
	staged = allocate(&pair.a, SHIM_MEM_CUDA, 0);
	visible = allocate(&pair.a, SHIM_MEM_CUDA, SHIM_MEM_PEER_VISIBLE);
	to = allocate(&pair.b, SHIM_MEM_CUDA, 0);
	EXCHANGE(&pair, .len = 3000, .from = staged, .to = to);
	EXCHANGE(&pair, .len = 80 * KIB, .from = staged, .to = to);
	if (*(const uint32_t *)path == SHIM_PATH_SHM) {
		require_protocol(&pair, SHIM_PROTOCOL_DEVICE);
		EXCHANGE(&pair, .len = 20 * KIB, .from = visible, .to = to);
		require_protocol(&pair, SHIM_PROTOCOL_DIRECT);
	}
	REQUIRE(!shim_mem_free(pair.a.ctx, staged));
	REQUIRE(!shim_mem_free(pair.a.ctx, visible));
	REQUIRE(!shim_mem_free(pair.b.ctx, to));
	pair_close(&pair, false);
}

#define BURST 40
#define BURST_LEN (LONGEST / BURST)

/* The receives are in reverse order, so that matching has to index them. */
static void attempt_burst(struct pair *pair, void *first_tag)
{
	const uint64_t tag = *(uint64_t *)first_tag += BURST;

	for (int i = 2 * BURST; i-- && !pair_has_failed(pair);) {
		const bool receives = i >= BURST;
		const int index = receives ? i - BURST : BURST - 1 - i;
		struct side *side = receives ? &pair->b : &pair->a;
		char *bytes = (receives ? sink : source) + index * BURST_LEN;
		struct iovec iov[] = { { bytes, 10 },
				       { bytes + 10, BURST_LEN - 10 } };
		struct shim_msg msg = describe(side, iov);

		msg.iov_count = ARRAY_SIZE(iov);
		msg.flags = SHIM_MSG_TAGGED;
		msg.tag = tag + index;
		side_posted(side, receives ? shim_recvmsg(side->ep, &msg) :
					     shim_sendmsg(side->ep, &msg));
	}
}

static void send_a_burst_of_vectors(const void *path)
{
	uint64_t first_tag = UINT32_MAX;
	struct pair pair;

	open_connected(&pair, *(const uint32_t *)path);
	fill_source(LONGEST);
	pair_step(&pair, "a burst", attempt_burst, &first_tag);
	REQUIRE(!memcmp(source, sink, LONGEST));
	pair_close(&pair, false);
}

struct access {
	enum shim_op op;
	struct iovec local;
	uint64_t key;
};

static void attempt_access(struct pair *pair, void *arg)
{
	/* It gives the same result if a failed attempt took effect. */
	const struct shim_atomic_args maximum = {
		.struct_size = sizeof(maximum),
		.op = SHIM_ATOMIC_MAXIMUM,
		.type = SHIM_TYPE_UINT8,
		.count = 1,
		.operand = "\xff",
	};
	struct access *access = arg;
	struct shim_msg msg = describe(&pair->a, &access->local);
	struct shim_endpoint *ep = pair->a.ep;

	if (access->op == SHIM_OP_WRITE) {
		msg.flags = SHIM_MSG_DATA;
		side_posted(&pair->a, shim_write(ep, &msg, access->key, 0));
	} else if (access->op == SHIM_OP_READ) {
		side_posted(&pair->a, shim_read(ep, &msg, access->key, 0));
	} else {
		side_posted(&pair->a,
			    shim_atomic(ep, &msg, access->key, 0, &maximum));
	}
}

static void write_read_and_update(const void *path)
{
	const size_t len = 70 * KIB;
	struct shim_region *region;
	struct pair pair;
	uint64_t key;

	open_connected(&pair, *(const uint32_t *)path);
	STEP(shim_region_open(pair.b.ep, sink, len, NULL, &region));
	key = shim_region_key(region);

	fill_source(len);
	pair_step(&pair, "a write", attempt_access,
		  &(struct access){ SHIM_OP_WRITE, { source, len }, key });
	REQUIRE(!memcmp(source, sink, len));
	memset(source, 0x55, len);
	pair_step(&pair, "a read", attempt_access,
		  &(struct access){ SHIM_OP_READ, { source, len }, key });
	REQUIRE(!memcmp(source, sink, len) && sink[1] != 0x55);
	pair_step(&pair, "an atomic", attempt_access,
		  &(struct access){ SHIM_OP_FETCH, { source, 1 }, key });
	REQUIRE(*sink == '\xff');

	STEP(shim_region_close(region));

	STEP(shim_context_region_open(pair.b.ctx, sink, 1, NULL, &region));
	*source = 1;
	pair_step(&pair, "a write to the context's region", attempt_access,
		  &(struct access){ SHIM_OP_WRITE,
				    { source, 1 },
				    shim_region_key(region) });
	REQUIRE(*sink == 1);
	STEP(shim_region_close(region));
	pair_close(&pair, false);
}

FIXTURE(endpoints){};

FIXTURE_VARIANT(endpoints)
{
	uint32_t path;
};

FIXTURE_VARIANT_ADD(endpoints, shm){ SHIM_PATH_SHM };
FIXTURE_VARIANT_ADD(endpoints, tcp){ SHIM_PATH_TCP };

FIXTURE_SETUP(endpoints)
{
}

FIXTURE_TEARDOWN(endpoints)
{
}

#define SWEPT(name)                                                  \
	TEST_F_TIMEOUT(endpoints, name, SWEEP_TIMEOUT_S)             \
	{                                                            \
		const struct sequence sequence = { name, NULL,       \
						   &variant->path }; \
		EXPECT_GT(sweep(&sequence), 0);                      \
	}

SWEPT(open_connect_and_close)
SWEPT(call_each_other)
SWEPT(send_by_each_protocol)
SWEPT(send_a_burst_of_vectors)
SWEPT(write_read_and_update)

FIXTURE(both_paths){};

FIXTURE_SETUP(both_paths)
{
}

FIXTURE_TEARDOWN(both_paths)
{
}

/* A fault on shm may now end in a connection by tcp. */
TEST_F_TIMEOUT(both_paths, call_each_other, SWEEP_TIMEOUT_S)
{
	const uint32_t paths = SHIM_PATH_SHM | SHIM_PATH_TCP;

	EXPECT_GT(sweep(&(struct sequence){ call_each_other, NULL, &paths }),
		  0);
}

/* A driver does not work after a fork, so each run has to start it. */
TEST_F_TIMEOUT(endpoints, send_between_devices, SWEEP_TIMEOUT_S)
{
	const struct sequence sequence = { send_between_devices,
					   send_between_devices,
					   &variant->path };

	if (!fake_gpu_load(SHIM_MEM_CUDA))
		SKIP(return, "the CUDA backend was not built");
	EXPECT_GT(sweep(&sequence), 0);
}

TEST_HARNESS_MAIN
