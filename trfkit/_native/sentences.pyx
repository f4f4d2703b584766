"""Lines of text to word numbers."""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from trfkit._native.core cimport Lexicon, check, trf_lexicon, trf_status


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
