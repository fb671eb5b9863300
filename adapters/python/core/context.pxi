# SPDX-License-Identifier: MIT
#
# Errors, and the process's one context.

cdef extern from "<pthread.h>":
    int pthread_atfork(void (*prepare)() noexcept nogil, void (*parent)() noexcept nogil,
                       void (*child)() noexcept nogil)

# On the stable ABI, Cython runs Python code to add a line to a traceback. A signal's handler may
# raise there, and Cython would drop that exception. This raises it afterwards.
cdef extern from *:
    """
    #ifdef Py_LIMITED_API
    static int raise_again(void *exception)
    {
        PyErr_SetRaisedException(exception);
        return -1;
    }

    static PyObject *eval_keeping_signals(PyObject *code, PyObject *globals, PyObject *locals)
    {
        PyObject *exception, *frame = PyEval_EvalCode(code, globals, locals);

        if (frame)
            return frame;
        exception = PyErr_GetRaisedException();
        frame = PyEval_EvalCode(code, globals, locals);
        if (!frame || Py_AddPendingCall(raise_again, exception))
            Py_DECREF(exception);
        return frame;
    }
    #define PyEval_EvalCode eval_keeping_signals
    #endif
    """


class InvalidError(OSError, ValueError):
    """libshim's EINVAL."""

    __module__ = "hmem_shim"


cdef object error(int code, str text):
    """The exception for a positive errno. OSError picks the subclass."""
    return (InvalidError if code == errno.EINVAL else OSError)(code, text)


cdef int check(int result) except -1:
    """Passes on the result of a call to libshim, or raises its error."""
    if result < 0:
        raise error(-result, shim_last_error().decode(errors="replace"))
    return result


cdef shim_context *opened = NULL
# Rises in the child at each fork. An object that records it can tell that it was inherited.
cdef unsigned int epoch = 0
# Rises on both sides.
cdef unsigned int fork_count = 0


cdef void before_fork() noexcept nogil:
    global fork_count
    fork_count += 1


cdef void in_child() noexcept nogil:
    global opened, epoch
    opened = NULL
    epoch += 1


if pthread_atfork(before_fork, NULL, in_child):
    raise MemoryError


cdef shim_context *context() except NULL:
    """Opens the context at first use, and again after a fork. It is never closed."""
    if not opened:
        check(shim_context_open(NULL, &opened))
    return opened


def forks():
    """A number that changes whenever this process forks."""
    return fork_count


def version():
    return shim_version().decode()
