#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A file of 1 GiB crosses unchanged.

# shellcheck source=selftests/shimctl/lib.sh
. selftests/shimctl/lib.sh

# The block's odd length makes every chunk of the file differ from the others.
readonly LARGE=$TMPDIR/large
random_file "$LARGE.block" $((8 * MIB + 1))
for _ in {1..128}; do cat "$LARGE.block"; done >"$LARGE"
truncate -s 1G "$LARGE"

gibibyte_crosses_by_route() {
	[[ $1 != pidfd ]] || need_ptrace_rights
	SHIM_ROUTE=$1 crosses_by_get "$LARGE"
	expect_match "got 1073741824 bytes in .*/s\) by route $1" "$err"
}

# Each side gets a quarter of the address space that the file would need.
gibibyte_crosses_by_shm_in_bounded_memory() {
	ulimit -v $((256 * 1024))
	crosses_by_send "$LARGE" host host
	expect_match 'sent 1073741824 bytes in .*/s\) by path shm, protocol direct' "$err"
}

check gibibyte_crosses_by_route pidfd
check gibibyte_crosses_by_route socket
check gibibyte_crosses_by_shm_in_bounded_memory
rm -f "$LARGE" "$LARGE.block"
tap_end
