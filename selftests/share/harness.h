/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SELFTESTS_SHARE_HARNESS_H
#define SELFTESTS_SHARE_HARNESS_H

#include "helpers.h"

/* Last, since it redefines macros of the library's headers. */
#include <kselftest_harness.h>

/* For cases that do many rounds, in an emulated guest on a loaded machine. */
#define LONG_TIMEOUT 300

#endif
