/* SPDX-License-Identifier: GPL-2.0 */
/* What the parts of the probe share. See probe.c. */
#ifndef SELFTESTS_HMEM_GPU_PROBE_H
#define SELFTESTS_HMEM_GPU_PROBE_H

#include "hmem/bare_cuda.h"

void probe_start(void);
void answer(const char *question, long long value);
void describe(const char *memory, CUdeviceptr address);
/* The byte, or a negative CUresult. */
int byte_at(CUdeviceptr address);

void probe_stream_order(void);
void probe_batches(void);
void probe_busy_stream(void);
void probe_memops(void);
void probe_capture(void);
void probe_sharing(void);

#endif
