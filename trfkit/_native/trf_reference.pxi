# The part of trf.pyx that scores and draws with the reference model.

from trfkit._core.errors import ModelFileError
from trfkit._native.core cimport TRF_INVALID


cdef extern from "trf/reference.h" nogil:
    """
    #define trf_reference_score(level, ...) TRF_SIMD_PICK(level, trf_reference_score)(__VA_ARGS__)
    #define trf_reference_draw(level, ...) TRF_SIMD_PICK(level, trf_reference_draw)(__VA_ARGS__)
    #define trf_reference_next(level, ...) TRF_SIMD_PICK(level, trf_reference_next)(__VA_ARGS__)
    """
    enum:
        TRF_MIXING_BINS, TRF_HASHED, TRF_IN_BASE
    ctypedef struct trf_places:
        pass
    ctypedef struct trf_parts:
        pass
    ctypedef struct trf_reference:
        const trf_field *field
        const trf_places *places
        const int32_t *listed
        const float *kneser_ney
        const float *mixing
        const float *bases
        const float *unigrams
        int32_t base_count, word_count
    trf_status trf_reference_score(
        trf_simd, const trf_reference *, const int32_t *, int, size_t, float *, trf_parts *)
    trf_status trf_reference_draw(trf_simd, const trf_reference *, int32_t *, size_t, uint64_t)
    trf_status trf_reference_next(trf_simd, const trf_reference *, const int32_t *, size_t, float *)

MIXING_BINS, HASHED, IN_BASE = TRF_MIXING_BINS, TRF_HASHED, TRF_IN_BASE


cdef int check_rows(trf_status status) except -1:
    if status == TRF_INVALID:
        raise ModelFileError("the model is damaged (its features are out of order); copy or train it again")
    return check(status)


cdef class ReferenceKernels:
    """Without `places` and `arrays` it is the field's softmax alone, and offers only `next`."""

    cdef trf_reference c
    cdef LayoutKernels layout
    cdef object arrays

    def __init__(self, FieldKernels field not None, places=None, arrays=None):
        self.layout, self.c.field, self.arrays = field.layout, &field.c, field
        if places is None:
            return
        cdef const trf_layout *layout = &field.c.layout
        own = [arrays[name] for name in ("kneser_ney", "mixing", "listed", "bases", "unigrams")]
        kneser_ney, mixing, listed, bases, unigrams = own
        self.arrays = field, places, own
        require(field.c.proposal != NULL and len(bases) in (1, layout.classes + 1))
        self.c.places = <trf_places *>address(places, np.int64, (layout.placement_count, sizeof(trf_places) // 8))
        self.c.kneser_ney, self.c.mixing = floats(kneser_ney), floats(mixing, (TRF_MIXING_BINS,))
        self.c.listed, self.c.unigrams = integers(listed), floats(unigrams, (layout.words,))
        self.c.bases = floats(bases, (len(bases), padded(layout.classes) + padded(layout.words)))
        self.c.base_count, self.c.word_count = len(bases), field.features[0] - field.c.first_word

    def score(self, const int32_t[::1] stream, parts=None):
        cdef size_t count = self.layout.positions(stream)
        require(self.c.kneser_ney != NULL)
        scores = np.empty(count, np.float32)
        cdef float *out = floats(scores)
        cdef trf_parts *both = NULL if parts is None else <trf_parts *>floats(parts, (count, 3))
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_reference_score(level, &self.c, &stream[0] + 1, 1, count, out, both)
        check_rows(status)
        return scores

    def draw(self, windows, uint64_t seed):
        cdef size_t count = self.layout.count_windows(windows)
        require(self.c.kneser_ney != NULL)
        cdef int32_t *rows = integers(windows)
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_reference_draw(level, &self.c, rows, count, seed)
        check_rows(status)

    def next(self, windows):
        cdef size_t count = self.layout.count_windows(windows)
        scores = np.empty((count, self.layout.c.words), np.float32)
        cdef int32_t *rows = integers(windows)
        cdef float *out = floats(scores)
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_reference_next(level, &self.c, rows, count, out)
        check(status)
        return scores


cpdef size_t padded(size_t count):
    return (count + 15) // 16 * 16
