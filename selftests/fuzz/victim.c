// SPDX-License-Identifier: GPL-2.0
#include "fuzz/victim.h"

#include <string.h>

#include "endpoint/endpoint.h"
#include "fake/fake.h"

#define OPERATIONS 16
#define CLOG_MESSAGES 300
#define READ_ONLY_KEY 1
#define READ_ONLY_LEN (70 * KIB)
#define SEGMENTS_MAX 8

struct operation {
	bool pending;
	bool multi;
	bool list;
	/* Its buffer is from calloc(). */
	bool own;
	struct iovec iov[2];
};

static struct {
	struct shim_endpoint *ep;
	struct shim_endpoint *bystander;
	shim_peer_t peer;
	/* The victim, as the bystander knows it. */
	shim_peer_t itself;
	bool garbage;
	bool read_regions;
	struct operation operations[OPERATIONS];
	struct shim_claim *claim;
	struct shim_region *regions[VICTIM_REGIONS];
	void *region_memory[VICTIM_REGIONS];
	void *visible;
	/* Of a fake GPU, or more host memory if that was not built. */
	void *device;
	uint32_t device_kind;
	struct fake_gpu *gpu;
	/* In read-only pages, where a write would fault. */
	const void *constant;
} victim;

static void check_payload(const struct operation *op,
			  const struct shim_completion *done)
{
	const size_t first = min_u64(done->len, op->iov[0].iov_len);

	REQUIRE(done->len - first <= op->iov[1].iov_len);
	if (victim.garbage || !op->own)
		return;
	REQUIRE(!first ||
		!memchr(op->list ? op->iov[0].iov_base : done->buf, 0, first));
	REQUIRE(done->len == first ||
		!memchr(op->iov[1].iov_base, 0, done->len - first));
}

static void hand_back(struct operation *op)
{
	if (op->own) {
		free(op->iov[0].iov_base);
		free(op->iov[1].iov_base);
	}
	op->pending = false;
}

static void complete(const struct shim_completion *done)
{
	static const char *const successes[] = {
		[SHIM_OP_SEND] = "a send completes",
		[SHIM_OP_RECV] = "a receive completes",
		[SHIM_OP_WRITE] = "a write completes",
		[SHIM_OP_READ] = "a read completes",
		[SHIM_OP_ATOMIC] = "an atomic completes",
		[SHIM_OP_FETCH] = "an atomic completes",
		[SHIM_OP_MULTI_RECV] = "a multi-receive ends",
		[SHIM_OP_REMOTE_WRITE] = "a region is written",
		[SHIM_OP_REMOTE_READ] = "a notice is reported",
	};
	struct operation *op = done->user_data;

	REQUIRE(done->op && done->op < ARRAY_SIZE(successes));
	if (!done->error)
		fuzz_reach(successes[done->op]);
	if (done->op == SHIM_OP_REMOTE_WRITE || done->op == SHIM_OP_REMOTE_READ)
		return;

	REQUIRE(op->pending);
	victim.read_regions |= done->op == SHIM_OP_READ;
	if (op->list && !done->error && done->len)
		fuzz_reach("a list completes");
	if (done->op == SHIM_OP_RECV || done->op == SHIM_OP_READ ||
	    done->op == SHIM_OP_FETCH)
		check_payload(op, done);
	if (!op->multi || done->op == SHIM_OP_MULTI_RECV)
		hand_back(op);
}

void victim_step(void)
{
	struct shim_completion done;
	int count;

	/* Without this, a client or a hang-up would wait for the next tick. */
	progress_sleep(victim.ep, 0);
	while ((count = shim_poll(victim.ep, &done, 1)) > 0)
		complete(&done);
	REQUIRE(!count);
}

static void serve_bystander(void)
{
	const uint64_t sent = 0x1122334455667788;
	struct shim_completion done;
	uint64_t got = 0;
	int sends = 0, receives = 0;

	REQUIRE(!shim_recv(victim.ep, SHIM_PEER_ANY, &got, sizeof(got), NULL));
	REQUIRE(!shim_send(victim.bystander, victim.itself, &sent, sizeof(sent),
			   NULL));
	while (!sends || !receives) {
		done.error = 0;
		sends += shim_poll(victim.bystander, &done, 1);
		REQUIRE(!done.error);
		receives += shim_poll(victim.ep, &done, 1);
	}
	REQUIRE(got == sent && receives == 1);
}

