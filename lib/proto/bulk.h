/* SPDX-License-Identifier: MIT */
/*
 * Moving a request's bytes by a link's bulk operations; see path/bulk.h.
 *
 * The sink grants in spans, and puts a FRAME_KEY before the FRAME_CTS of each
 * one that it could expose. The source writes to the key, and says so by
 * FRAME_WRITTEN. If it cannot, or the write fails, it sends FRAME_DATA instead.
 *
 * Device memory that is exposed in place cannot take frames. There the source
 * asks for FRAME_REWIND, and the sink grants the rest anew through staging.
 */
#ifndef SHIM_PROTO_BULK_H
#define SHIM_PROTO_BULK_H

#include "proto/request.h"

/* Up to here, a key costs more than the copies that it saves. */
#define BULK_MIN EAGER_MAX
/* Keys, and writes, that one request has at a time. */
#define BULK_DEPTH 4

struct bulk_span {
	uint64_t offset;
	uint64_t end;
	/* NULL once released, and where a span has none. */
	struct bulk_op *op;
	struct bulk_key key;
	/* The source has the key. */
	bool keyed;
	/* Frames cannot fill it. */
	bool key_only;
};

/* In order of offset. */
struct bulk_spans {
	unsigned int count;
	struct bulk_span at[BULK_DEPTH];
};

struct bulk {
	/* A sink's exposures, or a source's writes. */
	struct bulk_spans ops;
	/* A source's keys, and the one that the next FRAME_CTS is for. */
	struct bulk_spans keys;
	struct bulk_span next_key;
	/* Where a sink's spans end. */
	uint64_t offered;
	/* Bytes that the hardware moved to or from the user's own buffer. */
	uint64_t in_place;
	/* Device memory goes through chunks from here on. */
	bool staging;
	/* A sink has given up exposing what it now grants. */
	bool refused;
	/* A source ignores grants until the sink has rewound. */
	bool rewinding;
};

/* bulk.c */
int bulk_begin(struct request *req);
/* Releases all its operations. Returns whether the hardware has let go. */
bool bulk_release(struct request *req);
/* Counts bytes that the hardware has moved. */
void bulk_count(struct request *req, uint64_t len);
/* The bytes from @offset, in @chunk or else in the user's buffer. */
struct bulk_range bulk_range_at(const struct request *req, struct chunk *chunk,
				uint64_t offset, uint64_t limit);
void bulk_spans_shift(struct bulk_spans *spans);

/* Whether the hardware itself is to reach device memory. */
static inline bool bulk_skips_staging(const struct request *req)
{
	return req->bulk && req->buf.staged && !req->bulk->staging;
}

/* bulk_sink.c */
/* A step, in the place of sink_pull()'s own granting. */
int bulk_pull(struct request *req);
/* Whether a key may still reach the chunk. */
bool bulk_exposes(const struct request *req, const struct chunk *chunk);
int bulk_on_written(struct connection *conn, const struct frame *frame);
int bulk_sink_rewind(struct request *req);

/* bulk_source.c */
/*
 * Writes what it can. Gives 0 when nothing is in flight, and then the bytes up
 * to @limit are for frames.
 */
int bulk_push(struct request *req, uint64_t *limit);
/* Call for a FRAME_CTS up to @limit, before it is granted. */
int bulk_granted(struct request *req, uint64_t limit);
int bulk_on_key(struct connection *conn, const struct frame *frame);
int bulk_on_rewind(struct connection *conn, const struct frame *frame);

#endif
