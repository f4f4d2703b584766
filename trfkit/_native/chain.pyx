"""Linear chains: inference on scores, scores from attributes, and training."""

import math

import numpy as np

from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from trfkit._native.arrays cimport address, copied, require
from trfkit._native.core cimport TRF_OK, check, simd_level
from trfkit._native.rows cimport RowStore

RULES = ("sgd", "perceptron", "pa", "arow", "max-margin")
STATISTICS = ("gradient", "observed", "curvature")
GROUP = TRF_GROUP
MAX_PARTS = TRF_MAX_PARTS

cdef enum:
    SHORT = 256  # Tokens that are tagged sooner than arrays are made for them.


def padded(size_t labels):
    return trf_padded(labels)


cdef aligned_floats(shape):
    """Uninitialised rows on cache lines. NumPy's own start 16 bytes in, which splits every load."""
    count = math.prod(shape)
    block = np.empty(count + 16, np.float32)
    skipped = -block.ctypes.data % 64 // 4
    return block[skipped : skipped + count].reshape(shape)


cdef trf_tokens tokens_of(rows) except *:
    offsets, attributes, values = rows
    require(offsets[0] == 0 and offsets[len(offsets) - 1] == len(attributes))
    require(values is None or len(values) == len(attributes))
    return trf_tokens(
        <int64_t *>address(offsets, np.int64),
        <int32_t *>address(attributes, np.int32),
        <float *>address(values, np.float32),
    )


cdef class Chains:
    cdef trf_chain chain
    cdef object arrays
    cdef float *scores
    cdef float *own_transitions
    cdef const int64_t[::1] starts

    def __init__(self, scores, starts, transitions):
        *_, labels, stride = transitions.shape
        require(0 < labels <= stride == trf_padded(stride) and scores.shape[1] == stride)
        require(starts[0] == 0 and starts[len(starts) - 1] == len(scores))
        require((np.diff(starts) >= 0).all() and scores.flags.writeable)
        self.arrays, self.starts = (scores, transitions), starts
        self.scores = <float *>address(scores, np.float32)
        check(trf_chain_open(&self.chain, simd_level(), labels, stride))
        self.chain.transitions = <float *>address(transitions, np.float32)
        if transitions.ndim == 3:
            require(len(transitions) == len(scores) and transitions.flags.writeable)
            self.own_transitions = <float *>self.chain.transitions

    def __dealloc__(self):
        trf_chain_close(&self.chain)

    cdef trf_sequence sequence(self, Py_ssize_t number) noexcept nogil:
        cdef size_t first = self.starts[number], stride = self.chain.stride
        cdef float *own = self.own_transitions
        if own:
            own += first * self.chain.labels * stride
        return trf_sequence(self.starts[number + 1] - first, self.scores + first * stride, own, 1, 0)

    def posteriors(self, bint count_pairs, weights=None, filtered=None):
        require(filtered is None or filtered.shape == self.arrays[0].shape)
        cdef float *alpha = <float *>address(filtered, np.float32)
        cdef float *alphas[TRF_GROUP]
        lengths = np.diff(self.starts)
        cdef const float[::1] factors = np.ones(len(lengths), "f4") if weights is None else weights
        require(factors.shape[0] == len(lengths))
        log_z = np.zeros(len(lengths))
        shape = self.chain.labels, self.chain.stride
        linked = np.zeros(shape, bool) if self.own_transitions else self.arrays[1] != 0
        linked[:, : self.chain.labels] |= <bint>(count_pairs and not self.own_transitions)
        linked[:, self.chain.labels :] = False
        cells = np.flatnonzero(linked).astype(np.int32)
        cdef const int64_t[::1] order = np.argsort(-lengths)[: np.count_nonzero(lengths)]
        cdef double[::1] results = log_z
        cdef trf_sequence group[TRF_GROUP]
        cdef Py_ssize_t first = 0, i, count
        cdef trf_status status = TRF_OK
        check(trf_chain_prepare(
            &self.chain, self.chain.transitions, <int32_t *>address(cells, np.int32), len(cells)
        ))
        with nogil:
            while first < order.shape[0] and status == TRF_OK:
                count = min(<Py_ssize_t>TRF_GROUP, order.shape[0] - first)
                for i in range(count):
                    group[i] = self.sequence(order[first + i])
                    group[i].weight = factors[order[first + i]]
                    alphas[i] = alpha + (group[i].scores - self.scores) if alpha else NULL
                status = trf_chain_posteriors(&self.chain, group, count, <float **>alphas if alpha else NULL)
                for i in range(count):
                    results[order[first + i]] = group[i].log_z
                first += count
            trf_chain_collect(&self.chain)
        check(status)
        return log_z, copied(self.chain.pairs, linked.size, np.float64).reshape(shape)

    def viterbi(self):
        paths = np.empty(self.starts[self.starts.shape[0] - 1], np.int32)
        cdef int32_t *labels = <int32_t *>address(paths, np.int32)
        cdef trf_sequence sequence
        cdef trf_status status = TRF_OK
        cdef Py_ssize_t number
        with nogil:
            for number in range(self.starts.shape[0] - 1):
                sequence = self.sequence(number)
                if sequence.length and status == TRF_OK:
                    status = trf_chain_viterbi(&self.chain, &sequence, labels + self.starts[number])
        check(status)
        return paths

    def nbest(self, Py_ssize_t number, size_t wanted):
        require(0 <= number < self.starts.shape[0] - 1 and wanted > 0)
        cdef trf_sequence sequence = self.sequence(number)
        paths = np.empty((wanted, sequence.length), np.int32)
        cdef int32_t *labels = <int32_t *>address(paths, np.int32)
        cdef size_t found = 1
        cdef trf_status status = TRF_OK
        if sequence.length:
            with nogil:
                status = trf_chain_nbest(&self.chain, &sequence, wanted, labels, &found)
        check(status)
        return paths[:found]

    def normalize_steps(self):
        cdef trf_sequence sequence
        cdef Py_ssize_t number
        with nogil:
            for number in range(self.starts.shape[0] - 1):
                sequence = self.sequence(number)
                trf_chain_normalize_steps(&self.chain, &sequence)


