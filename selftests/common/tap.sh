# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# TAP for shell tests: call tap_case for each case, then tap_end.

# shellcheck source=selftests/common/environment.sh
. "${BASH_SOURCE[0]%/*}/environment.sh"

# The runner sets both, but a script may be run by hand.
export BUILD_DIR=${BUILD_DIR:-$PWD/build}
tap_scratch=''
if [[ ! ${TMPDIR-} ]]; then
	tap_scratch=$(mktemp -d) && chmod 1777 "$tap_scratch" || exit
	export TMPDIR=$tap_scratch
fi

tap_count=0
tap_failed=0
readonly TAP_SKIPPED=4

echo 'TAP version 13'

# tap_case FUNCTION [ARGUMENT...]
# Runs FUNCTION in a subshell, where any failing command fails the case. Do not
# call it as part of a condition: bash would then ignore those failures.
tap_case() {
	local log status

	log=$(mktemp)
	tap_count=$((tap_count + 1))
	(
		set -eE -o pipefail
		trap 'echo "${BASH_SOURCE[0]}:$LINENO: status $? from: $BASH_COMMAND" >&2' ERR
		"$@"
	) &>"$log"
	status=$?

	if ((status == 0)); then
		echo "ok $tap_count $*"
	elif ((status == TAP_SKIPPED)) && [[ $(tail -n 1 "$log") == 'SKIP '* ]]; then
		echo "ok $tap_count $* # $(tail -n 1 "$log")"
	else
		awk '{ print "# " $0 }' "$log"
		echo "not ok $tap_count $*"
		tap_failed=1
	fi
	rm -f "$log"
}

# Must be the last command: its status is the script's.
tap_end() {
	[[ ! $tap_scratch ]] || rm -rf "$tap_scratch"
	echo "1..$tap_count"
	return $tap_failed
}

# skip REASON: ends the current case
skip() {
	echo "SKIP $*"
	exit $TAP_SKIPPED
}

# fail REASON: ends the current case
fail() {
	echo "$*" >&2
	exit 1
}

# expect_equal EXPECTED ACTUAL
expect_equal() {
	[[ $1 == "$2" ]] || fail "line ${BASH_LINENO[0]}: expected '$1', got '$2'"
}

# expect_match REGEX ACTUAL
expect_match() {
	[[ $2 =~ $1 ]] || fail "line ${BASH_LINENO[0]}: expected a match for '$1', got '$2'"
}
