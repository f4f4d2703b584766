/* L-BFGS's two-loop recursion in three passes, where the textbook's takes four for each pair.
 *
 *   first loop, newest pair first:   a_i = s_i.(g - sum_{j>i} a_j y_j) / s_i.y_i
 *   between the loops:               d = -t D (g - sum a_i y_i)
 *   second loop, oldest pair first:  c_i = -a_i - y_i.(d + sum_{j<i} c_j s_j) / s_i.y_i
 *
 * Given s_i.g, y_i.d and s_i.y_j, both loops are arithmetic on a few numbers, which the caller
 * does. A pass works on a block that stays in the first-level cache, so each vector is read once.
 * Hazard: products of floats overflow and their long sums drift, so both are taken in doubles.
 */
#include <math.h>

#include "core/dvec.h"
#include "optim/descent.h"

/* A pass reads more streams than the processor follows by itself, so they are fetched AHEAD. */
enum { BLOCK = 256, AHEAD = 2 * BLOCK, STRIDE = 2 * TRF_DLANES, LINE = 16 };

/* Weights that share their penalties. */
typedef struct {
    size_t at, count;
    double l1, l2;
} block;

static double total(const double *terms, size_t count) {
    trf_dvec even = {0}, odd = {0};
    size_t i = 0;
    for (; i + STRIDE <= count; i += STRIDE) {
        even += trf_dload(terms + i);
        odd += trf_dload(terms + i + TRF_DLANES);
    }
    double sum = trf_dsum_lanes(even + odd);
    for (; i < count; i++) sum += terms[i];
    return sum;
}

static double dot(const float *a, const double *b, size_t count) {
    trf_dvec even = {0}, odd = {0};
    size_t i = 0;
    for (; i + STRIDE <= count; i += STRIDE) {
        __builtin_prefetch(a + i + AHEAD);
        even += trf_dwiden(a + i) * trf_dload(b + i);
        odd += trf_dwiden(a + i + TRF_DLANES) * trf_dload(b + i + TRF_DLANES);
    }
    double sum = trf_dsum_lanes(even + odd);
    for (; i < count; i++) sum += a[i] * b[i];
    return sum;
}

static float *of_pair(const trf_descent *v, float *vectors, int pair, block b) {
    return vectors + (size_t)v->slots[pair] * v->size + b.at;
}

/* out = D in */
static void precondition(const trf_descent *v, block b, const double *in, double *restrict out) {
    if (!v->curvature) {
        memcpy(out, in, b.count * sizeof *out);
        return;
    }
    const float *curvature = v->curvature + b.at, prior = (float)(2 * b.l2), least = 1e-6f;
    for (size_t i = 0; i < b.count; i++) {
        float sum = curvature[i] + prior;
        out[i] = in[i] * (1 / (sum > least ? sum : least));
    }
}

/* Andrew and Gao's OWL-QN holds every weight's direction to the sign of -g. That tames features of
 * uneven scale, but throws curvature away where the objective is smooth. A preconditioner does the
 * first job, so with one only the weights at zero are held, and the rest move as in L-BFGS. */
static int holds_only_zeros(const trf_descent *v, block b) { return b.l1 > 0 && v->curvature; }

static void move(const trf_descent *v, block b, double *sums) {
    const double *w = v->weights + b.at, t = v->scale;
    const float *d = v->direction + b.at;
    double *restrict trial = v->trial + b.at;
    double penalty[BLOCK], step[BLOCK];
    for (size_t i = 0; i < b.count; i++) {
        double next = w[i] + t * d[i];
        trial[i] = next = b.l1 * next * w[i] < 0 ? 0 : next;
        penalty[i] = b.l1 * fabs(next) + b.l2 * next * next;
        step[i] = next - w[i];
    }
    sums[0] += total(penalty, b.count);
    sums[1] += dot(v->ascent + b.at, step, b.count);
}

static void slope(const trf_descent *v, block b, double *sums) {
    const double *w = v->trial + b.at, *loss = v->trial_gradient + b.at;
    double g[BLOCK];
    for (size_t i = 0; i < b.count; i++) {
        double moving = loss[i] + 2 * b.l2 * w[i] + copysign(b.l1, w[i]);
        g[i] = ((b.l1 > 0) & (w[i] == 0)) ? 0 : moving;
    }
    sums[0] += dot(v->direction + b.at, g, b.count);
}

