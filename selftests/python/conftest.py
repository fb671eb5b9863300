# SPDX-License-Identifier: GPL-2.0

import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def run(tmp_path):
    """Runs code or a file as a program of its own, which must succeed and complain of nothing."""

    def run(code, *arguments, prefix=(), **environment):
        script = code
        if isinstance(code, str):
            script = tmp_path / "program.py"
            script.write_text(textwrap.dedent(code))
        result = subprocess.run(
            [*prefix, sys.executable, script, *arguments],
            capture_output=True,
            text=True,
            timeout=120,
            env=os.environ | environment,
        )
        assert (result.returncode, result.stderr) == (0, ""), result.stderr
        return result.stdout

    return run
