/* Threads that work in lockstep, for steps too short to start threads for. A team lives for one
 * call, so it is safe after fork. Coarser work uses trfkit._core.parallel instead. */
#ifndef TRF_TEAM_H
#define TRF_TEAM_H

#include <stddef.h>

#include "core/status.h"

typedef struct trf_team trf_team;
typedef void trf_task(void *shared, trf_team *team, int member, int members);

/* Run `task` on `members` threads, the caller's included, and wait for all of them. */
trf_status trf_team_run(int members, trf_task *task, void *shared);

/* Wait until every member has come here. Their earlier writes are then visible to all. */
void trf_team_meet(trf_team *team);

/* Where a member's share of `count` items begins; the next member's begins where it ends. */
static inline size_t trf_team_share(size_t count, int member, int members) {
    return count * (size_t)member / (size_t)members;
}

#endif
