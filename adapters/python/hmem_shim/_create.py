# SPDX-License-Identifier: MIT
"""Making Arrays that can be shared."""

from collections.abc import Iterable, Iterator
from typing import SupportsIndex

from hmem_shim import _core
from hmem_shim._core import Array
from hmem_shim._pool import pool


def empty(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: object = "float64",
    device: object = "cpu",
) -> Array:
    """An Array that other processes can map. Its contents are undefined."""
    shape = tuple(shape) if isinstance(shape, Iterator) else shape
    memory = pool.allocate(_core.size_of(shape, dtype), _core.canonical_device(device))
    return _core.view(memory, shape, dtype)


def array(obj: object, device: object = None) -> Array:
    """Like empty(), with a copy of any buffer or DLPack object; by default on its device."""
    source = _core.asarray(obj)
    result = empty(source.shape, source.dtype, source.device if device is None else device)
    _core.copy(result, source)
    return result


def from_bytes(data: bytes, shape: tuple[int, ...], dtype: str, device: str) -> Array:
    """Undoes a plain pickle, which names this function."""
    return array(_core.view(_core.asarray(data), shape, dtype), device)
