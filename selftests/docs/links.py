#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Usage: links.py PAGE.md...

Prints each link whose file or heading does not exist, and then exits with 1.
"""

import re
import sys
from pathlib import Path


def prose(page: Path) -> str:
    """The page without its blocks of code."""
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page: Path) -> set[str]:
    """The headings, as Git hosts turn them into anchors."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def broken_links(page: Path) -> list[str]:
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if "://" in link:
            continue
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page}: {link}")
    return broken


if __name__ == "__main__":
    found = [line for name in sys.argv[1:] for line in broken_links(Path(name))]
    sys.exit("\n".join(found) or None)
