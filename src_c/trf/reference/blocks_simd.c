/* Scores and draws of the reference model, for many positions.
 *
 * A position's look-ups form a chain of five cache misses. So blocks of positions go through a
 * pipeline, in which one block's sums hide the wait for another's rows. The positions are taken in
 * the order of their last words, since half of a position's rows depend on little else.
 */
#include "core/memory.h"
#include "trf/conditional.h"
#include "trf/reference/draws.h"
#include "trf/reference/rows.h"

enum { STAGES = 3, SORTED_AT_ONCE = 1 << 17, MAX_SUMMED = 4 };

/* A draw that falls to Kneser-Ney. With no row of words, it is uniform. */
typedef struct {
    int is_chosen;
    float left; /* How far into the row's shares it falls. */
    int64_t shares;
    const int32_t *first, *last; /* The row's bounds. */
} ngram_draw;

typedef struct {
    block *blocks; /* [STAGES] */
    softmaxes classes, words;
    segments whole_rows;
    /* For each position, its base and its whole rows of groups. */
    const float *class_rows[BLOCK][1 + TRF_MAX_PLACEMENTS];
    int class_row_counts[BLOCK];
    float class_odds[BLOCK], word_odds[BLOCK]; /* 1 over each softmax's probability. */
    trf_history *histories;                    /* [potentials][positions] */
    int32_t *places, *tallies;
    const trf_reference *q;
    text text;
    /* Where the results go, by place: scores and perhaps parts, or else drawn words. */
    float *scores;
    trf_parts *parts;
    int32_t *drawn;
    trf_rng rng;
    ngram_draw ngrams[BLOCK];
} work;

/* The next cache-aligned piece of one allocation. */
static void *take(uintptr_t *next, size_t bytes) {
    const uintptr_t start = (*next + 63) / 64 * 64;
    *next = start + bytes;
    return (void *)start;
}

static void take_segments(uintptr_t *next, segments *list, size_t count) {
    const size_t bytes = (count + TRF_LANES) * sizeof(int32_t);
    *list = (segments){take(next, bytes), take(next, bytes), take(next, bytes), 0, 0};
}

static void take_softmaxes(uintptr_t *next, softmaxes *each, size_t positions, size_t rows,
                           size_t size) {
    each->scores = take(next, (positions * trf_padded(size) + 2 * TRF_PAD) * sizeof(float));
    take_segments(next, &each->rows, rows * ((size + SEGMENT - 1) / SEGMENT));
}

/* Place the arrays for so many positions from `next` on, and give their end. */
static uintptr_t lay_out(work *w, const trf_field *field, size_t count, uintptr_t next) {
    const size_t positions = count < BLOCK ? count : BLOCK,
                 rows = positions * field->layout.placement_count;
    w->blocks = take(&next, STAGES * sizeof *w->blocks);
    take_softmaxes(&next, &w->classes, positions, rows, field->layout.classes);
    take_softmaxes(&next, &w->words, positions, rows, field->layout.largest_class);
    take_segments(&next, &w->whole_rows, rows);
    w->histories = take(&next, positions * field->potentials.count * sizeof *w->histories);
    w->places = take(&next, (count + 2 * BLOCK) * sizeof *w->places);
    w->tallies = take(&next, (count / 4 + 2) * sizeof *w->tallies);
    return next;
}

/* Room for `count` positions, to be freed as `*memory`. Most of it is never touched. */
static work *open_work(const trf_reference *q, size_t count, void **memory) {
    work sizing;
    count = count < SORTED_AT_ONCE ? count : SORTED_AT_ONCE;
    uintptr_t next =
        (uintptr_t)(*memory = malloc(64 + lay_out(&sizing, q->field, count, sizeof(work))));
    if (!next) return NULL;
    work *w = take(&next, sizeof *w);
    lay_out(w, q->field, count, next);
    w->q = q, w->scores = NULL, w->parts = NULL, w->drawn = NULL;
    for (int t = 0; t <= BLOCK; t++)
        w->classes.offsets[t] = t * trf_padded(q->field->layout.classes);
    for (int t = 0; t < BLOCK; t++) w->classes.sizes[t] = q->field->layout.classes;
    return w;
}

