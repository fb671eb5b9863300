/* SPDX-License-Identifier: MIT */
/*
 * Many descriptors, each with a size, that travel as one. A bundle is a Unix
 * socket with one packet queued, which holds some of them and the socket that
 * has the rest. Readers only peek, so any number of them can share it.
 */
#ifndef SHIM_HMEM_BUNDLE_H
#define SHIM_HMEM_BUNDLE_H

#include <stdint.h>

#define BUNDLE_MAX 4096
#define BUNDLE_PACKET_MAX 32

/* A bundle that is being filled. */
struct bundle {
	int first;
	/* Where the packet below will be sent. */
	int writer;
	unsigned int total;
	unsigned int count;
	uint64_t sizes[BUNDLE_PACKET_MAX];
	int fds[BUNDLE_PACKET_MAX + 1];
};

int bundle_open(struct bundle *bundle);
/* Takes over @fd, even on failure. */
int bundle_add(struct bundle *bundle, int fd, uint64_t size);
/*
 * Returns the bundle's tracked descriptor or, if @err is set, closes everything.
 */
int bundle_close(struct bundle *bundle, int err);

/*
 * Calls @visit on each descriptor of an untrusted bundle, until a call fails. A
 * descriptor is valid only during its call.
 */
int bundle_for_each(int fd, int (*visit)(void *data, int fd, uint64_t size),
		    void *data);

#endif
