// SPDX-License-Identifier: GPL-2.0
/* The saved scenes. Changing one means recording it again. */
#include "base/clock.h"
#include "base/pages.h"
#include "common/process.h"
#include "compat/stage.h"
#include "endpoint/endpoint.h"
#include "path/shm/shm.h"
#include "proto/channel.h"
#include "verbs/spy.h"
#ifdef HAVE_VERBS
#include "path/verbs/verbs.h"
#endif

#define TAG UINT64_C(0x1122334455667788)
#define DATA UINT64_C(0xa1a2a3a4a5a6a7a8)
#define ENVELOPE (SHIM_MSG_TAGGED | SHIM_MSG_DATA)
/* Too long to be eager. */
#define LARGE 70000
/* More than the heap of a shm ring takes. */
#define LARGEST 600000
/* Where a message starts in its allocation. */
#define OFFSET 0x140

/* Zeros between its two ends keep the tapes short. */
static char text[LARGEST];
static char *inbox;

static const char *text_of(size_t len)
{
	memset(text, 0, sizeof(text));
	text[0] = '<';
	text[len - 1] = '>';
	return text;
}

static void post_send(enum turn_kind side, const void *bytes, size_t len,
		      uint32_t flags)
{
	const struct actor *actor = as(side);
	const struct shim_msg msg = {
		.struct_size = sizeof(msg),
		.flags = ENVELOPE | flags,
		.iov = &(struct iovec){ (void *)bytes, len },
		.iov_count = 1,
		.peer = actor->peer,
		.tag = TAG,
		.data = DATA,
		.user_data = text,
	};

	MUST(!shim_sendmsg(actor->ep, &msg));
}

/* Into @buf, or else the inbox. */
static void post_receive(enum turn_kind side, void *buf, size_t len)
{
	struct iovec iov = { buf, len };
	const struct shim_msg msg = { .struct_size = sizeof(msg),
				      .flags = SHIM_MSG_TAGGED,
				      .iov = &iov,
				      .iov_count = 1,
				      .tag = TAG };

	inbox = inbox ?: pages_for_device(LARGEST);
	memset(inbox, 0xff, LARGEST);
	iov.iov_base = buf ?: inbox;
	MUST(!shim_recvmsg(as(side)->ep, &msg));
}

static struct shim_completion completion(enum turn_kind side)
{
	struct shim_completion done;

	MUST(shim_poll(as(side)->ep, &done, 1) == 1);
	return done;
}

/* Lets the posted message from @side run its course. */
static void must_arrive(enum turn_kind side, size_t len)
{
	struct shim_completion done;

	stage_settle();
	MUST(!completion(side).error);
	done = completion(!side);
	MUST(!done.error && done.len == len);
	MUST(done.tag == TAG && done.data == DATA);
	if (done.buf != inbox)
		MUST(!shim_mem_copy(as(!side)->ctx, inbox, done.buf, len));
	MUST(!memcmp(inbox, text_of(len), len));
}

static void pass(enum turn_kind side, const void *bytes, size_t len,
		 uint32_t flags)
{
	post_receive(!side, NULL, len);
	post_send(side, bytes, len, flags);
	must_arrive(side, len);
}

static void pass_text(size_t len)
{
	pass(TURN_CALLER, text_of(len), len, 0);
}

static char *allocate(enum turn_kind side, enum shim_mem_kind kind, size_t len)
{
	const struct shim_mem_opts opts = { .struct_size = sizeof(opts),
					    .kind = kind };
	struct shim_context *ctx = as(side)->ctx;
	char *base;

	MUST(!shim_mem_alloc(ctx, MIB, &opts, (void **)&base));
	MUST(!shim_mem_copy(ctx, base + OFFSET, text_of(len), len));
	return base + OFFSET;
}

static void release(enum turn_kind side, char *bytes)
{
	MUST(!shim_mem_free(as(side)->ctx, bytes - OFFSET));
}

static uint64_t taken_directly(enum turn_kind side)
{
	return stage_channel(side)->received[SHIM_PROTOCOL_DIRECT];
}

static void arm(enum turn_kind side)
{
	MUST(!proto_arm(&as(side)->ep->proto));
}

/* Read in each direction, withdrawn, and pulled by a sink that cannot map it. */
static void shm_offers(void)
{
	char *bytes;

	pass_text(8);
	for (int side = 0; side < 2; side++) {
		bytes = allocate(side, SHIM_MEM_HOST, LARGE);
		pass(side, bytes, LARGE, 0);
		MUST(taken_directly(!side) == LARGE);
		release(side, bytes);
	}

	bytes = allocate(TURN_CALLER, SHIM_MEM_HOST, LARGE);
	post_receive(TURN_LISTENER, NULL, LARGE);
	post_send(TURN_CALLER, bytes, LARGE, 0);
	MUST(!shim_cancel(as(TURN_CALLER)->ep, text));
	stage_settle();
	MUST(completion(TURN_CALLER).error == ECANCELED);
	MUST(completion(TURN_LISTENER).error == ECANCELED);

	stage.refuse_offers = true;
	pass(TURN_CALLER, bytes, LARGE, 0);
	MUST(taken_directly(TURN_LISTENER) == LARGE);
	release(TURN_CALLER, bytes);
}