/* Take symbols[first + i · stride] for each i, by a counting sort on ranges of the word before. */
static void sort_places(work *w, const int32_t *symbols, int first, int stride, int count) {
    const uint64_t words = w->q->field->layout.words, few = count / 4 + 1,
                   ranges = few < words ? few : words;
    const uint64_t scale = (ranges << 32) / words;
    const int end = first + count * stride;
    int32_t *restrict tallies = w->tallies, *restrict places = w->places;
    memset(tallies, 0, (ranges + 1) * sizeof *tallies);
    for (int at = first; at < end; at += stride) tallies[1 + (symbols[at - !!at] * scale >> 32)]++;
    for (size_t range = 1; range < ranges; range++) tallies[range] += tallies[range - 1];
    for (int at = first; at < end; at += stride)
        places[tallies[symbols[at - !!at] * scale >> 32]++] = at;
    memset(places + count, 0, 2 * BLOCK * sizeof *places);
    w->text = (text){symbols, places, count};
}

TRF_INLINE const float *base_of(const trf_reference *q, const block *b, int t) {
    const trf_layout *layout = &q->field->layout;
    const size_t row = (b->classes[1][t] + 1) & -((q->base_count > 1) & (b->depths[t] > 0));
    return q->bases + row * (trf_padded(layout->classes) + trf_padded(layout->words));
}

TRF_INLINE const float *word_base_of(const work *w, const block *b, int t) {
    return base_of(w->q, b, t) + trf_padded(w->q->field->layout.classes) + w->words.firsts[t];
}

/* 1 over an item's probability, in the softmax of `scores` plus some rows. Measured from the item's
 * own score, the terms need no search for the largest: one that overflows makes the item negligible. */
TRF_INLINE float odds_against(int item, const float *scores, const float *const *rows,
                              const int count, int size) {
    float own = scores[item];
    for (int k = 0; k < count; k++) own += rows[k][item];
    trf_vec total = {0}, sum;
    int i = 0;
    for (; i + TRF_LANES < size; i += TRF_LANES) {
        sum = trf_load(scores + i);
        for (int k = 0; k < count; k++) sum += trf_load(rows[k] + i);
        total += trf_exp2(sum * TRF_LOG2_E - own * TRF_LOG2_E);
    }
    sum = trf_load(scores + i);
    for (int k = 0; k < count; k++) sum += trf_load_first(rows[k] + i, size - i);
    const trf_vec last = trf_exp2(sum * TRF_LOG2_E - own * TRF_LOG2_E);
    return trf_sum_lanes(total + trf_select(trf_lane_numbers() < size - i, last, trf_splat(0)));
}

/* Add the potentials' own terms. Each history is read for the classes, and kept for the words. */
static void add_potentials(work *w, const block *b, const int number) {
    const trf_field *field = w->q->field;
    const softmaxes *to = number == GROUPS ? &w->classes : &w->words;
    for (int k = 0; k < field->potentials.count; k++)
        for (int t = 0; t < b->count; t++) {
            trf_history *history = w->histories + k * b->count + t;
            if (number == GROUPS) {
                const int32_t *at = w->text.symbols + b->places[t];
                int depth = b->places[t] > 0;
                while (depth < b->places[t] && depth < field->layout.reach &&
                       at[-depth] != trf_end(&field->layout))
                    depth++;
                trf_history_move(history, field->potentials.each + k, &field->layout, at, depth)
                    ->read_own(history);
            }
            const int32_t first = number == GROUPS ? field->layout.words : to->firsts[t];
            trf_kind_of(history)->add_own(history, first, to->sizes[t],
                                          to->scores + to->offsets[t]);
        }
}

static void fetch_ngrams(const trf_reference *q, const block *b, const int number) {
    for (int k = 1; k < q->field->layout.placement_count; k++) {
        const trf_places *places = q->places + k;
        const int64_t shift = number == CONTEXTS ? places->backoffs : places->shares;
        for (int t = 0; places->is_ngram && t < b->count; t++)
            trf_fetch_item(q->kneser_ney + places->first[number] + shift,
                           b->nodes[number][k * BLOCK + t] - (int32_t)places->first[number]);
    }
}

/* Kneser-Ney's values for some nodes of one placement, or 0. */
TRF_INLINE trf_vec ngram_values(const trf_reference *q, const block *b, const int number, int k,
                                int t) {
    const trf_places *places = q->places + k;
    const int64_t shift = number == CONTEXTS ? places->backoffs : places->shares;
    const trf_ivec nodes = trf_load_ints(b->nodes[number] + k * BLOCK + t);
    return (trf_vec)trf_gather(q->kneser_ney + (places->first[number] + shift),
                               nodes - (int32_t)places->first[number]);
}

