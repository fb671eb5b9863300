#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Yama's scope 3 lasts until a reboot, so this boots guests of its own.

. selftests/common/tap.sh

siblings_share_under_every_yama_scope() {
	local output

	output=$(tools/vm/run --kernel "$1" -- env HMEM_SHIM_LOCK_YAMA=1 sh -c \
		"'$BUILD_DIR/selftests/share/permissions_test' -t share_under_yama &&
		 cat /proc/sys/kernel/yama/ptrace_scope" 2>&1) || fail "$output"
	expect_match $'pass:1 fail:0 .*\n3$' "$output"
}

for kernel in ${KERNELS:-6.1 6.12}; do
	tap_case siblings_share_under_every_yama_scope "$kernel"
done
tap_end
