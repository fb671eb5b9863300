# SPDX-License-Identifier: MIT
# shellcheck shell=bash
#
# Remembers which checks passed, so that no checkout repeats them. A verdict is
# an empty file, named after a digest of everything that the check read.

# shellcheck source=tools/cache.sh
. "$(dirname "${BASH_SOURCE[0]}")/../cache.sh"

verdicts=$cache/lint
[[ -d $verdicts ]] || mkdir -p "$verdicts"

digest() {
	local sum

	sum=$(sha256sum)
	echo "${sum::32}"
}

# describe PROGRAM...: text that changes when one of them is replaced
describe() {
	local program

	for program; do
		stat -Lc '%n %s %Y' "$(command -v "$program" || echo "$program")"
	done
}

# check_files SALT FUNCTION FILE...
# Calls FUNCTION, which is exported, with batches of the files that have yet to
# pass. SALT is a digest of what else decides the result.
check_files() {
	local salt=$1 check=$2 sum file
	shift 2

	(($#)) || return 0
	# shellcheck disable=SC2016
	sha256sum -- "$@" | while read -r sum file; do
		sum=$verdicts/$salt-${sum::32}-${file//\//%}
		[[ -e $sum ]] || printf '%s\0' "$file" "$sum"
	done | xargs -0 -r -n 60 -P "$(nproc)" bash -c '
		while (($#)); do
			files+=("$1") passed+=("$2") && shift 2
		done
		"$0" "${files[@]}" && touch "${passed[@]}"' "$check"
}
