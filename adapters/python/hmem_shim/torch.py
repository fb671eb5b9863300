# SPDX-License-Identifier: MIT
"""Sends torch's CPU tensors across multiprocessing through libshim, in place of /dev/shm.

torch pickles a tensor as a view of its storage, so only storages need handling here.
"""

import ctypes
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import UntypedStorage
from torch.multiprocessing import reductions

from hmem_shim import _core, _family
from hmem_shim._core import Array
from hmem_shim._pool import pool

__all__ = ["install"]

_torch_is_shared: Any = UntypedStorage.is_shared
_torch_share_memory: Any = UntypedStorage.share_memory_
_torch_new_shared: Any = UntypedStorage._new_shared
_torch_reduce: Any = reductions.reduce_storage


def install() -> None:
    """Takes effect in this process, and in those that multiprocessing starts from it later."""
    ForkingPickler.register(UntypedStorage, _reduce)
    patched: Any = UntypedStorage
    patched.is_shared = _is_shared
    patched.share_memory_ = _share_memory
    # A DataLoader's worker collates its batch into a storage from here.
    patched._new_shared = staticmethod(_new_shared)
    _family.pass_to_children("hmem_shim.torch", _Installation())


class _Installation:
    def __reduce__(self) -> tuple[Any, ...]:
        return _install_in_child, ()


def _install_in_child() -> _Installation:
    install()
    return _Installation()


def _is_ours_to_move(storage: UntypedStorage) -> bool:
    return storage.device.type == "cpu" and storage.nbytes() > 0 and not _torch_is_shared(storage)


def _is_shared(storage: UntypedStorage) -> bool:
    with pool:
        return bool(_torch_is_shared(storage) or pool.containing(storage.data_ptr()))


def _storage_over(array: Array) -> UntypedStorage:
    return torch.frombuffer(array, dtype=torch.uint8).untyped_storage()


def _bytes_of(storage: UntypedStorage) -> Array:
    return _core.foreign(storage.data_ptr(), storage.nbytes(), storage)


def _new_shared(size: int, *, device: Any = "cpu") -> Any:
    if torch.device(device).type != "cpu":
        return _torch_new_shared(size, device=device)
    if not size:
        return torch.empty(0, device=device).untyped_storage()
    return _storage_over(pool.allocate(size, "cpu"))


def _swap_memory(a: UntypedStorage, b: UntypedStorage) -> bool:
    """Exchanges the memory of two storages of one size, under all their tensors."""
    # torch has no call for it. In a StorageImpl, the vtable and the reference counts are
    # followed by the pointer, its deleter, the deleter's argument, the device and the size.
    words: Any = [(ctypes.c_uint64 * 5).from_address(storage._cdata + 16) for storage in (a, b)]
    for storage, found in zip((a, b), words, strict=True):
        if (found[0], found[4]) != (storage.data_ptr(), storage.nbytes()):
            return False
    words[0][:3], words[1][:3] = words[1][:3], words[0][:3]
    return True


def _move(storage: UntypedStorage) -> bool:
    """Moves it to shared memory in place, as torch does, so that both sides see changes."""
    with pool:
        if _is_shared(storage):
            return True
        memory = pool.allocate(storage.nbytes(), "cpu")
        _core.copy(memory, _bytes_of(storage))
        other = _storage_over(memory)
        if not _swap_memory(storage, other):
            return False
        # A numpy array may still point at the old memory.
        if not storage.resizable():
            vars(storage)["_hmem_shim_old_memory"] = other
        return True


def _share_memory(storage: UntypedStorage) -> Any:
    if _is_ours_to_move(storage) and _move(storage):
        return storage
    return _torch_share_memory(storage) if storage.nbytes() else storage


def _reduce(storage: UntypedStorage) -> Any:
    if not _is_ours_to_move(storage):
        return _torch_reduce(storage)
    _move(storage)
    return _storage_over, (_bytes_of(storage),)
