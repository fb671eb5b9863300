# SPDX-License-Identifier: GPL-2.0
"""Programs that use Arrays on the fake GPUs. Usage: gpu_scenarios.py DEVICE_KIND NAME..."""

import ctypes
import multiprocessing
import os
import pickle
import sys
import threading
from types import SimpleNamespace

import numpy as np

import hmem_shim as hs
from helpers import finish, start

DLPACK_DEVICES = {"cuda": 2, "rocm": 10, "ze": 14}
VALUES = np.arange(24, dtype="int32").reshape(4, 6)
spawn = multiprocessing.get_context("spawn")


def raises(error, call):
    try:
        call()
    except error:
        return True


def on_host(a):
    return np.from_dlpack(a, device="cpu")


def tensor_in(capsule):
    """The words of the DLTensor in an unversioned capsule."""
    get = ctypes.pythonapi.PyCapsule_GetPointer
    get.restype, get.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
    return (ctypes.c_uint64 * 6).from_address(get(capsule, b"dltensor"))


def transpose(a):
    capsule = a.__dlpack__()
    for words in tensor_in(capsule)[3:5]:
        pair = (ctypes.c_int64 * 2).from_address(words)
        pair[:] = pair[::-1]
    return hs.from_dlpack(capsule)


def dlpack_both_ways(kind):
    a = hs.array(VALUES.T, device=f"{kind}:1")
    assert a.device == f"{kind}:1" and a.__dlpack_device__() == (DLPACK_DEVICES[kind], 1)
    assert np.array_equal(on_host(a), VALUES.T) and a.tobytes() == VALUES.T.tobytes()
    assert raises(BufferError, lambda: memoryview(a))
    assert raises(BufferError, lambda: a.__dlpack__(dl_device=(1, 0), copy=False))
    assert pickle.loads(pickle.dumps(a)).tobytes() == a.tobytes()

    transposed = transpose(a)
    assert (transposed.address, transposed.device) == (a.address, a.device)
    assert np.array_equal(on_host(transposed), VALUES)

    for stream in {"cuda": [0], "rocm": [1, 2], "ze": []}[kind]:
        assert raises(ValueError, lambda stream=stream: a.__dlpack__(stream=stream))


def send_and_exit(queue, device):
    queue.put(hs.array(VALUES, device=device))


def check(queue, writable, read_only):
    for a in queue.get(), queue.get(), hs.open(writable), hs.open(read_only):
        assert a.device != "cpu" and np.array_equal(on_host(a), VALUES), (a, on_host(a))
    assert a.readonly and hs.from_dlpack(a.__dlpack__()).address != a.address
    assert raises(BufferError, lambda: a.__dlpack__(copy=False))


def between_processes(kind):
    queue = spawn.SimpleQueue()
    for _ in range(2):
        finish(start(spawn, send_and_exit, queue, kind))
    a = queue.get()
    queue.put(a)
    b = hs.array(a)
    assert raises(PermissionError, lambda: hs.share(b, readonly=True))
    read_only = hs.share(b, readonly=True, widen_access=True)
    finish(start(spawn, check, queue, hs.share(b), read_only))


def through_an_endpoint(kind):
    with hs.Endpoint() as ep:
        ep.send(ep.connect(ep.address), hs.array(VALUES, device=kind), timeout=30)
        assert np.array_equal(on_host(ep.recv(device=kind, timeout=30)), VALUES)


class Producer:
    """As a framework's tensor may, it has work pending that the consumer's stream must await."""

    def __init__(self, kernels):
        self.kernels, self.array = kernels, hs.array(np.zeros_like(VALUES), device="cuda")
        self.timer = threading.Timer(0.2, kernels.release)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream=-1, max_version=None):
        if stream != -1:
            arguments = stream, self.array.address, VALUES.ctypes.data, VALUES.nbytes
            self.kernels.launch(*map(ctypes.c_void_p, arguments))
            self.timer.start()
        return self.array.__dlpack__(stream=-1)


def streams(_):
    kernels = ctypes.CDLL(os.environ["BUILD_DIR"] + "/selftests/python/libkernel.so")
    cuda = ctypes.CDLL("libcuda.so.1")
    context, stream = ctypes.c_void_p(), ctypes.c_void_p()
    non_blocking = 1
    assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    assert not cuda.cuCtxPushCurrent_v2(context)
    assert not cuda.cuStreamCreate(ctypes.byref(stream), non_blocking)

    def read_on_stream(a):
        """Unlike libshim's copies, this waits for nothing but @stream."""
        a.__dlpack__(stream=stream.value)
        got = np.zeros_like(VALUES)
        arguments = got.ctypes.data, a.address, a.nbytes, stream.value
        assert not cuda.cuMemcpyAsync(*map(ctypes.c_void_p, arguments))
        assert not cuda.cuStreamSynchronize(stream)
        return got

    assert np.array_equal(on_host(hs.array(Producer(kernels))), VALUES)
    assert np.array_equal(read_on_stream(hs.from_dlpack(Producer(kernels))), VALUES)
    for named in None, stream.value:
        share = hs.share(Producer(kernels), stream=named)
        assert np.array_equal(read_on_stream(hs.open(share)), VALUES)

    with hs.Endpoint() as ep:
        peer, busy = ep.connect(ep.address), Producer(kernels)
        ep.send(peer, Producer(kernels), stream=SimpleNamespace(cuda_stream=stream.value))
        assert np.array_equal(ep.recv(timeout=30), VALUES)
        busy.__dlpack__(stream=stream.value)
        ep.send(peer, transpose(busy.array), stream=stream.value)
        assert np.array_equal(ep.recv(timeout=30), VALUES.T)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        globals()[name](sys.argv[1])
