/* The published moves: trans-dimensional mixture sampling (Wang, Ou and Tan, 2015).
 *
 * The sweep redraws each word, proposing its class from the class features alone. The local jump
 * adds or drops the last word. Both are Metropolis-Hastings steps.
 */
#ifndef TRF_MIXTURE_H
#define TRF_MIXTURE_H

#include "trf/sampling/walker.h"

static inline void normalise(const walker *w, trf_choice *choice, const float *base, int32_t first) {
    for (int i = 0; base && i < choice->size; i++)
        choice->scores[i] = w->heat * choice->scores[i] + (1 - w->heat) * base[first + i];
    trf_softmax(choice, 1);
}

static inline void weigh_classes(walker *w, int position) {
    trf_site_open(&w->site, w->sentence, position, w->length);
    normalise(w, &w->site.step.classes, w->class_base, 0);
}

/* Ready the words of `class` for a draw, and give the log of their total weight. */
static inline float weigh_words(walker *w, int32_t class) {
    trf_site_words(&w->site, class);
    normalise(w, &w->site.step.words, w->word_base, w->site.field->layout.class_starts[class]);
    return w->site.step.words.log_sum;
}

static inline int32_t draw_word(walker *w, int32_t class) {
    return w->site.field->layout.class_starts[class] + trf_draw(&w->site.step.words, w->rng);
}

/* The potentials' terms that read `position`. */
static inline double potentials_around(const walker *w, int position) {
    const trf_field *field = w->site.field;
    double sum = 0;
    for (int t = position; t <= w->length + 1 && t <= position + field->potentials.reach; t++)
        sum += trf_potentials_score(&field->potentials, &field->layout, w->sentence + t, t);
    return sum;
}

/* Put in a word that was drawn by the sparse features alone, if the other potentials allow it. */
static inline void replace(walker *w, int position, int32_t word) {
    const int32_t old = w->sentence[position];
    const int must_ask = w->site.field->potentials.count && word != old;
    double before = must_ask ? potentials_around(w, position) : 0;
    w->sentence[position] = word;
    if (must_ask && !accept(w, w->heat * (potentials_around(w, position) - before)))
        w->sentence[position] = old;
}

/* A class's exact marginal is its proposal times its words' total, so only the totals remain in
 * the ratio. Gives whether the class was accepted. */
static inline int redraw(walker *w, int position) {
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
static inline int redraw_plainly(walker *w, int position) {
    trf_choice *classes = &w->site.step.classes;
    weigh_classes(w, position);
    for (int32_t c = 0; c < classes->size; c++) classes->scores[c] += weigh_words(w, c);
    trf_softmax(classes, 1);
    int32_t class = trf_draw(classes, w->rng);
    weigh_words(w, class);
    replace(w, position, draw_word(w, class));
    return 1;
}

static inline void set_length(walker *w, int length, int32_t last_word) {
    w->length = length;
    w->sentence[length] = last_word;
    w->sentence[length + 1] = trf_end(&w->site.field->layout);
}

/* Growing draws the new word y from g, its class and then its word as a sweep would propose them.
 * Both directions use the ratio p(l + 1, xy) / (p(l, x) g(y | x)); Γ is 1/2 each way. */
static inline int jump(walker *w, const trf_chains *chains) {
    const trf_layout *layout = &w->site.field->layout;
    const int growing = trf_rng_bits(w->rng) & 1, longer = w->length + growing;
    if (longer > chains->longest || longer < 2) return 0;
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
    double log_ratio = chains->log_prior[longer] + score_from(w, longer) - log_g;
    set_length(w, longer - 1, before);
    log_ratio -= chains->log_prior[longer - 1] + score_from(w, longer);

    int accepted = accept(w, growing ? log_ratio : -log_ratio);
    if (accepted == growing) set_length(w, longer, word);
    return accepted;
}

#endif
