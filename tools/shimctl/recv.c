// SPDX-License-Identifier: MIT
/* shimctl recv: takes one file from shimctl send. */
#include <endian.h>

#include "output.h"
#include "progress.h"
#include "report.h"
#include "transfer.h"

/* A signal that comes just before the sleep is noticed after this long. */
#define IDLE_WAIT_MS 500

/* The answers to an offer never change, so each can be in many sends. */
struct receiver {
	struct transfer transfer;
	struct note accept;
	struct note busy;
	struct note other_version;
};

static int expect_offer(struct transfer *transfer)
{
	return transfer_recv(transfer, &transfer->offer_recv, SHIM_PEER_ANY,
			     &transfer->offer, sizeof(transfer->offer),
			     TAG_OFFER);
}

static int expect_chunk(struct transfer *transfer, unsigned int slot)
{
	return transfer_recv(transfer, &transfer->slots[slot], transfer->peer,
			     transfer->buffer.bytes + slot * CHUNK_SIZE,
			     CHUNK_SIZE, TAG_CHUNK);
}

static int accept_offer(struct receiver *receiver, shim_peer_t sender)
{
	struct transfer *transfer = &receiver->transfer;

	transfer->accepted = true;
	progress_start("received", le64toh(transfer->offer.size));
	if (transfer_begin(transfer, sender))
		return -1;
	for (unsigned int slot = 0; slot < SLOT_COUNT; slot++)
		if (expect_chunk(transfer, slot))
			return -1;
	if (transfer_tell(transfer, sender, &receiver->accept))
		return fail_library("cannot answer the sender");
	return 0;
}

static int answer_offer(struct transfer *transfer)
{
	struct receiver *receiver = (struct receiver *)transfer;
	const struct shim_completion *result = &transfer->offer_recv.result;
	const struct note *offer = &transfer->offer;

	if (result->error || !is_note(offer, result->len) ||
	    le32toh(offer->type) != NOTE_OFFER) {
		report("warning: ignored a message that is not from shimctl send");
	} else if (le32toh(offer->version) != TRANSFER_VERSION) {
		report("warning: refused a sender that speaks version %u of the protocol, not %d",
		       le32toh(offer->version), TRANSFER_VERSION);
		transfer_tell(transfer, result->peer, &receiver->other_version);
	} else if (transfer->accepted) {
		report("warning: refused a second sender");
		transfer_tell(transfer, result->peer, &receiver->busy);
	} else if (accept_offer(receiver, result->peer)) {
		return -1;
	}
	return expect_offer(transfer);
}

static int await_sender(struct receiver *receiver, bool stdout_is_taken)
{
	struct transfer *transfer = &receiver->transfer;
	char text[SHIM_ADDRESS_TEXT_MAX];

	receiver->accept = make_note(NOTE_ACCEPT, "");
	receiver->busy = make_note(
		NOTE_FAILED,
		"it is taking another sender's file; start another shimctl recv");
	snprintf(
		text, sizeof(text),
		"it speaks version %d of the protocol; use the same shimctl on both sides",
		TRANSFER_VERSION);
	receiver->other_version = make_note(NOTE_FAILED, text);

	transfer->on_offer = answer_offer;
	if (expect_offer(transfer))
		return -1;
	if (shim_address_format(shim_endpoint_address(transfer->ep), text,
				sizeof(text)))
		return fail_library("cannot print the address");
	if (stdout_is_taken)
		fprintf(stderr, "%s\n", text);
	else if (announce(text))
		return -1;

	while (!transfer->accepted)
		if (transfer_step(transfer, IDLE_WAIT_MS))
			return -1;
	return 0;
}

static int write_chunk(struct transfer *transfer, unsigned int slot, size_t len,
		       struct output *out)
{
	const char *bytes = buffer_view(&transfer->buffer, slot * CHUNK_SIZE,
					len);

	if (!bytes)
		return -1;
	while (len) {
		ssize_t put = output_write(out, bytes, len);

		if (put < 0)
			return -1;
		bytes += put;
		len -= put;
		transfer->bytes += put;
		if (len && transfer_step(transfer, 0))
			return -1;
	}
	return 0;
}

static int receive_file(struct transfer *transfer, struct output *out)
{
	int ready;

	while (!(ready = output_ready(out)))
		if (transfer_step(transfer, 0))
			return -1;
	if (ready < 0)
		return -1;

	for (unsigned int slot = 0;; slot = (slot + 1) % SLOT_COUNT) {
		struct operation *op = &transfer->slots[slot];

		if (transfer_await(transfer, op))
			return -1;
		if (op->result.tag != (TAG_CHUNK | transfer->bytes))
			return fail("the sender left a gap in the file");
		if (!op->result.len)
			return output_commit(out);
		if (write_chunk(transfer, slot, op->result.len, out) ||
		    expect_chunk(transfer, slot))
			return -1;
	}
}

static int run_recv(struct shim_context *ctx, const struct args *args)
{
	struct receiver receiver;
	struct transfer *transfer = &receiver.transfer;
	struct output out;
	int ret;

	if (output_open(&out, args->output))
		return -1;

	ret = transfer_open(transfer, ctx, args, "sender");
	if (!ret)
		ret = await_sender(&receiver, out.is_stdout);
	if (!ret)
		ret = receive_file(transfer, &out);
	if (!ret)
		transfer_summarize(transfer, "received");
	transfer_farewell(transfer, ret ? NOTE_FAILED : NOTE_DONE);
	transfer_close(transfer);
	output_close(&out);
	return ret;
}

const struct command recv_command = {
	.name = "recv",
	.usage = "-o FILE [--memory KIND]",
	.summary = "print an address, receive one file and exit",
	.help = "Prints its address as one line, waits for one shimctl send, and writes what it\n"
		"sends to FILE. If that fails, an existing FILE stays as it was. It gives up on a\n"
		"sender that falls silent for 20 s.\n"
		"\n"
		"Whoever has the address may send. With -o -, the address goes to standard error.\n",
	.options = OPTION_OUTPUT | OPTION_MEMORY | OPTION_DEVICE |
		   OPTION_TIMEOUT,
	.run = run_recv,
};
