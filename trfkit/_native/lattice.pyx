# cython: auto_pickle=False
"""Searching word lattices."""

from graphlib import CycleError

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memmove

from trfkit._native.arrays cimport address, copied, require
from trfkit._native.core cimport (
    TRF_INVALID,
    TRF_OK,
    TRF_TOO_LARGE,
    Lexicon,
    check,
    trf_lexicon,
    trf_lexicon_add,
    trf_lexicon_text,
    trf_status,
)
from trfkit._native.sentences cimport WordScorer, State


cdef extern from "lattice/graph.h" nogil:
    ctypedef struct trf_graph:
        int32_t nodes, links, start, end
        const int32_t *starts
        const int32_t *ends
        int32_t *order
        int32_t *first
        int32_t *count
    ctypedef struct trf_paths:
        int32_t *links
        size_t size, capacity
    trf_status trf_graph_sort(trf_graph *, int32_t *)
    void trf_graph_forward(const trf_graph *, const double *, int, double *)
    void trf_graph_backward(const trf_graph *, const double *, int, double *)
    trf_status trf_graph_best_paths(
        const trf_graph *, const int32_t *, const double *, size_t, size_t, trf_paths *
    )
    trf_status trf_graph_closest_path(
        const trf_graph *, const int32_t *, const double *, const int32_t *, size_t, trf_paths *
    )

cdef extern from "lattice/expand.h":
    ctypedef struct trf_arc:
        pass
    ctypedef struct trf_expansion:
        trf_arc *arcs
        size_t count, capacity
    ctypedef trf_status (*trf_model_step)(void *, int32_t, int32_t, int32_t *, double *) noexcept
    trf_status trf_graph_expand(
        const trf_graph *, const int32_t *, const double *, trf_model_step, void *, double, size_t,
        size_t, trf_expansion *,
    )

cdef extern from "lattice/place.h" nogil:
    trf_status trf_graph_place(
        const trf_graph *, const int32_t *, const double *, const double *, double,
        const int32_t *, size_t, int32_t *, int32_t *,
    )

cdef extern from "lattice/slf.h" nogil:
    ctypedef struct trf_slf_field:
        pass
    trf_status trf_slf_split(
        const char *, size_t, trf_lexicon *, trf_lexicon *, trf_slf_field *, size_t *, size_t *
    )

ARC = np.dtype([("start", "i4"), ("end", "i4"), ("link", "i4"), ("score", "f8")], align=True)
FIELD = np.dtype([("line", "i4"), ("name", "i4"), ("text", "i4"), ("number", "f8")], align=True)


cdef int32_t *integers(array, Py_ssize_t size) except? NULL:
    require(array.shape == (size,))
    return <int32_t *>address(array, np.int32)


cdef double *reals(array, Py_ssize_t size) except? NULL:
    require(array.shape == (size,))
    return <double *>address(array, np.float64)


@cython.final
cdef class Part:
    cdef WordScorer scorer
    cdef bint has_states
    cdef double weight
    cdef const int32_t[::1] words
    cdef const int64_t[::1] offsets

    def __init__(self, WordScorer scorer not None, has_states, weight, words, offsets):
        require(0 <= words.min(initial=0) and words.max(initial=0) < scorer.end)
        require(offsets[0] == 0 and offsets.max() <= len(words) and all(np.diff(offsets) >= 0))
        self.scorer, self.has_states, self.weight = scorer, has_states, weight
        self.words, self.offsets = words, offsets

    cdef int begin(self, State state) except -1:
        if self.has_states:
            return self.scorer.start(state, True)
        state.items[0], state.size = self.scorer.end, 1
        return 0

    cdef double step(self, State state, int32_t word) except? 1:
        cdef int matched
        if self.has_states:
            return self.scorer.step(state, word, &matched)
        state.reserve(state.size + 1)
        state.items[state.size] = word
        cdef double score = self.scorer.word_score(state.items, state.size + 1)
        if state.size + 1 < <size_t>self.scorer.order:
            state.size += 1
        else:
            memmove(state.items, state.items + 1, state.size * sizeof(int32_t))
        return score


@cython.final
cdef class Models:
    cdef list parts
    cdef Lexicon states  # Each is every part's state after its size, and then the phrases'.
    cdef State own, joint
    cdef object phrases, error

    def __init__(self, parts, phrases=None):
        cdef Part part
        self.parts = [Part(*each) for each in parts]
        self.states, self.own, self.joint = Lexicon(), State(), State()
        for part in self.parts:
            part.begin(self.own)
            self.append_own()
        self.phrases = phrases
        self.append_number(0)
        self.number_joint()

    cdef int append_number(self, int32_t number) except -1:
        self.joint.reserve(self.joint.size + 1)
        self.joint.items[self.joint.size] = number
        self.joint.size += 1
        return 0

    cdef int append_own(self) except -1:
        cdef State own = self.own, joint = self.joint
        joint.reserve(joint.size + 1 + own.size)
        joint.items[joint.size] = own.size
        memcpy(joint.items + joint.size + 1, own.items, own.size * sizeof(int32_t))
        joint.size += 1 + own.size
        return 0

    cdef int32_t number_joint(self) except -1:
        cdef int32_t number
        cdef size_t size = self.joint.size * sizeof(int32_t)
        self.joint.size = 0
        check(trf_lexicon_add(&self.states.table, <char *>self.joint.items, size, &number))
        return number

    cdef int32_t step(self, int32_t state, int32_t word, double *score) except -1:
        cdef size_t size
        cdef const int32_t *items = <int32_t *>trf_lexicon_text(&self.states.table, state, &size)
        cdef Part part
        cdef int64_t at
        cdef int32_t number
        cdef double gain
        PyErr_CheckSignals()
        score[0] = 0
        for part in self.parts:
            self.own.reserve(items[0])
            self.own.size = items[0]
            memcpy(self.own.items, items + 1, items[0] * sizeof(int32_t))
            items += 1 + items[0]
            require(0 <= word < part.offsets.shape[0] - 1)
            for at in range(part.offsets[word], part.offsets[word + 1]):
                score[0] += part.weight * part.step(self.own, part.words[at])
            if word == 0:
                score[0] += part.weight * part.step(self.own, part.scorer.end)
            self.append_own()
        number, gain = (0, 0) if self.phrases is None else self.phrases(items[0], word)
        score[0] += gain
        self.append_number(number)
        return self.number_joint()


