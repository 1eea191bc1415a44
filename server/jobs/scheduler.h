/* The threads, and the queues that feed them. Only scheduler_claim_key and scheduler_is_held_up
 * are for use off the loop. */
#ifndef KILN_SERVER_SCHEDULER_H
#define KILN_SERVER_SCHEDULER_H

#include "server/jobs/job.h"

typedef struct Scheduler Scheduler;

typedef struct {
    uint32_t queued;     /* waiting for a worker */
    uint32_t running;    /* on a worker */
    uint32_t looking_up; /* likely to want a worker in a moment */
} JobCounts;

/* Threads start when first needed. `on_return` gets each job back, on the loop. */
Scheduler *scheduler_create(uv_loop_t *loop, uint32_t workers, void (*on_return)(Job *job));
/* No job may be left. */
void scheduler_destroy(Scheduler *scheduler);

/* Hands the job over. If no thread can be started, it comes back failed. */
void scheduler_submit(Scheduler *scheduler, Job *job, Queue queue);

/* Has the job come back soon: at once if it is queued, else when its thread notices. */
void scheduler_cancel(Scheduler *scheduler, Job *job);

/* Takes the job out of its queue. False if a thread has it, or it is on its way back. */
bool scheduler_recall(Scheduler *scheduler, Job *job);

/* Keeps the job from starting another step, or lets it go on. */
void scheduler_set_paused(Scheduler *scheduler, Job *job, bool is_paused);

/* The queue that the job waits in, or QUEUE_NONE. */
Queue scheduler_queue_of(Scheduler *scheduler, const Job *job);

/* Moves the job to another connection's lanes. */
void scheduler_set_owner(Scheduler *scheduler, Job *job, Connection *owner);

/* Makes this the one job that produces job->key. False if another already is. */
bool scheduler_claim_key(Scheduler *scheduler, Job *job);
void scheduler_release_key(Scheduler *scheduler, Job *job);
Job *scheduler_find_key(Scheduler *scheduler, const CacheKey *key);

/* Whether every worker is busy, and none is likely to be free in a moment. */
bool scheduler_is_held_up(Scheduler *scheduler);

JobCounts scheduler_counts(Scheduler *scheduler);

/* The step that the job is running, or QUEUE_NONE. */
Queue scheduler_running_step(Scheduler *scheduler, const Job *job);

#endif
