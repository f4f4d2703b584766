/* The heat bath: p(s_i = +1 | the rest) = σ(2 (h_i + Σ_j J_ij s_j)).
 *
 * Spins of one colour share no edge, so a block of them is drawn at once, with no spin waiting for
 * the one before. On a square lattice the colours are a chessboard's. Uniforms have 23 bits, so a
 * flip less likely than 6e-8 never happens.
 */
#include "fields/ising.h"
#include "fields/logistic.h"

enum { BLOCK = 256 };

TRF_INLINE void draw_block(const trf_ising *model, const int32_t *sites, size_t count, float *spins,
                           trf_rng rng) {
    float drawn[BLOCK + TRF_LANES], noise[BLOCK + TRF_LANES];
    for (size_t i = 0; i < count; i++) {
        float field = model->fields[sites[i]];
        for (int32_t k = model->offsets[sites[i]]; k < model->offsets[sites[i] + 1]; k++)
            field += model->couplings[k] * spins[model->neighbours[k]];
        drawn[i] = field;
    }
    trf_store(drawn + count, trf_splat(0));
    for (size_t i = 0; i < count; i += TRF_LANES)
        for (size_t lane = 0; lane < TRF_LANES; lane++) noise[i + lane] = trf_logistic_uniform(&rng);
    for (size_t i = 0; i < count; i += TRF_LANES) {
        trf_ivec up = trf_load(noise + i) < trf_logistic(2.0f * trf_load(drawn + i));
        trf_store(drawn + i, trf_select(up, trf_splat(1), trf_splat(-1)));
    }
    for (size_t i = 0; i < count; i++) spins[sites[i]] = drawn[i];
}

void TRF_SIMD(trf_ising_sweep)(const trf_ising *model, size_t sweeps, float *chains, trf_rng *rngs,
                               size_t count) {
    for (size_t chain = 0; chain < count; chain++) {
        trf_rng rng = rngs[chain];
        for (size_t sweep = 0; sweep < sweeps; sweep++)
            for (size_t colour = 0; colour < model->colours; colour++) {
                size_t end = (size_t)model->colour_offsets[colour + 1];
                for (size_t at = (size_t)model->colour_offsets[colour]; at < end; at += BLOCK)
                    draw_block(model, model->order + at, end - at < BLOCK ? end - at : BLOCK,
                               chains + chain * model->spins, trf_rng_bits(&rng));
            }
        rngs[chain] = rng;
    }
}
