# SPDX-License-Identifier: MIT
#
# How a message tells its dtype and shape. Its bytes are only the elements, so that C can take them.
#
# The message's 64 bits of data hold, from the top: LAYOUT_MARK (8), DLPack's type code (5), log2
# of the type's bits (3), the number of dimensions (4), and every dimension but the first, which
# follows from the length, in equal shares of the rest (44). Any other layout goes ahead as a
# message of its own, and the data then has LAYOUT_APART and that message's number.

cdef extern from *:
    int trailing_zeros "__builtin_ctz" (unsigned int) nogil

cdef enum:
    LAYOUT_MARK = 0xd1
    LAYOUT_APART = 0xd1ff
    LAYOUT_DIM_BITS = 44
    LAYOUT_NDIM_MAX = 15

# Set in the tags of those messages, and in none of the program's.
cdef uint64_t LAYOUT_TAG = <uint64_t>1 << 63
cdef uint64_t LAYOUT_NUMBER = (<uint64_t>1 << 48) - 1


cdef inline uint64_t pack_type(uint64_t code, unsigned int bits, uint64_t ndim) noexcept:
    return (<uint64_t>LAYOUT_MARK << 56 | code << 51 | <uint64_t>trailing_zeros(bits) << 48 |
            ndim << LAYOUT_DIM_BITS)


@cython.cdivision(True)
cdef uint64_t pack_layout(Array array) except? 0:
    """Returns 0 if it does not fit."""
    cdef uint64_t dims = 0
    cdef unsigned int bits = array.bits, share
    cdef int i

    if bits & (bits - 1) or bits != 8 * array.itemsize or array.ndim > LAYOUT_NDIM_MAX:
        return 0
    for i in range(1, array.ndim):
        share = LAYOUT_DIM_BITS // (array.ndim - 1)
        if not array.dims[i] or <uint64_t>array.dims[i] >> share:
            return 0
        dims = dims << share | array.dims[i]
    return pack_type(array.code, bits, array.ndim) | dims


cdef Array write_layout(Array array):
    """The message for a layout that does not fit: the dtype's name, and the dimensions."""
    return asarray(" ".join(map(str, (array.dtype, *array.shape))).encode())


cdef tuple unpack_layout(uint64_t data, size):
    cdef int ndim = data >> LAYOUT_DIM_BITS & LAYOUT_NDIM_MAX, share, i

    dtype = _dtypes.from_dlpack(data >> 51 & 31, 1 << (data >> 48 & 7), 1)
    shape = []
    size //= dtype.itemsize
    for i in range(ndim - 1):
        share = LAYOUT_DIM_BITS // (ndim - 1)
        shape.insert(0, data >> (i * share) & ((<uint64_t>1 << share) - 1))
        size //= shape[0]
    return ([size] + shape if ndim else ()), dtype.name


cdef Array with_layout(Array memory, uint64_t data, bytes apart):
    """The bytes as the sender saw them. Data that makes no sense is some C program's own."""
    cdef Array array

    if data >> 56 != LAYOUT_MARK:
        return memory
    try:
        if apart is None:
            shape, dtype = unpack_layout(data, memory.nbytes)
        else:
            dtype, *shape = apart.decode().split()
            shape = map(int, shape)
        array = view(memory, shape, dtype)
    except (TypeError, ValueError, ZeroDivisionError):
        return memory
    return array if array.nbytes == memory.nbytes else memory
