/* AdaGrad on -ln q(c | h) - ln q(w | h, c), a batch of positions at a time.
 *
 * Threads first share out the positions, and find their residuals under the same weights. Then they
 * share out the rows of weights, and each row takes its steps in the order of the batch. So the
 * result depends neither on timing nor on the number of threads.
 *
 * Rows then move between cores, which can cost all that a second thread gains. But without potentials
 * the two choices, of a class and of its word, have no weight in common. So each gets its own team.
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
    SHORT_ROW = 3,
    MIN_SHARE = 2,     /* Positions for a thread. */
};

enum { CLASSES, WORDS, CHOICES };

/* The weights that one context or group gives to a choice, which take a step together. */
typedef struct {
    int32_t owner, first; /* Among the features. */
    int32_t size;
    int32_t residuals; /* Where its own lie, in order, among the position's. */
} row;

typedef struct {
    int count;
    float *residuals;
    row rows[2 * TRF_MAX_PLACEMENTS];
} row_list;

typedef struct {
    const trf_field *field;
    trf_fitting *fitting;
    const int32_t *stream;
    size_t count;
    int fits[CHOICES], threads;
    size_t class_room;
    row_list *lists;          /* [BATCH] */
    trf_history *histories;   /* [potentials][BATCH] */
    trf_residuals *residuals; /* [BATCH] */
    /* For each position: the residuals of its classes and its words, and then of each partial row. */
    float *room, losses[BATCH][CHOICES];
    double loss[CHOICES];
    atomic_int lacks_memory;
} pass;

