# SPDX-License-Identifier: GPL-2.0
"""Arrays on the host, with the libraries that make and consume them."""

import ctypes
import gc
import pickle
import weakref

import numpy as np
import pyarrow as pa
import pytest
import torch

import hmem_shim as hs

NUMPY_TYPES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 "
    "complex64 complex128"
).split()
TORCH_TYPES = (
    "bfloat16 complex32 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz "
    "float8_e8m0fnu float4_e2m1fn_x2"
).split()
VIEWS = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x[1:, ::2],
    lambda x: x[::-1, :, ::-2],
    lambda x: x[1, 2, 3, ...],
    lambda x: x[:0],
    lambda x: np.broadcast_to(x[0, 0], (3, 4)),
]


def test_numpy_types():
    for name in NUMPY_TYPES:
        a = hs.empty((2, 3), np.dtype(name))
        for x in np.from_dlpack(a), np.asarray(a):
            assert (x.dtype, x.shape, x.ctypes.data) == (name, (2, 3), a.address)
            assert hs.asarray(x).dtype == hs.from_dlpack(x).dtype == a.dtype == name


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_types_that_numpy_lacks():
    for name in TORCH_TYPES:
        a = hs.empty(4, getattr(torch, name))
        t = torch.from_dlpack(a)
        assert (t.dtype, t.data_ptr(), t.nbytes) == (getattr(torch, name), a.address, a.nbytes)
        assert hs.asarray(t).dtype == name
        assert np.asarray(a).dtype.kind == "V" and len(bytes(a)) == a.nbytes


def test_packed_types():
    for name, nbytes in ("float4_e2m1fn", 3), ("float6_e3m2fn", 4), ("int4", 3), ("int8_x4", 20):
        a = hs.from_dlpack(hs.empty(5, name).__dlpack__(max_version=(1, 1)))
        assert (a.dtype, a.shape, a.nbytes, len(bytes(a))) == (name, (5,), nbytes, nbytes)


@pytest.mark.parametrize("wrap", [hs.asarray, hs.from_dlpack])
def test_strides(wrap):
    for take in VIEWS:
        x = take(np.arange(24, dtype="int32").reshape(2, 3, 4))
        a = wrap(x)
        assert a.tobytes() == x.tobytes() and a.readonly != x.flags.writeable
        for y in np.from_dlpack(a), np.asarray(a), np.asarray(hs.array(x)):
            assert np.array_equal(x, y)


def test_a_contiguous_buffer_is_refused_for_a_strided_array():
    with pytest.raises(BufferError, match="contiguous"):
        np.frombuffer(hs.asarray(np.arange(8)[::2]))


def test_records_become_bytes_and_objects_are_refused():
    records = np.zeros(3, [("Only", "i4"), ("b", "u1")])
    records["Only"] = 7
    assert hs.asarray(records).shape == (3, 5)
    assert np.from_dlpack(hs.asarray(records["Only"])).tolist() == [7, 7, 7]
    assert hs.asarray(np.zeros(2, ">f4")).dtype == "uint8"
    with pytest.raises(TypeError, match="objects"):
        hs.asarray(np.array([None]))


def test_memory_lives_as_long_as_any_view():
    source = np.arange(4)
    alive = weakref.ref(source)
    t = torch.from_dlpack(hs.asarray(source))
    unused = hs.from_dlpack(source).__dlpack__()
    del source
    gc.collect()
    assert t.tolist() == [0, 1, 2, 3]
    del t
    assert alive() is not None
    del unused
    assert alive() is None


def test_read_only_memory_is_copied_for_dlpack():
    data = bytes(range(8))
    a = hs.asarray(data)
    torch.from_dlpack(a).zero_()
    assert data == bytes(range(8))
    assert np.asarray(a).ctypes.data == a.address and not np.asarray(a).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        np.from_dlpack(a, copy=False)
    with pytest.raises(TypeError, match="not writable"):
        ctypes.c_char.from_buffer(a)


def test_a_copy_on_request():
    a = hs.array(np.arange(4))
    x = np.from_dlpack(a, copy=True)
    assert x.ctypes.data != a.address and x.tolist() == [0, 1, 2, 3]


def test_pyarrow():
    a = hs.array(pa.array([1, 2, 3], pa.int16()))
    assert np.asarray(a).tolist() == [1, 2, 3] and a.dtype == "int16"
    assert pa.py_buffer(a).address == a.address


def test_jax(run):
    # Its threads would be a hazard for the tests that fork.
    run("""
        import jax.numpy as jnp
        import hmem_shim as hs
        for dtype in jnp.float32, jnp.bfloat16:
            a = hs.array(jnp.arange(6, dtype=dtype).reshape(2, 3))
            x = jnp.from_dlpack(a)
            assert a.dtype == hs.empty(1, dtype).dtype == x.dtype.name
            assert x.tolist() == [[0, 1, 2], [3, 4, 5]] and x.unsafe_buffer_pointer() == a.address
    """)


def test_plain_pickle_copies():
    a = hs.asarray(np.arange(6.0).reshape(2, 3).T)
    b = pickle.loads(pickle.dumps(a))
    assert b.address != a.address and np.array_equal(a, b)


@pytest.mark.parametrize(
    "call, error, text",
    [
        (lambda: hs.empty(-1), ValueError, "negative"),
        (lambda: hs.empty((1 << 40, 1 << 40)), ValueError, "address space"),
        (lambda: hs.empty(1 << 70), ValueError, "address space"),
        (lambda: hs.empty((1,) * 65), ValueError, "64 dimensions"),
        (lambda: hs.empty(1 << 50, "uint8"), OSError, "ask for less"),
        (lambda: hs.empty(1.5), TypeError, "integer"),
        (lambda: hs.empty(1, "float33"), TypeError, "unknown dtype"),
        (lambda: hs.empty(1, device="gpu"), ValueError, "unknown device"),
        (lambda: hs.empty(1).__dlpack__(stream=5), ValueError, "no streams"),
        (lambda: hs.asarray([1]), TypeError, "neither"),
        (lambda: hs.from_dlpack(1), TypeError, "neither"),
        (lambda: hs.Array(), TypeError, "empty"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()
