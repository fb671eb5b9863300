#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# How the runner judges programs that end well and badly.

. selftests/common/tap.sh
. selftests/runner/verdicts.sh

counts_each_case() {
	expect_equal 'pass a;fail b;skip c (no GPU)' "$(verdicts \
		'printf "1..3\nok 1 a\n# ok 9\nnot ok 2 - b\nok 3 c # SKIP no GPU\n"; exit 1')"
}

counts_a_skipped_program_once() {
	expect_equal 'skip every test (no GPU)' "$(verdicts 'echo "1..0 # SKIP no GPU"; exit 4')"
}

fails_a_skip_without_a_reason() {
	expect_equal 'fail a was skipped without a reason' \
		"$(verdicts 'printf "1..1\nok 1 a # SKIP\n"')"
}

fails_a_crash_after_the_last_case() {
	expect_equal 'pass a;fail was killed by signal 9' \
		"$(verdicts 'printf "1..1\nok 1 a\n"; kill -KILL $$')"
}

fails_an_unexplained_status() {
	expect_equal 'pass a;fail exited with status 3' "$(verdicts 'printf "1..1\nok 1 a\n"; exit 3')"
}

fails_a_missing_or_broken_plan() {
	expect_equal 'fail printed no plan' "$(verdicts true)"
	expect_equal 'fail ran no test' "$(verdicts 'echo 1..0')"
	expect_equal 'pass a;fail planned 2 tests but reported 1' \
		"$(verdicts 'printf "1..2\nok 1 a\n"')"
}

fails_a_program_that_hangs() {
	expect_equal 'fail did not end within 1 s' "$(verdicts 'sleep 1000' 1)"
}

# The leftover holds a lock for as long as it lives.
ends_what_a_program_left_running() {
	expect_equal 'pass a' "$(verdicts \
		"exec 9>'$TMPDIR/lock'; flock 9; set -m; sleep 100 & printf '1..1\nok 1 a\n'")"
	flock -w 30 "$TMPDIR/lock" true
}

tap_case counts_each_case
tap_case counts_a_skipped_program_once
tap_case fails_a_skip_without_a_reason
tap_case fails_a_crash_after_the_last_case
tap_case fails_an_unexplained_status
tap_case fails_a_missing_or_broken_plan
tap_case fails_a_program_that_hangs
tap_case ends_what_a_program_left_running
tap_end
