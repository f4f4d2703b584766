"""A maximum-entropy model's sparse products, and its files. Each class checks its indices once."""

import numpy as np

from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free

from trfkit._native.arrays cimport copied, require
from trfkit._native.core cimport (
    TRF_INVALID, Lexicon, check, simd_level, trf_lexicon, trf_simd, trf_status
)


cdef extern from "maxent/maxent.h" nogil:
    ctypedef struct trf_sparse:
        size_t lines
        const int64_t *offsets
        const int32_t *indices
        const double *values
    ctypedef struct trf_pairs:
        size_t labels
        const int64_t *starts
        const int32_t *label_of
    ctypedef struct trf_targets:
        size_t groups
        const int64_t *starts
        const int32_t *gold
        const double *counts
    ctypedef struct trf_maxent:
        trf_sparse matrix
        trf_pairs pairs
        trf_targets targets
        int subtract
        double *weights
        double *cells
    ctypedef enum trf_maxent_step:
        TRF_MAXENT_SCORE, TRF_MAXENT_EXPECT, TRF_MAXENT_COLLECT
    trf_status trf_maxent_run(const trf_maxent *, trf_maxent_step, trf_simd, int, double *)
    ctypedef struct trf_maxent_steps:
        size_t count
        const int64_t *order
        double gain
        float *moves
        const float *drifts
        const float *decays
    trf_status trf_maxent_descend(const trf_maxent *, const trf_maxent_steps *, trf_simd)
    enum: TRF_DUAL_BLOCK
    ctypedef struct trf_maxent_dual:
        size_t count
        const int64_t *order
        double l2
        size_t width
        float *weights
        float *distributions
        double loss, gap
    trf_status trf_maxent_ascend(const trf_maxent *, trf_maxent_dual *, trf_simd)

cdef extern from "maxent/ngrams.h" nogil:
    enum: TRF_NGRAM_BUCKETS, TRF_NGRAM_MAX_ORDER
    ctypedef struct trf_ngrams:
        int words, shortest, longest
        const int32_t *numbers
    trf_status trf_ngrams_hash(const trf_ngrams *, const char *, size_t, int64_t *, int32_t **, float **)
    void trf_ngrams_weigh(size_t, const int64_t *, const int32_t *, const float *, const float *, double *)

cdef extern from "maxent/examples.h" nogil:
    ctypedef enum trf_example_format:
        pass
    ctypedef struct trf_example_reader:
        trf_example_format format
        int labelled, tabbed, grow
        trf_lexicon *attributes
        size_t *latest
    ctypedef struct trf_example_block:
        size_t count
        trf_lexicon *labels
        int32_t *gold
        int64_t *lines
        int64_t *offsets
        int32_t *attributes
        double *values
        const char *field
        size_t field_length
    trf_status trf_examples_read(trf_example_reader *, const char *, size_t, trf_example_block *)

FORMATS = ("text", "values", "svmlight")
BUCKETS, MAX_NGRAM, DUAL_BLOCK = TRF_NGRAM_BUCKETS, TRF_NGRAM_MAX_ORDER, TRF_DUAL_BLOCK


class BadField(Exception):
    pass


cdef void *address(array):
    return NULL if array is None else <void *><size_t>array.ctypes.data


cdef checked_offsets(offsets, size_t end, int least=0):
    offsets = np.ascontiguousarray(offsets, np.int64)
    require(offsets.ndim == 1 and len(offsets) and offsets.min() == offsets[0] == 0)
    require(offsets[len(offsets) - 1] == end and np.all(np.diff(offsets) >= least))
    return offsets


cdef checked_indices(indices, size_t limit):
    indices = np.ascontiguousarray(indices, np.int32)
    require(indices.ndim == 1 and (not len(indices) or 0 <= indices.min() <= indices.max() < limit))
    return indices


cdef class Sparse:
    cdef trf_sparse c
    cdef readonly object offsets, indices, values
    cdef readonly size_t width

    def __init__(self, offsets, indices, values, size_t width):
        self.offsets, self.width = checked_offsets(offsets, len(indices)), width
        self.indices = checked_indices(indices, width)
        if values is not None and np.any(values != 1):
            self.values = np.ascontiguousarray(values, np.float64)
            require(self.values.shape == self.indices.shape)
        self.c = trf_sparse(
            len(offsets) - 1, <int64_t *>address(self.offsets), <int32_t *>address(self.indices),
            <double *>address(self.values),
        )

    def __len__(self):
        return self.c.lines

    def __reduce__(self):
        return Sparse, (self.offsets, self.indices, self.values, self.width)