void victim_open(struct shim_context *ctx, uint32_t paths)
{
	static const char constant[READ_ONLY_LEN] = { 1 };
	const struct shim_endpoint_opts opts = {
		.struct_size = sizeof(opts),
		.paths = paths,
		.connect_timeout_ms = UINT32_MAX,
		.unexpected_bytes = 256 * KIB,
	};
	struct shim_mem_opts memory = { .struct_size = sizeof(memory),
					.flags = SHIM_MEM_PEER_VISIBLE };

	victim.constant = constant;
	victim.gpu = fake_gpu_load(SHIM_MEM_CUDA);
	victim.device_kind = victim.gpu ? SHIM_MEM_CUDA : SHIM_MEM_HOST;
	memory.kind = victim.device_kind;
	REQUIRE(!shim_mem_alloc(ctx, VICTIM_LEN_MAX, &memory, &victim.device));
	memory.kind = SHIM_MEM_HOST;
	REQUIRE(!shim_mem_alloc(ctx, VICTIM_LEN_MAX, &memory, &victim.visible));

	REQUIRE(!shim_endpoint_open(ctx, &opts, &victim.ep));
	REQUIRE(!shim_endpoint_open(ctx, &opts, &victim.bystander));
	REQUIRE(!shim_peer_add(victim.bystander,
			       shim_endpoint_address(victim.ep),
			       &victim.itself));
	serve_bystander();
}

bool victim_has_gpu(void)
{
	return victim.gpu;
}

struct address victim_address(void)
{
	return victim.ep->proto.conns.host.address;
}

unsigned int victim_connections(void)
{
	return victim.ep->proto.conns.connected - 1;
}

unsigned int victim_unauthenticated(void)
{
	return victim.ep->proto.conns.host.unauthenticated_count;
}

static void open_region(unsigned int key)
{
	struct shim_region_opts opts = {
		.struct_size = sizeof(opts),
		.flags = SHIM_REGION_FIXED_KEY,
		.kind = SHIM_MEM_HOST,
		.key = key,
	};
	size_t len = key ? 100 : 4 * KIB + 3;
	void *memory;

	if (key == READ_ONLY_KEY) {
		opts.access = SHIM_ACCESS_READ;
		memory = (void *)victim.constant;
		len = READ_ONLY_LEN;
	} else if (key == VICTIM_DEVICE_KEY) {
		opts.kind = victim.device_kind;
		memory = victim.device;
		len = VICTIM_LEN_MAX;
	} else {
		opts.first_offset = key ? 64 : 0;
		memory = calloc(1, len);
		victim.region_memory[key] = memory;
	}
	REQUIRE(!shim_region_open(victim.ep, memory, len, &opts,
				  &victim.regions[key]));
}

static void close_region(unsigned int key)
{
	REQUIRE(!shim_region_close(victim.regions[key]));
	free(victim.region_memory[key]);
	victim.regions[key] = NULL;
	victim.region_memory[key] = NULL;
}

void victim_begin(const struct address *address)
{
	struct shim_address bytes;

	memcpy(&bytes, address, sizeof(bytes));
	REQUIRE(!shim_peer_add(victim.ep, &bytes, &victim.peer));
	for (unsigned int key = 0; key < VICTIM_REGIONS; key++)
		open_region(key);
	victim.garbage = false;
	victim.read_regions = false;
	if (victim.gpu)
		victim.gpu->delay_us = 0;
}

void victim_expect_garbage(void)
{
	victim.garbage = true;
}

/* Returns NULL if too many are pending. */
static struct operation *take_buffer(struct input *in, size_t len,
				     struct shim_msg *msg)
{
	const unsigned int choice = take_byte(in) % 8;
	struct operation *op = victim.operations;

