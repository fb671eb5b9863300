#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Progress shows on long transfers at a terminal, and nowhere else.

# shellcheck source=selftests/shimctl/lib.sh
. selftests/shimctl/lib.sh

export TERM=xterm SHELL=/bin/sh

# at_terminal COMMAND: what it shows goes to "terminal.out"
at_terminal() {
	spawn terminal script -qefc "$1" /dev/null </dev/null
}

shows() {
	[[ $(<terminal.out) =~ $1 ]]
}

get_shows_progress_and_erases_it() {
	random_file file $((2 * MIB))
	serve share shimctl share file
	mkfifo fifo
	at_terminal 'shimctl get @share.out -o fifo'
	open_fifo fifo
	await shows $'\rgot [0-9.]+ [KM]iB of 2.0 MiB \([0-9]+%\), [0-9.]+ [KM]?i?B/s'
	cmp file - <&3
	finish terminal 0
	shows $'\r\e\\[Kshimctl: got 2097152 bytes'
}

send_shows_progress() {
	mkfifo source
	exec 3<>source
	serve recv shimctl recv -o file
	at_terminal 'shimctl send @recv.out source'
	echo text >&3
	await shows $'\rsent 5 B, '
	exec 3>&-
	finish terminal 0

	# The same transfer was as long for recv, which has no terminal.
	finish recv 0
	expect_match $'^shimctl: received 5 bytes[^\r\e\n]*$' "$err"
}

recv_shows_progress() {
	random_file file $((2 * MIB))
	mkfifo fifo
	at_terminal 'shimctl recv -o fifo >address'
	await test -s address
	spawn send shimctl send @address file
	await shows $'\rreceived 0 B of 2.0 MiB \(0%\)'
	fifo_carries fifo file
	finish terminal 0
}

share_shows_progress_and_what_it_serves() {
	mkfifo source
	exec 3<>source
	at_terminal 'shimctl share source'
	echo text >&3
	await shows $'\rloaded 5 B, '
	exec 3>&-
	await shows $'\e\\[Kshim-handle-.*sharing 5 B of host memory, read-only, .* kill ([0-9]+)\r'
	kill "${BASH_REMATCH[1]}"
	finish terminal 0
}

check get_shows_progress_and_erases_it
check send_shows_progress
check recv_shows_progress
check share_shows_progress_and_what_it_serves
tap_end
