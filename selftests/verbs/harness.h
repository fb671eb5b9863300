/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SELFTESTS_VERBS_HARNESS_H
#define SELFTESTS_VERBS_HARNESS_H

#include "pair.h"

/* Last, since it redefines macros of the library's headers. */
#include <kselftest_harness.h>

/* For Soft-RoCE in an emulated guest, on a loaded machine. */
#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 300

#endif
