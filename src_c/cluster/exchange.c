#include "cluster/exchange.h"

#include <math.h>
#include <stdatomic.h>

#include "core/memory.h"
#include "core/rng.h"
#include "core/team.h"

/* Gumbel noise all but never lifts a class from further below the best, in temperatures. */
enum { NOISE_REACH = 10 };

static double x_log_x(double x) { return x > 0 ? x * log(x) : 0; }

static double rise(double count, double added) { return x_log_x(count + added) - x_log_x(count); }

/* One block, to be freed through counts[0]. */
static trf_status profile_create(trf_cluster_profile *profile, size_t stride) {
    int32_t *block = trf_memory_zeros(4 * stride + 2, sizeof *block);
    if (!block) return TRF_NO_MEMORY;
    *profile = (trf_cluster_profile){.counts = {block, block + stride},
                                     .present = {block + 2 * stride, block + 3 * stride + 1}};
    return TRF_OK;
}

static void profile_word(const trf_cluster *self, int32_t word, trf_cluster_profile *profile) {
    for (int side = 0; side < TRF_SIDES; side++) {
        const trf_cluster_neighbours *neighbours = &self->neighbours[side];
        int32_t *counts = profile->counts[side], *present = profile->present[side];
        for (size_t i = 0; i < profile->sizes[side]; i++) counts[present[i]] = 0;
        size_t size = 0;
        for (int64_t i = neighbours->offsets[word]; i < neighbours->offsets[word + 1]; i++) {
            int32_t b = present[size] = self->class_of[neighbours->words[i]];
            size += !counts[b];
            counts[b] += neighbours->counts[i];
        }
        profile->sizes[side] = size;
    }
}

/* Add the word's counts to class a (sign 1) or take them out (sign -1). */
static void transfer(trf_cluster *self, int32_t word, const trf_cluster_profile *profile, size_t a,
                     int sign) {
    self->totals[a] += sign * self->counts[word];
    for (int side = 0; side < TRF_SIDES; side++) {
        self->pairs[side][a * self->stride + a] += sign * self->repeats[word];
        for (size_t i = 0; i < profile->sizes[side]; i++) {
            size_t b = (size_t)profile->present[side][i];
            self->pairs[side][b * self->stride + a] += sign * profile->counts[side][b];
            self->pairs[!side][a * self->stride + b] += sign * profile->counts[side][b];
        }
    }
}

/* What the likelihood gains when the word, which is in no class, joins class a. */
static double exact_gain(const trf_cluster *self, int32_t word, const trf_cluster_profile *profile,
                         size_t a) {
    double gain = -2 * rise(self->totals[a], self->counts[word]), within = self->repeats[word];
    for (int side = 0; side < TRF_SIDES; side++) {
        within += profile->counts[side][a];
        for (size_t i = 0; i < profile->sizes[side]; i++) {
            size_t b = (size_t)profile->present[side][i];
            if (b != a)
                gain += rise(self->pairs[!side][a * self->stride + b], profile->counts[side][b]);
        }
    }
    return gain + rise(self->pairs[0][a * self->stride + a], within);
}

/* Put right what trf_cluster_gains overlooks. */
static void merge_pairs_within(const trf_cluster *self, int32_t word,
                               const trf_cluster_profile *profile, float *gains) {
    int32_t repeats = self->repeats[word];
    size_t count = repeats ? self->classes : profile->sizes[TRF_AFTER];
    for (size_t i = 0; i < count; i++) {
        size_t a = repeats ? i : (size_t)profile->present[TRF_AFTER][i];
        double after = profile->counts[TRF_AFTER][a], before = profile->counts[TRF_BEFORE][a];
        if (a == self->classes || (!before && !repeats)) continue;
        double others = self->pairs[0][a * self->stride + a];
        if (a == (size_t)self->class_of[word]) others -= after + before + repeats;
        gains[a] += (float)(rise(others + after, before + repeats) - rise(others, before));
    }
}

