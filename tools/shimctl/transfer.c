// SPDX-License-Identifier: MIT
#include "transfer.h"

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "clock.h"
#include "progress.h"
#include "report.h"
#include "signals.h"

#define DEFAULT_TIMEOUT_MS 20000
#define ALIVE_EVERY_MS 250
#define FAREWELL_MS 500
#define BATCH 16

struct note make_note(enum note_type type, const char *text)
{
	struct note note = { .magic = TRANSFER_MAGIC,
			     .version = htole32(TRANSFER_VERSION),
			     .type = htole32(type) };

	memcpy(note.text, text, strnlen(text, sizeof(note.text) - 1));
	return note;
}

static size_t note_length(const struct note *note)
{
	return offsetof(struct note, text) + strlen(note->text);
}

bool is_note(const struct note *note, size_t len)
{
	return len >= offsetof(struct note, text) &&
	       !memcmp(note->magic, TRANSFER_MAGIC, sizeof(note->magic));
}

int transfer_open(struct transfer *transfer, struct shim_context *ctx,
		  const struct args *args, const char *peer_role)
{
	uint32_t timeout_ms = args->timeout_ms ?: DEFAULT_TIMEOUT_MS;
	/* The library times a silent host, and we a stopped process. */
	struct shim_endpoint_opts opts = {
		.struct_size = sizeof(opts),
		.peer_timeout_ms = args->timeout_ms,
	};

	*transfer = (struct transfer){ .peer_role = peer_role,
				       .alive = make_note(NOTE_ALIVE, ""),
				       .timeout_ms = timeout_ms };
	if (buffer_alloc(&transfer->buffer, ctx, args, SLOT_COUNT * CHUNK_SIZE,
			 SHIM_MEM_PEER_VISIBLE))
		return -1;
	/* The endpoint may have a socket to remove, and a peer to tell. */
	defer_end_signals();
	if (shim_endpoint_open(ctx, &opts, &transfer->ep))
		return fail_library("cannot open an endpoint");
	return 0;
}

static struct shim_peer_info query_peer(const struct transfer *transfer)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };

	shim_peer_query(transfer->ep, transfer->peer, &info);
	return info;
}

/* @error is the positive errno of an operation. */
static int fail_operation(struct transfer *transfer, int error)
{
	struct shim_peer_info info = query_peer(transfer);
	const char *reason = *info.reason ? info.reason : strerror(error);

	if (info.state != SHIM_PEER_LOST)
		return fail("cannot move the chunk after %s: %s",
			    format_size(transfer->bytes).text, reason);
	transfer->peer_gone = true;
	if (!transfer->accepted)
		return fail(
			"cannot reach the %s: %s; each shimctl recv has a new address and takes one file",
			transfer->peer_role, reason);
	return fail("lost the %s after %s: %s; start both sides again",
		    transfer->peer_role, format_size(transfer->bytes).text,
		    reason);
}

/*
 * An operation that is refused outright ends like one that failed later, since
 * the peer's last note may still explain it.
 */
static int track(struct transfer *transfer, struct operation *op, int ret)
{
	*op = (struct operation){ .pending = !ret, .result.error = -ret };
	if (ret && query_peer(transfer).state != SHIM_PEER_LOST)
		return fail_library("the transfer failed");
	return 0;
}

int transfer_send(struct transfer *transfer, struct operation *op,
		  const void *buf, size_t len, uint64_t tag)
{
	int ret;

	while ((ret = shim_tsend(transfer->ep, transfer->peer, buf, len, tag,
				 op)) == -EAGAIN)
		if (transfer_step(transfer, 1))
			return -1;
	return track(transfer, op, ret);
}

int transfer_recv(struct transfer *transfer, struct operation *op,
		  shim_peer_t peer, void *buf, size_t len, uint64_t tag)
{
	uint64_t ignore = tag == TAG_CHUNK ? ~TAG_CHUNK : 0;

	return track(transfer, op,
		     shim_trecv(transfer->ep, peer, buf, len, tag, ignore, op));
}

int transfer_tell(struct transfer *transfer, shim_peer_t peer,
		  const struct note *note)
{
	return shim_tsend(transfer->ep, peer, note, note_length(note), TAG_NOTE,
			  NULL);
}

static int expect_note(struct transfer *transfer)
{
	/* What is not received stays zero, and ends the text. */
	transfer->note = (struct note){};
	return transfer_recv(transfer, &transfer->note_recv, transfer->peer,
			     &transfer->note, sizeof(transfer->note) - 1,
			     TAG_NOTE);
}

int transfer_begin(struct transfer *transfer, shim_peer_t peer)
{
	transfer->peer = peer;
	transfer->start_ms = now_ms();
	transfer->checked_ms = transfer->start_ms;
	transfer->spoke_ms = transfer->start_ms;
	return expect_note(transfer);
}

static int read_note(struct transfer *transfer)
{
	const struct shim_completion *result = &transfer->note_recv.result;
	const struct note *note = &transfer->note;

	if (result->error)
		return fail_operation(transfer, result->error);

	switch (is_note(note, result->len) ? le32toh(note->type) : 0) {
	case NOTE_ACCEPT:
		transfer->accepted = true;
		transfer->start_ms = now_ms();
		return expect_note(transfer);
	case NOTE_ALIVE:
		return expect_note(transfer);
	case NOTE_DONE:
		transfer->done = true;
		return 0;
	case NOTE_FAILED:
		transfer->peer_gone = true;
		return fail("the %s %s: %s", transfer->peer_role,
			    transfer->accepted ? "failed" : "refused",
			    note->text);
	default:
		return fail("the %s does not speak shimctl's protocol",
			    transfer->peer_role);
	}
}

