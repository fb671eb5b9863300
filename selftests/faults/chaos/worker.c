// SPDX-License-Identifier: GPL-2.0
/* A worker's life: opening, working until told to quit, and closing. */
#include "faults/chaos/worker.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "faults/usage.h"
#include "share/share.h"

#define TURN_MS 2
/* Pools and tables that an open endpoint may keep once its peers are gone. */
#define KEPT_HEAP_MAX (2 * MIB)

struct worker me;

void worker_fail(const char *format, ...)
{
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	dprintf(STDERR_FILENO, "# life %u in seat %u: %s (libshim: %s)\n",
		me.life, seat_of(me.life), text, shim_last_error());
	_exit(1);
}

static void open_all(void)
{
	const unsigned int seat = seat_of(me.life);
	const struct shim_context_opts context = {
		.struct_size = sizeof(context),
		.routes = roll(3) ? 0 : SHIM_ROUTE_SOCKET,
	};
	const struct shim_endpoint_opts endpoint = {
		.struct_size = sizeof(endpoint),
		.flags = SHIM_ENDPOINT_PEER_EVENTS | me.board->thread_flags,
		/* No cut excuses the last seat's losses within its host. */
		.paths = SHIM_PATH_TCP |
			 (seat == SEATS_MAX - 1 ? 0 : SHIM_PATH_SHM),
		.iface = host_of(seat) ? NETWORK "2" : NETWORK "1",
		.port = me.board->first_port ? me.board->first_port + seat : 0,
		.unexpected_bytes = roll(2) ? 0 : 256 * KIB,
	};

	MUST(!shim_context_open(&context, &me.ctx));
	MUST(!shim_endpoint_open(me.ctx, &endpoint, &me.ep));
}

static void close_all(void)
{
	MUST(!shim_endpoint_close(me.ep));
	MUST(!shim_context_close(me.ctx));
}

/* Drivers and libc keep what they allocate on first use. */
static struct usage warm_up(void)
{
	open_all();
	buffers_warm_up();
	sharing_export_anew();
	sharing_close();
	close_all();
	return usage_now();
}

void worker_start_something(void)
{
	const unsigned int choice = roll(100);
	struct peer *peer = peer_pick();

	if (peer && !roll(8))
		peer_tally(peer);
	if (choice < 60)
		messages_send_one();
	else if (choice < 85)
		remote_start_one();
	else if (choice < 93)
		ops_cancel_one();
	else if (choice < 99)
		sharing_import_one();
	else
		sharing_export_anew();
}

static enum order work(void)
{
	enum order order;

	while ((order = me.seat->order) < ORDER_QUIT) {
		ops_complete(TURN_MS);
		messages_post_receives();
		ledger_check();
		if (order == ORDER_WORK) {
			remote_greet_newcomers();
			for (int i = 1 + roll(8); i; i--)
				worker_start_something();
		}
		if (me.board->nap_us)
			usleep(me.board->nap_us);
		me.seat->resting = !ops_awaited() && order == ORDER_REST;
	}
	return order;
}

static void stop_working(void)
{
	const uint64_t deadline = deadline_in(CHAOS_PATIENCE_MS);
	int err;

	me.seat->life = 0;
	me.closing = true;
	/* A stopped peer may be reading our CUDA memory. */
	while ((err = shim_endpoint_shutdown(me.ep)) == -EBUSY)
		MUST(clock_ns() < deadline);
	MUST(!err);
	ops_complete(0);
	peers_remove_all();
	ops_close();
	sharing_close();
}

/* With the context still open, as it would be in a server. */
static void check_nothing_piled_up(const struct usage *fresh)
{
	const uint64_t deadline = deadline_in(CHAOS_PATIENCE_MS / 2);
	struct shim_event event = { .struct_size = sizeof(event) };

	for (;;) {
		const struct usage now = usage_now();

		if (now.fds <= fresh->fds && now.mappings <= fresh->mappings &&
		    now.heap_bytes <= fresh->heap_bytes + KEPT_HEAP_MAX)
			return;
		CHECK(clock_ns() < deadline || usage_is_back_to(fresh),
		      "dead peers left something behind");
		ops_complete(10);
		MUST(shim_event_read(me.ctx, &event, 0) == -EAGAIN);
	}
}

void worker_run(struct board *board, unsigned int life)
{
	struct usage start, fresh;
	enum order order;

	me = (struct worker){
		.board = board,
		.seat = &board->seat[seat_of(life)],
		.life = life,
		.random = scramble(board->seed) ^ scramble(life),
	};
	start = warm_up();
	open_all();
	/* The first export opens what all share. */
	sharing_export_anew();
	sharing_close();
	fresh = usage_now();
	sharing_export_anew();
	notice_post(&me.seat->address, life, shim_endpoint_address(me.ep),
		    SHIM_ADDRESS_SIZE);

	crew_start();
	order = work();
	crew_stop();
	stop_working();
	/* The first import may have started a thread, which has a descriptor. */
	fresh.fds += me.ctx->share->import_thread.running;
	if (order == ORDER_QUIT_LAST)
		check_nothing_piled_up(&fresh);
	close_all();
	CHECK(usage_is_back_to(&start), "closing left something behind");
}
