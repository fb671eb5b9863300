#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# "make demo" in a fresh copy of the sources.

# shellcheck source=selftests/shimctl/lib.sh
. selftests/shimctl/lib.sh

readonly TOP=$PWD

demo_needs_no_root_or_set_up() {
	local user=()

	cp -R "$TOP"/{Makefile,mk,adapters,lib,tools,uapi} .
	chmod -R a+rwX .
	((EUID != 0)) || user=(setpriv --reuid=65534 --regid=65534 --clear-groups)

	# Without optimisation it builds in a fraction of the time.
	run 0 "${user[@]}" env -i PATH=/usr/bin:/bin HOME=/nonexistent SHIM_PATH=tcp \
		SHIM_ROUTE=pigeon make -j2 CFLAGS=-O0 demo
	expect_equal '' "$err"
	expect_match 'shared 32 MiB by route (module|pidfd|socket): no copy, verified' "$out"
	expect_match 'by path shm: [0-9.]+ us one way, verified' "$out"
	expect_match 'by path shm, in one copy: [0-9.]+ GB/s, verified' "$out"

	SHIM_ROUTE=socket run 0 build/demo/demo
	expect_match 'by route socket' "$out"
	SHIM_ROUTE=pigeon run 1 build/demo/demo
	expect_match SHIM_ROUTE "$err"
}

check demo_needs_no_root_or_set_up
tap_end