/* Returns the number of completions, or a negative errno. */
static int collect(struct transfer *transfer, int wait_ms)
{
	struct shim_completion results[BATCH];
	int count = wait_ms ? shim_wait(transfer->ep, results, BATCH, wait_ms) :
			      shim_poll(transfer->ep, results, BATCH);

	for (int i = 0; i < count; i++) {
		struct operation *op = results[i].user_data;

		if (!op)
			continue;
		*op = (struct operation){ .result = results[i] };
		if (results[i].op == SHIM_OP_RECV &&
		    results[i].peer == transfer->peer)
			transfer->silent_ms = 0;
	}
	return count == -EINTR ? 0 : count;
}

static int keep_time(struct transfer *transfer)
{
	const struct shim_peer_info info = query_peer(transfer);
	uint64_t now = now_ms();

	/* On a slow link, one chunk may take longer than the timeout. */
	if (info.arrived != transfer->arrived || info.unanswered)
		transfer->silent_ms = 0;
	transfer->arrived = info.arrived;
	/* Time for which this process was stopped is not the peer's silence. */
	transfer->silent_ms += MIN(now - transfer->checked_ms, 5 * TICK_MS);
	transfer->checked_ms = now;
	if (transfer->silent_ms > transfer->timeout_ms) {
		transfer->peer_gone = !transfer->accepted;
		return fail(
			"the %s has not answered for %g s; resume it if it is stopped, or raise --timeout",
			transfer->peer_role,
			(double)transfer->timeout_ms / 1000);
	}
	if (transfer->accepted && now - transfer->spoke_ms >= ALIVE_EVERY_MS) {
		transfer->spoke_ms = now;
		transfer_tell(transfer, transfer->peer, &transfer->alive);
	}
	progress_update(transfer->bytes);
	return 0;
}

/* The peer's end replaces the reason, and may come with its last note. */
static void keep_reason(struct transfer *transfer)
{
	struct shim_peer_info info = query_peer(transfer);

	if (info.state == SHIM_PEER_CONNECTED)
		memcpy(transfer->reason, info.reason, sizeof(info.reason));
}

int transfer_step(struct transfer *transfer, int wait_ms)
{
	if (transfer->accepted)
		keep_reason(transfer);
	if (collect(transfer, wait_ms) < 0)
		return fail_library("the transfer failed");
	if (end_signal_came())
		return fail("interrupted by a signal");
	if (transfer->on_offer && !transfer->offer_recv.pending &&
	    transfer->on_offer(transfer))
		return -1;
	if (!transfer->peer)
		return 0;

	while (!transfer->done && !transfer->note_recv.pending) {
		if (read_note(transfer))
			return -1;
		/* The next note may be here already, and may be the last. */
		collect(transfer, 0);
	}
	return keep_time(transfer);
}

int transfer_await(struct transfer *transfer, struct operation *op)
{
	uint64_t deadline;

	do {
		if (transfer_step(transfer, op->pending ? TICK_MS : 0))
			return -1;
	} while (op->pending);

	if (!op->result.error)
		return 0;

	/* A send also fails for the receiver's reasons, which it will give. */
	deadline = now_ms() + FAREWELL_MS;
	while (op->result.op == SHIM_OP_SEND && now_ms() < deadline)
		if (transfer_step(transfer, TICK_MS))
			return -1;
	return transfer->done ? 0 : fail_operation(transfer, op->result.error);
}

void transfer_summarize(struct transfer *transfer, const char *verb)
{
	struct shim_peer_info info = query_peer(transfer);
	enum shim_protocol busiest = SHIM_PROTOCOL_EAGER;
	uint64_t most = 0;
	char how[2 * SHIM_ERROR_TEXT_MAX];
	const char *reason = info.state == SHIM_PEER_LOST ? transfer->reason :
							    info.reason;

	for (size_t i = 0; shim_protocol_name(i); i++) {
		uint64_t bytes = info.sent[i] + info.received[i];

		if (bytes > most) {
			most = bytes;
			busiest = i;
		}
	}
	snprintf(how, sizeof(how), "path %s, protocol %s%s%s",
		 shim_path_name(info.path), shim_protocol_name(busiest),
		 *reason ? "; " : "", reason);
	report_moved(verb, transfer->bytes, transfer->start_ms, how);
}

void transfer_farewell(struct transfer *transfer, enum note_type type)
{
	struct operation *op = &transfer->farewell_send;
	struct note *note = &transfer->farewell;
	uint64_t deadline = now_ms() + FAREWELL_MS;
	int ret = -EAGAIN;

	if (!transfer->peer || transfer->peer_gone)
		return;
	*note = make_note(type, type == NOTE_FAILED ? last_report() : "");
	op->pending = true;
	do {
		if (ret == -EAGAIN)
			ret = shim_tsend(transfer->ep, transfer->peer, note,
					 note_length(note), TAG_NOTE, op);
	} while ((!ret || ret == -EAGAIN) && collect(transfer, 1) >= 0 &&
		 op->pending && now_ms() < deadline);
}

void transfer_close(struct transfer *transfer)
{
	shim_endpoint_close(transfer->ep);
	buffer_free(&transfer->buffer);
}