static void accept(const trf_descent *v, block b, double *sums) {
    const double *w = v->trial + b.at, *loss = v->trial_gradient + b.at;
    const double *old_w = v->weights + b.at, *old_loss = v->gradient + b.at;
    float *restrict ascent = v->ascent + b.at;
    float *restrict step = of_pair(v, v->steps, v->pairs - 1, b);
    float *restrict change = of_pair(v, v->changes, v->pairs - 1, b);
    const int only_zeros = holds_only_zeros(v, b);
    double g[BLOCK], y[BLOCK], scratch[BLOCK];
    for (size_t i = 0; i < b.count; i++) {
        double smooth = loss[i] + 2 * b.l2 * w[i], excess = fabs(smooth) - b.l1;
        double at_zero = copysign(excess < 0 ? 0 : excess, smooth);
        g[i] = w[i] == 0 ? at_zero : smooth + copysign(b.l1, w[i]);
        double s = w[i] - old_w[i], difference = loss[i] - old_loss[i] + 2 * b.l2 * s;
        /* A weight that l1 holds at zero is no variable: its y would only shorten the steps. */
        y[i] = (only_zeros & (s == 0)) ? 0 : difference;
        ascent[i] = (float)g[i];
        step[i] = (float)s;
        change[i] = (float)y[i];
        scratch[i] = w[i] != 0 ? 1.0 : 0.0;
    }
    sums[5] += total(scratch, b.count);
    sums[0] += dot(ascent, g, b.count);
    precondition(v, b, g, scratch);
    sums[1] += dot(ascent, scratch, b.count);
    precondition(v, b, y, scratch);
    sums[2] += dot(change, scratch, b.count);
    sums[3] += dot(ascent, y, b.count);
    for (size_t i = 0; i < b.count; i++) scratch[i] = w[i] * w[i];
    sums[4] += total(scratch, b.count);
    for (int pair = 0; pair < v->pairs; pair++) {
        const float *s = of_pair(v, v->steps, pair, b);
        sums[6 + 2 * pair] += dot(s, g, b.count);
        sums[7 + 2 * pair] += dot(s, y, b.count);
    }
}

/* out += sum c_i vectors_i */
static void add_pairs(const trf_descent *v, float *vectors, block b, double *restrict out) {
    for (int pair = 0; pair < v->pairs; pair++) {
        const float *vector = of_pair(v, vectors, pair, b);
        for (size_t i = 0; i < b.count; i += LINE) __builtin_prefetch(vector + i + AHEAD);
        for (size_t i = 0; i < b.count; i++) out[i] += v->factors[pair] * vector[i];
    }
}

static void first_loop(const trf_descent *v, block b, double *sums) {
    double q[BLOCK], d[BLOCK];
    for (size_t i = 0; i < b.count; i++) q[i] = -v->ascent[b.at + i];
    add_pairs(v, v->changes, b, q);
    precondition(v, b, q, d);
    for (size_t i = 0; i < b.count; i++) v->direction[b.at + i] = (float)(d[i] *= v->scale);
    for (int pair = 0; pair < v->pairs; pair++)
        sums[pair] += dot(of_pair(v, v->changes, pair, b), d, b.count);
}

static void second_loop(const trf_descent *v, block b, double *sums) {
    const float *g = v->ascent + b.at;
    double d[BLOCK];
    for (size_t i = 0; i < b.count; i++) d[i] = v->direction[b.at + i];
    add_pairs(v, v->steps, b, d);
    const int all = !holds_only_zeros(v, b);
    if (b.l1 > 0)
        for (size_t i = 0; i < b.count; i++)
            d[i] = ((all | (v->weights[b.at + i] == 0)) & (d[i] * g[i] >= 0)) ? 0 : d[i];
    for (size_t i = 0; i < b.count; i++) v->direction[b.at + i] = (float)d[i];
    sums[0] += dot(g, d, b.count);
}

void TRF_SIMD(trf_optim_pass_range)(const trf_descent *v, trf_pass pass, size_t begin, size_t end,
                                    double *sums) {
    while (begin < end) {
        int penalized = begin < v->penalized;
        size_t left = (penalized && v->penalized < end ? v->penalized : end) - begin;
        block b = {begin, left < BLOCK ? left : BLOCK, penalized * v->l1, penalized * v->l2};
        switch (pass) {
        case TRF_PASS_MOVE: move(v, b, sums); break;
        case TRF_PASS_SLOPE: slope(v, b, sums); break;
        case TRF_PASS_ACCEPT: accept(v, b, sums); break;
        case TRF_PASS_FIRST_LOOP: first_loop(v, b, sums); break;
        case TRF_PASS_SECOND_LOOP: second_loop(v, b, sums); break;
        }
        begin += b.count;
    }
}
