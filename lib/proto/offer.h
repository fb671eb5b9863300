/* SPDX-License-Identifier: MIT */
/* What an owner has told its peers of its regions; see remote.h. */
#ifndef SHIM_PROTO_OFFER_H
#define SHIM_PROTO_OFFER_H

#include "proto/region.h"

/* Answers a FRAME_LOOKUP. @region is NULL if no region has the key. */
int offer_answer(struct connection *conn, const struct frame *frame,
		 struct shim_region *region);
/* Takes a closing region back from every peer, without waiting for any. */
void offers_close(struct shim_region *region);
/* Takes every region back from a peer that is being lost. */
void offers_withdraw(struct connection *conn);
/* Warns peers that a closed key may work again. Needs ctx->regions_lock. */
void offers_note_key_reuse(struct shim_context *ctx);

#endif
