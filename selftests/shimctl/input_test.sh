#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What share and send can read, and that it arrives unchanged.

# shellcheck source=selftests/shimctl/lib.sh
. selftests/shimctl/lib.sh

readonly SIZES=(0 1 4095 4096 4097 65537 $((MIB - 1)) "$MIB" $((MIB + 1)) $((9 * MIB + 3)))

every_size_crosses_by_route() {
	local size

	export SHIM_ROUTE=$1
	[[ $1 != pidfd ]] || need_ptrace_rights
	for size in "${SIZES[@]}"; do
		random_file file "$size"
		crosses_by_get file
		expect_match "^shimctl: got $size bytes?.* by route $1, from host memory$" "$err"
	done
}

every_size_crosses_by_shm() {
	local size

	for size in "${SIZES[@]}"; do
		random_file file "$size"
		crosses_by_send file host host
		expect_match "^shimctl: sent $size bytes?.* by path shm, protocol [a-z]+$" "$err"
	done
	expect_match 'protocol direct$' "$err"
}

passed_over_path_is_explained() {
	random_file file $((3 * MIB))
	SHIM_PATH=tcp crosses_by_send file host host
	expect_match 'by path tcp, protocol [a-z]+; shm: .*SHIM_PATH' "$err"
}

# is_read_as FILE NAME: share and send, given NAME, deliver what FILE holds. Each
# gets FILE through a pipe on standard input.
is_read_as() {
	serve share shimctl share "$2" < <(cat "$1")
	run 0 shimctl get @share.out -o got
	stop share TERM 0
	serve recv shimctl recv -o received
	run 0 shimctl send @recv.out "$2" < <(cat "$1")
	finish recv 0
	cmp got <(cat "$1")
	cmp got received
}

pipes_are_read_to_their_end() {
	local size

	for size in 0 4096 4097 $((5 * MIB + 1)); do
		random_file file $size
		is_read_as file -
	done
	is_read_as file /dev/stdin
	is_read_as file /dev/fd/0
}

files_that_misstate_their_size_are_read() {
	is_read_as /proc/version /proc/version
	is_read_as /sys/devices/system/cpu/possible /sys/devices/system/cpu/possible
}

has_open() {
	[[ $(readlink /proc/"${pid[$1]}"/fd/* || true) == *"$2"* ]]
}

# send examines the file before it allocates, and reads it once accepted.
file_may_change_size() {
	random_file file $((2 * MIB))
	serve recv shimctl recv -o received
	pause recv
	spawn send shimctl send @recv.out file </dev/null
	await has_open send /memfd:
	truncate -s "$1" file
	kill -CONT "${pid[recv]}"
	finish send 0
	expect_match 'warning: file changed size' "$err"
	cmp file received
}

unreadable_input_is_refused() {
	serve recv shimctl recv -o received
	mkdir folder
	refuses 1 'folder is a directory; name one file' shimctl share folder
	refuses 1 'folder is a directory; name one file' shimctl send @recv.out folder
	refuses 1 'cannot open missing: No such file.*; check the path' shimctl share missing
	refuses 1 'cannot read standard input' sh -c 'shimctl share - <&-'

	# None of that has used up the receiver.
	run 0 shimctl send @recv.out /dev/null
	finish recv 0
}

file_larger_than_memory_is_refused() {
	truncate -s 8T file
	refuses 1 'needs a buffer of 8.0 TiB, but .* is available' shimctl share file
}

check every_size_crosses_by_route pidfd
check every_size_crosses_by_route socket
check every_size_crosses_by_shm
check passed_over_path_is_explained
check pipes_are_read_to_their_end
check files_that_misstate_their_size_are_read
check file_may_change_size 1000
check file_may_change_size 7000000
check unreadable_input_is_refused
check file_larger_than_memory_is_refused
tap_end
