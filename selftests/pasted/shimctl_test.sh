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

other_names_and_empty_values_change_nothing() {
	local plain

	plain=$(shimctl info --json)
	export SHIM_RUNTIME=runc SHIM_PATCH=3 SHIM_IFACE=lo SHIM_PATH='' SHIM_ROUTE=$'\r' SHIM_LOG='""'
	run 0 shimctl info --json
	expect_equal "$plain" "$out"
	expect_equal '' "$err"
}

options_are_read_in_any_wrapping() {
	local i

	echo text >file
	for i in "${!BEFORE[@]}"; do
		crosses_by_get file --memory "${BEFORE[i]}Host${AFTER[i]}" \
			--device "${BEFORE[i]}0${AFTER[i]}"
	done
}

a_timeout_has_its_unit() {
	local time

	echo text >file
	serve share shimctl share file
	for time in 30 1.5 30s '5 min' 24h $'1500ms\r'; do
		run 0 shimctl get @share.out -o - --timeout "$time"
		expect_equal text "$out"
	done
	refuses 2 '--timeout: "25h" is not from 1 to 86400 s' shimctl get @share.out -o - --timeout 25h
	refuses 2 '"999ms" is not from 1 to' shimctl get @share.out -o - --timeout 999ms
	refuses 2 '"1,500" is ambiguous' shimctl get @share.out -o - --timeout 1,500
	refuses 2 '--timeout: the value is empty' shimctl get @share.out -o - --timeout ''
}

check arguments_are_read_in_any_wrapping
check files_with_more_in_them_are_refused_with_the_cause
check settings_from_a_windows_file_take_effect
check other_names_and_empty_values_change_nothing
check options_are_read_in_any_wrapping
check a_timeout_has_its_unit
tap_end
