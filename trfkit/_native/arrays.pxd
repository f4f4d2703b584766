"""Passing NumPy arrays to C and back."""

from libc.string cimport memcpy

from trfkit._native.core cimport TRF_INVALID, TRF_OK, check


cdef inline int require(bint condition) except -1:
    return check(TRF_OK if condition else TRF_INVALID)


cdef inline void *address(array, dtype) except? NULL:
    """Where a contiguous array of this type starts; NULL for None. The caller keeps it alive."""
    if array is None:
        return NULL
    require(array.dtype == dtype and array.flags.c_contiguous)
    return <void *><size_t>array.__array_interface__["data"][0]


cdef inline object copied(const void *data, size_t count, dtype):
    import numpy

    array = numpy.empty(count, dtype)
    if count:
        memcpy(address(array, dtype), data, array.nbytes)
    return array
