#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# thread_test.c, with the test and the whole provider under ThreadSanitizer.

# shellcheck source=selftests/threads/tsan.sh
. selftests/threads/tsan.sh

export PROVIDER_DIR=$BUILD_DIR/selftests/provider/tsan
exec_under_tsan "$PROVIDER_DIR/threads"