cdef class ChainLayout:
    cdef trf_linear layout
    cdef object arrays

    def __init__(self, members, size_t dense, Py_ssize_t first_edge, offsets, targets):
        labels, count = members.shape
        require(count <= TRF_MAX_PARTS)
        stride, (owners, parts) = trf_padded(labels + count), np.nonzero(members)
        part_offsets = np.searchsorted(owners, np.arange(stride + 1)).astype(np.int32)
        parts = parts.astype(np.int32)
        require(0 <= <Py_ssize_t>dense <= first_edge <= len(offsets) - 2)
        require(offsets[len(offsets) - 1] == len(targets))
        self.arrays = offsets, targets, part_offsets, parts
        self.layout = trf_linear(
            labels, stride, dense, first_edge, len(offsets) - 2,
            <int32_t *>address(offsets, np.int32), <int32_t *>address(targets, np.int32),
            labels + count, <int32_t *>address(part_offsets, np.int32), <int32_t *>address(parts, np.int32),
        )

    cdef float *weights_of(self, weights) except? NULL:
        require(len(weights) == <Py_ssize_t>trf_linear_size(&self.layout))
        return <float *>address(weights, np.float32)


cdef class ChainScorer:
    cdef trf_chain_model model
    cdef trf_decoder decoder  # For short sequences, which keep the GIL and so take turns.
    cdef object arrays, transitions

    def __init__(self, ChainLayout layout not None, weights, bias, transitions, ends, bint local):
        labels, stride = layout.layout.labels, layout.layout.stride
        require((bias.shape, transitions.shape, ends.shape) == ((stride,), (labels, stride), (2, stride)))
        dense = aligned_floats((layout.layout.dense, stride))
        dense.fill(0)
        self.transitions, steps = transitions, aligned_floats((2, labels, stride))
        steps[:] = transitions
        steps[1, :, :labels] = transitions[:, :labels].T
        self.arrays = layout, weights, dense, bias, steps, ends
        self.model = trf_chain_model(
            layout.layout, trf_table(layout.weights_of(weights), <float *>address(dense, "f4"), 0),
            <float *>address(bias, "f4"), <float *>address(steps[0], "f4"),
            <float *>address(steps[1], "f4"), <float *>address(ends, "f4"), local,
        )
        trf_linear_fill_dense(&self.model.layout, &self.model.weights)
        check(trf_decoder_open(&self.decoder, simd_level(), &self.model))

    def __dealloc__(self):
        trf_decoder_close(&self.decoder)

    def scores(self, rows):
        cdef const trf_linear *layout = &self.model.layout
        cdef size_t length = len(rows[0]) - 1
        scores, own = aligned_floats((length, layout.stride)), None
        if layout.first_edge < layout.count:
            own = aligned_floats((length, layout.labels, layout.stride))
        cdef trf_tokens tokens = tokens_of(rows)
        cdef trf_sequence run = trf_sequence(
            length, <float *>address(scores, "f4"), <float *>address(own, "f4"), 1, 0
        )
        cdef trf_simd level = simd_level()
        cdef trf_plan plan
        memset(&plan, 0, sizeof(plan))
        with nogil:
            status = trf_linear_apply(
                level, layout, &plan, &tokens, &self.model.weights, self.model.bias,
                self.model.transitions, &run,
            )
            trf_plan_free(&plan)
        check(status)
        return scores, self.transitions if own is None else own

    def paths(self, rows, starts):
        require(starts[0] == 0 and starts[len(starts) - 1] == len(rows[0]) - 1)
        require((starts[1:] >= starts[: len(starts) - 1]).all())
        paths = np.empty(len(rows[0]) - 1, np.int32)
        cdef trf_tokens tokens = tokens_of(rows)
        cdef const int64_t *firsts = <int64_t *>address(starts, np.int64)
        cdef int32_t *labels = <int32_t *>address(paths, np.int32)
        cdef size_t count = len(starts) - 1
        cdef trf_simd level = simd_level()
        cdef trf_decoder decoder
        with nogil:
            status = trf_decoder_open(&decoder, level, &self.model)
            if status == TRF_OK:
                status = trf_decoder_run(&decoder, &tokens, firsts, count, labels)
            trf_decoder_close(&decoder)
        check(status)
        return paths

    def labels(self, RowStore store not None, list names not None):
        cdef int64_t offsets[SHORT + 1]
        cdef int32_t path[SHORT]
        cdef int64_t[2] starts = [0, store.rows.count]
        cdef size_t t, length = store.rows.count
        require(<size_t>len(names) == self.model.layout.labels)
        if not 0 < length <= SHORT:
            found = self.paths(store.copy(), np.array([0, length], np.int64)).tolist()
            return None if -1 in found else [names[label] for label in found]
        offsets[0] = 0
        memcpy(offsets + 1, store.rows.ends, length * sizeof(int64_t))
        cdef trf_tokens tokens = trf_tokens(&offsets[0], store.rows.attributes, store.rows.values)
        check(trf_decoder_run(&self.decoder, &tokens, starts, 1, path))
        return None if path[0] < 0 else [names[path[t]] for t in range(length)]


