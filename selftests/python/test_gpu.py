# SPDX-License-Identifier: GPL-2.0
"""Arrays on the fake GPUs. The programs are in gpu_scenarios.py."""

from pathlib import Path

import pytest

SCENARIOS = Path(__file__).with_name("gpu_scenarios.py")


@pytest.mark.parametrize("kind", ["cuda", "rocm", "ze"])
def test_device(run, kind):
    run(SCENARIOS, kind, "dlpack_both_ways", "between_processes", "through_an_endpoint")


def test_streams(run):
    run(SCENARIOS, "cuda", "streams")
