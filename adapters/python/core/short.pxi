# SPDX-License-Identifier: MIT
#
# Blocking calls on a short buffer of one dimension. Making and freeing an Array and an Operation
# would take most of their time, so these make no object. They leave all else to the usual way.

from cpython.exc cimport PyErr_Clear

cdef extern from "Python.h":
    int get_buffer "PyObject_GetBuffer" (object, Py_buffer *, int)

cdef enum:
    # A timeout gives such a receive no grace, so its message should come in one piece.
    SHORT_RECEIVE_MAX = 4096
    # A reply that takes no longer than these comes sooner than the GIL would be back.
    SHORT_POLLS = 48
    SHORT_WAIT_MS = 1


cdef object short_type(obj, Py_buffer *view, Py_ssize_t most):
    """Returns its DType and fills @view, or returns None."""
    if type(obj) is Array or not PyObject_CheckBuffer(obj):
        return None
    if get_buffer(obj, view, PyBUF_RECORDS_RO):
        PyErr_Clear()
        return None
    dtype = None
    if (view.ndim == 1 and view.len <= most and view.format and 0 < view.format[0] < 128 and
            not view.format[1] and (not view.strides or view.strides[0] == view.itemsize)):
        dtype = letter_types[view.format[0]]
    if dtype is None or field(dtype, 4) != view.itemsize:
        PyBuffer_Release(view)
        return None
    return dtype


cdef bint send_short(Endpoint endpoint, shim_peer_t peer, obj, tag) except -1:
    cdef Py_buffer view
    cdef shim_msg msg
    cdef iovec iov
    cdef bint sent

    memset(&msg, 0, sizeof(msg))
    msg.tag = check_tag(tag)
    dtype = short_type(obj, &view, SHIM_INJECT_MAX)
    if dtype is None:
        return False
    iov.iov_base, iov.iov_len = view.buf, view.len
    msg.struct_size, msg.iov, msg.iov_count, msg.peer = sizeof(msg), &iov, 1, peer
    msg.flags = SHIM_MSG_TAGGED | SHIM_MSG_DATA | SHIM_MSG_INJECT | SHIM_MSG_QUIET
    msg.data = pack_type(field(dtype, 1), 8 * view.itemsize, 1)
    sent = not shim_sendmsg(endpoint.ep, &msg)
    PyBuffer_Release(&view)
    return sent


cdef bint post_short(Endpoint endpoint, Receive op, obj) except -1:
    cdef shim_msg msg
    cdef iovec iov

    if short_type(obj, &op.view, SHORT_RECEIVE_MAX) is None:
        return False
    op.prepare(&msg, &iov, None)
    iov.iov_base, iov.iov_len = op.view.buf, op.view.len
    msg.flags, msg.iov, msg.iov_count = SHIM_MSG_TAGGED | SHIM_MSG_CLAIM, &iov, 1
    msg.peer, msg.tag, msg.ignore = op.peer, op.tag, op.ignore
    if (op.view.readonly or endpoint.leader is not None or len(endpoint.returned) or
            shim_recvmsg(endpoint.ep, &msg)):
        PyBuffer_Release(&op.view)
        return False
    op.posted(0)
    return True


cdef int continue_as_usual(Endpoint endpoint, Receive op, obj) except -1:
    op.endpoint = endpoint
    endpoint.claiming[op] = None
    op.target = asarray(obj)
    if op.pending and len(endpoint.returned):
        op.stop()
    return 0


cdef object receive_short(Endpoint endpoint, obj, peer, tag, double deadline):
    """Returns what recv_into() does, or None if it has not started."""
    cdef Receive op = endpoint.spare
    cdef int polls = 0

    endpoint.spare = None
    if op is None:
        op = Receive.__new__(Receive)
    op.set_filter(peer, tag)
    if not post_short(endpoint, op, obj):
        endpoint.spare = op
        return None
    try:
        while op.pending and polls < SHORT_POLLS:
            polls += 1
            endpoint.poll()
        if op.pending and endpoint.leader is None:
            endpoint.lead(op, SHORT_WAIT_MS if deadline == INFINITY or now() < deadline else 0)
            endpoint.hand_over()
    except BaseException:
        continue_as_usual(endpoint, op, obj)
        op.abandon()
        raise
    if op.pending or op.done.error or op.done.flags & SHIM_MSG_CLAIM:
        continue_as_usual(endpoint, op, obj)
        return endpoint.run(op, deadline)
    size = op.done.len
    op.done.op = 0
    PyBuffer_Release(&op.view)
    endpoint.spare = op
    return size
