"""Message passing on forests. The contracts are in src_c/tree/tree.h."""

import numpy as np

from libc.stdint cimport int32_t

from trfkit._native.arrays cimport require
from trfkit._native.core cimport check, simd_level, trf_simd, trf_status


cdef extern from "tree/tree.h" nogil:
    ctypedef struct trf_tree:
        size_t vertices, labels, kinds
        const int32_t *parents
        const int32_t *order
        const int32_t *kind
        const double *edge
        double *vertex
    size_t trf_tree_order(const int32_t *, size_t, int32_t *, int32_t *)
    trf_status trf_tree_sum(const trf_tree *, trf_simd, double *, double *, double *)
    void trf_tree_best(const trf_tree *, int32_t *)


cdef class Forest:
    cdef const int32_t[::1] parents
    cdef int32_t[::1] order
    cdef readonly object on_cycles

    def __cinit__(self, const int32_t[::1] parents):
        cdef Py_ssize_t count = parents.shape[0]
        cdef int32_t[::1] waiting = np.zeros(count, np.int32)
        require(count > 0 and -1 <= np.min(parents) <= np.max(parents) < count)
        self.parents, self.order = parents, np.zeros(count, np.int32)
        trf_tree_order(&parents[0], count, &waiting[0], &self.order[0])
        self.on_cycles = np.flatnonzero(waiting)

    cdef trf_tree scored(
        self, double[:, ::1] vertex, const double[:, :, ::1] edge, const int32_t[::1] kinds
    ) except *:
        require(not len(self.on_cycles))
        require(vertex.shape[0] == kinds.shape[0] == self.parents.shape[0])
        require(0 < vertex.shape[1] == edge.shape[1] == edge.shape[2])
        require(0 <= np.min(kinds) <= np.max(kinds) < edge.shape[0])
        return trf_tree(
            vertex.shape[0], vertex.shape[1], edge.shape[0], &self.parents[0], &self.order[0],
            &kinds[0], &edge[0, 0, 0], &vertex[0, 0],
        )

    def sum_product(self, vertex, edge, kinds):
        cdef trf_tree tree = self.scored(vertex, edge, kinds)
        cdef double[::1] log_z = np.empty(tree.vertices)
        cdef double[:, ::1] marginals = np.empty(vertex.shape)
        cdef double[:, :, ::1] pairs = np.empty(edge.shape)
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_tree_sum(&tree, level, &log_z[0], &marginals[0, 0], &pairs[0, 0, 0])
        check(status)
        return log_z.base, marginals.base, pairs.base

    def max_product(self, vertex, edge, kinds):
        cdef trf_tree tree = self.scored(vertex, edge, kinds)
        cdef int32_t[::1] labels = np.empty(tree.vertices, np.int32)
        with nogil:
            trf_tree_best(&tree, &labels[0])
        return labels.base
