// SPDX-License-Identifier: MIT
/* The requests that move the pieces of a striped one. */
#include "base/clock.h"
#include "proto/remote.h"
#include "proto/stripe.h"

/* The FIN of a piece that was taken back may be held up with its rail. */
#define PIECES_MAX (2 * RAILS_MAX * RAIL_DEPTH)

static struct stripe *stripe_of(const struct piece *piece)
{
	return &piece->whole->state.stripe;
}

/* Moves @cursor on by @len. Unless NULL, @ranges gets those that it passes. */
static uint32_t advance(const struct request *whole, struct rma_cursor *cursor,
			uint64_t len, struct wire_range *ranges)
{
	uint32_t count = 0;

	cursor->done += len;
	/* Only pieces that the owner's NIC serves name ranges. */
	while (len && whole->held.checked) {
		const struct wire_range range = rma_range(whole, cursor->index);
		const uint64_t part = min_u64(range.len - cursor->skip, len);

		if (ranges)
			ranges[count] = (struct wire_range){
				range.key, range.offset + cursor->skip, part
			};
		count++;
		len -= part;
		cursor->skip += part;
		if (cursor->skip == range.len) {
			cursor->index++;
			cursor->skip = 0;
		}
	}
	return count;
}

static void piece_free(struct piece *piece)
{
	list_del(&piece->node);
	free(piece);
}

static void account(struct piece *piece, uint64_t landed)
{
	const struct request *req = piece->req;
	struct request *whole = piece->whole;
	struct rail *rail = &whole->conn->rails->at[piece->rail];

	rail->carried[req->type->source] += landed;
	if (!req->initiator)
		return;
	rail->unmeasured += req->moved - min_u64(req->moved, piece->measured);
	if (rail->pieces.next == &piece->by_rail)
		rail->pace.began_at = clock_ns();
	if (!req->error) {
		rail->pace.trusted += landed;
		rail->pace.rest_ns = 0;
	} else if (req->error != -ECANCELED && piece->rail) {
		rail->pace.trusted = 0;
		rail->pace.resume_at = clock_ns() + NS_PER_S;
	}
}

static int piece_finish(struct request *req)
{
	struct piece *piece = req->piece;
	struct request *whole = piece->whole;
	struct stripe *stripe = stripe_of(piece);
	/* Of a failed piece, a staging chunk may have held the last bytes. */
	const uint64_t landed = !req->error	? piece->len :
				req->buf.staged ? 0 :
						  req->moved;

	if (req->held.count)
		rma_lookup_end(req);
	if (whole->conn)
		account(piece, landed);
	list_del_init(&piece->by_rail);
	whole->may_arrive |= req->may_arrive && whole->held.checked;
	whole->moved = min_u64(whole->moved + landed, whole->want);
	if (req->counted_as == SHIM_PROTOCOL_DIRECT)
		stripe->in_place += landed;
	stripe->piece_count--;
	piece->req = NULL;

	if (!req->initiator) {
		piece_free(piece);
		return 0;
	}
	request_schedule(whole);
	if (req->error && !piece->rail)
		stripe->failure = stripe->failure ?: req->error;
	if (landed == piece->len) {
		piece_free(piece);
		return 0;
	}
	advance(whole, &piece->start, landed, NULL);
	piece->len -= landed;
	list_move_tail(&piece->node, &stripe->undone);
	return 0;
}

static const struct request_type piece_types[] = {
	{ .finish = piece_finish },
	{ .source = true, .finish = piece_finish },
};

/* The new piece is among the undone. */
static struct piece *piece_new(struct request *whole, struct rma_cursor start,
			       uint64_t len)
{
	struct piece *piece = malloc(sizeof(*piece));

	if (!piece)
		return NULL;
	*piece = (struct piece){ .whole = whole, .start = start, .len = len };
	list_init(&piece->by_rail);
	list_add_tail(&piece->node, &whole->state.stripe.undone);
	return piece;
}

static int piece_attach(struct piece *piece, struct connection *conn)
{
	const struct request *whole = piece->whole;
	struct request *req = request_new(whole->proto, conn,
					  &piece_types[whole->type->source]);

	if (!req)
		return fail_no_memory();
	if (buffer_init_part(&req->buf, &whole->proto->memory, &whole->buf,
			     piece->start.done, piece->len)) {
		request_free(req);
		return -ENOMEM;
	}
	req->piece = piece;
	req->rts.op = SHIM_OP_SEND;
	req->want = piece->len;
	req->envelope.peer = conn->id;
	req->envelope.len = piece->len;
	piece->req = req;
	piece->rail = conn->rail;
	piece->measured = 0;
	list_move_tail(&piece->node, &stripe_of(piece)->pieces);
	stripe_of(piece)->piece_count++;
	return 0;
}

