#include "core/team.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Some tens of microseconds: long enough for a running member, short if it has lost its core. */
enum { SPINS = 40000 };

struct trf_team {
    trf_task *task;
    void *shared;
    int members;
    trf_status status;
    atomic_int arrived, round;
    pthread_mutex_t lock;
    pthread_cond_t turned;
};

typedef struct {
    trf_team *team;
    int number;
    pthread_t thread;
} member;

void trf_team_meet(trf_team *team) {
    if (team->members == 1) return;
    int round = atomic_load(&team->round);
    if (atomic_fetch_add(&team->arrived, 1) + 1 == team->members) {
        atomic_store(&team->arrived, 0);
        pthread_mutex_lock(&team->lock);
        atomic_fetch_add(&team->round, 1);
        pthread_cond_broadcast(&team->turned);
        pthread_mutex_unlock(&team->lock);
        return;
    }
    for (int spin = 0; spin < SPINS; spin++)
        if (atomic_load(&team->round) != round) return;
    pthread_mutex_lock(&team->lock);
    while (atomic_load(&team->round) == round) pthread_cond_wait(&team->turned, &team->lock);
    pthread_mutex_unlock(&team->lock);
}

static void *work(void *argument) {
    member *self = argument;
    trf_team *team = self->team;
    /* The lock is held until every thread exists: a team with one missing would never meet. */
    pthread_mutex_lock(&team->lock);
    pthread_mutex_unlock(&team->lock);
    if (team->status == TRF_OK) team->task(team->shared, team, self->number, team->members);
    return NULL;
}

trf_status trf_team_run(int members, trf_task *task, void *shared) {
    trf_team team = {.task = task, .shared = shared, .members = members,
                     .lock = PTHREAD_MUTEX_INITIALIZER, .turned = PTHREAD_COND_INITIALIZER};
    if (members < 1) return TRF_INVALID;
    member *all = calloc((size_t)members, sizeof *all);
    if (!all) return TRF_NO_MEMORY;
    int started = 1;
    pthread_mutex_lock(&team.lock);
    for (; started < members; started++) {
        all[started] = (member){.team = &team, .number = started};
        if (pthread_create(&all[started].thread, NULL, work, &all[started])) {
            team.status = TRF_NO_THREAD;
            break;
        }
    }
    pthread_mutex_unlock(&team.lock);
    if (team.status == TRF_OK) task(shared, &team, 0, members);
    for (int i = 1; i < started; i++) pthread_join(all[i].thread, NULL);
    free(all);
    return team.status;
}
