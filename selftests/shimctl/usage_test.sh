#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The command line, help, info, and what shimctl prints.

# shellcheck source=selftests/shimctl/lib.sh
. selftests/shimctl/lib.sh

readonly LIBRARY_SETTINGS=$PWD/lib/base/settings.c

help_names_every_command() {
	local command list

	run 0 shimctl --help
	list=$out
	for command in info share get recv send ls bench; do
		expect_match $'\n'"  $command " "$list"
		run 0 shimctl help $command
		expect_match "^Usage: shimctl $command " "$out"
		expect_equal "$out" "$(shimctl $command --help)"
		expect_equal '' "$(awk 'length > 80' <<<"$list"$'\n'"$out")"
	done
}

help_names_the_settings_of_the_library() {
	run 0 shimctl --help
	expect_equal "$(grep -oP '\{ "\KSHIM_\w+' "$LIBRARY_SETTINGS" | sort)" \
		"$(grep -oP '^  \KSHIM_\w+' .out | sort)"
}

version_is_printed() {
	run 0 shimctl --version
	expect_match '^shimctl [0-9.]+ \(libshim [0-9.]+\)$' "$out"
}

wrong_usage_gives_status_2() {
	refuses 2 '^Usage: shimctl COMMAND' shimctl
	refuses 2 'no command "frob"' shimctl frob
	refuses 2 'no command "frob"' shimctl help frob
	refuses 2 'no option "--frob"' shimctl --frob
	refuses 2 'info has no option --frob' shimctl info --frob
	refuses 2 'info has no option -o' shimctl info -o file
	refuses 2 'share has no option --json' shimctl share file --json
	refuses 2 '--json takes no value' shimctl ls --json=yes
	refuses 2 'unexpected operand "b"' shimctl share a b
	refuses 2 'FILE is missing' shimctl send address
	refuses 2 'HANDLE is missing' shimctl get -o file
	refuses 2 '-o FILE is missing' shimctl recv
	refuses 2 '--output needs a value' shimctl recv -o
	refuses 2 'output file is empty' shimctl recv -o ''
	refuses 2 '--output is given twice' shimctl recv -o a -o b
	refuses 2 '"gpu" is not one of host, dmabuf, cuda, ze, rocr' shimctl share a --memory gpu
	refuses 2 'not from 0 to 1023' shimctl share a --device -1
	refuses 2 'not a time' shimctl recv -o a --timeout 5x
	refuses 2 'not a time' shimctl recv -o a --timeout nan
	refuses 2 'bench has no option --fast' shimctl bench --fast
	refuses 2 '--sweep takes no value' shimctl bench --sweep=1
	refuses 2 '"100" is not from 1 to 99' shimctl bench --rounds 100
	refuses 2 '--rounds is given twice' shimctl bench --rounds 1 --rounds 2
}

options_go_before_or_after_operands() {
	echo text >./-file
	serve share shimctl share --memory=HOST -- -file
	run 0 shimctl get -o before @share.out
	POSIXLY_CORRECT=1 run 0 shimctl get @share.out --output after
	expect_equal $'text\ntext' "$(cat before after)"
}

file_names_are_escaped() {
	refuses 1 . shimctl share $'a\e[2J\n\xff\xc2\x9b\xe2\x80\xaeé'
	expect_match '^shimctl: cannot open a\\x1b\[2J\\x0a\\xff\\xc2\\x9b\\xe2\\x80\\xaeé: No such' "$err"
}

# The library quotes a bad value in its message, and shimctl a missing file.
text_is_escaped_as_the_library_does() {
	local bytes quoted

	# Both sides of each limit: controls, marks, overlong and cut-off forms.
	for bytes in '\x1f\x20\x7e\x7f\x80\xbf\xff' '\xc1\xbf\xc2\x80\xc2\x9f\xc2\xa0\xdf\xbf' \
		'\xe2\x80\xa7\xe2\x80\xa8\xe2\x80\xae\xe2\x80\xaf' \
		'\xe2\x81\xa5\xe2\x81\xa6\xe2\x81\xa9\xe2\x81\xaa' \
		'\xe0\x9f\xbf\xe0\xa0\x80\xed\x9f\xbf\xed\xa0\x80\xed\xbf\xbf\xee\x80\x80' \
		'\xf0\x8f\xbf\xbf\xf0\x90\x80\x80\xf4\x8f\xbf\xbf\xf4\x90\x80\x80\xf5\x80\x80\x80' \
		'\xc3z\xe2\x82z\xf0\x9f\x98'; do
		SHIM_LOG="<$(printf %b "$bytes")>" refuses 1 'is not one of' shimctl info
		quoted=$(grep -o '<.*>' .err)
		refuses 1 'cannot open' shimctl share "<$(printf %b "$bytes")>"
		expect_equal "$quoted" "$(grep -o '<.*>' .err)"
	done
}

