#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# locked_test.c, with the test and the whole library under ThreadSanitizer.

# shellcheck source=selftests/threads/tsan.sh
. selftests/threads/tsan.sh

exec_under_tsan "$BUILD_DIR/selftests/threads/locked"
