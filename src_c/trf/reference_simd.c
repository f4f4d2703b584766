/* A position's look-ups form a chain of five cache misses. So positions go through a pipeline: each
 * stage fetches what the next will read, while the later stages work on earlier positions.
 */
#include "trf/reference.h"

#include "trf/conditional.h"

enum { STAGES = 6, RING = 8 };

typedef struct {
    trf_step step;
    uint64_t keys[TRF_MAX_PLACEMENTS];
    int32_t *at, class;
    int depth, bin;
    float class_share;
    int orders, ngrams[TRF_MAX_SLOTS + 1]; /* The places in the path of the n-grams' contexts. */
} position;

static inline const trf_ngram_places *places_of(const trf_reference *q, const trf_path *path, int k) {
    return q->places + (path->placement[k] - q->field->layout.placements);
}

static inline const float *backoff_of(const trf_reference *q, const trf_path *path, int k) {
    return q->kneser_ney + (places_of(q, path, k)->backoffs + path->context[k]);
}

static inline const float *share_of(const trf_reference *q, const trf_path *path, int k, int32_t word) {
    return q->kneser_ney + (places_of(q, path, k)->shares + word);
}

static inline void find_contexts(const trf_reference *q, position *p) {
    trf_path *path = &p->step.path;
    int count = p->orders = 0;
    for (int k = 0; k < path->count; k++) {
        if ((path->context[count] = trf_index_find(&q->field->contexts, p->keys[k])) < 0) continue;
        path->placement[count] = path->placement[k];
        trf_fetch(q->field->group_starts + path->context[count]);
        if (q->kneser_ney && places_of(q, path, count)->is_ngram)
            trf_fetch(backoff_of(q, path, p->ngrams[p->orders++] = count));
        count++;
    }
    path->count = count;
}

static inline void fetch_classes(const trf_reference *q, position *p) {
    const trf_path *path = &p->step.path;
    trf_ask_classes(q->field, path);
    for (int k = 1; k < path->count && q->field->proposal; k++)
        trf_prefetch_row(q->field->proposal, q->field->group_starts + path->context[k]);
    const float backoff = p->orders ? *backoff_of(q, path, p->ngrams[p->orders - 1]) : 1;
    p->bin = TRF_BACKOFF_BINS * p->orders + (backoff > 0.15f) + (backoff > 0.45f) + (backoff > 0.75f);
}

static inline void score_classes(const trf_field *field, position *p) {
    for (int k = 0; k < field->potentials.count; k++)
        trf_history_move(p->step.histories + k, field->potentials.each + k, &field->layout, p->at,
                         p->depth)->read_own(p->step.histories + k);
    trf_score_classes(&p->step, field);
}

static inline void fetch_words(const trf_reference *q, const position *p) {
    const trf_field *field = q->field;
    const trf_path *path = &p->step.path;
    for (int k = 0; k < path->count; k++) {
        if (!trf_has_words(path, k)) continue;
        const int32_t *row = field->word_starts + path->group[k];
        trf_prefetch_row(field->weights + field->first_word, row);
        trf_prefetch_row(field->words, row);
        if (places_of(q, path, k)->is_ngram) trf_fetch(share_of(q, path, k, row[0]));
    }
}

static inline void score_words(const trf_field *field, position *p) {
    trf_add_words(field, &p->step.path, p->class, &p->step.words);
    trf_add_own(&p->step, field, field->layout.class_starts[p->class], p->step.words.size,
                p->step.words.scores);
}

static inline float share_at(trf_choice *choice, int item) {
    float total;
    trf_exponentiate(choice, 1, &total);
    return choice->shares[item] / total;
}

static inline double kneser_ney(const trf_reference *q, const position *p) {
    const trf_field *field = q->field;
    const trf_path *path = &p->step.path;
    double probability = 1.0 / field->layout.words;
    for (int n = 0; n < p->orders; n++) {
        const int k = p->ngrams[n];
        probability *= *backoff_of(q, path, k);
        if (path->group[k] < 0) continue;
        const int32_t *row = field->word_starts + path->group[k];
        const int32_t found = trf_search_words(field->words, row[0], row[1], *p->at);
        if (found >= 0) probability += *share_of(q, path, k, found);
    }
    return probability;
}

