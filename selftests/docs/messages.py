#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Usage: messages.py PAGE.md FOLDER...

The first cell of each table row in the page quotes messages, with "..." for what
varies. Prints those that no C string in the folders holds, and then exits with 1.
"""

import re
import sys
from pathlib import Path

LITERAL = r'"(?:[^"\\\n]|\\.)*"'
# Literals that the compiler joins, with any macros between them.
STRING = rf"{LITERAL}(?:[\sA-Za-z0-9_]*{LITERAL})*"


def strings(folders: list[str]) -> str:
    """The strings of all the C files, one to a line."""
    found = []
    for source in (file for folder in folders for file in Path(folder).rglob("*.[ch]")):
        for string in re.findall(STRING, source.read_text()):
            found.append("".join(part[1:-1] for part in re.findall(LITERAL, string)))
    return "\n".join(found)


def quotes(page: str) -> list[str]:
    cells = re.findall(r"(?m)^\| (`[^|]*)\|", Path(page).read_text())
    return [quote for cell in cells for quote in re.findall(r"`([^`]+)`", cell)]


def main(page: str, *folders: str) -> str | None:
    text = strings(list(folders))
    if not quotes(page):
        return f"{page} quotes no message"
    gone = [
        f"{page} quotes a message that is not in the source: {quote}"
        for quote in quotes(page)
        if not re.search(".*".join(re.escape(part.strip()) for part in quote.split("...")), text)
    ]
    return "\n".join(gone) or None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