cdef class Examples:
    cdef trf_examples data
    cdef Py_ssize_t tokens
    cdef object arrays

    def __init__(
        self, ChainLayout layout not None, rows, starts, weights, gold, candidates, margins, graph, local
    ):
        labels, stride = layout.layout.labels, layout.layout.stride
        require(len(gold) == len(rows[0]) - 1 == starts[len(weights)] and len(margins) == labels)
        require(graph.shape == (labels + 2, stride) and candidates.shape[1] == stride)
        require(-len(candidates) <= gold.min(initial=0) and gold.max(initial=0) < labels)
        self.arrays = layout, rows, starts, weights, gold, candidates, margins, graph
        self.tokens = len(gold)
        self.data = trf_examples(
            simd_level(), layout.layout, tokens_of(rows), len(weights),
            <int64_t *>address(starts, np.int64), <float *>address(weights, "f4"), <int32_t *>address(gold, np.int32),
            <float *>address(candidates, "f4"), <float *>address(margins, "f4"),
            <float *>address(graph, "f4"), local,
        )


cdef class LikelihoodKernel:
    cdef trf_likelihood likelihood
    cdef Examples examples

    def __init__(self, Examples examples not None, int threads, size_t memo_bytes):
        self.examples = examples
        check(trf_likelihood_open(&self.likelihood, &examples.data, threads, memo_bytes))

    def __dealloc__(self):
        trf_likelihood_close(&self.likelihood)

    def evaluate(self, weights, order, statistic, result):
        require(len(weights) == len(result) == <Py_ssize_t>trf_linear_size(&self.examples.data.layout))
        cdef const double *point = <double *>address(weights, np.float64)
        cdef double *sums = <double *>address(result, np.float64)
        cdef const int64_t *numbers = <int64_t *>address(order, np.int64)
        cdef size_t count = len(order)
        cdef trf_statistic kind = <trf_statistic><int>STATISTICS.index(statistic)
        cdef double loss
        with nogil:
            status = trf_likelihood_evaluate(&self.likelihood, point, numbers, count, kind, sums, &loss)
        check(status)
        return loss

    def descend(
        self, weights, order, bounds, double gain, double decay, chances, seed, bint has_beam,
        int threads=1,
    ):
        require(threads > 0)
        require(not has_beam if chances is None else len(chances) == self.examples.tokens)
        require(bounds.shape[1] == 2 and 0 <= bounds.min() and bounds.max() <= len(order))
        require(len(weights) == <Py_ssize_t>trf_linear_size(&self.examples.data.layout))
        cdef double *point = <double *>address(weights, np.float64)
        cdef const int64_t *numbers = <int64_t *>address(order, np.int64)
        cdef trf_steps steps = trf_steps(
            len(bounds), <int64_t *>address(bounds, np.int64), gain, decay,
            <float *>address(chances, "f4"), seed, has_beam, threads,
        )
        cdef double loss
        with nogil:
            status = trf_likelihood_descend(&self.likelihood, point, numbers, &steps, &loss)
        check(status)
        return loss


