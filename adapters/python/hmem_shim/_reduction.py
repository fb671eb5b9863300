# SPDX-License-Identifier: MIT
"""How multiprocessing pickles an Array."""

import errno
from multiprocessing.reduction import ForkingPickler
from typing import Any

from hmem_shim import _channel, _core, _family, _keeper, _ticket
from hmem_shim._core import Array
from hmem_shim._pool import pool


def reduce(array: Array) -> tuple[Any, ...]:
    _core.synchronize(array)
    fd = _channel.writing_end()
    with pool:
        channel = _channel.find(fd) if array.nbytes and _family.may_send_handles() else None
        if not channel:
            return array.__reduce__()  # type: ignore[return-value]
        ticket = _ticket.issue(array, channel, fd)
        strides = array.strides if ticket and not array.contiguous else None
        offset = array.address - _core.span(array).address if strides else 0
        ticket = ticket or _ticket.issue_copy(array, channel, fd)
    keeper = _family.address.name if _family.address else b""
    return rebuild, (ticket, keeper, array.readonly, array.shape, array.dtype, strides, offset)


def rebuild(ticket: bytes, keeper: bytes, readonly: bool, *layout: Any) -> Array:
    return _core.view(_receive(ticket, keeper), *layout, readonly=readonly)


def _receive(ticket: bytes, keeper: bytes) -> Array:
    try:
        return _ticket.redeem(ticket)
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise
    try:
        if _family.keeper and keeper == _family.keeper.address.name:
            return _family.keeper.take(ticket)[0]
        return _keeper.claim(keeper, ticket)
    except OSError as error:
        if error.errno not in (errno.ESTALE, errno.ECONNREFUSED):
            raise
    raise OSError(
        errno.ESTALE,
        "a queued array is lost: its sender was killed before it was received, or the main "
        "process has ended",
    )


ForkingPickler.register(Array, reduce)
