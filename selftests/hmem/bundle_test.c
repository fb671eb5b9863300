// SPDX-License-Identifier: GPL-2.0
/* Descriptors that travel as one: their order, their limit, and false bundles. */
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/unix.h"
#include "hmem/bundle.h"

#include <kselftest_harness.h>

static int bundle_of(unsigned int count)
{
	struct bundle bundle;
	int err = bundle_open(&bundle);

	if (err)
		return err;
	for (unsigned int i = 0; i < count && !err; i++)
		err = bundle_add(&bundle, eventfd(i + 1, 0), i);
	return bundle_close(&bundle, err);
}

/* Puts the eventfd's value back, for the next reader. */
static int expect_next(void *data, int fd, uint64_t size)
{
	uint64_t *next = data;
	eventfd_t value;

	if (size != (*next)++ || eventfd_read(fd, &value) || value != *next)
		return -EILSEQ;
	return eventfd_write(fd, value);
}

static int lowest_free_fd(void)
{
	int fd = dup(0);

	close(fd);
	return fd;
}

TEST(every_reader_gets_them_all_in_order)
{
	const int lowest = lowest_free_fd();

	for (unsigned int count = 1; count <= 2 * BUNDLE_PACKET_MAX + 1;
	     count++) {
		int fd = bundle_of(count);

		ASSERT_LE(0, fd);
		for (int reader = 0; reader < 2; reader++) {
			uint64_t seen = 0;

			EXPECT_EQ(0, bundle_for_each(fd, expect_next, &seen));
			EXPECT_EQ(count, seen);
		}
		close(fd);
	}
	EXPECT_EQ(lowest, lowest_free_fd());
}

TEST(the_limit_is_exact)
{
	struct rlimit limit;
	uint64_t seen = 0;
	int fd;

	ASSERT_EQ(0, getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = limit.rlim_max;
	if (limit.rlim_max < 2 * (rlim_t)BUNDLE_MAX)
		SKIP(return, "RLIMIT_NOFILE is too low");
	ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &limit));
	EXPECT_EQ(-E2BIG, bundle_of(BUNDLE_MAX + 1));
	fd = bundle_of(BUNDLE_MAX);
	ASSERT_LE(0, fd);
	EXPECT_EQ(0, bundle_for_each(fd, expect_next, &seen));
	EXPECT_EQ(BUNDLE_MAX, seen);
	close(fd);
}

static int accept_any(void *data, int fd, uint64_t size)
{
	(void)data;
	(void)size;
	return fd < 0 ? -EBADF : 0;
}

TEST(a_false_bundle_is_refused)
{
	const int lowest = lowest_free_fd();
	const uint64_t sizes[2] = { 1, 1 };

	EXPECT_EQ(-ENOTSOCK, bundle_for_each(STDERR_FILENO, accept_any, NULL));
	/* Empty; too few descriptors; too many; and its own successor. */
	for (int form = 0; form < 4; form++) {
		int ends[2];

		ASSERT_EQ(0, socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
		if (form) {
			const int fds[] = { STDERR_FILENO, ends[0], ends[0] };

			ASSERT_EQ(0,
				  unix_send(ends[1], sizes, form == 1 ? 16 : 8,
					    fds, form == 1 ? 1 : 5 - form));
		}
		EXPECT_EQ(-EPROTO, bundle_for_each(ends[0], accept_any, NULL));
		close(ends[0]);
		close(ends[1]);
	}
	EXPECT_EQ(lowest, lowest_free_fd());
}

TEST_HARNESS_MAIN
