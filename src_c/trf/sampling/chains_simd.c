/* Trans-dimensional mixture sampling (Wang, Ou and Tan, 2015), and regrowth.
 *
 * Every move is a Metropolis-Hastings step, so any mixture of them keeps the target in place:
 * - the local jump adds or drops the last word;
 * - the sweep redraws each word, proposing its class from the class features alone;
 * - regrowth cuts the sentence and draws the rest from q, whatever length that gives.
 */
#include "trf/sampling/gibbs.h"

typedef struct {
    trf_site site;
    trf_rng *rng;
    int32_t *sentence, *trial;
    int length;
    /* AIS's targets are base^(1 - heat) · field^heat. The base is NULL elsewhere. */
    float heat;
    const float *class_base, *word_base;
} walker;

static int accept(walker *w, double log_ratio) {
    return log_ratio >= 0 || trf_rng_uniform(w->rng) < exp(log_ratio);
}

/* Σ s(w | h) from position `first` through the sentence's end. */
static double score_from(const walker *w, int first) {
    double sum = 0;
    for (int t = first; t <= w->length + 1; t++)
        sum += trf_score(w->site.field, w->sentence + t, t);
    return sum;
}

static void normalise(const walker *w, trf_choice *choice, const float *base, int32_t first) {
    for (int i = 0; base && i < choice->size; i++)
        choice->scores[i] = w->heat * choice->scores[i] + (1 - w->heat) * base[first + i];
    trf_softmax(choice, 1);
}

static void weigh_classes(walker *w, int position) {
    trf_site_open(&w->site, w->sentence, position, w->length);
    normalise(w, &w->site.step.classes, w->class_base, 0);
}

/* Ready the words of `class` for a draw, and give the log of their total weight. */
static float weigh_words(walker *w, int32_t class) {
    trf_site_words(&w->site, class);
    normalise(w, &w->site.step.words, w->word_base, w->site.field->layout.class_starts[class]);
    return w->site.step.words.log_sum;
}

static int32_t draw_word(walker *w, int32_t class) {
    return w->site.field->layout.class_starts[class] + trf_draw(&w->site.step.words, w->rng);
}

/* The potentials' terms that read `position`. */
static double potentials_around(const walker *w, int position) {
    const trf_field *field = w->site.field;
    double sum = 0;
    for (int t = position; t <= w->length + 1 && t <= position + field->potentials.reach; t++)
        sum += trf_potentials_score(&field->potentials, &field->layout, w->sentence + t, t);
    return sum;
}

/* Put in a word that was drawn by the sparse features alone, if the other potentials allow it. */
static void replace(walker *w, int position, int32_t word) {
    const int32_t old = w->sentence[position];
    const int must_ask = w->site.field->potentials.count && word != old;
    double before = must_ask ? potentials_around(w, position) : 0;
    w->sentence[position] = word;
    if (must_ask && !accept(w, w->heat * (potentials_around(w, position) - before)))
        w->sentence[position] = old;
}

/* A class's exact marginal is its proposal times its words' total, so only the totals remain in
 * the ratio. Gives whether the class was accepted. */
static int redraw(walker *w, int position) {
    int32_t class = w->site.field->layout.class_of[w->sentence[position]];
    weigh_classes(w, position);
    int32_t proposed = trf_draw(&w->site.step.classes, w->rng);
    float old_total = weigh_words(w, class);
    int32_t word = draw_word(w, class);
    int accepted = proposed == class;
    if (!accepted && (accepted = accept(w, weigh_words(w, proposed) - old_total)))
        word = draw_word(w, proposed);
    replace(w, position, word);
    return accepted;
}

/* Plain Gibbs sampling: the exact conditional, over the whole vocabulary. */
static int redraw_plainly(walker *w, int position) {
    trf_choice *classes = &w->site.step.classes;
    weigh_classes(w, position);
    for (int32_t c = 0; c < classes->size; c++) classes->scores[c] += weigh_words(w, c);
    trf_softmax(classes, 1);
    int32_t class = trf_draw(classes, w->rng);
    weigh_words(w, class);
    replace(w, position, draw_word(w, class));
    return 1;
}

static void set_length(walker *w, int length, int32_t last_word) {
    w->length = length;
    w->sentence[length] = last_word;
    w->sentence[length + 1] = trf_end(&w->site.field->layout);
}

/* Growing draws the new word y from g, its class and then its word as a sweep would propose them.
 * Both directions use the ratio p(l + 1, xy) / (p(l, x) g(y | x)); Γ is 1/2 each way. */
static int jump(walker *w, const trf_markov_chain *chain) {
    const trf_layout *layout = &w->site.field->layout;
    const int growing = trf_rng_bits(w->rng) & 1, longer = w->length + growing;
    if (longer > chain->longest || longer < 2) return 0;
    const int32_t before = w->sentence[longer - 1];
    int32_t word = growing ? 0 : w->sentence[longer];
    const trf_choice *classes = &w->site.step.classes, *words = &w->site.step.words;

    set_length(w, longer, word);
    weigh_classes(w, longer);
    int32_t class = growing ? trf_draw(classes, w->rng) : layout->class_of[word];
    weigh_words(w, class);
    if (growing) w->sentence[longer] = word = draw_word(w, class);
    double log_g = classes->scores[class] - classes->log_sum +
                   words->scores[word - layout->class_starts[class]] - words->log_sum;
    double log_ratio = chain->log_prior[longer] + score_from(w, longer) - log_g;
    set_length(w, longer - 1, before);
    log_ratio -= chain->log_prior[longer - 1] + score_from(w, longer);

    int accepted = accept(w, growing ? log_ratio : -log_ratio);
    if (accepted == growing) set_length(w, longer, word);
    return accepted;
}

