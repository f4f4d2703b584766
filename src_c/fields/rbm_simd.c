/* Given one layer, the other's units are independent: p(h_j = 1 | v) = σ(c_j + Σ_i v_i W_ij).
 *
 * Each lane of a vector is a different row or chain. A weight is then read once for all of them, in
 * either direction, and W needs no padding or transposed copy. Arithmetic is in floats; whatever
 * adds up over many units or sweeps goes into doubles.
 */
#include <math.h>

#include "core/memory.h"
#include "fields/logistic.h"
#include "fields/rbm.h"

/* How many sums stay in registers at once. */
enum { TILE = TRF_LANES == 16 ? 16 : 8 };

static size_t lanes_left(size_t count, size_t at) {
    return count - at < TRF_LANES ? count - at : TRF_LANES;
}

static void to_lanes(const float *rows, size_t lanes, size_t units, trf_vec *to) {
    for (size_t lane = 0; lane < lanes; lane++)
        for (size_t i = 0; i < units; i++) to[i][lane] = rows[lane * units + i];
}

static void from_lanes(const trf_vec *from, size_t lanes, size_t units, float *rows) {
    for (size_t lane = 0; lane < lanes; lane++)
        for (size_t i = 0; i < units; i++) rows[lane * units + i] = from[i][lane];
}

TRF_INLINE void project_tile(const trf_rbm_layer *layer, size_t stride, const trf_vec *in,
                             size_t first, size_t width, trf_vec *out) {
    trf_vec sums[TILE];
    const float *weights = layer->weights + first * stride;
    for (size_t j = 0; j < width; j++) sums[j] = trf_splat(layer->bias[first + j]);
    for (size_t i = 0; i < layer->inputs; i++, weights += layer->input_stride)
        for (size_t j = 0; j < width; j++) sums[j] += weights[j * stride] * in[i];
    for (size_t j = 0; j < width; j++) out[first + j] = sums[j];
}

/* Every output's total input. */
static void project(const trf_rbm_layer *layer, const trf_vec *in, trf_vec *out) {
    size_t j = 0, stride = layer->output_stride;
    for (; stride == 1 && j + TILE <= layer->outputs; j += TILE)
        project_tile(layer, 1, in, j, TILE, out);
    for (; j + 8 <= layer->outputs; j += 8) project_tile(layer, stride, in, j, 8, out);
    for (; j + 4 <= layer->outputs; j += 4) project_tile(layer, stride, in, j, 4, out);
    for (; j < layer->outputs; j++) project_tile(layer, stride, in, j, 1, out);
}

TRF_INLINE trf_vec draw(trf_vec probability, trf_rng *rngs) {
    float noise[TRF_LANES];
#pragma GCC unroll 1 /* Left as a loop, it becomes vector code. */
    for (int lane = 0; lane < TRF_LANES; lane++) noise[lane] = trf_logistic_uniform(&rngs[lane]);
    return trf_select(trf_load(noise) < probability, trf_splat(1), trf_splat(0));
}

/* ln(1 + e^x) = max(x, 0) + ln(1 + e^−|x|). The last factors lie in (1, 2], so a hundred of them
 * multiply without overflow and share one logarithm. */
static void add_softplus(const trf_vec *x, size_t units, size_t lanes, double *sums) {
    for (size_t first = 0; first < units; first += 100) {
        trf_vec linear = trf_splat(0), product = trf_splat(1);
        for (size_t j = first; j < units && j < first + 100; j++) {
            linear += trf_max(x[j], trf_splat(0));
            product += product * trf_exp(trf_min(x[j], -x[j]));
        }
        for (size_t lane = 0; lane < lanes; lane++) sums[lane] += linear[lane] + log(product[lane]);
    }
}

trf_status TRF_SIMD(trf_rbm_sum_out)(const trf_rbm_layer *layer, const float *rows, size_t count,
                                     double *sums) {
    trf_vec *in = trf_memory_zeros(layer->inputs + layer->outputs, sizeof *in);
    if (!in) return TRF_NO_MEMORY;
    memset(sums, 0, count * sizeof *sums);
    for (size_t at = 0; at < count; at += TRF_LANES) {
        to_lanes(rows + at * layer->inputs, lanes_left(count, at), layer->inputs, in);
        project(layer, in, in + layer->inputs);
        add_softplus(in + layer->inputs, layer->outputs, lanes_left(count, at), sums + at);
    }
    free(in);
    return TRF_OK;
}

