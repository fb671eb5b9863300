# SPDX-License-Identifier: MIT
#
# The buffer protocol, both ways.

from cpython.buffer cimport (PyBUF_ANY_CONTIGUOUS, PyBUF_C_CONTIGUOUS, PyBUF_F_CONTIGUOUS,
                             PyBUF_FORMAT, PyBUF_ND, PyBUF_RECORDS_RO, PyBUF_STRIDES,
                             PyBUF_WRITABLE, PyBuffer_IsContiguous, PyObject_GetBuffer)

cdef object dtype_of_format = _dtypes.from_format


cdef Array from_buffer(obj):
    """Elements that DLPack has no type for become a last dimension of bytes."""
    cdef Array array = Array.__new__(Array)
    cdef Py_buffer *source = &array.source
    cdef int i

    PyObject_GetBuffer(obj, source, PyBUF_RECORDS_RO)
    array.has_source = True
    if not source.format or (source.format[0] == b"B" and not source.format[1]):
        dtype = UINT8
    else:
        dtype = dtype_of_format(<bytes>source.format, source.itemsize)
    array.set_type(dtype or UINT8, source.ndim + (dtype is None))
    for i in range(source.ndim):
        array.dims[i] = source.shape[i]
        if source.strides:
            array.steps[i] = source.strides[i]
    if dtype is None:
        array.dims[source.ndim] = source.itemsize
        array.steps[source.ndim] = 1
    array.measure(source.strides != NULL)
    return place(array, None, source.buf, SHIM_MEM_HOST, 0, source.readonly)


cdef inline bint asks(int flags, int request) noexcept:
    return flags & request == request


cdef int to_buffer(Array array, Py_buffer *view, int flags) except -1:
    if not is_host(array.kind):
        raise BufferError(f"the memory is on {array.device}; use DLPack, or tobytes()")
    if array.readonly and asks(flags, PyBUF_WRITABLE):
        raise BufferError("the Array is read-only")

    view.format, view.internal, view.suboffsets = NULL, NULL, NULL
    view.buf = array.data
    view.len = array.nbytes
    view.readonly = array.readonly
    view.itemsize = array.itemsize
    if array.packed:
        view.ndim, view.shape, view.strides = 1, &array.nbytes, &array.itemsize
    else:
        view.ndim, view.shape, view.strides = array.ndim, array.dims, array.steps
    if asks(flags, PyBUF_FORMAT):
        view.format = <bytes>array.type[5]

    if ((not array.contiguous and (asks(flags, PyBUF_C_CONTIGUOUS) or
                                   not asks(flags, PyBUF_STRIDES))) or
            (asks(flags, PyBUF_F_CONTIGUOUS) and not PyBuffer_IsContiguous(view, b"F")) or
            (asks(flags, PyBUF_ANY_CONTIGUOUS) and not PyBuffer_IsContiguous(view, b"A"))):
        raise BufferError("the Array is not contiguous in the order that is asked for")
    if not asks(flags, PyBUF_STRIDES):
        view.strides = NULL
    if not asks(flags, PyBUF_ND):
        view.ndim, view.shape = 1, NULL
    view.obj = array
    return 0
