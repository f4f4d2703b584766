#include "trf/training/joint.h"

#include "core/memory.h"
#include "core/team.h"
#include "trf/features/tree.h"

enum { BLOCK = 1024, AHEAD = 16 }; /* Features are dealt to slices and threads in blocks. */

typedef struct {
    const trf_field *field;
    const trf_joint_step *step;
    size_t *firsts, *lasts; /* [count], where each sample's features lie in `listed`. */
    int32_t *listed;
} job;

static void list(job *j, int32_t sample) {
    const int32_t *sentence = j->step->sentences + (size_t)sample * j->step->width;
    size_t found[3 * TRF_MAX_PLACEMENTS], last = j->firsts[sample];
    for (int t = 1; t == 1 || sentence[t - 1] != trf_end(&j->field->layout); t++) {
        const int size = trf_find_features(j->field, sentence + t, 0, t, found);
        for (int k = 0; k < size; k++) j->listed[last++] = (int32_t)found[k];
    }
    j->lasts[sample] = last;
}

static void pull(const trf_joint_step *step, float *restrict weights, size_t first, size_t last) {
    const float gain = step->gain * step->slices, share = step->share;
    const float *restrict pulls = step->pulls, *restrict decays = step->decays;
    float *restrict averages = step->averages;
    for (size_t i = first; i < last; i++) {
        const float move = gain * (pulls[i] - decays[i] * weights[i]);
        /* The samples met the weight halfway between its values before and after a pull. */
        if (averages) averages[i] += share * (weights[i] + move / 2 - averages[i]);
        weights[i] += move;
    }
}

static void ascend(void *shared, trf_team *team, int member, int members) {
    job *j = shared;
    const trf_joint_step *step = j->step;
    float *weights = j->field->weights;
    for (int32_t sample = member; sample < step->count; sample += members) list(j, sample);
    trf_team_meet(team);
    for (int32_t sample = 0; sample < step->count; sample++) {
        const float push = (float)(step->gain * step->importances[sample]);
        for (size_t k = j->firsts[sample]; k < j->lasts[sample]; k++) {
            if (k + AHEAD < j->lasts[sample]) trf_fetch(step->scales + j->listed[k + AHEAD]);
            const int32_t feature = j->listed[k];
            if (feature / BLOCK % members == member) weights[feature] -= push * step->scales[feature];
        }
    }
    trf_team_meet(team);
    const size_t stride = (size_t)BLOCK * step->slices;
    for (size_t first = BLOCK * step->slice + stride * member; first < step->features;
         first += stride * members)
        pull(step, weights, first, first + BLOCK < step->features ? first + BLOCK : step->features);
}

trf_status TRF_SIMD(trf_joint_ascend)(const trf_field *field, const trf_joint_step *step,
                                      int threads) {
    job j = {field, step, .firsts = trf_memory_zeros(2 * step->count, sizeof(size_t))};
    if (!j.firsts) return TRF_NO_MEMORY;
    j.lasts = j.firsts + step->count;
    size_t room = 0;
    for (int32_t sample = 0; sample < step->count; sample++) {
        j.firsts[sample] = room;
        const int length = trf_length(&field->layout, step->sentences + (size_t)sample * step->width);
        room += (size_t)3 * field->layout.placement_count * (length + 1);
    }
    j.listed = malloc(room * sizeof *j.listed);
    const trf_status status = j.listed ? trf_team_run(threads, ascend, &j) : TRF_NO_MEMORY;
    free(j.listed);
    free(j.firsts);
    return status;
}