/* The bins of the positions from t on, and unless it is NULL, Kneser-Ney's probability of their
 * words. */
TRF_INLINE trf_ivec follow_ngrams(const trf_reference *q, const block *b, int t,
                                  trf_vec *probability) {
    const int has_unigrams = q->places[0].is_ngram && q->places[0].last[CONTEXTS];
    trf_ivec orders = (trf_ivec){0} + has_unigrams;
    trf_vec backoff = trf_splat(has_unigrams ? q->kneser_ney[q->places[0].backoffs] : 1);
    if (probability)
        *probability = (trf_vec)trf_gather(q->unigrams, trf_load_ints(b->words[0] + t));
    for (int k = 1; k < q->field->layout.placement_count; k++) {
        if (!q->places[k].is_ngram) continue;
        const trf_ivec is_found = trf_load_ints(b->nodes[CONTEXTS] + k * BLOCK + t) >= 0;
        backoff = trf_select(is_found, ngram_values(q, b, CONTEXTS, k, t), backoff);
        orders -= is_found;
        if (probability)
            *probability = trf_select(
                is_found, *probability * backoff + ngram_values(q, b, WORDS, k, t), *probability);
    }
    return TRF_BIN(orders, backoff);
}

/* From the longest context down, each keeps the draw with the chance 1 - γ. */
static ngram_draw choose_ngram(work *w, const block *b, int t) {
    const trf_reference *q = w->q;
    for (int k = q->field->layout.placement_count; k--;) {
        const trf_places *places = q->places + k;
        if (!places->is_ngram) continue;
        const int32_t context =
            k ? b->nodes[CONTEXTS][k * BLOCK + t] : (int32_t)places->last[CONTEXTS] - 1;
        if (context < 0) continue;
        const float left =
            (float)trf_rng_uniform(&w->rng) - q->kneser_ney[places->backoffs + context];
        if (left < 0) continue;
        const int32_t *groups = q->field->group_starts + context;
        const int32_t *first = q->field->word_starts + groups[0],
                      *last = q->field->word_starts + groups[1];
        trf_fetch(first), trf_fetch(last);
        return (ngram_draw){1, left, places->shares, first, last};
    }
    return (ngram_draw){.is_chosen = 1};
}

/* Draw each position's class, unless Kneser-Ney is chosen. Its row is then fetched meanwhile. */
static void draw_classes(work *w, block *b) {
    const trf_reference *q = w->q;
    int32_t bins[BLOCK];
    for (int t = 0; t < b->count; t += TRF_LANES)
        trf_store_ints(bins + t, follow_ngrams(q, b, t, NULL));
    for (int t = 0; t < b->count; t++)
        w->ngrams[t] =
            trf_rng_uniform(&w->rng) < q->mixing[bins[t]] ? choose_ngram(w, b, t) : (ngram_draw){0};
    for (int t = 0; t < b->count; t++) {
        const ngram_draw *ngram = w->ngrams + t;
        if (ngram->first)
            trf_fetch(q->kneser_ney + (ngram->shares + *ngram->first)),
                trf_fetch(q->field->words + *ngram->first);
        b->classes[0][t] = q->field->layout.classes - 1; /* The end's costs least. */
        if (ngram->is_chosen) continue;
        b->classes[0][t] = pick_from_softmax(w->classes.scores + w->classes.offsets[t],
                                             w->class_rows[t], w->class_row_counts[t],
                                             w->classes.sizes[t], (float)trf_rng_uniform(&w->rng));
    }
}

/* Each whole row's start becomes its group for the position's class. */
static void pick_from_whole_rows(const work *w, block *b) {
    for (int k = 0; k < w->q->field->layout.placement_count; k++)
        for (int t = 0; t < b->count; t += TRF_LANES) {
            int32_t *groups = b->nodes[GROUPS] + k * BLOCK + t;
            const trf_ivec starts = trf_load_ints(groups);
            trf_store_ints(groups, starts + (trf_load_ints(b->classes[0] + t) & (starts >= 0)));
        }
}

static trf_status list_classes(work *w, block *b) {
    return list_rows(w->q, b, GROUPS, &w->classes, &w->whole_rows);
}

