// SPDX-License-Identifier: GPL-2.0
/* FI_MR_DMABUF, with a real dma-buf. */
#include <fcntl.h>
#include <kselftest_harness.h>

#include "common/dmabuf.h"
#include "dmabuf_checks.h"

RIG_FIXTURE(dmabuf);

TEST_F(dmabuf, is_written_sent_and_received_and_then_let_go)
{
	OPEN_RIG(.caps = PLAIN_CAPS | FI_HMEM);
	const int before = test_dmabuf_count();
	const int fd = test_dmabuf_create(TEST_DMABUF_ANY, FILE_SIZE, O_RDWR);

	ASSERT_LE(0, fd);
	check_transfers_by_descriptor(rig, fd);
	rig_close(rig);
	EXPECT_EQ(before, test_dmabuf_await_count(before));
}

TEST_HARNESS_MAIN