static double gumbel(uint64_t seed, int32_t word, size_t a) {
    trf_rng rng = trf_rng_start(seed, (uint64_t)word << 32 | a);
    return -log(-log(trf_rng_uniform(&rng) + 0x1p-60));
}

/* The class whose gain is highest once noise is added. */
static size_t draw_class(const float *gains, size_t classes, double temperature, uint64_t seed,
                         int32_t word) {
    size_t top = 0;
    for (size_t a = 1; a < classes; a++)
        if (gains[a] > gains[top]) top = a;
    double floor = gains[top] - NOISE_REACH * temperature, best = -INFINITY;
    for (size_t a = 0; a < classes; a++) {
        if (gains[a] <= floor) continue;
        double noisy = gains[a] + temperature * gumbel(seed, word, a);
        if (noisy > best) best = noisy, top = a;
    }
    return top;
}

typedef struct {
    const trf_cluster *self;
    trf_simd level;
    const int32_t *words;
    size_t count;
    double temperature;
    uint64_t seed;
    int32_t *targets;
    float *allowances;
    atomic_size_t next;
} proposals;

static void propose(proposals *p, size_t i, trf_cluster_profile *profile, float *gains) {
    const trf_cluster *self = p->self;
    const int32_t word = p->words[i];
    profile_word(self, word, profile);
    TRF_SIMD_PICK(p->level, trf_cluster_gains)(self, word, profile, gains);
    merge_pairs_within(self, word, profile, gains);
    /* A word's gains spread about as the square root of its count does. */
    double heat = p->temperature * sqrt(self->counts[word]);
    size_t target = draw_class(gains, self->classes, heat, p->seed, word);
    double luck = gumbel(p->seed, word, target) - gumbel(p->seed, word, (size_t)self->class_of[word]);
    p->targets[i] = (int32_t)target;
    p->allowances[i] = (float)(heat * luck);
}

/* Words differ widely in cost, so each thread takes a few more when it is free. */
static void propose_share(void *shared, trf_team *team, int member, int members) {
    enum { AT_ONCE = 4 };
    proposals *p = shared;
    trf_cluster_profile profile;
    (void)team, (void)member, (void)members;
    if (profile_create(&profile, p->self->stride) != TRF_OK) return;
    float *gains = trf_memory_zeros(p->self->stride, sizeof *gains);
    for (size_t first; gains && (first = atomic_fetch_add(&p->next, AT_ONCE)) < p->count;)
        for (size_t i = first; i < first + AT_ONCE && i < p->count; i++) propose(p, i, &profile, gains);
    free(profile.counts[0]);
    free(gains);
}

trf_status trf_cluster_propose(const trf_cluster *self, trf_simd level, const int32_t *words,
                               size_t count, double temperature, uint64_t seed, int32_t *targets,
                               float *allowances, int threads) {
    proposals p = {self, level, words, count, temperature, seed, targets, allowances, 0};
    TRF_TRY(trf_team_run(threads, propose_share, &p));
    return p.next >= count ? TRF_OK : TRF_NO_MEMORY;
}

trf_status trf_cluster_move(trf_cluster *self, const int32_t *words, size_t count,
                            const int32_t *targets, const float *allowances, size_t *moved) {
    const double rounding = 1e-6; /* Without it, words would move back and forth between ties. */
    trf_cluster_profile profile;
    TRF_TRY(profile_create(&profile, self->stride));
    *moved = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t word = words[i];
        size_t home = (size_t)self->class_of[word], target = (size_t)targets[i];
        if (target == home || self->totals[home] == self->counts[word]) continue;
        profile_word(self, word, &profile);
        transfer(self, word, &profile, home, -1);
        double loss =
            exact_gain(self, word, &profile, home) - exact_gain(self, word, &profile, target);
        if (loss + rounding >= allowances[i]) target = home;
        transfer(self, word, &profile, target, 1);
        self->class_of[word] = (int32_t)target;
        *moved += target != home;
    }
    free(profile.counts[0]);
    return TRF_OK;
}
