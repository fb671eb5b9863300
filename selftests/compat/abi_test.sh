#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# The headers and the libraries give what was saved, and nothing else.

# shellcheck source=selftests/common/tap.sh
. selftests/common/tap.sh

export LC_ALL=C
saved=selftests/compat/saved
library=$BUILD_DIR/lib/libshim.so.1
public=(lib/include/shim/*.h)
strict=(-pedantic-errors -Wall -Wextra -Wshadow -Wundef -Werror -fsyntax-only -Ilib/include)
renew='if that only adds to the interface, run "make abi-baseline"; see docs/compatibility.md'

declared_functions() {
	sed -nE 's/^[a-z][^(]*\b(shim_[a-z0-9_]+)\(.*/\1/p' "${public[@]}" | sort
}

needs_64_bits() {
	[[ $(getconf LONG_BIT) == 64 ]] || skip 'the layouts were saved with 64-bit pointers'
}

# assert_layout NAME HEADER [FLAG...]
assert_layout() {
	sed 's/.*/_Static_assert(&, "this is frozen");/' "$saved/$1.txt" |
		"${CC:-cc}" -include stddef.h -Ilib/include -include "$2" "${@:3}" \
			-Wpadded -Werror -fsyntax-only -x c -
}

each_header_compiles_alone_as_c11() {
	"${CC:-cc}" -std=c11 "${strict[@]}" -Wstrict-prototypes -x c "${public[@]}" uapi/hmem_shim.h
}

# -Wshadow refuses a function that has a struct's name.
each_header_compiles_alone_as_cxx() {
	"${CXX:-c++}" -std="$1" "${strict[@]}" -x c++ "${public[@]}" uapi/hmem_shim.h
}

shim_h_includes_every_header() {
	expect_equal "$(printf '%s\n' "${public[@]}")" \
		"$("${CC:-cc}" -MM -Ilib/include lib/include/shim/shim.h |
			grep -o 'lib/include/[^ ]*' | sort -u)"
}

the_shared_library_versions_each_declared_function() {
	diff <(declared_functions) <(sed -n 's/^\t\(shim_.*\);$/\1/p' lib/libshim.map | sort)
	diff <(declared_functions) <(nm -D --defined-only "$library" |
		awk '$2 != "A" { print sub(/@@LIBSHIM_[0-9.]+$/, "", $3) ? $3 : "bare " $3 }' | sort)
}

the_static_library_defines_nothing_else() {
	diff <(declared_functions) <(nm -g --defined-only "$BUILD_DIR/lib/libshim.a" |
		awk 'NF == 3 { print $3 }' | sort)
}

a_cxx_program_links_statically_beside_names_like_ours() {
	"${CXX:-c++}" -Ilib/include -x c++ - -x none "$BUILD_DIR/lib/libshim.a" -pthread -ldl \
		-o "$TMPDIR/program" <<-'END'
			#include <shim/shim.h>
			extern "C" int random_fill() { __builtin_trap(); }
			int main()
			{
				shim_context *ctx;
				shim_export *exp;
				shim_import *imp;
				return shim_context_open(nullptr, &ctx) ||
					shim_export_mem(ctx, nullptr, 0, nullptr, &exp) ||
					shim_import_open(ctx, shim_export_handle(exp), nullptr, &imp);
			}
		END
	"$TMPDIR/program"
}

the_public_layout_is_frozen() {
	needs_64_bits
	assert_layout libshim shim/shim.h
	selftests/compat/describe layout "${public[@]}" | diff "$saved/libshim.txt" - || fail "$renew"
}

the_ioctl_layout_is_frozen() {
	assert_layout uapi uapi/hmem_shim.h
	selftests/compat/describe layout uapi/hmem_shim.h | diff "$saved/uapi.txt" - || fail "$renew"
}

the_ioctl_layout_is_the_same_for_32_bit_callers() {
	[[ $(uname -m) == x86_64 ]] || skip 'needs a compiler for x86'
	assert_layout uapi uapi/hmem_shim.h -m32 -ffreestanding \
		-idirafter "/usr/include/$("${CC:-cc}" -print-multiarch)"
}

describe_library() {
	[[ $(uname -m) == x86_64 ]] || skip 'the baseline was saved on x86-64'
	[[ -s $TMPDIR/now.abi ]] || selftests/compat/describe calls >"$TMPDIR/now.abi"
}

abidiff_finds_no_change() {
	describe_library
	abidiff "$saved/libshim.abi" "$TMPDIR/now.abi" || fail "$renew"
}

# The built library has the same functions, at the same versions.
abidiff_finds_no_symbol_changed() {
	describe_library
	strip -g "$library" -o "$TMPDIR/libshim.so.1"
	abidiff "$saved/libshim.abi" "$TMPDIR/libshim.so.1" || fail "$renew"
}

abidiff_would_find_a_moved_field() {
	local report

	describe_library
	sed "/<class-decl name='shim_completion'/,/<\/class-decl>/s/bits='64'>/bits='72'>/" \
		"$saved/libshim.abi" >"$TMPDIR/other.abi"
	report=$(abidiff "$TMPDIR/other.abi" "$TMPDIR/now.abi") && fail 'it found nothing'
	expect_match 'op. offset changed from 72 to 64' "$report"
}

the_baseline_has_only_public_structs_and_no_absolute_path() {
	local name

	! grep "path='/" "$saved/libshim.abi" || fail 'that is a path of one machine'
	sed -n "s/.*<class-decl name='\([^']*\)' size-in-bits.*/\1/p" "$saved/libshim.abi" |
		sort -u | while read -r name; do
		[[ $name == iovec ]] || grep -q "^struct $name {" "${public[@]}" ||
			fail "struct $name is private"
	done
}

tap_case each_header_compiles_alone_as_c11
tap_case each_header_compiles_alone_as_cxx c++11
tap_case each_header_compiles_alone_as_cxx c++20
tap_case shim_h_includes_every_header
tap_case the_shared_library_versions_each_declared_function
tap_case the_static_library_defines_nothing_else
tap_case a_cxx_program_links_statically_beside_names_like_ours
tap_case the_public_layout_is_frozen
tap_case the_ioctl_layout_is_frozen
tap_case the_ioctl_layout_is_the_same_for_32_bit_callers
tap_case abidiff_finds_no_change
tap_case abidiff_finds_no_symbol_changed
tap_case abidiff_would_find_a_moved_field
tap_case the_baseline_has_only_public_structs_and_no_absolute_path
tap_end
