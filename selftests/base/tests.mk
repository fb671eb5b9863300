# SPDX-License-Identifier: GPL-2.0

NATIVE_TESTS += base/base_test base/copier_test base/lock_test
NATIVE_TESTS += base/stdio_test
GUEST_TESTS += base/stdio_test base/cgroup_test
