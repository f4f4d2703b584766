"""The vector work of the batch trainers."""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from trfkit._native.core cimport TRF_INVALID, check, simd_level, trf_simd, trf_status


cdef extern from "optim/descent.h" nogil:
    enum: TRF_MAX_PAIRS, TRF_PASS_SUMS
    ctypedef enum trf_pass:
        TRF_PASS_MOVE, TRF_PASS_SLOPE, TRF_PASS_ACCEPT, TRF_PASS_FIRST_LOOP, TRF_PASS_SECOND_LOOP
    ctypedef struct trf_descent:
        size_t size, penalized
        double l1, l2
        const double *weights
        const double *gradient
        double *trial
        const double *trial_gradient
        float *ascent
        float *direction
        const float *curvature
        float *steps
        float *changes
        int pairs
        const int32_t *slots
        const double *factors
        double scale
    trf_status trf_optim_pass(const trf_descent *, trf_pass, trf_simd, int, double *)

cdef extern from "optim/scaling.h" nogil:
    ctypedef struct trf_scaling:
        size_t size, penalized
        double l2
        const double *observed
        const int64_t *offsets
        const double *totals
        const double *expected
        const double *weights
        double *next
    ctypedef struct trf_scaling_sums:
        double penalty, squared_gradient, squared_weights, active
    trf_status trf_optim_scale(const trf_scaling *, int, trf_scaling_sums *)

MAX_PAIRS = TRF_MAX_PAIRS


cdef void *address(array):
    return <void *><size_t>array.ctypes.data


cdef class Vectors:
    cdef trf_descent state
    cdef trf_simd level
    cdef int threads
    cdef const float[::1] curvature
    cdef readonly object weights, gradient, trial, trial_gradient, ascent, direction, steps, changes

    def __init__(self, const double[::1] start, *, double l1, double l2, size_t unpenalized,
                 int slots, const float[::1] curvature, int threads):
        cdef size_t size = start.shape[0]
        if unpenalized > size or (curvature is not None and <size_t>curvature.shape[0] != size):
            check(TRF_INVALID)
        self.weights = np.array(start)
        self.gradient, self.trial, self.trial_gradient = (np.zeros(size) for _ in range(3))
        self.ascent, self.direction = np.zeros((2, size), np.float32)
        self.steps, self.changes = np.zeros((2, slots, size), np.float32)
        self.curvature, self.level, self.threads = curvature, simd_level(), threads
        self.state.size, self.state.penalized = size, size - unpenalized
        self.state.l1, self.state.l2 = l1, l2
        self.state.ascent = <float *>address(self.ascent)
        self.state.direction = <float *>address(self.direction)
        self.state.steps = <float *>address(self.steps)
        self.state.changes = <float *>address(self.changes)
        self.state.curvature = &curvature[0] if curvature is not None and size else NULL
        self.state.weights = <double *>address(self.weights)
        self.state.gradient = <double *>address(self.gradient)
        self.state.trial = <double *>address(self.trial)
        self.state.trial_gradient = <double *>address(self.trial_gradient)

    cdef run(self, trf_pass which, double scale=0, slots=(), factors=()):
        cdef int32_t[TRF_MAX_PAIRS] slot_array
        cdef double[TRF_MAX_PAIRS] factor_array
        cdef trf_status status
        if max(len(slots), len(factors)) > TRF_MAX_PAIRS:
            check(TRF_INVALID)
        for i, slot in enumerate(slots):
            if not 0 <= slot < len(self.steps):
                check(TRF_INVALID)
            slot_array[i], factor_array[i] = slot, factors[i] if len(factors) else 0
        self.state.pairs, self.state.scale = len(slots), scale
        self.state.slots, self.state.factors = slot_array, factor_array
        sums = np.empty(TRF_PASS_SUMS)
        cdef double[::1] view = sums
        with nogil:
            status = trf_optim_pass(&self.state, which, self.level, self.threads, &view[0])
        check(status)
        return sums

    def move(self, double step):
        return tuple(self.run(TRF_PASS_MOVE, step)[:2].tolist())

    def slope(self):
        return float(self.run(TRF_PASS_SLOPE)[0])

    def accept(self, slots):
        sums = self.run(TRF_PASS_ACCEPT, 0, slots)[: 6 + 2 * len(slots)]
        self.weights, self.trial = self.trial, self.weights
        self.gradient, self.trial_gradient = self.trial_gradient, self.gradient
        self.state.weights, self.state.trial = self.state.trial, <double *>self.state.weights
        self.state.gradient, self.state.trial_gradient = (
            self.state.trial_gradient, self.state.gradient
        )
        return (*sums[:6].tolist(), sums[6::2], sums[7::2])

    def first_loop(self, slots, factors, double scale):
        return self.run(TRF_PASS_FIRST_LOOP, scale, slots, factors)[: len(slots)]

    def second_loop(self, slots, factors):
        return float(self.run(TRF_PASS_SECOND_LOOP, 0, slots, factors)[0])


cdef class Scaler:
    cdef trf_scaling state
    cdef int threads
    cdef object held
    cdef readonly object weights, expected, next

    def __init__(self, start, observed, offsets, totals, *, double l2, size_t unpenalized,
                 int threads):
        size = terms = len(start)
        observed, totals = (np.ascontiguousarray(each, np.float64) for each in (observed, totals))
        if offsets is not None:
            offsets, terms = np.ascontiguousarray(offsets, np.int64), len(totals)
            if len(offsets) != size + 1 or np.any(np.diff(offsets, prepend=0, append=terms) < 0):
                check(TRF_INVALID)
            self.state.offsets = <int64_t *>address(offsets)
        if len(observed) != size or unpenalized > size or (offsets is None and len(totals) != 1):
            check(TRF_INVALID)
        self.held, self.threads = (observed, offsets, totals), threads
        self.weights, self.next = np.array(start, np.float64), np.zeros(size)
        self.expected = np.zeros(terms)
        self.state.size, self.state.penalized, self.state.l2 = size, size - unpenalized, l2
        self.state.observed = <double *>address(observed)
        self.state.totals = <double *>address(totals)
        self.state.expected = <double *>address(self.expected)
        self.state.weights = <double *>address(self.weights)
        self.state.next = <double *>address(self.next)

    def step(self):
        cdef trf_scaling_sums sums
        cdef trf_status status
        with nogil:
            status = trf_optim_scale(&self.state, self.threads, &sums)
        check(status)
        self.weights, self.next = self.next, self.weights
        self.state.weights, self.state.next = self.state.next, <double *>self.state.weights
        return sums.penalty, sums.squared_gradient, sums.squared_weights, sums.active
