/* SPDX-License-Identifier: MIT */
/* Making, comparing and proving secrets. */
#ifndef SHIM_BASE_SECRET_H
#define SHIM_BASE_SECRET_H

#include <string.h>

#include "base/util.h"

#define SECRET_SIZE 16

int random_fill(void *bytes, size_t len);

/* Takes the same time wherever the two differ. */
static inline bool secret_equal(const uint8_t a[SECRET_SIZE],
				const uint8_t b[SECRET_SIZE])
{
	uint64_t left, right, difference = 0;

	for (size_t at = 0; at < SECRET_SIZE; at += sizeof(left)) {
		memcpy(&left, a + at, sizeof(left));
		memcpy(&right, b + at, sizeof(right));
		difference |= left ^ right;
	}
	return !difference;
}

/* SipHash-2-4 with a 128-bit result. */
void secret_mac(const uint8_t key[SECRET_SIZE], const void *data, size_t len,
		uint8_t mac[SECRET_SIZE]);

#endif
