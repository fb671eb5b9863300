#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The library builds for arm64 without a warning, and is whole there.

# shellcheck source=selftests/common/tap.sh
. selftests/common/tap.sh

readonly library=$BUILD_DIR/selftests/arm64/libshim.so.1

exported() {
	readelf -W --dyn-syms "$1" | awk '$4 == "FUNC" && $7 != "UND" { print $8 }' | sort
}

it_is_for_arm64() {
	expect_match 'Machine: +AArch64' "$(readelf -h "$library")"
}

it_exports_what_the_native_one_does() {
	expect_match shim_context_open "$(exported "$library")"
	diff <(exported "$BUILD_DIR/lib/libshim.so.1") <(exported "$library")
}

tap_case it_is_for_arm64
tap_case it_exports_what_the_native_one_does
tap_end
