# SPDX-License-Identifier: GPL-2.0
"""Programs that use hmem_shim.torch. Usage: torch_scenarios.py START_METHOD NAME..."""

import gc
import os
import resource
import signal
import sys
import threading
from contextlib import suppress

import torch
from torch.utils.data import DataLoader

import hmem_shim as hs
import hmem_shim.torch
from helpers import eventually, files, finish, inode_of, start


class Images:
    def __len__(self):
        return 8 * 32

    def __getitem__(self, index):
        return torch.full((3, 224, 224), float(index)), index


def load(mp):
    return iter(DataLoader(Images(), batch_size=32, num_workers=1, multiprocessing_context=mp))


def a_data_loader_runs(mp):
    inodes, seen = set(), []
    for images, labels in load(mp):
        assert images.is_shared() and torch.equal(images[:, 2, -1, -1], labels.float())
        inodes.add(inode_of(hs.asarray(images)))
        seen += labels.tolist()
    assert seen == list(range(256)) and len(inodes) <= 5


def workers_leave_nothing(mp):
    a_data_loader_runs(mp)
    # A loop that ends early leaves batches in the queue.
    next(load(mp))

    batches = load(mp)
    images, _ = next(batches)
    # torch would raise from this signal's handler.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    batches._workers[0].kill()
    with suppress(RuntimeError, OSError):
        list(batches)
        raise AssertionError("the worker's death went unnoticed")
    assert images[31].eq(31).all()
    del images, _, batches
    gc.collect()
    eventually(lambda: not files())
    # The OpenMP runtime registers itself there.
    assert all(name.startswith("__KMP") for name in os.listdir("/dev/shm")), os.listdir("/dev/shm")


def change(queue, model):
    base, view, parameter, leaf, sparse, empty = queue.get()
    late_view = queue.get()
    assert view.untyped_storage().data_ptr() == base.data_ptr() == late_view.data_ptr() - 8
    assert (view.stride(), view.storage_offset()) == ((1, 4), 4)
    assert type(parameter) is torch.nn.Parameter and parameter.requires_grad and leaf.requires_grad
    assert sparse.to_dense().equal(torch.eye(2)) and empty.shape == (0, 2)
    view += 1
    model.weight.data.fill_(3)
    queue.put(torch.ones(3, dtype=torch.bfloat16))


def tensors_stay_what_they_are(mp):
    queue = mp.SimpleQueue()
    base = torch.zeros(3, 4)
    as_numpy = base.numpy()
    parameter, leaf = torch.nn.Parameter(torch.ones(2)), torch.ones(2, requires_grad=True)
    model = torch.nn.Linear(2, 2).share_memory()
    assert not base.is_shared() and model.weight.is_shared()
    queue.put((base, base[1:].T, parameter, leaf, torch.eye(2).to_sparse(), torch.ones(0, 2)))
    queue.put(base[0, 2:])
    finish(start(mp, change, queue, model))
    assert base.sum(1).tolist() == [0, 4, 4] and model.weight.eq(3).all() and not as_numpy.any()
    assert queue.get().tolist() == [1, 1, 1]

    tensors = [torch.tensor(i) for i in range(2000)]
    for i, tensor in enumerate(tensors):
        queue.put(tensor)
        assert queue.get() == i


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    torch.set_num_threads(1)
    hmem_shim.torch.install()
    for name in sys.argv[2:]:
        globals()[name](torch.multiprocessing.get_context(sys.argv[1]))
    # A DataLoader does not join its queues' threads. Python's exit can stop one between
    # unlinking a semaphore and telling the resource tracker, which then complains.
    for thread in threading.enumerate():
        if thread.name == "QueueFeederThread":
            thread.join(30)
