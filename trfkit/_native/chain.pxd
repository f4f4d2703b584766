from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from trfkit._native.core cimport trf_simd, trf_status


cdef extern from "chain/train.h" nogil:
    enum: TRF_GROUP
    size_t trf_padded(size_t)

    ctypedef struct trf_sequence:
        size_t length
        float *scores
        float *transitions
        float weight
        double log_z
    ctypedef struct trf_chain:
        size_t labels, stride
        const float *transitions
        double *pairs
    trf_status trf_chain_open(trf_chain *, trf_simd, size_t, size_t)
    void trf_chain_close(trf_chain *)
    trf_status trf_chain_prepare(trf_chain *, const float *, const int32_t *, size_t)
    trf_status trf_chain_posteriors(trf_chain *, trf_sequence *, size_t, float **)
    void trf_chain_collect(trf_chain *)
    trf_status trf_chain_viterbi(trf_chain *, trf_sequence *, int32_t *)
    trf_status trf_chain_nbest(trf_chain *, trf_sequence *, size_t, int32_t *, size_t *)
    void trf_chain_normalize_steps(const trf_chain *, trf_sequence *)

    ctypedef struct trf_linear:
        size_t labels, stride, dense, first_edge, count
        const int32_t *offsets
        const int32_t *targets
        size_t columns
        const int32_t *part_offsets
        const int32_t *parts
    enum: TRF_MAX_PARTS
    ctypedef struct trf_table:
        float *sparse
        float *dense
        int keeps_zeros
    ctypedef struct trf_tokens:
        const int64_t *offsets
        const int32_t *attributes
        const float *values
    Py_ssize_t trf_linear_size(const trf_linear *)
    void trf_linear_fill_dense(const trf_linear *, trf_table *)
    ctypedef struct trf_plan:
        pass
    void trf_plan_free(trf_plan *)
    trf_status trf_linear_apply(
        trf_simd, const trf_linear *, trf_plan *, const trf_tokens *, const trf_table *,
        const float *bias, const float *shared, const trf_sequence *,
    )

    ctypedef struct trf_examples:
        trf_simd level
        trf_linear layout
        trf_tokens tokens
        size_t sequences
        const int64_t *starts
        const float *weights
        const int32_t *gold
        const float *candidates
        const float *margins
        const float *graph
        int local
    ctypedef enum trf_statistic:
        pass
    ctypedef struct trf_likelihood:
        pass
    trf_status trf_likelihood_open(trf_likelihood *, const trf_examples *, int, size_t)
    void trf_likelihood_close(trf_likelihood *)
    trf_status trf_likelihood_evaluate(
        trf_likelihood *, const double *, const int64_t *, size_t, trf_statistic, double *, double *
    )
    ctypedef struct trf_steps:
        size_t count
        const int64_t *bounds
        double gain, decay
        float *chances
        uint64_t seed
        int has_beam, threads
    trf_status trf_likelihood_descend(
        trf_likelihood *, double *, const int64_t *, const trf_steps *, double *
    )

    ctypedef enum trf_rule:
        pass
    ctypedef struct trf_online:
        trf_rule rule
        double rate, decay, c
        int variant, error_sensitive
        int64_t steps
        float *weights
        float *variances
        double *totals
    trf_status trf_online_epoch(
        trf_online *, const trf_examples *, const int64_t *, size_t, double *
    )


cdef extern from "chain/decode.h" nogil:
    ctypedef struct trf_chain_model:
        trf_linear layout
        trf_table weights
        const float *bias
        const float *transitions
        const float *columns
        const float *ends
        int local
    ctypedef struct trf_decoder:
        pass
    trf_status trf_decoder_open(trf_decoder *, trf_simd, const trf_chain_model *)
    void trf_decoder_close(trf_decoder *)
    trf_status trf_decoder_run(trf_decoder *, const trf_tokens *, const int64_t *, size_t, int32_t *)


cdef extern from "chain/pairs.h" nogil:
    ctypedef struct trf_pairs:
        int64_t *keys
        double *sums
        size_t count
    trf_status trf_pairs_count(
        trf_pairs *, const trf_tokens *, size_t, const int32_t *, const float *, const uint8_t *,
        size_t, size_t,
    )
