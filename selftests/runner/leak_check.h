/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The harness ends each case with _exit(), which LeakSanitizer does not see.
 * The sanitizer build puts this file ahead of every test, so that the harness's
 * exits look for leaks. Children that a test forks itself exit unchecked.
 */
#ifndef SELFTESTS_LEAK_CHECK_H
#define SELFTESTS_LEAK_CHECK_H

#include <sanitizer/lsan_interface.h>
#include <string.h>
#include <unistd.h>

__attribute__((noreturn)) static inline void
leak_checked_exit(const char *caller, int status)
{
	int ends_plain_case = !strcmp(caller, "__run_test");
	int ends_fixture_case = !strncmp(caller, "wrapper_", 8);

	if (!status && (ends_plain_case || ends_fixture_case))
		status = __lsan_do_recoverable_leak_check();
	_exit(status);
}

#define _exit(status) leak_checked_exit(__func__, status)

#endif
