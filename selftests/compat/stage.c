// SPDX-License-Identifier: GPL-2.0
#include "compat/stage.h"

#include <endian.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "common/process.h"
#include "endpoint/endpoint.h"
#include "net/hosts.h"
#include "path/shm/shm.h"
#include "path/tcp/tcp.h"
#include "proto/channel.h"
#include "share/lend.h"

#define PATIENCE_MS 20000
/* More polls than the library makes between two looks at the clock. */
#define IDLE_POLLS 64
/* Small, so that a few messages make an endpoint recall credit. */
#define BUDGET (128 * KIB)
#define HUGE_PAGE (2 * MIB)
#define LINE 64

struct stage stage;

static struct {
	enum shim_path path;
	const struct tape *saved;
	bool rolling;
	/* The side that the tape named last. */
	int named;
	/* The shared memory, as the tape has it so far. */
	uint8_t segment[sizeof(struct shm_segment)];
	uint8_t knocks[2][sizeof(struct shm_knock)];
} self;

static void check_last_turn(void)
{
	const size_t index = stage.tape.count - 1;
	const struct turn *turn = &stage.tape.turns[index];
	const struct turn *saved = &self.saved->turns[index];
	const bool as_saved = index < self.saved->count &&
			      turn->kind == saved->kind &&
			      turn->len == saved->len &&
			      !memcmp(turn->bytes, saved->bytes, turn->len);

	if (!as_saved)
		printf("# turn %zu differs; to see how, compare with the result of `make recordings`\n",
		       index + 1);
	MUST(as_saved);
}

static void add_turn(enum turn_kind kind, const void *head, size_t head_len,
		     const void *body, size_t body_len)
{
	turn_extend(tape_add(&stage.tape, kind, head, head_len), body,
		    body_len);
	if (self.saved)
		check_last_turn();
}

void stage_log(enum turn_kind kind, const void *head, size_t head_len,
	       const void *body, size_t body_len)
{
	if (!self.rolling)
		return;
	if (self.named != (int)stage.side)
		add_turn(stage.side, NULL, 0, NULL, 0);
	self.named = stage.side;
	add_turn(kind, head, head_len, body, body_len);
}

static void log_frame(uint8_t type, uint8_t flags)
{
	stage_log(TURN_TOOK, &type, 1, &flags, 1);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker's names */
__typeof__(clock_gettime) __real_clock_gettime;
__typeof__(share_borrow) __real_share_borrow;
__typeof__(tcp_owe_ack) __real_tcp_owe_ack;
__typeof__(unix_send) __real_unix_send;
__typeof__(mmap64) __real_mmap64;
__typeof__(send) __real_send;
__typeof__(recv) __real_recv;

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
	if (!stage.now_ns)
		return __real_clock_gettime(clock, now);
	now->tv_sec = (time_t)(stage.now_ns / NS_PER_S);
	now->tv_nsec = (long)(stage.now_ns % NS_PER_S);
	return 0;
}

int __wrap_random_fill(void *bytes, size_t len)
{
	for (size_t i = 0; i < len; i++)
		((uint8_t *)bytes)[i] = 0x40 * (stage.side + 1) + len + i;
	return 0;
}

/* The exporter's thread may be slower than the library would wait for. */
int __wrap_share_borrow(struct shim_context *ctx,
			const struct shim_handle *handle, bool vendor_calls,
			unsigned int timeout_ms, struct shim_import **imp)
{
	(void)timeout_ms;
	if (stage.refuse_offers)
		return fail(ESTALE, "the scene refuses it");
	return __real_share_borrow(ctx, handle, vendor_calls, PATIENCE_MS, imp);
}

/* A verbs key shows where in a huge page its buffer starts. */
void *__wrap_mmap64(void *addr, size_t len, int prot, int flags, int fd,
		    off64_t offset)
{
	char *room;

	if (self.path != SHIM_PATH_VERBS ||
	    flags != (MAP_PRIVATE | MAP_ANONYMOUS))
		return __real_mmap64(addr, len, prot, flags, fd, offset);
	room = __real_mmap64(NULL, len + HUGE_PAGE, prot, flags, -1, 0);
	MUST(room != MAP_FAILED);
	return room + -(uintptr_t)room % HUGE_PAGE;
}

