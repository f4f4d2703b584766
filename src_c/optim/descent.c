#include "optim/descent.h"

#include "core/memory.h"
#include "core/team.h"

/* A smaller share is done sooner than a thread starts. */
enum { MIN_SHARE = 1 << 16 };

typedef struct {
    const trf_descent *descent;
    trf_pass pass;
    trf_simd level;
    double *sums; /* [member][TRF_PASS_SUMS] */
} job;

static void run_share(void *shared, trf_team *team, int member, int members) {
    (void)team;
    const job *work = shared;
    size_t size = work->descent->size;
    TRF_SIMD_PICK(work->level, trf_optim_pass_range)(
        work->descent, work->pass, trf_team_share(size, member, members),
        trf_team_share(size, member + 1, members), work->sums + member * TRF_PASS_SUMS);
}

trf_status trf_optim_pass(const trf_descent *descent, trf_pass pass, trf_simd level, int threads,
                          double *sums) {
    if (descent->pairs > TRF_MAX_PAIRS || (pass == TRF_PASS_ACCEPT && descent->pairs < 1))
        return TRF_INVALID;
    size_t useful = descent->size / MIN_SHARE + 1;
    int members = useful < (size_t)threads ? (int)useful : threads;
    job work = {descent, pass, level, trf_memory_zeros(members * TRF_PASS_SUMS, sizeof(double))};
    if (!work.sums) return TRF_NO_MEMORY;
    trf_status status = trf_team_run(members, run_share, &work);
    for (int k = 0; k < TRF_PASS_SUMS; k++) {
        sums[k] = 0;
        for (int member = 0; member < members; member++)
            sums[k] += work.sums[member * TRF_PASS_SUMS + k];
    }
    free(work.sums);
    return status;
}
