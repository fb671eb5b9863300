#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What each command does when the other side ends, stops or misbehaves.

# shellcheck source=selftests/shimctl/lib.sh
. selftests/shimctl/lib.sh

share_ends_cleanly_on() {
	echo text >file
	mkdir sockets
	export SHIM_RUNTIME_DIR=$PWD/sockets
	serve share env --default-signal=HUP shimctl share file
	[[ $(ls -A sockets) ]]
	stop share "$1" 0
	expect_equal '' "$(ls -A sockets)"
	refuses 1 'cannot get the buffer: .*export' shimctl get @share.out -o got
}

interrupted_recv_removes_its_socket() {
	mkdir sockets
	SHIM_RUNTIME_DIR=$PWD/sockets serve recv shimctl recv -o file
	[[ $(ls -A sockets) ]]
	stop recv INT 130
	expect_equal '' "$(ls -A sockets)"
}

share_respects_nohup() {
	echo text >file
	serve share nohup shimctl share file
	kill -HUP "${pid[share]}"
	expect_equal text "$(shimctl get @share.out -o -)"
	stop share TERM 0
}

get_outlives_the_exporter() {
	random_file file $((2 * MIB))
	serve share shimctl share file
	hold get shimctl get @share.out
	stop share KILL 137
	cmp file - <&3
	finish get 0
}

forced_route_is_never_swapped() {
	echo text >file
	SHIM_ROUTE=socket serve share shimctl share file
	SHIM_ROUTE=pidfd refuses 1 'pidfd|SHIM_ROUTE' shimctl get @share.out -o got
	pause share
	refuses 1 'socket.*stopped' shimctl get @share.out -o got
}

guarantees_need_the_module() {
	echo text >file
	SHIM_ROUTE=socket refuses 1 module shimctl share file --enforce
	SHIM_ROUTE=socket refuses 1 module shimctl share file --once
}

# In these, the deadline is too far off to be what ends the survivor.
dead_sender_ends_recv() {
	make_old_output
	begin_transfer --timeout 600
	stop send KILL 137
	finish recv 1
	expect_match 'lost the sender after 11 B: .+; start both sides again' "$err"
	expect_old_output
}

dead_receiver_ends_send_that_waits_for_input() {
	make_old_output
	begin_transfer --timeout 600
	stop recv KILL 137
	finish send 1
	expect_match 'lost the receiver after 11 B' "$err"
}

# Leaves both sides stuck on a FIFO, which descriptor 3 reads.
begin_stalled_transfer() {
	random_file file $((12 * MIB))
	mkfifo fifo
	serve recv shimctl recv -o fifo "$@"
	spawn send shimctl send @recv.out file "$@"
	open_fifo fifo
}

death_ends_a_stalled_transfer() {
	begin_stalled_transfer --timeout 600
	stop "$1" KILL 137
	finish "$2" 1
	expect_match 'lost the (sender|receiver)' "$err"
}

slow_pipes_outlast_the_deadline() {
	mkfifo source fifo
	exec 3<>source
	serve recv shimctl recv -o fifo --timeout 2
	spawn send shimctl send @recv.out - --timeout 2 <source
	sleep 3
	echo text >&3
	exec 3>&-
	fifo_carries fifo <(echo text)
	finish send 0
	finish recv 0
}

absent_receiver_is_reported() {
	serve recv shimctl recv -o file
	stop recv KILL 137
	refuses 1 'cannot reach the receiver: .' shimctl send @recv.out /dev/null --timeout 600
}

stopped_receiver_meets_the_deadline() {
	serve recv shimctl recv -o file
	pause recv
	refuses 1 'receiver has not answered for 1 s; .*--timeout' \
		shimctl send @recv.out /dev/null --timeout 1

	# The sender that gave up has not used up the receiver.
	kill -CONT "${pid[recv]}"
	run 0 shimctl send @recv.out - <<<text
	expect_equal text "$(<file)"
}

stop_in_mid_file_meets_the_deadline() {
	make_old_output
	begin_transfer --timeout 2
	pause "$1"
	finish "$2" 1
	expect_match 'has not answered for 2 s' "$err"
	kill -CONT "${pid[$1]}"
	finish "$1" 1
	expect_old_output
}

send_fails_unless_the_file_is_in_place() {
	make_old_output
	begin_transfer
	rm to/file
	mkdir to/file
	exec 3>&-
	finish send 1
	expect_match 'the receiver failed: cannot put to/file in place: Is a directory' "$err"
	finish recv 1
	expect_equal file "$(ls -A to)"
}

write_error_reaches_the_sender() {
	serve recv shimctl recv -o /dev/full
	refuses 1 'the receiver failed: .*No space left' shimctl send @recv.out /dev/zero
	finish recv 1
}

read_error_reaches_the_receiver() {
	make_old_output
	serve recv shimctl recv -o to/file
	refuses 1 'cannot read standard input' sh -c 'shimctl send @recv.out - <&-'
	finish recv 1
	expect_match 'the sender failed: cannot read standard input' "$err"
	expect_old_output
}

second_sender_is_refused() {
	make_old_output
	begin_transfer
	refuses 1 "refused: it is taking another sender's file" shimctl send @recv.out - <<<other
	echo 'second half' >&3
	exec 3>&-
	finish send 0
	finish recv 0
	expect_equal $'first half\nsecond half' "$(<to/file)"
}

stranger() {
	"$BUILD_DIR/selftests/shimctl/stranger" "$1" "$(<recv.out)"
}

strangers_do_not_use_up_the_receiver() {
	serve recv shimctl recv -o file
	stranger junk
	expect_match 'speaks version 1' "$(stranger newer)"
	run 0 shimctl send @recv.out - <<<text
	finish recv 0
	expect_match 'not from shimctl send.*speaks version 2 of the protocol, not 1' "$err"
	expect_equal text "$(<file)"
}

bad_chunk_fails_recv() {
	make_old_output
	serve recv shimctl recv -o to/file
	expect_match "$2" "$(stranger "$1")"
	finish recv 1
	expect_old_output
}

check share_ends_cleanly_on INT
check share_ends_cleanly_on TERM
check share_ends_cleanly_on HUP
check share_respects_nohup
check interrupted_recv_removes_its_socket
check get_outlives_the_exporter
check forced_route_is_never_swapped
check guarantees_need_the_module
check dead_sender_ends_recv
check dead_receiver_ends_send_that_waits_for_input
check death_ends_a_stalled_transfer send recv
check death_ends_a_stalled_transfer recv send
check slow_pipes_outlast_the_deadline
check absent_receiver_is_reported
check stopped_receiver_meets_the_deadline
check stop_in_mid_file_meets_the_deadline recv send
check stop_in_mid_file_meets_the_deadline send recv
check send_fails_unless_the_file_is_in_place
check write_error_reaches_the_sender
check read_error_reaches_the_receiver
check second_sender_is_refused
check strangers_do_not_use_up_the_receiver
check bad_chunk_fails_recv gap 'left a gap'
check bad_chunk_fails_recv oversized 'too long'
tap_end
