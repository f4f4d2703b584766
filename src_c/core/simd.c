#include "core/simd.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <stdatomic.h>

static int has(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* __builtin_cpu_supports needs a run-time library that not every toolchain sets up. */
static trf_simd ask_processor(void) {
    enum { YMM_STATE = 0x06, ZMM_STATE = 0xE6 }; /* The registers that the system saves. */
    unsigned eax, ebx, ecx, edx, saved;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !has(ecx, bit_OSXSAVE | bit_FMA | bit_POPCNT))
        return TRF_BASELINE;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
    if (!has(saved, YMM_STATE) || !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) ||
        !has(ebx, bit_AVX2 | bit_BMI | bit_BMI2))
        return TRF_BASELINE;
    const unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
    return has(saved, ZMM_STATE) && has(ebx, avx512) ? TRF_AVX512 : TRF_AVX2;
}

trf_simd trf_simd_best(void) {
    static atomic_int known = -1; /* In a virtual machine, each cpuid takes microseconds. */
    if (known < 0) known = (int)ask_processor();
    return (trf_simd)known;
}
#else
trf_simd trf_simd_best(void) { return TRF_BASELINE; }
#endif
