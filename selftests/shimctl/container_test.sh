#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each side in PID, IPC, user, network and mount namespaces of its own.

# shellcheck source=selftests/shimctl/lib.sh
. selftests/shimctl/lib.sh

readonly APART=(unshare --map-root-user --pid --ipc --net --mount --kill-child --mount-proc)

need_namespaces() {
	"${APART[@]}" true || skip 'this user may not create namespaces'
	random_file file $((2 * MIB + 1))
}

shared_folder_is_enough() {
	need_namespaces
	export SHIM_ROUTE=pidfd,socket SHIM_RUNTIME_DIR=$PWD

	serve share "${APART[@]}" shimctl share file
	run 0 "${APART[@]}" shimctl get @share.out -o got
	expect_match 'by route socket' "$err"
	cmp file got

	serve recv "${APART[@]}" shimctl recv -o received
	run 0 "${APART[@]}" shimctl send @recv.out file
	expect_match 'by path shm, protocol direct' "$err"
	cmp file received
}

without_a_folder_the_error_names_it() {
	need_namespaces
	export SHIM_ROUTE=pidfd,socket

	serve share "${APART[@]}" shimctl share file
	refuses 1 SHIM_RUNTIME_DIR "${APART[@]}" shimctl get @share.out -o got
	serve recv "${APART[@]}" shimctl recv -o received
	refuses 1 SHIM_RUNTIME_DIR "${APART[@]}" shimctl send @recv.out file
}

module_needs_no_folder() {
	need_namespaces
	serve share "${APART[@]}" shimctl share file
	run 0 "${APART[@]}" shimctl get @share.out -o got
	expect_match 'by route module' "$err"
	cmp file got
}

has_temporary_file() {
	compgen -G 'to/.shimctl-*'
}

# Without /proc there is no O_TMPFILE to be had, as on some file systems. Nor can
# the loader find the library by itself.
named_temporary_file_is_removed() {
	# shellcheck disable=SC2016
	local get=(unshare --map-root-user --mount sh -c
		'mount -t tmpfs none /proc && LD_LIBRARY_PATH=$BUILD_DIR/lib exec shimctl get "$@"' sh)

	need_namespaces
	export SHIM_ROUTE=socket
	make_old_output
	serve share shimctl share file
	pause share
	spawn get "${get[@]}" @share.out -o to/file --timeout 600
	await has_temporary_file
	stop get TERM 143
	refuses 1 'cannot get the buffer' "${get[@]}" @share.out -o to/file
	expect_old_output

	kill -CONT "${pid[share]}"
	run 0 "${get[@]}" @share.out -o to/file
	cmp file to/file
	expect_equal file "$(ls -A to)"
}

available_memory_is_read_as_the_library_does() {
	# shellcheck disable=SC2016 # for the inner shell
	local short=("${APART[@]}" sh -c 'mount --bind meminfo /proc/meminfo && exec "$@"' -)

	need_namespaces
	sed 's/^MemAvailable:.*/MemAvailable:       1024 kB/' /proc/meminfo >meminfo
	refuses 1 'but 1.0 MiB of memory is available' "${short[@]}" shimctl share file
	refuses 1 "has $MIB bytes of memory available" "${short[@]}" shimctl recv -o new --memory dmabuf
}

check shared_folder_is_enough
check without_a_folder_the_error_names_it
if [[ ${HMEM_SHIM_KO-} ]]; then
	check module_needs_no_folder
else
	check named_temporary_file_is_removed
fi
check available_memory_is_read_as_the_library_does
tap_end
