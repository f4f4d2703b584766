/* Scoring from a compact table. A look-up reads three cache lines, so the work is to hide misses.
 *
 * A task takes 64 positions through one pattern, in two halves: `ask` hashes them, and `answer`
 * reads the cells. All positions go through one pattern before the next. For a long text, that
 * pattern's cells then fit a cache that the whole table does not. For a sentence, each pattern is
 * asked as soon as its gate is answered, so that the misses of several overlap.
 *
 * Every path adds the same weights in the same order.
 */
#include "trf/scoring/compact_hash.h"

enum { TASK = TRF_POSITIONS_PER_MASK, MAX_WAITING = 8 };

typedef struct {
    _Alignas(64) uint32_t cells[3][TASK]; /* The byte where each starts, and then four bytes from it. */
    uint32_t shifts[3][TASK];             /* The bit in that byte. */
    uint32_t codes[TASK];                 /* The hash's mask, or a listed pattern's index. */
    uint64_t open;                        /* The positions that have the history and the gate. */
} task;

typedef struct {
    int number, first; /* Of a pattern, and of a position. */
} cursor;

typedef struct {
    const trf_compact *table;
    const int32_t *symbols[2], *depths; /* The classes and the words. */
    int count, masks;                   /* The positions, and the masks that they take. */
    uint64_t *matches;
    float *scores;
} text;

TRF_INLINE uvec load(const void *from) {
    uvec v;
    memcpy(&v, from, sizeof v);
    return v;
}

TRF_INLINE void store(void *to, uvec v) { memcpy(to, &v, sizeof v); }

TRF_INLINE const uint8_t *cells_of(const trf_compact *table, const trf_pattern *pattern) {
    return table->cells + (size_t)pattern->first_line * TRF_LINE_BYTES;
}

/* Lines come far faster in order than as look-ups ask for them. It pays if most will be asked for. */
TRF_INLINE size_t lines_to_read_ahead(const trf_pattern *pattern, int count) {
    const size_t lines = trf_pattern_cells(pattern) * pattern->bits / 8 / TRF_LINE_BYTES;
    return lines <= (size_t)count ? lines : 0;
}

/* levels[codes] where `found`, and 0 elsewhere. */
TRF_INLINE trf_vec weights_of(const float *levels, int count, uvec codes, trf_ivec found) {
    codes &= (uvec)found;
#if TRF_LANES == 16
    trf_vec weights = {0};
    if (count > 128) weights = _mm512_i32gather_ps((__m512i)codes, levels, 4);
    /* A few levels are picked from registers, in a fraction of a gather's time. */
    for (int k = 0; k < count && count <= 128; k += 32) {
        const trf_vec low = trf_load_first(levels + k, count - k);
        const trf_vec high = count - k > 16 ? trf_load_first(levels + k + 16, count - k - 16) : low;
        const trf_vec picked = _mm512_permutex2var_ps(low, (__m512i)codes, high);
        weights = trf_select((trf_ivec)codes >= k, picked, weights);
    }
#else
    trf_vec weights;
    (void)count;
    for (int i = 0; i < TRF_LANES; i++) weights[i] = levels[codes[i]];
#endif
    return (trf_vec)((trf_ivec)weights & found);
}

TRF_INLINE void ask(const text *all, cursor at, task *restrict own) {
    const trf_pattern *restrict pattern = all->table->patterns + at.number;
    const trf_multipliers *by = all->table->multipliers[at.number];
    const int count = all->count - at.first < TASK ? all->count - at.first : TASK;
    uint64_t open = 0;
    for (int t = 0; t < count; t += TRF_LANES) {
        open |= (uint64_t)trf_bits_of((trf_ivec)load(all->depths + at.first + t) >= pattern->reach) << t;
        uvec x = {0}, y = {0};
        for (int slot = 0; slot < pattern->slots; slot++) {
            const int32_t *column = all->symbols[pattern->is_word[slot] != 0] - pattern->distance[slot];
            const uvec symbols = load(column + at.first + t) + (pattern->bits != 0);
            x += symbols * by[slot].x, y += symbols * by[slot].y;
        }
        store(own->codes + t, x);
        if (!pattern->bits) continue;
        const place found = place_in(pattern, x, y);
        store(own->codes + t, found.mask);
        for (int k = 0; k < 3; k++) {
            store(own->cells[k] + t, found.cells[k] * (uint32_t)pattern->bits >> 3);
            store(own->shifts[k] + t, found.cells[k] * (uint32_t)pattern->bits & 7);
        }
    }
    if (pattern->gate >= 0) open &= all->matches[pattern->gate * all->masks + at.first / TASK];
    own->open = open;
    if (!pattern->bits) return;
    const volatile uint8_t *cells = cells_of(all->table, pattern);
    const size_t lines = lines_to_read_ahead(pattern, all->count);
    for (size_t i = 0; !at.first && i < lines; i++) (void)cells[i * TRF_LINE_BYTES];
    for (; !lines && open; open &= open - 1)
        for (int k = 0; k < 3; k++) trf_fetch((const uint8_t *)cells + own->cells[k][__builtin_ctzll(open)]);
}

