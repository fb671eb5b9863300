// SPDX-License-Identifier: GPL-2.0
/* Writes, reads and atomics on a peer's regions. */
#include <math.h>

#include "fixture.h"

#define CANARY 0xc5
#define REGION(...)                                                   \
	(&(struct shim_region_opts){ sizeof(struct shim_region_opts), \
				     __VA_ARGS__ })

typedef int rma_fn(struct shim_endpoint *ep, const struct shim_msg *msg,
		   uint64_t key, uint64_t offset);

static int run(FIXTURE_DATA(pair) * self, rma_fn *start, void *buf, size_t len,
	       uint64_t key, uint64_t offset)
{
	struct shim_completion done;

	MUST(!start(self->a->ep, MSG(buf, len, .peer = self->to_b), key,
		    offset));
	done = rig_await(self->rig, self->a, NULL);
	MUST(done.op == (start == shim_read ? SHIM_OP_READ : SHIM_OP_WRITE));
	MUST(done.len == (done.error ? 0 : len));
	return done.error;
}

PAIR_TEST(only_the_named_bytes_are_written_and_read)
{
	static const size_t offsets[] = { 0, 1, 4095, 4096, 65537 };
	const size_t size = carriage_size(VISIBLE) + 65537;
	uint8_t *remote = malloc(size), *back = malloc(size);
	struct shim_region *region;
	uint64_t key;

	ASSERT_EQ(0,
		  shim_region_open(self->b->ep, remote, size, NULL, &region));
	key = shim_region_key(region);
	for_each_carriage(carriage) {
		uint8_t *out = node_buffer(self->a, carriage, 3);
		const size_t len = carriage_size(carriage);

		for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
			const size_t at = offsets[i];

			memset(remote, CANARY, size);
			EXPECT_EQ(0, run(self, shim_write, out, len, key, at));
			EXPECT_TRUE(all_bytes_are(remote, at, CANARY));
			EXPECT_TRUE(pattern_holds(remote + at, len, 3));
			EXPECT_TRUE(all_bytes_are(remote + at + len,
						  size - at - len, CANARY));
			memset(back, 0, len);
			EXPECT_EQ(0, run(self, shim_read, back, len, key, at));
			EXPECT_TRUE(pattern_holds(back, len, 3));
		}
		node_buffer_free(self->a, carriage, out);
	}
	EXPECT_EQ(20, node_counter(self->b, SHIM_OP_REMOTE_WRITE, false));
	EXPECT_EQ(20, node_counter(self->b, SHIM_OP_REMOTE_READ, false));
	EXPECT_EQ(-EBUSY, shim_endpoint_close(self->b->ep));
	EXPECT_EQ(0, shim_region_close(region));
	free(remote);
	free(back);
}

PAIR_TEST(keys_ranges_and_rights_are_checked)
{
	uint8_t remote[2][100] = {}, local[101];
	struct shim_region *readable, *writable, *twin;

	memset(local, CANARY, sizeof(local));
	ASSERT_EQ(0,
		  shim_region_open(self->b->ep, remote[0], 100,
				   REGION(.flags = SHIM_REGION_FIXED_KEY,
					  .key = 1, .access = SHIM_ACCESS_READ),
				   &readable));
	ASSERT_EQ(0,
		  shim_region_open(self->b->ep, remote[1], 100,
				   REGION(.flags = SHIM_REGION_FIXED_KEY,
					  .key = 2, .access = SHIM_ACCESS_WRITE,
					  .first_offset = 5000),
				   &writable));
	EXPECT_EQ(-EEXIST,
		  shim_region_open(self->b->ep, local, 1,
				   REGION(.flags = SHIM_REGION_FIXED_KEY,
					  .key = 2),
				   &twin));
	EXPECT_EQ(-EINVAL, shim_region_open(self->b->ep, local, 1,
					    REGION(.key = 3), &twin));

	EXPECT_EQ(ENOKEY, run(self, shim_write, local, 1, 3, 0));
	EXPECT_EQ(ENOKEY, run(self, shim_read, local, 0, 3, 0));
	EXPECT_EQ(EACCES, run(self, shim_write, local, 1, 1, 0));
	EXPECT_EQ(EACCES, run(self, shim_read, local, 1, 2, 5000));
	EXPECT_EQ(ERANGE, run(self, shim_read, local, 101, 1, 0));
	EXPECT_EQ(ERANGE, run(self, shim_read, local, 2, 1, UINT64_MAX));
	EXPECT_EQ(ERANGE, run(self, shim_write, local, 2, 2, 4999));
	EXPECT_EQ(ERANGE, run(self, shim_write, local, 2, 2, 5099));
	EXPECT_TRUE(all_bytes_are(remote, sizeof(remote), 0));
	EXPECT_TRUE(all_bytes_are(local, sizeof(local), CANARY));

	EXPECT_EQ(0, run(self, shim_write, local, 0, 2, 5100));
	EXPECT_EQ(0, run(self, shim_read, local, 0, 1, 100));
	EXPECT_EQ(0, run(self, shim_write, local, 1, 2, 5099));
	EXPECT_EQ(CANARY, remote[1][99]);
	EXPECT_EQ(0, shim_region_close(readable));
	EXPECT_EQ(0, shim_region_close(writable));
}

