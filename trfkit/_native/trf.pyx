"""The TRF's kernels. `trfkit._lm.trf` checks the contents of the arrays that it hands over.

A stream is word numbers with the end symbol before and after each sentence. A window is a history
of `reach` symbols and the one that follows.
"""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t

from trfkit._native.arrays cimport address as start_of, require
from trfkit._native.core cimport TRF_OK, check, simd_level, trf_simd, trf_status
from trfkit._native.trf_c cimport *

MAX_SLOTS, MAX_TAPS, MAX_REACH, MAX_RANK = TRF_MAX_SLOTS, TRF_MAX_TAPS, TRF_MAX_REACH, TRF_MAX_RANK
BUCKET_SIZE, SPILL_BUCKETS, HOLE = TRF_BUCKET_SIZE, TRF_SPILL_BUCKETS, TRF_HOLE
MULTIPLIERS = np.array([trf_term(place, 0) for place in range(TRF_TERMS)], np.uint64)


cdef void *address(array, dtype, shape=None) except? NULL:
    """Where an array's data is. Kernels write only to arrays that training made."""
    require(array is not None and shape in (None, array.shape))
    return start_of(array, dtype)


cdef float *floats(array, shape=None) except? NULL:
    return <float *>address(array, np.float32, shape)


cdef int32_t *integers(array, shape=None) except? NULL:
    return <int32_t *>address(array, np.int32, shape)


cdef class Index:
    """Numbers for 64-bit keys, in order of first sight."""

    cdef trf_index index

    def __init__(self, size_t capacity=0):
        check(trf_index_reserve(&self.index, capacity))

    def __dealloc__(self):
        trf_index_free(&self.index)

    def __len__(self):
        return self.index.count

    def add(self, const uint64_t[::1] keys):
        numbers = np.empty(len(keys), np.int32)
        cdef int32_t *out = integers(numbers)
        cdef trf_status status
        with nogil:
            status = trf_index_add(&self.index, &keys[0] if len(keys) else NULL, len(keys), out)
        check(status)
        return numbers

    def add_contexts(self, Layout layout not None, int tap, const int32_t[::1] stream):
        require(0 <= tap < layout.c.tap_count)
        cdef size_t count = layout.positions(stream)
        numbers = np.empty(count, np.int32)
        cdef int32_t *out = integers(numbers)
        cdef trf_status status
        with nogil:
            status = trf_index_add_contexts(
                &self.index, &layout.c, layout.c.taps + tap, &stream[0], count, out)
        check(status)
        return numbers


