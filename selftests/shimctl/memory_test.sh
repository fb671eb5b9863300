#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# --memory for the kinds of GPU, on the fake drivers.

# shellcheck source=selftests/shimctl/lib.sh
. selftests/shimctl/lib.sh

# shellcheck source=selftests/fake/env.sh
. selftests/fake/env.sh

readonly GPUS=(cuda ze rocr)

need_built() {
	local kind

	run 0 shimctl info
	for kind; do
		[[ ! $out =~ $kind\ +no\ +not\ built ]] || skip "$kind is not built"
	done
}

device_buffer_is_shared() {
	need_built "$1"
	expect_match "$1 +yes" "$out"
	: >empty
	random_file file $((3 * MIB + 1))
	crosses_by_get empty --memory "$1"
	crosses_by_get file --memory "$1"
	expect_match "got 3145729 bytes.* from $1 memory$" "$err"

	# A pipe makes the buffer grow, by copies within the device.
	serve share shimctl share - --memory "$1" --device 1 < <(cat file)
	shimctl get @share.out -o - | cmp file -
}

file_crosses_to_every_kind_from() {
	local to

	need_built "${GPUS[@]}"
	random_file file $((5 * MIB + 1))
	for to in host "${GPUS[@]}"; do
		crosses_by_send file "$1" "$to"
	done
}

missing_device_is_explained() {
	need_built "$1"
	echo text >file
	refuses 1 "cannot allocate .* of $1 memory: .*device" shimctl share file --memory "$1" --device 99

	serve share shimctl share file --memory "$1"
	export FAKE_GPU_DEVICES=0
	run 0 shimctl info
	expect_match "$1 +no +no device" "$out"
	refuses 1 'no device.*; .' shimctl recv -o new --memory "$1"
	refuses 1 'cannot get the buffer: .*device' shimctl get @share.out -o new
}

failed_copy_changes_nothing() {
	need_built "$1"
	random_file file $((3 * MIB))
	make_old_output
	FAKE_GPU_FAIL_COPY=2 refuses 1 'cannot copy into the buffer' shimctl share file --memory "$1"
	serve share shimctl share file --memory "$1"
	FAKE_GPU_FAIL_COPY=2 refuses 1 'cannot read the buffer' shimctl get @share.out -o to/file
	FAKE_GPU_FAIL_COPY=2 serve recv shimctl recv -o to/file --memory "$1"
	refuses 1 'the receiver failed' shimctl send @recv.out file
	finish recv 1
	expect_old_output
}

for gpu in "${GPUS[@]}"; do
	check device_buffer_is_shared "$gpu"
	check missing_device_is_explained "$gpu"
	check failed_copy_changes_nothing "$gpu"
done
for from in host "${GPUS[@]}"; do
	check file_crosses_to_every_kind_from "$from"
done
tap_end
