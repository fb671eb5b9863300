# SPDX-License-Identifier: MIT
#
# Endpoints and their blocking calls. hmem_shim/_endpoint.py adds asyncio.
#
# One thread at a time waits in libshim, and records the completions of all. The others wait on a
# lock each. The GIL guards an endpoint's fields.

from libc.math cimport INFINITY, ceil, fmin
from cpython.exc cimport PyErr_CheckSignals
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from collections import deque
from threading import Lock
from time import sleep

cdef enum:
    COMPLETIONS = 32
    # A signal may reach another thread, or come before the sleep starts.
    SIGNAL_CHECK_MS = 100


cdef double now() noexcept nogil:
    cdef timespec time

    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + time.tv_nsec * 1e-9


cpdef double deadline_after(timeout) except? -1:
    if timeout is None:
        return INFINITY
    if not timeout >= 0:
        raise ValueError(f"a timeout is None or at least 0, not {timeout}")
    return now() + timeout


cdef bytes c_text(text, str what):
    encoded = text if isinstance(text, bytes) else str(text).encode(errors="surrogateescape")
    if b"\0" in encoded:
        raise error(errno.EINVAL, f"{what} has a NUL byte")
    return encoded


@cython.final
cdef class Address:
    """Whoever has it may talk to the endpoint. str() gives the text, and repr() hides it."""

    cdef shim_address address

    def __init__(self, text):
        check(shim_address_parse(c_text(text, "the address"), &self.address))

    def __str__(self):
        cdef char text[SHIM_ADDRESS_TEXT_MAX]

        check(shim_address_format(&self.address, text, sizeof(text)))
        return (<char *>text).decode()

    def __repr__(self):
        return "<hmem_shim.Address: str() gives its secret text>"

    def __eq__(self, other):
        return type(other) is Address and str(self) == str(other)

    def __hash__(self):
        return hash(str(self))

    def __reduce__(self):
        return Address, (str(self),)


cdef dict PATHS = {shim_path_name(path).decode(): path
                   for path in (SHIM_PATH_SHM, SHIM_PATH_TCP, SHIM_PATH_VERBS)}


cdef uint32_t path_mask(paths) except? 0:
    names = paths.replace(",", " ").split() if isinstance(paths, str) else list(paths)
    if not names or not all([str(name).lower() in PATHS for name in names]):
        raise ValueError(f"the paths {paths!r} are not among {', '.join(PATHS)}")
    return sum({PATHS[name.lower()] for name in names})


