# SPDX-License-Identifier: MIT
"""Tickets: the bytes that stand for a buffer in one message, and are good for one receipt."""

import fcntl
import struct
import time

from hmem_shim import _buffer, _channel, _core
from hmem_shim._buffer import Buffer, Offer
from hmem_shim._channel import Channel
from hmem_shim._core import Array, Export, Import
from hmem_shim._pool import pool

# The buffer's id and size, and whether it is host memory that is alone in its file.
# The handle follows.
_HEADER = struct.Struct(f"={_buffer.ID_SIZE}sQ?")
SIZE_MAX = _HEADER.size + _core.HANDLE_SIZE
# Channels for which a buffer keeps its export although all was read.
OFFERS_MAX = 32
# A message cannot be read again, so wait long for a sender that is overloaded.
TIMEOUT_MS = 60_000


def encode(buffer: Buffer, offer: Offer) -> bytes:
    alone = buffer.memory.device == "cpu" and buffer.reaches(_channel.UNKNOWN)
    return _HEADER.pack(buffer.id, buffer.size, alone) + offer.export.handle.rstrip(b"\0")


def issue(array: Array, channel: Channel, fd: int | None) -> bytes | None:
    """Returns None unless @array is all of a buffer that can go to @channel as it is."""
    with pool:
        buffer = pool.whole(array)
        if not buffer or array.readonly or not pool.make_reach(buffer, channel):
            return None
        if channel not in buffer.offers:
            if len(buffer.offers) >= OFFERS_MAX:
                buffer.withdraw_read(time.monotonic())
            source = buffer.range(0, buffer.memory.nbytes)
            try:
                export = Export(source, _core.NOTIFY_IDLE | _core.WIDEN_RANGE)
            except PermissionError:
                # A read-only share has sealed it.
                return None
            buffer.offers[channel] = Offer(export)
        offer = buffer.offers[channel]
        offer.watch = channel.watch(fd)
        offer.sent += 1
        pool.start_sweeping()
        pool.sweep_later(buffer)
        return encode(buffer, offer)


def issue_copy(array: Array, channel: Channel, fd: int | None) -> bytes:
    """A ticket for a copy of @array in C order."""
    copy = _core.view(pool.allocate(array.nbytes, array.device), array.shape, array.dtype)
    _core.copy(copy, array)
    ticket = issue(copy, channel, fd)
    assert ticket
    return ticket


def redeem(ticket: bytes) -> Array:
    id, size, alone = _HEADER.unpack_from(ticket)
    return adopt(ticket[_HEADER.size :].ljust(_core.HANDLE_SIZE, b"\0"), id, size, alone)


def adopt(handle: bytes, id: bytes, size: int, alone: bool) -> Array:
    """Imports a buffer of another process's pool, or finds it mapped here already."""
    with pool:
        known = pool.lease(pool.by_id[id]) if id in pool.by_id else None
    wants_file = known is None and alone and _buffer.may_hold_file()
    flags = _core.IMPORT_NO_MAP | (_core.IMPORT_FD if wants_file else 0)
    file = Import(handle, flags, timeout_ms=TIMEOUT_MS)
    source = Import(handle, 0 if known is None else flags, timeout_ms=TIMEOUT_MS)
    with pool:
        if id not in pool.by_id:
            buffer = Buffer(source.memory())
            buffer.id, buffer.size, buffer.source = id, size, source
            source.exclusive = True
            if wants_file:
                buffer.keep_file(fcntl.fcntl(file.fd, fcntl.F_DUPFD_CLOEXEC, 3))
            pool.add(buffer)
        return pool.lease(pool.by_id[id])
