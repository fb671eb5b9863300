#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Puts the same questions to the machine's CUDA driver and to the fake, and prints
# where they differ. A difference fails nothing, as the fake is meant to be harsher.

# shellcheck source=selftests/common/tap.sh
. selftests/common/tap.sh

probe=$BUILD_DIR/selftests/hmem/probe

the_fake_answers_every_question() {
	[[ -x $probe ]] || skip "the CUDA back end is not built"
	# shellcheck source=selftests/fake/env.sh
	. selftests/fake/env.sh
	"$probe" | tee "$TMPDIR/fake"
}

the_driver_answers_every_question() {
	"$BUILD_DIR/selftests/hmem/kinds" | grep '^cuda: libcuda' >/dev/null ||
		skip "there is no CUDA device"
	"$probe" | tee "$TMPDIR/real"
}

tap_case the_fake_answers_every_question
tap_case the_driver_answers_every_question
if [[ -s $TMPDIR/real ]]; then
	awk -F': ' 'NR == FNR { fake[$1] = $2; next }
		fake[$1] != $2 { print "# differs: " $1 ": driver " $2 ", fake " fake[$1]; n++ }
		END { print "# " n + 0 " of " FNR " answers differ" }' "$TMPDIR/fake" "$TMPDIR/real"
fi
tap_end
