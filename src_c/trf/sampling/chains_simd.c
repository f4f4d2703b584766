#include <stdatomic.h>

#include "core/team.h"
#include "trf/sampling/mixture.h"
#include "trf/sampling/repeat.h"
#include "trf/sampling/splice.h"

typedef struct {
    const trf_field *field;
    const trf_conditionals *conditionals;
    const trf_chains *chains;
    atomic_int next, moved;
} job;

static void move(walker *w, const trf_chains *chains, int kind, int backward, int64_t *tally) {
    if (kind == TRF_SWEEP || kind == TRF_PLAIN_SWEEP) {
        tally[TRF_MOVES + kind] += w->length;
        for (int step = 1; step <= w->length; step++) {
            const int t = backward ? w->length + 1 - step : step;
            tally[kind] += kind == TRF_SWEEP ? redraw(w, t) : redraw_plainly(w, t);
        }
        return;
    }
    tally[TRF_MOVES + kind]++;
    tally[kind] += (kind == TRF_JUMP ? jump : kind == TRF_SPLICE ? splice : repeat)(w, chains);
}

/* Each move is reversible. Making them forward or backward, by chance, makes the whole so too. */
static void move_chain(walker *w, const trf_chains *chains, int32_t number) {
    trf_rng rng = trf_rng_start(chains->seed, chains->first + number);
    const int backward = trf_rng_bits(&rng) & 1;
    w->rng = &rng;
    w->sentence = chains->sentences + (size_t)number * (chains->longest + 2);
    w->length = trf_length(&w->site.field->layout, w->sentence);
    for (int step = 0; step < TRF_MOVES; step++) {
        const int kind = backward ? TRF_MOVES - 1 - step : step;
        for (int times = chains->frequencies[kind] + trf_rng_uniform(&rng); times; times--)
            move(w, chains, kind, backward, chains->tallies + (size_t)number * 2 * TRF_MOVES);
    }
    for (int t = w->length + 2; t < chains->longest + 2; t++) w->sentence[t] = w->sentence[0];
    w->rng = NULL;
}

static void work(void *shared, trf_team *team, int member, int members) {
    job *j = shared;
    walker w;
    (void)team, (void)member, (void)members;
    if (walker_open(&w, j->field, j->conditionals, j->chains->longest) != TRF_OK) return;
    for (int number; (number = j->next++) < j->chains->count; j->moved++)
        move_chain(&w, j->chains, number);
    walker_close(&w);
}

trf_status TRF_SIMD(trf_chains_run)(const trf_field *field, const trf_conditionals *conditionals,
                                    const trf_chains *chains, int threads) {
    job j = {.field = field, .conditionals = conditionals, .chains = chains};
    TRF_TRY(trf_team_run(threads, work, &j));
    return j.moved == chains->count ? TRF_OK : TRF_NO_MEMORY;
}
