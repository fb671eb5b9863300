# SPDX-License-Identifier: MIT
#
# Reads C headers with kernel-doc comments into numbered items, for pages.awk.
#
#   kind[i]     function, struct, enum, typedef, macro or note
#   names[i]    what it declares, separated by spaces. Prototypes with no blank
#               line between them are one item.
#   header[i]   its file
#   code[i]     its declarations and inner comments, one to a line
#   summary[i]  from "name - summary"
#   preface[i]  a comment above its own, which introduces several constants
#   fields[i]   "name: text" for each "@name: text", one to a line
#   prose[i]    the rest of its comment
#   returns[i]  what follows "Return:"
#   errors[i]   "name: text" for each "- name: text" after that, one to a line
#
# A note is a comment that stands alone, and its summary is its "DOC:" title.

function trim(text) {
	gsub(/^[ \t\n]+|[ \t\n]+$/, "", text)
	return text
}

function squeeze(text) {
	gsub(/[ \t\n]+/, " ", text)
	return trim(text)
}

# Splits the waiting comment over the parts of item i.
function take_comment(i,    lines, count, n, part, line) {
	count = split(comment, lines, "\n")
	part = "prose"
	for (n = 1; n <= count; n++) {
		line = lines[n]
		if (n == 1 && is_kernel_doc && sub(/^DOC: /, "", line)) {
			summary[i] = line
		} else if (n == 1 && is_kernel_doc) {
			part = "summary"
			summary[i] = line
		} else if (part != "prose" && line ~ /^@[A-Za-z0-9_]+:/) {
			part = "fields"
			fields[i] = fields[i] (fields[i] == "" ? "" : "\n") substr(line, 2)
		} else if (sub(/^Returns?:/, "", line)) {
			part = "returns"
			returns[i] = line
		} else if (part ~ /returns|errors/ && sub(/^- /, "", line)) {
			part = "errors"
			errors[i] = errors[i] (errors[i] == "" ? "" : "\n") line
		} else if (part == "errors" && line != "") {
			errors[i] = errors[i] " " trim(line)
		} else if (part ~ /returns|errors/) {
			part = "returns"
			returns[i] = returns[i] "\n" line
		} else if (part == "prose" || line == "") {
			part = "prose"
			prose[i] = prose[i] line "\n"
		} else if (part == "summary") {
			summary[i] = summary[i] " " trim(line)
		} else {
			fields[i] = fields[i] " " trim(line)
		}
	}
	if (kind[i] != "note")
		summary[i] = match(summary[i], / - /) ? substr(summary[i], RSTART + 3) : ""
	comment = ""
}

function add_item(its_kind, name, text) {
	kind[++items] = its_kind
	names[items] = name
	header[items] = FILENAME
	code[items] = text
	take_comment(items)
}

function add_declaration(text,    name) {
	name = text
	if (text ~ /^struct [a-z_]+;$/ && comment == "")
		return
	if (text ~ /^typedef /) {
		if (match(name, /\(\*[a-z0-9_]+/))
			name = substr(name, RSTART + 2, RLENGTH - 2)
		gsub(/.*[ *]|;/, "", name)
		add_item("typedef", name, text)
	} else if (text ~ /^(struct|enum)( [a-z0-9_]+)?( \{|;)/) {
		sub(/( \{|;).*/, "", name)
		sub(/^(struct|enum) ?/, "", name)
		add_item(text ~ /^enum/ ? "enum" : "struct", name, text)
	} else {
		sub(/\(.*/, "", name)
		sub(/.*[ *]/, "", name)
		if (adjoins && comment == "" && kind[items] == "function") {
			names[items] = names[items] " " name
			code[items] = code[items] "\n" text
		} else {
			add_item("function", name, text)
		}
	}
	adjoins = 1
}

function add_macro(text,    name) {
	sub(/^#define /, "", text)
	match(text, /^[A-Za-z0-9_]+(\([^)]*\))?/)
	name = substr(text, 1, RLENGTH)
	text = trim(substr(text, RLENGTH + 1))
	# Include guards and C++ wrappers are no part of the interface.
	if (text == "" || name ~ /_DECLS$/)
		comment = ""
	else
		add_item("macro", name, text)
}

function end_lone_comment() {
	if (comment != "")
		add_item("note", "", "")
}

FNR == 1 {
	headers[++header_count] = FILENAME
	next
}

in_comment || /^[ \t]*\/\*/ {
	if (!in_comment)
		reading = ""
	if (!in_comment && statement == "" && body == "")
		is_kernel_doc = /^\/\*\*/
	in_comment = !sub(/ *\*\/$/, "")
	is_edge = sub(/^[ \t]*\/\*+ ?/, "") || !in_comment
	sub(/^[ \t]+\* ?/, "")
	if (!is_edge || trim($0) != "")
		reading = reading $0 "\n"
	if (!in_comment && body != "") {
		body = body "\n/* " squeeze(reading) " */"
	} else if (!in_comment) {
		preface[items + 1] = comment
		comment = reading
	}
	next
}

/^#/ || directive != "" {
	directive = directive " " $0
	if (sub(/\\$/, "", directive))
		next
	if (directive ~ /^ #define /)
		add_macro(squeeze(directive))
	else
		end_lone_comment()
	directive = ""
	next
}

/^$/ || /^[A-Z_]+_DECLS$/ {
	end_lone_comment()
	adjoins = 0
	next
}

{
	statement = squeeze(statement " " $0)
	if (body ~ /^enum/ ? statement !~ /[,;]$/ : statement !~ /[{;]$/)
		next
	if (body != "" || statement ~ /\{$/)
		body = body (body == "" ? "" : "\n") statement
	if (body == "" || /^\}/) {
		add_declaration(body == "" ? statement : body)
		body = ""
	}
	statement = ""
}
