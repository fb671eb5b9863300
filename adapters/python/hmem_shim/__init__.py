# SPDX-License-Identifier: MIT
"""Arrays and tensors between processes, with no copy."""

from hmem_shim import _core, _reduction  # noqa: F401
from hmem_shim._core import Address, Array, InvalidError, Region, asarray, from_dlpack
from hmem_shim._create import array, empty
from hmem_shim._endpoint import Endpoint
from hmem_shim._share import Handle, Share, open, share

__all__ = [
    "Address",
    "Array",
    "Endpoint",
    "Handle",
    "InvalidError",
    "Region",
    "Share",
    "array",
    "asarray",
    "empty",
    "from_dlpack",
    "open",
    "share",
]
__version__ = _core.version()