typedef struct {
    const trf_rbm_layer *up, *down;
    trf_vec *visible, *hidden;
    trf_rng rngs[TRF_LANES];
} chains;

/* Stops at the last draw of the visible units. */
static void sweep(chains *c, size_t sweeps) {
    for (;;) {
        for (size_t j = 0; j < c->up->outputs; j++) c->hidden[j] = draw(c->hidden[j], c->rngs);
        project(c->down, c->hidden, c->visible);
        for (size_t i = 0; i < c->up->inputs; i++)
            c->visible[i] = draw(trf_logistic(c->visible[i]), c->rngs);
        if (!--sweeps) return;
        project(c->up, c->visible, c->hidden);
        for (size_t j = 0; j < c->up->outputs; j++) c->hidden[j] = trf_logistic(c->hidden[j]);
    }
}

/* On the path, ln p_β(v, h) = a·v + β (b·v + c·h + vᵀWh − a·v). Draw h and v at `beta`, ready the
 * hidden units for `next`, and return the bracket, which is the slope of ln p_β. */
static trf_vec tempered_sweep(chains *c, const float *base, float beta, float next) {
    trf_vec slope = trf_splat(0);
    for (size_t j = 0; j < c->up->outputs; j++) {
        c->hidden[j] = draw(c->hidden[j], c->rngs);
        slope += c->up->bias[j] * c->hidden[j];
    }
    project(c->down, c->hidden, c->visible);
    for (size_t i = 0; i < c->up->inputs; i++) {
        trf_vec excess = c->visible[i] - base[i];
        c->visible[i] = draw(trf_logistic(base[i] + beta * excess), c->rngs);
        slope += excess * c->visible[i];
    }
    project(c->up, c->visible, c->hidden);
    for (size_t j = 0; j < c->up->outputs; j++) c->hidden[j] = trf_logistic(next * c->hidden[j]);
    return slope;
}

static void anneal(chains *c, const trf_rbm_path *path, size_t sweeps, size_t at, size_t lanes) {
    for (const double *beta = path->betas; beta < path->betas + sweeps; beta++) {
        trf_vec slope = tempered_sweep(c, path->base, (float)beta[0], (float)beta[1]);
        for (size_t lane = 0; lane < lanes; lane++)
            path->log_weights[at + lane] += (beta[1] - beta[0]) * slope[lane];
    }
}

trf_status TRF_SIMD(trf_rbm_sweep)(const trf_rbm_layer *up, const trf_rbm_layer *down,
                                   const trf_rbm_path *path, size_t sweeps, float *visible,
                                   float *hidden, trf_rng *rngs, size_t count) {
    chains c = {up, down, trf_memory_zeros(up->inputs + up->outputs, sizeof(trf_vec)), NULL, {0}};
    if (!c.visible) return TRF_NO_MEMORY;
    c.hidden = c.visible + up->inputs;
    for (size_t at = 0; at < count && sweeps; at += TRF_LANES) {
        size_t lanes = lanes_left(count, at);
        memcpy(c.rngs, rngs + at, lanes * sizeof *rngs);
        to_lanes(hidden + at * up->outputs, lanes, up->outputs, c.hidden);
        if (path)
            anneal(&c, path, sweeps, at, lanes);
        else
            sweep(&c, sweeps);
        from_lanes(c.visible, lanes, up->inputs, visible + at * up->inputs);
        if (path) from_lanes(c.hidden, lanes, up->outputs, hidden + at * up->outputs);
        memcpy(rngs + at, c.rngs, lanes * sizeof *rngs);
    }
    free(c.visible);
    /* Out of their lanes, the rows can skip their zeros. */
    return path || !sweeps ? TRF_OK : TRF_SIMD(trf_rbm_activate)(up, visible, count, hidden);
}
