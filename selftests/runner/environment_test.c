// SPDX-License-Identifier: GPL-2.0
/* A test program does not see its caller's settings, unless a test gave them. */
#include <kselftest_harness.h>

/* The case below runs this program again, to count what reaches it. */
__attribute__((constructor(102))) static void count_settings(void)
{
	if (getenv("SHIM_TEST_COUNT"))
		_exit(!!getenv("SHIM_TCP_IFACE") + !!getenv("FI_PROVIDER") +
		      !!getenv("FAKE_GPU_DEVICES"));
}

static int settings_seen(const char *keep)
{
	const char *const env[] = { "SHIM_TCP_IFACE=lo",
				    "FI_PROVIDER=tcp",
				    "SHIM_TEST_COUNT=1",
				    "FAKE_GPU_DEVICES=1",
				    keep,
				    NULL };
	const pid_t pid = fork();
	int status = -1;

	if (!pid) {
		execle("/proc/self/exe", "environment_test", NULL, env);
		_exit(127);
	}
	waitpid(pid, &status, 0);
	return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST(only_the_outermost_program_drops_settings)
{
	EXPECT_EQ(0, settings_seen(NULL));
	EXPECT_EQ(3, settings_seen("TEST_KEEP_SETTINGS=1"));
	EXPECT_NE(NULL, getenv("TEST_KEEP_SETTINGS"));
}

TEST_HARNESS_MAIN