/* Makes the piece a list of its own, which finds its regions on its rail. */
static int describe_ranges(struct piece *piece)
{
	struct rma_cursor cursor = piece->start;
	struct request *req = piece->req;
	int err;

	req->rts.op = piece->whole->rts.op;
	req->rts.flags = RTS_LIST;
	req->rts.count = advance(piece->whole, &cursor, piece->len, NULL);
	if (!rma_may_skip_owner(req))
		return fail(EOPNOTSUPP, "the rail has no RDMA");
	err = request_alloc_extra(req,
				  req->rts.count * sizeof(struct wire_range));
	cursor = piece->start;
	if (!err)
		advance(piece->whole, &cursor, piece->len, req->extra);
	return err;
}

/* As a control frame, so that it waits for no message that lacks credit. */
static void ask_source(struct piece *piece, struct rail *rail)
{
	const struct wire_piece wanted = { piece->start.done, piece->len };
	const struct frame frame = {
		.type = FRAME_PIECE,
		.flags = request_frame_flags(piece->whole),
		.more = true,
		.len = sizeof(wanted),
		.arg = { PIECE_NUMBER | ++rail->last_piece,
			 piece->whole->number },
	};

	request_publish(piece->req, frame.arg[0]);
	conn_control_with(rail->conn, &frame, &wanted);
}

static void fail_whole(struct request *whole, int err)
{
	whole->state.stripe.failure = err;
	request_schedule(whole);
}

static void deal(struct piece *piece, struct rail *rail)
{
	int err = piece_attach(piece, rail->conn);
	struct request *req = piece->req;

	if (err) {
		fail_whole(piece->whole, err);
		return;
	}
	req->initiator = true;
	list_add_tail(&piece->by_rail, &rail->pieces);
	if (piece->whole->held.checked)
		err = describe_ranges(piece);
	else
		ask_source(piece, rail);
	err = err ?: req->proto->scheduler->start(req);
	if (err)
		request_end(req, err);
}

void piece_start(struct request *whole, unsigned int rail, uint64_t len)
{
	struct rma_cursor *next = &whole->state.stripe.next;
	struct piece *piece = piece_new(whole, *next, len);

	if (!piece) {
		fail_whole(whole, fail_no_memory());
		return;
	}
	advance(whole, next, len, NULL);
	deal(piece, &whole->conn->rails->at[rail]);
}

void piece_start_again(struct request *whole)
{
	deal(list_first_entry(&whole->state.stripe.undone, struct piece, node),
	     &whole->conn->rails->at[0]);
}

static int serve(struct request *whole, struct connection *conn,
		 uint64_t number, const struct wire_piece *wanted)
{
	const struct rma_cursor start = { .done = wanted->offset };
	struct piece *piece;
	int err;

	if (whole->state.stripe.piece_count >= PIECES_MAX)
		return fail(ENOBUFS, "the peer has %u pieces open", PIECES_MAX);
	piece = piece_new(whole, start, wanted->len);
	if (!piece)
		return fail_no_memory();
	err = piece_attach(piece, conn);
	if (err) {
		piece_free(piece);
		return err;
	}
	request_publish(piece->req, number);
	return piece->req->proto->scheduler->start(piece->req);
}

int piece_on_frame(struct connection *conn, const struct frame *frame,
		   const void *payload)
{
	struct connection *first = conn->rail ? conn->first : conn;
	const struct frame name = { .flags = frame->flags,
				    .arg = { frame->arg[1] } };
	struct request *whole = first ? request_find(first, &name) : NULL;
	struct wire_piece wanted;
	struct rail *rail;
	int err;

	/* The sink learns of its end from its FIN. */
	if (!whole)
		return 0;
	if (whole->protocol != &stripe_protocol || !whole->type->source ||
	    !whole->granted || frame->len != sizeof(wanted))
		return out_of_turn(frame);
	memcpy(&wanted, payload, sizeof(wanted));
	rail = &first->rails->at[conn->rail];
	if (frame->arg[0] <= (rail->their_last_piece | PIECE_NUMBER) ||
	    !wanted.len || !range_fits(wanted.offset, wanted.len, whole->want))
		return out_of_turn(frame);
	rail->their_last_piece = frame->arg[0];

	err = serve(whole, conn, frame->arg[0], &wanted);
	if (err)
		conn_control(conn,
			     &(struct frame){ .type = FRAME_FIN,
					      .arg = { frame->arg[0], -err } });
	return 0;
}

int pieces_release(struct request *whole)
{
	struct stripe *stripe = &whole->state.stripe;

	/* The next may have to watch the clock, or can have the room. */
	if (!list_empty(&stripe->node)) {
		struct rails *rails = whole->conn ? whole->conn->rails : NULL;

		list_del_init(&stripe->node);
		if (rails && !list_empty(&rails->stripes))
			request_schedule(stripe_request(rails->stripes.next));
	}
	list_for_each_safe(pos, &stripe->pieces) {
		struct piece *piece = container_of(pos, struct piece, node);

		list_del_init(&piece->by_rail);
		/* The FIN of the whole request tells the other end why. */
		request_end_silently(piece->req, -ECANCELED);
	}
	if (stripe->piece_count)
		return STEP_WAIT;
	list_for_each_safe(pos, &stripe->undone)
		piece_free(container_of(pos, struct piece, node));
	return 0;
}
