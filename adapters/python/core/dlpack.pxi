# SPDX-License-Identifier: MIT
#
# DLPack 1.1, both ways, and the unversioned capsules before it.

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_SetName
from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject

cdef extern from "Python.h":
    int is_initialized "Py_IsInitialized" () nogil
    object PyCapsule_New(void *, const char *, void (*)(PyObject *) noexcept)
    # A destructor must not take a reference to its capsule.
    int capsule_is "PyCapsule_IsValid" (PyObject *, const char *)
    void *capsule_pointer "PyCapsule_GetPointer" (PyObject *, const char *)

cdef struct DLTensor:
    void *data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides
    uint64_t byte_offset

cdef struct DLManagedTensor:
    DLTensor tensor
    void *manager
    void (*deleter)(DLManagedTensor *) noexcept nogil

cdef struct DLManagedTensorVersioned:
    uint32_t major
    uint32_t minor
    void *manager
    void (*deleter)(DLManagedTensorVersioned *) noexcept nogil
    uint64_t flags
    DLTensor tensor

# One allocation serves either form. The shape and the strides follow it.
cdef union Managed:
    DLManagedTensor legacy
    DLManagedTensorVersioned versioned

cdef enum:
    DL_READ_ONLY = 1
    DL_IS_COPIED = 2
    DL_SUBBYTE_PADDED = 4

cdef enum:
    DL_CPU = 1
    DL_CUDA = 2
    DL_CUDA_HOST = 3
    DL_ROCM = 10
    DL_ROCM_HOST = 11
    DL_CUDA_MANAGED = 13
    DL_ONEAPI = 14

cdef dict KIND_OF_DEVICE = {
    DL_CPU: SHIM_MEM_HOST, DL_CUDA_HOST: SHIM_MEM_HOST, DL_ROCM_HOST: SHIM_MEM_HOST,
    DL_CUDA: SHIM_MEM_CUDA, DL_CUDA_MANAGED: SHIM_MEM_CUDA, DL_ROCM: SHIM_MEM_ROCR,
    DL_ONEAPI: SHIM_MEM_ZE,
}
cdef dict DEVICE_OF_KIND = {SHIM_MEM_HOST: DL_CPU, SHIM_MEM_DMABUF: DL_CPU, SHIM_MEM_CUDA: DL_CUDA,
                            SHIM_MEM_ROCR: DL_ROCM, SHIM_MEM_ZE: DL_ONEAPI}


cdef tuple dlpack_device(Array array):
    return DEVICE_OF_KIND[array.kind], array.index


cdef uint32_t kind_of_device(device_type) except 0:
    if device_type not in KIND_OF_DEVICE:
        raise BufferError(f"libshim has no memory of DLPack's device type {device_type}")
    return KIND_OF_DEVICE[device_type]


cdef void release_exported(void *managed, void *array) noexcept nogil:
    # A consumer may let go from any thread, and after Python has ended.
    if is_initialized():
        with gil:
            Py_DECREF(<object>array)
    free(managed)


cdef void delete_legacy(DLManagedTensor *managed) noexcept nogil:
    release_exported(managed, managed.manager)


cdef void delete_versioned(DLManagedTensorVersioned *managed) noexcept nogil:
    release_exported(managed, managed.manager)


cdef void delete_managed(Managed *managed, bint versioned) noexcept:
    if versioned and managed.versioned.deleter:
        managed.versioned.deleter(&managed.versioned)
    elif not versioned and managed.legacy.deleter:
        managed.legacy.deleter(&managed.legacy)


cdef void delete_unused(PyObject *capsule) noexcept:
    if capsule_is(capsule, "dltensor_versioned"):
        delete_managed(<Managed *>capsule_pointer(capsule, "dltensor_versioned"), True)
    elif capsule_is(capsule, "dltensor"):
        delete_managed(<Managed *>capsule_pointer(capsule, "dltensor"), False)


cdef object make_capsule(Array array, bint versioned, uint64_t flags):
    cdef Managed *managed = <Managed *>calloc(1, sizeof(Managed) + 2 * array.ndim * sizeof(int64_t))
    cdef DLTensor *tensor
    cdef int i

    if not managed:
        raise MemoryError
    Py_INCREF(array)
    if versioned:
        managed.versioned.major = managed.versioned.minor = 1
        managed.versioned.manager = <void *>array
        managed.versioned.deleter = delete_versioned
        managed.versioned.flags = flags
    else:
        managed.legacy.manager = <void *>array
        managed.legacy.deleter = delete_legacy
    tensor = &managed.versioned.tensor if versioned else &managed.legacy.tensor
    try:
        tensor.data = array.data
        tensor.device_type, tensor.device_id = dlpack_device(array)
        tensor.ndim = array.ndim
        tensor.code, tensor.bits, tensor.lanes = array.code, array.bits, array.lanes
        tensor.shape = <int64_t *>(managed + 1)
        tensor.strides = tensor.shape + array.ndim
        for i in range(array.ndim):
            tensor.shape[i] = array.dims[i]
            tensor.strides[i] = array.steps[i] // array.itemsize
        return PyCapsule_New(managed, <char *>"dltensor_versioned" if versioned else
                             <char *>"dltensor", delete_unused)
    except BaseException:
        delete_managed(managed, versioned)
        raise


