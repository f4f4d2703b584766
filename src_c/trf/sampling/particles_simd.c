/* Each particle is the start of a sentence, with a weight W. After l words,
 *
 *     Z_l = mean of W · exp s(end | h);
 *
 * then each draws a word from q with the end left out, and W gains exp s(w | h) / q(w | h). When
 * the effective number of particles halves they are resampled, keeping the mean weight. The
 * estimate of Z_l has no bias, but its logarithm is low where heavy sentences go unseen.
 */
#include "trf/sampling/particles.h"

#include "trf/conditional.h"

typedef struct {
    const trf_field *field, *target; /* They differ if there is a look-ahead. */
    trf_particles *run;
    trf_step step;
    size_t stride;          /* A row holds `reach` end symbols, then the words. */
    int32_t *rows, *spare;  /* [count][stride] */
    double *log_weights;    /* [count] */
    double *log_endings;    /* [count], the weight of each particle if it ended now. */
    double *shares;         /* [count] */
    double *log_factors;    /* [count], the last from `reweigh`, which the weight holds. */
    double *log_excesses;   /* [count], of the target's weight so far over the look-ahead's. */
} particle_set;

static int32_t *words_of(const particle_set *s, int32_t particle) {
    return s->rows + particle * s->stride + s->field->layout.reach;
}

/* Turn log weights into shares that sum to 1, and give the log of their mean. */
static double share_out(particle_set *s, const double *log_weights) {
    const int32_t count = s->run->count;
    double largest = -INFINITY, total = 0;
    for (int32_t i = 0; i < count; i++) largest = fmax(largest, log_weights[i]);
    for (int32_t i = 0; i < count; i++) total += s->shares[i] = exp(log_weights[i] - largest);
    for (int32_t i = 0; i < count; i++) s->shares[i] /= total;
    return largest + log(total / count);
}

static void record(particle_set *s, size_t number, const int32_t *at, float end_score) {
    const size_t width = s->field->layout.reach + 1;
    memcpy(s->run->windows + number * width, at + 1 - width, width * sizeof *at);
    const float others = s->step.classes.log_sum;
    s->run->log_norms[2 * number] = fmaxf(others, end_score) + log1pf(expf(-fabsf(others - end_score)));
    s->run->log_norms[2 * number + 1] = s->step.words.log_sum;
}

static void advance(particle_set *s, int32_t particle, int32_t length, const trf_path *path) {
    const trf_field *field = s->field;
    const int32_t end_class = field->layout.classes - 1;
    const float power = s->run->power;
    trf_step *step = &s->step;
    int32_t *at = words_of(s, particle) + length;
    trf_step_along(step, field, at, path);
    trf_score_words(step, field, end_class);
    float ending = trf_shared_score(step, field, end_class) + step->words.scores[0];
    if (s->run->look_ahead) {
        *at = trf_end(&field->layout);
        ending = s->log_excesses[particle] + trf_score(s->target, at, 0, length + 1);
    }
    s->log_endings[particle] = s->log_weights[particle] + power * ending;
    if (length == s->run->longest) return;

    trf_score_classes(step, field);
    float end_score = step->classes.scores[--step->classes.size];
    trf_softmax(&step->classes, power);
    const trf_particles *run = s->run;
    const int32_t *given = length < run->given ? run->first_words + particle * run->given : NULL;
    int32_t class =
        given ? field->layout.class_of[given[length]] : trf_draw(&step->classes, &s->run->rng);
    const int32_t first = field->layout.class_starts[class];
    trf_score_words(step, field, class);
    trf_softmax(&step->words, power);
    *at = given ? given[length] : first + trf_draw(&step->words, &s->run->rng);
    /* b(w | h) is in both s and q, and cancels. */
    float surplus = trf_shared_score(step, field, class) - step->classes.scores[class];
    float gain = power * surplus + step->classes.log_sum + step->words.log_sum;
    const float score = surplus + step->classes.scores[class] + step->words.scores[*at - first];
    if (given && !run->as_if_drawn) gain = power * score;
    if (run->look_ahead) s->log_excesses[particle] += trf_score(s->target, at, 0, length + 1) - score;
    s->log_weights[particle] += s->run->tempering * gain;
    if (s->run->windows) record(s, (size_t)length * s->run->count + particle, at, end_score);
}