	while (op->pending)
		if (++op == victim.operations + OPERATIONS)
			return NULL;
	*op = (struct operation){ .pending = true, .own = choice < 5 };
	*msg = (struct shim_msg){
		.struct_size = sizeof(*msg),
		.iov = op->iov,
		.iov_count = choice == 4 ? 2 : 1,
		.kind = choice > 5 ? victim.device_kind : SHIM_MEM_HOST,
		.peer = victim.peer,
		.user_data = op,
	};
	op->iov[1].iov_len = choice == 4 ? len / 3 : 0;
	op->iov[0].iov_len = len - op->iov[1].iov_len;
	op->iov[0].iov_base = choice > 5 ? victim.device : victim.visible;
	for (uint32_t i = 0; op->own && i < msg->iov_count; i++)
		op->iov[i].iov_base = calloc(1, op->iov[i].iov_len);
	return op;
}

static size_t take_len(struct input *in)
{
	return take_number(in) % VICTIM_LEN_MAX;
}

static void take_filter(struct input *in, struct shim_msg *msg)
{
	const uint8_t choice = take_byte(in);

	msg->flags = choice & SHIM_MSG_TAGGED;
	msg->tag = choice >> 6;
	msg->ignore = choice & 2 ? 0 : UINT64_MAX;
	msg->peer = choice & 4 ? victim.peer : SHIM_PEER_ANY;
}

static void receive(struct input *in)
{
	struct shim_msg msg;
	struct operation *op = take_buffer(in, take_len(in), &msg);

	if (!op)
		return;
	take_filter(in, &msg);
	op->multi = take_chance(in, 8);
	if (op->multi) {
		msg.flags |= SHIM_MSG_MULTI;
		msg.min_free = take_byte(in);
	}
	if (shim_recvmsg(victim.ep, &msg))
		hand_back(op);
}

static void initiate(struct input *in)
{
	const uint8_t choice = take_byte(in);
	struct shim_msg msg;
	struct operation *op = take_buffer(in, take_len(in), &msg);
	int err;

	if (!op)
		return;
	if (choice % 4 != 3)
		msg.flags = choice & SHIM_MSG_CANCELABLE;
	if (choice % 4 == 2) {
		err = shim_write(victim.ep, &msg, 0, 0);
	} else if (choice % 4 == 3) {
		err = shim_read(victim.ep, &msg, 0, 0);
	} else {
		msg.flags |= choice >> 3 & (SHIM_MSG_TAGGED | SHIM_MSG_CONFIRM |
					    SHIM_MSG_INJECT);
		err = shim_sendmsg(victim.ep, &msg);
	}
	if (err)
		hand_back(op);
}

/* Cuts a buffer into segments, which name two of the peer's regions. */
static void initiate_list(struct input *in)
{
	const uint8_t choice = take_byte(in);
	const size_t parts = choice / 32 % (SEGMENTS_MAX / 2) + 1;
	struct shim_rma_segment segments[SEGMENTS_MAX];
	struct shim_msg msg;
	struct operation *op = take_buffer(in, take_len(in), &msg);
	size_t count = 0;

	if (!op)
		return;
	for (uint32_t i = 0; i < msg.iov_count; i++) {
		const size_t len = op->iov[i].iov_len;

		for (size_t part = 0; part < parts; part++) {
			const size_t at = len * part / parts;

			segments[count++] = (struct shim_rma_segment){
				.buf = (char *)op->iov[i].iov_base + at,
				.key = part % 2,
				.offset = choice & 4 ? take_number(in) : 0,
				.len = len * (part + 1) / parts - at,
			};
		}
	}
	op->list = true;
	msg.iov = NULL;
	msg.iov_count = 0;
	msg.flags = choice & (SHIM_MSG_DATA | SHIM_MSG_CANCELABLE);
	if ((choice & 1 ? shim_read_list : shim_write_list)(victim.ep, &msg,
							    segments, count))
		hand_back(op);
}

static void update(struct input *in)
{
	static const uint8_t operand[UINT8_MAX + 1];
	const struct shim_atomic_args atomic = {
		.struct_size = sizeof(atomic),
		.op = SHIM_ATOMIC_SUM,
		.type = SHIM_TYPE_UINT8,
		.count = take_byte(in) + 1,
		.operand = operand,
	};
	struct shim_msg msg;
	struct operation *op =
		take_buffer(in, take_chance(in, 2) ? 0 : atomic.count, &msg);

	if (op && shim_atomic(victim.ep, &msg, 0, 0, &atomic))
		hand_back(op);
}

