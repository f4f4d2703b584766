/* Adding n to a count N raises x ln x by  n ln(N + n) + N ln(1 + n / N).
 * The plain difference of the two products would lose every digit in single precision. */
#include "cluster/exchange.h"
#include "core/vec.h"

TRF_INLINE trf_ivec load_counts(const int32_t *from) {
    trf_ivec v;
    memcpy(&v, from, sizeof v);
    return v;
}

/* 2 atanh(s) = ln((1 + s) / (1 - s)), for |s| < 0.18. */
TRF_INLINE trf_vec log_ratio(trf_vec s) {
    trf_vec square = s * s;
    return s * (((square * (2.0f / 7) + 2.0f / 5) * square + 2.0f / 3) * square + 2.0f);
}

/* ln(x / y) for x, y >= 1, whose difference is `excess`; as precise when they are close. */
TRF_INLINE trf_vec log_quotient(trf_vec x, trf_vec y, trf_vec excess) {
    trf_ivec octaves = ((trf_ivec)x - (trf_ivec)y + (1 << 22)) >> 23;
    trf_vec scaled = (trf_vec)((trf_ivec)y + octaves * (1 << 23));
    trf_vec s = trf_select(octaves == 0, excess, x - scaled) / (x + scaled);
    return __builtin_convertvector(octaves, trf_vec) * 0.69314718f + log_ratio(s);
}

TRF_INLINE trf_vec rise(trf_ivec counts, trf_vec added) {
    trf_vec one = trf_splat(1), before = __builtin_convertvector(counts, trf_vec);
    trf_vec after = trf_max(before + added, one);
    return added * log_quotient(after, one, after - one) +
           before * log_quotient(after, trf_max(before, one), added);
}

void TRF_SIMD(trf_cluster_gains)(const trf_cluster *self, int32_t word,
                                 const trf_cluster_profile *profile, float *gains) {
    const int32_t home = self->class_of[word], repeats = self->repeats[word];
    trf_ivec lanes;
    for (int lane = 0; lane < TRF_LANES; lane++) lanes[lane] = lane;

    for (size_t a = 0; a < self->classes; a += TRF_LANES) {
        trf_ivec at_home = lanes + (int32_t)a == home;
        trf_ivec totals = load_counts(self->totals + a) - (at_home & self->counts[word]);
        trf_store(gains + a, -2.0f * rise(totals, trf_splat((float)self->counts[word])));
    }
    for (int side = 0; side < TRF_SIDES; side++) {
        for (size_t i = 0; i < profile->sizes[side]; i++) {
            int32_t b = profile->present[side][i], count = profile->counts[side][b];
            const int32_t *pairs = self->pairs[side] + (size_t)b * self->stride;
            for (size_t a = 0; a < self->classes; a += TRF_LANES) {
                /* The counts still hold the word, so its own pairs are taken out here. */
                trf_ivec at_home = lanes + (int32_t)a == home;
                trf_ivec others = load_counts(pairs + a) - (at_home & count);
                if (b == home)
                    others -= load_counts(profile->counts[!side] + a) + (at_home & repeats);
                trf_store(gains + a, trf_load(gains + a) + rise(others, trf_splat((float)count)));
            }
        }
    }
}
