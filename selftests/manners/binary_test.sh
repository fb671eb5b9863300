#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What no run can show: that no line of the libraries could misbehave.

# shellcheck source=selftests/common/tap.sh
. selftests/common/tap.sh

export LC_ALL=C

# symbols defined|undefined LIBRARY
symbols() {
	nm -D "--$1-only" "$BUILD_DIR/lib/$2" | awk '$(NF - 1) != "A" { print $NF }'
}

calls_nothing_that_takes_over_the_process() {
	local banned=(
		sigaction signal sigaltstack raise kill alarm setitimer timer_create
		abort exit _exit __assert_fail err errx atexit on_exit
		printf __printf_chk puts putchar perror stdout stderr syslog
		setrlimit setrlimit64 setenv putenv unsetenv setlocale umask chdir
		mallopt '__[a-z]*_hook' mprotect mlockall fork system popen
		rand srand random srandom strtok
	) imports

	imports=$(symbols undefined "$1" | sed 's/@.*//')
	grep -qx malloc <<<"$imports"
	expect_equal '' "$(grep -Ex "$(IFS='|' && echo "${banned[*]}")" <<<"$imports")"
}

# hooks FILE: the sizes of its lists of constructors and destructors, and its resolvers
hooks() {
	readelf -dW "$1" | awk '/_ARRAYSZ/ { print $2, $3 }'
	readelf -rW "$1" | grep -c IRELATIV || true
}

does_no_more_at_load_time_than_an_empty_library() {
	"${CC:-cc}" -shared -o "$TMPDIR/empty.so" -x c /dev/null
	expect_equal "$(hooks "$TMPDIR/empty.so")" "$(hooks "$BUILD_DIR/lib/$1")"
}

# Its threads and fork handlers would outlive its code.
is_never_unloaded() {
	expect_match NODELETE "$(readelf -dW "$BUILD_DIR/lib/$1")"
}

# So it replaces neither malloc nor mmap.
libshim_defines_only_its_own_versioned_names() {
	local names

	names=$(symbols defined libshim.so.1)
	expect_match 'shim_context_open@@LIBSHIM_1\.0' "$names"
	expect_equal '' "$(grep -Ev '^shim_[a-z0-9_]+@@?LIBSHIM_[0-9.]+$' <<<"$names")"
}

provider_defines_only_its_entry_point() {
	expect_equal fi_prov_ini "$(symbols defined libshim-fi.so | sed 's/@.*//')"
}

# Prints each public struct that has a body, and its first member.
bodies() {
	"${CC:-cc}" -E -P -Ilib/include lib/include/shim/shim.h |
		awk '/^struct shim_[a-z_]* \{/ { name = $2; getline; print name, $1, $2 }'
}

objects_are_opaque() {
	local structs

	structs=$(bodies)
	expect_match shim_handle "$structs"
	expect_equal '' "$(grep -E '^shim_(context|export|import|endpoint|region|claim|copy|drm) ' <<<"$structs")"
}

options_and_reports_start_with_their_size() {
	local structs

	structs=$(bodies | grep -E '^shim_([a-z_]*_(opts|info|args|ops)|msg|support|event|holder) ')
	expect_match shim_context_opts "$structs"
	expect_equal '' "$(grep -v ' uint32_t struct_size;$' <<<"$structs")"
}

for library in libshim.so.1 libshim-fi.so; do
	tap_case calls_nothing_that_takes_over_the_process $library
	tap_case does_no_more_at_load_time_than_an_empty_library $library
	tap_case is_never_unloaded $library
done
tap_case libshim_defines_only_its_own_versioned_names
tap_case provider_defines_only_its_entry_point
tap_case objects_are_opaque
tap_case options_and_reports_start_with_their_size
tap_end
