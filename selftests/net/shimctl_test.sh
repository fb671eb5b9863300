#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# shimctl send and recv over tcp.

# shellcheck source=selftests/shimctl/lib.sh
. selftests/shimctl/lib.sh

PATH=$PATH:/usr/sbin:/sbin

# Sets "here" and "there" to commands that enter two hosts, whose interface
# "wire" has the address $1 followed by 1 and 2.
make_hosts() {
	local user=() enter=(nsenter --net) length=24 host

	if ! unshare --net true 2>/dev/null; then
		user=(--user --map-root-user)
		enter+=(--user --preserve-credentials)
		unshare "${user[@]}" --net true 2>/dev/null ||
			skip 'needs root or unprivileged user namespaces'
	fi
	serve here unshare "${user[@]}" --net sh -c 'echo up; exec sleep infinity'
	here=("${enter[@]}" --target "${pid[here]}")
	serve there "${here[@]}" unshare --net sh -c 'echo up; exec sleep infinity'
	there=("${enter[@]}" --target "${pid[there]}")

	"${here[@]}" ip link add wire type veth peer name wire netns "${pid[there]}"
	[[ $1 != *:* ]] || length='64 nodad'
	for host in here:1 there:2; do
		"${enter[@]}" --target "${pid[${host%:*}]}" ip -batch - <<-EOT
			link set lo up
			link set wire addrgenmode none
			address add $1${host#*:}/$length dev wire
			link set wire up
		EOT
	done
}

names_the_path_and_why() {
	random_file file $((16 * MIB))
	crosses_by_send file host host
	expect_match 'path shm' "$err"

	SHIM_PATH=tcp crosses_by_send file host host
	expect_match '16777216 bytes.*path tcp.*shm: SHIM_PATH leaves it out' "$err"
}

a_required_path_is_not_swapped() {
	echo text >file
	serve recv env SHIM_PATH=tcp shimctl recv -o received
	refuses 1 'shm: the peer does not listen on it' \
		env SHIM_PATH=shm shimctl send @recv.out file

	run 0 shimctl send @recv.out file
	expect_match 'path tcp.*shm: the peer does not listen on it' "$err"
	finish recv 0
}

crosses_between_hosts() {
	make_hosts "$1"
	random_file file $((5 * MIB + 1))
	serve recv "${there[@]}" env SHIM_TCP_IFACE=wire shimctl recv -o "$PWD/received"
	run 0 "${here[@]}" shimctl send "@$PWD/recv.out" "$PWD/file"
	expect_match 'path tcp' "$err"
	finish recv 0
	cmp file received
}

a_receiver_on_loopback_is_explained() {
	make_hosts 192.0.2.
	echo text >file
	serve recv "${there[@]}" shimctl recv -o "$PWD/received"
	refuses 1 'loopback.*set SHIM_TCP_IFACE' \
		"${here[@]}" shimctl send "@$PWD/recv.out" "$PWD/file"
}

a_wrong_interface_is_explained() {
	export SHIM_TCP_IFACE=no-such
	refuses 1 'no-such.*one of lo \(127\.0\.0\.1\)' shimctl recv -o received
	run 0 shimctl info
	expect_match 'no-such' "$out"
}

info_shows_the_choice_and_why() {
	make_hosts 192.0.2.
	"${here[@]}" ip address add 169.254.7.7/16 dev wire
	run 0 "${here[@]}" shimctl info
	expect_match 'chosen +lo 127.0.0.1: SHIM_TCP_IFACE is not set' "$out"
	export SHIM_TCP_IFACE='ib*,w*'
	run 0 "${here[@]}" shimctl info
	expect_match 'chosen +wire 192.0.2.1: a route to its subnet.*entry 2' "$out"
	run 0 "${here[@]}" shimctl info --json
	jq -e '.network | .chosen.address == "192.0.2.1" and
		(.candidates[1].reason | test("link-local"))' <<<"$out"
}

# The one chunk takes twice the timeout.
a_slow_link_meets_no_deadline() {
	make_hosts 192.0.2.
	"${here[@]}" tc qdisc add dev wire root tbf rate 4mbit burst 8k limit 2m ||
		skip 'needs tc and its tbf'
	random_file file "$MIB"
	serve recv "${there[@]}" env SHIM_TCP_IFACE=wire shimctl recv --timeout 1 -o "$PWD/received"
	run 0 "${here[@]}" shimctl send --timeout 1 "@$PWD/recv.out" "$PWD/file"
	finish recv 0
	cmp file received
}

check names_the_path_and_why
check a_required_path_is_not_swapped
check crosses_between_hosts 192.0.2.
check crosses_between_hosts 2001:db8::
check a_receiver_on_loopback_is_explained
check a_wrong_interface_is_explained
check info_shows_the_choice_and_why
check a_slow_link_meets_no_deadline
tap_end
