/* SPDX-License-Identifier: GPL-2.0 */
/* Counting and failing the calling thread's heap allocations. */
#ifndef SELFTESTS_COMMON_ALLOCATIONS_H
#define SELFTESTS_COMMON_ALLOCATIONS_H

#include <stdbool.h>

/* Rises with each one, from the first call on. Compare two readings. */
unsigned long test_allocation_count(void);

/*
 * Makes the @nth from now fail, or none if that is 0. Returns false under
 * AddressSanitizer, where this cannot be done.
 */
bool test_fail_allocation(unsigned long nth);

#endif