static void cancel(struct input *in)
{
	shim_cancel(victim.ep, &victim.operations[take_byte(in) % 4]);
}

static void discard_claim(void)
{
	if (victim.claim)
		REQUIRE(!shim_claim_discard(victim.ep, victim.claim));
	victim.claim = NULL;
}

/* Takes a claim, or ends the one that was taken. */
static void claim(struct input *in)
{
	struct shim_msg msg = { .struct_size = sizeof(msg) };
	struct shim_envelope envelope;
	struct operation *op = NULL;

	if (!victim.claim) {
		take_filter(in, &msg);
		if (!shim_peek(victim.ep, &msg, &envelope, &victim.claim))
			fuzz_reach("a message is claimed");
		return;
	}
	if (!take_chance(in, 2))
		op = take_buffer(in, take_len(in), &msg);
	if (op && !shim_claim_recv(victim.ep, victim.claim, &msg))
		victim.claim = NULL;
	else if (op)
		hand_back(op);
	discard_claim();
}

static void toggle_region(struct input *in)
{
	const unsigned int key = take_byte(in) % VICTIM_REGIONS;

	if (victim.regions[key])
		close_region(key);
	else
		open_region(key);
}

static struct shim_peer_info query_peer(void)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };

	REQUIRE(!shim_peer_query(victim.ep, victim.peer, &info));
	return info;
}

void victim_fill_link(void)
{
	const struct shim_msg msg = { .struct_size = sizeof(msg),
				      .flags = SHIM_MSG_INJECT | SHIM_MSG_QUIET,
				      .peer = victim.peer };

	for (int i = 0; i < CLOG_MESSAGES && !shim_sendmsg(victim.ep, &msg);
	     i++)
		;
	if (strstr(query_peer().reason, "header credit"))
		fuzz_reach("sends wait for header credit");
}

static void change_pace(struct input *in)
{
	const uint8_t choice = take_byte(in) % 4;

	if (choice == 1)
		victim_fill_link();
	else if (choice == 2 && victim.gpu)
		victim.gpu->delay_us = take_byte(in);
	else
		shim_endpoint_arm(victim.ep);
}

void victim_act(struct input *in)
{
	static void (*const acts[])(struct input * in) = {
		receive,  initiate,	 receive,     initiate,
		receive,  update,	 cancel,      claim,
		claim,	  toggle_region, change_pace, initiate_list,
		initiate, initiate_list,
	};

	acts[take_byte(in) % ARRAY_SIZE(acts)](in);
}

void victim_connect(void)
{
	initiate(&(struct input){ (const uint8_t *)"", 0 });
}

int victim_peer_error(void)
{
	return query_peer().error;
}

static void note_goals(void)
{
	const struct shim_peer_info info = query_peer();

	if (info.error == EPROTO)
		fuzz_reach("the peer is lost for nonsense");
	if (info.received[SHIM_PROTOCOL_PIPELINE])
		fuzz_reach("bytes are pulled from the peer");
	if (info.sent[SHIM_PROTOCOL_PIPELINE])
		fuzz_reach("bytes are pulled by the peer");
	/* A mapped region counts too, so an input that read one proves nothing. */
	if (info.received[SHIM_PROTOCOL_DIRECT] && !victim.read_regions)
		fuzz_reach("an offer is read");
	if (info.sent[SHIM_PROTOCOL_DIRECT])
		fuzz_reach("an offer is taken");
}

void victim_end(void)
{
	const struct proto *proto = &victim.ep->proto;

	note_goals();
	REQUIRE(!shim_peer_remove(victim.ep, victim.peer));
	discard_claim();
	for (int i = 0; i < OPERATIONS; i++) {
		while (victim.operations[i].pending) {
			shim_cancel(victim.ep, &victim.operations[i]);
			victim_step();
		}
	}
	for (unsigned int key = 0; key < VICTIM_REGIONS; key++)
		close_region(key);
	do {
		victim_step();
	} while (!list_empty(&proto->busy));

	REQUIRE(!proto->requests.count && !proto->conns.queued);
	REQUIRE(!proto->conns.budget_used && !victim_connections());
	REQUIRE(!proto->staging.in_use);
	serve_bystander();
}