/* From the longest context down, each keeps the draw with the chance 1 - γ. */
static int32_t draw_from_kneser_ney(const trf_reference *q, const position *p, trf_rng *rng) {
    const trf_field *field = q->field;
    const trf_path *path = &p->step.path;
    for (int n = p->orders; n--;) {
        const int k = p->ngrams[n];
        const int32_t *groups = field->group_starts + path->context[k];
        int32_t word = field->word_starts[groups[0]], last = field->word_starts[groups[1]];
        double left = trf_rng_uniform(rng) - *backoff_of(q, path, k);
        if (left < 0 || word == last) continue;
        for (; word + TRF_LANES < last; word += TRF_LANES) {
            const float block = trf_sum_lanes(trf_load(share_of(q, path, k, word)));
            if (left < block) break;
            left -= block;
        }
        while (word < last - 1 && (left -= *share_of(q, path, k, word)) >= 0) word++;
        return field->words[word];
    }
    return (int32_t)trf_rng_below(rng, field->layout.words);
}

/* The positions share one room for their softmaxes, since no stage leaves anything there. */
static float *share_room(const trf_layout *layout, position *ring) {
    const size_t classes = trf_padded(layout->classes) + TRF_PAD;
    const size_t words = trf_padded(layout->largest_class) + TRF_PAD;
    float *room = malloc(2 * (classes + words) * sizeof *room);
    for (int i = 0; room && i < RING; i++) {
        ring[i].step.classes = (trf_choice){.scores = room, .shares = room + classes};
        ring[i].step.words = (trf_choice){.scores = room + 2 * classes, .shares = room + 2 * classes + words};
    }
    return room;
}

/* The position that is at this stage in turn `turn`, or NULL. */
static inline position *at_stage(position *ring, size_t turn, size_t stage, size_t count) {
    return turn >= stage && turn - stage < count ? ring + (turn - stage) % RING : NULL;
}

static inline void begin(const trf_field *field, position *p, const int32_t *at, int depth) {
    p->at = (int32_t *)at, p->depth = depth;
    trf_ask_contexts(field, at, 0, depth, &p->step.path, p->keys);
}

trf_status TRF_SIMD(trf_reference_score)(const trf_reference *q, const int32_t *at, int depth,
                                         size_t count, float *scores, trf_parts *parts) {
    const trf_field *field = q->field;
    const trf_layout *layout = &field->layout;
    position ring[RING], *p;
    float *room = share_room(layout, ring);
    if (!room) return TRF_NO_MEMORY;
    for (size_t turn = 0; turn < count + STAGES - 1; turn++) {
        if ((p = at_stage(ring, turn, 0, count))) {
            begin(field, p, at + turn, depth);
            depth = at[turn] == trf_end(layout) ? 1 : depth + (depth < TRF_MAX_REACH);
        }
        if ((p = at_stage(ring, turn, 1, count))) find_contexts(q, p);
        if ((p = at_stage(ring, turn, 2, count))) fetch_classes(q, p);
        if ((p = at_stage(ring, turn, 3, count))) {
            trf_find_groups(field, p->class = layout->class_of[*p->at], &p->step.path);
            score_classes(field, p);
            p->class_share = share_at(&p->step.classes, p->class);
        }
        if ((p = at_stage(ring, turn, 4, count))) fetch_words(q, p);
        if (!(p = at_stage(ring, turn, 5, count))) continue;
        const int32_t *members = layout->class_starts + p->class;
        double softmax = p->class_share;
        if (members[1] - members[0] > 1) {
            score_words(field, p);
            softmax *= share_at(&p->step.words, *p->at - members[0]);
        }
        const double counted = kneser_ney(q, p), weight = q->mixing[p->bin];
        *scores++ = (float)log((1 - weight) * softmax + weight * counted);
        if (parts) *parts++ = (trf_parts){(float)softmax, (float)counted, (float)p->bin};
    }
    free(room);
    return TRF_OK;
}

