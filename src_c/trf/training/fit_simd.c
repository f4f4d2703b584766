/* AdaGrad on -ln q(c | h) - ln q(w | h, c), a batch of positions at a time.
 *
 * Threads first share out the positions, and find their residuals under the same weights. Then they
 * share out the rows of weights, and each row takes its steps in the order of the batch. So the
 * result depends neither on timing nor on the number of threads.
 *
 * A row's weights all move whenever its owner occurs, so each such step carries the penalty
 * divided by the owner's count: over a pass that adds up to the penalty once.
 */
#include <stdatomic.h>

#include "trf/conditional.h"
#include "trf/training/local.h"

enum {
    BATCH = 128,
    WARM_UP = 1024, /* Steps are long at first, so a batch gains a position after each so many. */
    WORD_ROOM = 1 << 16, /* A batch ends early once its words have so many rivals. */
    MIN_SHARE = 2,     /* Positions for a thread. */
};

typedef struct {
    const trf_field *field;
    trf_fitting *fitting;
    const int32_t *stream;
    size_t count, class_room;
    trf_path *paths;          /* [BATCH] */
    trf_history *histories;   /* [potentials][BATCH] */
    trf_residuals *residuals; /* [BATCH] */
    float *class_residuals, *word_residuals, losses[BATCH];
    atomic_int lacks_memory;
} pass;

/* What each thread works out for itself. */
typedef struct {
    int size, member, members;
    size_t places[BATCH], word_places[BATCH];
    trf_step step;
} batch;

static inline int class_size(const trf_layout *layout, int32_t class) {
    return layout->class_starts[class + 1] - layout->class_starts[class];
}

/* Neighbours share contexts and would step together, so a batch takes places far apart. `turn`
 * counts through those places, and the one after the batch is returned. */
static size_t choose_batch(const pass *p, batch *b, size_t turn) {
    const trf_layout *layout = &p->field->layout;
    const size_t apart = (p->count + BATCH - 1) / BATCH;
    const size_t warm = 1 + (p->fitting->done + turn) / WARM_UP, most = warm < BATCH ? warm : BATCH;
    size_t used = 0;
    for (b->size = 0; (size_t)b->size < most && turn < apart * BATCH && used < WORD_ROOM; turn++) {
        const size_t place = 1 + turn % BATCH * apart + turn / BATCH;
        if (place > p->count) continue;
        b->places[b->size] = place;
        b->word_places[b->size++] = used;
        used += trf_padded(class_size(layout, layout->class_of[p->stream[place]]));
    }
    return turn;
}

/* Put the loss's gradient with respect to the scores into `residuals`, and give the loss. */
static float find_residuals(trf_choice choice, int right, float *residuals) {
    choice.shares = residuals;
    trf_softmax(&choice, 1);
    residuals[right] -= 1;
    return choice.log_sum - choice.scores[right];
}

static void find_paths(const pass *p, const batch *b, int first, int last) {
    const int reach = p->field->layout.reach;
    int32_t windows[TRF_PATHS][TRF_MAX_REACH + 1];
    for (int i = 0; i < TRF_PATHS && first + i < last; i++)
        for (size_t place = b->places[first + i], d = 0; d <= (size_t)reach && d <= place; d++)
            windows[i][reach - d] = p->stream[place - d];
    trf_find_paths(p->field, &windows[0][reach], TRF_MAX_REACH + 1, last - first, p->paths + first);
}

