#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Whatever the library calls, the sweeps fail it or exempt.txt says why not.

. selftests/common/tap.sh

readonly EXEMPT=selftests/faults/sweep/exempt.txt

# Prints those of the names on standard input that are not accounted for.
unaccounted() {
	local name pattern patterns

	read -rd '' -a patterns < <(sed -n 's/^\([^#:]*\): [a-z].*/\1/p' $EXEMPT) || true
	while read -r name; do
		# _FORTIFY_SOURCE turns NAME into __NAME_chk.
		[[ $name != __*_chk ]] || name=${name:2:-4}
		for pattern in 'faulty_*' "${patterns[@]}"; do
			# shellcheck disable=SC2053 # it is a pattern
			[[ $name != $pattern ]] || continue 2
		done
		echo "$name"
	done
}

imports_are_accounted_for() {
	local object=$BUILD_DIR/selftests/faults/$1.o imports missing

	[[ $1 != provider || -e $BUILD_DIR/lib/libshim-fi.so ]] || skip "the provider was not built"
	imports=$(nm -u "$object" | awk '{ print $2 }')
	grep -qx faulty_malloc <<<"$imports"
	missing=$(unaccounted <<<"$imports")
	[[ -z $missing ]] || {
		echo "wrap these in calls.c, or list them in $EXEMPT: $missing"
		return 1
	}
}

a_new_system_call_is_noticed() {
	[[ $(unaccounted <<<$'strlen\nsplice\n__read_chk\n__memcpy_chk') == $'splice\nread' ]]
}

tap_case imports_are_accounted_for library
tap_case imports_are_accounted_for provider
tap_case a_new_system_call_is_noticed
tap_end
