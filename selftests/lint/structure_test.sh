#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The checks of the library's structure: call cycles and layers.

# shellcheck source=selftests/common/tap.sh
. selftests/common/tap.sh

lint=$PWD/tools/lint

# object NAME [CALLEE...]: builds NAME.o, whose function NAME calls the others
object() {
	local callee calls=''

	for callee in "${@:2}"; do
		calls+="void $callee(void); $callee();"
	done
	cc -xc -c -o "$1.o" - <<<"void $1(void) { $calls }"
}

# refused COMMAND...: prints the output of a check that must fail
refused() {
	local status=0

	"$@" || status=$?
	expect_equal 1 "$status"
}

cycles_of_three_files_pass() {
	cd "$(mktemp -d)"
	object a b
	object b c
	object c a d
	object d e
	object e d elsewhere
	"$lint/cycles" ./*.o
}

a_cycle_of_four_files_is_listed_once() {
	cd "$(mktemp -d)"
	object above a
	object a b
	object b c below
	object c d
	object d a
	object below
	said=$(refused "$lint/cycles" {above,a,b,c,d,below}.o)
	expect_equal 'a call cycle spans 4 files; the limit is 3:
  a.o uses b
  b.o uses c
  c.o uses d
  d.o uses a' "$said"
}

cycles_that_share_a_file_count_as_one() {
	cd "$(mktemp -d)"
	object a b c d
	object b a
	object c a
	object d a
	said=$(refused "$lint/cycles" ./*.o)
	expect_match 'spans 4 files' "$said"
}

a_table_of_pointers_does_not_hide_a_cycle() {
	cd "$(mktemp -d)"
	object a b
	object b c
	cc -xc -c -o c.o - <<<'extern void (*table)(void); void c(void) { table(); }'
	cc -xc -c -o table.o - <<<'void a(void); void (*table)(void) = a;'
	said=$(refused "$lint/cycles" ./*.o)
	expect_match 'c.o uses table' "$said"
}

a_missing_object_fails() {
	refused "$lint/cycles" "$TMPDIR/missing.o"
}

# may_include FILE HEADER: checks a tree in which lib/FILE includes lib/HEADER
may_include() {
	cd "$(mktemp -d)"
	mkdir -p "$(dirname "lib/$1")" "$(dirname "lib/$2")"
	touch "lib/$2"
	echo "#include \"$2\"" >"lib/$1"
	"$lint/layers" "lib/$1"
}

may_not_include() {
	said=$(refused may_include "$@")
	expect_match "may not include lib/$2" "$said"
}

tap_case cycles_of_three_files_pass
tap_case a_cycle_of_four_files_is_listed_once
tap_case cycles_that_share_a_file_count_as_one
tap_case a_table_of_pointers_does_not_hide_a_cycle
tap_case a_missing_object_fails
tap_case may_include context.c endpoint/a.h
tap_case may_include share/a.c share/export/a.h
tap_case may_include share/route/a.c share/import/a.h
tap_case may_not_include share/import/a.c proto/a.h
tap_case may_not_include share/export/a.c share/import/a.h
tap_case may_not_include share/route/a.c share/export/a.h
tap_end
