# SPDX-License-Identifier: GPL-2.0

NATIVE_TESTS += base/base_test base/copier_test
