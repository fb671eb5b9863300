/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The endpoint under test, and the program that uses it. It checks that each
 * operation completes once, and frees a buffer as soon as it is handed back, so
 * that AddressSanitizer sees any later access.
 */
#ifndef SELFTESTS_FUZZ_VICTIM_H
#define SELFTESTS_FUZZ_VICTIM_H

#include "fuzz/fuzz.h"
#include "path/address.h"

/* No buffer or region is longer. */
#define VICTIM_LEN_MAX (600 * KIB)
/* Its regions have the keys from 0 to one less than this. */
#define VICTIM_REGIONS 4
#define VICTIM_DEVICE_KEY 2
/* Every byte of a peer's payload, so that a gap in a message shows. */
#define FILLER 0xa5

/* Also opens a bystander, and connects the two by @path. */
void victim_open(struct shim_context *ctx, uint32_t paths);
bool victim_has_gpu(void);
struct address victim_address(void);
/* The links that are connected, besides the bystander's, and not yet proved. */
unsigned int victim_connections(void);
unsigned int victim_unauthenticated(void);

/* Starts an input, in which the operations name the peer at @address. */
void victim_begin(const struct address *address);
void victim_step(void);
/* Posts, cancels, claims or closes something. */
void victim_act(struct input *in);
/* Sends enough to fill a ring or spend the header credit, so that others wait. */
void victim_fill_link(void);
/* Makes the victim connect to that peer. */
void victim_connect(void);
/* From here on, a payload may be other than FILLER. */
void victim_expect_garbage(void);
/* The positive errno with which the peer was lost, or 0. */
int victim_peer_error(void);
/* Removes the peer, and checks that nothing is left and nobody else harmed. */
void victim_end(void);

#endif
