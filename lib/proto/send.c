// SPDX-License-Identifier: MIT
/* Starting the user's operations, and choosing how their bytes move. */
#include <inttypes.h>

#include "proto/transfer.h"

static int complete_operation(struct transfer *t)
{
	const bool fetch = t->start.op == SHIM_OP_ATOMIC && t->envelope.len;
	const struct shim_completion completion = {
		.user_data = t->user_data,
		.op = fetch ? SHIM_OP_FETCH : t->start.op,
		.error = t->error == -ECANCELED && t->may_arrive ? EINPROGRESS :
								   -t->error,
		.flags = t->envelope.flags,
		.len = t->error ? 0 : t->envelope.len,
		.msg_len = t->envelope.len,
		.tag = t->start.op == SHIM_OP_SEND ? t->envelope.tag : 0,
		.peer = t->envelope.peer,
		.data = t->start.data,
		.buf = t->user_buf,
	};

	t->proto->up->complete(t->proto, &completion);
	return 0;
}

static const struct transfer_type outgoing = {
	.source = true,
	.finish = complete_operation,
};

static const struct transfer_type fetching = {
	.finish = complete_operation,
};

static int inject_check(const struct shim_msg *msg, size_t *len)
{
	int err = iov_check(msg->iov, msg->iov_count, len);

	if (!err && *len > SHIM_INJECT_MAX)
		return fail(EMSGSIZE,
			    "cannot inject %zu bytes: the limit is %d", *len,
			    SHIM_INJECT_MAX);
	return err;
}

int operation_set_extra(struct transfer *t, size_t len)
{
	t->extra = extra_alloc(t->proto, len);
	t->extra_len = len;
	return t->extra ? 0 : fail_no_memory();
}

/* An injected operation that outlives its call sends from a copy. */
static int copy_injected(struct transfer *t, const struct shim_msg *msg)
{
	size_t len;
	int err = inject_check(msg, &len);

	if (!err)
		err = t->channel->clear ? operation_set_extra(t, len) : -EAGAIN;
	if (err)
		return err;
	buffer_init_host(&t->buf, t->extra, len);
	return iov_load(&t->proto->memory, msg->iov, msg->iov_count, msg->kind,
			t->extra);
}

int operation_new(struct proto *proto, enum shim_op op,
		  const struct shim_msg *msg, struct transfer **out)
{
	const bool source = op == SHIM_OP_SEND || op == SHIM_OP_WRITE;
	struct channel *channel;
	struct transfer *t;
	int err = channel_contact(proto, msg->peer, &channel);

	if (err)
		return err;
	t = transfer_new(proto, channel, source ? &outgoing : &fetching);
	if (!t)
		return fail_no_memory();
	if (msg->flags & SHIM_MSG_INJECT)
		err = copy_injected(t, msg);
	else
		err = buffer_init(&t->buf, &proto->memory, msg->iov,
				  msg->iov_count, msg->kind,
				  source ? SHIM_ACCESS_READ :
					   SHIM_ACCESS_WRITE);
	if (err) {
		transfer_abandon(t);
		return err;
	}

	t->initiator = true;
	t->awaits_end = op != SHIM_OP_SEND || msg->flags & SHIM_MSG_CONFIRM;
	t->want = t->buf.len;
	t->envelope.peer = msg->peer;
	t->envelope.flags = msg->flags;
	t->envelope.len = t->buf.len;
	t->envelope.tag = msg->flags & SHIM_MSG_TAGGED ? msg->tag : 0;
	t->start.op = op;
	t->start.data = msg->flags & SHIM_MSG_DATA ? msg->data : 0;
	transfer_name(t, msg->user_data);
	t->user_buf = msg->iov_count ? msg->iov[0].iov_base : NULL;
	*out = t;
	return 0;
}

void operation_post(struct transfer *t)
{
	struct channel *channel = t->channel;

	list_add_tail(&t->sending, &channel->unstarted);
	if (channel->clear && !operation_start(t))
		return;
	channel->clear = false;
	channel_schedule(channel);
}

/* Whether the bytes can be read now, and the peer has promised to take them. */
static bool may_send_unasked(struct transfer *t)
{
	const size_t len = t->buf.len;
	size_t most = min_u64(t->channel->credit, EAGER_MAX);

	if (len <= TINY_MAX)
		most = t->start.op == SHIM_OP_SEND ? t->channel->tiny_max :
						     TINY_MAX;
	return len <= most && !t->buf.staged &&
	       !buffer_acquire(&t->buf, t->proto->memory.ctx);
}

