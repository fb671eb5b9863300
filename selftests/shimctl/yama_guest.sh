#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The part of yama_test.sh that runs in the guest.

# shellcheck source=selftests/shimctl/lib.sh
. selftests/shimctl/lib.sh

need_guest

count_dmabufs() {
	awk '$1 == "Total" && $3 == "objects," { print $2 }' /sys/kernel/debug/dma_buf/bufinfo
}

dmabufs_are() {
	[[ $(count_dmabufs) == "$1" ]]
}

dmabuf_is_read_and_freed() {
	local start

	echo 3 >/proc/sys/kernel/yama/ptrace_scope
	start=$(count_dmabufs)
	random_file file $((2 * MIB + 1))
	serve share shimctl share file --memory dmabuf
	dmabufs_are $((start + 1))
	pause share

	SHIM_ROUTE=pidfd refuses 1 'pidfd.*(Yama|ptrace)' shimctl get @share.out -o got
	run 0 shimctl get @share.out -o got
	expect_match 'by route module, from dmabuf memory' "$err"
	cmp file got

	hold get shimctl get @share.out
	stop share KILL 137
	dmabufs_are $((start + 1))
	run 1 rmmod hmem_shim
	stop get KILL 137
	await dmabufs_are "$start"

	rmmod hmem_shim
	run 0 shimctl info
	expect_match $'module +no +[^\n]*not loaded' "$out"
	expect_match modprobe "$out"
}

check dmabuf_is_read_and_freed
tap_end