static void judge(pass *p, batch *b, int i) {
    const trf_field *field = p->field;
    const trf_layout *layout = &field->layout;
    const int32_t *at = p->stream + b->places[i], class = layout->class_of[*at];
    trf_path *path = p->paths + i;
    trf_choice *classes = &b->step.classes, *words = &b->step.words;
    trf_residuals *own = p->residuals + i;
    *own = (trf_residuals){p->class_residuals + i * p->class_room,
                           p->word_residuals + b->word_places[i], layout->class_starts[class],
                           class_size(layout, class) > 1 ? class_size(layout, class) : 0};
    trf_ask_words(field, path);
    trf_choice_clear(classes, layout->classes);
    trf_add_groups(field, path, field->proposal, classes->scores);
    if (own->count) trf_weigh_words(field, path, class, words);

    trf_rng rng = trf_rng_start(p->fitting->seed, b->places[i]);
    for (int k = 0; k < field->potentials.count; k++) {
        trf_history *h = p->histories + k * BATCH + i;
        const trf_potential_kind *kind =
            trf_history_move(h, field->potentials.each + k, layout, at, trf_depth(layout, at));
        kind->read_to_fit(h, p->fitting->descents + k, &rng);
        kind->add_own(h, layout->words, layout->classes, classes->scores);
        kind->add_own(h, own->first, own->count, words->scores);
    }
    float loss = find_residuals(*classes, class, own->classes);
    if (own->count) loss += find_residuals(*words, *at - own->first, own->words);
    p->losses[i] = loss;
    for (int k = 0; k < field->potentials.count; k++)
        trf_kind_of(p->histories + k * BATCH + i)->pass_back(p->histories + k * BATCH + i, own);
}

/* A row that takes a step. Unless it is whole, one of the lists says which residual is whose. */
typedef struct {
    float *weights, *squares;
    const float *residuals, *decay;
    const uint16_t *classes;
    const int32_t *words;
    int size, first_word;
} row;

TRF_INLINE void descend_lanes(float *weights, float *squares, const float *residuals, int lanes,
                              float rate, float decay) {
    const trf_vec weight = trf_load_first(weights, lanes);
    const trf_vec slope = trf_load_first(residuals, lanes) + decay * weight;
    const trf_vec square = trf_load_first(squares, lanes) + slope * slope;
    trf_store_first(squares, square, lanes);
    trf_store_first(weights, weight - rate * slope * trf_rough_rsqrt(square), lanes);
}

static void descend(row r, float rate, float *restrict gathered) {
    const float *residuals = r.classes || r.words ? gathered : r.residuals, decay = *r.decay;
    if (r.classes)
        for (int i = 0; i < r.size; i++) gathered[i] = r.residuals[r.classes[i]];
    else if (r.words)
        for (int i = 0; i < r.size; i++) gathered[i] = r.residuals[r.words[i] - r.first_word];
    int i = 0;
    for (; i + TRF_LANES <= r.size; i += TRF_LANES)
        descend_lanes(r.weights + i, r.squares + i, residuals + i, TRF_LANES, rate, decay);
    if (i < r.size)
        descend_lanes(r.weights + i, r.squares + i, residuals + i, r.size - i, rate, decay);
}

static inline int owns(const batch *b, size_t owner) {
    return trf_hash_slot(owner * TRF_GOLDEN, b->members) == (size_t)b->member;
}

/* The empty context has the first row, and is at every position. */
static inline int has_common_row(const trf_field *field) {
    return !field->layout.placements[0].slots && field->group_starts[1] == field->layout.classes;
}

/* This thread's rows at one position. Their sums are fetched while the last position's are used. */
static int list_rows(const pass *p, const batch *b, int i, row *rows) {
    const trf_field *field = p->field;
    const trf_path *path = p->paths + i;
    const trf_residuals *own = p->residuals + i;
    float *squares = p->fitting->squares;
    int count = 0;
    for (int k = 0; k < path->count; k++) {
        const int32_t context = path->context[k];
        if (owns(b, context) && (context || !has_common_row(field))) {
            const int32_t *span = field->group_starts + context, size = span[1] - span[0];
            trf_prefetch_row(squares + field->first_group, span);
            trf_fetch(p->fitting->decays + context);
            rows[count++] = (row){field->proposal + *span, squares + field->first_group + *span,
                                  own->classes, p->fitting->decays + context,
                                  size < field->layout.classes ? field->group_classes + *span : NULL,
                                  NULL, size, 0};
        }
        if (own->count && trf_has_words(path, k) && owns(b, path->group[k])) {
            const int32_t *span = field->word_starts + path->group[k], size = span[1] - span[0];
            const size_t first = field->first_word + *span;
            const float *decay = p->fitting->decays + field->first_group + path->group[k];
            trf_prefetch_row(squares + field->first_word, span);
            trf_fetch(decay);
            rows[count++] = (row){field->weights + first, squares + first, own->words, decay, NULL,
                                  size < own->count ? field->words + *span : NULL, size, own->first};
        }
    }
    return count;
}

