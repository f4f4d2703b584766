"""Aligning the hypotheses of n-best lists."""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from trfkit._native.core cimport TRF_INVALID, check, trf_status


cdef extern from "sausage/align.h" nogil:
    trf_status trf_sausage_align(
        const int32_t *, const int64_t *, const int64_t *, size_t, int32_t *, int32_t *,
        int (*)() noexcept nogil,
    )

cdef extern from "Python.h":
    # Declared as never raising, so that a handler's exception stays set until the C call is over.
    int run_signal_handlers "PyErr_CheckSignals"() noexcept
    int pending_exception "!!PyErr_Occurred"() except 1


cdef int is_interrupted() noexcept nogil:
    with gil:
        return run_signal_handlers()


def align(const int32_t[::1] words, const int64_t[::1] offsets, const int64_t[::1] lists):
    if not (_covers(offsets, len(words)) and _covers(lists, len(offsets) - 1)):
        check(TRF_INVALID)
    # One spare item each, so that there is a first one to point at.
    cdef const int32_t[::1] padded = np.append(words, np.int32(0))
    cdef int32_t[::1] bin_of = np.zeros(len(words) + 1, np.int32)
    cdef int32_t[::1] counts = np.zeros(len(lists), np.int32)
    cdef trf_status status
    with nogil:
        status = trf_sausage_align(
            &padded[0], &offsets[0], &lists[0], lists.shape[0] - 1, &bin_of[0], &counts[0],
            is_interrupted,
        )
    pending_exception()
    check(status)
    return np.asarray(bin_of)[: len(words)], np.asarray(counts)[: len(lists) - 1]


def _covers(bounds, count):
    return len(bounds) and bounds[0] == 0 and np.max(bounds) == count and all(np.diff(bounds) >= 0)
