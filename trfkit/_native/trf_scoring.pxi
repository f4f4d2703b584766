# The part of trf.pyx that scores with a finished model.

from libc.math cimport fmax, fmin
from libc.stdlib cimport free

from trfkit._native.core cimport TRF_INVALID, TRF_NO_MEMORY
from trfkit._native.sentences cimport State, WordScorer


cdef extern from "trf/scoring/scorer.h" nogil:
    """
    #define trf_scorer_run(level, ...) TRF_SIMD_PICK(level, trf_scorer_run)(__VA_ARGS__)
    #define trf_compact_build(level, ...) TRF_SIMD_PICK(level, trf_compact_build)(__VA_ARGS__)
    """
    enum:
        TRF_BUCKET_SIZE, TRF_SPILL_BUCKETS, TRF_PATTERN_SLOTS, TRF_MAX_CELL_BITS, TRF_LINE_BYTES
    ctypedef struct trf_bucket:
        pass
    ctypedef struct trf_pattern:
        int32_t slots, bits
    ctypedef struct trf_compact:
        const trf_pattern *patterns
        const uint8_t *cells
        const float *levels
        size_t pattern_count, cell_bytes, level_count
    ctypedef struct trf_scorer:
        trf_layout layout
        trf_potentials potentials
        const trf_bucket *buckets
        size_t size
        trf_compact compact
    void trf_fetch(const void *)
    size_t trf_pattern_cells(const trf_pattern *)
    trf_status trf_compact_prepare(trf_compact *, const trf_layout *)
    trf_status trf_compact_build(
        trf_simd, const trf_pattern *, const int32_t *, const uint8_t *, size_t, uint8_t *)
    trf_status trf_scorer_add(trf_bucket *, size_t, const uint64_t *, const float *, size_t)
    void trf_scorer_run(trf_simd, const trf_scorer *, const int32_t *, int, size_t, float *)

cdef extern from "trf/scoring/low_rank.h" nogil:
    void *trf_low_rank_round(trf_potential *)

BUCKET_SIZE, SPILL_BUCKETS = TRF_BUCKET_SIZE, TRF_SPILL_BUCKETS
PATTERN_SLOTS, MAX_CELL_BITS, LINE_BYTES = TRF_PATTERN_SLOTS, TRF_MAX_CELL_BITS, TRF_LINE_BYTES

cdef enum:
    MAX_SCORED_WORDS = 512  # In a sentence that is scored without arrays.


cdef trf_bucket *buckets_in(buckets) except NULL:
    require(len(buckets) > TRF_SPILL_BUCKETS)
    return <trf_bucket *>address(buckets, np.uint32, (len(buckets), 2, TRF_BUCKET_SIZE))


def add_to_buckets(buckets, const uint64_t[::1] keys, const float[::1] weights):
    cdef trf_bucket *table = buckets_in(buckets)
    cdef size_t size = len(buckets) - TRF_SPILL_BUCKETS, count = len(keys)
    cdef trf_status status
    require(len(keys) == len(weights))
    with nogil:
        status = trf_scorer_add(table, size, &keys[0], &weights[0], count) if count else TRF_OK
    check(status)


