# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash

# verdicts SCRIPT [SECONDS]: what the runner makes of a test, as one line
verdicts() {
	local execute=$PWD/selftests/runner/execute

	mkdir -p "$TMPDIR/area"
	echo "$1" >"$TMPDIR/area/name.sh"
	(cd "$TMPDIR" && "$execute" "${2:-100}" "$TMPDIR/area/name.sh" >/dev/null)
	sed 's|\tarea/name.sh:||' "$TMPDIR/area-name.sh.results" | paste -sd ';'
}
