#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Handles and addresses: how they are read, and that they are never shown.

# shellcheck source=selftests/shimctl/lib.sh
. selftests/shimctl/lib.sh

# saved_as FORM TEXT: prints TEXT as some editor or shell would save it
saved_as() {
	case $1 in
	no-newline) printf %s "$2" ;;
	crlf) printf '%s\r\n' "$2" ;;
	bom) printf '\xef\xbb\xbf%s\r\n' "$2" ;;
	padded) printf '\n  "%s"\t\n\n' "$2" ;;
	wrapped) fold -w 60 <<<"$2" ;;
	utf-16?e) printf '%s\r\n' "$2" | iconv -f utf-8 -t "$1" ;;
	marked-*) saved_as bom "$2" | iconv -f utf-8 -t "${1#marked-}" ;;
	esac
}

share_text() {
	echo text >file
	serve share shimctl share file
	handle=$(<share.out)
}

handle_is_read_however_it_was_saved() {
	local form

	share_text
	expect_equal 1 "$(wc -l <share.out)"
	expect_equal text "$(shimctl get "$handle" -o -)"
	for form in no-newline crlf bom padded wrapped {,marked-}utf-16{le,be}; do
		saved_as "$form" "$handle" >saved
		expect_equal "$form text" "$form $(shimctl get @saved -o -)"
		expect_equal "$form text" "$form $(saved_as "$form" "$handle" | shimctl get @- -o -)"
	done
}

address_is_read_however_it_was_saved() {
	echo text >file
	serve recv shimctl recv -o received
	expect_equal 1 "$(wc -l <recv.out)"
	saved_as marked-utf-16le "$(<recv.out)" >saved
	run 0 shimctl send @saved file
	cmp file received
}

address_and_file_may_share_a_pipe() {
	local form

	echo text >file
	for form in crlf {,marked-}utf-16{le,be}; do
		serve recv shimctl recv -o "$form"
		saved_as "$form" "$(<recv.out)" | cat - file | shimctl send @- -
		finish recv 0
		cmp file "$form"
	done
}

file_may_be_named_from_home() {
	share_text
	mkdir home
	cp share.out home/handle
	expect_equal text "$(HOME=$PWD/home shimctl get @~/handle -o -)"
	HOME=$PWD/home refuses 1 "cannot open $PWD/home/missing" shimctl get @~/missing -o -
}

handle_can_be_captured_while_share_runs() {
	echo text >file
	mkfifo pipe
	spawn share sh -c 'exec shimctl share file >pipe'
	timeout "$PATIENCE" cat pipe >handle
	expect_equal text "$(shimctl get @handle -o -)"
}

bad_files_are_refused() {
	: >empty
	printf 'shim-handle-\0\0' >binary
	refuses 1 'cannot open missing: No such file' shimctl get @missing -o new
	refuses 1 'must follow the @' shimctl get @ -o new
	refuses 1 'is a directory' shimctl get @. -o new
	refuses 1 'empty is empty; wait until' shimctl get @empty -o new
	refuses 1 'binary is not text' shimctl get @binary -o new
	refuses 1 '/dev/zero is over 4096 bytes long' shimctl send @/dev/zero empty
	refuses 1 'write @FILE' shimctl get empty -o new
	[[ ! -e new ]]
}

# keeps_secret STATUS REGEX COMMAND...
keeps_secret() {
	local secret at

	refuses "$@"
	for secret in "${handle#shim-handle-}" "${address#shim-address-}"; do
		for ((at = 0; at + 16 <= ${#secret}; at += 8)); do
			[[ ${err,,} != *"${secret:at:16}"* ]] || fail "shown: $err"
		done
	done
}

secrets_are_never_echoed() {
	local other=a

	share_text
	serve recv shimctl recv -o received
	address=$(<recv.out)
	[[ ${handle:99:1} != a ]] || other=b

	keeps_secret 1 'too short' shimctl get "${handle%????}" -o new
	keeps_secret 1 checksum shimctl get "${handle::99}$other${handle:100}" -o new
	keeps_secret 1 'no handle' shimctl get "$address" -o new
	keeps_secret 1 'no address' shimctl send "$handle" file
	keeps_secret 1 'no address' shimctl send file "$address"
	keeps_secret 1 'shim-handle-\[hidden\]' shimctl get "@$handle" -o new
	keeps_secret 1 'shim-address-\[hidden\]' shimctl send "$address" "$address"
	keeps_secret 1 hidden shimctl share "${handle^^}"
	keeps_secret 1 hidden shimctl share "${address#shim-address-}"
	keeps_secret 2 'no command' shimctl "$handle"
	keeps_secret 2 'unexpected operand' shimctl recv -o new "$(fold -w 40 <<<"$address")"
	keeps_secret 2 'no option' shimctl get "--handle=$handle"
}

check handle_is_read_however_it_was_saved
check address_is_read_however_it_was_saved
check address_and_file_may_share_a_pipe
check file_may_be_named_from_home
check handle_can_be_captured_while_share_runs
check bad_files_are_refused
check secrets_are_never_echoed
tap_end
