// SPDX-License-Identifier: MIT
#include "proto/atomic.h"

#include <string.h>

union element {
	uint8_t u8;
	uint16_t u16;
	uint32_t u32;
	uint64_t u64;
	float f32;
	double f64;
};

enum family {
	SIGNED,
	UNSIGNED,
	REAL
};

static const struct element_type {
	uint8_t size;
	enum family family;
} types[] = {
	[SHIM_TYPE_INT8] = { 1, SIGNED },  [SHIM_TYPE_UINT8] = { 1, UNSIGNED },
	[SHIM_TYPE_INT16] = { 2, SIGNED }, [SHIM_TYPE_UINT16] = { 2, UNSIGNED },
	[SHIM_TYPE_INT32] = { 4, SIGNED }, [SHIM_TYPE_UINT32] = { 4, UNSIGNED },
	[SHIM_TYPE_INT64] = { 8, SIGNED }, [SHIM_TYPE_UINT64] = { 8, UNSIGNED },
	[SHIM_TYPE_FLOAT] = { 4, REAL },   [SHIM_TYPE_DOUBLE] = { 8, REAL },
};

/* How one element compares with another. A NaN does in none of these ways. */
enum order {
	LESS = 1,
	EQUAL = 2,
	GREATER = 4
};

int atomic_check(uint32_t op, uint32_t type, uint32_t count,
		 struct atomic_shape *shape)
{
	if (op > SHIM_ATOMIC_SWAP_GE || type >= ARRAY_SIZE(types))
		return fail(EOPNOTSUPP,
			    "unknown atomic operation %u or type %u", op, type);
	if (types[type].family == REAL && op >= SHIM_ATOMIC_AND &&
	    op <= SHIM_ATOMIC_SWAP_MASKED)
		return fail(EOPNOTSUPP, "bitwise atomics need an integer type");
	if (!count || count > SHIM_ATOMIC_LEN_MAX / types[type].size)
		return fail(
			count ? EMSGSIZE : EINVAL,
			"an atomic updates 1 to %d elements of this type, not %u",
			SHIM_ATOMIC_LEN_MAX / types[type].size, count);

	shape->len = (size_t)count * types[type].size;
	shape->arrays = (op != SHIM_ATOMIC_READ) +
			(op >= SHIM_ATOMIC_SWAP_MASKED);
	return 0;
}

static uint64_t bits_of(const struct element_type *type, union element value)
{
	switch (type->size) {
	case 1:
		return value.u8;
	case 2:
		return value.u16;
	case 4:
		return value.u32;
	default:
		return value.u64;
	}
}

static union element from_bits(const struct element_type *type, uint64_t bits)
{
	switch (type->size) {
	case 1:
		return (union element){ .u8 = bits };
	case 2:
		return (union element){ .u16 = bits };
	case 4:
		return (union element){ .u32 = bits };
	default:
		return (union element){ .u64 = bits };
	}
}

static double real_of(const struct element_type *type, union element value)
{
	return type->size == sizeof(float) ? value.f32 : value.f64;
}

/* A sum or product of two floats rounds the same by way of a double. */
static union element from_real(const struct element_type *type, double real)
{
	if (type->size == sizeof(float))
		return (union element){ .f32 = (float)real };
	return (union element){ .f64 = real };
}

static unsigned int order_of(const struct element_type *type, union element a,
			     union element b)
{
	uint64_t sign = 0, x, y;

	if (type->family == REAL) {
		const double p = real_of(type, a), q = real_of(type, b);

		return (p < q) * LESS | (p == q) * EQUAL | (p > q) * GREATER;
	}
	/* With the sign bit flipped, signed values order as unsigned ones. */
	if (type->family == SIGNED)
		sign = UINT64_C(1) << (8 * type->size - 1);
	x = bits_of(type, a) ^ sign;
	y = bits_of(type, b) ^ sign;
	return (x < y) * LESS | (x == y) * EQUAL | (x > y) * GREATER;
}

static bool is_true(const struct element_type *type, union element value)
{
	return order_of(type, value, from_bits(type, 0)) != EQUAL;
}

static union element from_truth(const struct element_type *type, bool truth)
{
	return type->family == REAL ? from_real(type, truth) :
				      from_bits(type, truth);
}

static bool swap_wanted(enum shim_atomic_op op, unsigned int order)
{
	switch (op) {
	case SHIM_ATOMIC_SWAP_EQ:
		return order == EQUAL;
	case SHIM_ATOMIC_SWAP_NE:
		return order != EQUAL;
	case SHIM_ATOMIC_SWAP_LT:
		return order == LESS;
	case SHIM_ATOMIC_SWAP_LE:
		return order & (LESS | EQUAL);
	case SHIM_ATOMIC_SWAP_GT:
		return order == GREATER;
	default:
		return order & (GREATER | EQUAL);
	}
}