static int close_under(FIXTURE_DATA(pair) * self, rma_fn *start,
		       enum carriage carriage, int stage)
{
	const size_t len = carriage_size(carriage);
	uint8_t *local = node_buffer(self->a, carriage, 1);
	uint8_t *remote = node_buffer(self->b, RENDEZVOUS, 2);
	struct shim_region *region;
	int error;

	MUST(!shim_region_open(self->b->ep, remote, len, NULL, &region));
	MUST(!start(self->a->ep, MSG(local, len, .peer = self->to_b),
		    shim_region_key(region), 0));
	for (int i = 0; i < stage; i++)
		node_step(i % 2 ? self->a : self->b);
	MUST(!shim_region_close(region));
	memset(remote, CANARY, len);

	error = rig_await(self->rig, self->a, NULL).error;
	MUST(!error || error == ENOKEY);
	MUST(all_bytes_are(remote, len, CANARY));
	if (!error && start == shim_read)
		MUST(pattern_holds(local, len, 2));
	free(remote);
	node_buffer_free(self->a, carriage, local);
	return !!error;
}

PAIR_TEST(no_access_reaches_a_closed_region)
{
	int refused = 0;

	rig_connect(self->rig, self->a, self->b);
	for (int stage = 0; stage < 6; stage++) {
		refused += close_under(self, shim_read, RENDEZVOUS, stage);
		for_each_carriage(carriage)
			refused += close_under(self, shim_write, carriage,
					       stage);
	}
	EXPECT_GE(refused, 8);
}

PAIR_TEST(a_write_with_data_is_reported_at_its_target)
{
	uint64_t remote[2] = {}, word = 77;
	const struct shim_msg *msg =
		MSG(&word, sizeof(word), .peer = self->to_b, .data = 5,
		    .flags = SHIM_MSG_DATA | SHIM_MSG_INJECT | SHIM_MSG_QUIET);
	struct shim_completion event;
	struct shim_region *region;

	ASSERT_EQ(0, shim_region_open(self->b->ep, remote, sizeof(remote),
				      REGION(.user_data = remote), &region));
	/* Not accepted while connecting, which must leave no trace. */
	EXPECT_EQ(-EAGAIN,
		  shim_write(self->a->ep, msg, shim_region_key(region), 8));
	RIG_STEP_UNTIL(self->rig, !shim_write(self->a->ep, msg,
					      shim_region_key(region), 8));
	word = 0;

	event = rig_await(self->rig, self->b, remote);
	EXPECT_EQ(SHIM_OP_REMOTE_WRITE, event.op);
	EXPECT_EQ(5, event.data);
	EXPECT_EQ(self->to_a, event.peer);
	EXPECT_EQ(&remote[1], event.buf);
	EXPECT_EQ(77, remote[1]);
	RIG_STEP_UNTIL(self->rig, node_counter(self->a, SHIM_OP_WRITE, false));
	EXPECT_EQ(0, node_counter(self->a, SHIM_OP_WRITE, true));
	EXPECT_EQ(0, shim_region_close(region));
}

struct sum {
	enum shim_atomic_op op;
	/* Small enough for every type. */
	int target, operand, compare, result;
};