/* While its lease says that it is being read, a cancel has no effect. */
static void shm_pinning(void)
{
	char *bytes = allocate(TURN_CALLER, SHIM_MEM_CUDA, LARGE);

	pass_text(8);
	stage.gpu->hold_copies = true;
	post_receive(TURN_LISTENER, NULL, LARGE);
	post_send(TURN_CALLER, bytes, LARGE, 0);
	stage_settle();
	MUST(!shim_cancel(as(TURN_CALLER)->ep, text));
	stage.gpu->hold_copies = false;
	must_arrive(TURN_CALLER, LARGE);
	MUST(taken_directly(TURN_LISTENER) == LARGE);
	release(TURN_CALLER, bytes);
}

static void shm_recall(void)
{
	struct actor *listener;
	shim_peer_t itself;

	pass_text(1000);
	MUST(stage_channel(TURN_CALLER)->credit > CREDIT_FLOOR);

	/* The caller is quiet, while another peer uses up the budget. */
	stage.now_ns += 500 * NS_PER_MS;
	stage_settle();
	listener = as(TURN_LISTENER);
	MUST(!shim_peer_add(listener->ep, shim_endpoint_address(listener->ep),
			    &itself));
	for (int i = 0; i < 32; i++) {
		MUST(!shim_send(listener->ep, itself, text, 8000, NULL));
		stage_turn(TURN_LISTENER);
	}
	stage_settle();
	MUST(stage_channel(TURN_CALLER)->credit == CREDIT_FLOOR);
	MUST(stage_channel(TURN_LISTENER)->credit_given == CREDIT_FLOOR);
}

/* Each state of a bell, the knock and its flags, and a ring that fills. */
static void shm_signals(void)
{
	struct shm_link *link;

	pass_text(8);
	link = shm_link_of(stage_channel(TURN_LISTENER)->link);
	arm(TURN_LISTENER);
	pass_text(8);

	post_receive(TURN_LISTENER, NULL, LARGEST);
	post_send(TURN_CALLER, text_of(LARGEST), LARGEST, 0);
	stage_turn(TURN_LISTENER);
	stage_turn(TURN_CALLER);
	arm(TURN_CALLER);
	must_arrive(TURN_CALLER, LARGEST);

	/* By itself, it would take dozens of busy peers to do so. */
	as(TURN_LISTENER);
	MUST(shm_flag_take(link));
	list_move_tail(&link->active, &link->path->flagged);
	pass_text(8);

	as(TURN_LISTENER);
	link->path->has_membarrier = true;
	link->path->armed_since_tick = false;
	shm_review_links(link->path);
	pass_text(8);
}

/* From the third of a burst on, each frame asks for an acknowledgement. */
static void tcp_burst(void)
{
	pass_text(8);
	for (int i = 0; i < 4; i++)
		post_send(TURN_CALLER, text_of(8), 8, SHIM_MSG_INJECT);
	stage_settle();
	for (int i = 0; i < 4; i++) {
		post_receive(TURN_LISTENER, NULL, 8);
		MUST(completion(TURN_LISTENER).len == 8);
		MUST(!memcmp(inbox, text, 8));
	}
}

static void verbs_frames(void)
{
	pass_text(8);
	pass(TURN_CALLER, text_of(16), 16, SHIM_MSG_CONFIRM);
	/* The fifth runs on past the ring's end, and the sixth starts anew. */
	for (int i = 0; i < 6; i++)
		pass_text(30000);
}

static void verbs_bulk(void)
{
	pass_text(LARGE);
	MUST(taken_directly(TURN_LISTENER) == LARGE);

	/* Frames carry the bytes if the source leaves the lane, or the sink. */
	spy.spoil_write = 1;
	pass_text(LARGE);

	post_receive(TURN_LISTENER, NULL, LARGE);
	post_send(TURN_CALLER, text, LARGE, 0);
	stage_turn(TURN_LISTENER);
	stage_turn(TURN_CALLER);
	tap_refuses_to_connect = true;
	must_arrive(TURN_CALLER, LARGE);
	MUST(taken_directly(TURN_LISTENER) == LARGE);
#ifdef HAVE_VERBS
	/* No byte shows that the source has understood the last note. */
	MUST(!verbs_link_of(stage_channel(TURN_CALLER)->link)->outbound);
#endif
}

/* Frames cannot fill device memory that was exposed in place. */
static void verbs_rewind(void)
{
	char *device = allocate(TURN_LISTENER, SHIM_MEM_CUDA, 1);

	spy.spoil_write = 1;
	post_receive(TURN_LISTENER, device, LARGE);
	post_send(TURN_CALLER, text_of(LARGE), LARGE, 0);
	must_arrive(TURN_CALLER, LARGE);
	release(TURN_LISTENER, device);
}

static void verbs_refusal(void)
{
	tap_refuses_to_connect = true;
	post_send(TURN_CALLER, text_of(8), 8, 0);
	stage_settle();
	MUST(completion(TURN_CALLER).error == EHOSTUNREACH);
}

const struct scene scenes[] = {
	{ "shm-offers", SHIM_PATH_SHM, false, shm_offers },
	{ "shm-pinning", SHIM_PATH_SHM, true, shm_pinning },
	{ "shm-recall", SHIM_PATH_SHM, false, shm_recall },
	{ "shm-signals", SHIM_PATH_SHM, false, shm_signals },
	{ "tcp-burst", SHIM_PATH_TCP, false, tcp_burst },
	{ "verbs-frames", SHIM_PATH_VERBS, false, verbs_frames },
	{ "verbs-bulk", SHIM_PATH_VERBS, false, verbs_bulk },
	{ "verbs-rewind", SHIM_PATH_VERBS, true, verbs_rewind },
	{ "verbs-refusal", SHIM_PATH_VERBS, false, verbs_refusal },
	{},
};
