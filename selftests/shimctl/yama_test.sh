#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Yama cannot go back from scope 3, so each of these boots a guest of its own.

. selftests/common/tap.sh

stopped_exporter_is_read_under_yama_3() {
	local output

	output=$(tools/vm/run --kernel "$1" -- bash selftests/shimctl/yama_guest.sh) ||
		fail "$output"
	expect_match $'\nok 1 [a-z_]+\n1..1$' "$output"
}

for kernel in ${KERNELS:-6.1 6.12}; do
	tap_case stopped_exporter_is_read_under_yama_3 "$kernel"
done
tap_end
