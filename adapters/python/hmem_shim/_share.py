# SPDX-License-Identifier: MIT
"""Sharing an array with any process on the machine, by a handle."""

import errno
import json
import time
import weakref
from contextlib import suppress
from typing import Any

from hmem_shim import _buffer, _channel, _core, _ticket
from hmem_shim._buffer import Buffer
from hmem_shim._core import Array, Export, Import
from hmem_shim._pool import pool

_MAGIC = b"hmem_shim.Array "
# DLPack's numbers for CUDA and ROCm, whose streams it passes as libshim takes them.
_STREAMED = 2, 10


class Handle:
    """The permission to open an array. str() and bytes() give the secret, and repr() hides it."""

    def __init__(self, handle: "Handle | str | bytes") -> None:
        if isinstance(handle, str):
            raw = _core.parse_handle(handle.encode(errors="replace"))
        elif isinstance(handle, (Handle, bytes, bytearray, memoryview)):
            raw = bytes(handle)
            if len(raw) != _core.HANDLE_SIZE:
                raw = _core.parse_handle(raw)
        else:
            raise TypeError(f"a handle is a Handle, str or bytes, not {type(handle).__name__}")
        self._raw: bytes = raw

    def __bytes__(self) -> bytes:
        return self._raw

    def __str__(self) -> str:
        return _core.format_handle(self._raw)

    def __repr__(self) -> str:
        return f"<hmem_shim.{type(self).__name__}: str() gives its secret text>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and self._raw == other._raw

    def __hash__(self) -> int:
        return hash(self._raw)

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self._raw,)


class Share(Handle):
    """A handle that keeps its array alive. It works until close(), or until both are gone."""

    def __init__(self, export: Export, kept: object) -> None:
        super().__init__(export.handle)
        self._export = export
        self._kept = kept

    def close(self) -> None:
        """Makes the handle stale. Arrays that were opened stay valid."""
        self._export.release()
        self._kept = None

    def __enter__(self) -> "Share":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def share(
    obj: object,
    *,
    readonly: bool = False,
    widen_range: bool = False,
    widen_access: bool = False,
    stream: Any = None,
) -> Share:
    """Offers the memory of an Array, a buffer or a DLPack object to whoever gets the handle.

    widen_range agrees that they can reach the neighbours of a slice, and widen_access that they
    could write to a read-only share by bypassing libshim. With a GPU stream, open() waits for the
    work that is now queued on it. Without one, this call waits for the default stream.
    """
    stream = getattr(stream, "cuda_stream", stream)
    if stream and hasattr(obj, "__dlpack_device__") and obj.__dlpack_device__()[0] in _STREAMED:
        array = _core.from_dlpack(obj, stream)
    else:
        array = _core.asarray(obj)
    if stream is None:
        _core.synchronize(array)
    span = _core.span(array)
    readonly = readonly or array.readonly
    if not widen_range and _has_gaps(array):
        raise _exposes()
    flags = _core.WIDEN_ACCESS if widen_access else 0
    layout = [array.shape, array.dtype, array.strides, array.address - span.address]

    with pool:
        buffer = pool.containing(span.address) if span.nbytes else None
        source, id = _prepare(buffer, span, readonly, widen_range) if buffer else (span, None)
        flags |= _core.WIDEN_RANGE if widen_range or buffer else 0
        metadata = _MAGIC + json.dumps([id, *layout], separators=(",", ":")).encode()
        try:
            export = Export(source, flags, readonly, metadata, stream)
        except OSError as error:
            raise _in_our_words(error) from None
        if buffer:
            buffer.counted = buffer.movable = False
            buffer.shares = [*filter(None, buffer.shares), export]
        else:
            _keep_while_alive(export, obj)
    return Share(export, (obj, array))


def _has_gaps(array: Array) -> bool:
    reach = array.itemsize
    for step, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and step > reach and array.nbytes:
            return True
        reach += step * (length - 1)
    return False


def _exposes() -> OSError:
    return PermissionError(
        errno.EPERM,
        "sharing this would expose its neighbours in memory; agree with widen_range=True, or "
        "share a copy from hmem_shim.array()",
    )


def _prepare(
    buffer: Buffer, span: Array, readonly: bool, widen_range: bool
) -> tuple[Array | tuple[int, int, int], str | None]:
    """What to export, and the buffer's id if an importer may treat it as one of its pool."""
    whole = span.nbytes == buffer.size
    if not whole and not widen_range:
        raise _exposes()
    alone = pool.make_reach(buffer, _channel.UNKNOWN)
    if not alone and buffer.home is None:
        raise OSError(
            errno.EOPNOTSUPP,
            "this process does not hold the array's file; share a copy from hmem_shim.array()",
        )
    if not alone and not widen_range:
        raise _exposes()
    # A file cannot be sealed while its last use has left it an export for writing.
    if readonly:
        buffer.withdraw_read(time.monotonic())
    source = buffer.range(span.address - buffer.memory.address, span.nbytes)
    return source, buffer.id.hex() if whole and alone and not readonly else None


def _in_our_words(error: OSError) -> OSError:
    text = str(error.strerror)
    for theirs, ours in (
        ("SHIM_EXPORT_WIDEN_RANGE", "widen_range=True"),
        ("SHIM_EXPORT_WIDEN_ACCESS", "widen_access=True"),
        (", or ask for SHIM_EXPORT_ENFORCED", ""),
        ("shim_mem_alloc()", "hmem_shim.empty()"),
    ):
        text = text.replace(theirs, ours)
    return type(error)(error.errno, text)


def _keep_while_alive(export: Export, obj: object) -> None:
    """The text of a handle must work although the Share itself was dropped."""
    for link in "base", "_base", "obj":
        with suppress(TypeError):
            while (base := getattr(obj, link, None)) is not None and weakref.ref(base):
                obj = base
    with suppress(TypeError):
        weakref.finalize(obj, export.release)


def open(handle: Handle | str | bytes, *, readonly: bool = False) -> Array:
    """The array that a handle names. One that a C program has exported is an array of bytes."""
    raw = bytes(Handle(handle))
    source = Import(raw, readonly=readonly)
    memory = source.memory()
    if not source.metadata.startswith(_MAGIC):
        return memory
    try:
        id, *layout = json.loads(source.metadata[len(_MAGIC) :])
        if id and not memory.readonly:
            id = bytes.fromhex(id)[: _buffer.ID_SIZE]
            memory = _ticket.adopt(raw, id, memory.nbytes, memory.device == "cpu")
        return _core.view(memory, *layout)
    except (TypeError, ValueError) as error:
        raise OSError(errno.EPROTO, f"the export's metadata describes no array: {error}") from None
