# SPDX-License-Identifier: MIT
#
# Exports, imports and the text of handles.

cdef extern from "<sys/socket.h>":
    ctypedef unsigned int socklen_t
    struct sockaddr:
        unsigned short sa_family
    int getsockname(int fd, sockaddr *address, socklen_t *size)
    int getpeername(int fd, sockaddr *address, socklen_t *size)

WIDEN_RANGE = SHIM_EXPORT_WIDEN_RANGE
WIDEN_ACCESS = SHIM_EXPORT_WIDEN_ACCESS
NOTIFY_IDLE = SHIM_EXPORT_NOTIFY_IDLE
IMPORT_FD = SHIM_IMPORT_FD
IMPORT_NO_MAP = SHIM_IMPORT_NO_MAP
HANDLE_SIZE = SHIM_HANDLE_SIZE


cdef const shim_handle *as_handle(bytes handle) except NULL:
    if len(handle) != SHIM_HANDLE_SIZE:
        raise error(errno.EINVAL, f"a handle has {SHIM_HANDLE_SIZE} bytes, not {len(handle)}")
    return <const shim_handle *><const char *>handle


cdef bytes handle_bytes(const shim_handle *handle):
    return (<const char *>handle)[:SHIM_HANDLE_SIZE]


def is_socket_pair(int fd):
    """Whether neither end has a name. socket.socket() could make the file non-blocking."""
    cdef sockaddr address
    cdef socklen_t ours = sizeof(address), theirs = sizeof(address)

    return (not getsockname(fd, &address, &ours) and not getpeername(fd, &address, &theirs) and
            ours == theirs == sizeof(address.sa_family))


def format_handle(bytes handle not None):
    cdef char text[SHIM_HANDLE_TEXT_MAX]

    check(shim_handle_format(as_handle(handle), text, sizeof(text)))
    return (<char *>text).decode()


def parse_handle(bytes text not None):
    cdef shim_handle handle

    if b"\0" in text:
        raise error(errno.EINVAL, "the text is no handle: it has a NUL byte")
    check(shim_handle_parse(text, &handle))
    return handle_bytes(&handle)


@cython.final
cdef class Export:
    """Offers contiguous memory, or a range (fd, offset, length). It keeps neither alive."""

    cdef shim_export *exp
    cdef readonly bytes handle

    def __cinit__(self, source, uint32_t flags=0, bint readonly=False, bytes metadata=None,
                  stream=None):
        cdef shim_export_opts opts
        cdef Array memory

        memset(&opts, 0, sizeof(opts))
        opts.struct_size, opts.flags = sizeof(opts), flags
        opts.access = SHIM_ACCESS_READ | (0 if readonly else SHIM_ACCESS_WRITE)
        if stream is not None:
            opts.flags |= SHIM_EXPORT_STREAM
            opts.stream = <void *><uintptr_t>stream
        if metadata:
            opts.metadata, opts.metadata_len = <const char *>metadata, len(metadata)
        if type(source) is Array:
            memory = source
            check(shim_export_mem(context(), memory.data, memory.nbytes, &opts, &self.exp))
        else:
            fd, offset, size = source
            check(shim_export_fd(context(), fd, offset, size, &opts, &self.exp))
        self.handle = handle_bytes(shim_export_handle(self.exp))

    def __dealloc__(self):
        shim_export_release(self.exp)

    def __bool__(self):
        return self.exp != NULL

    def counts(self):
        """How many imports are held, how many were released, and how many died."""
        cdef shim_export_info info

        info.struct_size = sizeof(info)
        check(shim_export_query(self.exp, &info))
        return info.holders, info.done, info.died

    def revoke(self):
        check(shim_export_revoke(self.exp))

    def release(self):
        shim_export_release(self.exp)
        self.exp = NULL


@cython.final
cdef class Import:
    """Holds what a handle names, until the last Array from memory() is gone."""

    cdef shim_import *imp
    cdef shim_import_info info
    cdef void *data
    cdef bint accessing
    cdef unsigned int epoch
    # No other Import has the mapping, so a forked child may unmap it.
    cdef public bint exclusive
    # Others may still use the memory, so the exporter must not reuse it.
    cdef public bint abandon

    def __cinit__(self, bytes handle not None, uint32_t flags=0, bint readonly=False,
                  uint32_t timeout_ms=0):
        cdef const shim_handle *raw = as_handle(handle)
        cdef shim_context *ctx = context()
        cdef shim_import_opts opts
        cdef int err

        memset(&opts, 0, sizeof(opts))
        opts.struct_size, opts.flags, opts.timeout_ms = sizeof(opts), flags, timeout_ms
        opts.access = SHIM_ACCESS_READ if readonly else 0
        with nogil:
            err = shim_import_open(ctx, raw, &opts, &self.imp)
        check(err)
        self.epoch = epoch
        self.data = shim_import_ptr(self.imp)
        self.info.struct_size = sizeof(self.info)
        check(shim_import_query(self.imp, &self.info))
        if self.data and self.info.kind == SHIM_MEM_DMABUF:
            with nogil:
                err = shim_mem_begin_access(ctx, self.data, self.info.access, -1)
            check(err)
            self.accessing = True

    def __dealloc__(self):
        if self.epoch != epoch:
            if self.exclusive and self.data and is_host(self.info.kind):
                munmap(self.data, self.info.len)
            return
        if self.accessing:
            shim_mem_end_access(opened, self.data, self.info.access)
        # The exporter may write to the memory as soon as it is released.
        if self.data and not is_host(self.info.kind):
            with nogil:
                wait_default_stream(opened, self.info.kind, self.data)
        if self.abandon:
            shim_import_abandon(self.imp)
        else:
            shim_import_release(self.imp)

    @property
    def fd(self):
        """With IMPORT_FD, the file, which the import owns."""
        return self.info.fd

    @property
    def metadata(self):
        return (<const char *>self.info.metadata)[:self.info.metadata_len]

    def memory(self):
        """The bytes; a read-only copy of them if the export allows only copies."""
        cdef Array array = describe((self.info.len,), UINT8)
        cdef shim_mem_info where
        cdef int err

        if self.data:
            where.struct_size = sizeof(where)
            check(shim_mem_query(context(), self.data, &where))
            return place(array, self, self.data, self.info.kind, where.device,
                         not self.info.access & SHIM_ACCESS_WRITE)
        allocate_private(array, SHIM_MEM_HOST, 0)
        with nogil:
            err = shim_import_read(self.imp, 0, array.data, array.nbytes)
        check(err)
        array.readonly = array.nbytes or not self.info.access & SHIM_ACCESS_WRITE
        return array
