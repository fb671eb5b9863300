# SPDX-License-Identifier: GPL-2.0

import re
from pathlib import Path

import pytest

PROGRAM_AND_OUTPUT = re.compile(r"```python\n(.*?)```\n\n```text\n(.*?)```", re.S)


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_programs_print_what_the_page_says(run, page):
    text = Path(page).read_text()
    programs = PROGRAM_AND_OUTPUT.findall(text)
    assert len(programs) == text.count("```python") > 0
    for code, output in programs:
        assert run(code) == output
