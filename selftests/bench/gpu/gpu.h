/* SPDX-License-Identifier: GPL-2.0 */
/* What the parts of bench-gpu share. The child sends, and owns what is read. */
#ifndef SELFTESTS_BENCH_GPU_H
#define SELFTESTS_BENCH_GPU_H

#include "../../../tools/bench/pair.h"

/*
 * ucx.c, which is linked only where UCX is installed. Both processes call each of
 * these. The first gives NULL if UCX was built without that kind of memory.
 */
#define OPTIONAL __attribute__((weak))

OPTIONAL struct ucx *ucx_open(struct pair *pair, enum shim_mem_kind kind,
			      void *buffer, size_t size);
/* Moves the start of the child's buffer to the parent's. */
OPTIONAL void ucx_message(struct ucx *ucx, size_t len);
/* The parent reads from the child's buffer; it ignores the keys. */
OPTIONAL void ucx_list(struct ucx *ucx, const struct shim_rma_segment *segments,
		       size_t count);
OPTIONAL void ucx_progress(struct ucx *ucx);
OPTIONAL void ucx_close(struct ucx *ucx);

#endif
