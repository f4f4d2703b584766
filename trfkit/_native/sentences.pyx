# cython: binding=False, auto_pickle=False
"""Lines of text to word numbers, and scoring one sentence or one word at a time."""

import re
import unicodedata

import numpy as np

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport Py_EQ, Py_GE, Py_GT, Py_LE, Py_LT, PyObject_RichCompare, PyTypeObject
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memchr, memcmp, memcpy

from trfkit._native.arrays cimport copied, require
from trfkit._native.core cimport Lexicon, check, trf_lexicon, trf_lexicon_find, trf_status


cdef extern from "core/hash.h" nogil:
    uint64_t trf_hash_bytes(const char *, size_t)

cdef extern from "sentences/encode.h" nogil:
    enum: TRF_FORM_CODES, TRF_FORM_MARK, TRF_FORM_SPLITS, TRF_FORM_GROWTH
    ctypedef struct trf_spelling:
        void *entries
    ctypedef struct trf_short_words:
        void *buckets
    ctypedef struct trf_encoder:
        trf_lexicon *lexicon
        int32_t unknown
        int characters
        const uint32_t *form
        const trf_spelling *spelling
        int is_prose
        trf_short_words short_words
    ctypedef struct trf_encoded:
        int32_t *words
        int64_t *offsets
        int32_t *places
        float *spellings
        size_t lacking
    trf_status trf_spelling_learn(trf_spelling *, const trf_lexicon *)
    trf_status trf_short_words_build(trf_short_words *, const trf_lexicon *)
    size_t trf_sentences_count(const char *, size_t)
    trf_status trf_sentences_encode(const trf_encoder *, const char *, size_t, trf_encoded *)
    size_t trf_sentences_reform(const trf_encoder *, const char *, size_t, char *)

cdef extern from "sentences/print.h" nogil:
    enum: TRF_PRINTED_BYTES
    size_t trf_print_scores(const double *, size_t, char *)

FORM_CODES, FORM_MARK, FORM_SPLITS = TRF_FORM_CODES, TRF_FORM_MARK, TRF_FORM_SPLITS

cdef enum:
    BYTES_TO_INDEX_A_WORD = 8  # Reading so much text takes as long.


# Accents, Hangul's vowels and kana's voicing marks that stand apart, as macOS writes them.
_DECOMPOSED = re.compile(rb"\xcc|\xe1\x85|\xe3\x82[\x99\x9a]")


cdef bint is_decomposed(bytes text) except -1:
    has_first_byte = b"\xcc" in text or b"\xe1" in text or b"\xe3" in text  # These are found fast.
    return has_first_byte and _DECOMPOSED.search(text) is not None


def printed_scores(const double[::1] scores):
    cdef size_t count = scores.shape[0], size = 0
    room = PyBytes_FromStringAndSize(NULL, TRF_PRINTED_BYTES * count)
    cdef char *out = room
    with nogil:
        size = trf_print_scores(&scores[0], count, out) if count else 0
    return room[:size] if size else "".join([f"{score:.6f}\n" for score in scores]).encode()


cdef struct ShortSentence:
    int32_t words[SHORT_BYTES + 1]
    int64_t count
    double spelling


