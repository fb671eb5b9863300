#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# What the pages link to, quote or name still exists.

# shellcheck source=selftests/common/tap.sh
. selftests/common/tap.sh
# shellcheck source=selftests/common/links.sh
. selftests/common/links.sh

# shellcheck disable=SC2016 # the backquotes are Markdown's
readonly QUOTE='`[^`]+`'
shopt -s extglob
pages=(README.md docs/*.md docs/*/*.md)

# c_strings FOLDER...: one to a line, joined as the compiler joins them
c_strings() {
	local literal='"(?:[^"\\\n]|\\.)*"'

	grep -rhzoP --include='*.[ch]' "$literal(?:[\s\w]*$literal)*" "$@" | tr '\n\0' ' \n' |
		sed -E 's/"[[:space:][:alnum:]_]*"(.)/\1/g'
}

# quotes PAGE: from the first cell of each row that starts with one
quotes() {
	grep -oP "^\| \K${QUOTE}[^|]*" "$1" | grep -oE "$QUOTE" | sed 's/^.//; s/.$//'
}

# missing_messages PAGE FOLDER...: a quote has "..." for what varies
missing_messages() {
	local quote

	c_strings "${@:2}" >"$TMPDIR/strings"
	while read -r quote; do
		grep -qP "\\Q${quote//?( )...?( )/\\E.*\\Q}\\E" "$TMPDIR/strings" || echo "$quote"
	done < <(quotes "$1")
}

links_between_pages_resolve() {
	expect_equal '' "$(broken_links "${pages[@]}")"
}

the_readme_lists_every_page() {
	local page

	for page in docs/*.md; do
		grep -qF "]($page) |" README.md || fail "the README's table lacks $page"
	done
}

a_broken_link_is_noticed() {
	printf '# A, b\n[good](#a-b) [file](gone.md) [heading](page.md#c)\n' >"$TMPDIR/page.md"
	expect_equal "$TMPDIR/page.md: gone.md"$'\n'"$TMPDIR/page.md: page.md#c" \
		"$(broken_links "$TMPDIR/page.md")"
}

quoted_messages_are_in_the_source() {
	expect_match 'the handle is stale' "$(quotes docs/troubleshooting.md)"
	expect_equal '' "$(missing_messages docs/troubleshooting.md adapters lib tools/shimctl)"
}

a_message_that_has_gone_is_noticed() {
	cat >"$TMPDIR/page.md" <<-'END'
		| `it speaks ABI ..., and (we)`, `it sings ABI ...` | one is there, and one is not |
		| `and (we) ... it speaks` | in the wrong order |
		| `only a comment` | in no string |
	END
	printf 'fail("it speaks ABI %%" PRIu32 ", and "\n"(we)"); /* only a comment */\n' >"$TMPDIR/a.c"
	expect_equal $'it sings ABI ...\nand (we) ... it speaks\nonly a comment' \
		"$(missing_messages "$TMPDIR/page.md" "$TMPDIR")"
}

functions_and_constants_that_pages_name_exist() {
	grep -hoP '\b(shim_\w+(?=\(\))|SHIM_\w*[A-Z]\b)' README.md docs/*.md | sort -u >"$TMPDIR/named"
	grep -qx shim_import_open "$TMPDIR/named"
	expect_equal '' "$(grep -rhoE '\w+' adapters lib tools uapi selftests --exclude-dir=docs | sort -u |
		comm -13 - "$TMPDIR/named")"
}

tap_case links_between_pages_resolve
tap_case the_readme_lists_every_page
tap_case a_broken_link_is_noticed
tap_case quoted_messages_are_in_the_source
tap_case a_message_that_has_gone_is_noticed
tap_case functions_and_constants_that_pages_name_exist
tap_end
