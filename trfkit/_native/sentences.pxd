from libc.stdint cimport int32_t, int64_t

from trfkit._native.core cimport Lexicon

cdef enum:
    INLINE_ITEMS = 30
    SHORT_BYTES = 2048  # Past this, a call's fixed cost is nothing beside the scoring.


cdef class State:
    cdef int32_t *items  # What they mean is for the scorer to say.
    cdef size_t size, capacity
    cdef int64_t owner
    cdef double total
    cdef int32_t room[INLINE_ITEMS]
    cdef public object foreign  # KenLM's own state, where its module does the scoring.

    cdef int reserve(self, size_t size) except -1
    cdef int assign(self, State other) except -1


cdef class WordScorer:
    cdef Lexicon lexicon
    cdef int32_t unknown, end  # The sentence's beginning is end + 1.
    cdef bint characters
    cdef int64_t signature
    cdef readonly int order
    cdef object model

    cdef int32_t number(self, const char *word, size_t length) noexcept
    cdef int start(self, State state, bint begin) except -1
    cdef double step(self, State state, int32_t word, int *matched) except? 1
    cdef double word_score(self, const int32_t *words, size_t count) except? 1
    cdef double end_score(self, State state) except? 1
    cdef double sentence_score(
        self, const int32_t *words, size_t count, bint begin, bint end
    ) except? 1
