// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: stranger junk|newer|gap|oversized ADDRESS
 *
 * Talks to shimctl recv with one fault, and prints the reason it is given. The
 * bytes are spelled out here so that a change of the protocol shows.
 */
#include <err.h>
#include <shim/shim.h>
#include <stdio.h>
#include <string.h>

#define TAG_OFFER 1
#define TAG_NOTE 2
#define TAG_CHUNK (1ULL << 63)
#define NOTE_VERSION 8
#define NOTE_TYPE 12
#define NOTE_TEXT 24
#define TYPE_FAILED 4

static struct shim_endpoint *ep;
static shim_peer_t peer;
static char chunk[(1 << 20) + 1];

static void must(int ret)
{
	if (ret < 0)
		errx(1, "%s", shim_last_error());
}

/* Returns the error of the next completion of the kind @op. */
static int await(enum shim_op op)
{
	struct shim_completion done = {};

	while (done.op != op)
		must(shim_wait(ep, &done, 1, -1));
	return done.error;
}

static void print_refusal(void)
{
	char note[512] = {};

	while (note[NOTE_TYPE] != TYPE_FAILED) {
		must(shim_trecv(ep, peer, note, sizeof(note) - 1, TAG_NOTE, 0,
				NULL));
		if (await(SHIM_OP_RECV))
			errx(1, "the receiver gave no reason");
	}
	puts(note + NOTE_TEXT);
}

int main(int argc, char **argv)
{
	char offer[NOTE_TEXT] = "shimctl\0\1\0\0\0\1";
	struct shim_address address;
	struct shim_context *ctx;

	if (argc != 3)
		errx(2, "wrong usage");
	if (!strcmp(argv[1], "junk"))
		offer[0] = 'x';
	if (!strcmp(argv[1], "newer"))
		offer[NOTE_VERSION]++;

	must(shim_address_parse(argv[2], &address));
	must(shim_context_open(NULL, &ctx));
	must(shim_endpoint_open(ctx, NULL, &ep));
	must(shim_peer_add(ep, &address, &peer));
	must(shim_tsend(ep, peer, offer, sizeof(offer), TAG_OFFER, NULL));
	if (await(SHIM_OP_SEND))
		errx(1, "the offer was not delivered");

	if (!strcmp(argv[1], "gap"))
		must(shim_tsend(ep, peer, chunk, 1, TAG_CHUNK | 1, NULL));
	if (!strcmp(argv[1], "oversized"))
		must(shim_tsend(ep, peer, chunk, sizeof(chunk), TAG_CHUNK,
				NULL));
	if (strcmp(argv[1], "junk") != 0)
		print_refusal();

	must(shim_endpoint_close(ep));
	must(shim_context_close(ctx));
	return 0;
}
