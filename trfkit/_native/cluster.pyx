"""Exchange clustering of words."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t

from trfkit._native.core cimport check, simd_level, trf_simd, trf_status


cdef extern from "cluster/exchange.h" nogil:
    ctypedef struct trf_cluster_neighbours:
        const int64_t *offsets
        const int32_t *words
        const int32_t *counts
    ctypedef struct trf_cluster:
        size_t classes, stride
        trf_cluster_neighbours neighbours[2]
        const int32_t *counts
        const int32_t *repeats
        int32_t *class_of
        int32_t *totals
        int32_t *pairs[2]
    trf_status trf_cluster_propose(
        const trf_cluster *, trf_simd, const int32_t *, size_t, double, uint64_t, int32_t *, float *,
        int
    )
    trf_status trf_cluster_move(
        trf_cluster *, const int32_t *, size_t, const int32_t *, const float *, size_t *
    )


cdef class Exchange:
    cdef trf_cluster state
    cdef list arrays  # What `state` points into.

    def __init__(self, neighbours, counts, repeats, class_of, totals, pairs, size_t classes):
        cdef const int64_t[::1] offsets
        self.arrays = [neighbours]
        self.state.classes, self.state.stride = classes, len(totals)
        self.state.counts, self.state.repeats = self.hold(counts), self.hold(repeats)
        self.state.class_of, self.state.totals = self.hold(class_of), self.hold(totals)
        for side in range(2):
            offsets = neighbours[side][0]
            self.state.neighbours[side].offsets = &offsets[0]
            self.state.neighbours[side].words = self.hold(neighbours[side][1])
            self.state.neighbours[side].counts = self.hold(neighbours[side][2])
            self.state.pairs[side] = self.hold(pairs[side].reshape(-1))

    cdef int32_t *hold(self, int32_t[::1] array) except NULL:
        self.arrays.append(array)
        return &array[0]

    def propose(self, const int32_t[::1] words, double temperature, uint64_t seed, int threads=1):
        cdef size_t count = words.shape[0]
        cdef int32_t[::1] targets = np.empty(count, np.int32)
        cdef float[::1] allowances = np.empty(count, np.float32)
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_cluster_propose(
                &self.state, level, &words[0], count, temperature, seed, &targets[0], &allowances[0],
                threads
            )
        check(status)
        return targets.base, allowances.base

    def move(
        self, const int32_t[::1] words, const int32_t[::1] targets, const float[::1] allowances
    ):
        cdef size_t moved
        cdef trf_status status
        with nogil:
            status = trf_cluster_move(
                &self.state, &words[0], words.shape[0], &targets[0], &allowances[0], &moved
            )
        check(status)
        return moved
