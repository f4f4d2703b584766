from libc.stdint cimport int32_t, int64_t


cdef extern from "core/status.h":
    ctypedef enum trf_status:
        TRF_OK, TRF_NO_MEMORY, TRF_INVALID, TRF_TOO_LARGE, TRF_NO_THREAD

cdef extern from "core/simd.h" nogil:
    ctypedef enum trf_simd:
        TRF_BASELINE, TRF_AVX2, TRF_AVX512

cdef extern from "core/lexicon.h" nogil:
    ctypedef struct trf_lexicon:
        char *bytes
        int64_t *offsets
        size_t count
    trf_status trf_lexicon_add(trf_lexicon *, const char *, size_t, int32_t *)
    int32_t trf_lexicon_find(const trf_lexicon *, const char *, size_t)
    const char *trf_lexicon_text(const trf_lexicon *, int32_t, size_t *)
    void trf_lexicon_free(trf_lexicon *)


cdef int check(trf_status status) except -1
cdef trf_simd simd_level() except *


cdef class Lexicon:
    cdef trf_lexicon table
