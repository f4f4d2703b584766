#include "maxent/maxent.h"

#include "core/memory.h"
#include "core/team.h"

/* Fewer multiplications than this are done sooner than a thread starts. */
enum { MIN_SHARE = 1 << 18 };

typedef struct {
    const trf_maxent *model;
    trf_maxent_step step;
    trf_simd level;
    double *losses; /* [member] */
} job;

/* The work before a line or group: its entries, and a little for each line. */
static size_t work_before(const job *work, size_t item) {
    size_t line = work->step == TRF_MAXENT_EXPECT ? (size_t)work->model->targets.starts[item] : item;
    return (size_t)work->model->matrix.offsets[line] + 2 * line;
}

static size_t item_count(const job *work) {
    return work->step == TRF_MAXENT_EXPECT ? work->model->targets.groups : work->model->matrix.lines;
}

static size_t first_item(const job *work, int member, int members) {
    size_t low = 0, high = item_count(work);
    size_t wanted = trf_team_share(work_before(work, high), member, members);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (work_before(work, middle) < wanted) low = middle + 1;
        else high = middle;
    }
    return low;
}

static void run_share(void *shared, trf_team *team, int member, int members) {
    (void)team;
    const job *work = shared;
    work->losses[member] = TRF_SIMD_PICK(work->level, trf_maxent_range)(
        work->model, work->step, first_item(work, member, members),
        first_item(work, member + 1, members));
}

trf_status trf_maxent_run(const trf_maxent *model, trf_maxent_step step, trf_simd level,
                          int threads, double *loss) {
    job work = {model, step, level, trf_memory_zeros((size_t)threads, sizeof(double))};
    if (!work.losses) return TRF_NO_MEMORY;
    size_t useful = work_before(&work, item_count(&work)) * model->pairs.labels / MIN_SHARE + 1;
    int members = useful < (size_t)threads ? (int)useful : threads;
    trf_status status = trf_team_run(members, run_share, &work);
    *loss = 0;
    for (int member = 0; member < members; member++) *loss += work.losses[member];
    free(work.losses);
    return status;
}

trf_status trf_maxent_descend(const trf_maxent *model, const trf_maxent_steps *steps, trf_simd level) {
    float *scores = trf_memory_zeros(model->pairs.labels, sizeof *scores);
    double *odds = trf_memory_zeros(model->pairs.labels, sizeof *odds);
    const trf_status status = scores && odds ? TRF_OK : TRF_NO_MEMORY;
    if (status == TRF_OK) TRF_SIMD_PICK(level, trf_maxent_step_through)(model, steps, scores, odds);
    free(scores);
    free(odds);
    return status;
}

trf_status trf_maxent_ascend(const trf_maxent *model, trf_maxent_dual *dual, trf_simd level) {
    float *scores = trf_memory_zeros(dual->width, sizeof *scores);
    double *room = trf_memory_zeros(3 * dual->width, sizeof *room);
    const trf_status status = scores && room ? TRF_OK : TRF_NO_MEMORY;
    if (status == TRF_OK) TRF_SIMD_PICK(level, trf_maxent_ascend_through)(model, dual, scores, room);
    free(scores);
    free(room);
    return status;
}
