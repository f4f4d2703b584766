/* AdaGrad on -ln q(c | h) - ln q(w | h, c).
 *
 * A row's weights all move whenever its owner occurs, so each such step carries the penalty
 * divided by the owner's count: over a pass that adds up to the penalty once.
 */
#include "trf/local.h"

#include "trf/conditional.h"

/* The state of a pass, and the gradient with respect to H at the present position. */
typedef struct {
    const trf_field *field;
    trf_fitting *fitting;
    trf_step step;
    float kept[TRF_MAX_RANK]; /* Dropout's factor for each element of H. */
    float back[TRF_MAX_RANK];
    float *gathered; /* The errors of a sparse row's members. */
} pass;

static inline void descend(float *restrict weights, float *restrict squares,
                           const float *restrict errors, int size, float rate, float decay) {
    for (int i = 0; i < size; i += TRF_LANES) {
        trf_vec weight = trf_load_first(weights + i, size - i);
        trf_vec slope = trf_load_first(errors + i, size - i) + decay * weight;
        trf_vec square = trf_load_first(squares + i, size - i) + slope * slope;
        trf_store_first(squares + i, square, size - i);
        trf_store_first(weights + i, weight - rate * slope * trf_rough_rsqrt(square), size - i);
    }
}

/* Turn the shares into the loss's gradient with respect to the scores. */
static void blame(pass *p, trf_choice *choice, int right) {
    trf_softmax(choice, 1);
    p->fitting->loss += choice->log_sum - choice->scores[right];
    choice->shares[right] -= 1;
}

/* Vectors keep one AdaGrad sum a row. This gives a row's rate after a slope of that mean square. */
static inline float row_rate(const pass *p, float *sum, float square) {
    return p->fitting->vector_rate * trf_rough_rsqrt(trf_splat(*sum += square))[0];
}

static void fit_outputs(pass *p, int32_t first, const trf_choice *choice) {
    const trf_layout *layout = &p->field->layout;
    const int rank = layout->vectors.rank;
    if (!rank || !p->fitting->vector_rate) return;
    const float *summary = p->step.history.summary;
    float *squares = p->fitting->vector_squares + layout->words + layout->classes + first;
    float power = trf_dot(summary, summary, rank) / rank;
    for (int j = 0; j < choice->size; j++) {
        float error = choice->shares[j], *row = layout->vectors.outputs + trf_row(layout, first + j);
        float rate = row_rate(p, squares + j, error * error * power);
        for (int i = 0; i < rank; i += TRF_LANES) {
            trf_vec out = trf_load(row + i);
            trf_store(p->back + i, trf_load(p->back + i) + error * out);
            trf_store(row + i, out - rate * error * trf_load(summary + i));
        }
    }
}

static void fit_row(const pass *p, float *row, float *square, const float *slope) {
    const int rank = p->field->layout.vectors.rank;
    float rate = row_rate(p, square, trf_dot(slope, slope, rank) / rank);
    for (int i = 0; i < rank; i += TRF_LANES)
        trf_store(row + i, trf_load(row + i) - rate * trf_load(slope + i));
}

static void fit_inputs(pass *p, const int32_t *at, int depth) {
    const trf_layout *layout = &p->field->layout;
    const trf_vectors *v = &layout->vectors;
    float *squares = p->fitting->vector_squares;
    float *gate_squares = squares + 2 * (layout->words + layout->classes);
    float to_input[TRF_MAX_RANK], to_gate[TRF_MAX_RANK];
    for (int d = 1; d <= depth && d <= v->reach; d++) {
        if (trf_is_repeated(at, d)) continue;
        int32_t word = at[-d], class = layout->words + layout->class_of[word];
        float *gate = v->gates + trf_row(layout, d - 1);
        float *own = v->inputs + trf_row(layout, word), *shared = v->inputs + trf_row(layout, class);
        for (int i = 0; i < v->rank; i += TRF_LANES) {
            trf_vec back = trf_load(p->back + i) * trf_load(p->kept + i);
            trf_store(to_input + i, back * trf_load(gate + i));
            trf_store(to_gate + i, back * (trf_load(own + i) + trf_load(shared + i)));
        }
        fit_row(p, own, squares + word, to_input);
        fit_row(p, shared, squares + class, to_input);
        fit_row(p, gate, gate_squares + d - 1, to_gate);
    }
}

static void summarise_with_dropout(pass *p, const int32_t *at, int depth) {
    const float dropout = p->fitting->dropout;
    const int rank = p->field->layout.vectors.rank;
    uint8_t dice[TRF_MAX_RANK];
    trf_summarise(&p->field->layout, at, depth, &p->step.history);
    for (int i = 0; i < rank; i += 8) memcpy(dice + i, &(uint64_t){trf_rng_bits(&p->fitting->rng)}, 8);
    for (int i = 0; i < rank; i++) {
        p->kept[i] = dice[i] < dropout * 256 ? 0 : 1 / (1 - dropout);
        p->step.history.summary[i] *= p->kept[i];
        p->back[i] = 0;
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
    blame(p, &p->step.classes, class);
    fit_outputs(p, field->layout.words, &p->step.classes);
    for (int k = 0; fitting->rate && k < path->count; k++) {
        int32_t first = field->group_starts[path->context[k]];
        int size = field->group_starts[path->context[k] + 1] - first;
        const float *errors = p->step.classes.shares;
        if (size < field->layout.classes) {
            for (int i = 0; i < size; i++) p->gathered[i] = errors[field->group_classes[first + i]];
            errors = p->gathered;
        }
        float decay = fitting->decays[path->context[k]];
        descend(field->proposal + first, squares + first, errors, size, fitting->rate, decay);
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
    blame(p, &p->step.words, word - first_of_class);
    fit_outputs(p, first_of_class, &p->step.words);
    for (int k = 0; fitting->rate && k < path->count; k++) {
        if (!trf_has_words(path, k)) continue;
        int32_t first = field->word_starts[path->group[k]];
        int size = field->word_starts[path->group[k] + 1] - first;
        const float *errors = p->step.words.shares;
        if (size < p->step.words.size) {
            for (int i = 0; i < size; i++)
                p->gathered[i] = errors[field->words[first + i] - first_of_class];
            errors = p->gathered;
        }
        float decay = fitting->decays[field->first_group + path->group[k]];
        descend(field->weights + field->first_word + first, squares + first, errors, size,
                fitting->rate, decay);
    }
}

static void fit_position(pass *p, const int32_t *at) {
    const trf_layout *layout = &p->field->layout;
    const int32_t class = layout->class_of[*at];
    const int has_rivals = layout->class_starts[class + 1] - layout->class_starts[class] > 1;
    const int word_too = has_rivals && p->fitting->fit_words[class];
    if (!word_too && !p->fitting->fit_classes) return;
    int depth = trf_depth(layout, at);
    trf_find_contexts(p->field, at, depth, &p->step.path);
    if (layout->vectors.rank) summarise_with_dropout(p, at, depth);
    if (p->fitting->fit_classes) fit_class(p, class);
    if (word_too) fit_word(p, *at, class);
    if (layout->vectors.rank && p->fitting->vector_rate) fit_inputs(p, at, depth);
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