cdef class Pairs:
    cdef trf_pairs c
    cdef readonly object starts, label_of
    cdef readonly size_t attributes, labels, size

    def __init__(self, size_t attributes, size_t labels, starts=None, label_of=None):
        require(labels > 0)
        self.attributes, self.labels, self.size = attributes, labels, <object>attributes * labels
        if starts is not None:
            self.size = len(label_of)
            self.starts = checked_offsets(starts, self.size)
            self.label_of = checked_indices(label_of, labels)
            require(<size_t>len(starts) == attributes + 1)
        self.c = trf_pairs(labels, <int64_t *>address(self.starts), <int32_t *>address(self.label_of))

    def __reduce__(self):
        return Pairs, (self.attributes, self.labels, self.starts, self.label_of)


cdef class Targets:
    cdef trf_targets c
    cdef readonly object starts, gold, counts
    cdef readonly size_t labels

    def __init__(self, starts, gold, counts, size_t labels):
        self.starts, self.labels = checked_offsets(starts, len(gold), 1), labels
        self.gold = checked_indices(gold, labels)
        self.counts = np.ascontiguousarray(counts, np.float64)
        require(self.counts.shape == self.gold.shape)
        self.c = trf_targets(
            len(starts) - 1, <int64_t *>address(self.starts), <int32_t *>address(self.gold),
            <double *>address(self.counts),
        )

    def __reduce__(self):
        return Targets, (self.starts, self.gold, self.counts, self.labels)


cdef double run(trf_maxent_step step, Sparse matrix, Pairs pairs, Targets targets, bint subtract,
                const double[::1] weights, const double[:, ::1] cells, int threads) except? -1:
    cdef trf_maxent model
    cdef trf_simd level = simd_level()
    cdef trf_status status
    cdef double loss
    shape = (matrix.c.lines, matrix.width)
    rows, attributes = reversed(shape) if step == TRF_MAXENT_COLLECT else shape
    require(attributes == pairs.attributes and <size_t>weights.shape[0] == pairs.size)
    require(cells.shape[0] == rows and <size_t>cells.shape[1] == pairs.labels and threads > 0)
    model.matrix, model.pairs, model.subtract = matrix.c, pairs.c, subtract
    model.weights = <double *>&weights[0] if pairs.size else NULL
    model.cells = <double *>&cells[0, 0] if rows else NULL
    if targets is not None:
        require(len(targets.gold) == rows and targets.labels == pairs.labels)
        model.targets = targets.c
    with nogil:
        status = trf_maxent_run(&model, step, level, threads, &loss)
    check(status)
    return loss


def score(Sparse rows not None, Pairs pairs not None, weights, int threads):
    cells = np.empty((len(rows), pairs.labels))
    run(TRF_MAXENT_SCORE, rows, pairs, None, False, weights, cells, threads)
    return cells


def expect(Sparse rows not None, Pairs pairs not None, Targets targets not None, weights,
           double[:, ::1] cells, int threads, *, bint subtract):
    return run(TRF_MAXENT_EXPECT, rows, pairs, targets, subtract, weights, cells, threads)


def collect(Sparse columns not None, Pairs pairs not None, cells, double[::1] sums, int threads):
    run(TRF_MAXENT_COLLECT, columns, pairs, None, False, sums, cells, threads)


def descend(Sparse rows not None, Pairs pairs not None, Targets targets not None,
            const double[:, ::1] cells, const int64_t[::1] order, double gain, float[::1] moves,
            const float[::1] drifts, const float[::1] decays):
    require(len(rows) == len(targets.gold) == <Py_ssize_t>targets.c.groups)
    require(rows.width == pairs.attributes == <size_t>len(decays) and targets.labels == pairs.labels)
    require(len(moves) == len(drifts) == <Py_ssize_t>pairs.size)
    require(cells is None or (len(cells) == len(rows) and <size_t>cells.shape[1] == pairs.labels))
    if not len(order) or not pairs.size:
        return
    require(0 <= np.min(order) and np.max(order) < len(rows))
    cdef trf_maxent model = trf_maxent(rows.c, pairs.c, targets.c, False, NULL, NULL)
    if cells is not None:
        model.cells = <double *>&cells[0, 0]
    cdef trf_maxent_steps steps = trf_maxent_steps(
        len(order), &order[0], gain, &moves[0], &drifts[0], &decays[0]
    )
    cdef trf_simd level = simd_level()
    with nogil:
        status = trf_maxent_descend(&model, &steps, level)
    check(status)


