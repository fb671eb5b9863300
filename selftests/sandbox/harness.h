/* SPDX-License-Identifier: GPL-2.0 */
/* Cases that run in a world of their own, and return whether they held. */
#ifndef SELFTESTS_SANDBOX_HARNESS_H
#define SELFTESTS_SANDBOX_HARNESS_H

#include <kselftest_harness.h>

#include "sandbox/box.h"

#define WORLD_TEST(name, wired)                                \
	static bool name##_holds(void);                        \
	TEST_F_TIMEOUT(boxes, name, 400)                       \
	{                                                      \
		EXPECT_TRUE(world_holds(name##_holds, wired)); \
	}                                                      \
	static bool name##_holds(void)

/* clang-format off */
FIXTURE(boxes) {};
/* clang-format on */

FIXTURE_SETUP(boxes)
{
	if (!world_is_possible())
		SKIP(return, NO_WORLD);
}

FIXTURE_TEARDOWN(boxes)
{
}

#endif
