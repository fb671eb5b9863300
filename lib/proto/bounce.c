// SPDX-License-Identifier: MIT
/* Short messages between device memory and pinned host memory. */
#include "proto/bounce.h"

#include "proto/staging.h"

/* With the sources' chunks, this stays within what the pool keeps. */
#define STORES_MAX 64

static int take_chunk(struct request *req)
{
	struct proto *proto = req->proto;

	req->bounce = hmem_chunk_get(&proto->bounce);
	if (!req->bounce)
		return fail_no_memory();
	req->bounce->copy = NULL;
	proto->bounce_stores += !req->type->source;
	/* A chunk that cannot be registered is only slower. */
	hmem_chunk_register(&proto->bounce, req->bounce,
			    __builtin_ctz(req->buf.device_kinds));
	return 0;
}

static int start_copy(struct request *req)
{
	return buffer_copy_start(&req->buf, req->proto->memory.ctx, 0,
				 req->want, req->bounce->bytes, NULL,
				 req->type->source, &req->bounce->copy);
}

int bounce_load(struct request *req)
{
	int result = 0;

	if (!req->buf.staged)
		return 0;
	if (!req->bounce)
		result = take_chunk(req) ?: start_copy(req);
	result = result ?: copy_poll(&req->bounce->copy);
	if (result)
		return result;
	buffer_release(&req->buf, req->proto->memory.ctx);
	buffer_init_host(&req->buf, req->bounce->bytes, req->want);
	return 0;
}

int bounce_store(struct request *req, const void *bytes)
{
	int err;

	if (req->bounce)
		return copy_poll(&req->bounce->copy);
	if (req->proto->bounce_stores == STORES_MAX)
		return STEP_WAIT;
	err = take_chunk(req);
	if (err)
		return err;
	memcpy(req->bounce->bytes, bytes, req->want);
	return start_copy(req) ?: copy_poll(&req->bounce->copy);
}

int bounce_release(struct request *req)
{
	const int result = req->bounce ? copy_poll(&req->bounce->copy) : 0;

	if (result || !req->bounce)
		return result;
	hmem_chunk_put(&req->proto->bounce, req->bounce);
	req->proto->bounce_stores -= !req->type->source;
	req->bounce = NULL;
	return 0;
}
