"""The declarations of src_c/trf."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t

from trfkit._native.core cimport trf_simd, trf_status


cdef extern from "trf/features/index.h" nogil:
    enum:
        TRF_MAX_SLOTS, TRF_MAX_PLACEMENTS, TRF_MAX_REACH, TRF_CLASS_TERM, TRF_WORD_TERM
    ctypedef struct trf_placement:
        pass
    ctypedef struct trf_layout:
        int32_t words, classes, largest_class, reach, placement_count
        const int32_t *class_of
        const int32_t *class_starts
        const trf_placement *placements
    ctypedef struct trf_index_bucket:
        pass
    ctypedef struct trf_index:
        trf_index_bucket *buckets
        size_t count, size
    void trf_index_keys(
        int32_t, const int32_t *, int, const int32_t *, int, const int32_t *, size_t, uint64_t *)
    trf_status trf_index_reserve(trf_index *, size_t)
    trf_status trf_index_add(trf_index *, const uint64_t *, size_t, int32_t *)
    void trf_index_free(trf_index *)

cdef extern from "trf/potentials/potential.h" nogil:
    """
    #define trf_potential_read(level, ...) TRF_SIMD_PICK(level, trf_potential_read)(__VA_ARGS__)
    """
    enum:
        TRF_MAX_POTENTIALS, TRF_MAX_ARRAYS, TRF_MAX_SIZES, TRF_HISTORY_FLOATS
    ctypedef struct trf_potential:
        int32_t kind, reach
        int32_t *sizes
        float **arrays
    ctypedef struct trf_potentials:
        int32_t count, reach
        trf_potential *each
    ctypedef struct trf_descent:
        float rate, dropout
        float *squares
    int32_t trf_potential_number(const char *)
    void trf_potential_read(
        trf_simd, const trf_potential *, const trf_layout *, const int32_t *, size_t, int, float *)

cdef extern from "trf/field.h" nogil:
    """
    #define trf_field_list(level, ...) TRF_SIMD_PICK(level, trf_field_list)(__VA_ARGS__)
    #define trf_field_score(level, ...) TRF_SIMD_PICK(level, trf_field_score)(__VA_ARGS__)
    #define trf_field_score_next(level, ...) TRF_SIMD_PICK(level, trf_field_score_next)(__VA_ARGS__)
    """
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
        trf_potentials potentials
    bint trf_field_is_sound(const trf_field *, size_t)
    void trf_field_list(trf_simd, const trf_field *, const int32_t *, size_t, int32_t *, int64_t *)
    void trf_field_score(trf_simd, const trf_field *, const int32_t *, size_t, float *)
    trf_status trf_field_score_next(trf_simd, const trf_field *, const int32_t *, size_t, float *)

cdef extern from "trf/training/local.h" nogil:
    """
    #define trf_local_fit(level, ...) TRF_SIMD_PICK(level, trf_local_fit)(__VA_ARGS__)
    #define trf_local_norms(level, ...) TRF_SIMD_PICK(level, trf_local_norms)(__VA_ARGS__)
    #define trf_local_regress(level, ...) TRF_SIMD_PICK(level, trf_local_regress)(__VA_ARGS__)
    #define trf_local_solve(level, ...) TRF_SIMD_PICK(level, trf_local_solve)(__VA_ARGS__)
    """
    ctypedef struct trf_fitting:
        float rate
        const float *decays
        float *squares
        trf_descent *descents
        uint64_t seed, done
        double loss
    ctypedef struct trf_regression:
        float *variances
        float noise, least_variance, potential_rate
        double squares[2]
    trf_status trf_local_fit(trf_simd, const trf_field *, trf_fitting *, const int32_t *, size_t, int)
    trf_status trf_local_norms(
        trf_simd, const trf_field *, const int32_t *, size_t, float *, float *)
    void trf_local_regress(
        trf_simd, const trf_field *, trf_regression *, const int32_t *, const float *, size_t)
    trf_status trf_local_solve(
        trf_simd, const trf_field *, const int32_t *, const int32_t *, int, size_t)

cdef extern from "trf/training/smoothing.h" nogil:
    """
    #define trf_smoothing_evaluate(level, ...) TRF_SIMD_PICK(level, trf_smoothing_evaluate)(__VA_ARGS__)
    """
    ctypedef struct trf_change:
        pass
    ctypedef struct trf_smoothing:
        const uint8_t *bands
        int32_t band_count
        const trf_change *changes
        trf_change *slopes
        double loss
    trf_status trf_smoothing_evaluate(
        trf_simd, const trf_field *, trf_smoothing *, const int32_t *, size_t)

cdef extern from "trf/sampling/particles.h" nogil:
    """
    #define trf_particles_run(level, ...) TRF_SIMD_PICK(level, trf_particles_run)(__VA_ARGS__)
    """
    ctypedef struct trf_particles:
        int32_t count, longest
        float power, tempering
        const int32_t *first_words
        float *look_ahead
        int32_t given, as_if_drawn
        int (*reweigh)(void *, const int32_t *, size_t, int32_t, double *) noexcept
        void *context
        uint64_t rng
        double *log_z
        int32_t *picks
        int32_t *windows
        float *log_norms
    trf_status trf_particles_run(trf_simd, const trf_field *, trf_particles *)

cdef extern from "trf/sampling/chains.h" nogil:
    """
    #define trf_chains_run(level, ...) TRF_SIMD_PICK(level, trf_chains_run)(__VA_ARGS__)
    #define trf_chains_anneal(level, ...) TRF_SIMD_PICK(level, trf_chains_anneal)(__VA_ARGS__)
    """
    const uint64_t TRF_UNKNOWN
    enum:
        TRF_MOVES, TRF_SPLICE, TRF_MAX_PIECE, TRF_PIECE_ORDER
    ctypedef struct trf_completion:
        pass
    ctypedef struct trf_conditionals:
        trf_index index
        const int32_t *starts
        const trf_completion *completions
        const uint8_t *levels
    ctypedef struct trf_pieces:
        int32_t positions, words
        const int32_t *columns
        const int32_t *word_starts
        float smoothings[2]
    ctypedef struct trf_chains:
        int32_t count, longest, paths, span
        const double *log_prior
        double frequencies[5]
        const trf_pieces *pieces
        int32_t *sentences
        uint64_t seed, first
        int64_t *tallies
    ctypedef struct trf_annealing:
        int32_t length, steps, done, until
        int32_t *sentence
        const float *class_base
        const float *word_base
        uint64_t rng
        double log_weight
    trf_status trf_chains_run(
        trf_simd, const trf_field *, const trf_conditionals *, const trf_chains *, int)
    trf_status trf_chains_anneal(trf_simd, const trf_field *, const trf_conditionals *, trf_annealing *)

cdef extern from "trf/training/joint.h" nogil:
    """
    #define trf_joint_ascend(level, ...) TRF_SIMD_PICK(level, trf_joint_ascend)(__VA_ARGS__)
    """
    ctypedef struct trf_joint_step:
        float gain, share
        const float *scales
        const float *pulls
        const float *decays
        float *averages
        size_t features
        int32_t slice, slices, count, width
        const int32_t *sentences
        const double *importances
    trf_status trf_joint_ascend(trf_simd, const trf_field *, const trf_joint_step *, int)

cdef extern from "trf/potentials/sentence.h" nogil:
    """
    #define trf_topic_run(level, ...) TRF_SIMD_PICK(level, trf_topic_run)(__VA_ARGS__)
    #define trf_network_sum(level, ...) TRF_SIMD_PICK(level, trf_network_sum)(__VA_ARGS__)
    """
    enum:
        TRF_REPEAT_KINDS, TRF_MAX_TOPICS
    void trf_repetition_run(
        const int32_t *, const int64_t *, size_t, const int32_t *, int, const float *, double *)
    void trf_network_sum(
        trf_simd, const int32_t *, const int64_t *, size_t, const int32_t *, const float *, int,
        float *)
    void trf_topic_run(
        trf_simd, const int32_t *, const int64_t *, size_t, const float *, int, double *)
