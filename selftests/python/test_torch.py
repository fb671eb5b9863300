# SPDX-License-Identifier: GPL-2.0
"""hmem_shim.torch, with a /dev/shm of 8 MiB. The programs are in torch_scenarios.py."""

from pathlib import Path

import pytest

SCENARIOS = Path(__file__).with_name("torch_scenarios.py")
MOUNT = 'mount -t tmpfs -o size=8m none /dev/shm && exec "$@"'
SMALL_SHM = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, "sh"]


@pytest.mark.parametrize(
    "method, names",
    [
        ("fork", "workers_leave_nothing tensors_stay_what_they_are"),
        ("spawn", "a_data_loader_runs"),
        ("forkserver", "tensors_stay_what_they_are"),
    ],
)
def test_scenario(run, method, names):
    run(SCENARIOS, method, *names.split(), prefix=SMALL_SHM)
