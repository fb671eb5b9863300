/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A fixture for cases that need the module: two contexts, which must be unused
 * again at the end, when the kernel must have as many dma-bufs as before.
 */
#ifndef SELFTESTS_SHARE_MODULE_H
#define SELFTESTS_SHARE_MODULE_H

#include "common/dmabuf.h"

#include "harness.h"

#define TEST_UID 4002

/* clang-format off */
FIXTURE(module) {
	struct shim_context *ours;
	struct shim_context *theirs;
	int dmabufs;
};
/* clang-format on */

FIXTURE_SETUP(module)
{
	if (geteuid() || !have_module())
		SKIP(return, "needs root and the module");
	self->dmabufs = test_dmabuf_count();
	self->ours = open_context(0);
	self->theirs = open_context(0);
}

FIXTURE_TEARDOWN(module)
{
	EXPECT_EQ(0, seteuid(0));
	EXPECT_EQ(0, shim_context_close(self->ours));
	EXPECT_EQ(0, shim_context_close(self->theirs));
	EXPECT_EQ(self->dmabufs, test_dmabuf_await_count(self->dmabufs));
}

#endif
