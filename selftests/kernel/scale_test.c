// SPDX-License-Identifier: GPL-2.0
/* Far more exports than file descriptors. */
#include <sys/resource.h>

#include "fixture.h"

#define EXPORTS 100000

MODULE_FIXTURE(scale);

TEST_F_TIMEOUT(scale, one_process_holds_100000_exports_with_64_fds,
	       LONG_TIMEOUT)
{
	static struct hmem_shim_export grants[EXPORTS];

	set_limit(RLIMIT_NOFILE, 64);
	for (int i = 0; i < EXPORTS; i++) {
		int fd = make_memfd(i + 1);

		grants[i] = export_fd(self->exporter, fd, 0, RW);
		close(fd);
	}
	EXPECT_EQ(self->before.buffers + EXPORTS,
		  info_of(self->exporter).out_buffers.used);

	for (int i = 0; i < EXPORTS; i++)
		ASSERT_EQ(i + 1, import_grant(self->importer, &grants[i], 0)
					 .out_length);
	EXPECT_EQ(EXPORTS + 1,
		  lseek(import_grant(self->importer, &grants[EXPORTS - 1],
				     HMEM_SHIM_IMPORT_FD)
				.out_fd,
			1, SEEK_END));
	EXPECT_EQ(0, TRY(self->exporter, shutdown));
	EXPECT_EQ(0, TRY(self->importer, shutdown));
}

TEST_HARNESS_MAIN