def fill_cells(pattern, const int32_t[:, ::1] symbols, const uint8_t[::1] codes, uint8_t[::1] cells):
    cdef trf_pattern *c = <trf_pattern *>integers(pattern, (sizeof(trf_pattern) // 4,))
    cdef size_t count = len(codes)
    require(0 < len(codes) == symbols.shape[0] and symbols.shape[1] == c.slots)
    require(<size_t>len(cells) >= trf_pattern_cells(c) * c.bits // 8 + 4)
    cdef trf_simd level = simd_level()
    cdef trf_status status
    with nogil:
        status = trf_compact_build(level, c, &symbols[0, 0], &codes[0], count, &cells[0])
    return status != TRF_INVALID and not check(status)


cdef class TableKernels:
    """The terms on words: `buckets`, or a compact table's three arrays, and any word potentials."""

    cdef trf_scorer c
    cdef LayoutKernels layout
    cdef object arrays
    cdef void *strips[TRF_MAX_POTENTIALS]

    def __dealloc__(self):
        for k in range(TRF_MAX_POTENTIALS):
            free(self.strips[k])

    def __init__(self, LayoutKernels layout not None, potentials, arrays):
        self.layout, self.c.layout, self.c.potentials = layout, layout.c, bound(potentials, layout)
        for k in range(self.c.potentials.count):
            self.strips[k] = trf_low_rank_round(&self.c.potentials.each[k])
            check(TRF_NO_MEMORY if self.strips[k] == NULL else TRF_OK)
        if "buckets" in arrays:
            buckets = arrays["buckets"]
            self.c.buckets, self.c.size = buckets_in(buckets), len(buckets) - TRF_SPILL_BUCKETS
            self.arrays = potentials, buckets
            return
        # A copy, so that what was checked stays as it is even if the file is overwritten.
        patterns, cells, levels = np.array(arrays["patterns"]), arrays["cells"], arrays["levels"]
        self.arrays = potentials, patterns, cells, levels
        cdef trf_compact *table = &self.c.compact
        table.patterns = <trf_pattern *>integers(patterns, (len(patterns), sizeof(trf_pattern) // 4))
        table.cells, table.levels = <uint8_t *>address(cells, np.uint8), floats(levels)
        table.pattern_count, table.cell_bytes, table.level_count = len(patterns), cells.size, levels.size
        require(levels.size < 2**29)
        check(trf_compact_prepare(table, &layout.c))

    def score(self, const int32_t[::1] stream):
        cdef size_t count = self.layout.positions(stream)
        scores = np.empty(count, np.float32)
        cdef float *out = floats(scores)
        cdef trf_simd level = simd_level()
        with nogil:
            trf_scorer_run(level, &self.c, &stream[0] + 1, 1, count, out)
        return scores


cdef class FieldScorer(WordScorer):
    """Scores a sentence of l words as min(weight - log_z[l], 0) + log_shares[l].

    The weight is the sum of the words' scores, which come from a TableKernels or a ReferenceKernels, and of
    min(the sentence potentials - zeta[l], cap). `model` serves sentences longer than `log_z`, and
    all of them if that is empty.
    """

    cdef TableKernels table
    cdef ReferenceKernels reference
    cdef trf_simd level
    cdef const double[::1] log_z, log_shares, zeta, topic_bounds
    cdef double cap
    cdef const int32_t[::1] bands
    cdef const float[::1] repetition_weights, topic_weights
    cdef const float[:, ::1] topic_vectors
    cdef bint has_repetition, has_topic

    def __init__(self, vocabulary, model, words not None, log_z, log_shares, zeta, double cap):
        if isinstance(words, TableKernels):
            self.table = words
        else:
            self.reference = words
            require(self.reference.c.kneser_ney != NULL)
        cdef LayoutKernels layout = self.reference.layout if self.table is None else self.table.layout
        super().__init__(vocabulary, layout.c.reach + 1, model)
        require(self.end == layout.c.words - 1 and len(log_z) <= len(log_shares) and len(zeta) > 0)
        self.log_z, self.log_shares = log_z[: MAX_SCORED_WORDS + 1], log_shares
        self.zeta, self.cap, self.level = zeta, cap, simd_level()

    cdef int score_words(self, const int32_t *at, int depth, size_t count, float *scores) except -1:
        if self.table is None:
            check_rows(trf_reference_score(self.level, &self.reference.c, at, depth, count, scores, NULL))
        else:
            trf_scorer_run(self.level, &self.table.c, at, depth, count, scores)
        return 0

    def add_repetition(self, bands, weights):
        self.bands, self.repetition_weights, self.has_repetition = bands, weights, True

    def add_topic(self, vectors, weights, bounds):
        """`bounds` are the least agreement that counts, and then each weight's greatest."""
        require(len(bounds) == len(weights) + 1)
        self.topic_vectors, self.topic_weights, self.topic_bounds = vectors, weights, bounds
        self.has_topic = True

    cdef double word_score(self, const int32_t *words, size_t count) except? 1:
        cdef float score
        cdef int depth = min(count - 1, <size_t>TRF_MAX_REACH)
        self.score_words(words + count - 1, depth, 1, &score)
        return score

    cdef double end_score(self, State state) except? 1:
        cdef size_t count = state.size - 1
        if count >= <size_t>self.log_z.shape[0]:
            return WordScorer.end_score(self, state)
        cdef double weight = state.total + self.word_score(state.items, state.size + 1)
        return self.normalized(weight, state.items + 1, count) - state.total

    cdef double sentence_score(
        self, const int32_t *words, size_t count, bint begin, bint end
    ) except? 1:
        if count > MAX_SCORED_WORDS or (begin and end and count >= <size_t>self.log_z.shape[0]):
            return WordScorer.sentence_score(self, words, count, begin, end)
        cdef int32_t stream[MAX_SCORED_WORDS + 2]
        cdef float scores[MAX_SCORED_WORDS + 1]
        cdef double total = 0
        cdef size_t t
        stream[0] = stream[count + 1] = self.end
        memcpy(stream + 1, words, count * sizeof(int32_t))
        if begin and end and self.has_topic:
            self.fetch_topics(words, count)
        self.score_words(stream + 1, begin, count + end, scores)
        for t in range(count + end):
            total += scores[t]
        return self.normalized(total, words, count) if begin and end else total

    cdef void fetch_topics(self, const int32_t *words, size_t count) noexcept:
        """Their vectors then arrive while the words are scored."""
        cdef size_t t
        for t in range(count):
            trf_fetch(&self.topic_vectors[words[t], 0])
            trf_fetch(&self.topic_vectors[words[t], self.topic_vectors.shape[1] - 1])

    cdef double normalized(self, double weight, const int32_t *words, size_t count) except? 1:
        """ln p of a sentence, from the sum of its words' and its end's scores."""
        weight += self.sentence_terms(words, count)
        return fmin(weight - self.log_z[count], 0) + self.log_shares[count]

    cdef double sentence_terms(self, const int32_t *words, size_t count) except? 1:
        cdef int64_t[2] offsets = [0, count]
        cdef double repetition = 0, topic = 0, agreement
        cdef Py_ssize_t k
        if self.has_repetition:
            trf_repetition_run(words, offsets, 1, &self.bands[0], self.repetition_weights.shape[0],
                               &self.repetition_weights[0], &repetition)
        if self.has_topic:
            trf_topic_run(self.level, words, offsets, 1, &self.topic_vectors[0, 0],
                          self.topic_vectors.shape[1], &agreement)
            agreement = fmax(agreement, self.topic_bounds[0])
            for k in range(self.topic_weights.shape[0]):
                topic += self.topic_weights[k] * fmin(agreement, self.topic_bounds[k + 1])
        return fmin(repetition + topic - self.zeta[min(count, <size_t>self.zeta.shape[0] - 1)], self.cap)
