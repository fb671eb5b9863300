# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Following the links of Markdown pages.

# shellcheck disable=SC2016 # the backquotes are Markdown's
readonly FENCE='^ *```'

# prose PAGE: without its blocks of code
prose() {
	sed "/$FENCE/,/$FENCE/d" "$1"
}

# anchors PAGE: its headings, as Git hosts turn them into anchors
anchors() {
	prose "$1" | sed -nE '/^#+ /{s/^#+ //; s/[^[:alnum:]_ -]//g; s/ /-/g; s/.*/\L&/p}'
}

# broken_links PAGE...
broken_links() {
	local page link file

	for page; do
		while read -r link; do
			file=$(dirname "$page")/${link%%#*}
			[[ $link != '#'* ]] || file=$page
			if [[ ! -e $file ]] ||
				{ [[ $link == *'#'* ]] && ! grep -qxF -- "${link#*#}" <(anchors "$file"); }; then
				echo "$page: $link"
			fi
		done < <(prose "$page" | grep -oP '\]\(\K(?!\w+://)[^) ]+')
	done
}
