#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shimctl's completion, typed into a real readline.

. selftests/common/tap.sh

script=$PWD/tools/shimctl/completion.bash
PATH=$BUILD_DIR/bin:$PATH
cd "$TMPDIR" || exit
mkdir -p files/folder
cd files || exit
# shellcheck disable=SC2016 # a name that must stay a name
touch handle.txt 'two words' folder/inner '$(touch ran)'

# completes TYPED WORD...: after a tab, the shell reads these words
completes() {
	local setup

	for setup in : '. /usr/share/bash-completion/bash_completion'; do
		expect_equal "$(printf '[%s]' "${@:2}")" "$(
			printf '%s && . %q\nshimctl %s\t\001printf "[%%s]" \n' "$setup" "$script" "$1" |
				HISTFILE='' INPUTRC=/dev/null setsid -w bash --norc -i 2>/dev/null |
				sed 's/^\[shimctl\]//'
		)"
	done
}

commands_complete() {
	completes sh share
	completes s s
	completes --v --version
	completes 'help be' help bench
	completes 'nonsense ha' nonsense ha
}

each_command_gets_its_own_options() {
	completes 'share --enf' share --enforce
	completes 'get --enf' get --enf
	completes 'get --ou' get --output
	completes 'bench --sw' bench --sweep
	completes 'ls --j' ls --json
	completes 'share -- --enf' share -- --enf
}

values_complete() {
	completes 'share --memory dm' share --memory dmabuf
	completes 'recv --memory=ro' recv --memory=rocr
	completes 'send --memory h' send --memory host
	completes 'share --device ha' share --device ha
}

files_complete_where_they_are_taken() {
	completes 'share tw' share 'two words'
	completes 'share --memory=host tw' share --memory=host 'two words'
	completes 'recv -o folder/i' recv -o folder/inner
	completes 'recv --output=ha' recv --output=handle.txt
	completes 'send @handle.txt tw' send @handle.txt 'two words'
	completes 'share handle.txt tw' share handle.txt tw
	completes 'info ha' info ha
}

handles_complete_as_files() {
	completes 'get @ha' get @handle.txt
	completes 'send --timeout 3 @tw' send --timeout 3 '@two words'
	completes 'get @fo' get @folder/
	completes 'get ha' get @handle.txt
}

a_name_is_never_run() {
	# shellcheck disable=SC2016
	completes 'get @\$' get '@$(touch ran)'
	[[ ! -e ran ]]
}

tap_case commands_complete
tap_case each_command_gets_its_own_options
tap_case values_complete
tap_case files_complete_where_they_are_taken
tap_case handles_complete_as_files
tap_case a_name_is_never_run
tap_end
