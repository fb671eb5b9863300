// SPDX-License-Identifier: MIT
/* Bringing arrivals to the owner's receive queue, and resuming queued ones. */
#include "base/copy.h"
#include "proto/request.h"

static void *cookie_pointer(const struct shim_envelope *envelope)
{
	return (void *)(uintptr_t)envelope->cookie;
}

static inline void hand_back(struct proto *proto, struct shim_target *target,
			     const struct shim_envelope *envelope, size_t len,
			     int err)
{
	if (err)
		len = 0;
	else if (len < envelope->len)
		err = -EMSGSIZE;
	proto->feeder->owner_ops->received(proto->feeder, target, envelope, len,
					   -err);
}

static int finish_receive(struct request *req)
{
	struct proto *proto = req->proto;

	if (req->target)
		hand_back(proto, req->target, &req->envelope, req->want,
			  req->error);
	else if (req->queued)
		queue_withdraw(proto, req->envelope.peer, req->queued,
			       req->error);
	return 0;
}

static const struct request_type incoming = { .finish = finish_receive };

static int take_target(struct request *req, struct shim_target *target)
{
	int err = buffer_init(&req->buf, &req->proto->memory, target->iov,
			      target->iov_count, target->kind,
			      SHIM_ACCESS_WRITE);

	req->queued = NULL;
	req->target = target;
	request_name(req, target->user_data);
	req->want = min_u64(req->envelope.len, req->buf.len);
	return err;
}

static void start_request(struct request *req, struct shim_target *target)
{
	int err = take_target(req, target);

	if (err)
		request_end(req, err);
	else
		sink_start(req);
}

static __noinline void fill_vector(struct proto *proto,
				   struct shim_target *target,
				   const struct shim_envelope *envelope,
				   const char *bytes)
{
	size_t done = 0;

	for (uint32_t i = 0; i < target->iov_count; i++) {
		size_t part = min_u64(target->iov[i].iov_len,
				      envelope->len - done);

		copy_bytes(target->iov[i].iov_base, bytes + done, part);
		done += part;
	}
	hand_back(proto, target, envelope, done, 0);
}

static inline void fill_plain(struct proto *proto, struct shim_target *target,
			      const struct shim_envelope *envelope,
			      const char *bytes)
{
	if (unlikely(target->iov_count != 1 ||
		     target->iov->iov_len < envelope->len)) {
		fill_vector(proto, target, envelope, bytes);
		return;
	}
	copier_copy(&proto->copiers[0], target->iov->iov_base, bytes,
		    envelope->len, COPY_VECTOR);
	hand_back(proto, target, envelope, envelope->len, 0);
}

/* Takes over @held, and copies it as the device or the fence allows. */
static void fill_special(struct proto *proto, struct shim_target *target,
			 const struct shim_envelope *envelope, void *held)
{
	struct request *req = held ? request_new(proto, NULL, &incoming) : NULL;

	if (!req) {
		if (held)
			held_free(proto, envelope->peer, held, envelope->len);
		hand_back(proto, target, envelope, 0, -ENOMEM);
		return;
	}
	req->envelope = *envelope;
	req->held = held;
	start_request(req, target);
}

static __noinline void *hold_copy(struct proto *proto,
				  const struct shim_envelope *envelope,
				  const void *bytes)
{
	void *held = held_alloc(proto, envelope->peer, envelope->len);

	if (held)
		memcpy(held, bytes, envelope->len);
	return held;
}

static __noinline int queue_message(struct connection *conn,
				    struct shim_envelope *envelope,
				    const void *payload)
{
	struct proto *proto = conn->proto;
	void *held = NULL, *queued;
	int err;

	if (envelope->len <= INLINE_MAX) {
		copy_bytes(&envelope->cookie, payload, envelope->len);
	} else {
		held = hold_copy(proto, envelope, payload);
		if (!held)
			return fail(ENOMEM, "no memory to queue a message");
		envelope->cookie_type = COOKIE_HELD;
		envelope->cookie = (uintptr_t)held;
	}
	err = queue_add(conn, envelope, &queued);
	if (err && held)
		held_free(proto, envelope->peer, held, envelope->len);
	return err;
}

int receive_on_message(struct connection *conn, const struct frame *frame,
		       const void *payload)
{
	struct proto *proto = conn->proto;
	struct shim_envelope envelope = {
		.peer = conn->id,
		.tag = frame->flags & SHIM_MSG_TAGGED ? frame->arg[0] : 0,
		.data = frame->flags & SHIM_MSG_DATA ? frame->arg[1] : 0,
		.len = frame->len,
		.flags = frame->flags & WIRE_ENVELOPE_FLAGS,
	};
	struct shim_target *target;
	int err = headers_spend(conn) ?: credit_spend(conn, frame->len);

	if (unlikely(err))
		return err;
	conn->received[SHIM_PROTOCOL_EAGER] += frame->len;

	target = proto->feeder->owner_ops->match(proto->feeder, &envelope);
	if (!target)
		err = queue_message(conn, &envelope, payload);
	else if (likely(memory_is_plain_target(&proto->memory, target->kind)))
		fill_plain(proto, target, &envelope, payload);
	else
		fill_special(proto, target, &envelope,
			     hold_copy(proto, &envelope, payload));
	if (envelope.len > TINY_MAX)
		credit_review(conn);
	return err;
}