@cython.final
cdef class TextEncoder:
    cdef trf_encoder c
    cdef trf_spelling spelling
    cdef const uint32_t[::1] form
    cdef Lexicon lexicon
    cdef object cut, find_form
    cdef bint is_subword, is_ready, composes
    cdef size_t bytes_read

    def __init__(
        self, Lexicon lexicon not None, unknown, characters, cut=None, find_form=None, is_subword=False
    ):
        self.c.lexicon, self.c.unknown, self.c.characters = &lexicon.table, unknown, characters
        self.lexicon, self.cut, self.find_form = lexicon, cut, find_form
        self.is_subword, self.is_ready = is_subword, find_form is None
        if cut is not None and not self.is_ready:
            self.get_ready()

    def __dealloc__(self):
        free(self.spelling.entries)
        free(self.c.short_words.buckets)

    cdef int will_read(self, size_t size) except -1:
        """Index the short words of a finished lexicon, once there is enough text to repay that."""
        self.bytes_read += size
        if self.c.short_words.buckets != NULL or self.c.unknown < 0 or self.c.characters:
            return 0
        if self.bytes_read > BYTES_TO_INDEX_A_WORD * self.lexicon.table.count:
            check(trf_short_words_build(&self.c.short_words, &self.lexicon.table))
        return 0

    cdef int get_ready(self) except -1:
        """Find the form and learn to spell, which a text with no unknown word never needs."""
        form, self.composes = self.find_form()
        if self.is_ready:  # Another thread did it meanwhile.
            return 0
        check(trf_spelling_learn(&self.spelling, &self.lexicon.table))
        if form is not None:
            require(len(form) == TRF_FORM_CODES)
            self.form = form
            self.c.form = &self.form[0]
        self.c.spelling, self.is_ready = &self.spelling, True
        return 0

    cdef bytes composed(self, bytes lines):
        """Those lines whose accents stand apart are brought to Unicode's NFC, like the model's."""
        if self.find_form is None or not is_decomposed(lines):
            return lines
        if not self.is_ready:
            self.get_ready()
        return lines if not self.composes else b"\n".join([
            unicodedata.normalize("NFC", line.decode()).encode() if is_decomposed(line) else line
            for line in lines.split(b"\n")
        ])

    cdef bytes reformed(self, const trf_encoder *c, bytes lines):
        cdef const char *text = lines
        cdef size_t size = len(lines)
        room = PyBytes_FromStringAndSize(NULL, TRF_FORM_GROWTH * size)
        cdef char *out = room
        with nogil:
            size = trf_sentences_reform(c, text, size, out)
        return out[:size]

    cdef bytes rewritten(self, trf_encoder *c, bytes lines):
        """Whole words must have their form before they are cut into parts."""
        if self.is_subword and c.form:
            lines = self.reformed(c, lines)
            c.form = NULL
        return lines if self.cut is None else self.cut(lines)

    def reform(self, bytes lines not None):
        if not self.is_ready:
            self.get_ready()
        lines = self.composed(lines)
        cdef trf_encoder c = self.c
        c.is_prose = True
        return self.reformed(&c, lines) if c.form else lines

    def encode(self, bytes lines not None, bint is_prose=False):
        lines = self.composed(lines)
        self.will_read(len(lines))
        cdef trf_encoder c = self.c
        cdef bint was_ready = self.is_ready
        c.is_prose = is_prose
        cdef bytes rewritten = self.rewritten(&c, lines)
        cdef const char *text = rewritten
        cdef size_t size = len(rewritten), room = (size if c.characters else size // 2) + 1
        cdef size_t count = trf_sentences_count(text, size)
        words, offsets = np.empty(room, np.int32), np.empty(count + 1, np.int64)
        places, spellings = np.empty(room, np.int32), np.empty(room, np.float32)
        cdef int32_t[::1] word_view = words, place_view = places
        cdef int64_t[::1] offset_view = offsets
        cdef float[::1] spelling_view = spellings
        cdef trf_encoded out = trf_encoded(
            &word_view[0], &offset_view[0], &place_view[0], &spelling_view[0], 0
        )
        cdef trf_status status
        with nogil:
            status = trf_sentences_encode(&c, text, size, &out)
        check(status)
        if out.lacking and not was_ready:
            self.get_ready()
            return self.encode(lines, is_prose)
        lacking = places[: out.lacking].copy(), spellings[: out.lacking].copy()
        return words[: offset_view[count]].copy(), offsets, *lacking

    cdef int encode_short(self, sentence, bint is_prose, ShortSentence *result) except -1:
        """Whether the sentence is sound, and short enough to be encoded with no array."""
        cdef char line[SHORT_BYTES + 1]
        cdef int32_t places[SHORT_BYTES + 1]
        cdef float spellings[SHORT_BYTES + 1]
        cdef int64_t offsets[2]
        cdef Py_ssize_t size, i
        cdef const char *text
        try:
            if type(sentence) is list or type(sentence) is tuple:
                sentence = ("" if self.c.characters else " ").join(sentence)
            if not isinstance(sentence, str) or len(sentence) > SHORT_BYTES:
                return False
            text = PyUnicode_AsUTF8AndSize(sentence, &size)
        except (TypeError, UnicodeError):
            return False
        if size > SHORT_BYTES or (size > len(sentence) and is_decomposed(text[:size])):
            return False
        memcpy(line, text, size)
        if memchr(text, c"\n", size) != NULL:
            for i in range(size):
                line[i] = c" " if line[i] == c"\n" else line[i]
        line[size] = c"\n"
        text, size = line, size + 1
        self.will_read(size)
        cdef trf_encoder c = self.c
        c.is_prose = is_prose
        if self.is_subword or self.cut is not None:
            rewritten = self.rewritten(&c, line[:size])
            text, size = rewritten, len(rewritten)
            if size > (SHORT_BYTES if c.characters else 2 * SHORT_BYTES):
                return False
        cdef trf_encoded out = trf_encoded(
            &result.words[0], &offsets[0], &places[0], &spellings[0], 0
        )
        check(trf_sentences_encode(&c, text, size, &out))
        if out.lacking and not self.is_ready:
            self.get_ready()
            return self.encode_short(sentence, is_prose, result)
        result.count, result.spelling = offsets[1], 0
        for i in range(<Py_ssize_t>out.lacking):
            result.spelling += spellings[i]
        return True

    def score(self, WordScorer scorer not None, sentence, bint begin=True, bint end=True):
        cdef ShortSentence encoded
        require(<size_t>scorer.end == self.lexicon.table.count)
        if self.encode_short(sentence, False, &encoded):
            return scorer.sentence_score(encoded.words, encoded.count, begin, end) + encoded.spelling

    def tokens(self, str text not None, bint is_prose):
        cdef ShortSentence encoded
        if self.encode_short(text, is_prose, &encoded):
            return [encoded.words[i] for i in range(encoded.count)], encoded.spelling
        line = text.replace("\n", " ").encode() + b"\n"
        words, _, _, spellings = self.encode(line, is_prose)
        return words.tolist(), float(spellings.sum(dtype=np.float64))


@cython.no_gc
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
            self.foreign = other.foreign
        return 0

    def __richcmp__(self, other, int operation):
        if not isinstance(other, State):
            return NotImplemented
        cdef State that = <State>other
        if self.foreign is not None and that.foreign is not None:
            return PyObject_RichCompare(self.foreign, that.foreign, operation)
        cdef int order = -1 if self.size < that.size else 1
        if self.size == that.size:
            order = memcmp(self.items, that.items, self.size * sizeof(int32_t))
        if order == 0:
            return operation in (Py_EQ, Py_LE, Py_GE)
        if order < 0:
            return operation not in (Py_EQ, Py_GT, Py_GE)
        return operation not in (Py_EQ, Py_LT, Py_LE)

    def __hash__(self):
        if self.foreign is not None:
            return hash(self.foreign)
        return <Py_ssize_t>(trf_hash_bytes(<char *>self.items, self.size * sizeof(int32_t)) >> 1)

    def __copy__(self):
        cdef State copy = State.__new__(State)
        copy.assign(self)
        return copy

    def __deepcopy__(self, memo=None):
        return self.__copy__()


(<PyTypeObject *>State).tp_name = "trfkit.compat.kenlm.State"  # For pickles.


cdef class WordScorer:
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
        state.reserve(state.size + 1)
        state.items[state.size] = word
        if word == self.end and state.size and state.items[0] == self.end:
            score = self.end_score(state)
        else:
            score = self.word_score(state.items, state.size + 1)
            state.size += 1
            state.total += score
        if word == self.end:
            self.start(state, False)
        return score

    cdef double word_score(self, const int32_t *words, size_t count) except? 1:
        """Of the last of these, after the others."""
        return self.model.word_score(copied(words, count, np.int32))

    cdef double end_score(self, State state) except? 1:
        """What a whole sentence's words leave of its score. The end symbol follows its items."""
        return self.sentence_score(state.items + 1, state.size - 1, True, True) - state.total

    cdef double sentence_score(
        self, const int32_t *words, size_t count, bint begin, bint end
    ) except? 1:
        """Of the words, after the sentence's beginning if `begin`, and with its end if `end`."""
        if begin and end:
            return self.model.sentence_score(copied(words, count, np.int32))
        cdef State state = State.__new__(State)
        cdef double total = 0
        cdef size_t t
        cdef int matched
        self.start(state, begin)
        for t in range(count + end):
            total += self.step(state, words[t] if t < count else self.end, &matched)
        return total

    def last_word_score(self, const int32_t[::1] words):
        """`word_score`, for the parts of a mixture."""
        cdef Py_ssize_t i
        for i in range(words.shape[0]):
            require(0 <= words[i] <= self.end)
        require(words.shape[0] > 0)
        return self.word_score(&words[0], words.shape[0])
