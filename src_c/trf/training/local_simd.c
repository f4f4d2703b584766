/* AdaGrad on -ln q(c | h) - ln q(w | h, c).
 *
 * A row's weights all move whenever its owner occurs, so each such step carries the penalty
 * divided by the owner's count: over a pass that adds up to the penalty once.
 */
#include "trf/training/local.h"

#include "trf/conditional.h"

typedef struct {
    const trf_field *field;
    trf_fitting *fitting;
    trf_step step;
    float *gathered; /* The residuals of a sparse row's members. */
} pass;

static inline void descend(float *restrict weights, float *restrict squares,
                           const float *restrict residuals, int size, float rate, float decay) {
    for (int i = 0; i < size; i += TRF_LANES) {
        trf_vec weight = trf_load_first(weights + i, size - i);
        trf_vec slope = trf_load_first(residuals + i, size - i) + decay * weight;
        trf_vec square = trf_load_first(squares + i, size - i) + slope * slope;
        trf_store_first(squares + i, square, size - i);
        trf_store_first(weights + i, weight - rate * slope * trf_rough_rsqrt(square), size - i);
    }
}

/* Turn the shares into the loss's gradient with respect to the scores. */
static void find_residuals(pass *p, trf_choice *choice, int right) {
    trf_softmax(choice, 1);
    p->fitting->loss += choice->log_sum - choice->scores[right];
    choice->shares[right] -= 1;
}

static void fit_own(pass *p, int32_t first, const trf_choice *choice) {
    for (int k = 0; k < p->field->potentials.count; k++) {
        trf_history *h = p->step.histories + k;
        trf_kind_of(h)->fit_own(h, p->fitting->descents + k, first, choice->size, choice->shares);
    }
}

static void fit_class(pass *p, int32_t class) {
    const trf_field *field = p->field;
    const trf_fitting *fitting = p->fitting;
    const trf_path *path = &p->step.path;
    float *squares = fitting->squares + field->first_group;
    for (int k = 0; k < path->count; k++) __builtin_prefetch(fitting->decays + path->context[k]);
    trf_score_classes(&p->step, field);
    for (int k = 0; fitting->rate && k < path->count; k++)
        trf_prefetch_row(squares, field->group_starts + path->context[k]);
    find_residuals(p, &p->step.classes, class);
    fit_own(p, field->layout.words, &p->step.classes);
    for (int k = 0; fitting->rate && k < path->count; k++) {
        int32_t first = field->group_starts[path->context[k]];
        int size = field->group_starts[path->context[k] + 1] - first;
        const float *residuals = p->step.classes.shares;
        if (size < field->layout.classes) {
            for (int i = 0; i < size; i++) p->gathered[i] = residuals[field->group_classes[first + i]];
            residuals = p->gathered;
        }
        float decay = fitting->decays[path->context[k]];
        descend(field->proposal + first, squares + first, residuals, size, fitting->rate, decay);
    }
}

static void fit_word(pass *p, int32_t word, int32_t class) {
    const trf_field *field = p->field;
    const trf_fitting *fitting = p->fitting;
    const trf_path *path = &p->step.path;
    const int32_t first_of_class = field->layout.class_starts[class];
    float *squares = fitting->squares + field->first_word;
    trf_score_words(&p->step, field, class);
    for (int k = 0; k < path->count; k++) {
        if (!trf_has_words(path, k)) continue;
        trf_prefetch_row(squares, field->word_starts + path->group[k]);
        __builtin_prefetch(fitting->decays + field->first_group + path->group[k]);
    }
    find_residuals(p, &p->step.words, word - first_of_class);
    fit_own(p, first_of_class, &p->step.words);
    for (int k = 0; fitting->rate && k < path->count; k++) {
        if (!trf_has_words(path, k)) continue;
        int32_t first = field->word_starts[path->group[k]];
        int size = field->word_starts[path->group[k] + 1] - first;
        const float *residuals = p->step.words.shares;
        if (size < p->step.words.size) {
            for (int i = 0; i < size; i++)
                p->gathered[i] = residuals[field->words[first + i] - first_of_class];
            residuals = p->gathered;
        }
        float decay = fitting->decays[field->first_group + path->group[k]];
        descend(field->weights + field->first_word + first, squares + first, residuals, size,
                fitting->rate, decay);
    }
}

static void fit_position(pass *p, const int32_t *at) {
    const trf_layout *layout = &p->field->layout;
    const trf_potentials *potentials = &p->field->potentials;
    const int32_t class = layout->class_of[*at];
    const int has_rivals = layout->class_starts[class + 1] - layout->class_starts[class] > 1;
    const int word_too = has_rivals && p->fitting->fit_words[class];
    if (!word_too && !p->fitting->fit_classes) return;
    int depth = trf_depth(layout, at);
    trf_find_contexts(p->field, at, 0, depth, &p->step.path);
    trf_history *histories = p->step.histories;
    for (int k = 0; k < potentials->count; k++)
        trf_history_move(histories + k, potentials->each + k, layout, at, depth)
            ->read_to_fit(histories + k, p->fitting->descents + k, &p->fitting->rng);
    if (p->fitting->fit_classes) fit_class(p, class);
    if (word_too) fit_word(p, *at, class);
    for (int k = 0; k < potentials->count; k++)
        trf_kind_of(histories + k)->fit_history(histories + k, p->fitting->descents + k);
}

trf_status TRF_SIMD(trf_local_fit)(const trf_field *field, trf_fitting *fitting,
                                   const int32_t *stream, size_t count) {
    pass p = {.field = field, .fitting = fitting};
    TRF_TRY(trf_step_open(&p.step, &field->layout));
    p.gathered = p.step.vocabulary; /* Free, since a field that is being fitted has a proposal. */
    for (size_t t = 1; t <= count; t++) fit_position(&p, stream + t);
    trf_step_close(&p.step);
    return TRF_OK;
}

trf_status TRF_SIMD(trf_local_norms)(const trf_field *field, const int32_t *windows, size_t count,
                                     float *log_norms, float *log_q) {
    trf_step step;
    TRF_TRY(trf_step_open(&step, &field->layout));
    for (size_t i = 0; i < count; i++) {
        const int32_t *at = trf_window_end(&field->layout, windows, i);
        const int32_t class = field->layout.class_of[*at];
        trf_step_to(&step, field, at, trf_depth(&field->layout, at));
        trf_score_classes(&step, field);
        trf_softmax(&step.classes, 1);
        trf_score_words(&step, field, class);
        trf_softmax(&step.words, 1);
        log_norms[2 * i] = step.classes.log_sum;
        log_norms[2 * i + 1] = step.words.log_sum;
        log_q[i] = step.classes.scores[class] - step.classes.log_sum +
                   step.words.scores[*at - field->layout.class_starts[class]] - step.words.log_sum;
    }
    trf_step_close(&step);
    return TRF_OK;
}
