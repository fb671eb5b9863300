# SPDX-License-Identifier: MIT
#
# A lock with deferred work. It is in C, where KeyboardInterrupt cannot strike between taking the
# lock and entering the block that releases it.

from cpython.exc cimport PyErr_SetInterrupt

from collections import deque
from threading import RLock


cdef class Guard:
    """A reentrant lock for "with". Whoever leaves it last calls on_deferred() for each item."""

    cdef object lock, items
    cdef int depth

    def __cinit__(self):
        self.items = deque()
        self.reset_lock()

    def reset_lock(self):
        self.lock, self.depth = RLock(), 0

    def __enter__(self):
        self.lock.acquire()
        self.depth += 1

    def __exit__(self, *_):
        self.leave()

    cdef int leave(self) except -1:
        try:
            while self.depth == 1 and self.items:
                self.on_deferred(self.items.popleft())
        finally:
            self.depth -= 1
            self.lock.release()
        return 0

    def defer(self, item, _reference=None):
        """Never waits, so the garbage collector may call it at any point in any thread."""
        self.items.append(item)
        if not self.depth and self.lock.acquire(False):
            self.depth += 1
            try:
                self.leave()
            except KeyboardInterrupt:
                # Python would drop an exception from a weak reference's callback.
                PyErr_SetInterrupt()