def ascend(Sparse rows not None, Targets targets not None, const int64_t[::1] order, double l2,
           float[:, ::1] weights, float[:, ::1] distributions):
    cdef size_t width = weights.shape[1]
    require(len(rows) == len(targets.gold) and rows.width == <size_t>len(weights) > 0 and l2 > 0)
    require(width % TRF_DUAL_BLOCK == 0 and width >= targets.labels)
    require(len(distributions) == len(order) and <size_t>distributions.shape[1] == targets.labels)
    if not len(order):
        return 0.0, 0.0
    require(0 <= np.min(order) and np.max(order) < len(rows))
    cdef trf_pairs pairs = trf_pairs(targets.labels, NULL, NULL)
    cdef trf_maxent model = trf_maxent(rows.c, pairs, targets.c, False, NULL, NULL)
    cdef trf_maxent_dual dual = trf_maxent_dual(
        len(order), &order[0], l2, width, &weights[0, 0], &distributions[0, 0], 0, 0
    )
    cdef trf_simd level = simd_level()
    with nogil:
        status = trf_maxent_ascend(&model, &dual, level)
    check(status)
    return dual.loss, dual.gap


def hash_ngrams(bytes texts not None, int words, int shortest, int longest,
                const int32_t[::1] numbers):
    require(1 <= words <= TRF_NGRAM_MAX_ORDER and 0 <= longest <= TRF_NGRAM_MAX_ORDER)
    require(numbers is None or len(numbers) == TRF_NGRAM_BUCKETS)
    cdef trf_ngrams ngrams = trf_ngrams(words, shortest, longest, NULL)
    if numbers is not None:
        ngrams.numbers = &numbers[0]
    cdef const char *data = texts
    cdef size_t count = texts.count(0)
    cdef int64_t[::1] offsets = np.empty(count + 1, np.int64)
    cdef int32_t *attributes = NULL
    cdef float *values = NULL
    try:
        with nogil:
            status = trf_ngrams_hash(&ngrams, data, count, &offsets[0], &attributes, &values)
        check(status)
        size = offsets[count]
        return np.asarray(offsets), copied(attributes, size, np.int32), copied(values, size, np.float32)
    finally:
        free(attributes)
        free(values)


def weigh_ngrams(offsets, const int32_t[::1] attributes, const float[::1] values, const float[::1] idf):
    cdef const int64_t[::1] starts = checked_offsets(offsets, len(attributes))
    cdef double[::1] weighed = np.empty(len(attributes))
    cdef size_t count = len(starts) - 1
    require(len(values) == len(attributes))
    if len(attributes):
        checked_indices(attributes, len(idf))
        with nogil:
            trf_ngrams_weigh(count, &starts[0], &attributes[0], &values[0], &idf[0], &weighed[0])
    return np.asarray(weighed)


cdef class ExampleReader:
    cdef trf_example_reader c
    cdef Lexicon attributes

    def __init__(self, file_format, Lexicon attributes not None, *, grow):
        self.attributes, self.c.attributes = attributes, &attributes.table
        self.c.format = <trf_example_format><int>FORMATS.index(file_format)
        self.c.grow = grow

    def __dealloc__(self):
        free(self.c.latest)

    def read(self, bytes text not None, bint labelled, bint tabbed):
        require(not text or text.endswith(b"\n"))
        self.c.labelled, self.c.tabbed = labelled, tabbed
        cdef const char *data = text
        cdef size_t length = len(text), room = length // 2 + 2  # Pages not reached cost nothing.
        cdef Lexicon labels = Lexicon()
        gold, attributes = np.empty((2, room), np.int32)
        lines, offsets = np.empty((2, room), np.int64)
        values = np.empty(room) if <int>self.c.format else None
        cdef trf_example_block block = trf_example_block(
            0, &labels.table, <int32_t *>address(gold), <int64_t *>address(lines),
            <int64_t *>address(offsets), <int32_t *>address(attributes), <double *>address(values),
            data, 0,
        )
        with nogil:
            status = trf_examples_read(&self.c, data, length, &block)
        if status == TRF_INVALID:
            raise BadField(int(lines[block.count]), block.field[: block.field_length].decode())
        check(status)
        entries = offsets[block.count]
        values = None if values is None else values[:entries].astype(np.float32)
        rows = (
            offsets[: block.count + 1].copy(), attributes[:entries].copy(),
            None if values is None or (values == 1).all() else values,
        )
        return list(labels), gold[: block.count * labelled].copy(), rows, lines[: block.count]
