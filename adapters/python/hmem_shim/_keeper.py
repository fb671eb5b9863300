# SPDX-License-Identifier: MIT
"""Keeps what a child had queued when it exited, until that is read.

The keeper is a thread of the topmost process that has imported the package and started a
child. An exiting process has it take over each unread ticket. A receiver that finds the sender
gone asks the keeper, which sends the buffer on.
"""

import errno
import hashlib
import hmac
import os
import secrets
import select
import socket
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from hmem_shim import _channel, _pool, _ticket
from hmem_shim._buffer import Buffer, Offer
from hmem_shim._channel import Watch
from hmem_shim._core import Array
from hmem_shim._pool import pool

# An operation, the keeper's key, a count of messages and their deadline. A ticket follows.
_REQUEST = struct.Struct("=c16sqd")
_REQUEST_MAX = _REQUEST.size + _ticket.SIZE_MAX
_KEEP, _RECOUNT, _CLAIM, _PROVE = b"k", b"r", b"c", b"p"
# 0 or an errno. The answer to a claim has a ticket after it.
_REPLY = struct.Struct("=i")
# A receiver that raced with the sender's exit may be missing from the count, and asks at once.
GRACE = 1.0


class Address(NamedTuple):
    # Only the keeper's descendants know it. Receivers need only the name.
    key: bytes

    @property
    def name(self) -> bytes:
        return hashlib.sha256(self.key).digest()[:8]

    def is_alive(self) -> bool:
        with suppress(OSError), _connect(self.name):
            return True
        return False

    def is_genuine(self) -> bool:
        """Once the keeper has ended, anyone may listen under its name."""
        nonce = secrets.token_bytes(16)
        with suppress(OSError, struct.error):
            proof = _ask(self.name, _REQUEST.pack(_PROVE, nonce, 0, 0))
            return hmac.compare_digest(proof, hmac.digest(self.key, nonce, "sha256"))
        return False


@dataclass(slots=True)
class _Kept:
    memory: Array
    unread: int
    watch: Watch | None
    since: float


def _path(name: bytes) -> str:
    return f"\0hmem-shim-keeper-{name.hex()}"


def _new_socket() -> socket.socket:
    sock = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    sock.settimeout(None)
    return sock


class Keeper:
    def __init__(self) -> None:
        self.address = Address(secrets.token_bytes(16))
        self._kept: dict[bytes, _Kept] = {}
        self._socket = _new_socket()
        self._socket.bind(_path(self.address.name))
        threading.Thread(target=self._serve_forever, name="hmem-shim keeper", daemon=True).start()

    def close_in_child(self) -> None:
        self._socket.close()
        self._kept.clear()

    def take(self, ticket: bytes) -> tuple[Array, Watch | None]:
        with pool:
            kept = self._kept.get(ticket)
            if not kept:
                raise OSError(errno.ESTALE, "the keeper does not have it")
            kept.unread -= 1
            return kept.memory, kept.watch

    def _serve_forever(self) -> None:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        swept = 0.0
        while True:
            if poll.poll(1000 * _pool.SWEEP_PERIOD if self._kept else None):
                with suppress(OSError, struct.error):
                    self._serve()
            if time.monotonic() - swept > _pool.SWEEP_PERIOD:
                self._sweep(time.monotonic())
                swept = time.monotonic()

    def _sweep(self, now: float) -> None:
        with pool:
            for ticket, kept in list(self._kept.items()):
                if kept.unread <= 0:
                    kept.watch = None
                if kept.watch.expired(now) if kept.watch else now - kept.since > GRACE:
                    del self._kept[ticket]

    def _serve(self) -> None:
        # A fork must not copy a descriptor that the child would know nothing of.
        with pool:
            request, fds, _, client = socket.recv_fds(self._socket, _REQUEST_MAX, 1)
            try:
                operation, key, count, deadline = _REQUEST.unpack_from(request)
                trusted = secrets.compare_digest(key, self.address.key)
                if not trusted and operation not in (_CLAIM, _PROVE):
                    return
                watch = Watch(_channel.UNKNOWN, None, deadline)
                if operation == _KEEP and fds:
                    watch = (_channel.find(fds[0]) or _channel.UNKNOWN).watch(fds[0])
            finally:
                for fd in fds:
                    os.close(fd)
        ticket = request[_REQUEST.size :]
        reply = _REPLY.pack(0)
        try:
            if operation == _CLAIM:
                reply += self._send_on(ticket)
            elif operation == _PROVE:
                reply += hmac.digest(self.address.key, key, "sha256")
            elif operation == _KEEP:
                self._kept[ticket] = _Kept(_ticket.redeem(ticket), count, watch, time.monotonic())
            elif ticket in self._kept:
                with pool:
                    self._kept[ticket].unread += count
                    self._kept[ticket].since = time.monotonic()
        except OSError as error:
            reply = _REPLY.pack(error.errno or errno.EIO)
        except MemoryError:
            reply = _REPLY.pack(errno.ENOMEM)
        if client:
            self._socket.sendto(reply, socket.MSG_DONTWAIT, client)

    def _send_on(self, ticket: bytes) -> bytes:
        memory, watch = self.take(ticket)
        where = (watch.channel, watch.fd) if watch else (_channel.UNKNOWN, None)
        return _ticket.issue(memory, *where) or _ticket.issue_copy(memory, *where)


def _connect(name: bytes) -> socket.socket:
    sock = _new_socket()
    try:
        sock.bind("")
        sock.connect(_path(name))
    except OSError:
        sock.close()
        raise
    return sock


def _ask(name: bytes, request: bytes, fd: int | None = None) -> bytes:
    with _connect(name) as sock:
        if fd is None:
            sock.send(request)
        else:
            socket.send_fds(sock, [request], [fd])
        poll = select.poll()
        poll.register(sock, select.POLLIN)
        # A datagram socket does not report its peer's end, but connecting again does.
        while not poll.poll(200):
            _connect(name).close()
        reply = sock.recv(_REPLY.size + _ticket.SIZE_MAX)
    (code,) = _REPLY.unpack_from(reply)
    if code:
        raise OSError(code, f"the process that keeps queued arrays failed: {os.strerror(code)}")
    return reply[_REPLY.size :]


def claim(name: bytes, ticket: bytes) -> Array:
    return _ticket.redeem(_ask(name, _REQUEST.pack(_CLAIM, b"", 0, 0) + ticket))


def hand_over(address: Address, buffer: Buffer, offer: Offer) -> None:
    """Ends the offer, once the keeper has taken it over."""
    unread = offer.unread(offer.export.counts())
    if unread <= 0 or not offer.watch:
        return
    ticket = _ticket.encode(buffer, offer)
    request = _REQUEST.pack(_KEEP, address.key, unread, offer.watch.deadline)
    _ask(address.name, request + ticket, offer.watch.fd)
    offer.sent += 1
    offer.export.revoke()
    change = offer.unread(offer.export.counts()) - unread
    if change:
        _ask(address.name, _REQUEST.pack(_RECOUNT, address.key, change, 0) + ticket)
