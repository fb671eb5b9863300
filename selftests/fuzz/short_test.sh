#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs each fuzz target briefly from fixed seeds. A target also fails if it
# misses one of its goals, as it would if a format had changed under it.

# shellcheck source=selftests/common/tap.sh
. selftests/common/tap.sh

readonly fuzzer=$BUILD_DIR/selftests/fuzz/fuzzer seeds=$TMPDIR/seeds

make_seeds() {
	mkdir "$seeds"
	python3 - "$seeds" <<'END'
import random, sys
random.seed(1)
for n in range(800):
    with open(f"{sys.argv[1]}/{n}", "wb") as seed:
        seed.write(random.randbytes(200))
END
}

survives() {
	local folder=$TMPDIR/$1 status=0

	mkdir "$folder"
	"$fuzzer" "--target=$1" -seed=1 -runs=1200 -max_len=512 -len_control=0 -timeout=120 \
		-print_funcs=0 -verbosity=0 "-artifact_prefix=$folder/" "$folder" "$seeds" \
		&>"$folder.log" || status=$?
	((status != 77)) || skip "$(sed -n 's/^SKIP //p' "$folder.log")"
	cat "$folder.log"
	expect_equal 0 $status
	grep -q '^goal: ' "$folder.log"
	expect_equal '' "$(sed -n 's/^goal: 0 //p' "$folder.log")"
}

make_seeds
targets=$("$fuzzer" 2>/dev/null)
for target in ${targets:?}; do
	tap_case survives "$target"
done
tap_end