void __wrap_tcp_owe_ack(struct tcp_link *link)
{
	log_frame(TCP_FRAME_ASK_ACK, 0);
	__real_tcp_owe_ack(link);
}

/* Only a bell is this short. shm.txt and socket-route.txt have the rest. */
int __wrap_unix_send(int sock, const void *bytes, size_t len, const int *fds,
		     unsigned int fd_count)
{
	if (len == 1)
		stage_log(TURN_SENT, bytes, len, NULL, 0);
	return __real_unix_send(sock, bytes, len, fds, fd_count);
}

ssize_t __wrap_send(int sock, const void *bytes, size_t len, int flags)
{
	if (self.path == SHIM_PATH_VERBS && len == STAGE_NOTE_SIZE)
		tap_log_note(bytes);
	else
		stage_log(TURN_SENT, bytes, len, NULL, 0);
	stage.actors[!stage.side].awaited += len;
	return __real_send(sock, bytes, len, flags);
}

ssize_t __wrap_recv(int sock, void *bytes, size_t len, int flags)
{
	const ssize_t got = __real_recv(sock, bytes, len, flags);

	if (got > 0 && !(flags & MSG_PEEK))
		stage.actors[stage.side].awaited -= got;
	return got;
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*) */

struct channel *stage_channel(enum turn_kind side)
{
	const struct actor *actor = &stage.actors[side];

	return channel_find(&actor->ep->proto, actor->peer);
}

static int deliver(struct link *link, const struct frame *frame,
		   const void *payload)
{
	if (link->user == stage_channel(stage.side))
		log_frame(frame->type, frame->flags);
	return channel_upcalls.deliver(link, frame, payload);
}

static int admit(struct link *link, uint64_t id)
{
	const int err = channel_upcalls.admit(link, id);

	if (!err)
		stage.actors[stage.side].peer =
			((struct channel *)link->user)->id;
	return err;
}

static void log_changes(enum turn_kind kind, uint8_t *known, const uint8_t *now,
			size_t size)
{
	for (uint64_t at = 0; at < size; at += LINE)
		if (memcmp(known + at, now + at, LINE) != 0)
			stage_log(kind, &at, sizeof(at), now + at, LINE);
	memcpy(known, now, size);
}

static void log_shared_memory(void)
{
	static uint8_t copy[sizeof(self.segment)];
	const struct channel *channel = stage_channel(TURN_CALLER);
	uint8_t *handle = copy;

	if (self.path != SHIM_PATH_SHM || !channel ||
	    channel->state != SHIM_PEER_CONNECTED)
		return;
	memcpy(copy, shm_link_of(channel->link)->segment, sizeof(copy));
	/* From the PID to the boot id, an offer's handle differs each time. */
	while ((handle = memmem(handle, copy + sizeof(copy) - handle, "SHIM",
				4))) {
		memset(handle + 72, 0, 56);
		handle += sizeof(struct shim_handle);
	}
	log_changes(TURN_SEGMENT, self.segment, copy, sizeof(copy));
	for (int side = 0; side < 2; side++) {
		struct path *path = stage.actors[side].ep->proto.paths[0];

		log_changes(TURN_KNOCK, self.knocks[side],
			    (void *)shm_path_of(path)->knock,
			    sizeof(self.knocks[side]));
	}
}

struct actor *as(enum turn_kind side)
{
	log_shared_memory();
	stage.side = side;
	return &stage.actors[side];
}

static void await_events(struct proto *proto)
{
	MUST(loop_run(&proto->host.loop, PATIENCE_MS) > 0);
}

void stage_turn(enum turn_kind side)
{
	struct actor *actor = as(side);
	struct proto *proto = &actor->ep->proto;

	/* The kernel may take its time, even on loopback. */
	while (actor->awaited && self.path == SHIM_PATH_VERBS)
		await_events(proto);
	MUST(!proto_dispatch(proto, 0));
	for (int idle = 0; idle < IDLE_POLLS || actor->awaited;) {
		idle = proto_progress(proto) ? 0 : idle + 1;
		if (actor->awaited)
			MUST(!proto_dispatch(proto, 1));
	}
	log_shared_memory();
}

