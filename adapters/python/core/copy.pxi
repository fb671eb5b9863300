# SPDX-License-Identifier: MIT
#
# Copies between Arrays, whatever their strides and devices.

cdef int wait_default_stream(shim_context *ctx, uint32_t kind, void *data) noexcept nogil:
    cdef int err

    # Level Zero has no default stream, and nor has ROCr unless the program uses HIP.
    if kind != SHIM_MEM_CUDA and kind != SHIM_MEM_ROCR:
        return 0
    err = shim_mem_wait_stream(ctx, data, NULL, -1)
    return 0 if kind == SHIM_MEM_ROCR and err == -errno.EOPNOTSUPP else err


cpdef int synchronize(Array array) except -1:
    """Waits for the default stream, which is where a device Array has its pending work."""
    cdef shim_context *ctx
    cdef int err

    if is_host(array.kind) or not array.nbytes:
        return 0
    ctx = context()
    with nogil:
        err = wait_default_stream(ctx, array.kind, array.data)
    return check(err)


cdef struct Walk:
    # NULL if both sides are host memory.
    shim_context *ctx
    # The outer dimensions. Within them, @run bytes are contiguous on both sides.
    int ndim
    Py_ssize_t run
    Py_ssize_t *dims
    Py_ssize_t *to_steps
    Py_ssize_t *from_steps


cdef int copy_runs(const Walk *walk, int dim, char *to, const char *source) noexcept nogil:
    cdef Py_ssize_t i
    cdef int err

    if dim == walk.ndim:
        if walk.ctx:
            return shim_mem_copy(walk.ctx, to, source, walk.run)
        memcpy(to, source, walk.run)
        return 0
    for i in range(walk.dims[dim]):
        err = copy_runs(walk, dim + 1, to + i * walk.to_steps[dim],
                        source + i * walk.from_steps[dim])
        if err:
            return err
    return 0


cpdef int copy(Array to, Array source) except -1:
    """Copies the elements. The Arrays must not overlap."""
    cdef Walk walk = Walk(NULL, to.ndim, to.itemsize, to.dims, to.steps, source.steps)
    cdef int err

    if to.readonly:
        raise BufferError("the Array is read-only")
    if to.contiguous and source.contiguous and to.nbytes == source.nbytes:
        walk.ndim, walk.run = 0, to.nbytes
    elif to.shape != source.shape or to.itemsize != source.itemsize or to.packed or source.packed:
        raise ValueError(f"cannot copy {source!r} to {to!r}")
    if not to.nbytes:
        return 0
    synchronize(source)
    synchronize(to)
    # One copy from the device beats one for each run.
    if not source.contiguous and not is_host(source.kind):
        source = view(contiguous_copy(span(source), SHIM_MEM_HOST, 0), source.shape, source.dtype,
                      source.strides, -source.low)
        walk.from_steps = source.steps
    if not source.contiguous and not is_host(to.kind):
        return copy(to, contiguous_copy(source, SHIM_MEM_HOST, 0))

    while walk.ndim and (to.dims[walk.ndim - 1] == 1 or
                         to.steps[walk.ndim - 1] == source.steps[walk.ndim - 1] == walk.run):
        walk.ndim -= 1
        walk.run *= to.dims[walk.ndim]
    if not (is_host(to.kind) and is_host(source.kind)):
        walk.ctx = context()
    with nogil:
        err = copy_runs(&walk, 0, to.data, source.data)
    return check(err)


cdef Array contiguous_copy(Array source, uint32_t kind, uint32_t index):
    """A writable copy in C order, in memory that is not shared."""
    cdef Array array = allocate_private(describe(source.shape, source.type), kind, index)

    copy(array, source)
    return array
