#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The messaging suite on the verbs path, as one numbered list of cases.

[[ ${1-} == inside ]] || exec selftests/verbs/with-soft-roce bash "$0" inside

status=0
for program in "$BUILD_DIR"/selftests/verbs/msg_*_test; do
	"$program" || status=1
done >"$TMPDIR/output"

awk '/^1\.\./ { planned += substr($1, 4); next }
	/^TAP version/ { next }
	/^(not )?ok / { sub(/[0-9]+/, ++count) }
	{ print }
	END { print "1.." planned }' "$TMPDIR/output"
exit $status