@cython.no_gc_clear
cdef class Endpoint:
    cdef shim_endpoint *ep
    cdef unsigned int epoch
    cdef bint shut_down
    cdef readonly Address address
    # What the thread in shim_wait() is waiting for, and the wakers of the threads behind it.
    cdef Operation leader
    cdef dict followers
    cdef uint64_t layouts_sent
    # See receive.pxi. The keys of @claiming are the receives that have no message yet.
    cdef list returned
    cdef dict claiming
    # See short.pxi.
    cdef Receive spare
    cdef set regions
    cdef object notifications
    cdef list listeners

    def __cinit__(self):
        self.followers, self.returned, self.claiming = {}, [], {}
        self.regions, self.notifications, self.listeners = set(), deque(), []

    def __init__(self, *, paths=None, iface=None, port=0, peer_timeout=None, progress_thread=True):
        cdef shim_endpoint_opts opts

        if self.address is not None:
            raise TypeError("an Endpoint opens only once")
        memset(&opts, 0, sizeof(opts))
        opts.struct_size = sizeof(opts)
        opts.port, opts.last_port = port if isinstance(port, tuple) else (port, 0)
        if peer_timeout is not None:
            opts.peer_timeout_ms = max(1, min(round(peer_timeout * 1000), UINT32_MAX))
        opts.flags = SHIM_ENDPOINT_AUTO_PROGRESS if progress_thread else SHIM_ENDPOINT_THREAD_SAFE
        if paths is not None:
            opts.paths = path_mask(paths)
        if iface is not None:
            iface = c_text(",".join(iface) if isinstance(iface, (list, tuple)) else iface,
                           "the interface")
            opts.iface = <bytes>iface
        check(shim_endpoint_open(context(), &opts, &self.ep))
        self.epoch = epoch
        self.address = Address.__new__(Address)
        self.address.address = shim_endpoint_address(self.ep)[0]

    def __dealloc__(self):
        # No operation is pending, as each refers to the endpoint.
        if self.regions is not None:
            self.release()

    cdef int release(self) except -1:
        cdef shim_endpoint *ep = self.ep

        self.ep = NULL
        for region in list(self.regions):
            region.close()
        self.returned.clear()
        if ep and self.epoch == epoch:
            with nogil:
                shim_endpoint_close(ep)
        return 0

    def close(self):
        """Cancels all that is pending, and closes the regions. Sends that ended still arrive."""
        if self.ep and self.epoch == epoch:
            check(shim_endpoint_shutdown(self.ep))
            self.shut_down = True
            self.wake_listeners()
            while self.leader is not None:
                sleep(0.001)
            while self.poll():
                pass
        self.release()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    cdef shim_endpoint *handle(self) except NULL:
        """No Python code may run between this and the call, as that could close the endpoint."""
        if not self.ep or self.shut_down:
            raise error(errno.EBADF, "the endpoint is closed")
        return self.ep

    cdef int wake(self, Operation op) except -1:
        waker, op.waker = op.waker, None
        if op is self.leader:
            shim_endpoint_wake(self.ep)
        if waker is not None:
            waker()
        return 0

    cdef int wake_listeners(self) except -1:
        cdef Operation op

        while self.listeners:
            op = self.listeners.pop(0)
            op.pending = False
            self.wake(op)
        return 0

    cdef int record(self, const shim_completion *done, int count) except -1:
        """All is recorded before any waker runs, since one may be interrupted."""
        cdef list ended = None
        cdef Operation op
        cdef int i

        for i in range(count):
            if done[i].op not in (SHIM_OP_REMOTE_READ, SHIM_OP_REMOTE_WRITE):
                op = <Operation>done[i].user_data
                op.done, op.pending = done[i], False
                if op.waker is not None or op is self.leader:
                    ended = (ended or []) + [op]
            elif len(self.notifications) < SHIM_OPS_MAX:
                self.notifications.append((done[i].peer, done[i].data))
            else:
                shim_peer_remove(self.ep, done[i].peer)
        for i in range(count):
            if done[i].op not in (SHIM_OP_REMOTE_READ, SHIM_OP_REMOTE_WRITE):
                Py_DECREF(<object>done[i].user_data)
        if ended is not None:
            for op in ended:
                self.wake(op)
        if len(self.listeners) and self.notifications:
            self.wake_listeners()
        return count

    cdef int poll(self) except -1:
        cdef shim_completion done[COMPLETIONS]
        cdef int count = check(shim_poll(self.ep, done, COMPLETIONS)) if self.ep else 0

        return count and self.record(done, count)

    cdef int lead(self, Operation op, int timeout_ms) except -1:
        cdef shim_completion done[COMPLETIONS]
        cdef shim_endpoint *ep = self.ep
        cdef int count

        self.leader = op
        with nogil:
            count = shim_wait(ep, done, COMPLETIONS, timeout_ms)
        self.leader = None
        return count != -errno.EINTR and self.record(done, check(count))

    cdef int follow(self, Operation op, int timeout_ms) except -1:
        lock = Lock()
        lock.acquire()
        op.waker = lock.release
        self.followers[op] = None
        try:
            if op.pending and self.leader is not None:
                lock.acquire(timeout=timeout_ms / 1000)
        finally:
            op.waker = None
            del self.followers[op]
        return 0

    cdef int wait(self, Operation op, double deadline) except -1:
        """Returns when @op is no longer pending, or at the deadline."""
        cdef double left_ms = SIGNAL_CHECK_MS

        try:
            while op.pending:
                if deadline != INFINITY:
                    left_ms = fmin(ceil((deadline - now()) * 1000), SIGNAL_CHECK_MS)
                if left_ms <= 0:
                    self.poll()
                    break
                if self.leader is None:
                    self.lead(op, <int>left_ms)
                else:
                    self.follow(op, <int>left_ms)
                if op.pending:
                    PyErr_CheckSignals()
        finally:
            self.hand_over()
        return 0

    cdef int hand_over(self) except -1:
        if self.leader is None and len(self.followers):
            self.wake(next(iter(self.followers)))
        return 0

    cdef object run(self, Operation op, double deadline):
        try:
            while op.pending or not op.advance():
                # This spares most sends the release of the GIL.
                self.poll()
                self.wait(op, deadline)
                if op.pending:
                    op.expire()
                    break
        except BaseException:
            op.abandon()
            raise
        return op.result

    cdef str reason(self, shim_peer_t peer):
        cdef shim_peer_info info

        info.struct_size = sizeof(info)
        if not self.ep or shim_peer_query(self.ep, peer, &info):
            return ""
        return (<char *>info.reason).decode(errors="replace")

    def connect(self, address):
        """The number of the peer at an Address, or its text. Contact is made at first use."""
        cdef Address parsed = address if type(address) is Address else Address(address)
        cdef shim_peer_t peer

        check(shim_peer_add(self.handle(), &parsed.address, &peer))
        return peer

    def disconnect(self, shim_peer_t peer):
        """Cancels the peer's operations, drops its messages, and forgets it."""
        check(shim_peer_remove(self.handle(), peer))

    def peer_info(self, shim_peer_t peer):
        """Which way the bytes went, and why."""
        cdef shim_peer_info info

        info.struct_size = sizeof(info)
        check(shim_peer_query(self.handle(), peer, &info))
        names = {i: shim_protocol_name(<shim_protocol>i).decode()
                 for i in range(SHIM_PROTOCOLS_MAX) if shim_protocol_name(<shim_protocol>i)}
        return {
            "path": {path: name for name, path in PATHS.items()}.get(info.path),
            "lost": info.error != 0,
            "sent": {name: info.sent[i] for i, name in names.items()},
            "received": {name: info.received[i] for i, name in names.items()},
            "reason": (<char *>info.reason).decode(errors="replace"),
        }

    def send(self, peer, obj, tag=0, *, timeout=None, stream=None):
        """Sends any buffer or DLPack object. A long one waits for its receive."""
        cdef double deadline = deadline_after(timeout)

        if stream is not None or not send_short(self, peer, obj, tag):
            self.run(start_send(self, peer, obj, tag, stream), deadline)

    def recv(self, peer=None, tag=None, *, timeout=None, device="cpu", stream=None):
        """A new Array with the sender's dtype and shape. None stands for any peer or tag."""
        return self.run(start_receive(self, None, peer, tag, device, stream, False),
                        deadline_after(timeout))

    def recv_into(self, obj not None, peer=None, tag=None, *, timeout=None, stream=None):
        """Puts a message's bytes at the start of @obj, and returns their number."""
        cdef double deadline = deadline_after(timeout)

        size = receive_short(self, obj, peer, tag, deadline) if stream is None else None
        if size is None:
            return self.run(start_receive(self, obj, peer, tag, None, stream, False), deadline)
        return size

    def recvfrom(self, peer=None, tag=None, *, into=None, timeout=None, device="cpu", stream=None):
        """What recv() or recv_into() returns, with the sender and the tag."""
        return self.run(start_receive(self, into, peer, tag, device, stream, True),
                        deadline_after(timeout))

    def region(self, obj, *, readonly=False):
        """Lets the peers that have the Region's key reach contiguous memory."""
        return open_region(self, obj, readonly)

    def read(self, peer, obj, key, offset=0, *, notify=None, timeout=None, stream=None):
        """Fills @obj from a peer's region, from a byte offset on."""
        cdef double deadline = deadline_after(timeout)

        self.run(start_access(self, True, peer, obj, key, offset, notify, stream), deadline)

    def write(self, peer, obj, key, offset=0, *, notify=None, timeout=None, stream=None):
        """Copies @obj into a peer's region, from a byte offset on."""
        cdef double deadline = deadline_after(timeout)

        self.run(start_access(self, False, peer, obj, key, offset, notify, stream), deadline)

    def read_list(self, peer, local, local_blocks, key, remote_blocks, *, notify=None,
                  timeout=None, stream=None):
        """local[local_blocks] = remote[remote_blocks], also for lists of arrays and keys."""
        cdef double deadline = deadline_after(timeout)

        self.run(start_list(self, True, peer, local, local_blocks, key, remote_blocks, notify,
                            stream), deadline)

    def write_list(self, peer, local, local_blocks, key, remote_blocks, *, notify=None,
                   timeout=None, stream=None):
        """remote[remote_blocks] = local[local_blocks], also for lists of arrays and keys."""
        cdef double deadline = deadline_after(timeout)

        self.run(start_list(self, False, peer, local, local_blocks, key, remote_blocks, notify,
                            stream), deadline)

    def notification(self, *, timeout=None):
        """The peer and the number of the next read or write with notify= that has landed."""
        return self.run(self._notification(), deadline_after(timeout))

    def _send(self, peer, obj, tag, stream):
        return start_send(self, peer, obj, tag, stream)

    def _receive(self, into, peer, tag, device, stream, with_sender):
        return start_receive(self, into, peer, tag, device, stream, with_sender)

    def _access(self, reads, peer, obj, key, offset, notify, stream):
        return start_access(self, reads, peer, obj, key, offset, notify, stream)

    def _list(self, reads, peer, local, local_blocks, key, remote_blocks, notify, stream):
        return start_list(self, reads, peer, local, local_blocks, key, remote_blocks, notify,
                          stream)

    def _notification(self):
        cdef Notification op = Notification.__new__(Notification)

        op.endpoint = self
        return op

    def _fileno(self):
        return check(shim_endpoint_fd(self.handle()))

    def _poll(self):
        self.poll()

    def _arm(self):
        """Returns whether the descriptor will tell of whatever happens next."""
        cdef int err = shim_endpoint_arm(self.ep) if self.ep else 0

        return err != -errno.EAGAIN and not check(err)

    def _wake(self):
        shim_endpoint_wake(self.ep)
