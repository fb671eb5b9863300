# SPDX-License-Identifier: MIT
# shellcheck shell=bash
#
# The download cache, shared by every checkout of one user. An entry is a
# folder that appears under its final name only once it is complete.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/hmem-shim

say() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
	say "$@"
	exit 1
}

# cache_entry NAME FUNCTION [ARG...]
# Unless $cache/NAME exists, calls FUNCTION in an empty folder that then takes
# that name. Concurrent callers wait for the first.
cache_entry() {
	local entry=$cache/$1
	shift

	[[ -d $entry ]] && return
	mkdir -p "$cache"
	(
		flock 9
		[[ -d $entry ]] && exit
		rm -rf "$entry.part"
		mkdir "$entry.part"
		cd "$entry.part" || exit
		"$@" >&2 9>&-
		mv "$entry.part" "$entry"
	) 9>"$entry.lock"
}

# conda_entry NAME PACKAGE...
# Prints the folder of an environment with these packages from conda-forge, after
# installing it unless it is there. Conda writes the folder's name into its
# programs, so it cannot be renamed into place, nor copied along with the cache.
conda_entry() {
	local prefix=$cache-peers/$1 installer
	shift

	mkdir -p "${prefix%/*}"
	(
		flock 9
		[[ $(cat "$prefix/wanted" 2>/dev/null) != "$*" ]] || exit 0
		installer=$(command -v micromamba || command -v conda) ||
			die "these come from conda-forge: $*." \
				"Put micromamba or conda on the PATH, and run this again." \
				"Debian has neither; see https://conda-forge.org/download/"
		say "installing $* into $prefix"
		rm -rf "$prefix"
		"$installer" create -q -y -p "$prefix" --override-channels -c conda-forge \
			"$@" >&2 9>&- || die "cannot install from conda-forge: check the network"
		echo "$*" >"$prefix/wanted"
	) 9>"$prefix.lock" || exit
	echo "$prefix"
}

apt_options=(-qq -o APT::Sandbox::User="$(id -un)")

# debian_source RELEASE SECTION
# Prints a line of a sources.list for the machine's own Debian mirror. An empty
# RELEASE is the machine's.
debian_source() {
	apt-get indextargets --format "deb \$(REPO_URI) ${1:-\$(RELEASE)} $2 \$(RELEASE)" \
		'Label: Debian' 'Component: main' 'Identifier: Packages' |
		awk '$5 !~ /-/ && !seen++ { print $1, $2, $3, $4 } END { exit !seen }' ||
		die "apt knows no Debian archive: run 'apt-get update' as root"
}

# use_private_apt SOURCE...
# Points apt_options at these lines of a sources.list, with lists in ./apt that
# the caller removes. The machine's sources and packages stay as they are.
use_private_apt() {
	mkdir -p apt/lists/partial
	printf '%s\n' "$@" >apt/sources.list
	apt_options+=(-o Dir::Cache="$PWD/apt" -o Dir::State::Lists="$PWD/apt/lists"
		-o Dir::Etc::SourceList="$PWD/apt/sources.list" -o Dir::Etc::SourceParts=-)
	apt-get "${apt_options[@]}" --error-on=any update ||
		die "cannot read the package lists of \"$*\": check the network"
}

# unpack_debs PACKAGE...
# Unpacks Debian packages into the current folder, without installing them.
unpack_debs() {
	local deb

	say "downloading $* into $cache"
	apt-get "${apt_options[@]}" download "$@" ||
		die "cannot download $*: run 'apt-get update' as root, and check the network"
	for deb in ./*.deb; do
		dpkg -x "$deb" .
		rm "$deb"
	done
}
