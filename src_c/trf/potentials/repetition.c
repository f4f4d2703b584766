/* A word's second use is near (kind 1), further (2), far (3), or the second word of a repeated pair
 * (4). Third uses, and the rest of a repeated phrase, are of kind 0 like first uses: a loop would
 * otherwise gain weight at every word.
 */
#include "trf/potentials/sentence.h"

enum { NEAR = 3, FURTHER = 8 };

void trf_repetition_run(const int32_t *words, const int64_t *offsets, size_t count,
                        const int32_t *bands, int cells, const float *weights, double *out) {
    for (size_t i = 0; i < count; i++) {
        const int32_t *sentence = words + offsets[i];
        trf_seen seen = {0};
        double sum = 0;
        for (int64_t t = 0, before = 0, run = 0; t < offsets[i + 1] - offsets[i]; t++) {
            const int distance = trf_seen_add(&seen, sentence, t);
            int cell = bands[sentence[t]] * TRF_REPEAT_KINDS;
            run = distance && distance == before ? run + 1 : 0;
            before = distance;
            if (distance && run < 2 && !trf_distance_back(sentence, t - distance))
                cell += run ? 4 : 1 + (distance > NEAR) + (distance > FURTHER);
            if (weights)
                sum += weights[cell];
            else
                out[i * cells + cell]++;
        }
        if (weights) out[i] += sum;
    }
}