static void pick(particle_set *s, int32_t length) {
    double left = trf_rng_uniform(&s->run->rng);
    int32_t i = 0;
    while (i < s->run->count - 1 && (left -= s->shares[i]) >= 0) i++;
    int32_t *row = s->run->picks + (size_t)length * s->run->longest;
    memcpy(row, words_of(s, i), length * sizeof *row);
}

/* Systematic resampling: one uniform number, and evenly spaced points from it. */
static void resample_if_uneven(particle_set *s, int32_t length) {
    const int32_t count = s->run->count;
    double log_mean = share_out(s, s->log_weights), squares = 0;
    for (int32_t i = 0; i < count; i++) squares += s->shares[i] * s->shares[i];
    if (squares * count < 2) return;
    double offset = trf_rng_uniform(&s->run->rng), covered = s->shares[0];
    size_t used = (size_t)(s->field->layout.reach + length) * sizeof *s->rows;
    for (int32_t i = 0, parent = 0; i < count; i++) {
        while (covered * count < i + offset && parent < count - 1) covered += s->shares[++parent];
        memcpy(s->spare + i * s->stride, s->rows + parent * s->stride, used);
        /* The endings and the weights are free to serve as spares. */
        s->log_endings[i] = s->log_factors[parent];
        s->log_weights[i] = s->log_excesses[parent];
    }
    memcpy(s->log_factors, s->log_endings, count * sizeof(double));
    memcpy(s->log_excesses, s->log_weights, count * sizeof(double));
    for (int32_t i = 0; i < count; i++) s->log_weights[i] = log_mean;
    int32_t *old = s->rows;
    s->rows = s->spare;
    s->spare = old;
}

/* A particle carries the factor that it would have if it ended now, so that resampling keeps those
 * that are on the way to a large one. */
static int reweigh(particle_set *s, int32_t length) {
    memset(s->shares, 0, s->run->count * sizeof(double));
    if (s->run->reweigh(s->run->context, words_of(s, 0), s->stride, length, s->shares)) return 1;
    for (int32_t i = 0; i < s->run->count; i++) {
        s->log_weights[i] += s->run->power * (s->shares[i] - s->log_factors[i]);
        s->log_factors[i] = s->shares[i];
    }
    return 0;
}

static void grow(particle_set *s) {
    for (size_t i = 0; i < s->run->count * s->stride; i++)
        s->rows[i] = s->spare[i] = trf_end(&s->field->layout);
    for (int32_t length = 0; length <= s->run->longest && !reweigh(s, length); length++) {
        trf_path paths[TRF_PATHS];
        for (int32_t i = 0; i < s->run->count; i++) {
            if (i % TRF_PATHS == 0) /* Rows hold the end symbol until they draw a word. */
                trf_find_paths(s->field, words_of(s, i) + length, s->stride, s->run->count - i, paths);
            advance(s, i, length, paths + i % TRF_PATHS);
        }
        s->run->log_z[length] = share_out(s, s->log_endings);
        pick(s, length);
        if (length < s->run->longest && length + 1 >= s->run->given)
            resample_if_uneven(s, length + 1);
    }
}

trf_status TRF_SIMD(trf_particles_run)(const trf_field *field, trf_particles *particles) {
    const size_t count = particles->count;
    trf_field look_ahead = *field;
    if (particles->look_ahead) look_ahead.weights = particles->look_ahead;
    particle_set s = {.field = &look_ahead, .target = field, .run = particles};
    s.stride = (size_t)field->layout.reach + particles->longest + 1;
    TRF_TRY(trf_step_open(&s.step, &field->layout));
    s.rows = trf_memory_zeros(count * s.stride, sizeof *s.rows);
    s.spare = trf_memory_zeros(count * s.stride, sizeof *s.rows);
    s.log_weights = trf_memory_zeros(5 * count, sizeof(double));
    trf_status status = s.rows && s.spare && s.log_weights ? TRF_OK : TRF_NO_MEMORY;
    if (status == TRF_OK) {
        s.log_endings = s.log_weights + count;
        s.shares = s.log_endings + count;
        s.log_factors = s.shares + count;
        s.log_excesses = s.log_factors + count;
        grow(&s);
    }
    free(s.rows);
    free(s.spare);
    free(s.log_weights);
    trf_step_close(&s.step);
    return status;
}
