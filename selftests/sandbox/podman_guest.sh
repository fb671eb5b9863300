#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The settings in docs/containers.md, under Podman. "make test-containers" runs
# this in a guest, which has the module and cgroups that it may change.

# shellcheck source=selftests/shimctl/lib.sh
. selftests/shimctl/lib.sh
need_guest

readonly PAGE=$PWD/docs/containers.md IMAGE=localhost/program:1
readonly ROLES=$PWD/selftests/sandbox/podman_roles.sh

# The page's first block assigns these.
folder='' node=''

first_block() {
	awk 'inside && /^```/ { exit } inside; $0 == "```sh" { inside = 1 }' "$PAGE"
}

podman() {
	command podman --storage-driver vfs --cgroup-manager cgroupfs --events-backend none "$@"
}

make_image() {
	local root library

	root=$(mktemp -d)
	chmod 755 "$root"
	cp -a "$public"/{bin,lib} "$root"
	cp /run/bin/busybox "$ROLES" "$root/bin"
	ln -s busybox "$root/bin/sh"
	for library in $(ldd "$public/bin/shimctl" | grep -Eo '\s/(usr/)?lib\S+'); do
		cp --parents -L "$library" "$root"
	done
	random_file "$root/file" $((MIB + 1))
	tar -C "$root" -c . |
		podman import -q --change 'ENTRYPOINT ["/bin/sh", "/bin/podman_roles.sh"]' - $IMAGE
}

# An emulated guest takes long to start a container.
await_file() {
	local deadline=$((SECONDS + 600))

	until [[ -s /run/shim/$1 ]]; do
		((SECONDS < deadline)) || fail "no container wrote $1"
		sleep 0.2
	done
}

# visit RECEIVER OPTION...: leaves in $out what another user's container says
visit() {
	await_file handle
	await_file "address$1"
	run 0 podman run --rm --user 1002 --cap-drop all --network "${network:-none}" "${@:2}" \
		-e HANDLE="$(</run/shim/handle)" -e ADDRESS="$(</run/shim/address"$1")" $IMAGE visitor
}

# shellcheck disable=SC2086
folder_and_node_give_module_and_shm() {
	visit 1 $folder $node
	expect_match 'by route module.*same bytes.*by path shm, protocol direct' "$out"
}

# shellcheck disable=SC2086
folder_alone_gives_socket_and_shm() {
	visit 2 $folder
	expect_match 'by route socket.*same bytes.*by path shm, protocol direct' "$out"
}

one_network_needs_no_folder() {
	network=container:owner visit 3
	expect_match 'by route socket.*same bytes.*by path shm' "$out"
}

with_neither_the_errors_name_the_remedies() {
	visit 4
	expect_match 'cannot get.*--device /dev/hmem_shim.*SHIM_RUNTIME_DIR.*shm: .*SHIM_RUNTIME_DIR.*SHIM_TCP_IFACE' "$out"
}

cd "$(mktemp -d)" || exit
mount -t tmpfs none /var/lib
mount -t tmpfs none /var/tmp
eval "$(first_block)"
make_image >/dev/null
# shellcheck disable=SC2086
podman run -d --name owner --user 1001 --cap-drop all --network none $folder $node $IMAGE owner >/dev/null

tap_case folder_and_node_give_module_and_shm
tap_case folder_alone_gives_socket_and_shm
tap_case one_network_needs_no_folder
tap_case with_neither_the_errors_name_the_remedies
tap_end
