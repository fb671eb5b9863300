# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Shared by the tests that make a guest's kernel misbehave.

# fault_fails_run KERNEL FAULT MESSAGE [RUN_OPTION]
# The command in the guest succeeds; only the kernel's MESSAGE can fail the run.
fault_fails_run() {
	local top=$PWD kdir status=0

	kdir=$(tools/vm/fetch "$1")/build
	if [[ ! -d $TMPDIR/faulty-$1 ]]; then
		cp -r selftests/vm/faulty "$TMPDIR/faulty-$1"
		env -i PATH="$PATH" make -s -C "$kdir" M="$TMPDIR/faulty-$1" \
			CONFIG_DEBUG_INFO_BTF_MODULES= modules
	fi
	cd "$TMPDIR/faulty-$1" || return
	"$top/tools/vm/run" --kernel "$1" "${4:---no-module}" -- \
		sh -c "insmod faulty.ko fault=$2; true" 2>stderr || status=$?
	expect_equal 125 $status
	expect_match "the $1 kernel complained: .*$3" "$(tail -n 1 stderr)"
}
