"""The TRF's kernels. `trfkit._trf` checks the contents of the arrays that it hands over.

A stream is word numbers with the end symbol before and after each sentence. A window is a history
of `reach` symbols and the one that follows.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy

from trfkit._native.arrays cimport address as start_of, require
from trfkit._native.core cimport TRF_OK, check, simd_level, trf_simd, trf_status
from trfkit._native.trf_c cimport *

MAX_SLOTS, MAX_PLACEMENTS, MAX_REACH = TRF_MAX_SLOTS, TRF_MAX_PLACEMENTS, TRF_MAX_REACH
UNKNOWN = TRF_UNKNOWN
PIECE_ORDER, REPEAT_KINDS, MAX_TOPICS = TRF_PIECE_ORDER, TRF_REPEAT_KINDS, TRF_MAX_TOPICS


cdef void *address(array, dtype, shape=None) except? NULL:
    """Where an array's data is. Kernels write only to arrays that training made."""
    require(array is not None and shape in (None, array.shape))
    return start_of(array, dtype)


cdef float *floats(array, shape=None) except? NULL:
    return <float *>address(array, np.float32, shape)


cdef int32_t *integers(array, shape=None) except? NULL:
    return <int32_t *>address(array, np.int32, shape)


cdef class KeyIndex:
    """Numbers for 64-bit keys, in order of first sight."""

    cdef trf_index index
    cdef object saved
    cdef bint is_saved  # The garbage collector may clear `saved` first.

    def __init__(self, size_t capacity=0):
        check(trf_index_reserve(&self.index, capacity))

    def __dealloc__(self):
        if not self.is_saved:
            trf_index_free(&self.index)

    @staticmethod
    def over(buckets, size_t count):
        cdef KeyIndex self = KeyIndex.__new__(KeyIndex)
        self.saved, self.is_saved = buckets, True
        require(0 < len(buckets) < 2**31)
        self.index.buckets = <trf_index_bucket *>address(buckets, np.uint8, (len(buckets), sizeof(trf_index_bucket)))
        self.index.size, self.index.count = len(buckets), count
        return self

    @property
    def __array_interface__(self):
        shape, data = (self.index.size, sizeof(trf_index_bucket)), (<size_t>self.index.buckets, True)
        return {"version": 3, "typestr": "|u1", "shape": shape, "data": data}

    def __len__(self):
        return self.index.count

    def add(self, const uint64_t[::1] keys):
        require(not self.is_saved)
        numbers = np.empty(len(keys), np.int32)
        cdef int32_t *out = integers(numbers)
        cdef trf_status status
        with nogil:
            status = trf_index_add(&self.index, &keys[0] if len(keys) else NULL, len(keys), out)
        check(status)
        return numbers


