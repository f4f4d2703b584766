/* Jensen's inequality bounds the objective by a sum of terms in one weight each. The step d that
 * minimises the bound for a weight w solves
 *
 *   sum_k expected_k exp(total_k d) + 2 l2 (w + d) = observed,
 *
 * a polynomial in exp(d) where there is no prior. Its left side is convex and rises, so Newton's
 * method finds d. Hazard: from below the root, a Newton step can overshoot until exp overflows.
 * Steps upward are held to 1 / total, which also keeps each of them an improvement.
 */
#include "optim/scaling.h"

#include <math.h>

#include "core/memory.h"
#include "core/team.h"

enum { MIN_SHARE = 1 << 16, MAX_ROUNDS = 20 };

/* Newton's error is about the square of its last step. */
static const double SETTLED = 0.01;

/* Gives d, and the objective's derivative at d = 0. */
static inline double solve(const double *expected, const double *totals, size_t terms,
                           double observed, double weight, double prior, double *derivative) {
    double d = 0;
    for (int round = 0; round < MAX_ROUNDS; round++) {
        double excess = prior * (weight + d) - observed, rise = prior, largest = 0;
        for (size_t k = 0; k < terms; k++) {
            if (!(expected[k] > 0)) continue;
            double term = round ? expected[k] * exp(totals[k] * d) : expected[k];
            excess += term;
            rise += totals[k] * term;
            largest = totals[k] > largest ? totals[k] : largest;
        }
        if (!round) *derivative = excess;
        if (!(rise > 0)) break;
        /* An unseen feature with no prior has its root at minus infinity: any step down will do. */
        if (observed == 0 && prior == 0) return -MAX_ROUNDS / largest;
        double step = -excess / rise;
        d += step * largest > 1 ? 1 / largest : step;
        if (fabs(step) * largest < SETTLED) break;
    }
    return d;
}

typedef struct {
    const trf_scaling *scaling;
    trf_scaling_sums *sums; /* [member] */
} job;

static void run_share(void *shared, trf_team *team, int member, int members) {
    (void)team;
    const job *work = shared;
    const trf_scaling s = *work->scaling;
    trf_scaling_sums sums = {0};
    size_t end = trf_team_share(s.size, member + 1, members);
    for (size_t i = trf_team_share(s.size, member, members); i < end; i++) {
        double l2 = i < s.penalized ? s.l2 : 0, w = s.weights[i], g, d;
        if (s.offsets)
            d = solve(s.expected + s.offsets[i], s.totals + s.offsets[i],
                      (size_t)(s.offsets[i + 1] - s.offsets[i]), s.observed[i], w, 2 * l2, &g);
        else
            d = solve(s.expected + i, s.totals, 1, s.observed[i], w, 2 * l2, &g);
        s.next[i] = w + d;
        sums.penalty += l2 * w * w;
        sums.squared_gradient += g * g;
        sums.squared_weights += w * w;
        sums.active += w != 0;
    }
    work->sums[member] = sums;
}

trf_status trf_optim_scale(const trf_scaling *scaling, int threads, trf_scaling_sums *sums) {
    size_t useful = scaling->size / MIN_SHARE + 1;
    int members = useful < (size_t)threads ? (int)useful : threads;
    job work = {scaling, trf_memory_zeros((size_t)members, sizeof *sums)};
    if (!work.sums) return TRF_NO_MEMORY;
    trf_status status = trf_team_run(members, run_share, &work);
    *sums = (trf_scaling_sums){0};
    for (int member = 0; member < members; member++) {
        sums->penalty += work.sums[member].penalty;
        sums->squared_gradient += work.sums[member].squared_gradient;
        sums->squared_weights += work.sums[member].squared_weights;
        sums->active += work.sums[member].active;
    }
    free(work.sums);
    return status;
}
