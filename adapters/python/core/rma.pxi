# SPDX-License-Identifier: MIT
#
# Regions, and reads and writes of a peer's.

from array import array as typed_array


@cython.final
@cython.no_gc
cdef class Region:
    """Memory that peers may read and write by its key, until it or its endpoint is closed."""

    cdef shim_region *region
    cdef Array memory
    cdef set siblings
    cdef readonly uint64_t key

    def __init__(self, *args, **kwargs):
        raise TypeError("make a Region with Endpoint.region()")

    def close(self):
        """Once this returns, no peer reaches the memory."""
        shim_region_close(self.region)
        self.region, self.memory = NULL, None
        self.siblings.discard(self)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


cdef Region open_region(Endpoint endpoint, obj, bint readonly):
    cdef Region region = Region.__new__(Region)
    cdef Array memory = operand(obj, None)
    cdef shim_region_opts opts

    if not memory.contiguous:
        raise BufferError("a region must be contiguous")
    memset(&opts, 0, sizeof(opts))
    opts.struct_size = sizeof(opts)
    opts.access = SHIM_ACCESS_READ if readonly or memory.readonly else 0
    region.memory, region.siblings = memory, endpoint.regions
    check(shim_region_open(endpoint.handle(), memory.data, memory.nbytes, &opts, &region.region))
    region.key = shim_region_key(region.region)
    endpoint.regions.add(region)
    return region


@cython.final
@cython.no_gc
cdef class Access(Operation):
    # For a read into memory with gaps: that, and the copy that is read into.
    cdef Array target, room

    cdef int post(self, bint reads, shim_peer_t peer, list arrays, const shim_rma_segment *segments,
                  size_t count, notify, stream) except -1:
        cdef shim_msg msg
        cdef Array array

        self.prepare(&msg, NULL, None)
        self.memory, msg.peer, msg.flags = arrays, peer, SHIM_MSG_CANCELABLE
        if notify is not None:
            msg.flags |= SHIM_MSG_DATA
            msg.data = notify
        for array in arrays:
            set_stream(&msg, array, stream)
        msg.kind = SHIM_MEM_AUTO
        if reads:
            return self.posted(shim_read_list(self.endpoint.handle(), &msg, segments, count))
        return self.posted(shim_write_list(self.endpoint.handle(), &msg, segments, count))

    cpdef bint advance(self) except -1:
        self.check_done()
        if self.room is not self.target:
            copy(self.target, self.room)
        return True


cdef Access start_access(Endpoint endpoint, bint reads, shim_peer_t peer, obj, uint64_t key,
                         uint64_t offset, notify, stream):
    cdef Access op = Access.__new__(Access)
    cdef Array array = operand(obj, stream)
    cdef Array room = without_gaps(writable(array) if reads else array, stream)
    cdef shim_rma_segment segment = shim_rma_segment(room.data, key, offset, room.nbytes)

    op.endpoint = endpoint
    if reads:
        op.target, op.room = array, room
    op.post(reads, peer, [room], &segment, 1, notify, stream)
    return op


cdef Array block_numbers(blocks):
    """As contiguous int64 on the host."""
    cdef Array array

    if PyObject_CheckBuffer(blocks) or hasattr(blocks, "__dlpack__"):
        array = contiguous_copy(asarray(blocks), SHIM_MEM_HOST, 0)
        if array.ndim != 1 or "int" not in array.dtype and array.size:
            raise TypeError(f"block numbers are integers in one dimension, not {array!r}")
        if array.dtype == "int64":
            return array
        blocks = memoryview(array).tolist()
    return asarray(typed_array("q", blocks))


cdef Py_ssize_t block_size(Array layer) except -1:
    cdef Array block

    if not layer.ndim or layer.packed:
        raise ValueError(f"{layer!r} has no blocks along a first dimension")
    block = describe(layer.shape[1:], layer.type, layer.strides[1:])
    if not block.contiguous:
        raise BufferError("each block must be contiguous")
    return block.nbytes


cdef int add_layer(shim_rma_segment *segments, Array layer, uint64_t key, Array local,
                   Array remote) except -1:
    cdef Py_ssize_t size = block_size(layer), offset = 0, i
    cdef int64_t here, there

    for i in range(local.size):
        here, there = (<int64_t *>local.data)[i], (<int64_t *>remote.data)[i]
        if not 0 <= here < layer.dims[0]:
            raise IndexError(f"local block {here}, at index {i}, is not among {layer.dims[0]}")
        if there < 0 or mul_overflows(there, size, &offset):
            raise IndexError(f"remote block {there}, at index {i}, is out of range")
        segments[i] = shim_rma_segment(layer.data + here * layer.steps[0], key, offset, size)
    return 0


cdef Access start_list(Endpoint endpoint, bint reads, shim_peer_t peer, layers, local_blocks, keys,
                       remote_blocks, notify, stream):
    cdef Array local = block_numbers(local_blocks), remote = block_numbers(remote_blocks)
    cdef Access op = Access.__new__(Access)
    cdef Heap segments = Heap()
    cdef Py_ssize_t i

    if not isinstance(layers, (list, tuple)):
        layers, keys = [layers], [keys]
    arrays, keys = [operand(layer, stream) for layer in layers], list(keys)
    if len(keys) != len(arrays):
        raise ValueError(f"there are {len(arrays)} arrays, but {len(keys)} keys")
    if local.size != remote.size:
        raise ValueError(f"there are {local.size} local blocks, but {remote.size} remote ones")
    count = len(arrays) * <object>local.size
    if count > SHIM_LIST_MAX:
        raise error(errno.EMSGSIZE, f"{count} blocks are more than the limit of {SHIM_LIST_MAX}")

    segments.data = malloc(count * sizeof(shim_rma_segment) or 1)
    if not segments.data:
        raise MemoryError
    for i in range(len(arrays)):
        add_layer(<shim_rma_segment *>segments.data + i * local.size,
                  writable(arrays[i]) if reads else arrays[i], as_index(keys[i]), local, remote)
    op.endpoint = endpoint
    op.post(reads, peer, arrays, <shim_rma_segment *>segments.data, count, notify, stream)
    return op


@cython.final
@cython.no_gc
cdef class Notification(Operation):
    """Waits in the endpoint's @listeners, as libshim has no operation for it."""

    cpdef bint advance(self) except -1:
        if self.endpoint.notifications:
            self.result = self.endpoint.notifications.popleft()
            return True
        self.endpoint.handle()
        if not self.cancelled:
            self.pending = True
            self.endpoint.listeners.append(self)
        return False

    cdef int stop(self) except -1:
        self.endpoint.listeners.remove(self)
        self.pending = False
        return 0
