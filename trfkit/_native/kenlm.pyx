# cython: binding=False, auto_pickle=False
"""The calls of the `kenlm` module, on any scorer. Its logarithms are to base 10."""

cimport cython
from cpython.object cimport PyTypeObject
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.math cimport M_LOG10E, pow
from libc.stdint cimport int32_t
from libc.string cimport memchr

from trfkit._native.arrays cimport require
from trfkit._native.sentences cimport WordScorer, State

from trfkit._core.errors import InputError


cdef extern from "core/lexicon.h" nogil:
    bint trf_is_space(char)


cdef bint has_marker(const char *at, const char *end) noexcept:
    """KenLM scores <s> and </s> as words, where trfkit's own reading of a line drops them."""
    while True:
        at = <const char *>memchr(at, c"<", end - at)
        if at == NULL:
            return False
        at += 2 if at + 1 < end and at[1] == c"/" else 1
        if end - at >= 2 and at[0] in b"sS" and at[1] == c">":
            return True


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


cdef inline bint next_word(const char *text, Py_ssize_t size, Py_ssize_t *start, Py_ssize_t *end):
    """Whether a word follows `end`. If so, the two become its bounds."""
    cdef Py_ssize_t at = end[0]
    while at < size and trf_is_space(text[at]):
        at += 1
    start[0] = at
    while at < size and not trf_is_space(text[at]):
        at += 1
    end[0] = at
    return at > start[0]


cdef struct Step:
    double score
    int matched
    bint is_unknown


cdef class Model:
    """`encoder` reads whatever is not one of the model's words as it stands. Without one, that is
    simply unknown. `gap` is the token between two words, or -1."""

    cdef WordScorer _scorer
    cdef object _encoder, _score_sentence
    cdef bint _has_whole_words
    cdef int32_t _gap
    cdef State _beginning

    def __init__(self, WordScorer scorer not None, encoder, score_sentence, has_whole_words, gap):
        require(-1 <= gap < scorer.end)
        self._scorer, self._encoder, self._score_sentence = scorer, encoder, score_sentence
        self._has_whole_words, self._gap, self._beginning = has_whole_words, gap, State()
        scorer.start(self._beginning, True)

    cdef inline int32_t number(self, const char *word, Py_ssize_t size) noexcept:
        """The word's number, or -1 if the encoder must read it."""
        cdef int32_t number = self._scorer.number(word, size)
        if self._encoder is None or number >= self._scorer.end:
            return number
        return number if self._has_whole_words and number != self._scorer.unknown else -1

    cdef inline int step(self, State state, const char *word, Py_ssize_t size, Step *out) except -1:
        """Score a word, and move the state past it."""
        cdef WordScorer scorer = self._scorer
        cdef int32_t number = self.number(word, size)
        if number > scorer.end and self._encoder is not None:
            out[0] = Step(0, 1, False)
            return scorer.start(state, True)
        if number >= 0:
            out.score = M_LOG10E * scorer.step(state, number, &out.matched)
            out.is_unknown = number == scorer.unknown
            return 0
        cdef bint follows = state.size and state != self._beginning
        numbers, spelling = self._encoder.tokens(word[:size].decode(errors="replace"), True)
        out[0] = Step(spelling, 0, scorer.unknown in numbers)
        if numbers and follows and self._gap >= 0:
            numbers.insert(0, self._gap)
        for number in numbers:
            out.score += scorer.step(state, number, &out.matched)
        out.score *= M_LOG10E
        return 0

    cdef inline int advance(self, State before, str word, State after, Step *out) except -1:
        cdef WordScorer scorer = self.scorer()
        cdef Py_ssize_t size
        cdef const char *text = PyUnicode_AsUTF8AndSize(word, &size)
        if before.size and before.owner != scorer.signature:
            raise InputError("this state comes from another model; start one with BeginSentenceWrite")
        after.assign(before)
        if not after.size:
            scorer.start(after, False)
        return self.step(after, text, size, out)

    cdef inline WordScorer scorer(self):
        if self._scorer is None:
            raise InputError("this Model has no file; call Model.__init__ with its path")
        return self._scorer

    @property
    def order(self):
        """The longest n-gram. For a TRF, the most words that a word's score looks at."""
        return self.scorer().order

    def score(self, sentence, bint bos=True, bint eos=True):
        """log10 p of the words, after `<s>` if `bos` and with `</s>` if `eos`."""
        cdef WordScorer scorer = self.scorer()
        cdef Py_ssize_t size, start, end = 0
        cdef const char *text = utf8(sentence, &size)
        if not has_marker(text, text + size):
            line = sentence if isinstance(sentence, str) else sentence.decode(errors="replace")
            if (score := self._score_sentence(line, bos, eos)) is not None:
                return M_LOG10E * <double>score
        cdef State state = State.__new__(State)
        cdef double total = 0
        cdef Step step
        scorer.start(state, bos)
        while next_word(text, size, &start, &end):
            self.step(state, text + start, end - start, &step)
            total += step.score
        if eos:
            self.step(state, b"</s>", 4, &step)
            total += step.score
        return total

    def perplexity(self, sentence):
        """Of one whole sentence, over its words and its end."""
        cdef Py_ssize_t size, start, end = 0, count = 1
        cdef const char *text = utf8(sentence, &size)
        while next_word(text, size, &start, &end):
            count += 1
        return pow(10.0, -<double>self.score(sentence) / count)

    def full_scores(self, sentence, bint bos=True, bint eos=True):
        """For each word: log10 p, the length of the n-gram that matched, and whether it is unknown."""
        cdef Py_ssize_t size, start, end = 0
        cdef const char *text = utf8(sentence, &size)
        cdef State state = State.__new__(State)
        cdef Step step
        self.scorer().start(state, bos)
        while next_word(text, size, &start, &end):
            self.step(state, text + start, end - start, &step)
            yield step.score, step.matched, step.is_unknown
        if eos:
            self.step(state, b"</s>", 4, &step)
            yield step.score, step.matched, False

    def BeginSentenceWrite(self, State state not None):
        """Make `state` that of a sentence's beginning."""
        self.scorer().start(state, True)

    def NullContextWrite(self, State state not None):
        """Make `state` that of no history at all."""
        self.scorer().start(state, False)

    def BaseScore(self, State in_state not None, str word not None, State out_state not None):
        """log10 p(word | in_state). `out_state` becomes the state after the word."""
        cdef Step step
        self.advance(in_state, word, out_state, &step)
        return step.score

    def BaseFullScore(self, State in_state not None, str word not None, State out_state not None):
        """Like `BaseScore`, with `log_prob`, `ngram_length` and `oov`."""
        cdef Step step
        self.advance(in_state, word, out_state, &step)
        cdef FullScoreReturn result = FullScoreReturn.__new__(FullScoreReturn)
        result.log_prob, result.ngram_length, result.oov = step.score, step.matched, step.is_unknown
        return result

    def __contains__(self, word):
        cdef int32_t unknown = self.scorer().unknown
        cdef Py_ssize_t size
        cdef const char *text = utf8(word, &size)
        cdef int32_t number = self.number(text, size)
        if number >= 0:
            return number != unknown
        numbers, _ = self._encoder.tokens(text[:size].decode(errors="replace"), False)
        return bool(numbers) and unknown not in numbers