cdef int check_stream(uint32_t kind, stream) except -1:
    if stream is None or kind == SHIM_MEM_ZE:
        return 0
    if not isinstance(stream, int):
        raise TypeError(f"a stream is an integer or None, not {type(stream).__name__}")
    if is_host(kind) and stream != -1:
        raise ValueError("host memory has no streams; pass stream=None")
    if kind == SHIM_MEM_CUDA and stream == 0:
        raise ValueError("stream 0 is ambiguous for CUDA; pass 1 for the legacy default stream")
    if kind == SHIM_MEM_ROCR and stream in (1, 2):
        raise ValueError(f"ROCm has no stream {stream}; pass 0 for the default stream")
    if not -1 <= stream <= <uintptr_t>-1:
        raise ValueError(f"{stream} is no stream")
    return 0


cdef object to_dlpack(Array array, stream, max_version, dl_device, copy):
    cdef uint32_t kind = array.kind, index = array.index
    cdef int i

    reason = None
    if dl_device is not None and tuple(dl_device) != dlpack_device(array):
        kind, index = kind_of_device(dl_device[0]), dl_device[1]
        reason = f"the Array is on {array.device}"
    elif array.readonly:
        reason = ("the Array is read-only, which some consumers ignore (the buffer protocol "
                  "reads it in place)")
    for i in range(array.ndim):
        if array.dims[i] > 1 and array.steps[i] % array.itemsize:
            reason = "the Array's strides are not whole elements"
    check_stream(kind, stream)

    if reason and copy is not None and not copy:
        raise BufferError(f"a copy is needed, as {reason}; allow it with copy=None")
    if reason or copy:
        array = contiguous_copy(array, kind, index)
    elif stream not in (None, -1, 0, 1):
        synchronize(array)
    return make_capsule(array, max_version is not None and max_version[0] >= 1,
                        DL_IS_COPIED if reason or copy else 0)


@cython.final
cdef class Consumed:
    """A tensor that was taken out of its capsule."""

    cdef Managed *managed
    cdef bint versioned

    def __dealloc__(self):
        if self.managed:
            delete_managed(self.managed, self.versioned)


cdef Consumed consume(capsule):
    cdef Consumed consumed = Consumed()

    consumed.versioned = PyCapsule_IsValid(capsule, "dltensor_versioned")
    if consumed.versioned:
        consumed.managed = <Managed *>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
    elif PyCapsule_IsValid(capsule, "dltensor"):
        consumed.managed = <Managed *>PyCapsule_GetPointer(capsule, "dltensor")
        PyCapsule_SetName(capsule, "used_dltensor")
    else:
        raise TypeError("this is neither a DLPack object nor an unused DLPack capsule")
    return consumed


cdef object ask_producer(obj, stream):
    _producers.check_values(obj)
    # None must be passed too: without it, torch orders no stream at all.
    try:
        return obj.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:
        return obj.__dlpack__(stream=stream)


cpdef Array from_dlpack(obj, stream=None):
    """An Array over the memory of a DLPack object or capsule, which it keeps alive.

    The producer makes @stream wait for its pending work. None is the default stream.
    """
    cdef Array array = Array.__new__(Array)
    cdef Consumed consumed
    cdef DLTensor *tensor
    cdef uint64_t flags = 0
    cdef uint32_t kind
    cdef int i

    if type(obj) is Array:
        return <Array>obj
    consumed = consume(ask_producer(obj, stream) if hasattr(obj, "__dlpack__") else obj)
    tensor = &consumed.managed.legacy.tensor
    if consumed.versioned:
        if consumed.managed.versioned.major != 1:
            raise BufferError(f"DLPack {consumed.managed.versioned.major} is not supported")
        tensor, flags = &consumed.managed.versioned.tensor, consumed.managed.versioned.flags

    kind = kind_of_device(tensor.device_type)
    array.set_type(_dtypes.from_dlpack(tensor.code, tensor.bits, tensor.lanes), tensor.ndim)
    if array.packed and flags & DL_SUBBYTE_PADDED:
        raise BufferError(f"padded {array.dtype} is not supported; pack it, or view it as uint8")
    for i in range(tensor.ndim):
        array.dims[i] = tensor.shape[i]
        if tensor.strides and mul_overflows(tensor.strides[i], array.itemsize, &array.steps[i]):
            raise ValueError("the tensor's strides do not fit the address space")
    array.measure(tensor.strides != NULL)
    return place(array, consumed, <char *>tensor.data + tensor.byte_offset, kind,
                 0 if is_host(kind) else tensor.device_id, flags & DL_READ_ONLY)