void stage_settle(void)
{
	/* Greetings on shm leave no mark, and take two rounds. */
	for (int quiet = 0; quiet < 3;) {
		const size_t count = stage.tape.count;

		stage_turn(TURN_CALLER);
		/* Its socket is still connecting. */
		while (self.rolling && self.path != SHIM_PATH_SHM &&
		       !stage.tape.count)
			await_events(&stage.actors[TURN_CALLER].ep->proto);
		stage_turn(TURN_LISTENER);
		quiet = stage.tape.count == count ? quiet + 1 : 0;
	}
}

const char *stage_prepare(const struct scene *scene)
{
	if (BYTE_ORDER != LITTLE_ENDIAN)
		return "the recordings are little-endian";
	if (scene->path == SHIM_PATH_VERBS) {
		const struct rlimit unlimited = { RLIM_INFINITY,
						  RLIM_INFINITY };

		/* The recordings have its address and its packet size. */
		if (!getenv("TEST_SOFT_ROCE"))
			return "needs the Soft-RoCE of a guest";
		/* The limit would choose the sizes of rings and keys. */
		MUST(!setrlimit(RLIMIT_MEMLOCK, &unlimited));
	} else {
		if (!host_isolate())
			return NO_NAMESPACES;
		unsetenv("SHIM_TCP_IFACE");
	}
	if (scene->path == SHIM_PATH_TCP)
		host_run("ip link set lo up");
	if (scene->needs_gpu)
		stage.gpu = fake_gpu_load(SHIM_MEM_CUDA);
	return scene->needs_gpu && !stage.gpu ? "CUDA is not built" : NULL;
}

static void open_actor(enum turn_kind side)
{
	static struct path_upcalls upcalls;
	const struct shim_context_opts context = {
		.struct_size = sizeof(context),
		.routes = SHIM_ROUTE_SOCKET,
	};
	const struct shim_endpoint_opts endpoint = {
		.struct_size = sizeof(endpoint),
		.flags = SHIM_ENDPOINT_PEERS_MAY_MAP,
		.paths = self.path,
		.unexpected_bytes = BUDGET,
		.port = STAGE_PORT + side,
	};
	struct actor *actor = &stage.actors[side];

	stage.side = side;
	*actor = (struct actor){};
	MUST(!shim_context_open(&context, &actor->ctx));
	MUST(!shim_endpoint_open(actor->ctx, &endpoint, &actor->ep));
	upcalls = channel_upcalls;
	upcalls.deliver = deliver;
	upcalls.admit = admit;
	actor->ep->proto.host.up = &upcalls;
	/* Not every kernel has it. */
	if (self.path == SHIM_PATH_SHM)
		shm_path_of(actor->ep->proto.paths[0])->has_membarrier = false;
}

void stage_open(enum shim_path path, const struct tape *saved)
{
	struct actor *caller = &stage.actors[TURN_CALLER];
	struct shim_address address;

	/* Far ahead, so that no timer which the kernel is given expires. */
	stage.now_ns = clock_ns() + 3600 * NS_PER_S;
	self.path = path;
	self.saved = saved;
	self.named = -1;
	open_actor(TURN_LISTENER);
	open_actor(TURN_CALLER);

	address = *shim_endpoint_address(stage.actors[TURN_LISTENER].ep);
	/* The network namespace and the boot id, which may be unknown. */
	memset(address.bytes + 6, 0, 4);
	memset(address.bytes + 24, 0, 8);
	MUST(!shim_address_format(&address, stage.tape.invitation,
				  sizeof(stage.tape.invitation)));
	MUST(!saved || !strcmp(saved->invitation, stage.tape.invitation));
	MUST(!shim_peer_add(caller->ep, &address, &caller->peer));
	self.rolling = true;
}

void stage_close(void)
{
	self.rolling = false;
	for (int side = 0; side < 2; side++)
		MUST(!shim_endpoint_close(stage.actors[side].ep));
	for (int side = 0; side < 2; side++)
		MUST(!shim_context_close(stage.actors[side].ctx));
}

void stage_play(const struct scene *scene, const struct tape *saved)
{
	stage_open(scene->path, saved);
	scene->play();
	log_shared_memory();
	MUST(!saved || saved->count == stage.tape.count);
	stage_close();
}