cdef class LayoutKernels:
    cdef trf_layout c
    cdef object arrays

    def __init__(self, class_starts, placements, int reach):
        sizes = np.diff(class_starts)
        class_of = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        self.arrays = class_starts, class_of, placements
        self.c.words, self.c.classes, self.c.largest_class = len(class_of), len(sizes), sizes.max()
        self.c.class_of, self.c.class_starts = integers(class_of), integers(class_starts)
        self.c.placements = <trf_placement *>integers(placements, (len(placements), sizeof(trf_placement) // 4))
        self.c.placement_count, self.c.reach = len(placements), reach
        require(len(placements) <= TRF_MAX_PLACEMENTS and 1 <= reach <= TRF_MAX_REACH)

    cdef size_t positions(self, const int32_t[::1] stream) except? 0:
        require(stream.shape[0] > 0 and stream[0] == self.c.words - 1)
        return stream.shape[0] - 1

    cdef size_t count_windows(self, const int32_t[:, ::1] windows) except? 0:
        require(windows.shape[1] == self.c.reach + 1)
        return windows.shape[0]


cdef class PotentialKernels:
    """The arrays must have the shapes that the kind expects."""

    cdef trf_potential c
    cdef object arrays
    cdef size_t squares

    def __init__(self, str kind, int reach, sizes, arrays, size_t squares):
        self.c.kind, self.c.reach = trf_potential_number(kind.encode()), reach
        self.arrays, self.squares = arrays, squares
        require(self.c.kind >= 0 and len(sizes) <= TRF_MAX_SIZES and len(arrays) <= TRF_MAX_ARRAYS)
        for k, size in enumerate(sizes):
            self.c.sizes[k] = size
        for k, array in enumerate(arrays):
            self.c.arrays[k] = floats(array)

    def read(self, LayoutKernels layout not None, const int32_t[:, ::1] windows, int size):
        cdef size_t count = layout.count_windows(windows)
        require(count > 0 and size <= TRF_HISTORY_FLOATS and self.c.reach <= layout.c.reach)
        rooms = np.empty((count, size), np.float32)
        cdef float *out = floats(rooms)
        cdef trf_simd level = simd_level()
        with nogil:
            trf_potential_read(level, &self.c, &layout.c, &windows[0, 0], count, size, out)
        return rooms


cdef trf_potentials bound(potentials, LayoutKernels layout) except *:
    cdef trf_potentials c
    cdef PotentialKernels potential
    c.count = c.reach = 0
    for potential in potentials:
        require(c.count < TRF_MAX_POTENTIALS and potential.c.reach <= layout.c.reach)
        c.each[c.count], c.reach = potential.c, max(c.reach, potential.c.reach)
        c.count += 1
    return c


def repetitions(const int32_t[::1] words, const int64_t[::1] offsets, const int32_t[::1] bands,
                int cells, weights):
    cdef size_t count = len(offsets) - 1
    require(offsets[count] == len(words))
    found = np.zeros((count, cells)) if weights is None else np.zeros(count)
    cdef double[::1] out = found.reshape(-1)
    cdef const float *given = NULL if weights is None else floats(weights, (cells,))
    if len(words):
        with nogil:
            trf_repetition_run(&words[0], &offsets[0], count, &bands[0], cells, given, &out[0])
    return found


def agreements(const int32_t[::1] words, const int64_t[::1] offsets, const float[:, ::1] vectors):
    cdef size_t count = len(offsets) - 1
    cdef int rank = vectors.shape[1]
    require(offsets[count] == len(words) and rank % 16 == 0 and rank <= TRF_MAX_TOPICS)
    found = np.zeros(count)
    cdef double[::1] out = found
    cdef trf_simd level = simd_level()
    if len(words):
        with nogil:
            trf_topic_run(level, &words[0], &offsets[0], count, &vectors[0, 0], rank, &out[0])
    return found


def row_sums(const int32_t[::1] words, const int64_t[::1] offsets, const int32_t[::1] rows,
             const float[:, ::1] inputs):
    cdef size_t count = len(offsets) - 1
    cdef int units = inputs.shape[1]
    require(offsets[count] == len(words) and units % 16 == 0)
    sums = np.zeros((count, units), np.float32)
    cdef float *out = floats(sums)
    cdef trf_simd level = simd_level()
    if len(words):
        with nogil:
            trf_network_sum(level, &words[0], &offsets[0], count, &rows[0], &inputs[0, 0], units, out)
    return sums


cdef extern from *:
    """
    #include <stdlib.h>
    #ifdef __GLIBC__
    #include <malloc.h>
    #else
    #define malloc_trim(pad) 0
    #endif
    """
    int malloc_trim(size_t)


def trim_heap():
    malloc_trim(0)


def keys(int table, contexts, rows, int level, targets):
    cdef size_t count = len(rows)
    cdef int slots = contexts.shape[1], term = TRF_CLASS_TERM if level == 1 else TRF_WORD_TERM
    require(slots <= TRF_MAX_SLOTS and (not count or 0 <= rows.min() <= rows.max() < len(contexts)))
    made = np.empty(count, np.uint64)
    trf_index_keys(
        table, integers(contexts), slots, integers(rows), term,
        NULL if targets is None else integers(targets, (count,)), count,
        <uint64_t *>address(made, np.uint64))
    return made


include "trf_field.pxi"
include "trf_reference.pxi"
include "trf_scoring.pxi"
