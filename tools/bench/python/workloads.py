# SPDX-License-Identifier: MIT
"""Usage: workloads.py CONTENDER KIND:SIZE...

Prints each workload with its nanoseconds for one array, batch or message.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy

import hmem_shim

MIB = 1 << 20
BATCH_SHAPE = 32, 3, 224, 224
WARM_UP = 8

fork = multiprocessing.get_context("fork")
# Sends a message, or receives it into the buffer.
Move = Callable[[Any], object]


def timed(step: Callable[[], object], count: int, warm_up: int = WARM_UP) -> float:
    for _ in range(warm_up):
        step()
    start = time.perf_counter_ns()
    for _ in range(count):
        step()
    return (time.perf_counter_ns() - start) / count


def import_torch() -> Any:
    import torch.multiprocessing

    torch.set_num_threads(1)
    return torch


def queue(contender: str, size: int) -> float:
    """The producer makes and fills each array, and the consumer reads all of it."""
    make: Callable[[int], Any] = partial(hmem_shim.empty, dtype="float32")
    if contender == "torch":
        make = import_torch().empty
    elif contender == "numpy":
        make = partial(numpy.empty, dtype="float32")
    count = max(12, 400 * MIB // size)
    arrays, done = fork.Queue(2), fork.Event()
    expected = iter(range(WARM_UP + count))

    def produce() -> None:
        for number in range(WARM_UP + count):
            array = make(size // 4)
            numpy.from_dlpack(array).fill(number)
            arrays.put(array)
        done.wait()

    def consume() -> None:
        if numpy.from_dlpack(arrays.get()).min() != next(expected):
            sys.exit("an array is wrong")

    producer = fork.Process(target=produce, daemon=True)
    producer.start()
    result = timed(consume, count)
    done.set()
    producer.join()
    return result


def loader(contender: str, workers: int) -> float:
    """The samples are ready, so that collating and handing over are all the work."""
    torch, count = import_torch(), 40
    if contender == "shim":
        from hmem_shim.torch import install

        install()
    samples = [torch.ones(BATCH_SHAPE[1:]) for _ in range(BATCH_SHAPE[0])] * (WARM_UP + count)
    batches = iter(torch.utils.data.DataLoader(samples, BATCH_SHAPE[0], num_workers=workers))

    def consume() -> None:
        if next(batches).numpy().min() != 1:
            sys.exit("a batch is wrong")

    return timed(consume, count)


def rally(send: Move, receive: Move, first: bool, size: int) -> float:
    buffer = numpy.ones(size, "uint8")
    one, other = (send, receive) if first else (receive, send)

    def round_trip() -> None:
        one(buffer)
        other(buffer)

    count = 20000 if size < MIB else 500
    return timed(round_trip, count, count // 10) / 2


def play(contender: str, first: bool, pipe: Any, size: int) -> float:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[0 if first else -1]])
    if contender == "shim":
        with hmem_shim.Endpoint() as ep:
            pipe.send(ep.address)
            peer = ep.connect(pipe.recv())
            return rally(lambda buffer: ep.send(peer, buffer), ep.recv_into, first, size)

    import zmq

    with zmq.Context() as context, context.socket(zmq.PAIR) as socket:
        with tempfile.TemporaryDirectory() as folder:
            if first:
                socket.bind(f"ipc://{folder}/socket")
                pipe.send(folder)
            else:
                socket.connect(f"ipc://{pipe.recv()}/socket")
            return rally(lambda data: socket.send(data, copy=False), socket.recv_into, first, size)


def pingpong(contender: str, size: int) -> float | None:
    if contender == "mpi4py":
        from mpi4py.MPI import COMM_WORLD as world

        other = 1 - world.rank
        result = rally(lambda buffer: world.Send(buffer, other), world.Recv, not world.rank, size)
        return None if world.rank else result

    cpus, (ours, theirs) = os.sched_getaffinity(0), fork.Pipe()
    second = fork.Process(target=play, args=(contender, False, theirs, size), daemon=True)
    second.start()
    result = play(contender, True, ours, size)
    second.join()
    os.sched_setaffinity(0, cpus)
    return result


KINDS: dict[str, Callable[[str, int], float | None]] = {
    "queue": queue,
    "loader": loader,
    "pingpong": pingpong,
}

if __name__ == "__main__":
    for workload in sys.argv[2:]:
        kind, size = workload.split(":")
        if ns := KINDS[kind](sys.argv[1], int(size)):
            print(workload, ns, flush=True)
