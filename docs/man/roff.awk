# SPDX-License-Identifier: MIT
#
# Turns Markdown pages into man pages under the folder "out", and prints
# "PAGE ALIAS" for each further name of a page. A page starts with
#
#   <!-- man SECTION: NAME, ALIAS... - SUMMARY -->
#
# It knows headings, paragraphs, lists, fenced code, tables, and definitions
# (a line, then one that starts with ": "); and code, bold, italics and links.

BEGIN {
	TABLE_WIDTH = 70
	FOLDED_WIDTH_MIN = 24
	LINE_WIDTH = 76
	MAIN_PAGES = "shimctl(1) ioctl_hmem_shim(2) hmem_shim(4) fi_shim(7) libshim(7)"
}

function put(line) {
	print line >page
}

function escaped(text,    done, at) {
	while ((at = index(text, "\\"))) {
		done = done substr(text, 1, at - 1) "\\e"
		text = substr(text, at + 1)
	}
	return done text
}

# Keeps the characters that a typesetter would improve, so that it can be pasted.
function literal(text) {
	text = escaped(text)
	gsub(/-/, "\\-", text)
	gsub(/'/, "\\(aq", text)
	gsub(/`/, "\\(ga", text)
	gsub(/~/, "\\(ti", text)
	gsub(/\^/, "\\(ha", text)
	return text
}

function code_span(text) {
	if (text ~ /^[a-z_.0-9]+\([1-8]?\)$/)
		return "\\fB" substr(text, 1, index(text, "(") - 1) "\\fR" \
			substr(text, index(text, "("))
	# Lets a long path or list break.
	text = literal(text)
	if (text ~ /[^ ][^ ][^ ]\/.*\// && length(text) > 40)
		gsub(/\//, "/\\:", text)
	return "\\fB" text "\\fR"
}

# A reader of a man page cannot click, so a link names its target.
function link(text,    label, target) {
	label = substr(text, 2, index(text, "](") - 2)
	target = substr(text, length(label) + 4)
	sub(/(#.*)?\)$/, "", target)
	sub(/^\.\.\//, "", target)
	if (target == "" || index(label, target))
		return inline(label)
	return inline(label) " (" \
		(target in man_page_of ? code_span(man_page_of[target]) : "\\fI" literal(target) "\\fR") ")"
}

function inline(text,    done, span) {
	while (match(text, /`[^`]+`|\[[^]]+\]\([^)]+\)|\*\*[^*]+\*\*|\*[A-Za-z][^*`]*\*/)) {
		span = substr(text, RSTART, RLENGTH)
		done = done escaped(substr(text, 1, RSTART - 1))
		text = substr(text, RSTART + RLENGTH)
		if (span ~ /^`/)
			done = done code_span(substr(span, 2, length(span) - 2))
		else if (span ~ /^\[/)
			done = done link(span)
		else if (span ~ /^\*\*/)
			done = done bold(inline(substr(span, 3, length(span) - 4)))
		else
			done = done "\\fI" escaped(substr(span, 2, length(span) - 2)) "\\fR"
	}
	return done escaped(text)
}

function bold(text) {
	gsub(/\\fR/, "\\fB", text)
	return "\\fB" text "\\fR"
}

# A line that starts with a dot or a quote would be a request.
function put_text_line(line) {
	put((line ~ /^[.']/ ? "\\&" : "") line)
}

function put_text(text,    words, count, n, line) {
	count = split(inline(text), words, " ")
	for (n = 1; n <= count; n++) {
		if (line != "" && length(line " " words[n]) > LINE_WIDTH) {
			put_text_line(line)
			line = ""
		}
		line = line (line == "" ? "" : " ") words[n]
	}
	if (line != "")
		put_text_line(line)
}

function put_heading(request, text) {
	gsub(/`|"/, "", text)
	put(request " " escaped(request == ".SH" ? toupper(text) : text))
	at_top = 1
	section = text
}

function begin_block(request) {
	if (section == "")
		put_heading(".SH", "Description")
	if (request != ".PP" || !at_top)
		put(request)
	at_top = 0
}

function put_term(text) {
	begin_block(".TP")
	put_text_line(inline(text))
}

function end_paragraph() {
	if (paragraph == "")
		return
	if (sub(/^- /, "", paragraph))
		begin_block(".IP \\(bu 3")
	else if (match(paragraph, /^[0-9]+\. /)) {
		begin_block(".IP " substr(paragraph, 1, RLENGTH) "3")
		paragraph = substr(paragraph, RLENGTH + 1)
	} else
		begin_block(".PP")
	put_text(paragraph)
	paragraph = ""
}

function add_row(line,    cells, count, n, shown) {
	gsub(/\\\|/, "\001", line)
	count = split(line, cells, "|")
	columns = count - 2
	rows++
	for (n = 1; n <= columns; n++) {
		shown = cells[n + 1]
		gsub(/^ +| +$/, "", shown)
		gsub(/\001/, "|", shown)
		cell[rows, n] = shown
		gsub(/`/, "", shown)
		if (rows == 1 || length(shown) > width[n])
			width[n] = length(shown)
	}
}

function put_grid(first_width,    row, n, line, format) {
	begin_block(".PP")
	put(".TS")
	for (n = 1; n <= columns; n++)
		format = format "l "
	line = format
	gsub(/l/, "lb", line)
	if (first_width < width[1])
		sub(/lb/, "lbw(" first_width "n)", line)
	put(substr(line, 1, length(line) - 1))
	put(substr(format, 1, length(format) - 1) ".")
	for (row = 1; row <= rows; row++) {
		line = "\\&" inline(cell[row, 1])
		if (first_width < width[1])
			line = "T{\n" line "\nT}"
		for (n = 2; n <= columns; n++)
			line = line "\t" inline(cell[row, n])
		put(line)
	}
	put(".TE")
}

# Each row is a term, and its other cells are named by their columns.
function put_rows_as_terms(    row, n, lines) {
	for (row = 2; row <= rows; row++) {
		put_term(cell[row, 1])
		lines = 0
		for (n = 2; n <= columns; n++) {
			if (cell[row, n] == "")
				continue
			if (lines++)
				put(".br")
			put_text((columns > 2 && cell[1, n] != "" ? cell[1, n] ": " : "") cell[row, n])
		}
	}
}

# The first column of a table of figures may be folded.
function end_table(    n, room) {
	if (!rows)
		return
	room = TABLE_WIDTH
	for (n = 2; n <= columns; n++)
		room -= width[n] + 3
	if (room >= width[1] || (columns > 3 && room >= FOLDED_WIDTH_MIN))
		put_grid(room)
	else
		put_rows_as_terms()
	rows = 0
}

function end_block() {
	end_paragraph()
	end_table()
}

# Sets page_section, page_summary and page_names[], and gives their number.
function read_man_line(line) {
	page_section = substr(line, 10, 1)
	line = substr(line, 13, length(line) - 16)
	page_summary = substr(line, index(line, " - ") + 3)
	return split(substr(line, 1, index(line, " - ") - 1), page_names, ", ")
}

function begin_page(line,    count, n, folder, list) {
	count = read_man_line(line)
	folder = "man" page_section "/"
	close(page)
	page = out "/" folder page_names[1] "." page_section
	put("'\\\" t")
	put(".\\\" Generated by \"make man\". Change its source instead.")
	put(".TH " toupper(page_names[1]) " " page_section " " date " \"hmem-shim " version "\"")
	put(".nh\n.ad l\n.nr HY 0\n.ds AD l")
	list = page_names[1]
	for (n = 2; n <= count; n++) {
		list = list ", " page_names[n]
		print page_names[1] "." page_section, folder page_names[n] "." page_section
	}
	put(".SH NAME")
	put_text(list)
	put("\\-")
	put_text(page_summary)
	section = ""
}

function end_page(    others, count, n, list) {
	end_block()
	if (page == "" || section == "See also")
		return
	put_heading(".SH", "See also")
	count = split(MAIN_PAGES, others, " ")
	for (n = 1; n <= count; n++)
		if (others[n] != page_names[1] "(" page_section ")")
			list = list (list == "" ? "`" : ", `") others[n] "`"
	put_text(list)
	put(".PP")
	put_text("Pages whose names end in `.md` are in the `docs` folder of hmem-shim.")
}

function find_man_pages(    n, line, name) {
	man_page_of["settings.md"] = "libshim(7)"
	for (n = 1; n < ARGC; n++) {
		name = ARGV[n]
		sub(/.*\//, "", name)
		if ((getline line <ARGV[n]) > 0 && read_man_line(line))
			man_page_of[name] = page_names[1] "(" page_section ")"
		close(ARGV[n])
	}
}

NR == 1 {
	find_man_pages()
}

FNR == 1 {
	end_page()
	if ($0 !~ /^<!-- man [1-8]: .+ - .+ -->$/) {
		print FILENAME ": the page, or its function, lacks a \"NAME - SUMMARY\"" >"/dev/stderr"
		exit 1
	}
	begin_page($0)
	next
}

/^ *```/ {
	end_block()
	in_code = !in_code
	if (in_code)
		begin_block(".PP")
	put(in_code ? ".EX" : ".EE")
	next
}

in_code {
	gsub(/\t/, "    ")
	sub(/ +$/, "")
	put_text_line($0 == "" ? "\\&" : literal($0))
	next
}

/^# / || /^ *$/ {
	end_block()
	next
}

/^##+ / {
	end_block()
	put_heading(/^## / ? ".SH" : ".SS", substr($0, index($0, " ") + 1))
	next
}

/^\|/ {
	end_paragraph()
	if ($0 !~ /^[-|: ]+$/)
		add_row($0)
	next
}

/^: / {
	put_term(paragraph)
	paragraph = ""
	put_text(substr($0, 3))
	next
}

/^- |^[0-9]\. / {
	end_block()
}

{
	paragraph = paragraph (paragraph == "" ? "" : " ") $0
}

END {
	end_page()
}
