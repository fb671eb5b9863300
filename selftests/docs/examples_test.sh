#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# The examples compile as users would compile them, and do what the docs say.

# shellcheck source=selftests/common/tap.sh
. selftests/common/tap.sh

# Builds the C on standard input against the public headers alone, and runs it.
build_and_run() {
	"${CC:-cc}" -std=gnu11 -Wall -Wextra -Werror -Ilib/include -x c - \
		-L"$BUILD_DIR/lib" -lshim -o "$TMPDIR/example"
	LD_LIBRARY_PATH=$BUILD_DIR/lib "$TMPDIR/example"
}

the_readme_example_shares_a_buffer() {
	# shellcheck disable=SC2016 # the backquotes are Markdown's
	expect_equal 'written by another process' \
		"$(sed -n '/^```c$/,/^```$/{/^```/!p}' README.md | build_and_run)"
}

the_outside_owner_matches_and_resumes() {
	expect_equal $'tag 2: matched\ntag 1: queued' \
		"$(build_and_run <docs/examples/owner.c)"
}

the_library_links_only_libc() {
	expect_equal libc.so.6 "$(readelf -d "$BUILD_DIR/lib/libshim.so.1" |
		sed -n '/NEEDED/{/ld-linux/!s/.*\[\(.*\)\]/\1/p}')"
}

tap_case the_readme_example_shares_a_buffer
tap_case the_outside_owner_matches_and_resumes
tap_case the_library_links_only_libc
tap_end
