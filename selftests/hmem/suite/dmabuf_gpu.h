/* SPDX-License-Identifier: GPL-2.0 */
/* What the cases for Level Zero and ROCr share. */
#ifndef SELFTESTS_HMEM_SUITE_DMABUF_GPU_H
#define SELFTESTS_HMEM_SUITE_DMABUF_GPU_H

#include "hmem/bare.h"
#include "hmem/suite/suite.h"

/* As PyTorch's expandable segments have. */
#define SEGMENT_PIECE (2 * MIB)

/* Virtual memory, through the vendor's own API. Any failure ends the test. */
struct segment_ops {
	/* Starts the API too. Skips the case if there is no such device. */
	char *(*reserve)(size_t size, uint32_t device);
	void (*map)(char *ptr, uint32_t device);
	void (*unmap)(char *ptr);
	void (*unreserve)(char *ptr, size_t size);
};

extern const struct segment_ops ze_segments, rocr_segments;

/* Whether @err is a refusal that has both texts. */
bool is_refusal(int err, const char *cause, const char *remedy);

/* The other process calls these in turn, and checks for the pattern @seed. */
void share_with_peer(const void *ptr, size_t len);
void check_share(size_t len, unsigned int seed);
void send_to_peer(const void *ptr, size_t len);
void check_message(size_t len, unsigned int seed);

#endif
