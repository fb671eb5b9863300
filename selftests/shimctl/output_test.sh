#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Where get and recv write, and what they leave behind.

# shellcheck source=selftests/shimctl/lib.sh
. selftests/shimctl/lib.sh

share_file() {
	random_file file $((2 * MIB))
	serve share shimctl share file
}

new_file_follows_the_umask() {
	share_file
	umask 027
	run 0 shimctl get @share.out -o new
	expect_equal 640 "$(stat -c %a new)"
}

existing_file_keeps_its_mode_and_owner() {
	local before

	share_file
	mkdir to
	random_file to/file $((3 * MIB))
	chmod 750 to/file
	((EUID != 0)) || chown 123:456 to/file
	before=$(stat -c '%a %u %g' to/file)
	run 0 shimctl get @share.out -o to/file
	cmp file to/file
	expect_equal "$before" "$(stat -c '%a %u %g' to/file)"
	expect_equal file "$(ls -A to)"
}

file_may_replace_itself() {
	random_file file $((9 * MIB))
	cp file copy
	serve recv shimctl recv -o file
	run 0 shimctl send @recv.out file
	cmp copy file
}

symlinks_are_followed() {
	share_file
	make_old_output
	mkdir links
	ln -s ../to/file links/second
	ln -s links/second first
	ln -s "$PWD/to/new" dangling
	run 0 shimctl get @share.out -o first
	run 0 shimctl get @share.out -o dangling
	[[ -L first && -L links/second && -L dangling ]]
	cmp file to/file
	cmp file to/new
}

longest_name_is_replaced() {
	local name

	share_file
	name=$(printf %0255d 0)
	echo old >"$name"
	run 0 shimctl get @share.out -o "$name"
	cmp file "$name"
}

streams_are_written_directly() {
	share_file
	shimctl get @share.out -o - | cmp file -
	shimctl get @share.out -o /dev/stdout | cmp file -
	run 0 shimctl get @share.out -o /dev/null
	[[ -c /dev/null ]]

	echo first >log
	shimctl get @share.out -o /dev/stdout >>log
	cat - file <<<first | cmp log -
	shimctl get @share.out -o /dev/fd/4 4>>log
	cat - file file <<<first | cmp log -
	shimctl get @share.out -o /dev/fd/4 4<>log
	cmp file log

	mkfifo fifo
	spawn get shimctl get @share.out -o fifo
	fifo_carries fifo file
	finish get 0
}

recv_announces_before_its_fifo_has_a_reader() {
	random_file file $((2 * MIB))
	mkfifo fifo
	serve recv shimctl recv -o fifo
	spawn send shimctl send @recv.out file
	fifo_carries fifo file
	finish send 0
	[[ -p fifo ]]
}

recv_keeps_its_address_out_of_the_data() {
	random_file file $((2 * MIB))
	spawn recv shimctl recv -o -
	await test -s recv.err
	run 0 shimctl send @recv.err file
	finish recv 0
	cmp file recv.out
}

recv_checks_its_output_first() {
	drop_root
	mkdir -m 555 closed
	echo old >read-only
	chmod 444 read-only
	ln -s loop loop
	refuses 1 'folder of missing/file: No such file' shimctl recv -o missing/file
	refuses 1 'closed is a directory' shimctl recv -o closed
	refuses 1 'cannot write loop: Too many levels' shimctl recv -o loop
	refuses 1 'File name too long' shimctl recv -o "$(printf %0256d 0)"
	refuses 1 'folder of closed/file: Permission denied' "${unprivileged[@]}" recv -o closed/file
	refuses 1 'cannot write read-only: Permission denied' "${unprivileged[@]}" recv -o read-only
	refuses 1 'standard output: it is not open' sh -c 'shimctl recv -o - >&-'
}

failed_get_changes_nothing() {
	share_file
	make_old_output
	refuses 1 'cannot write to/file: File too large; raise the limit' \
		prlimit --fsize=$MIB shimctl get @share.out -o to/file
	expect_old_output
	stop share TERM 0
	refuses 1 'cannot get the buffer' shimctl get @share.out -o to/file
	refuses 1 'cannot get the buffer' shimctl get @share.out -o to/new
	expect_old_output
}

write_errors_fail_get() {
	share_file
	refuses 1 '/dev/full: No space left on device; free some' shimctl get @share.out -o /dev/full
	refuses 1 'standard output: Broken pipe' bash -o pipefail -c 'shimctl get @share.out -o - | true'
}

has_opened_output() {
	[[ $(readlink /proc/"${pid[get]}"/fd/* || true) == *"$PWD/to/"* ]]
}

interrupted_get_changes_nothing() {
	export SHIM_ROUTE=socket
	share_file
	make_old_output
	pause share
	spawn get shimctl get @share.out -o to/file --timeout 600
	await has_opened_output
	stop get "$1" "$2"
	expect_old_output
}

interrupted_recv_changes_nothing() {
	make_old_output
	begin_transfer --timeout 600
	stop recv "$1" "$2"
	expect_old_output
}

check new_file_follows_the_umask
check existing_file_keeps_its_mode_and_owner
check file_may_replace_itself
check symlinks_are_followed
check longest_name_is_replaced
check streams_are_written_directly
check recv_announces_before_its_fifo_has_a_reader
check recv_keeps_its_address_out_of_the_data
check recv_checks_its_output_first
check failed_get_changes_nothing
check write_errors_fail_get
check interrupted_get_changes_nothing INT 130
check interrupted_get_changes_nothing KILL 137
check interrupted_recv_changes_nothing TERM 143
check interrupted_recv_changes_nothing KILL 137
tap_end
