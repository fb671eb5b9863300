# SPDX-License-Identifier: MIT
"""Where multiprocessing is sending a pickle, and whether anyone can still read it."""

import fcntl
import os
import select
import stat
import sys
import termios
import weakref
from contextlib import suppress
from multiprocessing import connection, context, queues
from types import FrameType
from typing import Any

from hmem_shim import _core

# Seconds for a receiver to unpickle what it has read: after the pipe has closed, and otherwise.
CLOSED_GRACE = 1.0
UNPICKLE_LIMIT = 300.0
# An empty pipe is held open for this long, which delays its end of file.
EMPTY_GRACE = 10.0
# What Linux allows any user by default.
PIPE_SIZE_MAX = 1 << 20


class Channel:
    """A pipe, a socket pair or a process that is starting: one set of receivers."""

    def __init__(self, process: object = None) -> None:
        self.process = weakref.ref(process) if process else None
        # The newest slab, how many buffers it was made for, and the bytes that are taken.
        self.slab: _core.Array | None = None
        self.slab_count = self.slab_used = 0
        self._watch: weakref.ref[Watch] | None = None

    def watch(self, fd: int | None) -> "Watch":
        """Call this for each message. The watch lasts while someone refers to it."""
        watch = self._watch and self._watch()
        if not watch or watch.deadline:
            watch = Watch(self, fd)
            self._watch = weakref.ref(watch)
        watch.empty_since = 0
        return watch


class Watch:
    """Holds a channel's writing end while messages are unread, to see its readers go."""

    def __init__(self, channel: Channel, fd: int | None, deadline: float = 0) -> None:
        self.fd: int | None = None
        self.channel = channel
        self.deadline = deadline
        self.empty_since = self._checked = 0.0
        if fd is not None:
            self.fd = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
            _watches.add(self)
            if _roomy:
                self.enlarge()

    def close(self, close: Any = os.close) -> None:
        fd, self.fd = self.fd, None
        if fd is not None:
            close(fd)

    __del__ = close

    def enlarge(self) -> None:
        if self.fd is not None:
            with suppress(OSError):
                if fcntl.fcntl(self.fd, fcntl.F_GETPIPE_SZ) < PIPE_SIZE_MAX:
                    fcntl.fcntl(self.fd, fcntl.F_SETPIPE_SZ, PIPE_SIZE_MAX)

    def expired(self, now: float) -> bool:
        """Whether the unread messages will never be read."""
        if not self.deadline and now != self._checked:
            self._checked = now
            self._check(now)
        return 0 < self.deadline < now

    def _check(self, now: float) -> None:
        if self.channel.process:
            if getattr(self.channel.process(), "returncode", 0) is not None:
                self.deadline = now
        elif self.fd is None:
            return
        elif _is_closed(self.fd):
            self.deadline = now + CLOSED_GRACE
        elif not _is_empty(self.fd):
            self.empty_since = 0
        elif not self.empty_since:
            self.empty_since = now
        elif now - self.empty_since > EMPTY_GRACE:
            self.deadline = now + UNPICKLE_LIMIT
        if self.deadline:
            self.close()


def _is_closed(fd: int) -> bool:
    poll = select.poll()
    poll.register(fd, 0)
    return bool(poll.poll(0))


def _is_empty(fd: int) -> bool:
    request = termios.FIONREAD if stat.S_ISFIFO(os.fstat(fd).st_mode) else termios.TIOCOUTQ
    return not any(fcntl.ioctl(fd, request, bytes(4)))


# For a pickle that the program sends by itself, so it may go to anyone.
UNKNOWN = Channel()

_channels: weakref.WeakValueDictionary[object, Channel] = weakref.WeakValueDictionary()
_watches: weakref.WeakSet[Watch] = weakref.WeakSet()
_roomy = False

# multiprocessing does not tell a reducer the destination, but these callers of it know.
_SENDERS: dict[object, Any] = {
    vars(queues.Queue)["_feed"].__func__.__code__: lambda names: names["send_bytes"].__self__,
    queues.SimpleQueue.put.__code__: lambda names: names["self"]._writer,
    connection.Connection.send.__code__: lambda names: names["self"],
}


def writing_end() -> int | None:
    """The descriptor that this thread's pickle is for, if that is known."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code not in _SENDERS:
        frame = frame.f_back
    if not frame:
        return None
    names = frame.f_locals
    fd: int = _SENDERS[frame.f_code](names).fileno()
    # Before Python 3.13 this is a copy, which would keep what is sent alive.
    if isinstance(names, dict):
        names.pop("obj", None)
    return fd


def find(fd: int | None) -> Channel | None:
    """Returns None for a connection that may lead to an unrelated process or another host."""
    if fd is None:
        process = context.get_spawning_popen()
        return _channels.setdefault(weakref.ref(process), Channel(process)) if process else UNKNOWN
    status = os.fstat(fd)
    if not stat.S_ISFIFO(status.st_mode) and not _core.is_socket_pair(fd):
        return None
    key = status.st_dev, status.st_ino
    return _channels.get(key) or _channels.setdefault(key, Channel())


def make_room() -> None:
    """Enlarges the pipes, so that an exiting process need not wait for its readers."""
    global _roomy
    _roomy = True
    for watch in list(_watches):
        watch.enlarge()


def reset_in_child() -> None:
    global _roomy
    _roomy = False
    for watch in list(_watches):
        watch.close()
    for channel in UNKNOWN, *_channels.values():
        channel.slab = channel._watch = None
    _channels.clear()
