# cython: binding=False, auto_pickle=False
"""Lines of text to word numbers, and scoring one sentence or one word at a time."""

import numpy as np

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport Py_EQ, Py_GE, Py_GT, Py_LE, Py_LT, PyTypeObject
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcmp, memcpy

from trfkit._native.arrays cimport copied, require
from trfkit._native.core cimport Lexicon, check, trf_lexicon, trf_lexicon_find, trf_status


cdef extern from "core/hash.h" nogil:
    uint64_t trf_hash_bytes(const char *, size_t)

cdef extern from "sentences/encode.h" nogil:
    size_t trf_sentences_count(const char *, size_t)
    trf_status trf_sentences_encode(
        trf_lexicon *, int32_t, int, const char *, size_t, int32_t *, int64_t *
    )


def encode(bytes lines not None, Lexicon lexicon not None, int32_t unknown, bint characters):
    cdef const char *text = lines
    cdef size_t size = len(lines)
    cdef trf_status status
    words = np.empty((size if characters else size // 2) + 1, np.int32)
    offsets = np.empty(trf_sentences_count(text, size) + 1, np.int64)
    cdef int32_t[::1] word_view = words
    cdef int64_t[::1] offset_view = offsets
    with nogil:
        status = trf_sentences_encode(
            &lexicon.table, unknown, characters, text, size, &word_view[0], &offset_view[0]
        )
    check(status)
    return words[: offset_view[offset_view.shape[0] - 1]].copy(), offsets


@cython.freelist(64)
cdef class State:
    """What a model keeps of a history. Equal states give every continuation the same score."""

    def __cinit__(self):
        self.items, self.capacity = self.room, INLINE_ITEMS

    def __dealloc__(self):
        if self.items != self.room:
            PyMem_Free(self.items)

    cdef int reserve(self, size_t size) except -1:
        if size <= self.capacity:
            return 0
        cdef int32_t *items = <int32_t *>PyMem_Malloc(2 * size * sizeof(int32_t))
        if items == NULL:
            raise MemoryError("not enough memory")
        memcpy(items, self.items, self.size * sizeof(int32_t))
        if self.items != self.room:
            PyMem_Free(self.items)
        self.items, self.capacity = items, 2 * size
        return 0

    cdef int assign(self, State other) except -1:
        if other is not self:
            self.reserve(other.size)
            memcpy(self.items, other.items, other.size * sizeof(int32_t))
            self.size, self.owner, self.total = other.size, other.owner, other.total
        return 0

    def __richcmp__(self, other, int operation):
        if not isinstance(other, State):
            return NotImplemented
        cdef State that = <State>other
        cdef int order = -1 if self.size < that.size else 1
        if self.size == that.size:
            order = memcmp(self.items, that.items, self.size * sizeof(int32_t))
        if order == 0:
            return operation in (Py_EQ, Py_LE, Py_GE)
        if order < 0:
            return operation not in (Py_EQ, Py_GT, Py_GE)
        return operation not in (Py_EQ, Py_LT, Py_LE)

    def __hash__(self):
        return <Py_ssize_t>(trf_hash_bytes(<char *>self.items, self.size * sizeof(int32_t)) >> 1)

    def __copy__(self):
        cdef State copy = State.__new__(State)
        copy.assign(self)
        return copy

    def __deepcopy__(self, memo=None):
        return self.__copy__()


(<PyTypeObject *>State).tp_name = "trfkit.compat.kenlm.State"  # For pickles.


cdef class Scorer:
    """A language model, for calls so small that making an array would cost more than the scoring.

    This class serves any model through `model`, which has `word_score` and `sentence_score` for
    arrays of word numbers. Its states are all the words so far, after `end` if the sentence has its
    beginning. A subclass does the same work in C. Scores are natural logarithms.
    """

    def __init__(self, vocabulary, int order, model=None):
        self.lexicon, self.unknown = vocabulary.lexicon, vocabulary.unknown
        self.end, self.characters = len(vocabulary), vocabulary.characters
        self.signature, self.order, self.model = self.end, order, model

    cdef int32_t number(self, const char *word, size_t length) noexcept:
        cdef int32_t found = trf_lexicon_find(&self.lexicon.table, word, length)
        if found >= 0:
            return found
        if length == 4 and memcmp(word, b"</s>", 4) == 0:
            return self.end
        return self.end + 1 if length == 3 and memcmp(word, b"<s>", 3) == 0 else self.unknown

    cdef int start(self, State state, bint begin) except -1:
        state.items[0], state.size, state.owner, state.total = self.end, begin, self.signature, 0
        return 0

    cdef double step(self, State state, int32_t word, int *matched) except? 1:
        """Score a word, and move the state past it. The end makes up the sentence's whole score."""
        cdef double score
        matched[0] = min(state.size + 1, <size_t>self.order)
        if word > self.end:
            self.start(state, True)
            return 0  # As in KenLM's models.
        if word == self.end and state.size and state.items[0] == self.end:
            score = self.sentence_score(state.items + 1, state.size - 1) - state.total
        else:
            state.reserve(state.size + 1)
            state.items[state.size] = word
            score = self.word_score(state.items, state.size + 1)
            state.size += 1
            state.total += score
        if word == self.end:
            self.start(state, False)
        return score

    cdef double word_score(self, const int32_t *words, size_t count) except? 1:
        """Of the last of these, after the others."""
        return self.model.word_score(copied(words, count, np.int32))

    cdef double sentence_score(self, const int32_t *words, size_t count) except? 1:
        return self.model.sentence_score(copied(words, count, np.int32))

    def last_word_score(self, const int32_t[::1] words):
        """`word_score`, for the parts of a mixture."""
        cdef Py_ssize_t i
        for i in range(words.shape[0]):
            require(0 <= words[i] <= self.end)
        require(words.shape[0] > 0)
        return self.word_score(&words[0], words.shape[0])

    def score(self, sentence):
        """A short sentence's log probability. None leaves anything else to the batch code."""
        cdef char line[SHORT_BYTES + 1]
        cdef int32_t words[SHORT_BYTES + 1]
        cdef int64_t offsets[2]
        cdef Py_ssize_t size, i
        cdef const char *text
        try:
            if type(sentence) is list or type(sentence) is tuple:
                sentence = ("" if self.characters else " ").join(sentence)
            if not isinstance(sentence, str) or len(sentence) > SHORT_BYTES:
                return None
            text = PyUnicode_AsUTF8AndSize(sentence, &size)
        except (TypeError, UnicodeError):
            return None
        if size > SHORT_BYTES:
            return None
        memcpy(line, text, size)
        if "\n" in <str>sentence:
            for i in range(size):
                line[i] = c" " if line[i] == c"\n" else line[i]
        line[size] = c"\n"
        check(trf_sentences_encode(
            &self.lexicon.table, self.unknown, self.characters, line, size + 1, words, offsets
        ))
        return self.sentence_score(words, offsets[1])
