/* SPDX-License-Identifier: GPL-2.0 */
/* A valid request for every ioctl, for tests that spoil one thing at a time. */
#ifndef SELFTESTS_KERNEL_SAMPLES_H
#define SELFTESTS_KERNEL_SAMPLES_H

#include "raw.h"

#define SAMPLE_MAX_FDS 8

struct sample {
	const char *name;
	/* A client of its own, holding whatever the request refers to. */
	int dev;
	unsigned int command;
	/* Offsets of fields in the request; 0 where it has none. */
	size_t pointer, reserved, id, out_fd;
	bool has_outputs;
	/* Whether the request only gives things up, and so may not fail. */
	bool is_teardown;
	/* The request, followed by zeros. */
	union {
		struct {
			__u32 size, flags;
		};
		__u64 words[32];
		char bytes[256];
	} request;
	int fds[SAMPLE_MAX_FDS], nr_fds;
};

/* Returns false if @index is past the last sample. */
bool sample_open(struct sample *sample, int index);
/* Makes the call with a copy of the request that is at @where. */
int sample_call_at(struct sample *sample, void *where);
int sample_call(struct sample *sample);
void sample_close(struct sample *sample);

/* What a failed call must not change. */
struct footprint {
	struct hmem_shim_info info;
	int fds;
};

struct footprint sample_footprint(const struct sample *sample);
bool sample_left_no_trace(const struct sample *sample,
			  const struct footprint *before);

#endif
