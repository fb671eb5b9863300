/* SPDX-License-Identifier: GPL-2.0 */
/* What the cases for messages between devices share. */
#ifndef SELFTESTS_HMEM_SUITE_DEVICE_H
#define SELFTESTS_HMEM_SUITE_DEVICE_H

#include "hmem/suite/suite.h"

/* Long enough for the ring, and short enough to be quick. */
#define RINGED (128 * KIB + 3)

/* An operation on one buffer, with the partner. Its user data is the buffer. */
#define OP(buf, len, ...)                                            \
	(&(struct shim_msg){ .struct_size = sizeof(struct shim_msg), \
			     .iov = &(struct iovec){ buf, len },     \
			     .iov_count = 1,                         \
			     .peer = partner,                        \
			     .user_data = buf,                       \
			     __VA_ARGS__ })

static inline struct shim_peer_info partner_info(void)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };

	OK(shim_peer_query(ep, partner, &info));
	return info;
}

/* Bytes to and from the partner. */
static inline uint64_t moved_by(enum shim_protocol protocol)
{
	const struct shim_peer_info info = partner_info();

	return info.sent[protocol] + info.received[protocol];
}

/* Opens a region, and tells the other process its key. */
static inline struct shim_region *offer_region(void *buf, size_t len)
{
	struct shim_region *region;
	uint64_t key;

	OK(shim_region_open(ep, buf, len, NULL, &region));
	key = shim_region_key(region);
	tell(&key, sizeof(key), -1);
	return region;
}

static inline uint64_t hear_key(void)
{
	uint64_t key;

	hear(&key, sizeof(key));
	return key;
}

/* Makes progress until @condition holds. Nothing may complete. */
#define POLL_UNTIL(condition)                                   \
	do {                                                    \
		struct shim_completion stray_;                  \
                                                                \
		while (!(condition))                            \
			EQUAL(0, shim_wait(ep, &stray_, 1, 1)); \
	} while (0)

/* As fill() and holds(), for a few bytes of every slot of a large buffer. */
void stamp(char *ptr, size_t len, unsigned int seed);
bool is_stamped(const char *ptr, size_t len, unsigned int seed);

#endif
