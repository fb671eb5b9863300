/* SPDX-License-Identifier: MIT */
/* The arithmetic of atomic operations. */
#ifndef SHIM_PROTO_ATOMIC_H
#define SHIM_PROTO_ATOMIC_H

#include "conn/wire.h"

struct atomic_shape {
	/* Bytes in the target array. */
	size_t len;
	/* Arrays of that length that go with it: the operand, then compare. */
	unsigned int arrays;
};

/* Checks a request, the user's or a peer's. */
int atomic_check(uint32_t op, uint32_t type, uint32_t count,
		 struct atomic_shape *shape);

/* Updates @target as a checked request says, and stores its old values. */
void atomic_apply(const struct wire_rts *request, const void *arrays,
		  void *target, void *old);

#endif