lost_output_is_noticed() {
	local command

	echo text >file
	for command in --help --version info 'info --json' 'share file' 'recv -o new'; do
		refuses 1 'standard output: No space left' sh -c "shimctl $command >/dev/full"
		refuses 1 'standard output: Bad file' sh -c "shimctl $command >&-"
	done
	[[ ! -e new ]]
}

info_covers_everything() {
	local name

	run 0 shimctl info
	expect_equal '' "$err"
	for name in module pidfd socket shm tcp verbs host dmabuf cuda ze rocr; do
		expect_match $'\n'"  $name +(yes|no) +[^ ]" "$out"
	done
	run 0 shimctl info --json
	jq -e '.routes.socket.available and .paths.shm.available and .memory.host.available' .out
	expect_equal 11 "$(jq '[.routes[], .paths[], .memory[]] | length' .out)"
}

info_explains_all_that_does_not_work() {
	export SHIM_ROUTE=socket SHIM_PATH=verbs

	run 0 shimctl info
	expect_match $'SHIM_ROUTE=socket\n' "$out"
	expect_match $'pidfd +no +[^\n]*SHIM_ROUTE[^\n]*\n +lost: [^\n]+\n +remedy: ' "$out"
	run 0 shimctl info --json
	jq -e '.paths.shm | .available == false and (.detail | test("SHIM_PATH"))' .out

	# There is no remedy for what this library does not have (EOPNOTSUPP).
	expect_equal '' "$(jq -c '.routes[], .paths[], .memory[] | select(.available | not) |
		select(.errno == 0 or .detail == "" or .lost == "" or
			(.remedy == "" and .errno != 95))' .out)"
}

the_debug_log_follows_a_buffer_and_holds_no_handle() {
	local number

	echo text >file
	export SHIM_ROUTE=socket SHIM_LOG=debug
	serve share shimctl share file
	run 0 shimctl get @share.out -o -
	expect_match 'debug: settings: routes socket; paths shm, tcp, verbs; interface not set' "$err"
	expect_match 'debug: opened a context of libshim .*debug: closing a context' "$err"
	expect_match 'debug: allocated [0-9]+ bytes of host memory' "$(<share.err)"
	expect_match 'debug: export (0x[0-9a-f]+): 5 bytes of host memory, read-only; routes socket' "$(<share.err)"
	number=${BASH_REMATCH[1]}
	expect_match "debug: importing export $number of process ${pid[share]} by the socket route: 5 bytes" "$err"
	expect_equal '' "$(grep -h libshim .err share.err | grep shim-)"

	SHIM_LOG=info run 0 shimctl get @share.out -o -
	expect_equal '' "$(grep debug .err)"
	run 0 shimctl info
	expect_match 'debug: (started )?the cuda back end' "$err"
}

bad_settings_are_reported() {
	SHIM_ROUTE=pigeon refuses 1 'SHIM_ROUTE.*"pigeon" is not one of module' shimctl info
	SHIM_TCP_IFACE=l0 refuses 1 '"l0"; set SHIM_TCP_IFACE to one of' shimctl recv -o file
	SHIM_PATH=pigeon refuses 1 SHIM_PATH shimctl recv -o file
	SHIM_RUNTIME_DIR=/nowhere refuses 1 SHIM_RUNTIME_DIR shimctl info
	SHIM_LOG=loud run 1 shimctl info --json
	jq -e '.error | test("SHIM_LOG")' .out
}

json_is_valid_whatever_the_text() {
	SHIM_LOG=$'"\\\e\xff\xed\xa0\x80é\xf0\x9f\x98\x80\xe2\x80\xa8\xc3' run 1 shimctl info --json
	expect_equal '  "settings": {"SHIM_LOG": "\"\\\u001b\ufffd\ufffd\ufffd\ufffdé😀\u2028\ufffd"},' \
		"$(grep '"settings"' .out)"
	jq -e .error .out
}

ls_without_the_module_names_the_remedy() {
	[[ ! -e /dev/hmem_shim ]] || skip 'the module is loaded'
	refuses 1 'cannot list buffers: .*module.*; .' shimctl ls
}

check help_names_every_command
check help_names_the_settings_of_the_library
check version_is_printed
check wrong_usage_gives_status_2
check options_go_before_or_after_operands
check file_names_are_escaped
check text_is_escaped_as_the_library_does
check lost_output_is_noticed
check info_covers_everything
check info_explains_all_that_does_not_work
check the_debug_log_follows_a_buffer_and_holds_no_handle
check bad_settings_are_reported
check json_is_valid_whatever_the_text
check ls_without_the_module_names_the_remedy
tap_end