static int send_whole(struct transfer *t)
{
	char gathered[LINK_FRAME_MIN];
	const void *bytes = t->buf.only.addr;
	int err;

	if (t->buf.count > 1) {
		if (t->buf.len > sizeof(gathered))
			return -EMSGSIZE;
		buffer_load_all(&t->buf, t->proto->memory.ctx, gathered);
		bytes = gathered;
	}
	err = channel_send_message(t->channel, t->envelope.flags,
				   t->envelope.tag, t->start.data, bytes,
				   t->buf.len, false);
	if (err)
		return err;
	/* Its bytes are counted already. */
	t->want = 0;
	source_end_when_safe(t);
	return 0;
}

static int send_start(struct transfer *t, uint8_t flags, const void *extra,
		      size_t extra_len)
{
	char payload[WIRE_START_MAX];
	const struct frame frame = {
		.type = FRAME_START,
		.flags = flags | (t->envelope.flags & WIRE_ENVELOPE_FLAGS) |
			 (t->awaits_end ? WIRE_CONFIRM : 0),
		.more = flags & WIRE_EAGER && t->want,
		.len = sizeof(t->start) + extra_len,
		.arg = { t->number, t->envelope.len, t->envelope.tag },
	};

	memcpy(payload, &t->start, sizeof(t->start));
	if (extra_len)
		memcpy(payload + sizeof(t->start), extra, extra_len);
	if (channel_send(t->channel, &frame, payload)) {
		if (t->lease)
			lease_close(t, true);
		t->number = 0;
		return STEP_FULL;
	}
	list_del_init(&t->sending);
	transfer_publish(t, ++t->channel->last_number);
	t->channel->headers -= t->start.op == SHIM_OP_SEND;
	/* The receive may yet be cancelled, and then the send must fail. */
	t->awaits_end |= !(flags & WIRE_EAGER);
	return 0;
}

static int start_fetch(struct transfer *t)
{
	if (send_start(t, 0, t->extra, t->extra_len))
		return STEP_FULL;
	if (t->want)
		sink_start(t);
	return 0;
}

static int start_offer(struct transfer *t, const struct shim_handle *handle)
{
	if (send_start(t, t->lease, handle, sizeof(*handle)))
		return STEP_FULL;
	t->protocol = SHIM_PROTOCOL_DIRECT;
	return 0;
}

static int start_eager(struct transfer *t)
{
	struct channel *channel = t->channel;

	if (send_start(t, WIRE_EAGER, NULL, 0))
		return STEP_FULL;
	if (t->want > TINY_MAX)
		channel->credit -= t->want;
	list_add(&t->sending, &channel->streams);
	source_grant(t, t->want);
	if (source_push(t))
		channel->clear = false;
	return 0;
}

int operation_start(struct transfer *t)
{
	struct shim_handle handle;
	bool direct, eager;

	if (t->start.op == SHIM_OP_SEND && !t->channel->headers)
		return STEP_FULL;
	direct = t->type->source && direct_prepare(t, &handle);
	eager = t->type->source && may_send_unasked(t);
	if (eager && !direct && !t->awaits_end) {
		int err = send_whole(t);

		if (err != -EMSGSIZE)
			return err ? STEP_FULL : 0;
	}

	t->number = t->channel->last_number + 1;
	if (!t->type->source)
		return start_fetch(t);
	t->lease = direct ? lease_open(t) : 0;
	log_line(&t->proto->memory.ctx->settings, LOG_DEBUG,
		 "peer %#" PRIx64 ": %zu bytes go %s, with %" PRIu64
		 " of credit",
		 t->channel->id, t->buf.len,
		 t->lease ? "direct" :
		 eager	  ? "eager" :
			    "by pipeline",
		 t->channel->credit);
	if (t->lease)
		return start_offer(t, &handle);
	return eager ? start_eager(t) : send_start(t, 0, NULL, 0);
}

int proto_send(struct proto *proto, const struct shim_msg *msg)
{
	struct transfer *t;
	int err = operation_new(proto, SHIM_OP_SEND, msg, &t);

	if (!err)
		operation_post(t);
	return err;
}

int proto_inject(struct proto *proto, const struct shim_msg *msg, size_t *len)
{
	char bytes[SHIM_INJECT_MAX];
	struct channel *channel;
	int err = inject_check(msg, len) ?:
			  channel_contact(proto, msg->peer, &channel);

	if (err)
		return err;
	if (!channel->clear)
		return -EAGAIN;
	err = iov_load(&proto->memory, msg->iov, msg->iov_count, msg->kind, bytes) ?:
		      channel_send_message(channel, msg->flags, msg->tag,
					   msg->data, bytes, *len, true);
	/* Announcing it would need this process until it is received. */
	return err == -EMSGSIZE ? -EAGAIN : err;
}