/* Sum all but the whole rows, which are only listed, and find the groups of each position's class. */
static trf_status add_classes(work *w, block *b) {
    const trf_reference *q = w->q;
    if (w->drawn)
        fetch_ngrams(q, b, CONTEXTS);
    else
        pick_from_whole_rows(w, b);
    TRF_TRY(add_rows(q, b, GROUPS, !w->drawn, &w->classes, w->whole_rows));
    add_potentials(w, b, GROUPS);
    for (int t = 0; t < b->count; t++)
        w->class_rows[t][0] = base_of(q, b, t), w->class_row_counts[t] = 1;
    for (int i = 0; i < w->whole_rows.count; i++) {
        const unsigned t = (unsigned)w->whole_rows.cells[i] % BLOCK;
        w->class_rows[t][w->class_row_counts[t]++] = q->field->proposal + w->whole_rows.starts[i];
    }
    if (w->drawn) {
        draw_classes(w, b);
        pick_from_whole_rows(w, b);
        search_rows(q, b, &w->classes.rows);
    }
    for (int k = 0; k < q->field->layout.placement_count; k++)
        for (int t = 0, count = has_level(q, k, WORDS) ? b->count : 0; t < count; t++)
            trf_fetch_item(q->field->word_starts, b->nodes[GROUPS][k * BLOCK + t]);
    return TRF_OK;
}

static trf_status list_words(work *w, block *b) {
    softmaxes *words = &w->words;
    words->offsets[0] = 0;
    for (int t = 0; t < b->count; t++) {
        const int32_t *members = w->q->field->layout.class_starts + b->classes[0][t];
        words->firsts[t] = members[0], words->sizes[t] = members[1] - members[0];
        words->offsets[t + 1] = words->offsets[t] + trf_padded(words->sizes[t]);
    }
    return list_rows(w->q, b, WORDS, words, NULL);
}

/* The classes' softmaxes, between which the words' rows are fetched. */
static void normalize_classes(work *w, const block *b) {
    const level words = level_of(w->q, WORDS);
    const int share = w->words.rows.count / b->count + 1, size = w->q->field->layout.classes;
    for (int t = 0; t < b->count; t++) {
        fetch_segments(&words, WORDS, &w->words.rows, share);
        for (int line = 0; line < 3; line++) trf_fetch_item(word_base_of(w, b, t), 16 * line);
        if (w->drawn) continue;
        float *scores = w->classes.scores + w->classes.offsets[t], *odds = w->class_odds + t;
        const float *const *rows = w->class_rows[t];
        const int count = w->class_row_counts[t], class = b->classes[0][t];
        for (int k = MAX_SUMMED + 1; k < count; k++) trf_add_row(scores, rows[k], size);
        /* With their number known, the rows stay in registers. */
        if (count == 1)
            *odds = odds_against(class, scores, rows, 1, size);
        else if (count == 2)
            *odds = odds_against(class, scores, rows, 2, size);
        else if (count == 3)
            *odds = odds_against(class, scores, rows, 3, size);
        else if (count == 4)
            *odds = odds_against(class, scores, rows, 4, size);
        else
            *odds = odds_against(class, scores, rows, MAX_SUMMED + 1, size);
    }
}

static trf_status add_words(work *w, block *b) {
    TRF_TRY(add_rows(w->q, b, WORDS, 1, &w->words, w->classes.rows));
    add_potentials(w, b, WORDS);
    return TRF_OK;
}

static int32_t draw_word(work *w, const block *b, int t) {
    const trf_reference *q = w->q;
    const ngram_draw *ngram = w->ngrams + t;
    if (!ngram->is_chosen) {
        const float *base = word_base_of(w, b, t), uniform = (float)trf_rng_uniform(&w->rng);
        float *scores = w->words.scores + w->words.offsets[t];
        return w->words.firsts[t] + pick_from_softmax(scores, &base, 1, w->words.sizes[t], uniform);
    }
    if (!ngram->first || *ngram->first == *ngram->last)
        return (int32_t)trf_rng_below(&w->rng, q->field->layout.words);
    const float *shares = q->kneser_ney + (ngram->shares + *ngram->first);
    const int32_t *words = q->field->words + *ngram->first;
    return words[pick_from_row(shares, *ngram->last - *ngram->first, ngram->left)];
}

