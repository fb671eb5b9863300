// SPDX-License-Identifier: GPL-2.0
/* fi_atomic(3). */
#include <kselftest_harness.h>

#include "rig.h"

#define OPERAND 6
#define COMPARE 10

union element {
	int8_t i8;
	int16_t i16;
	int32_t i32;
	int64_t i64;
	float f;
	double d;
};

/* What each operation makes of these targets. */
static const int targets[] = { 0, 10, 12 };
static const int results[][3] = {
	[FI_MIN] = { 0, 6, 6 },		  [FI_MAX] = { 6, 10, 12 },
	[FI_SUM] = { 6, 16, 18 },	  [FI_PROD] = { 0, 60, 72 },
	[FI_LOR] = { 1, 1, 1 },		  [FI_LAND] = { 0, 1, 1 },
	[FI_BOR] = { 6, 14, 14 },	  [FI_BAND] = { 0, 2, 4 },
	[FI_LXOR] = { 1, 0, 0 },	  [FI_BXOR] = { 6, 12, 10 },
	[FI_ATOMIC_READ] = { 0, 10, 12 }, [FI_ATOMIC_WRITE] = { 6, 6, 6 },
	[FI_CSWAP] = { 0, 6, 12 },	  [FI_CSWAP_NE] = { 6, 10, 6 },
	[FI_CSWAP_LE] = { 0, 6, 6 },	  [FI_CSWAP_LT] = { 0, 10, 6 },
	[FI_CSWAP_GE] = { 6, 6, 12 },	  [FI_CSWAP_GT] = { 6, 10, 12 },
	[FI_MSWAP] = { 2, 2, 6 },
};

static union element make(enum fi_datatype type, int value)
{
	union element element = { .i64 = 0 };

	if (type <= FI_UINT8)
		element.i8 = (int8_t)value;
	else if (type <= FI_UINT16)
		element.i16 = (int16_t)value;
	else if (type <= FI_UINT32)
		element.i32 = value;
	else if (type <= FI_UINT64)
		element.i64 = value;
	else if (type == FI_FLOAT)
		element.f = (float)value;
	else
		element.d = value;
	return element;
}

static int query(struct node *node, uint64_t family, enum fi_datatype type,
		 enum fi_op op)
{
	struct fi_atomic_attr attr;
	size_t count;
	int err;

	if (family == FI_COMPARE_ATOMIC)
		err = fi_compare_atomicvalid(node->ep, type, op, &count);
	else if (family == FI_FETCH_ATOMIC)
		err = fi_fetch_atomicvalid(node->ep, type, op, &count);
	else
		err = fi_atomicvalid(node->ep, type, op, &count);
	MUST(fi_query_atomic(node->domain, type, op, &attr, family) == err);
	MUST(err || (count == attr.count && count * attr.size == 2048));
	return err;
}

static ssize_t post(struct node *a, uint64_t family, enum fi_datatype type,
		    enum fi_op op, uint64_t key, union element *old)
{
	const union element operand = make(type, OPERAND);
	const union element compare = make(type, COMPARE);

	if (family == FI_COMPARE_ATOMIC)
		return fi_compare_atomic(a->ep, &operand, 1, NULL, &compare,
					 NULL, old, NULL, a->peer, 0, key, type,
					 op, NULL);
	if (family == FI_FETCH_ATOMIC)
		return fi_fetch_atomic(a->ep,
				       op == FI_ATOMIC_READ ? NULL : &operand,
				       1, NULL, old, NULL, a->peer, 0, key,
				       type, op, NULL);
	return fi_atomic(a->ep, &operand, 1, NULL, a->peer, 0, key, type, op,
			 NULL);
}

/* Returns whether the operation is offered. */
static bool check(struct rig *rig, uint64_t family, enum fi_datatype type,
		  enum fi_op op, union element *target, uint64_t key)
{
	union element old = { .i64 = 0 };

	if (query(&rig->a, family, type, op)) {
		MUST(post(&rig->a, family, type, op, key, &old) ==
		     -FI_EOPNOTSUPP);
		return false;
	}
	for (size_t i = 0; i < ARRAY_SIZE(targets); i++) {
		*target = make(type, targets[i]);
		MUST(!post(&rig->a, family, type, op, key, &old));
		MUST(rig_next(rig, rig->a.tx).flags ==
		     (FI_ATOMIC | (family ? FI_READ : FI_WRITE)));
		MUST(target->i64 == make(type, results[op][i]).i64);
		MUST(!family || old.i64 == make(type, targets[i]).i64);
	}
	return true;
}

