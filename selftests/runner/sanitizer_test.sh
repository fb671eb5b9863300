#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A sanitizer's report fails a test, even if the harness saw nothing.

. selftests/common/tap.sh
. selftests/runner/verdicts.sh

verdicts_of_case() {
	verdicts "\"\$BUILD_DIR/selftests/runner/unclean\" -t $1"
}

reports() {
	expect_match 'fail a sanitizer reported an error$' "$(verdicts_of_case "$1")"
	grep -q "$2" "$TMPDIR/area-name.sh.log"
}

passes_a_clean_case() {
	expect_equal 'pass holder.clean' "$(verdicts_of_case clean)"
}

tap_case reports overrun_in_child heap-buffer-overflow
tap_case reports undefined_in_child overflow_an_integer
tap_case reports leak_in_case 'Direct leak'
tap_case reports leak_in_fixture 'Direct leak'
tap_case passes_a_clean_case
tap_end
