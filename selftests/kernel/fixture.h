/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Each case gets two clients, and cleans up nothing: once its process has
 * exited, everything that it made must have gone from the kernel.
 */
#ifndef SELFTESTS_KERNEL_FIXTURE_H
#define SELFTESTS_KERNEL_FIXTURE_H

#include <kselftest_harness.h>

#include "raw.h"

/* For cases that do many rounds, on an emulated debug kernel. */
#define LONG_TIMEOUT 600

#define MODULE_FIXTURE(name)                                              \
	FIXTURE(name)                                                     \
	{                                                                 \
		struct usage before;                                      \
		int exporter, importer;                                   \
	};                                                                \
	FIXTURE_SETUP(name)                                               \
	{                                                                 \
		if (geteuid() || access(HMEM_SHIM_DEVICE, F_OK))          \
			SKIP(return, "needs root and " HMEM_SHIM_DEVICE); \
		self->before = usage_now();                               \
		self->exporter = open_device();                           \
		self->importer = open_device();                           \
	}                                                                 \
	FIXTURE_TEARDOWN_PARENT(name)                                     \
	{                                                                 \
		EXPECT_TRUE(usage_returns_to(&self->before));             \
	}                                                                 \
	_Static_assert(true, "takes a semicolon")

#endif