/* The words' softmaxes, and the mixture. Results go by place, counted from `first`. */
static void score_words(work *w, const block *b, int first) {
    const trf_reference *q = w->q;
    const softmaxes *words = &w->words;
    fetch_ngrams(q, b, CONTEXTS), fetch_ngrams(q, b, WORDS);
    for (int t = 0; t < b->count; t++) {
        const float *base = word_base_of(w, b, t), *scores = words->scores + words->offsets[t];
        w->word_odds[t] =
            odds_against(b->words[0][t] - words->firsts[t], scores, &base, 1, words->sizes[t]);
    }
    for (int t = 0; t < b->count; t += TRF_LANES) {
        trf_vec counted;
        const trf_ivec bins = follow_ngrams(q, b, t, &counted);
        const trf_vec softmax = 1 / (trf_load(w->class_odds + t) * trf_load(w->word_odds + t));
        const trf_vec weight = (trf_vec)trf_gather(q->mixing, bins);
        const trf_vec scores =
            trf_log(trf_max((1 - weight) * softmax + weight * counted, trf_splat(1e-37f)));
        for (int i = 0; i < TRF_LANES && t + i < b->count; i++) {
            w->scores[b->places[t + i] - first] = scores[i];
            if (w->parts)
                w->parts[b->places[t + i] - first] = (trf_parts){softmax[i], counted[i], bins[i]};
        }
    }
}

/* The block that is at this stage in this turn, or NULL. */
static block *at_stage(work *w, int turn, int stage) {
    return turn >= stage && (turn - stage) * BLOCK < w->text.count
               ? w->blocks + (turn - stage) % STAGES
               : NULL;
}

/* In each turn three blocks are at work. Their steps alternate, so that what one step has asked for
 * arrives during another block's. */
static trf_status run(work *w, const int32_t *symbols, int first, int stride, int count) {
    sort_places(w, symbols, first, stride, count);
    for (int turn = 0; (turn - STAGES + 1) * BLOCK < count; turn++) {
        block *contexts = at_stage(w, turn, 0), *classes = at_stage(w, turn, 1),
              *words = at_stage(w, turn, 2);
        if (contexts) read_symbols(&w->q->field->layout, &w->text, turn * BLOCK, contexts);
        if (contexts) ask_contexts(w->q, contexts);
        w->classes.rows.count = w->classes.rows.fetched = 0;
        if (classes) TRF_TRY(list_classes(w, classes));
        if (words) {
            TRF_TRY(add_words(w, words));
            if (!w->drawn) score_words(w, words, first);
            for (int t = 0; w->drawn && t < words->count; t++)
                w->drawn[words->places[t]] = draw_word(w, words, t);
        } else {
            const level groups = level_of(w->q, GROUPS);
            fetch_segments(&groups, GROUPS, &w->classes.rows, w->classes.rows.count);
        }
        if (classes) TRF_TRY(add_classes(w, classes));
        if (contexts) find_contexts(w->q, contexts);
        if (classes) TRF_TRY(list_words(w, classes));
        if (contexts) settle_contexts(w->q, contexts);
        if (classes) normalize_classes(w, classes);
    }
    return TRF_OK;
}

trf_status TRF_SIMD(trf_reference_score)(const trf_reference *q, const int32_t *at, int depth,
                                         size_t count, float *scores, trf_parts *parts) {
    void *memory;
    work *w = open_work(q, count, &memory);
    trf_status status = w ? TRF_OK : TRF_NO_MEMORY;
    for (size_t done = 0; done < count && status == TRF_OK;
         done += SORTED_AT_ONCE, depth = TRF_MAX_REACH) {
        w->scores = scores + done, w->parts = parts ? parts + done : NULL;
        status = run(w, at + done - depth, depth, 1,
                     count - done < SORTED_AT_ONCE ? count - done : SORTED_AT_ONCE);
    }
    free(memory);
    return status;
}

trf_status TRF_SIMD(trf_reference_draw)(const trf_reference *q, int32_t *windows, size_t count,
                                        uint64_t seed) {
    const int reach = q->field->layout.reach;
    void *memory;
    work *w = open_work(q, count, &memory);
    trf_status status = w ? TRF_OK : TRF_NO_MEMORY;
    if (w) w->rng = trf_rng_start(seed, 0);
    for (size_t i = 0; i < count; i++)
        windows[i * (reach + 1) + reach] = 0; /* It is read as a word. */
    for (size_t done = 0; done < count && status == TRF_OK; done += SORTED_AT_ONCE) {
        w->drawn = windows + done * (reach + 1);
        status = run(w, w->drawn, reach, reach + 1,
                     count - done < SORTED_AT_ONCE ? count - done : SORTED_AT_ONCE);
    }
    free(memory);
    return status;
}