static const struct sum sums[] = {
	{ SHIM_ATOMIC_READ, 6, 3, 0, 6 },
	{ SHIM_ATOMIC_WRITE, 6, 3, 0, 3 },
	{ SHIM_ATOMIC_MINIMUM, 6, 3, 0, 3 },
	{ SHIM_ATOMIC_MINIMUM, 3, 6, 0, 3 },
	{ SHIM_ATOMIC_MAXIMUM, 6, 3, 0, 6 },
	{ SHIM_ATOMIC_MAXIMUM, 3, 6, 0, 6 },
	{ SHIM_ATOMIC_SUM, 6, 3, 0, 9 },
	{ SHIM_ATOMIC_PRODUCT, 6, 3, 0, 18 },
	{ SHIM_ATOMIC_LOGICAL_AND, 4, 3, 0, 1 },
	{ SHIM_ATOMIC_LOGICAL_AND, 4, 0, 0, 0 },
	{ SHIM_ATOMIC_LOGICAL_OR, 0, 3, 0, 1 },
	{ SHIM_ATOMIC_LOGICAL_XOR, 4, 3, 0, 0 },
	{ SHIM_ATOMIC_AND, 6, 3, 0, 2 },
	{ SHIM_ATOMIC_OR, 6, 3, 0, 7 },
	{ SHIM_ATOMIC_XOR, 6, 3, 0, 5 },
	{ SHIM_ATOMIC_SWAP_MASKED, 12, 3, 5, 9 },
	{ SHIM_ATOMIC_SWAP_EQ, 6, 3, 6, 3 },
	{ SHIM_ATOMIC_SWAP_EQ, 6, 3, 5, 6 },
	{ SHIM_ATOMIC_SWAP_NE, 6, 3, 6, 6 },
	{ SHIM_ATOMIC_SWAP_NE, 6, 3, 5, 3 },
	{ SHIM_ATOMIC_SWAP_LT, 6, 3, 5, 3 },
	{ SHIM_ATOMIC_SWAP_LT, 6, 3, 6, 6 },
	{ SHIM_ATOMIC_SWAP_LE, 6, 3, 6, 3 },
	{ SHIM_ATOMIC_SWAP_LE, 6, 3, 7, 6 },
	{ SHIM_ATOMIC_SWAP_GT, 6, 3, 7, 3 },
	{ SHIM_ATOMIC_SWAP_GT, 6, 3, 6, 6 },
	{ SHIM_ATOMIC_SWAP_GE, 6, 3, 6, 3 },
	{ SHIM_ATOMIC_SWAP_GE, 6, 3, 5, 6 },
};

static size_t size_of(enum shim_atomic_type type)
{
	return type == SHIM_TYPE_FLOAT	? 4 :
	       type == SHIM_TYPE_DOUBLE ? 8 :
					  (size_t)1 << type / 2;
}

/* Stores two elements of @value, on a little-endian host. */
static void store_pair(uint8_t *at, enum shim_atomic_type type, double value)
{
	const int64_t whole = isnan(value) ? 0 : (int64_t)value;
	const float single = (float)value;
	const void *bytes = type == SHIM_TYPE_FLOAT  ? (const void *)&single :
			    type == SHIM_TYPE_DOUBLE ? (const void *)&value :
						       &whole;

	memcpy(at, bytes, size_of(type));
	memcpy(at + size_of(type), bytes, size_of(type));
}

/* Applies the update at @skew bytes from alignment, and gives its error. */
static int try_update(FIXTURE_DATA(pair) * self, enum shim_atomic_op op,
		      enum shim_atomic_type type, const double values[4],
		      size_t skew)
{
	/* The target, the operand, compare, the result, and what came back. */
	_Alignas(8) uint8_t cells[5][24] = {}, before[24];
	const size_t len = 2 * size_of(type);
	const struct shim_atomic_args atomic = {
		sizeof(atomic), op, type, 2, cells[1] + skew, cells[2] + skew
	};
	struct shim_region *region;
	int err;

	for (int i = 0; i < 4; i++)
		store_pair(cells[i] + skew, type, values[i]);
	memcpy(before, cells[0], sizeof(before));
	MUST(!shim_region_open(self->b->ep, cells[0], sizeof(cells[0]), NULL,
			       &region));
	err = shim_atomic(self->a->ep,
			  MSG(cells[4] + skew, len, .peer = self->to_b),
			  shim_region_key(region), skew, &atomic);
	if (!err) {
		const struct shim_completion done = rig_await(self->rig,
							      self->a, NULL);

		MUST(!done.error && done.op == SHIM_OP_FETCH);
		MUST(!memcmp(cells[0], cells[3], sizeof(before)));
		MUST(!memcmp(cells[4], before, sizeof(before)));
	}
	MUST(!shim_region_close(region));
	return err;
}