cdef class Layout:
    cdef trf_layout c
    cdef object arrays

    def __init__(self, class_starts, taps, int reach, vectors=None):
        sizes = np.diff(class_starts)
        class_of = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        self.arrays = class_starts, class_of, taps, vectors
        self.c.words, self.c.classes, self.c.largest_class = len(class_of), len(sizes), sizes.max()
        self.c.class_of, self.c.class_starts = integers(class_of), integers(class_starts)
        self.c.taps = <trf_tap *>integers(taps, (len(taps), sizeof(trf_tap) // 4))
        self.c.tap_count, self.c.reach = len(taps), reach
        require(len(taps) <= TRF_MAX_TAPS and 1 <= reach <= TRF_MAX_REACH)
        if vectors is not None:
            self.bind(vectors)

    cdef bind(self, vectors):
        cdef trf_vectors *v = &self.c.vectors
        (v.reach, v.rank), v.units = vectors.gates.shape, vectors.heads.shape[1]
        require(v.reach <= self.c.reach and max(v.rank, v.units) <= TRF_MAX_RANK)
        require(v.rank % 16 == v.units % 16 == 0)
        rows = (self.c.words + self.c.classes, v.rank)
        v.inputs, v.outputs = floats(vectors.inputs, rows), floats(vectors.outputs, rows)
        v.gates, v.slopes = floats(vectors.gates), floats(vectors.slopes, rows)
        v.hidden = floats(vectors.hidden, (v.rank + 1, v.units))
        v.heads = floats(vectors.heads, (self.c.classes + 1, v.units))
        v.fence, v.radius = floats(vectors.fence, (v.rank + 1, v.rank)), floats(vectors.radius, (1,))

    cdef size_t positions(self, const int32_t[::1] stream) except? 0:
        require(stream.shape[0] > 0 and stream[0] == self.c.words - 1)
        return stream.shape[0] - 1

    def potentials(self, buckets, const int32_t[::1] stream):
        cdef const trf_bucket *table = <trf_bucket *>address(
            buckets, np.uint32, (len(buckets), 2, TRF_BUCKET_SIZE))
        require(len(buckets) > TRF_SPILL_BUCKETS and not buckets[len(buckets) - 1].any())
        cdef size_t size = len(buckets) - TRF_SPILL_BUCKETS, count = self.positions(stream)
        potentials = np.empty(count, np.float32)
        cdef float *out = floats(potentials)
        cdef trf_simd level = simd_level()
        with nogil:
            trf_scorer_run(level, &self.c, table, size, &stream[0], count, out)
        return potentials


def add_to_buckets(buckets, const uint64_t[::1] keys, const float[::1] weights):
    cdef trf_bucket *table = <trf_bucket *>address(
        buckets, np.uint32, (len(buckets), 2, TRF_BUCKET_SIZE))
    require(len(buckets) > TRF_SPILL_BUCKETS and len(keys) == len(weights))
    cdef size_t size = len(buckets) - TRF_SPILL_BUCKETS
    cdef trf_status status
    with nogil:
        status = trf_scorer_add(table, size, &keys[0], &weights[0], len(keys)) if len(keys) else TRF_OK
    check(status)


def pull(float[::1] weights, const float[::1] scales, const float[::1] means, float gain,
         float penalty):
    require(len(weights) == len(scales) == len(means))
    cdef trf_simd level = simd_level()
    with nogil:
        trf_features_pull(level, &weights[0], &scales[0], &means[0], len(weights), gain, penalty)


cdef class Holes:
    cdef trf_holes c
    cdef object arrays

    def __init__(self, Index index not None, starts, fillers, levels):
        self.arrays = index, starts, fillers, levels
        self.c.index, self.c.starts = index.index, integers(starts, (len(index) + 1,))
        self.c.fillers = <trf_filler *>integers(fillers, (starts[len(index)], 2))
        self.c.levels = <uint8_t *>address(levels, np.bool_)


cdef class Field:
    cdef trf_field c
    cdef Layout layout
    cdef object arrays
    cdef tuple features

    def __init__(self, Layout layout not None, Index contexts not None, group_starts,
                 group_classes, word_starts, words, weights, proposal):
        self.layout, self.c.layout, self.c.contexts = layout, layout.c, contexts.index
        self.arrays = contexts, group_starts, group_classes, word_starts, words, weights, proposal
        self.c.first_group, self.c.first_word = len(contexts), len(contexts) + len(group_classes)
        self.features = (self.c.first_word + len(words),)
        self.c.group_starts = integers(group_starts, (len(contexts) + 1,))
        self.c.group_classes = <uint16_t *>address(group_classes, np.uint16)
        self.c.word_starts = integers(word_starts, (len(group_classes) + 1,))
        self.c.words, self.c.weights = integers(words), floats(weights, self.features)
        if proposal is not None:
            self.c.proposal = floats(proposal, group_classes.shape)

    cdef size_t count_windows(self, const int32_t[:, ::1] windows) except? 0:
        require(windows.shape[1] == self.c.layout.reach + 1)
        return windows.shape[0]

    def list_features(self, const int32_t[::1] stream):
        cdef size_t count = self.layout.positions(stream)
        features = np.empty(3 * self.c.layout.tap_count * count, np.int32)
        offsets = np.zeros(count + 1, np.int64)
        cdef int32_t *out = integers(features)
        cdef int64_t[::1] ends = offsets
        cdef trf_simd level = simd_level()
        with nogil:
            trf_features_list(level, &self.c, &stream[0], count, out, &ends[0] + 1)
        return features[: offsets[count]], offsets

    def potentials(self, const int32_t[::1] stream):
        cdef size_t count = self.layout.positions(stream)
        potentials = np.empty(count, np.float32)
        cdef float *out = floats(potentials)
        cdef trf_simd level = simd_level()
        with nogil:
            trf_features_add(level, &self.c, &stream[0], count, out)
        return potentials

    def fit(self, const int32_t[::1] stream, *, fit_classes, fit_words, rate, decays, squares,
            vector_rate, dropout, vector_squares, seed):
        cdef trf_layout *layout = &self.c.layout
        cdef trf_fitting f
        require(self.c.proposal != NULL)
        f.fit_classes, f.rate, f.rng, f.loss = fit_classes, rate, seed, 0
        f.fit_words = <uint8_t *>address(fit_words, np.bool_, (layout.classes,))
        f.decays = floats(decays, (self.c.first_word,))
        f.squares = floats(squares, self.features)
        f.vector_rate, f.dropout = vector_rate, dropout
        rows = 2 * (layout.words + layout.classes) + layout.vectors.reach
        f.vector_squares = floats(vector_squares, (rows,))
        cdef size_t count = self.layout.positions(stream)
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_local_fit(level, &self.c, &f, &stream[0], count)
        check(status)
        return f.loss

    def log_norms(self, const int32_t[:, ::1] windows):
        cdef size_t count = self.count_windows(windows)
        log_norms, log_q = np.empty((count, 2), np.float32), np.empty(count, np.float32)
        cdef float *norms = floats(log_norms)
        cdef float *out = floats(log_q)
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_local_norms(level, &self.c, &windows[0, 0] if count else NULL, count, norms, out)
        check(status)
        return log_norms, log_q

    def next_potentials(self, const int32_t[:, ::1] windows):
        cdef size_t count = self.count_windows(windows)
        potentials = np.empty((count, self.c.layout.words), np.float32)
        cdef float *out = floats(potentials)
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_local_potentials(level, &self.c, &windows[0, 0], count, out)
        check(status)
        return potentials

    def flatten(self, const int32_t[:, ::1] windows, log_norms, *, variances, noise,
                least_variance, vector_rate):
        cdef size_t count = self.count_windows(windows)
        cdef const float *norms = floats(log_norms, (count, 2))
        cdef trf_flattening f
        require(self.c.proposal != NULL)
        f.variances = floats(variances, (self.c.first_word,))
        f.noise, f.least_variance, f.vector_rate = noise, least_variance, vector_rate
        f.squares = [0, 0]
        cdef trf_simd level = simd_level()
        with nogil:
            trf_local_flatten(level, &self.c, &f, &windows[0, 0], norms, count)
        return np.array(f.squares)

    def grow(self, int count, int longest, seed, *, sharpness=1.0, greed=1.0, openers=None,
             record=False):
        require(count > 0 and longest >= 0)
        if openers is not None:
            require(len(openers) == count and 0 <= openers.min())
            require(openers.max() < self.c.layout.words - 1)
        steps = count * longest if record else 0
        log_z, picks = np.empty(longest + 1), np.zeros((longest + 1, longest), np.int32)
        windows = np.empty((steps, self.c.layout.reach + 1), np.int32)
        log_norms = np.empty((steps, 2), np.float32)
        cdef trf_particles p
        p.count, p.longest, p.sharpness, p.greed, p.rng = count, longest, sharpness, greed, seed
        p.log_z, p.picks = <double *>address(log_z, np.float64), integers(picks)
        p.openers = NULL if openers is None else integers(openers)
        p.windows, p.log_norms = integers(windows) if record else NULL, floats(log_norms)
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_particles_run(level, &self.c, &p)
        check(status)
        return log_z, picks, windows, log_norms

    def walk(self, Holes holes, int32_t[::1] sentence, const double[::1] log_prior, frequencies,
             int count, seed):
        cdef trf_chain chain
        chain.longest, chain.log_prior = len(log_prior) - 1, &log_prior[0]
        chain.frequencies, chain.sentence, chain.rng = frequencies, &sentence[0], seed
        chain.tried, chain.accepted = [0] * 4, [0] * 4
        require(len(sentence) == chain.longest + 2 and (holes or not any(frequencies[:3])))
        require(self.c.layout.words - 1 in np.asarray(sentence[2:]))
        samples = np.empty(count * (chain.longest + 1), np.int32)
        cdef int32_t *out = integers(samples)
        cdef const trf_holes *index = NULL if holes is None else &holes.c
        cdef size_t written
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_mixture_run(level, &self.c, index, &chain, count, out, &written)
        check(status)
        return samples[:written], np.array([chain.accepted, chain.tried])

    def anneal(self, Holes holes not None, int length, int steps, class_base, word_base, seed):
        require(length > 0 and steps > 0)
        cdef trf_annealing run
        run.length, run.steps, run.rng = length, steps, seed
        run.class_base = floats(class_base, (self.c.layout.classes,))
        run.word_base = floats(word_base, (self.c.layout.words,))
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_mixture_anneal(level, &self.c, &holes.c, &run)
        check(status)
        return run.log_weight