def online_epoch(
    Examples examples not None, order, rule, weights, variances, totals, *,
    steps, rate, decay, c, variant, error_sensitive,
):
    for array in weights, variances, totals:
        require(array is None or len(array) == <Py_ssize_t>trf_linear_size(&examples.data.layout))
    cdef trf_online online = trf_online(
        <trf_rule><int>RULES.index(rule), rate, decay, c, variant, error_sensitive, steps,
        <float *>address(weights, "f4"), <float *>address(variances, "f4"),
        <double *>address(totals, np.float64),
    )
    cdef const int64_t *numbers = <int64_t *>address(order, np.int64)
    cdef size_t count = len(order)
    cdef double loss
    with nogil:
        status = trf_online_epoch(&online, &examples.data, numbers, count, &loss)
    check(status)
    return loss


def count_pairs(rows, targets, weights, is_edge):
    cdef trf_tokens tokens = tokens_of(rows)
    cdef Py_ssize_t length = len(weights), attributes = len(is_edge)
    cdef size_t target_count = targets.max(initial=0) + 1
    require(targets.shape == (length, 2) and len(rows[0]) == length + 1)
    cdef const int32_t *wanted = <int32_t *>address(targets, np.int32)
    cdef const float *amounts = <float *>address(weights, "f4")
    cdef const uint8_t *kinds = <uint8_t *>address(is_edge, np.bool_)
    cdef trf_pairs pairs
    with nogil:
        status = trf_pairs_count(
            &pairs, &tokens, length, wanted, amounts, kinds, attributes, target_count
        )
    try:
        check(status)
        return copied(pairs.keys, pairs.count, np.int64), copied(pairs.sums, pairs.count, np.float64)
    finally:
        free(pairs.keys)
        free(pairs.sums)
