# SPDX-License-Identifier: MIT
"""One buffer of shared memory: where its pages are, and whom it was offered to."""

import errno
import os
import resource
import weakref
from dataclasses import dataclass
from enum import IntEnum
from mmap import PAGESIZE

from hmem_shim import _channel, _core
from hmem_shim._channel import Channel, Watch
from hmem_shim._core import Array, Export, Import

# A receiver imports twice: for the file, and for the mapping, which libshim can then cache.
IMPORTS_PER_MESSAGE = 2
# A buffer with its own file takes two descriptors, and a third during a fork.
FILE_SHARE = 6
# Buffers and bytes in a slab. A channel's slabs double until they reach either.
SLAB_COUNT_MAX = 256
SLAB_BYTES_MAX = 4 << 30
ID_SIZE = 8

_with_files: set["Buffer"] = set()


def may_hold_file() -> bool:
    return len(_with_files) < resource.getrlimit(resource.RLIMIT_NOFILE)[0] // FILE_SHARE


def capacity_for(size: int) -> int:
    """Whole pages, in eight steps for each doubling, so that similar sizes share buffers."""
    step = max(PAGESIZE, 1 << size.bit_length() >> 4)
    return -(-max(size, 1) // step) * step


class Use(IntEnum):
    """What other processes do with a buffer."""

    IDLE = 0
    HELD = 1
    QUEUED = 2


@dataclass(slots=True)
class Offer:
    """A buffer's export for one channel. It stays for the next use, as receivers cache it."""

    export: Export
    sent: int = 0
    # Set while messages are unread.
    watch: Watch | None = None

    def unread(self, counts: tuple[int, int, int]) -> int:
        return self.sent - sum(counts) // IMPORTS_PER_MESSAGE


class Lease:
    """Every Array over a buffer refers to this, so its end tells that none is left."""

    __slots__ = ("__weakref__",)


class Buffer:
    """The pool's lock guards every buffer."""

    def __init__(self, memory: Array) -> None:
        # The same in every process that maps these pages.
        self.id = os.urandom(ID_SIZE)
        self.memory = memory
        # The bytes in use. The rest are zeros.
        self.size = 0
        self.lease: weakref.ref[Lease] | None = None
        # Whether it was made here, and whether move() may replace its pages.
        self.own = self.movable = False
        # It is exported from one of these: an allocation's pages, or else a file.
        self.home: Array | None = None
        self.fd: int | None = None
        # Set if the home is part of a slab, which only this channel may get.
        self.slab_of: Channel | None = None
        self.source: Import | None = None
        self.offers: dict[Channel, Offer] = {}
        self.shares: list[Export] = []
        # False once a process that is not counted may have it.
        self.counted = True
        self.forks = _core.forks()
        self.dropped_at = self.idle_since = 0.0

    @classmethod
    def allocate(cls, capacity: int, device: str) -> "Buffer":
        home = None
        try:
            if device != "cpu" or may_hold_file():
                home = _core.allocate(capacity, device)
        except OSError as error:
            if device != "cpu" or error.errno != errno.EMFILE:
                raise
        buffer = cls(_core.allocate_movable(capacity) if home is None else home)
        buffer.own, buffer.movable, buffer.home = True, home is None, home
        if home is not None and device == "cpu":
            _with_files.add(buffer)
        return buffer

    def keep_file(self, fd: int) -> None:
        self.fd = fd
        _with_files.add(self)

    def is_leased(self) -> bool:
        return bool(self.lease and self.lease())

    def poll(self, now: float) -> Use:
        use = Use.IDLE
        for channel, offer in list(self.offers.items()):
            try:
                holders, _, died = counts = offer.export.counts()
            except OSError:
                return Use.QUEUED
            # A holder that died may have left the memory to a child.
            self.counted &= not died
            if offer.unread(counts) <= 0:
                offer.watch = None
                use = max(use, Use.HELD if holders else Use.IDLE)
            elif offer.watch and offer.watch.expired(now):
                self.withdraw(channel)
            else:
                use = Use.QUEUED
        return use

    def withdraw(self, channel: Channel) -> None:
        export = self.offers.pop(channel).export
        try:
            export.revoke()
            holders, _, died = export.counts()
            self.counted &= not holders and not died
        except OSError:
            self.counted = False

    def withdraw_read(self, now: float) -> None:
        self.poll(now)
        for channel in [channel for channel, offer in self.offers.items() if not offer.watch]:
            self.withdraw(channel)

    def reaches(self, channel: Channel) -> bool:
        """Whether it can be exported there, and exposes nothing that was meant for others."""
        return self.fd is not None or (self.home is not None and self.slab_of in (None, channel))

    def may_move(self, now: float) -> bool:
        return self.movable and self.poll(now) == Use.IDLE and (self.counted or self.home is None)

    def move(self, channel: Channel) -> None:
        """Moves the pages to the channel's slab, at the same address."""
        capacity = self.memory.nbytes
        if channel is _channel.UNKNOWN:
            home = _core.allocate(capacity)
        else:
            home = _take_from_slab(channel, capacity)
        _core.move(self.memory, home)
        self._vacate()
        self.id = os.urandom(ID_SIZE)
        self.home, self.slab_of = home, channel
        self.offers.clear()
        if channel is _channel.UNKNOWN:
            self.slab_of = None
            _with_files.add(self)

    def _vacate(self) -> None:
        """Frees its pages in a slab, which may live on for long."""
        forked = self.is_leased() and self.forks != _core.forks()
        if self.slab_of and self.home is not None and self.counted and not forked:
            _core.discard(self.home)

    def range(self, offset: int, size: int) -> Array | tuple[int, int, int]:
        """What to export of a buffer that reaches() somewhere."""
        if self.home is not None:
            return _core.view(self.home, size, "uint8", offset=offset)
        assert self.fd is not None
        return self.fd, offset, size

    def before_fork(self) -> None:
        """libshim closes its descriptors in a child, which needs one to send the buffer on."""
        if self.fd is None and self.home is not None and self in _with_files:
            self.fd = _core.file_of(self.home)

    def after_fork_in_parent(self) -> None:
        if self.fd is not None and self.home is not None:
            os.close(self.fd)
            self.fd = None

    def after_fork_in_child(self) -> None:
        self.own = self.movable = False
        self.home = self.slab_of = self.source = None
        self.offers, self.shares = {}, []

    def close(self) -> None:
        self._vacate()
        if self.source and not self.counted:
            self.source.abandon = True
        if self.fd is not None:
            os.close(self.fd)
        _with_files.discard(self)
        self.offers, self.shares = {}, []
        self.lease = self.home = self.fd = self.source = self.slab_of = None
        del self.memory


def _take_from_slab(channel: Channel, size: int) -> Array:
    if channel.slab is None or channel.slab.nbytes - channel.slab_used < size:
        count = min(max(2 * channel.slab_count, 2), SLAB_COUNT_MAX, SLAB_BYTES_MAX // size or 1)
        channel.slab = _core.allocate(count * size)
        channel.slab_count, channel.slab_used = count, 0
    channel.slab_used += size
    return _core.view(channel.slab, size, "uint8", offset=channel.slab_used - size)
