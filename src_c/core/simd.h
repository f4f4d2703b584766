/* One kernel body, several vector widths, chosen at run time.
 *
 * A file named *_simd.c is compiled once for each width. It defines TRF_SIMD(trf_x_run), a header
 * declares every width with TRF_SIMD_DECLARE, and a caller picks one with
 * TRF_SIMD_PICK(level, trf_x_run)(arguments). The level comes from the binding.
 */
#ifndef TRF_SIMD_H
#define TRF_SIMD_H

typedef enum { TRF_BASELINE, TRF_AVX2, TRF_AVX512 } trf_simd;

/* The widest level that this processor runs. */
trf_simd trf_simd_best(void);

#define TRF_JOIN_(name, width) name##_##width
#define TRF_JOIN(name, width) TRF_JOIN_(name, width)
#define TRF_SIMD(name) TRF_JOIN(name, TRF_WIDTH)

#if defined(__x86_64__)
#define TRF_SIMD_DECLARE(type, name, ...) \
    type name##_baseline(__VA_ARGS__);    \
    type name##_avx2(__VA_ARGS__);        \
    type name##_avx512(__VA_ARGS__)
#define TRF_SIMD_PICK(level, name) \
    ((level) == TRF_AVX512 ? name##_avx512 : (level) == TRF_AVX2 ? name##_avx2 : name##_baseline)
#else
#define TRF_SIMD_DECLARE(type, name, ...) type name##_baseline(__VA_ARGS__)
#define TRF_SIMD_PICK(level, name) ((void)(level), name##_baseline)
#endif

#endif