/* The first row takes one step for the whole batch, and threads share its columns. */
static void descend_common_row(const pass *p, const batch *b) {
    const int size = p->field->layout.classes;
    float *weights = p->field->proposal, *squares = p->fitting->squares + p->field->first_group;
    const size_t lines = trf_padded(size) / TRF_PAD;
    const int last = TRF_PAD * trf_team_share(lines, b->member + 1, b->members);
    for (int c = TRF_PAD * trf_team_share(lines, b->member, b->members); c < last && c < size;
         c += TRF_LANES) {
        const trf_vec weight = trf_load_first(weights + c, size - c);
        trf_vec slope = b->size * p->fitting->decays[0] * weight;
        trf_vec square = trf_load_first(squares + c, size - c);
        for (int i = 0; i < b->size; i++) {
            const trf_vec residual = trf_load(p->residuals[i].classes + c);
            slope += residual, square += residual * residual;
        }
        trf_store_first(squares + c, square, size - c);
        trf_store_first(weights + c, weight - p->fitting->rate * slope * trf_rough_rsqrt(square),
                        size - c);
    }
}

static void descend_rows(const pass *p, const batch *b) {
    row rows[2][2 * TRF_MAX_PLACEMENTS];
    for (int i = 0, waiting = 0; i <= b->size; i++) {
        const int listed = i < b->size ? list_rows(p, b, i, rows[i % 2]) : 0;
        /* A field that is being fitted has a proposal, and so no other use for `vocabulary`. */
        for (int k = 0; k < waiting; k++)
            descend(rows[!(i % 2)][k], p->fitting->rate, b->step.vocabulary);
        waiting = listed;
    }
    if (has_common_row(p->field)) descend_common_row(p, b);
}

static void fit_share(void *shared, trf_team *team, int member, int members) {
    pass *p = shared;
    batch b = {.member = member, .members = members};
    if (trf_step_open(&b.step, &p->field->layout) != TRF_OK) p->lacks_memory = 1;
    trf_team_meet(team);
    for (size_t turn = 0; !p->lacks_memory && (turn = choose_batch(p, &b, turn), b.size);) {
        const int first = trf_team_share(b.size, member, members);
        const int last = trf_team_share(b.size, member + 1, members);
        for (int i = first; i < last; i++) {
            if ((i - first) % TRF_PATHS == 0) find_paths(p, &b, i, last);
            judge(p, &b, i);
        }
        trf_team_meet(team);
        for (int i = 0; !member && i < b.size; i++) p->fitting->loss += p->losses[i];
        if (p->fitting->rate) descend_rows(p, &b);
        for (int k = 0; k < p->field->potentials.count; k++) {
            const trf_batch seen = {p->histories + k * BATCH, p->residuals, b.size, team, member,
                                    members};
            trf_kind_of(seen.histories)->fit(&seen, p->fitting->descents + k);
        }
        trf_team_meet(team);
    }
    trf_step_close(&b.step);
}

trf_status TRF_SIMD(trf_local_fit)(const trf_field *field, trf_fitting *fitting,
                                   const int32_t *stream, size_t count, int threads) {
    pass p = {.field = field, .fitting = fitting, .stream = stream, .count = count};
    p.class_room = trf_padded(field->layout.classes);
    p.paths = trf_memory_zeros(BATCH, sizeof *p.paths);
    p.histories = trf_memory_zeros(field->potentials.count * BATCH, sizeof *p.histories);
    p.residuals = trf_memory_zeros(BATCH, sizeof *p.residuals);
    p.class_residuals = trf_memory_zeros(BATCH * p.class_room, sizeof(float));
    p.word_residuals =
        trf_memory_zeros(WORD_ROOM + trf_padded(field->layout.largest_class), sizeof(float));
    trf_status status = TRF_NO_MEMORY;
    if (p.paths && p.histories && p.residuals && p.class_residuals && p.word_residuals)
        status = trf_team_run(threads < BATCH / MIN_SHARE ? threads : BATCH / MIN_SHARE,
                              fit_share, &p);
    free(p.paths);
    free(p.histories);
    free(p.residuals);
    free(p.class_residuals);
    free(p.word_residuals);
    return p.lacks_memory ? TRF_NO_MEMORY : status;
}
