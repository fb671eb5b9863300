# SPDX-License-Identifier: MIT
"""The process's buffers: handing them out, and reusing or freeing them once all are done."""

import bisect
import os
import queue
import threading
import time
import weakref
from contextlib import suppress
from functools import partial
from itertools import islice
from mmap import PAGESIZE

from hmem_shim import _buffer, _channel, _core
from hmem_shim._buffer import Buffer, Lease, Use
from hmem_shim._channel import Channel
from hmem_shim._core import Array

# Seconds between looks at the buffers that other processes use.
SWEEP_PERIOD = 0.1
# Seconds for which a buffer that was dropped here is kept for reuse: once it is idle, and
# while others hold it.
IDLE_LIMIT = 1.0
HELD_LIMIT = 10.0
# Idle bytes that may be kept when none of them fits a new array.
IDLE_BYTES_MAX = 1 << 30


class Pool(_core.Guard):
    """Hold it, by "with", to use it or any buffer."""

    def __init__(self) -> None:
        self.by_id: dict[bytes, Buffer] = {}
        self._by_address: dict[int, Buffer] = {}
        self._addresses: list[int] = []
        self._reset()

    def _reset(self) -> None:
        self.reset_lock()
        # By device and capacity, oldest first. They have no lease, but others may hold them.
        self._reusable: dict[tuple[str, int], dict[Buffer, None]] = {}
        # Those that are in a queue, or have no lease.
        self.swept: set[Buffer] = set()
        self._wake: queue.SimpleQueue[None] | None = None
        self._asleep = False

    def add(self, buffer: Buffer) -> None:
        address = buffer.memory.address
        self.by_id[buffer.id] = self._by_address[address] = buffer
        bisect.insort(self._addresses, address)

    def _remove(self, buffer: Buffer) -> None:
        address = buffer.memory.address
        at = bisect.bisect_left(self._addresses, address)
        # One statement without a call, so that Ctrl-C cannot come between its parts.
        del self.by_id[buffer.id], self._by_address[address], self._addresses[at]
        self._unlist(buffer)
        self.swept.discard(buffer)
        buffer.close()

    def _unlist(self, buffer: Buffer) -> None:
        key = buffer.memory.device, buffer.memory.nbytes
        if buffer in self._reusable.get(key, ()):
            del self._reusable[key][buffer]
            if not self._reusable[key]:
                del self._reusable[key]

    def containing(self, address: int) -> Buffer | None:
        at = bisect.bisect(self._addresses, address)
        buffer = self._by_address[self._addresses[at - 1]] if at else None
        if buffer and address < buffer.memory.address + buffer.memory.nbytes:
            return buffer
        return None

    def whole(self, array: Array) -> Buffer | None:
        """The buffer that @array is all of, in any order of its dimensions."""
        span = _core.span(array)
        buffer = self._by_address.get(span.address)
        if buffer and buffer.size == span.nbytes == array.nbytes and buffer.is_leased():
            return buffer
        return None

    def lease(self, buffer: Buffer) -> Array:
        """The buffer's bytes, which stay as they are while any view of them lives."""
        lease = buffer.lease and buffer.lease()
        if not lease:
            lease = Lease()
            buffer.lease = weakref.ref(lease, partial(self.defer, buffer))
            # A child unmaps the buffers that had no lease when it was forked.
            if buffer.dropped_at:
                buffer.forks = _core.forks()
            buffer.dropped_at = buffer.idle_since = 0
            self._unlist(buffer)
        return _core.view(buffer.memory, buffer.size, "uint8", owner=lease)

    def on_deferred(self, buffer: Buffer) -> None:
        """Its lease has ended."""
        if self.by_id.get(buffer.id) is not buffer or buffer.is_leased() or buffer.dropped_at:
            return
        buffer.counted &= buffer.forks == _core.forks()
        buffer.shares.clear()
        if not buffer.offers:
            self._remove(buffer)
            return
        buffer.dropped_at = time.monotonic()
        if buffer.own and buffer.counted:
            key = buffer.memory.device, buffer.memory.nbytes
            self._reusable.setdefault(key, {})[buffer] = None
        self.sweep_later(buffer)

    def allocate(self, size: int, device: str) -> Array:
        capacity = _buffer.capacity_for(size)
        with self:
            buffer = self._reuse(device, capacity)
            if buffer:
                # The next receiver gets the whole buffer.
                if buffer.size > size:
                    _core.clear(_core.view(buffer.memory, buffer.size - size, "uint8", None, size))
            else:
                buffer = self._allocate_new(device, capacity)
                self.add(buffer)
            buffer.size = size
            return self.lease(buffer)

    def _reuse(self, device: str, capacity: int) -> Buffer | None:
        now = time.monotonic()
        # A look at a buffer costs about as much as a fresh page.
        for buffer in islice(self._reusable.get((device, capacity), ()), 16 + capacity // PAGESIZE):
            if buffer.poll(now) == Use.IDLE and buffer.counted:
                return buffer
        return None

    def _allocate_new(self, device: str, capacity: int) -> Buffer:
        self._trim(IDLE_BYTES_MAX)
        try:
            return Buffer.allocate(capacity, device)
        except OSError:
            if not self._trim(0):
                raise
        return Buffer.allocate(capacity, device)

    def _trim(self, keep: int) -> bool:
        """Frees idle buffers beyond @keep bytes, and says whether there were any."""
        if sum(key[1] * len(buffers) for key, buffers in self._reusable.items()) <= keep:
            return False
        now = time.monotonic()
        for buffer in [buffer for buffers in self._reusable.values() for buffer in buffers]:
            if buffer.poll(now) == Use.IDLE:
                keep -= buffer.memory.nbytes
                if keep < 0:
                    self._remove(buffer)
        return keep < 0

    def make_reach(self, buffer: Buffer, channel: Channel) -> bool:
        """Moves the buffer if it cannot go to @channel as it is, and nobody else has it."""
        if not buffer.reaches(channel) and buffer.may_move(time.monotonic()):
            old_id = buffer.id
            buffer.move(channel)
            self.by_id[buffer.id] = self.by_id.pop(old_id)
        return buffer.reaches(channel)

    def sweep_later(self, buffer: Buffer) -> None:
        self.swept.add(buffer)
        if self._asleep and self._wake:
            self._asleep = False
            self._wake.put(None)

    def start_sweeping(self) -> None:
        if not self._wake:
            wake: queue.SimpleQueue[None] = queue.SimpleQueue()
            # Python refuses new threads while it exits.
            with suppress(RuntimeError):
                threading.Thread(
                    target=self._sweep_forever, args=(wake,), name="hmem-shim pool", daemon=True
                ).start()
                self._wake = wake

    def _sweep_forever(self, wake: "queue.SimpleQueue[None]") -> None:
        while True:
            start = time.thread_time()
            with self:
                self._sweep(time.monotonic())
                asleep = self._asleep = not self.swept
            if asleep:
                wake.get()
            time.sleep(max(SWEEP_PERIOD, 20 * (time.thread_time() - start)))

    def _sweep(self, now: float) -> None:
        held_limit = HELD_LIMIT if _buffer.may_hold_file() else IDLE_LIMIT
        for buffer in list(self.swept):
            use = buffer.poll(now)
            if use == Use.QUEUED:
                continue
            if not buffer.dropped_at:
                self.swept.discard(buffer)
            elif use == Use.HELD:
                if now - buffer.dropped_at > held_limit:
                    buffer.counted = False
                    self._remove(buffer)
            else:
                buffer.idle_since = buffer.idle_since or now
                if not (buffer.own and buffer.counted) or now - buffer.idle_since > IDLE_LIMIT:
                    self._remove(buffer)

    def before_fork(self) -> None:
        self.__enter__()
        for buffer in self.by_id.values():
            if buffer.is_leased():
                # Without a descriptor, the child sends copies.
                with suppress(OSError):
                    buffer.before_fork()

    def after_fork_in_parent(self) -> None:
        for buffer in self.by_id.values():
            buffer.after_fork_in_parent()
        self.__exit__()

    def after_fork_in_child(self) -> None:
        self._reset()
        with self:
            _channel.reset_in_child()
            for buffer in list(self.by_id.values()):
                buffer.after_fork_in_child()
                if not buffer.is_leased():
                    self._remove(buffer)


pool = Pool()
os.register_at_fork(
    before=pool.before_fork,
    after_in_parent=pool.after_fork_in_parent,
    after_in_child=pool.after_fork_in_child,
)