/* s(w | h) - ln q(w | h) for the symbol at `position`, which is first drawn from q if `fresh`. */
static float surplus(walker *w, int32_t *sentence, int position, int fresh) {
    const trf_field *field = w->site.field;
    trf_step *step = &w->site.step;
    trf_step_to(step, field, sentence + position, position);
    trf_score_classes(step, field);
    trf_softmax(&step->classes, 1);
    int32_t class =
        fresh ? trf_draw(&step->classes, w->rng) : field->layout.class_of[sentence[position]];
    trf_score_words(step, field, class);
    trf_softmax(&step->words, 1);
    if (fresh) sentence[position] = draw_word(w, class);
    return trf_shared_score(step, field, class) - step->classes.scores[class] +
           step->classes.log_sum + step->words.log_sum;
}

/* A sentence of l words keeps from 0 to l of them, each with chance 1 / (l + 1). */
static int regrow(walker *w, const trf_markov_chain *chain) {
    const int kept = (int)trf_rng_below(w->rng, w->length + 1);
    double log_ratio = log(w->length + 1) - chain->log_prior[w->length];
    int length = kept;
    memcpy(w->trial, w->sentence, (kept + 1) * sizeof *w->trial);
    for (; length <= chain->longest; length++) {
        log_ratio += surplus(w, w->trial, length + 1, 1);
        if (w->trial[length + 1] == trf_end(&w->site.field->layout)) break;
    }
    if (length < 1 || length > chain->longest) return 0;
    log_ratio += chain->log_prior[length] - log(length + 1);
    for (int t = kept + 1; t <= w->length + 1; t++) log_ratio -= surplus(w, w->sentence, t, 0);
    if (!accept(w, log_ratio)) return 0;
    memcpy(w->sentence, w->trial, (length + 2) * sizeof *w->trial);
    w->length = length;
    return 1;
}

static void move(walker *w, trf_markov_chain *chain, int kind) {
    if (kind == TRF_JUMP || kind == TRF_REGROWTH) {
        chain->tried[kind]++;
        chain->accepted[kind] += kind == TRF_JUMP ? jump(w, chain) : regrow(w, chain);
        return;
    }
    chain->tried[kind] += w->length;
    for (int t = 1; t <= w->length; t++)
        chain->accepted[kind] += kind == TRF_SWEEP ? redraw(w, t) : redraw_plainly(w, t);
}

static trf_status walker_open(walker *w, const trf_field *field, const trf_conditionals *conditionals,
                              int longest, trf_rng *rng) {
    *w = (walker){.site = {.field = field, .conditionals = conditionals}, .rng = rng, .heat = 1};
    TRF_TRY(trf_step_open(&w->site.step, &field->layout));
    if ((w->trial = trf_memory_zeros(longest + 2, sizeof *w->trial))) return TRF_OK;
    trf_step_close(&w->site.step);
    return TRF_NO_MEMORY;
}

static void walker_close(walker *w) {
    trf_step_close(&w->site.step);
    free(w->trial);
}

trf_status TRF_SIMD(trf_chains_run)(const trf_field *field, const trf_conditionals *conditionals,
                                     trf_markov_chain *chain, int32_t count, int32_t *samples,
                                     size_t *written) {
    walker w;
    TRF_TRY(walker_open(&w, field, conditionals, chain->longest, &chain->rng));
    w.sentence = chain->sentence;
    while (w.sentence[w.length + 1] != trf_end(&field->layout)) w.length++;
    for (*written = 0; count--; *written += w.length + 1) {
        for (int kind = 0; kind < TRF_MOVES; kind++)
            for (int times = chain->frequencies[kind] + trf_rng_uniform(w.rng); times; times--)
                move(&w, chain, kind);
        memcpy(samples + *written, w.sentence + 1, (w.length + 1) * sizeof *samples);
    }
    walker_close(&w);
    return TRF_OK;
}

static double log_base(const walker *w) {
    double sum = 0;
    for (const int32_t *at = w->sentence + 1; at <= w->sentence + w->length; at++)
        sum += w->class_base[w->site.field->layout.class_of[*at]] + w->word_base[*at];
    return sum;
}

trf_status TRF_SIMD(trf_chains_anneal)(const trf_field *field, const trf_conditionals *conditionals,
                                        trf_annealing *annealing) {
    walker w;
    TRF_TRY(walker_open(&w, field, conditionals, annealing->length, &annealing->rng));
    w.sentence = w.trial;
    w.sentence[0] = trf_end(&field->layout);
    set_length(&w, annealing->length, 0);
    w.class_base = annealing->class_base;
    w.word_base = annealing->word_base;
    w.heat = 0; /* Here every class is accepted, so the first sweep is an exact draw. */
    annealing->log_weight = 0;
    for (int32_t step = 1; step <= annealing->steps; step++) {
        for (int t = 1; t <= w.length; t++) redraw(&w, t);
        /* Steps shorten toward the field, where the sweeps mix worst. */
        float left = 1 - (float)step / annealing->steps, heat = 1 - left * sqrtf(left);
        annealing->log_weight += (heat - w.heat) * (score_from(&w, 1) - log_base(&w));
        w.heat = heat;
    }
    walker_close(&w);
    return TRF_OK;
}
