# SPDX-License-Identifier: MIT
#
# The buffer protocol, both ways.

from cpython.buffer cimport (PyBUF_ANY_CONTIGUOUS, PyBUF_C_CONTIGUOUS, PyBUF_F_CONTIGUOUS,
                             PyBUF_FORMAT, PyBUF_ND, PyBUF_RECORDS_RO, PyBUF_STRIDES,
                             PyBUF_WRITABLE, PyBuffer_IsContiguous, PyObject_GetBuffer)

# By the letter of each format that has only one.
cdef list letter_types = [None] * 128


cdef object dtype_of(const Py_buffer *source):
    cdef const char *format = source.format if source.format else <char *>"B"
    cdef bint is_letter = 0 < format[0] < 128 and not format[1]

    dtype = letter_types[format[0]] if is_letter else None
    if dtype is None or field(dtype, 4) != source.itemsize:
        dtype = _dtypes.from_format(<bytes>format, source.itemsize)
        if is_letter:
            letter_types[format[0]] = dtype
    return dtype


cdef Array from_buffer(obj):
    """Elements that DLPack has no type for become a last dimension of bytes."""
    cdef Array array = Array.__new__(Array)
    cdef Py_buffer *source = &array.source
    cdef int i

    PyObject_GetBuffer(obj, source, PyBUF_RECORDS_RO)
    array.has_source = True
    dtype = dtype_of(source)
    array.set_type(UINT8 if dtype is None else dtype, source.ndim + (dtype is None))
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
