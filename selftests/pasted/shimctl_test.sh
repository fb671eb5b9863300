#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Pasted arguments and settings. shimctl/secret_test.sh has the saved files.

# shellcheck source=selftests/shimctl/lib.sh
. selftests/shimctl/lib.sh

readonly BEFORE=('' ' ' "'" $'\xef\xbb\xbf' $'\xe2\x80\x9c')
readonly AFTER=($'\r' $'\xc2\xa0\n' "'" $'\r\n' $'\xe2\x80\x9d')

arguments_are_read_in_any_wrapping() {
	local i

	echo text >file
	serve share shimctl share file
	for i in "${!BEFORE[@]}"; do
		run 0 shimctl get "${BEFORE[i]}$(<share.out)${AFTER[i]}" -o -
		expect_equal text "$out"
		serve recv shimctl recv -o "received$i"
		run 0 shimctl send "${BEFORE[i]}$(fold -w 50 recv.out)${AFTER[i]}" file
		finish recv 0
		cmp file "received$i"
	done
}

files_with_more_in_them_are_refused_with_the_cause() {
	echo text >file
	serve share shimctl share file
	cat share.out share.out >twice
	echo "HANDLE=$(<share.out)" >assigned
	refuses 1 'twice: .*more than one handle' shimctl get @twice -o new
	refuses 1 'assigned: other text stands before' shimctl get @assigned -o new
	refuses 1 'cannot open share.out\\x0d' shimctl get $'@share.out\r' -o new
	refuses 1 'the handle is empty' shimctl get '' -o new
	refuses 1 'the address is empty' shimctl send '' file
	[[ ! -e new ]]
}

settings_from_a_windows_file_take_effect() {
	echo text >file
	export SHIM_ROUTE=$'"socket"\r' SHIM_PATH=$'tcp\r' SHIM_TCP_IFACE=$'lo\r' \
		SHIM_RUNTIME_DIR=$PWD$'\r' SHIM_LOG=$'off\r'
	crosses_by_get file
	expect_match 'by route socket' "$err"
	crosses_by_send file host host
	expect_match 'by path tcp' "$err"
}

no_name_is_passed_over_in_silence() {
	SHIM_IFACE=lo refuses 1 'did you mean SHIM_TCP_IFACE' shimctl recv -o new
	SHIM_TCP_IFACE=l0 refuses 1 '"l0"; set SHIM_TCP_IFACE to one of' shimctl recv -o new
	SHIM_TIMEOUT=5 run 0 shimctl info
	expect_match '^shimctl: SHIM_TIMEOUT is not a setting and has no effect' "$err"
	# The missing interface ends it before anything is measured.
	SHIM_TIMEOUT=5 SHIM_PATH=tcp SHIM_TCP_IFACE=l0 refuses 1 'SHIM_TIMEOUT is not a setting' shimctl bench
	SHIM_PATH=shm run 0 shimctl info
	expect_equal '' "$err"
}

check arguments_are_read_in_any_wrapping
check files_with_more_in_them_are_refused_with_the_cause
check settings_from_a_windows_file_take_effect
check no_name_is_passed_over_in_silence
tap_end