trf_status TRF_SIMD(trf_reference_draw)(const trf_reference *q, int32_t *windows, size_t count,
                                        uint64_t seed) {
    const trf_field *field = q->field;
    const trf_layout *layout = &field->layout;
    trf_rng rng = trf_rng_start(seed, 0);
    position ring[RING], *p;
    float *room = share_room(layout, ring);
    if (!room) return TRF_NO_MEMORY;
    for (size_t turn = 0; turn < count + STAGES - 1; turn++) {
        if ((p = at_stage(ring, turn, 0, count))) {
            const int32_t *at = trf_window_end(layout, windows, turn);
            begin(field, p, at, trf_depth(layout, at));
        }
        if ((p = at_stage(ring, turn, 1, count))) find_contexts(q, p);
        if ((p = at_stage(ring, turn, 2, count))) fetch_classes(q, p);
        if ((p = at_stage(ring, turn, 3, count))) {
            if (trf_rng_uniform(&rng) < q->mixing[p->bin]) {
                *p->at = draw_from_kneser_ney(q, p, &rng), p->class = -1;
            } else {
                score_classes(field, p);
                trf_softmax(&p->step.classes, 1);
                trf_find_groups(field, p->class = trf_draw(&p->step.classes, &rng), &p->step.path);
            }
        }
        if ((p = at_stage(ring, turn, 4, count)) && p->class >= 0) fetch_words(q, p);
        if (!(p = at_stage(ring, turn, 5, count)) || p->class < 0) continue;
        score_words(field, p);
        trf_softmax(&p->step.words, 1);
        *p->at = layout->class_starts[p->class] + trf_draw(&p->step.words, &rng);
    }
    free(room);
    return TRF_OK;
}

/* Turn the scores of the whole vocabulary into `weight` times the softmax's probabilities. */
static void fill_softmax(const trf_field *field, position *p, float weight, float *row) {
    const trf_layout *layout = &field->layout;
    trf_choice *words = &p->step.words;
    score_classes(field, p);
    trf_softmax(&p->step.classes, 1);
    trf_score_vocabulary(&p->step, field);
    for (int32_t c = 0; c < layout->classes; c++) {
        const int32_t first = layout->class_starts[c];
        float total;
        words->size = layout->class_starts[c + 1] - first;
        for (int i = 0; i < words->size; i += TRF_LANES)
            trf_store(words->scores + i, trf_load(p->step.vocabulary + first + i));
        trf_exponentiate(words, 1, &total);
        const float scale = weight * p->step.classes.shares[c] / total;
        for (int i = 0; i < words->size; i += TRF_LANES)
            trf_store_first(row + first + i, scale * trf_load(words->shares + i), words->size - i);
    }
}

/* Add Kneser-Ney's u, from the longest context down. Gives what is left for all words alike. */
static float add_ngrams(const trf_reference *q, const position *p, float weight, float *row) {
    const trf_field *field = q->field;
    const trf_path *path = &p->step.path;
    for (int n = p->orders; n--;) {
        const int k = p->ngrams[n];
        const int32_t *groups = field->group_starts + path->context[k];
        const int32_t first = field->word_starts[groups[0]], size = field->word_starts[groups[1]] - first;
        const float *shares = share_of(q, path, k, first);
        if (size == field->layout.words)
            for (int32_t i = 0; i < size; i++) row[i] += weight * shares[i];
        else
            for (int32_t i = 0; i < size; i++) row[field->words[first + i]] += weight * shares[i];
        weight *= *backoff_of(q, path, k);
    }
    return weight / field->layout.words;
}

/* ln x for x > 0: with x = 2^n m and m near 1, ln m = 2 artanh((m - 1) / (m + 1)). */
static inline trf_vec logarithm(trf_vec x) {
    const trf_ivec n = ((trf_ivec)x - 0x3F3504F3) >> 23; /* The bits of √½. */
    const trf_vec m = (trf_vec)((trf_ivec)x - n * (1 << 23)), s = (m - 1) / (m + 1), z = s * s;
    return __builtin_convertvector(n, trf_vec) * 0.69314718f +
           2 * s * (1 + z * (1.0f / 3 + z * (0.2f + z * (1.0f / 7))));
}

trf_status TRF_SIMD(trf_reference_next)(const trf_reference *q, const int32_t *windows, size_t count,
                                        float *rows) {
    const trf_layout *layout = &q->field->layout;
    position p;
    TRF_TRY(trf_step_open(&p.step, layout));
    for (size_t i = 0; i < count; i++, rows += layout->words) {
        const int32_t *at = trf_window_end(layout, windows, i);
        begin(q->field, &p, at, trf_depth(layout, at));
        find_contexts(q, &p);
        fetch_classes(q, &p);
        const float weight = q->kneser_ney ? q->mixing[p.bin] : 0;
        fill_softmax(q->field, &p, 1 - weight, rows);
        const float rest = fmaxf(add_ngrams(q, &p, weight, rows), 1e-37f);
        for (int32_t w = 0, left = layout->words; left > 0; w += TRF_LANES, left -= TRF_LANES)
            trf_store_first(rows + w, logarithm(trf_load_first(rows + w, left) + rest), left);
    }
    trf_step_close(&p.step);
    return TRF_OK;
}