RIG_FIXTURE(atomic);

TEST_F(atomic, every_operation_that_is_offered_gives_the_right_result)
{
	static const uint64_t families[] = { 0, FI_FETCH_ATOMIC,
					     FI_COMPARE_ATOMIC };
	OPEN_RIG();
	union element target;
	struct fid_mr *mr = node_register(b, &target, 8, ALL_RIGHTS);
	int offered = 0;

	for (size_t i = 0; i < ARRAY_SIZE(families); i++)
		for (int type = FI_INT8; type <= FI_UINT128; type++)
			for (int op = FI_MIN; op <= FI_MSWAP; op++)
				offered += check(rig, families[i], type, op,
						 &target, fi_mr_key(mr));
	/* Eight integer types, and two real ones without the bitwise ops. */
	EXPECT_EQ(8 * (11 + 12 + 7) + 2 * (8 + 9 + 6), offered);
	EXPECT_EQ(0, fi_close(&mr->fid));
}

TEST_F(atomic, takes_arrays_in_segments)
{
	OPEN_RIG();
	int32_t target[] = { 1, 2, 3 }, operand[] = { 10, 20, 30 };
	int32_t compare[] = { 11, 0, 33 }, old[3];
	struct fid_mr *mr = node_register(b, target, 12, ALL_RIGHTS);
	const struct fi_ioc operands[] = { { operand, 1 }, { operand + 1, 2 } };
	const struct fi_ioc compares[] = { { compare, 2 }, { compare + 2, 1 } };
	struct fi_ioc olds[] = { { old + 2, 1 }, { old, 2 } };
	const struct fi_rma_ioc there = { 0, 3, fi_mr_key(mr) };
	const struct fi_msg_atomic swap = { operands, NULL, 2,	      a->peer,
					    &there,   1,    FI_INT32, FI_CSWAP,
					    NULL,     0 };

	/* They take effect in order, so the second need not wait. */
	ASSERT_EQ(0, fi_atomicv(a->ep, operands, NULL, 2, a->peer, 0, there.key,
				FI_INT32, FI_SUM, NULL));
	ASSERT_EQ(0, fi_compare_atomicmsg(a->ep, &swap, compares, NULL, 2, olds,
					  NULL, 2, 0));
	rig_next(rig, a->tx);
	rig_next(rig, a->tx);
	EXPECT_EQ(0, memcmp(target, (int32_t[]){ 10, 22, 30 }, 12));
	EXPECT_EQ(0, memcmp(old, (int32_t[]){ 22, 33, 11 }, 12));

	EXPECT_EQ(-FI_EINVAL, fi_compare_atomicmsg(a->ep, &swap, compares, NULL,
						   1, olds, NULL, 2, 0));
	EXPECT_EQ(-FI_EMSGSIZE, fi_atomic(a->ep, operand, 513, NULL, a->peer, 0,
					  there.key, FI_INT32, FI_SUM, NULL));
	EXPECT_EQ(0, fi_close(&mr->fid));
}

TEST_F(atomic, updates_no_more_than_the_remote_array)
{
	OPEN_RIG();
	int32_t target[] = { 1, 2 }, operand[] = { 10, 20 };
	struct fid_mr *mr = node_register(b, target, 8, ALL_RIGHTS);
	struct fi_rma_ioc there = { 0, 1, fi_mr_key(mr) };
	const struct fi_msg_atomic add = {
		.msg_iov = &(struct fi_ioc){ operand, 2 },
		.iov_count = 1,
		.addr = a->peer,
		.rma_iov = &there,
		.rma_iov_count = 1,
		.datatype = FI_INT32,
		.op = FI_SUM,
	};

	ASSERT_EQ(-FI_EINVAL, fi_atomicmsg(a->ep, &add, 0));
	there.count = 2;
	ASSERT_EQ(0, fi_atomicmsg(a->ep, &add, 0));
	rig_next(rig, a->tx);
	EXPECT_EQ(0, memcmp(target, (int32_t[]){ 11, 22 }, 8));
	EXPECT_EQ(0, fi_close(&mr->fid));
}

TEST_HARNESS_MAIN
