# SPDX-License-Identifier: MIT
"""Arrays and tensors between processes, with no copy."""

from hmem_shim import _core
from hmem_shim._core import Array, InvalidError, asarray, from_dlpack
from hmem_shim._create import array, empty

__all__ = [
    "Array",
    "InvalidError",
    "array",
    "asarray",
    "empty",
    "from_dlpack",
]
__version__ = _core.version()