/* @req may be detached from @conn. Frees @req on failure. */
static int accept_message(struct request *req, struct connection *conn,
			  enum cookie_type type)
{
	struct shim_feeder *feeder = req->proto->feeder;
	struct shim_target *target = feeder->owner_ops->match(feeder,
							      &req->envelope);
	int err;

	if (target) {
		err = take_target(req, target) ?: sink_hold_if_needed(req);
		if (err)
			request_end(req, err);
		else
			sink_start(req);
		return 0;
	}

	if (req->protocol != SHIM_PROTOCOL_EAGER && !req->lease) {
		req->envelope.cookie_type = COOKIE_NUMBER;
		req->envelope.cookie = req->number;
		err = announcement_add(conn, &req->envelope);
		request_abandon(req);
		return err;
	}

	req->envelope.cookie_type = type;
	req->envelope.cookie = (uintptr_t)req;
	err = sink_hold_if_needed(req) ?:
		      queue_add(conn, &req->envelope, &req->queued);
	if (err)
		request_abandon(req);
	else if (req->conn && req->held && !req->envelope.len)
		sink_held_whole(req);
	return err;
}

/* Moves what has arrived out of the user's buffer. */
static bool hold_arrived(struct request *req)
{
	req->held = held_alloc(req->proto, req->envelope.peer,
			       req->envelope.len);
	for (size_t done = 0; req->held && done < req->moved;) {
		const struct extent from = buffer_at(&req->buf, done);
		const size_t len = min_u64(from.len, req->moved - done);

		memcpy((char *)req->held + done, from.addr, len);
		done += len;
	}
	return req->held;
}

void receive_cancel(struct request *req)
{
	struct proto *proto = req->proto;
	struct connection *conn = conn_find(proto, req->envelope.peer);
	const struct shim_envelope none = { .peer = req->envelope.peer,
					    .tag = req->envelope.tag };
	const bool whole = req->held && req->moved == req->granted;
	struct shim_target *target = req->target;
	int err;

	if (proto->keep_matched)
		return;
	/* Its send fails with it, or its peer was removed. */
	if (req->protocol != SHIM_PROTOCOL_EAGER || !conn) {
		request_end(req, -ECANCELED);
		return;
	}
	/* In these two cases the receive goes on, and completes as done. */
	if (whole ? buffer_acquire(&req->buf, proto->memory.ctx) != -EAGAIN :
		    !req->held && !hold_arrived(req))
		return;

	list_del_init(&req->busy);
	request_unname(req);
	buffer_release(&req->buf, proto->memory.ctx);
	req->target = NULL;
	req->want = 0;
	hand_back(proto, target, &none, 0, -ECANCELED);
	err = accept_message(req, conn,
			     whole ? COOKIE_RETURNED : COOKIE_REQUEST);
	if (err)
		conn_break(conn, err);
}

static bool start_is_sound(const struct connection *conn,
			   const struct frame *frame,
			   const struct wire_rts *start)
{
	const size_t extra_len = frame->len - sizeof(*start);
	const uint64_t len = frame->arg[1];

	if (frame->arg[0] != conn->their_last_number + 1 ||
	    len > min_u64(SHIM_MSG_LEN_MAX, SIZE_MAX / 2))
		return false;

	switch (start->op) {
	case SHIM_OP_SEND:
	case SHIM_OP_WRITE:
		if (frame->flags & WIRE_EAGER)
			return !(frame->flags & WIRE_OFFER) && !extra_len &&
			       len <= EAGER_MAX;
		if (frame->flags & WIRE_OFFER)
			return conn->link->leases_in &&
			       extra_len == sizeof(struct shim_handle);
		return !extra_len;
	case SHIM_OP_READ:
		if (frame->flags & SHIM_MSG_DATA)
			return false;
		fallthrough;
	case SHIM_OP_ATOMIC:
		return !(frame->flags & (WIRE_EAGER | WIRE_OFFER)) &&
		       frame->len <= WIRE_RTS_MAX;
	default:
		return false;
	}
}

