# SPDX-License-Identifier: GPL-2.0
"""What the tests and their child processes share. It imports little, so that those start fast."""

import gc
import os
import time

import hmem_shim as hs

MIB = 1 << 20


def filled(size, value):
    a = hs.empty(size, "uint8")
    memoryview(a)[:] = bytes([value]) * size
    return a


def holds(a, value):
    return a.tobytes() == bytes([value]) * a.nbytes


def mappings(pid="self"):
    """The start, the end and the inode of each mapping of an array."""
    with open(f"/proc/{pid}/maps") as maps:
        lines = [line.split() for line in maps if line.endswith("/memfd:shim (deleted)\n")]
    return [(*(int(n, 16) for n in words[0].split("-")), int(words[4])) for words in lines]


def inode_of(a):
    return next(inode for start, end, inode in mappings() if start <= a.address < end)


def files(pid="self"):
    """The inodes of the arrays' files that a process has mapped or open."""
    found = {inode for _, _, inode in mappings(pid)}
    for fd in os.listdir(f"/proc/{pid}/fd"):
        try:
            if os.readlink(f"/proc/{pid}/fd/{fd}") == "/memfd:shim (deleted)":
                found.add(os.stat(f"/proc/{pid}/fd/{fd}").st_ino)
        except FileNotFoundError:
            pass
    return found


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in 30 s"
        gc.collect(0)
        time.sleep(0.02)


def start(context, target, *args):
    process = context.Process(target=target, args=args, daemon=True)
    process.start()
    return process


def finish(process):
    process.join(60)
    assert process.exitcode == 0
