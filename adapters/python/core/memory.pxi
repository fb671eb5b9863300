# SPDX-License-Identifier: MIT
#
# Memory that the package allocates.

from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap
from posix.stdlib cimport posix_memalign

from os import strerror

cdef extern from "<sys/mman.h>":
    enum:
        MADV_REMOVE
        MREMAP_FIXED
        MREMAP_MAYMOVE
    int madvise(void *start, size_t size, int advice)
    void *mremap(void *old, size_t old_size, size_t new_size, int flags, ...)

cdef extern from *:
    bint compare_and_swap "__sync_bool_compare_and_swap" (char *, char, char) nogil

# What jax needs in order not to copy.
cdef enum:
    ALIGNMENT = 64


@cython.final
cdef class Heap:
    cdef void *data

    def __dealloc__(self):
        free(self.data)


@cython.final
cdef class Mapping:
    cdef void *data
    cdef size_t size

    def __dealloc__(self):
        if self.data:
            munmap(self.data, self.size)


@cython.final
cdef class Allocation:
    cdef void *data
    cdef size_t size
    cdef uint32_t kind
    cdef unsigned int epoch

    def __dealloc__(self):
        if self.data and self.epoch == epoch:
            with nogil:
                shim_mem_free(opened, self.data)
        elif self.data and is_host(self.kind):
            munmap(self.data, self.size)


cdef Array allocate_shareable(Array array, uint32_t kind, uint32_t index):
    cdef shim_mem_opts opts = shim_mem_opts(sizeof(shim_mem_opts), 0, kind, index)
    cdef Allocation allocation = Allocation()
    cdef shim_context *ctx = context()
    cdef int err

    allocation.size, allocation.kind, allocation.epoch = array.nbytes, kind, epoch
    # Unlike other CUDA memory, this outlives its exporter.
    if kind == SHIM_MEM_CUDA:
        opts.flags = SHIM_MEM_VMM
    with nogil:
        err = shim_mem_alloc(ctx, allocation.size, &opts, &allocation.data)
        if err == -errno.EOPNOTSUPP and opts.flags:
            opts.flags = 0
            err = shim_mem_alloc(ctx, allocation.size, &opts, &allocation.data)
    check(err)
    return place(array, allocation, allocation.data, kind, index, False)


cdef Array allocate_private(Array array, uint32_t kind, uint32_t index):
    """Gives memory to an Array from describe(). On the host it comes from the heap."""
    cdef Heap heap

    if not is_host(kind):
        return allocate_shareable(array, kind, index)
    heap = Heap()
    if posix_memalign(&heap.data, ALIGNMENT, array.nbytes or 1):
        raise MemoryError(f"cannot allocate {array.nbytes} bytes")
    return place(array, heap, heap.data, SHIM_MEM_HOST, 0, False)


def canonical_device(device):
    kind, index = parse_device(device)
    return device_name(kind, index)


def allocate(size, device="cpu"):
    """Bytes from shim_mem_alloc(). On the host they hold a descriptor."""
    kind, index = parse_device(device)
    return allocate_shareable(describe((size,), UINT8), kind, index)


def file_of(Array memory not None):
    """A new descriptor of host memory from allocate()."""
    cdef shim_ipc_handle handle
    cdef int fd

    check(shim_ipc_get(context(), memory.data, memory.nbytes, &handle, &fd))
    return fd


cdef void *check_mapping(void *data, size_t size) except NULL:
    cdef int code = errno.errno

    if data == MAP_FAILED:
        raise error(code, f"cannot map {size} bytes: {strerror(code)}; free some arrays, or "
                          "raise vm.max_map_count")
    return data


def allocate_movable(size_t size):
    """Host pages that hold no descriptor. To be exported, they must move()."""
    cdef Mapping mapping = Mapping()

    mapping.size = size
    mapping.data = check_mapping(
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), size)
    return place(describe((size,), UINT8), mapping, mapping.data, SHIM_MEM_HOST, 0, False)


def move(Array memory not None, Array home not None):
    """Puts the pages of @home under memory from allocate_movable(), with the same contents."""
    cdef Array before = contiguous_copy(memory, SHIM_MEM_HOST, 0)
    cdef size_t size = memory.nbytes, i
    cdef Mapping old = Mapping()
    cdef char *after

    copy(home, before)
    # With an old size of 0, mremap() maps the same shared pages again.
    old.size = size
    old.data = after = <char *>check_mapping(mremap(memory.data, 0, size, MREMAP_MAYMOVE), size)
    check_mapping(mremap(home.data, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, memory.data), size)
    # Another thread may have written to the old pages since they were copied.
    for i in range(size):
        if after[i] != before.data[i]:
            compare_and_swap(memory.data + i, before.data[i], after[i])


def discard(Array memory not None):
    """Frees whole shared pages, in every process."""
    madvise(memory.data, memory.nbytes, MADV_REMOVE)


def clear(Array memory not None):
    """Fills contiguous memory with zeros."""
    if is_host(memory.kind):
        memset(memory.data, 0, memory.nbytes)
    else:
        copy(memory, asarray(bytes(memory.nbytes)))