/* What each thread works out for itself. */
typedef struct {
    int size, member, members;
    size_t places[BATCH], word_places[BATCH];
    trf_path paths[TRF_PATHS];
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

static inline float *weights_of(const trf_field *field, const row *r) {
    return (size_t)r->first < field->first_word ? field->proposal + (r->first - field->first_group)
                                                : field->weights + r->first;
}

static inline void fetch_floats(const float *first, int count) {
    for (int i = 0; i < count; i += 16) trf_fetch(first + i);
    trf_fetch(first + count - 1);
}

/* The empty context has the first row, and is at every position. */
static inline int has_common_row(const trf_field *field) {
    return !field->layout.placements[0].slots && field->group_starts[1] == field->layout.classes;
}

/* How many words of this one's class are weighed against each other. */
static inline int rival_count(const pass *p, int32_t word) {
    const int size = class_size(&p->field->layout, p->field->layout.class_of[word]);
    return p->fits[WORDS] && size > 1 ? size : 0;
}

static void list_rows(const pass *p, const trf_path *path, int has_rivals, row_list *list) {
    const trf_field *field = p->field;
    row *r = list->rows;
    for (int k = 0; k < path->count; k++) {
        const int32_t context = path->context[k], *span = field->group_starts + context;
        *r = (row){context, (int32_t)field->first_group + *span, span[1] - span[0], 0};
        r += p->fits[CLASSES] && r->size && (context || !has_common_row(field));
        if (!has_rivals || !trf_has_words(path, k)) continue;
        span = field->word_starts + path->group[k];
        *r = (row){(int32_t)field->first_group + path->group[k], (int32_t)field->first_word + *span,
                   span[1] - span[0], 0};
        r += r->size > 0;
        trf_prefetch_row(field->words, span);
    }
    list->count = (int)(r - list->rows);
}

/* The paths and rows of the next few positions, which take each level of the tree together. */
static void find_rows(const pass *p, batch *b, int first, int last) {
    const trf_field *field = p->field;
    const int count = last - first < TRF_PATHS ? last - first : TRF_PATHS;
    const int32_t *at[TRF_PATHS];
    uint64_t keys[TRF_PATHS][TRF_MAX_PLACEMENTS];
    for (int i = 0; i < count; i++) {
        at[i] = p->stream + b->places[first + i];
        trf_ask_contexts(field, at[i], 0, trf_depth(&field->layout, at[i]), b->paths + i, keys[i]);
    }
    for (int i = 0; i < count; i++) trf_read_contexts(field, keys[i], b->paths + i);
    for (int i = 0; i < count; i++) trf_ask_classes(field, b->paths + i);
    for (int i = 0; i < count; i++)
        if (rival_count(p, *at[i])) trf_find_groups(field, field->layout.class_of[*at[i]], b->paths + i);
    for (int i = 0; i < count; i++)
        list_rows(p, b->paths + i, rival_count(p, *at[i]), p->lists + first + i);
}

static inline void fetch_weights(const trf_field *field, const row_list *list) {
    for (const row *r = list->rows; r < list->rows + list->count; r++)
        fetch_floats(weights_of(field, r), r->size);
}

/* Give each partial row its residuals in a run, while the lists of its symbols are at hand. */
static void gather_residuals(const trf_field *field, const trf_residuals *own, row_list *list) {
    float *restrict next = own->words + trf_padded(own->count);
    list->residuals = own->classes;
    for (row *r = list->rows; r < list->rows + list->count; r++) {
        const int of_words = (size_t)r->first >= field->first_word;
        const float *from = of_words ? own->words : own->classes;
        const int is_whole = r->size == (of_words ? own->count : field->layout.classes);
        r->residuals = (int32_t)((is_whole ? from : next) - own->classes);
        if (is_whole) continue;
        if (of_words) {
            const int32_t *words = field->words + (r->first - field->first_word);
            for (int i = 0; i < r->size; i++) next[i] = from[words[i] - own->first];
        } else {
            const uint16_t *classes = field->group_classes + (r->first - field->first_group);
            for (int i = 0; i < r->size; i++) next[i] = from[classes[i]];
        }
        next += r->size;
    }
}

static void judge(pass *p, batch *b, int i, const trf_path *path) {
    const trf_field *field = p->field;
    const trf_layout *layout = &field->layout;
    const int32_t *at = p->stream + b->places[i], class = layout->class_of[*at];
    trf_choice *classes = &b->step.classes, *words = &b->step.words;
    trf_residuals *own = p->residuals + i;
    float *room = p->room + (layout->placement_count + 1) * (i * p->class_room + b->word_places[i]);
    *own = (trf_residuals){room, room + p->class_room, layout->class_starts[class], rival_count(p, *at)};
    if (p->fits[CLASSES]) {
        trf_choice_clear(classes, layout->classes);
        trf_add_groups(field, path, field->proposal, classes->scores);
    }
    if (own->count) trf_add_words(field, path, class, words);

    trf_rng rng = trf_rng_start(p->fitting->seed, b->places[i]);
    for (int k = 0; k < field->potentials.count; k++) {
        trf_history *h = p->histories + k * BATCH + i;
        const trf_potential_kind *kind =
            trf_history_move(h, field->potentials.each + k, layout, at, trf_depth(layout, at));
        kind->read_to_fit(h, p->fitting->descents + k, &rng);
        kind->add_own(h, layout->words, layout->classes, classes->scores);
        kind->add_own(h, own->first, own->count, words->scores);
    }
    p->losses[i][CLASSES] = p->fits[CLASSES] ? find_residuals(*classes, class, own->classes) : 0;
    p->losses[i][WORDS] = own->count ? find_residuals(*words, *at - own->first, own->words) : 0;
    for (int k = 0; k < field->potentials.count; k++)
        trf_kind_of(p->histories + k * BATCH + i)->pass_back(p->histories + k * BATCH + i, own);
    if (p->fitting->rate) gather_residuals(field, own, p->lists + i);
}

TRF_INLINE void descend_lanes(float *weights, float *squares, const float *residuals, int lanes,
                              float rate, float decay) {
    const trf_vec weight = trf_load_first(weights, lanes);
    const trf_vec slope = trf_load_first(residuals, lanes) + decay * weight;
    const trf_vec square = trf_load_first(squares, lanes) + slope * slope;
    trf_store_first(squares, square, lanes);
    trf_store_first(weights, weight - rate * slope * trf_rough_rsqrt(square), lanes);
}

static inline void descend(const pass *p, const row *r, const float *residuals) {
    float *weights = weights_of(p->field, r), *squares = p->fitting->squares + r->first;
    const float rate = p->fitting->rate, decay = p->fitting->decays[r->owner];
    const int size = r->size;
    int i = 0;
    /* Most rows are this short, and a masked vector would wait for the next line of memory too. */
    for (; size <= SHORT_ROW && i < size; i++) {
        const float slope = residuals[i] + decay * weights[i];
        squares[i] += slope * slope;
        weights[i] -= rate * slope * trf_rough_rsqrt(trf_splat(squares[i]))[0];
    }
    for (; i + TRF_LANES <= size; i += TRF_LANES)
        descend_lanes(weights + i, squares + i, residuals + i, TRF_LANES, rate, decay);
    if (i < size) descend_lanes(weights + i, squares + i, residuals + i, size - i, rate, decay);
}

static inline int owns(const batch *b, size_t owner) {
    return trf_hash_slot(owner * TRF_GOLDEN, b->members) == (size_t)b->member;
}

/* This thread's rows at one position. They are fetched while the last position's take their steps. */
static int claim_rows(const pass *p, const batch *b, const row_list *list, row *claimed) {
    int count = 0;
    for (int k = 0; k < list->count; k++) {
        claimed[count] = list->rows[k];
        count += owns(b, list->rows[k].owner);
    }
    for (const row *r = claimed; r < claimed + count; r++) {
        trf_fetch(p->fitting->decays + r->owner);
        fetch_floats(p->fitting->squares + r->first, r->size);
        fetch_floats(weights_of(p->field, r), r->size);
        fetch_floats(list->residuals + r->residuals, r->size);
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
        if (i + 1 < b->size) fetch_floats((const float *)(p->lists + i + 1), 80);
        const int listed = i < b->size ? claim_rows(p, b, p->lists + i, rows[i % 2]) : 0;
        for (const row *r = rows[!(i % 2)]; waiting--; r++)
            descend(p, r, p->lists[i - 1].residuals + r->residuals);
        waiting = listed;
    }
    if (p->fits[CLASSES] && has_common_row(p->field)) descend_common_row(p, b);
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
            const int ahead = (i - first) % TRF_PATHS;
            if (!ahead) find_rows(p, &b, i, last), fetch_weights(p->field, p->lists + i);
            if (ahead + 1 < TRF_PATHS && i + 1 < last) fetch_weights(p->field, p->lists + i + 1);
            judge(p, &b, i, b.paths + ahead);
        }
        trf_team_meet(team);
        for (int i = 0; !member && i < b.size; i++)
            for (int choice = 0; choice < CHOICES; choice++) p->loss[choice] += p->losses[i][choice];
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

static trf_status run_pass(pass *p) {
    const trf_layout *layout = &p->field->layout;
    p->class_room = trf_padded(layout->classes);
    p->lists = trf_memory_zeros(BATCH, sizeof *p->lists);
    p->histories = trf_memory_zeros(p->field->potentials.count * BATCH, sizeof *p->histories);
    p->residuals = trf_memory_zeros(BATCH, sizeof *p->residuals);
    const size_t rivals = BATCH * p->class_room + WORD_ROOM + trf_padded(layout->largest_class);
    p->room = trf_memory_zeros((layout->placement_count + 1) * rivals, sizeof(float));
    trf_status status = TRF_NO_MEMORY;
    if (p->lists && p->histories && p->residuals && p->room)
        status = trf_team_run(p->threads < BATCH / MIN_SHARE ? p->threads : BATCH / MIN_SHARE, fit_share, p);
    free(p->lists);
    free(p->histories);
    free(p->residuals);
    free(p->room);
    return p->lacks_memory ? TRF_NO_MEMORY : status;
}

typedef struct {
    const trf_field *field;
    trf_fitting *fitting;
    const int32_t *stream;
    size_t count;
    int threads;
    double losses[CHOICES];
    trf_status statuses[CHOICES];
} job;

/* One team for both choices, or one for each. The classes are about two thirds of the work. */
static void lead_team(void *shared, trf_team *leaders, int number, int teams) {
    job *j = shared;
    const int for_words = teams > 1 ? (j->threads + 1) / 3 : 0;
    pass p = {.field = j->field, .fitting = j->fitting, .stream = j->stream, .count = j->count};
    (void)leaders;
    p.fits[CLASSES] = number == 0, p.fits[WORDS] = number == teams - 1;
    p.threads = number ? for_words : j->threads - for_words;
    j->statuses[number] = run_pass(&p);
    for (int choice = 0; choice < CHOICES; choice++)
        if (p.fits[choice]) j->losses[choice] = p.loss[choice];
}

trf_status TRF_SIMD(trf_local_fit)(const trf_field *field, trf_fitting *fitting,
                                   const int32_t *stream, size_t count, int threads) {
    job j = {field, fitting, stream, count, threads, {0, 0}, {TRF_OK, TRF_OK}};
    TRF_TRY(trf_team_run(threads > 1 && !field->potentials.count ? CHOICES : 1, lead_team, &j));
    fitting->loss += j.losses[CLASSES] + j.losses[WORDS];
    TRF_TRY(j.statuses[0]);
    return j.statuses[1];
}
