#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A job on two hosts with two links stripes if a setting chooses both.

. selftests/provider/programs.sh

# Prints the MiB that came by each link.
# shellcheck disable=SC2016
readonly JOB='
	unshare -n sleep 200 & far=$!
	trap "kill $far" EXIT
	while [[ /proc/$far/ns/net -ef /proc/self/ns/net ]]; do sleep 0.01; done
	there() { nsenter -n -t $far "$@"; }
	ip link set lo up
	there ip link set lo up
	for i in 0 1; do
		ip link add rail$i type veth peer name rail$i netns $far
		ip address add 10.4.$i.1/24 dev rail$i
		there ip address add 10.4.$i.2/24 dev rail$i
		for on in env there; do
			$on tc qdisc add dev rail$i root tbf rate 500mbit burst 128k latency 20ms
			$on ip link set rail$i up
		done
	done
	for on in env there; do
		until (($($on ip link show | grep -c "state UP") == 2)); do sleep 0.05; done
	done
	fi_pingpong -e rdm -c -I 4 -S 4194304 >&2 & server=$!
	until ss -Hltn "sport = :47592" | grep -q .; do kill -0 $server; sleep 0.05; done
	there fi_pingpong -e rdm -c -I 4 -S 4194304 10.4.0.1 >&2
	wait $server
	awk "/rail/ { print int(\$2 / 2 ^ 20) }" /proc/net/dev'

links_used() {
	env -u SHIM_TCP_IFACE SHIM_PATH=tcp "$@" unshare -n bash -ec "$JOB" | grep -cvx '[01]'
}

a_setting_that_chooses_two_links_gets_both() {
	[[ ${OWN_NETWORK-} ]] || skip "network namespaces are not allowed here"
	expect_equal 2 "$(links_used SHIM_TCP_IFACE=^lo)"
	expect_equal 2 "$(links_used 'FI_SHIM_TCP_IFACE=rail*')"
	expect_equal 1 "$(links_used)"
}

tap_case a_setting_that_chooses_two_links_gets_both
tap_end
