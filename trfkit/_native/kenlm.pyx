# cython: binding=False, auto_pickle=False
"""The calls of the `kenlm` module, on any scorer. Its logarithms are to base 10."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyTypeObject
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.math cimport M_LOG10E
from libc.stdint cimport int32_t

from trfkit._native.sentences cimport Scorer, State

from trfkit._core.errors import InputError


cdef extern from "core/lexicon.h" nogil:
    bint trf_is_space(char)


cdef inline const char *utf8(text, Py_ssize_t *size) except NULL:
    if isinstance(text, str):
        return PyUnicode_AsUTF8AndSize(text, size)
    if not isinstance(text, bytes):
        raise TypeError(f"Cannot convert {type(text)} to string")
    size[0] = len(<bytes>text)
    return <bytes>text


@cython.freelist(8)
cdef class FullScoreReturn:
    cdef readonly double log_prob
    cdef readonly int ngram_length
    cdef readonly bint oov

    def __init__(self, log_prob, ngram_length, oov):
        self.log_prob, self.ngram_length, self.oov = log_prob, ngram_length, oov

    def __repr__(self):
        return f"{type(self).__name__}({self.log_prob!r}, {self.ngram_length!r}, {self.oov!r})"


(<PyTypeObject *>FullScoreReturn).tp_name = "trfkit.compat.kenlm.FullScoreReturn"  # For pickles.


@cython.final
@cython.freelist(8)
cdef class Words:
    """A sentence's word numbers, with room for its end."""

    cdef int32_t *numbers
    cdef size_t count
    cdef bint has_marker

    def __dealloc__(self):
        PyMem_Free(self.numbers)


cdef Words split(Scorer scorer, sentence):
    cdef Py_ssize_t size, start, at = 0
    cdef const char *text = utf8(sentence, &size)
    cdef Words words = Words.__new__(Words)
    words.numbers = <int32_t *>PyMem_Malloc((size // 2 + 2) * sizeof(int32_t))
    if words.numbers == NULL:
        raise MemoryError("not enough memory")
    while at < size:
        start = at
        while at < size and not trf_is_space(text[at]):
            at += 1
        if at > start:
            words.numbers[words.count] = scorer.number(text + start, at - start)
            words.has_marker |= words.numbers[words.count] >= scorer.end
            words.count += 1
        at += 1
    words.numbers[words.count] = scorer.end
    return words


cdef double total(Scorer scorer, Words words, bint bos, bint eos) except? 1:
    if bos and eos and not words.has_marker:
        return M_LOG10E * scorer.sentence_score(words.numbers, words.count)
    cdef State state = State.__new__(State)
    cdef double score = 0
    cdef int matched
    cdef size_t i
    scorer.start(state, bos)
    for i in range(words.count + eos):
        score += scorer.step(state, words.numbers[i], &matched)
    return M_LOG10E * score


cdef inline double step(Scorer scorer, State before, int32_t word, State after, int *matched) except? 1:
    if before.size and before.owner != scorer.signature:
        raise InputError("this state comes from another model; start one with BeginSentenceWrite")
    after.assign(before)
    if not after.size:
        scorer.start(after, False)
    return M_LOG10E * scorer.step(after, word, matched)


cdef class Model:
    cdef Scorer _scorer

    def __init__(self, Scorer scorer not None):
        self._scorer = scorer

    cdef inline Scorer scorer(self):
        if self._scorer is None:
            raise InputError("this Model has no file; call Model.__init__ with its path")
        return self._scorer

    @property
    def order(self):
        """The longest n-gram. For a TRF, the most words that a word's score looks at."""
        return self.scorer().order

    def score(self, sentence, bint bos=True, bint eos=True):
        """log10 p of the words, after <s> if `bos` and with </s> if `eos`."""
        cdef Scorer scorer = self.scorer()
        return total(scorer, split(scorer, sentence), bos, eos)

    def perplexity(self, sentence):
        """Of one whole sentence, over its words and its end."""
        cdef Scorer scorer = self.scorer()
        cdef Words words = split(scorer, sentence)
        return 10.0 ** (-total(scorer, words, True, True) / (words.count + 1))

    def full_scores(self, sentence, bint bos=True, bint eos=True):
        """For each word: log10 p, the length of the n-gram that matched, and whether it is unknown."""
        cdef Scorer scorer = self.scorer()
        cdef Words words = split(scorer, sentence)
        cdef State state = State.__new__(State)
        cdef double score
        cdef int matched
        cdef size_t i
        scorer.start(state, bos)
        for i in range(words.count + eos):
            score = M_LOG10E * scorer.step(state, words.numbers[i], &matched)
            yield score, matched, words.numbers[i] == scorer.unknown

    def BeginSentenceWrite(self, State state not None):
        """Make `state` that of a sentence's beginning."""
        self.scorer().start(state, True)

    def NullContextWrite(self, State state not None):
        """Make `state` that of no history at all."""
        self.scorer().start(state, False)

    def BaseScore(self, State in_state not None, str word not None, State out_state not None):
        """log10 p(word | in_state). `out_state` becomes the state after the word."""
        cdef Scorer scorer = self.scorer()
        cdef Py_ssize_t size
        cdef const char *text = PyUnicode_AsUTF8AndSize(word, &size)
        cdef int matched
        return step(scorer, in_state, scorer.number(text, size), out_state, &matched)

    def BaseFullScore(self, State in_state not None, str word not None, State out_state not None):
        """Like `BaseScore`, with `log_prob`, `ngram_length` and `oov`."""
        cdef Scorer scorer = self.scorer()
        cdef Py_ssize_t size
        cdef const char *text = PyUnicode_AsUTF8AndSize(word, &size)
        cdef int32_t number = scorer.number(text, size)
        cdef FullScoreReturn result = FullScoreReturn.__new__(FullScoreReturn)
        result.log_prob = step(scorer, in_state, number, out_state, &result.ngram_length)
        result.oov = number == scorer.unknown
        return result

    def __contains__(self, word):
        cdef Scorer scorer = self.scorer()
        cdef Py_ssize_t size
        cdef const char *text = utf8(word, &size)
        return scorer.number(text, size) != scorer.unknown
