// SPDX-License-Identifier: MIT
/* shimctl send: streams a file to shimctl recv. */
#include <endian.h>

#include "progress.h"
#include "report.h"
#include "secret.h"
#include "signals.h"
#include "transfer.h"

static int make_offer(struct transfer *transfer,
		      const struct shim_address *address, uint64_t size)
{
	shim_peer_t peer;

	if (shim_peer_add(transfer->ep, address, &peer))
		return fail_library("cannot reach the receiver");

	transfer->offer = make_note(NOTE_OFFER, "");
	transfer->offer.size = htole64(size);
	if (transfer_begin(transfer, peer) ||
	    transfer_send(transfer, &transfer->slots[0], &transfer->offer,
			  offsetof(struct note, text), TAG_OFFER))
		return -1;
	while (!transfer->accepted)
		if (transfer_step(transfer, TICK_MS))
			return -1;
	return 0;
}

/* At the end of @in, this sends the empty chunk. */
static int send_chunk(struct transfer *transfer, unsigned int slot,
		      struct input *in)
{
	struct operation *op = &transfer->slots[slot];
	size_t offset = slot * CHUNK_SIZE;
	ssize_t len;

	do {
		if (transfer_await(transfer, op))
			return -1;
		len = buffer_fill(&transfer->buffer, offset, in);
	} while (!len && !in->ended);

	if (len < 0 ||
	    transfer_send(transfer, op, transfer->buffer.bytes + offset, len,
			  TAG_CHUNK | transfer->bytes))
		return -1;
	transfer->bytes += len;
	return 0;
}

static int send_file(struct transfer *transfer,
		     const struct shim_address *address, struct input *in)
{
	if (make_offer(transfer, address, in->expected))
		return -1;

	progress_start("sent", in->expected);
	for (unsigned int slot = 0; !in->ended; slot = (slot + 1) % SLOT_COUNT)
		if (send_chunk(transfer, slot, in))
			return -1;
	for (unsigned int slot = 0; slot < SLOT_COUNT; slot++)
		if (transfer_await(transfer, &transfer->slots[slot]))
			return -1;
	while (!transfer->done)
		if (transfer_step(transfer, TICK_MS))
			return -1;

	transfer_summarize(transfer, "sent");
	return 0;
}

static int run_send(struct shim_context *ctx, const struct args *args)
{
	struct shim_address address;
	struct transfer transfer;
	struct input in;
	int ret;

	if (read_address(args->operands[0], &address) ||
	    input_open(&in, args->operands[1]))
		return -1;

	ret = transfer_open(&transfer, ctx, args, "receiver");
	if (!ret)
		ret = send_file(&transfer, &address, &in);
	if (ret)
		transfer_farewell(&transfer, NOTE_FAILED);
	transfer_close(&transfer);
	input_close(&in);
	return ret;
}

const struct command send_command = {
	.name = "send",
	.usage = "ADDRESS FILE [--memory KIND]",
	.summary = "send a file to the address that recv printed",
	.help = "Sends FILE, which may be a pipe or - for standard input, to shimctl recv. It\n"
		"succeeds only once the file is in place there, and names the path and the\n"
		"protocol on standard error. It gives up on a receiver that is silent for 20 s.\n"
		"\n" HELP_SECRET("ADDRESS"),
	.operands = { "ADDRESS", "FILE" },
	.options = OPTION_MEMORY | OPTION_DEVICE | OPTION_TIMEOUT,
	.run = run_send,
};
