#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# tools/vm/run, from the outside. Each case boots a guest.

. selftests/common/tap.sh
. selftests/vm/fault.sh

run=$PWD/tools/vm/run

passes_everything_through_unchanged() {
	local folder="$TMPDIR/it's a folder, with \$signs" status=0
	# shellcheck disable=SC2016
	local words=('' 'two words' "it's" '"' '$HOME' '*' $'line\nbreak' "back\\" '--kernel' é)

	mkdir "$folder"
	cd "$folder" || return
	head -c 1000000 /dev/urandom >input
	cat >script <<-'END'
		printf '%s\0' "$PWD" "$SHIM_LOG" "$@" >seen
		cat input
		echo first >&2
		echo second >/dev/stderr
		touch "$BUILD_DIR/written-by-guest" 2>refusal
		sleep 1000 &
		exit 42
	END
	SHIM_LOG='a b' "$run" --no-module -- sh script "${words[@]}" >stdout 2>stderr || status=$?

	expect_equal $'first\nsecond' "$(<stderr)"
	expect_equal 42 $status
	expect_match Read-only "$(<refusal)"
	cmp input stdout
	printf '%s\0' "$(pwd -P)" 'a b' "${words[@]}" | cmp - seen
}

keeps_concurrent_guests_apart() {
	local status=0

	"$run" --kernel 6.1 --no-module -- uname -r >"$TMPDIR/release" &
	"$run" --no-module -- no-such-command 2>"$TMPDIR/stderr" || status=$?
	wait $!
	expect_match '^6\.1\.[^ ]*$' "$(<"$TMPDIR/release")"
	expect_equal 127 $status
	expect_match 'no-such-command: not found$' "$(<"$TMPDIR/stderr")"
}

# Forging a report needs no fault: only the text can fail this run.
fails_on_a_report_that_the_kernel_survives() {
	local status=0

	"$run" --no-module -- sh -c 'echo "<3>BUG: Bad page state" >/dev/kmsg' \
		2>"$TMPDIR/stderr" || status=$?
	expect_equal 125 $status
	expect_match 'complained: .*Bad page state' "$(tail -n 1 "$TMPDIR/stderr")"
}

fails_without_the_end_marker() {
	local status=0

	"$run" --no-module -- sh -c 'echo b >/proc/sysrq-trigger' 2>"$TMPDIR/stderr" || status=$?
	expect_equal 125 $status
	expect_match 'before its end marker' "$(tail -n 1 "$TMPDIR/stderr")"
}

stops_at_the_deadline() {
	local status=0

	"$run" --no-module --timeout 2 -- sleep 1000 2>"$TMPDIR/stderr" || status=$?
	expect_equal 124 $status
	expect_match 'did not end within 2 s' "$(tail -n 1 "$TMPDIR/stderr")"
}

# Timer interrupts add a little to the loop's two million instructions.
counts_instructions() {
	local count

	cd "$TMPDIR" || return
	count=$("$run" --no-module --icount -- "$BUILD_DIR/selftests/vm/count_loop")
	expect_match '^20[0-4][0-9]{4}$' "$count"
}

refuses_wrong_usage() {
	local arguments status

	for arguments in '' '--kernel' '--kernel 5.4 -- true' '--timeout 1x -- true' '--fast -- true'; do
		status=0
		# shellcheck disable=SC2086
		"$run" $arguments 2>/dev/null || status=$?
		expect_equal 2 $status
	done
}

tap_case passes_everything_through_unchanged
tap_case keeps_concurrent_guests_apart
tap_case fault_fails_run 6.1 warning WARNING:
tap_case fault_fails_run 6.12 oops 'NULL pointer'
tap_case fails_on_a_report_that_the_kernel_survives
tap_case fails_without_the_end_marker
tap_case stops_at_the_deadline
tap_case counts_instructions
tap_case refuses_wrong_usage
tap_end
