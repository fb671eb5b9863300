# SPDX-License-Identifier: GPL-2.0
"""Arrays through multiprocessing. The programs are in scenarios.py."""

import multiprocessing
from pathlib import Path

import numpy as np
import pytest

import hmem_shim as hs

SCENARIOS = Path(__file__).with_name("scenarios.py")
EVERY_METHOD = ["the_same_memory_arrives", "the_sender_exits_first", "the_sender_is_killed"]
ONE_METHOD = [
    ("many_senders_exit_as_the_parent_reads", "fork"),
    ("unread_arrays_end_with_their_queue", "spawn"),
    ("a_stream_reuses_its_buffers", "forkserver"),
    ("a_forwarded_buffer_is_not_reused", "fork"),
    ("an_inherited_buffer_is_not_reused", "fork"),
    ("ten_thousand_arrays", "fork"),
    ("an_array_goes_back_and_forth", "fork"),
    ("a_receiver_sees_no_neighbours", "fork"),
    ("other_connections_carry_the_bytes", "fork"),
]


@pytest.mark.parametrize(
    "name, method",
    [(name, method) for name in EVERY_METHOD for method in ("fork", "spawn", "forkserver")]
    + ONE_METHOD,
)
def test_scenario(run, name, method):
    run(SCENARIOS, name, method)


def test_without_ptrace_rights(run):
    run(SCENARIOS, "the_sender_exits_first", "fork", SHIM_ROUTE="socket")


def test_layouts_survive():
    queue = multiprocessing.SimpleQueue()
    x = np.from_dlpack(hs.array(np.arange(12).reshape(3, 4)))
    read_only = np.broadcast_to(x, x.shape)
    for view, shared in (x.T, True), (x[::-1], True), (x[:, 1:], False), (read_only, False):
        queue.put(hs.asarray(view))
        y = np.asarray(queue.get())
        assert np.array_equal(y, view) and np.shares_memory(x, y) == shared
        assert y.flags.writeable == view.flags.writeable


def test_a_parent_that_has_not_imported_the_package(run):
    run("""
        import multiprocessing

        def send(queue):
            import hmem_shim
            queue.put(hmem_shim.array(b"abc"))

        queue = multiprocessing.get_context("fork").Queue()
        child = multiprocessing.get_context("fork").Process(target=send, args=(queue,))
        child.start()
        child.join()
        assert queue.get().tobytes() == b"abc"
    """)
