#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The package installs as the README says, and then needs nothing else.

. selftests/common/tap.sh

newest=$(tools/fetch-python) && oldest=$(tools/fetch-python oldest) || exit
export PIP_ROOT_USER_ACTION=ignore PIP_NO_CACHE_DIR=1
unset MAKEFLAGS

# install PYTHON_FOLDER SOURCE: into a bare environment, whose Python becomes "python"
install() {
	local venv

	venv=$(mktemp -d)
	"$1/bin/python" -m venv --without-pip "$venv"
	python=$venv/bin/python
	# No index can be reached, so the build borrows its tools.
	PYTHONPATH=$(echo "$1"/lib/python3.??/site-packages) \
		"$python" -m pip install -q --no-index --no-build-isolation "$2"
}

expect_it_works_alone() {
	"$python" -I selftests/python/alone.py
	"$python" -E selftests/python/scenarios.py the_sender_exits_first spawn
	expect_equal '' "$(readelf -d "${python%/*}"/../lib/*/*/hmem_shim/*.so |
		grep NEEDED | grep -vE 'lib(c|dl|pthread)\.so|ld-linux')"
}

from_the_folder() {
	O=$(realpath --relative-to=. "$BUILD_DIR") install "$newest" .
	expect_it_works_alone
	ls "${python%/*}"/../lib/python3.??/site-packages/hmem_shim/{_core.abi3.so,_core.pyi,py.typed}
}

from_git_on_the_oldest_python_without_vendor_headers() {
	local git=(git -c user.name=test -c user.email=test@localhost --git-dir="$TMPDIR/source")

	git init -q --bare "$TMPDIR/source"
	"${git[@]}" --work-tree=. add .gitignore LICENSES Makefile README.md adapters lib mk \
		pyproject.toml setup.py tools uapi
	"${git[@]}" --work-tree=. commit -qm source
	# Unoptimised, to save time.
	WITHOUT='cuda ze rocr drm verbs' CFLAGS=-O0 install "$oldest" "git+file://$TMPDIR/source"
	expect_it_works_alone
	expect_match 'built' "$("$python" -c 'import hmem_shim; hmem_shim.empty(1, device="cuda")' 2>&1)"
}

tap_case from_the_folder
tap_case from_git_on_the_oldest_python_without_vendor_headers
tap_end
