"""The declarations of src_c/trf."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t

from trfkit._native.core cimport trf_simd, trf_status


cdef extern from "trf/index.h" nogil:
    enum:
        TRF_MAX_SLOTS, TRF_MAX_TAPS, TRF_MAX_REACH, TRF_MAX_RANK, TRF_TERMS
    ctypedef struct trf_tap:
        pass
    ctypedef struct trf_vectors:
        int32_t rank, reach, units
        float *inputs
        float *outputs
        float *gates
        float *slopes
        float *hidden
        float *heads
        float *fence
        float *radius
    ctypedef struct trf_layout:
        int32_t words, classes, largest_class, reach, tap_count
        const int32_t *class_of
        const int32_t *class_starts
        const trf_tap *taps
        trf_vectors vectors
    ctypedef struct trf_index:
        size_t count
    uint64_t trf_term(int, uint64_t)
    trf_status trf_index_reserve(trf_index *, size_t)
    trf_status trf_index_add(trf_index *, const uint64_t *, size_t, int32_t *)
    trf_status trf_index_add_contexts(
        trf_index *, const trf_layout *, const trf_tap *, const int32_t *, size_t, int32_t *)
    void trf_index_free(trf_index *)

cdef extern from "trf/field.h" nogil:
    ctypedef struct trf_field:
        trf_layout layout
        trf_index contexts
        const int32_t *group_starts
        const uint16_t *group_classes
        const int32_t *word_starts
        const int32_t *words
        size_t first_group, first_word
        float *weights
        float *proposal

cdef extern from "trf/scorer.h" nogil:
    """
    #define trf_scorer_run(level, ...) TRF_SIMD_PICK(level, trf_scorer_run)(__VA_ARGS__)
    """
    enum:
        TRF_BUCKET_SIZE, TRF_SPILL_BUCKETS
    ctypedef struct trf_bucket:
        pass
    trf_status trf_scorer_add(trf_bucket *, size_t, const uint64_t *, const float *, size_t)
    void trf_scorer_run(
        trf_simd, const trf_layout *, const trf_bucket *, size_t, const int32_t *, size_t, float *)

cdef extern from "trf/local.h" nogil:
    """
    #define trf_local_fit(level, ...) TRF_SIMD_PICK(level, trf_local_fit)(__VA_ARGS__)
    #define trf_local_norms(level, ...) TRF_SIMD_PICK(level, trf_local_norms)(__VA_ARGS__)
    #define trf_local_potentials(level, ...) TRF_SIMD_PICK(level, trf_local_potentials)(__VA_ARGS__)
    #define trf_local_flatten(level, ...) TRF_SIMD_PICK(level, trf_local_flatten)(__VA_ARGS__)
    """
    ctypedef struct trf_fitting:
        int fit_classes
        const uint8_t *fit_words
        float rate, vector_rate, dropout
        const float *decays
        float *squares
        float *vector_squares
        uint64_t rng
        double loss
    ctypedef struct trf_flattening:
        float *variances
        float noise, least_variance, vector_rate
        double squares[2]
    trf_status trf_local_fit(trf_simd, const trf_field *, trf_fitting *, const int32_t *, size_t)
    trf_status trf_local_norms(
        trf_simd, const trf_field *, const int32_t *, size_t, float *, float *)
    trf_status trf_local_potentials(trf_simd, const trf_field *, const int32_t *, size_t, float *)
    void trf_local_flatten(
        trf_simd, const trf_field *, trf_flattening *, const int32_t *, const float *, size_t)

cdef extern from "trf/particles.h" nogil:
    """
    #define trf_particles_run(level, ...) TRF_SIMD_PICK(level, trf_particles_run)(__VA_ARGS__)
    """
    ctypedef struct trf_particles:
        int32_t count, longest
        float sharpness, greed
        const int32_t *openers
        uint64_t rng
        double *log_z
        int32_t *picks
        int32_t *windows
        float *log_norms
    trf_status trf_particles_run(trf_simd, const trf_field *, trf_particles *)

cdef extern from "trf/mixture.h" nogil:
    """
    #define trf_mixture_run(level, ...) TRF_SIMD_PICK(level, trf_mixture_run)(__VA_ARGS__)
    #define trf_mixture_anneal(level, ...) TRF_SIMD_PICK(level, trf_mixture_anneal)(__VA_ARGS__)
    """
    const uint64_t TRF_HOLE
    ctypedef struct trf_filler:
        pass
    ctypedef struct trf_holes:
        trf_index index
        const int32_t *starts
        const trf_filler *fillers
        const uint8_t *levels
    ctypedef struct trf_chain:
        int32_t longest
        const double *log_prior
        double frequencies[4]
        int32_t *sentence
        uint64_t rng
        int64_t tried[4]
        int64_t accepted[4]
    ctypedef struct trf_annealing:
        int32_t length, steps
        const float *class_base
        const float *word_base
        uint64_t rng
        double log_weight
    trf_status trf_mixture_run(
        trf_simd, const trf_field *, const trf_holes *, trf_chain *, int32_t, int32_t *, size_t *)
    trf_status trf_mixture_anneal(trf_simd, const trf_field *, const trf_holes *, trf_annealing *)

cdef extern from "trf/features.h" nogil:
    """
    #define trf_features_list(level, ...) TRF_SIMD_PICK(level, trf_features_list)(__VA_ARGS__)
    #define trf_features_add(level, ...) TRF_SIMD_PICK(level, trf_features_add)(__VA_ARGS__)
    #define trf_features_pull(level, ...) TRF_SIMD_PICK(level, trf_features_pull)(__VA_ARGS__)
    """
    void trf_features_list(
        trf_simd, const trf_field *, const int32_t *, size_t, int32_t *, int64_t *)
    void trf_features_add(trf_simd, const trf_field *, const int32_t *, size_t, float *)
    void trf_features_pull(trf_simd, float *, const float *, const float *, size_t, float, float)
