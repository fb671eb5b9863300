// SPDX-License-Identifier: GPL-2.0
/* The sharing sweep, on the module route. */
#define WITH_MODULE
/* NOLINTNEXTLINE(bugprone-suspicious-include) */
#include "faults/sharing_test.c"
