# SPDX-License-Identifier: MIT
"""What the buffer protocol and DLPack do not tell about other libraries' arrays."""

import sys
from contextlib import suppress
from typing import Any

from hmem_shim import _dtypes

# numpy's dtype.isbuiltin for a type from another package.
_USER_DEFINED = 2


def is_immutable(obj: object) -> bool:
    """These set no read-only flag in their capsules."""
    return type(obj).__module__.startswith(("jax", "pyarrow"))


def _is_torch(obj: object) -> bool:
    return isinstance(obj, getattr(sys.modules.get("torch"), "Tensor", ()))


def check_values(obj: Any) -> None:
    if _is_torch(obj) and obj.is_neg():
        raise BufferError("the tensor's memory has the opposite sign; use tensor.resolve_neg()")


def forbid_resize(obj: Any) -> None:
    """torch's resize_() would free the memory under a capsule, but not under a numpy view."""
    if _is_torch(obj) and obj.is_cpu and obj.untyped_storage().resizable():
        empty = obj.new_empty(0, dtype=sys.modules["torch"].uint8)
        with suppress(RuntimeError):  # numpy is not installed.
            empty.set_(obj.untyped_storage()).numpy()


def extension_type(obj: Any) -> str | None:
    """The dtype of a numpy array that neither protocol takes, such as ml_dtypes' bfloat16."""
    if getattr(getattr(obj, "dtype", None), "isbuiltin", 0) != _USER_DEFINED:
        return None
    dtype = _dtypes.parse(obj.dtype)
    return dtype.name if dtype.bits == 8 * obj.itemsize else None
