# SPDX-License-Identifier: MIT
"""Runs speed.c over the shim provider and over its peers, in turn."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
FETCH_MPI = HERE.parents[1] / "fetch-mpi"
OURS = "shim"
ROUNDS_MAX = 999
TIME_LIMIT_SECONDS = 300

# Nanoseconds per message: by contender, then by workload, one for each round.
Samples = dict[str, dict[str, list[float]]]


def build(mpi: str, folder: Path) -> tuple[str, str]:
    """Returns that MPI's launcher, and speed.c linked with it."""
    prefix = subprocess.run(
        [FETCH_MPI, mpi], check=True, stdout=subprocess.PIPE, text=True
    ).stdout.strip()
    program = folder / f"speed-{mpi}"
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        [
            *os.environ.get("CC", "cc").split(),
            "-O2",
            "-Wall",
            "-Wextra",
            f"-I{prefix}/include",
            str(HERE / "speed.c"),
            f"-L{prefix}/lib",
            f"-Wl,-rpath,{prefix}/lib",
            "-lmpi",
            "-o",
            str(program),
        ],
        check=True,
    )
    return f"{prefix}/bin/mpiexec", str(program)


def own_network() -> list[str]:
    """The launchers listen on every address, so hide them where that is allowed."""
    for options in "-n", "-rn":
        prefix = ["unshare", options, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if not subprocess.run([*prefix, "true"], capture_output=True).returncode:
            return prefix
    return []


def commands(path: str, build_dir: Path) -> dict[str, list[str]]:
    launcher, program = build("openmpi", build_dir / "bench")
    mpich_launcher, mpich_program = build("mpich", build_dir / "bench")
    start = [*own_network(), "env"]
    transport = {"shm": "sm", "tcp": "tcp"}[path]

    def open_mpi(settings: list[str], **parameters: str) -> list[str]:
        chosen = [f"OMPI_MCA_{name}={value}" for name, value in parameters.items()]
        return [
            *start,
            *settings,
            *chosen,
            launcher,
            "--allow-run-as-root",
            "--bind-to",
            "core",
            "-n",
            "2",
            program,
        ]

    return {
        OURS: open_mpi(
            [
                "FI_PROVIDER=shim",
                f"FI_PROVIDER_PATH={build_dir}/lib",
                f"SHIM_PATH={path}",
                "SHIM_TCP_IFACE=lo",
            ],
            pml="cm",
            mtl="ofi",
            btl="self",
            opal_common_ofi_provider_include="shim",
        ),
        "UCX": open_mpi(
            [f"UCX_TLS=self,{transport}", "UCX_NET_DEVICES=lo"],
            pml="ucx",
            pml_ucx_tls="any",
            pml_ucx_devices="any",
            btl="self",
        ),
        "Open MPI": open_mpi([], pml="ob1", btl=f"self,{transport}", btl_tcp_if_include="lo"),
        "libfabric": [
            *start,
            f"FI_PROVIDER={path}",
            "FI_TCP_IFACE=lo",
            "MPIR_CVAR_CH4_NETMOD=ofi",
            "MPIR_CVAR_NOLOCAL=1",
            mpich_launcher,
            "-bind-to",
            "core",
            "-n",
            "2",
            mpich_program,
        ],
    }


def run_once(name: str, command: list[str], workloads: list[str]) -> dict[str, float]:
    done = subprocess.run(
        ["timeout", str(TIME_LIMIT_SECONDS), *command, *workloads],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    lines = (line.partition(" ") for line in done.stdout.splitlines())
    times = {workload: float(ns) for workload, _, ns in lines if workload in workloads}
    if done.returncode or len(times) != len(workloads):
        sys.exit(
            f"{done.stderr}{name} ended with status {done.returncode}, "
            f"after {len(times)} of {len(workloads)} workloads"
        )
    return times


def in_turn(
    title: str, contenders: dict[str, list[str]], workloads: list[str], rounds: int
) -> Samples:
    samples: Samples = {name: {workload: [] for workload in workloads} for name in contenders}
    for number in range(1, rounds + 1):
        if sys.stderr.isatty():
            print(f"{title}: round {number} of {rounds}", end="\r", file=sys.stderr)
        for name, command in contenders.items():
            for workload, ns in run_once(name, command, workloads).items():
                samples[name][workload].append(ns)
    return samples


def measure(path: str, build_dir: Path, workloads: list[str], rounds: int) -> Samples:
    return in_turn(path, commands(path, build_dir), workloads, rounds)
