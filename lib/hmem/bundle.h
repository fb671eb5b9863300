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

/* One that is being filled. */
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
/* Returns its tracked descriptor; or, given an @err, undoes it all. */
int bundle_close(struct bundle *bundle, int err);

/* Lends each descriptor of an untrusted bundle to @visit, until that fails. */
int bundle_for_each(int fd, int (*visit)(void *data, int fd, uint64_t size),
		    void *data);

#endif
