# SPDX-License-Identifier: MIT
#
# Lays out the items of parse-header.awk as Markdown pages in the folder "out":
# one for each group of functions, one for each header, an overview, and one
# for the ioctls.

BEGIN {
	# What is left of 80 columns after man's indent.
	CODE_WIDTH = 72
	IDENTIFIER = "[A-Za-z_][A-Za-z0-9_]*"
}

function say(text) {
	print text >page
}

function begin_page(page_names, section, what,    first) {
	first = page_names
	sub(/ .*/, "", first)
	gsub(/ /, ", ", page_names)
	close(page)
	page = out "/" first "." section ".md"
	say("<!-- man " section ": " page_names " - " what " -->")
}

function file_name(path) {
	sub(/.*\//, "", path)
	return path
}

function header_page(path) {
	path = file_name(path)
	return path == "common.h" || path == "shim.h" ? "libshim(7)" : "shim_" path "(3)"
}

# Puts names in code style and arguments in italics.
function marked(text,    done, word) {
	while (match(text, "`[^`]*`|[-@]?" IDENTIFIER "(\\(\\)|\\([1-8]\\)|\\*|\\.h)?")) {
		word = substr(text, RSTART, RLENGTH)
		done = done substr(text, 1, RSTART - 1)
		text = substr(text, RSTART + RLENGTH)
		if (word ~ /^@/)
			word = "*" substr(word, 2) "*"
		else if (word in is_header)
			word = "`" header_page(word) "`"
		else if (word ~ /^-?E[A-Z0-9][A-Z0-9][A-Z0-9]+$|^-?EIO$|^[^`]*[_(][^`]*$/)
			word = "`" word "`"
		done = done word
	}
	return done text
}

function say_prose(text,    lines, count, n, line, verbatim) {
	count = split(text, lines, "\n")
	say("")
	for (n = 1; n <= count; n++) {
		line = lines[n]
		# A table is ruled with "=", and an example is indented by a tab.
		if (!verbatim && lines[n - 1] == "" && line ~ /^(===|\t)/) {
			verbatim = 1
			say("```")
		} else if (verbatim && line == "" && lines[n + 1] !~ /^\t/) {
			verbatim = 0
			say("```")
		}
		if (verbatim)
			sub(/^\t/, "", line)
		say(verbatim ? line : marked(line))
	}
	say(verbatim ? "```\n" : "")
}

# Each line of "list" is "name: text".
function say_terms(list, prefix,    lines, count, n, colon) {
	count = split(list, lines, "\n")
	for (n = 1; n <= count; n++) {
		colon = index(lines[n], ":")
		if (colon)
			say("\n" marked(prefix substr(lines[n], 1, colon - 1)))
		say((colon ? ": " : "\n") marked(trim(substr(lines[n], colon + 1))))
	}
}

# Breaks a declaration after commas, and a comment between words.
function say_code_line(indent, text,    parts, count, n, is_comment, line, hang) {
	is_comment = text ~ /^\/\*/
	if (!is_comment)
		gsub(/, /, ",\n", text)
	count = split(text, parts, is_comment ? " " : "\n")
	line = indent parts[1]
	match(line, /.*\(/)
	hang = RLENGTH > 0 && RLENGTH < 32 ? RLENGTH : length(indent) + 8
	hang = is_comment ? indent "   " : sprintf("%" hang "s", "")
	if (length(line) > CODE_WIDTH && !is_comment && match(line, /.*\(/)) {
		say(substr(line, 1, RLENGTH))
		line = hang substr(line, RLENGTH + 1)
	}
	for (n = 2; n <= count; n++) {
		if (length(line " " parts[n]) <= CODE_WIDTH) {
			line = line " " parts[n]
		} else {
			say(line)
			line = hang parts[n]
		}
	}
	say(line)
}

function say_code(i,    lines, count, n, indent) {
	count = split(code[i], lines, "\n")
	for (n = 1; n <= count; n++) {
		if (lines[n] ~ /^\}/)
			indent = substr(indent, 5)
		say_code_line(indent, lines[n])
		if (lines[n] ~ /\{$/)
			indent = indent "    "
	}
}

function sentence(text) {
	return toupper(substr(text, 1, 1)) substr(text, 2) "."
}

function say_macro(i) {
	if (preface[i] != "")
		say_prose(preface[i])
	# A flag's bit tells the reader nothing.
	say("\n`" names[i] "`" (code[i] ~ /^\(1u << / && names[i] !~ /_MAX$/ ? "" : " = " code[i]))
	say(": " marked(squeeze((summary[i] == "" ? "" : sentence(summary[i])) " " prose[i])))
}

function is_ioctl(i) {
	return summary[i] ~ /^ioctl\([A-Z_]+\)$/
}

function title(i) {
	if (is_ioctl(i))
		return substr(summary[i], 7, length(summary[i]) - 7)
	if (names[i] == "")
		return "Numbers"
	return (kind[i] == "typedef" ? "" : kind[i] " ") names[i]
}

function say_type(i) {
	say("\n### " title(i))
	if (summary[i] != "" && !is_ioctl(i))
		say_prose(summary[i] ~ /^[a-z]+\(/ ? summary[i] : sentence(summary[i]))
	# A program has no need of the values of constants that are described.
	if (kind[i] != "enum" || fields[i] == "" || header[i] ~ /uapi/) {
		say("```")
		say_code(i)
		say("```")
	}
	say_terms(fields[i], kind[i] == "enum" ? "" : "@")
	say_prose(prose[i])
}

# The types and then the constants among the items in "chosen".
function say_definitions(chosen,    i, has_heading) {
	for (i = 1; i <= items; i++) {
		if (!(i in chosen) || kind[i] !~ /struct|enum|typedef/)
			continue
		if (!has_heading++)
			say("\n## Types")
		say_type(i)
	}
	has_heading = 0
	for (i = 1; i <= items; i++) {
		if (!(i in chosen) || kind[i] != "macro")
			continue
		if (!has_heading++)
			say("\n## Constants")
		say_macro(i)
	}
}

# Adds to "chosen" the types and constants that "text" names, and theirs.
function choose(text, chosen,    word, name) {
	while (match(text, "(struct |enum )?" IDENTIFIER "\\*?")) {
		word = substr(text, RSTART, RLENGTH)
		text = substr(text, RSTART + RLENGTH)
		if (sub(/_\*$/, "_", word)) {
			for (name in item_of)
				if (index(name, word) == 1)
					choose_item(item_of[name], chosen)
		} else if (word in item_of) {
			choose_item(item_of[word], chosen)
		}
	}
}

function choose_item(i, chosen) {
	# An opaque type has nothing to show.
	if (i in chosen || code[i] ~ /^struct [a-z_]+;$/)
		return
	chosen[i]
	if (kind[i] == "struct")
		choose(code[i] " " fields[i], chosen)
}

function index_names(    i, n, count, words) {
	for (i = 1; i <= items; i++) {
		if (kind[i] ~ /macro|typedef/)
			item_of[names[i]] = i
		else if (kind[i] ~ /struct|enum/)
			item_of[kind[i] " " names[i]] = i
		count = kind[i] == "enum" ? split(code[i], words, "\n") : 0
		for (n = 2; n < count; n++)
			if (match(words[n], "^" IDENTIFIER))
				item_of[substr(words[n], 1, RLENGTH)] = i
	}
	for (n = 1; n <= header_count; n++)
		is_header[file_name(headers[n])]
}

function references(list) {
	gsub(/ /, "(3)`, `", list)
	return "`" list "(3)`"
}

function say_see_also(text, own, last,    name, seen, list) {
	while (match(text, /shim_[a-z0-9_]+\(\)/)) {
		name = substr(text, RSTART, RLENGTH - 2)
		text = substr(text, RSTART + RLENGTH)
		if (!seen[name]++ && !index(" " own " ", " " name " "))
			list = list references(name) ", "
	}
	say("\n## See also\n")
	say(list (last == "libshim(7)" ? "" : "`" last "`, ") "`libshim(7)`")
}

function write_function_page(i,    chosen, text) {
	begin_page(names[i], 3, summary[i])
	say("## Synopsis\n```\n#include <shim/" file_name(header[i]) ">\n")
	say_code(i)
	say("```\n\n## Description")
	say_prose(sentence(summary[i]))
	say_terms(fields[i], "@")
	say_prose(prose[i])
	if (trim(returns[i]) != "") {
		say("## Return value")
		text = trim(returns[i])
		sub(/ or:$/, " or one of those below", text)
		sub(/[.:]$/, "", text)
		say_prose(text ~ /^[a-z]+[ ,]/ ? sentence(text) : text ".")
	}
	if (errors[i] != "") {
		say("## Errors")
		say_terms(errors[i], "")
		say_prose("See common.h for the errors that any call can give.")
	}
	text = fields[i] " " prose[i] " " returns[i] " " errors[i]
	split("", chosen)
	choose(code[i] " " text, chosen)
	say_definitions(chosen)
	say_see_also(text, names[i], header_page(header[i]))
}

function say_function_list(path,    i) {
	for (i = 1; i <= items; i++)
		if (header[i] == path && kind[i] == "function")
			say("\n" references(names[i]) "\n: " marked(summary[i]))
}

# The items of a header, other than its functions.
function say_header_items(path,    i, chosen) {
	split("", chosen)
	for (i = 1; i <= items; i++)
		if (header[i] == path)
			chosen[i]
	say_definitions(chosen)
}

function say_notes(path,    i) {
	for (i = 1; i <= items; i++) {
		if (header[i] != path || kind[i] != "note")
			continue
		if (summary[i] != "")
			say("\n### " summary[i])
		say_prose(prose[i])
	}
}

# From the note that opens the header.
function topic(path,    i, text) {
	for (i = 1; header[i] != path; i++)
		continue
	text = squeeze(prose[i])
	sub(/\.( .*)?$/, "", text)
	return text ~ /^[A-Z][A-Z]/ ? text : tolower(substr(text, 1, 1)) substr(text, 2)
}

function write_header_page(path) {
	begin_page("shim_" file_name(path), 3, topic(path))
	say("## Synopsis\n```\n#include <shim/" file_name(path) ">\n```\n\n## Description")
	say_notes(path)
	say("## Functions")
	say_function_list(path)
	say_header_items(path)
	say_see_also("", "", "libshim(7)")
}

function write_overview(common,    n, path) {
	begin_page("libshim", 7, "share buffers between processes, and move messages between them")
	say("## Synopsis\n```\n#include <shim/shim.h>\n")
	say("cc program.c $(pkg-config --cflags --libs libshim)\n```\n\n## Description")
	say_notes(common)
	say("## Functions")
	say_function_list(common)
	for (n = 1; n <= header_count; n++) {
		path = headers[n]
		if (path ~ /uapi/ || header_page(path) == "libshim(7)")
			continue
		say("\n### " header_page(path))
		say_prose(sentence(topic(path)))
		say_function_list(path)
	}
	say_header_items(common)
}

function write_ioctl_page(path,    i, list, others) {
	split("", others)
	for (i = 1; i <= items; i++) {
		if (header[i] == path && is_ioctl(i))
			list = list " " title(i)
		else if (header[i] == path && code[i] !~ /^_IO/)
			others[i]
	}
	begin_page("ioctl_hmem_shim" list, 2, "operations on /dev/hmem_shim")
	say("## Synopsis\n```\n#include <hmem_shim.h>\n#include <sys/ioctl.h>\n")
	say("int ioctl(int fd, HMEM_SHIM_NAME, struct hmem_shim_name *arg);\n```")
	say("\n## Description")
	say_notes(path)
	say("## Operations")
	for (i = 1; i <= items; i++)
		if (header[i] == path && is_ioctl(i))
			say_type(i)
	say_definitions(others)
	say_see_also("", "", "hmem_shim(4)")
}

END {
	index_names()
	for (item = 1; item <= items; item++)
		if (kind[item] == "function")
			write_function_page(item)
	for (file = 1; file <= header_count; file++) {
		if (headers[file] ~ /uapi/)
			write_ioctl_page(headers[file])
		else if (file_name(headers[file]) == "common.h")
			write_overview(headers[file])
		else if (file_name(headers[file]) != "shim.h")
			write_header_page(headers[file])
	}
}