static union element combine(const struct element_type *type,
			     enum shim_atomic_op op, union element old,
			     union element operand, union element compare)
{
	const uint64_t a = bits_of(type, old), b = bits_of(type, operand);
	const uint64_t mask = bits_of(type, compare);
	const bool real = type->family == REAL;

	switch (op) {
	case SHIM_ATOMIC_READ:
		return old;
	case SHIM_ATOMIC_WRITE:
		return operand;
	case SHIM_ATOMIC_MINIMUM:
		return order_of(type, operand, old) == LESS ? operand : old;
	case SHIM_ATOMIC_MAXIMUM:
		return order_of(type, operand, old) == GREATER ? operand : old;
	case SHIM_ATOMIC_SUM:
		return real ? from_real(type, real_of(type, old) +
						      real_of(type, operand)) :
			      from_bits(type, a + b);
	case SHIM_ATOMIC_PRODUCT:
		return real ? from_real(type, real_of(type, old) *
						      real_of(type, operand)) :
			      from_bits(type, a * b);
	case SHIM_ATOMIC_LOGICAL_AND:
		return from_truth(type,
				  is_true(type, old) && is_true(type, operand));
	case SHIM_ATOMIC_LOGICAL_OR:
		return from_truth(type,
				  is_true(type, old) || is_true(type, operand));
	case SHIM_ATOMIC_LOGICAL_XOR:
		return from_truth(type,
				  is_true(type, old) != is_true(type, operand));
	case SHIM_ATOMIC_AND:
		return from_bits(type, a & b);
	case SHIM_ATOMIC_OR:
		return from_bits(type, a | b);
	case SHIM_ATOMIC_XOR:
		return from_bits(type, a ^ b);
	case SHIM_ATOMIC_SWAP_MASKED:
		return from_bits(type, (b & mask) | (a & ~mask));
	default:
		return swap_wanted(op, order_of(type, compare, old)) ? operand :
								       old;
	}
}

static union element load(const struct element_type *type, const void *at)
{
	union element value = { .u64 = 0 };

	if ((uintptr_t)at % type->size)
		memcpy(&value, at, type->size);
	else if (type->size == 1)
		value.u8 = atomic_load((_Atomic uint8_t *)at);
	else if (type->size == 2)
		value.u16 = atomic_load((_Atomic uint16_t *)at);
	else if (type->size == 4)
		value.u32 = atomic_load((_Atomic uint32_t *)at);
	else
		value.u64 = atomic_load((_Atomic uint64_t *)at);
	return value;
}

/* Stores @next if @old is still there, and otherwise reloads @old. */
static bool replace(const struct element_type *type, void *at,
		    union element *old, union element next)
{
	if ((uintptr_t)at % type->size) {
		memcpy(at, &next, type->size);
		return true;
	}
	switch (type->size) {
	case 1:
		return atomic_compare_exchange_weak((_Atomic uint8_t *)at,
						    &old->u8, next.u8);
	case 2:
		return atomic_compare_exchange_weak((_Atomic uint16_t *)at,
						    &old->u16, next.u16);
	case 4:
		return atomic_compare_exchange_weak((_Atomic uint32_t *)at,
						    &old->u32, next.u32);
	default:
		return atomic_compare_exchange_weak((_Atomic uint64_t *)at,
						    &old->u64, next.u64);
	}
}

void atomic_apply(const struct wire_rts *request, const void *arrays,
		  void *target, void *old_values)
{
	const struct element_type *type = &types[request->atomic_type];
	const size_t len = (size_t)request->count * type->size;
	const enum shim_atomic_op op = request->atomic_op;

	for (size_t at = 0; at < len; at += type->size) {
		union element old = load(type, (char *)target + at);
		union element operand = old, compare = old;

		if (op != SHIM_ATOMIC_READ)
			operand = load(type, (const char *)arrays + at);
		if (op >= SHIM_ATOMIC_SWAP_MASKED)
			compare = load(type, (const char *)arrays + len + at);
		/* A read must not write: the region may be mapped read-only. */
		while (op != SHIM_ATOMIC_READ &&
		       !replace(type, (char *)target + at, &old,
				combine(type, op, old, operand, compare)))
			;
		memcpy((char *)old_values + at, &old, type->size);
	}
}
