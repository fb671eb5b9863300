# SPDX-License-Identifier: GPL-2.0
#
# Turns one program's TAP into lines of "pass", "fail" or "skip", a tab and a
# description. Variables: program, its exit status, its time limit, and the
# number of sanitizer reports that it left.

function verdict(kind, text) {
	gsub(/[[:cntrl:]]/, "?", text)
	printf "%s\t%s: %s\n", kind, program, text
	count[kind]++
}

function skip(text, reason) {
	if (reason ~ /[^ ]/ && reason != "unknown")
		verdict("skip", text " (" reason ")")
	else
		verdict("fail", text " was skipped without a reason")
}

BEGIN { planned = -1 }

/^1\.\.[0-9]+( |$)/ {
	planned = substr($1, 4) + 0
	if (!planned && match($0, /# *SKIP */))
		skip("every test", substr($0, RSTART + RLENGTH))
}

/^(not )?ok( |$)/ {
	seen++
	name = $0
	sub(/^(not )?ok *[0-9]* *(- )?/, "", name)
	if ($1 == "not")
		verdict("fail", name)
	else if (match(name, / *# *(SKIP|XFAIL) */))
		skip(substr(name, 1, RSTART - 1), substr(name, RSTART + RLENGTH))
	else
		verdict("pass", name)
}

/^Bail out!/ { verdict("fail", $0) }

/: runtime error: |(ERROR|WARNING): [A-Za-z]*Sanitizer/ { reports++ }

END {
	# 4 is kselftest's status for a program that was skipped.
	explained = !status || count["fail"] || (status == 4 && count["skip"])

	if (reports)
		verdict("fail", "a sanitizer reported an error")
	else if (status == 124)
		verdict("fail", "did not end within " limit " s")
	else if (status > 128)
		verdict("fail", "was killed by signal " status - 128)
	else if (!explained)
		verdict("fail", "exited with status " status)
	else if (planned < 0)
		verdict("fail", "printed no plan")
	else if (planned != seen)
		verdict("fail", "planned " planned " tests but reported " seen + 0)
	else if (!seen && !count["skip"] && !count["fail"])
		verdict("fail", "ran no test")
}
