#!/usr/bin/python3 -B
# SPDX-License-Identifier: MIT
"""Compares the shim provider with UCX, Open MPI and libfabric on one MPI program."""

import argparse
import subprocess
import sys
from pathlib import Path
from statistics import median

from contenders import HERE, OURS, ROUNDS_MAX, Samples, measure

KIB = 1 << 10
MIB = 1 << 20

FIGURES = {
    "Latency, 8 B": "latency:8:1",
    "Latency, 4 KiB": f"latency:{4 * KIB}:1",
    "Message rate, 8 B": "unchanged:8:64",
    "Fresh 64 KiB": f"fresh:{64 * KIB}:16",
    "Fresh 1 MiB": f"fresh:{MIB}:4",
    "Unchanged 1 MiB": f"unchanged:{MIB}:4",
    "Fresh 16 MiB": f"fresh:{16 * MIB}:4",
}
PLOT_SIZES = [4**power for power in range(14)]


def describe(workload: str, ns: float) -> str:
    kind, size, _ = workload.split(":")
    if kind == "latency":
        return f"{ns:,.0f} ns"
    if int(size) < KIB:
        return f"{1000 / ns:.2f} M/s"
    return f"{int(size) / ns:.1f} GB/s"


def lead(samples: Samples, workload: str) -> float:
    """Over the best peer. Ratios within a round cancel much of the machine's noise."""
    ours = samples[OURS][workload]
    return min(
        median(their / our for our, their in zip(ours, times[workload], strict=True))
        for name, times in samples.items()
        if name != OURS
    )


def table(path: str, samples: Samples) -> str:
    rows = [[path, *samples, "Lead"]]
    for title, workload in FIGURES.items():
        medians = [describe(workload, median(times[workload])) for times in samples.values()]
        rows.append([title, *medians, f"{lead(samples, workload):.2f}"])
    return "".join(f"{row[0]:18}{''.join(f'{cell:>12}' for cell in row[1:])}\n" for row in rows)


def plot_workloads(size: int) -> list[str]:
    window = max(1, min(64, 4 * MIB // size))
    return [f"latency:{size}:1", f"fresh:{size}:{window}"]


def plot_data(path: str, samples: Samples) -> str:
    """A gnuplot block for each kind of workload: the size, then each contender's time."""
    lines = []
    for index, kind in enumerate(("latency", "fresh")):
        lines += [f"${path}_{kind} << END", " ".join(f'"{name}"' for name in ("size", *samples))]
        for size in PLOT_SIZES:
            workload = plot_workloads(size)[index]
            medians = [median(times[workload]) for times in samples.values()]
            lines.append(" ".join(map(str, [size, *medians])))
        lines.append("END")
    return "\n".join(lines) + "\n"


def plot(build_dir: Path, rounds: int, output: Path) -> None:
    workloads = [workload for size in PLOT_SIZES for workload in plot_workloads(size)]
    data = build_dir / "bench/plot.data"
    data.write_text(
        "".join(
            plot_data(path, measure(path, build_dir, workloads, rounds)) for path in ("shm", "tcp")
        )
    )
    output.write_bytes(
        subprocess.run(
            ["gnuplot", data, HERE / "plot.gp"], check=True, stdout=subprocess.PIPE
        ).stdout
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_dir", type=Path, help="the folder that holds lib/libshim-fi.so")
    parser.add_argument("--rounds", type=int, default=15, help="how many; the default is 15")
    parser.add_argument("--plot", type=Path, metavar="SVG", help="draw every size to this file")
    args = parser.parse_args()
    build_dir = args.build_dir.resolve()
    if not 1 <= args.rounds <= ROUNDS_MAX:
        parser.error(f"--rounds takes a whole number from 1 to {ROUNDS_MAX}")
    if not (build_dir / "lib/libshim-fi.so").is_file():
        parser.error("the provider is not built: install libfabric's headers and run make")

    if args.plot:
        plot(build_dir, args.rounds, args.plot)
        return
    for path in "shm", "tcp":
        print(
            table(path, measure(path, build_dir, list(FIGURES.values()), args.rounds)), flush=True
        )


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare: {error}")