PAIR_TEST(every_atomic_gives_the_right_result_and_the_old_value)
{
	for (int type = SHIM_TYPE_INT8; type <= SHIM_TYPE_DOUBLE; type++) {
		const bool real = type >= SHIM_TYPE_FLOAT;
		/* As an unsigned number, -2 is the larger. */
		const double least[] = { 1, -2, 0,
					 real || !(type % 2) ? -2 : 1 };
		const double nan_differs[] = { 1, 3, NAN, 3 };

		for (size_t i = 0; i < ARRAY_SIZE(sums); i++) {
			const struct sum *sum = &sums[i];
			const double values[] = { sum->target, sum->operand,
						  sum->compare, sum->result };
			const bool bitwise = sum->op >= SHIM_ATOMIC_AND &&
					     sum->op <= SHIM_ATOMIC_SWAP_MASKED;

			EXPECT_EQ(real && bitwise ? -EOPNOTSUPP : 0,
				  try_update(self, sum->op, type, values,
					     (i + type) % 2));
		}
		EXPECT_EQ(0, try_update(self, SHIM_ATOMIC_MINIMUM, type, least,
					0));
		EXPECT_EQ(0, try_update(self, SHIM_ATOMIC_SWAP_NE, type,
					nan_differs, 0));
	}
}

PAIR_TEST(atomics_take_effect_in_order_and_respect_rights)
{
	uint64_t total = 0, one = 1, seen[300];
	struct shim_atomic_args add = {
		sizeof(add), SHIM_ATOMIC_SUM, SHIM_TYPE_UINT64, 1, &one, NULL
	};
	struct shim_region *region, *blind;

	ASSERT_EQ(0, shim_region_open(self->b->ep, &total, sizeof(total), NULL,
				      &region));
	for (size_t i = 0; i < ARRAY_SIZE(seen); i++)
		ASSERT_EQ(0, shim_atomic(self->a->ep,
					 MSG(&seen[i], 8, .peer = self->to_b,
					     .flags = SHIM_MSG_QUIET),
					 shim_region_key(region), 0, &add));
	RIG_STEP_UNTIL(self->rig, node_counter(self->a, SHIM_OP_FETCH, false) ==
					  ARRAY_SIZE(seen));
	for (size_t i = 0; i < ARRAY_SIZE(seen); i++)
		EXPECT_EQ(i, seen[i]);

	ASSERT_EQ(0, shim_region_open(self->b->ep, &total, sizeof(total),
				      REGION(.access = SHIM_ACCESS_WRITE),
				      &blind));
	for (size_t len = 0; len <= 8; len += 8) {
		ASSERT_EQ(0, shim_atomic(self->a->ep,
					 MSG(seen, len, .peer = self->to_b),
					 shim_region_key(blind), 0, &add));
		EXPECT_EQ(len ? EACCES : 0,
			  rig_await(self->rig, self->a, NULL).error);
	}
	EXPECT_EQ(ARRAY_SIZE(seen) + 1, total);
	EXPECT_EQ(1, node_counter(self->a, SHIM_OP_ATOMIC, false));

	EXPECT_EQ(-EINVAL,
		  shim_atomic(self->a->ep, MSG(seen, 4, .peer = self->to_b), 0,
			      0, &add));
	add.count = SHIM_ATOMIC_LEN_MAX / 8 + 1;
	EXPECT_EQ(-EMSGSIZE,
		  shim_atomic(self->a->ep, MSG(NULL, 0, .peer = self->to_b), 0,
			      0, &add));
	EXPECT_EQ(0, shim_region_close(region));
	EXPECT_EQ(0, shim_region_close(blind));
}

TEST_HARNESS_MAIN
