# SPDX-License-Identifier: MIT
# shellcheck shell=bash
#
# Completion for shimctl. Commands and options are read from its help.

# _shimctl_words TYPED WORDS
_shimctl_words() {
	mapfile -t COMPREPLY < <(compgen -W "$2" -- "$1")
}

_shimctl_commands() {
	"$1" --help 2>/dev/null | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p'
}

# With no reply, readline completes file names by itself, and quotes them.
_shimctl_files() {
	compopt -o default 2>/dev/null || true
}

# Handles and addresses are given as @FILE. No file has that name, so readline
# would not quote all of it.
_shimctl_at_file() {
	local file

	[[ ${COMP_WORDS[COMP_CWORD]} != *[\"\']* ]] || return 0
	while IFS= read -r file; do
		if [[ -d $file ]]; then
			file+=/
			compopt -o nospace 2>/dev/null || true
		fi
		COMPREPLY+=("@$(printf %q "$file")")
	done < <(compgen -f -- "${1#@}")
}

_shimctl() {
	local program=${1/#\~/$HOME} typed=$2 command=${COMP_WORDS[1]}
	local help word option='' operands=0 options_ended='' line

	COMPREPLY=()
	if ((COMP_CWORD == 1)); then
		_shimctl_words "$typed" "$(_shimctl_commands "$program") --help --version"
		return
	fi
	if [[ $command == help ]]; then
		((COMP_CWORD > 2)) || _shimctl_words "$typed" "$(_shimctl_commands "$program")"
		return
	fi
	help=$("$program" help "$command" 2>/dev/null) || return 0

	# Readline splits words at = and @. Leaves in "option" one that awaits its value.
	for word in "${COMP_WORDS[@]:2:COMP_CWORD-2}"; do
		[[ $word != -o ]] || word=--output
		if [[ $word == [=@] ]]; then
			continue
		elif [[ $option ]]; then
			option=''
		elif [[ $options_ended || $word != -?* ]]; then
			operands=$((operands + 1))
		elif [[ $word == -- ]]; then
			options_ended=1
		elif [[ $help == *" $word "[A-Z]* ]]; then
			option=$word
		fi
	done

	if [[ $option == --memory ]]; then
		line=$(sed -n 's/ (the default)\|,\| or//g; s/^ *--memory KIND//p' <<<"$help")
		_shimctl_words "$typed" "$line"
	elif [[ $option ]]; then
		[[ $option != --output ]] || _shimctl_files
	elif [[ $options_ended || $typed != -* ]] && [[ $command$operands =~ ^(share0|send1)$ ]]; then
		_shimctl_files
	elif [[ $options_ended || $typed != -* ]] && [[ $command$operands =~ ^(get0|send0)$ ]]; then
		_shimctl_at_file "$typed"
	elif [[ ! $options_ended ]]; then
		line=$(sed -n 's/^ *\(-., \)\?\(--[a-z-]*\) .*/\2/p' <<<"$help")
		_shimctl_words "$typed" "$line"
	fi
}

complete -F _shimctl shimctl