static int read_start(struct request *req, const struct frame *frame,
		      const char *payload)
{
	if (frame->len >= sizeof(req->rts))
		memcpy(&req->rts, payload, sizeof(req->rts));
	if (!start_is_sound(req->conn, frame, &req->rts))
		return fail(EPROTO, "the peer sent a malformed request");
	if (req->conn->their_requests == THEIR_REQUESTS_MAX)
		return fail(ENOBUFS,
			    "the peer has %u transfers open, which is the limit",
			    THEIR_REQUESTS_MAX);

	req->extra_len = frame->len - sizeof(req->rts);
	if (req->extra_len) {
		req->extra = extra_alloc(req->proto, req->extra_len);
		if (!req->extra)
			return fail_no_memory();
		memcpy(req->extra, payload + sizeof(req->rts), req->extra_len);
	}

	req->envelope.peer = req->conn->id;
	req->envelope.flags = frame->flags & WIRE_ENVELOPE_FLAGS;
	req->envelope.len = frame->arg[1];
	if (req->rts.op != SHIM_OP_SEND || frame->flags & SHIM_MSG_TAGGED)
		req->envelope.tag = frame->arg[2];
	if (frame->flags & SHIM_MSG_DATA)
		req->envelope.data = req->rts.data;

	req->owes_fin = frame->flags & WIRE_CONFIRM ||
			!(frame->flags & WIRE_EAGER);
	if (frame->flags & WIRE_OFFER)
		req->lease = frame->flags & (WIRE_OFFER | WIRE_PINNING);
	if (!(frame->flags & WIRE_EAGER)) {
		req->protocol = SHIM_PROTOCOL_PIPELINE;
		return 0;
	}
	req->granted = req->envelope.len;
	return credit_spend(req->conn, req->granted);
}

int receive_on_start(struct connection *conn, const struct frame *frame,
		     const void *payload)
{
	struct request *req = request_new(conn->proto, conn, &incoming);
	int err;

	if (!req)
		return fail_no_memory();
	err = read_start(req, frame, payload);
	if (!err && req->rts.op == SHIM_OP_SEND)
		err = headers_spend(conn);
	if (err) {
		request_abandon(req);
		return err;
	}
	request_publish(req, ++conn->their_last_number);
	if (req->rts.op == SHIM_OP_SEND)
		err = accept_message(req, conn, COOKIE_REQUEST);
	else
		rma_accept(req);
	credit_review(conn);
	return err;
}

static void end_announced(struct connection *conn, uint64_t number, int err)
{
	const struct frame end = { .type = FRAME_FIN, .arg = { number, -err } };

	conn_control(conn, &end);
}

static __noinline void start_announced(struct proto *proto,
				       const struct shim_envelope *envelope,
				       struct shim_target *target)
{
	struct connection *conn = conn_find(proto, envelope->peer);
	struct request *req = request_new(proto, conn, &incoming);

	announcement_take(conn, envelope->cookie);
	if (!req) {
		end_announced(conn, envelope->cookie, -ENOMEM);
		hand_back(proto, target, envelope, 0, -ENOMEM);
		return;
	}
	req->envelope = *envelope;
	req->rts.op = SHIM_OP_SEND;
	req->protocol = SHIM_PROTOCOL_PIPELINE;
	req->owes_fin = true;
	request_publish(req, envelope->cookie);
	start_request(req, target);
}

static void start_queued(struct shim_feeder *feeder,
			 const struct shim_envelope *envelope,
			 struct shim_target *target)
{
	struct proto *proto = feeder->data;
	void *held = envelope->cookie_type == COOKIE_HELD ?
			     cookie_pointer(envelope) :
			     NULL;
	/* The owner may free its envelope in received(). */
	const struct shim_envelope copy = *envelope;

	queue_left(proto, copy.peer);
	if (copy.cookie_type == COOKIE_NUMBER) {
		start_announced(proto, &copy, target);
	} else if (copy.cookie_type >= COOKIE_REQUEST) {
		start_request(cookie_pointer(&copy), target);
	} else if (memory_is_plain_target(&proto->memory, target->kind)) {
		fill_plain(proto, target, &copy, held ?: (void *)&copy.cookie);
		if (held)
			held_free(proto, copy.peer, held, copy.len);
	} else {
		fill_special(proto, target, &copy,
			     held ?: hold_copy(proto, &copy, &copy.cookie));
	}
}

static void discard_queued(struct shim_feeder *feeder,
			   const struct shim_envelope *envelope)
{
	struct proto *proto = feeder->data;

	queue_left(proto, envelope->peer);
	if (envelope->cookie_type == COOKIE_HELD) {
		held_free(proto, envelope->peer, cookie_pointer(envelope),
			  envelope->len);
	} else if (envelope->cookie_type == COOKIE_NUMBER) {
		struct connection *conn = conn_find(proto, envelope->peer);

		announcement_take(conn, envelope->cookie);
		end_announced(conn, envelope->cookie, 0);
	} else if (envelope->cookie_type >= COOKIE_REQUEST) {
		struct request *req = cookie_pointer(envelope);

		req->queued = NULL;
		req->owes_fin = true;
		request_end(req, 0);
	}
}

/* An envelope says whether it is tagged, so one pair of calls serves both. */
static const struct shim_feeder_ops feeder_ops = {
	.struct_size = sizeof(feeder_ops),
	.start_msg = start_queued,
	.start_tag = start_queued,
	.discard_msg = discard_queued,
	.discard_tag = discard_queued,
};

void proto_feed(struct proto *proto, struct shim_feeder *feeder)
{
	feeder->ops = &feeder_ops;
	feeder->data = proto;
	proto->feeder = feeder;
}