TRF_INLINE void answer(const text *all, cursor at, task *restrict own) {
    const trf_pattern *pattern = all->table->patterns + at.number;
    const int count = all->count - at.first < TASK ? all->count - at.first : TASK;
    const int bits = pattern->bits, level_count = pattern->level_count;
    const float *levels = all->table->levels + pattern->first_level;
    if (bits) {
        const uint8_t *cells = cells_of(all->table, pattern);
        for (uint64_t open = own->open; open; open &= open - 1)
            for (int k = 0, t = __builtin_ctzll(open); k < 3; k++)
                memcpy(own->cells[k] + t, cells + own->cells[k][t], 4);
    }
    const trf_ivec lane_bits = 1 << trf_lane_numbers();
    float *scores = all->scores + at.first;
    uint64_t matched = 0;
    for (int t = 0; t < count; t += TRF_LANES) {
        uvec codes = load(own->codes + t);
        if (bits) {
            for (int k = 0; k < 3; k++) codes ^= load(own->cells[k] + t) >> load(own->shifts[k] + t);
            codes &= (1u << bits) - 1;
        }
        const trf_ivec is_open = (lane_bits & (int32_t)(own->open >> t)) != 0;
        const trf_ivec found = is_open & ((trf_ivec)codes < level_count);
        matched |= (uint64_t)trf_bits_of(found) << t;
        trf_store(scores + t, trf_load(scores + t) + weights_of(levels, level_count, codes, found));
    }
    all->matches[at.number * all->masks + at.first / TASK] = matched;
}

TRF_INLINE cursor after(const text *all, cursor at) {
    return at.first + TASK < all->count ? (cursor){at.number, at.first + TASK} : (cursor){at.number + 1, 0};
}

/* A lone position has its patterns in the lanes. It reads their cells whatever the gates say, which
 * makes one wait for memory out of a chain of them. */
static float add_at(const text *all, float score) {
    const trf_compact *table = all->table;
    const int count = (int)table->pattern_count;
    _Alignas(64) uint32_t xs[TRF_MAX_PATTERNS], ys[TRF_MAX_PATTERNS], masks[TRF_MAX_PATTERNS];
    _Alignas(64) uint32_t offsets[3][TRF_MAX_PATTERNS];
    for (int n = 0; n < count; n += TRF_LANES) store(xs + n, (uvec){0}), store(ys + n, (uvec){0});
    for (int n = 0; n < count; n++) {
        const trf_pattern *pattern = table->patterns + n;
        uint32_t x = 0, y = 0;
        for (int slot = 0; slot < pattern->slots; slot++) {
            const uint32_t symbol =
                all->symbols[pattern->is_word[slot] != 0][-pattern->distance[slot]] + (pattern->bits != 0);
            x += symbol * table->multipliers[n][slot].x, y += symbol * table->multipliers[n][slot].y;
        }
        xs[n] = x, ys[n] = y;
    }
    for (int n = 0; n < count; n += TRF_LANES) {
        const place found =
            place_of(load(xs + n), load(ys + n), load(table->segments + n), load(table->segment_sizes + n));
        store(masks + n, found.mask);
        for (int k = 0; k < 3; k++) store(offsets[k] + n, found.cells[k]);
    }
    for (int n = 0; n < count; n++) {
        const trf_pattern *pattern = table->patterns + n;
        for (int k = 0; k < 3 && pattern->bits; k++)
            trf_fetch(cells_of(table, pattern) + ((offsets[k][n] *= pattern->bits) >> 3));
    }
    uint32_t found[1 + TRF_MAX_PATTERNS]; /* All ones or 0, for no gate and then for each pattern. */
    found[0] = ~0u;
    for (int n = 0; n < count; n++) {
        const trf_pattern *pattern = table->patterns + n;
        uint32_t code = pattern->bits ? masks[n] : xs[n], bytes;
        for (int k = 0; k < 3 && pattern->bits; k++) {
            memcpy(&bytes, cells_of(table, pattern) + (offsets[k][n] >> 3), 4);
            code = (code ^ bytes >> (offsets[k][n] & 7)) & ((1u << pattern->bits) - 1);
        }
        const uint32_t holds = (code < (uint32_t)pattern->level_count) & (*all->depths >= pattern->reach);
        found[1 + n] = found[1 + pattern->gate] & -holds;
        float weight; /* Masked by its bits, since a branch here could not be predicted. */
        memcpy(&bytes, table->levels + pattern->first_level + (code & found[1 + n]), 4);
        memcpy(&weight, &(uint32_t){bytes & found[1 + n]}, 4);
        score += weight;
    }
    return score;
}

void TRF_SIMD(trf_compact_add)(const trf_compact *table, const int32_t *words, const int32_t *classes,
                               const int32_t *depths, int count, uint64_t *matches, float *scores) {
    const text all = {table, {classes, words}, depths, count, (count + TASK - 1) / TASK, matches, scores};
    if (count == 1) {
        *scores = add_at(&all, *scores);
        return;
    }
    task waiting[MAX_WAITING];
    /* A long text has misses enough in one task, and fewer tasks stay in the nearest cache. */
    const unsigned most = all.masks > MAX_WAITING ? 2 : MAX_WAITING;
    cursor next = {0}, oldest = {0};
    for (unsigned asked = 0, answered = 0; oldest.number < (int)table->pattern_count;) {
        if (next.number < (int)table->pattern_count && asked - answered < most &&
            table->patterns[next.number].gate < oldest.number) {
            ask(&all, next, waiting + (asked++ & (most - 1)));
            next = after(&all, next);
        } else {
            answer(&all, oldest, waiting + (answered++ & (most - 1)));
            oldest = after(&all, oldest);
        }
    }
}
