# SPDX-License-Identifier: GPL-2.0
"""Exports and sends a framework's tensors: tensors.py LIBSHIM torch|cupy|cupy_async|jax

Prints a line for each tensor: "exported", or why it could not be.
"""

import ctypes
import errno
import hashlib
import subprocess
import sys
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

SIZES = (1000, 3 << 20, 70 << 20)
HANDLE_SIZE = 256
WIDEN_RANGE = 1

shim = ctypes.CDLL(sys.argv[1])
shim.shim_last_error.restype = ctypes.c_char_p
for name in ("shim_export_handle", "shim_import_ptr", "shim_endpoint_address"):
    getattr(shim, name).restype = c_void_p
ctx, ep, self = c_void_p(), c_void_p(), c_uint64()


def check(result: int) -> None:
    if result < 0:
        raise OSError(-result, shim.shim_last_error().decode())


def upload(framework: str, values: Any) -> tuple[Any, int]:
    """Returns a tensor that the framework has finished, and its address."""
    if framework == "torch":
        import torch

        tensor = torch.from_numpy(values).cuda()
        torch.cuda.synchronize()
        return tensor, tensor.data_ptr()
    if framework == "jax":
        import jax

        tensor = jax.device_put(values, jax.devices("gpu")[0]).block_until_ready()
        return tensor, tensor.unsafe_buffer_pointer()
    import cupy

    if framework == "cupy_async":
        cupy.cuda.set_allocator(cupy.cuda.malloc_async)
    tensor = cupy.asarray(values)
    cupy.cuda.runtime.deviceSynchronize()
    return tensor, tensor.data.ptr


def send_to_self(address: int, size: int) -> bytes:
    seen = ctypes.create_string_buffer(size)
    check(shim.shim_recv(ep, self, seen, c_size_t(size), None))
    while (
        err := shim.shim_send(ep, self, c_void_p(address), c_size_t(size), None)
    ) == -errno.EAGAIN:
        check(shim.shim_poll(ep, None, c_size_t(0)))
    check(err)
    for _ in range(2):
        assert shim.shim_wait(ep, (c_uint64 * 8)(), c_size_t(1), 60000) == 1
    return seen.raw


def read_import(handle: bytes, size: int) -> bytes:
    imp, seen = c_void_p(), ctypes.create_string_buffer(size)
    check(shim.shim_import_open(ctx, handle, None, byref(imp)))
    check(shim.shim_mem_copy(ctx, seen, c_void_p(shim.shim_import_ptr(imp)), c_size_t(size)))
    check(shim.shim_import_release(imp))
    return seen.raw


def export(address: int, expected: bytes) -> str:
    exp, opts = c_void_p(), (c_uint32 * 12)(48, WIDEN_RANGE)
    err = shim.shim_export_mem(ctx, c_void_p(address), c_size_t(len(expected)), opts, byref(exp))
    if err == -errno.EOPNOTSUPP:
        return str(shim.shim_last_error().decode())
    check(err)
    handle = ctypes.string_at(shim.shim_export_handle(exp), HANDLE_SIZE)
    digest = subprocess.check_output(
        [sys.executable, *sys.argv[:2], "import", str(len(expected))], input=handle
    )
    assert digest == hashlib.sha256(expected).digest()
    check(shim.shim_export_release(exp))
    return "exported"


def main() -> None:
    check(shim.shim_context_open(None, byref(ctx)))
    if sys.argv[2] == "import":
        seen = read_import(sys.stdin.buffer.read(), int(sys.argv[3]))
        sys.stdout.buffer.write(hashlib.sha256(seen).digest())
        return

    # The framework loads CUDA after this.
    check(shim.shim_endpoint_open(ctx, None, byref(ep)))
    check(shim.shim_peer_add(ep, c_void_p(shim.shim_endpoint_address(ep)), byref(self)))
    import numpy

    tensors = []
    for size in SIZES:
        values = numpy.random.default_rng(size).integers(0, 256, size, dtype="uint8")
        tensor, address = upload(sys.argv[2], values)
        tensors.append(tensor)
        assert send_to_self(address, size) == values.tobytes()
        print(export(address, values.tobytes()))
    check(shim.shim_endpoint_close(ep))
    check(shim.shim_context_close(ctx))


main()