cdef trf_status step(void *models, int32_t state, int32_t word, int32_t *after, double *score) noexcept:
    try:
        after[0] = (<Models>models).step(state, word, score)
    except BaseException as error:
        (<Models>models).error = error
        return TRF_INVALID
    return TRF_OK


@cython.final
cdef class LatticeGraph:
    cdef trf_graph c
    cdef object starts, ends, index

    def __init__(self, starts, ends, int32_t nodes, int32_t start, int32_t end):
        cdef int32_t links = len(starts), on_cycle
        require(0 <= start < nodes and 0 <= end < nodes and links < 1 << 30)
        self.starts, self.ends = starts, ends
        self.index = np.zeros(links + 2 * <int64_t>nodes, np.int32)
        cdef int32_t *order = integers(self.index, len(self.index))
        self.c = trf_graph(
            nodes, links, start, end, integers(starts, links), integers(ends, links),
            order, order + links, order + links + nodes,
        )
        check(trf_graph_sort(&self.c, &on_cycle))
        if on_cycle >= 0:
            raise CycleError(on_cycle)

    def through(self, scores, bint best_only=False):
        forward, backward = np.empty((2, self.c.nodes))
        cdef const double *given = reals(scores, self.c.links)
        cdef double *before = reals(forward, self.c.nodes)
        cdef double *after = reals(backward, self.c.nodes)
        with nogil:
            trf_graph_forward(&self.c, given, best_only, before)
            trf_graph_backward(&self.c, given, best_only, after)
        return forward[self.starts] + scores + backward[self.ends], before[self.c.end]

    def forward(self, scores):
        totals = np.empty(self.c.nodes)
        trf_graph_forward(&self.c, reals(scores, self.c.links), True, reals(totals, self.c.nodes))
        return totals

    def best_paths(self, words, scores, size_t count, size_t limit):
        cdef const int32_t *labels = integers(words, self.c.links)
        cdef const double *given = reals(scores, self.c.links)
        cdef trf_paths found = trf_paths(NULL, 0, 0)
        cdef trf_status status
        with nogil:
            status = trf_graph_best_paths(&self.c, labels, given, count, limit, &found)
        paths = taken(found)
        if status == TRF_TOO_LARGE:
            return None
        check(status)
        return paths

    def closest_path(self, words, scores, target):
        cdef const int32_t *labels = integers(words, self.c.links)
        cdef const double *given = reals(scores, self.c.links)
        cdef size_t length = len(target)
        cdef const int32_t *wanted = integers(target, length)
        cdef trf_paths found = trf_paths(NULL, 0, 0)
        cdef trf_status status
        with nogil:
            status = trf_graph_closest_path(&self.c, labels, given, wanted, length, &found)
        paths = taken(found)
        check(status)
        return paths[0]

    def expand(
        self, words, scores, Models models not None, double beam, size_t max_states, size_t limit
    ):
        cdef trf_expansion found = trf_expansion(NULL, 0, 0)
        cdef trf_status status = trf_graph_expand(
            &self.c, integers(words, self.c.links), reals(scores, self.c.links),
            step, <void *>models, beam, max_states, limit, &found,
        )
        try:
            if models.error is not None:
                raise models.error
            if status == TRF_TOO_LARGE:
                return None
            check(status)
            return copied(found.arcs, found.count, ARC)
        finally:
            free(found.arcs)

    def place(self, words, times, posteriors, double least, pivot):
        require(least > 0)
        bins = np.empty(self.c.links, np.int32)
        cdef const int32_t *labels = integers(words, self.c.links)
        cdef const double *seconds = NULL if times is None else reals(times, self.c.nodes)
        cdef const double *chances = reals(posteriors, self.c.links)
        cdef size_t length = len(pivot)
        cdef const int32_t *path = integers(pivot, length)
        cdef int32_t *bin_of = integers(bins, self.c.links)
        cdef int32_t count
        cdef trf_status status
        with nogil:
            status = trf_graph_place(
                &self.c, labels, seconds, chances, least, path, length, bin_of, &count
            )
        check(status)
        return bins, count


cdef list taken(trf_paths found):
    """The paths as arrays. Their own memory is freed."""
    try:
        links = copied(found.links, found.size, np.int32)
    finally:
        free(found.links)
    stops = np.flatnonzero(links < 0).tolist()
    return [links[start + 1 : stop] for start, stop in zip([-1, *stops], stops)]


def split_slf(bytes text not None):
    fields = np.empty(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("=")), FIELD)
    cdef trf_slf_field *out = <trf_slf_field *>address(fields, FIELD)
    cdef Lexicon names = Lexicon(), texts = Lexicon()
    cdef const char *start = text
    cdef size_t size = len(text), count, stop
    cdef trf_status status
    with nogil:
        status = trf_slf_split(start, size, &names.table, &texts.table, out, &count, &stop)
    if status != TRF_INVALID:
        check(status)
    return fields[:count], list(names), list(texts), stop if status == TRF_INVALID else None
