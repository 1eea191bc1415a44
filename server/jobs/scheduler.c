/* Runs jobs' steps on four pools of threads: lookups, keys, workers and queries.
 *
 * One lock guards every queue. It is never held during a step, and a hit never takes it. */
#include "server/jobs/scheduler.h"

#include "compiler/compiler.h"
#include "server/jobs/table.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

enum {
    LOOKUP_THREADS = 2,
    KEY_THREADS = 2,
    QUERY_THREADS = 4,
    /* Lowering goes before assembly, but a worker does no more than this of it in a row. */
    LOWERING_TURN_NS = 20 * 1000 * 1000,
    /* Most lowering is over by then, so its worker is still worth waiting for. */
    QUICK_STEP_NS = 2 * 1000 * 1000,
    LINGER_NS = 200 * 1000,
};

typedef enum { POOL_LOOKUP, POOL_KEY, POOL_WORK, POOL_QUERY, POOL_COUNT } PoolName;

static const PoolName pool_of_queue[QUEUE_COUNT] = {
    [QUEUE_LOOKUP] = POOL_LOOKUP, [QUEUE_KEY] = POOL_KEY,     [QUEUE_LOWER] = POOL_WORK,
    [QUEUE_ASSEMBLE] = POOL_WORK, [QUEUE_QUERY] = POOL_QUERY,
};

typedef struct {
    Scheduler *scheduler;
    const char *name;
    Queue first;
    Queue second;
    uint32_t limit;
    pthread_cond_t has_work;
    pthread_t *threads;
    uint32_t thread_count;
    _Atomic uint32_t queued; /* changed under the lock; a lingering worker reads it without */
    uint32_t running;
    uint64_t quick_until_ns; /* when the step that began last will have proved slow */
} Pool;

struct Scheduler {
    pthread_mutex_t lock;
    Lane queues[QUEUE_COUNT];
    Pool pools[POOL_COUNT];
    Table keys;
    Link returned;
    bool stopping;
    uv_async_t wakeup;
    void (*on_return)(Job *job);
    pthread_t threads[];
};

#define JOB_OF(pointer) LIST_ITEM(pointer, Job, queue_link)

static Pool *pool_for(Scheduler *scheduler, Queue queue) {
    return &scheduler->pools[pool_of_queue[queue]];
}

static void *run_thread(void *argument);

static void start_thread(Pool *pool) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return;
    pthread_attr_setstacksize(&attributes, COMPILER_STACK_BYTES);
    if (pthread_create(&pool->threads[pool->thread_count], &attributes, run_thread, pool) == 0)
        pool->thread_count++;
    pthread_attr_destroy(&attributes);
}

/* Each of the next three is called with the lock held. */

static void give_back(Scheduler *scheduler, Job *job) {
    job->place = JOB_RETURNED;
    list_append(&scheduler->returned, &job->queue_link);
}

/* Returns the pool to wake, or null when the job went back to the loop or is paused. */
static Pool *place_job(Scheduler *scheduler, Job *job, Queue queue) {
    Pool *pool = queue == QUEUE_NONE || job->cancelled ? NULL : pool_for(scheduler, queue);
    if (pool && job->is_paused) {
        job->place = JOB_PAUSED;
        job->queue = queue;
        return NULL;
    }
    if (pool && pool->queued + pool->running >= pool->thread_count &&
        pool->thread_count < pool->limit)
        start_thread(pool);
    if (pool && pool->thread_count == 0)
        job_set_error(job, ERROR_BUSY, "the server cannot start a thread: try again");
    if (!pool || pool->thread_count == 0) {
        give_back(scheduler, job);
        return NULL;
    }
    job->place = JOB_QUEUED;
    job->queue = queue;
    job->queued_ns = uv_hrtime();
    lane_add(&scheduler->queues[queue], &job->owner->lanes[queue], &job->queue_link);
    pool->queued++;
    return pool;
}

static Job *take_job(Pool *pool, bool second_is_due) {
    Lane *queues = pool->scheduler->queues;
    Link *link = lane_next(&queues[second_is_due ? pool->second : pool->first]);
    if (!link)
        link = lane_next(&queues[second_is_due ? pool->first : pool->second]);
    Job *job = JOB_OF(link);
    job->place = JOB_RUNNING;
    uint64_t now_ns = uv_hrtime();
    job->stage_ns[STAGE_QUEUE] += now_ns - job->queued_ns;
    pool->quick_until_ns = job->queue == QUEUE_ASSEMBLE ? now_ns : now_ns + QUICK_STEP_NS;
    pool->queued--;
    pool->running++;
    return job;
}

/* Called without the lock, so that the thread that wakes need not wait for it. */
static void wake(Scheduler *scheduler, Pool *pool) {
    if (pool)
        pthread_cond_signal(&pool->has_work);
    else
        uv_async_send(&scheduler->wakeup);
}

/* Waking a thread takes longer than lowering a small kernel, and a client that has just had one
 * answer usually asks again. So the last worker to finish stays awake for a moment. */
static void linger(const Pool *pool) {
    uint64_t until_ns = uv_hrtime() + LINGER_NS;
    while (pool->queued == 0 && uv_hrtime() < until_ns)
        sched_yield();
}

static void *run_thread(void *argument) {
    Pool *pool = argument;
    Scheduler *scheduler = pool->scheduler;
    uint64_t turn_ns = 0;
    pthread_setname_np(pthread_self(), pool->name);
    for (;;) {
        pthread_mutex_lock(&scheduler->lock);
        while (pool->queued == 0 && !scheduler->stopping)
            pthread_cond_wait(&pool->has_work, &scheduler->lock);
        Job *job = pool->queued ? take_job(pool, turn_ns >= LOWERING_TURN_NS) : NULL;
        pthread_mutex_unlock(&scheduler->lock);
        if (!job)
            return NULL;

        uint64_t started_ns = uv_hrtime();
        Queue next = job_step(job);
        turn_ns = job->queue == pool->second ? 0 : turn_ns + uv_hrtime() - started_ns;

        pthread_mutex_lock(&scheduler->lock);
        pool->running--;
        bool lingers = job->queue == QUEUE_LOWER && pool->running == 0;
        Pool *next_pool = place_job(scheduler, job, next);
        pthread_mutex_unlock(&scheduler->lock);
        if (next_pool != pool)
            wake(scheduler, next_pool);
        if (lingers)
            linger(pool);
    }
}

static void on_wakeup(uv_async_t *wakeup) {
    Scheduler *scheduler = wakeup->data;
    Link returned;
    pthread_mutex_lock(&scheduler->lock);
    list_take(&returned, &scheduler->returned);
    pthread_mutex_unlock(&scheduler->lock);
    for (Link *link; (link = list_pop(&returned));) {
        JOB_OF(link)->place = JOB_ON_LOOP;
        scheduler->on_return(JOB_OF(link));
    }
}

Scheduler *scheduler_create(uv_loop_t *loop, uint32_t workers, void (*on_return)(Job *job)) {
    size_t thread_count = LOOKUP_THREADS + KEY_THREADS + workers + QUERY_THREADS;
    Scheduler *scheduler = calloc(1, sizeof *scheduler + thread_count * sizeof(pthread_t));
    if (!scheduler || uv_async_init(loop, &scheduler->wakeup, on_wakeup) != 0) {
        free(scheduler);
        return NULL;
    }
    Pool *pools = scheduler->pools;
    pools[POOL_LOOKUP] = (Pool){scheduler, "lookup", QUEUE_LOOKUP, QUEUE_LOOKUP, LOOKUP_THREADS};
    pools[POOL_KEY] = (Pool){scheduler, "key", QUEUE_KEY, QUEUE_KEY, KEY_THREADS};
    pools[POOL_WORK] = (Pool){scheduler, "worker", QUEUE_LOWER, QUEUE_ASSEMBLE, workers};
    pools[POOL_QUERY] = (Pool){scheduler, "query", QUEUE_QUERY, QUEUE_QUERY, QUERY_THREADS};
    pthread_t *threads = scheduler->threads;
    for (Pool *pool = pools; pool < pools + POOL_COUNT; pool++) {
        pthread_cond_init(&pool->has_work, NULL);
        pool->threads = threads;
        threads += pool->limit;
    }
    pthread_mutex_init(&scheduler->lock, NULL);
    lanes_init(scheduler->queues, NULL);
    list_init(&scheduler->returned);
    scheduler->wakeup.data = scheduler;
    scheduler->on_return = on_return;
    return scheduler;
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

void scheduler_destroy(Scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lock);
    scheduler->stopping = true;
    pthread_mutex_unlock(&scheduler->lock);
    for (Pool *pool = scheduler->pools; pool < scheduler->pools + POOL_COUNT; pool++) {
        pthread_cond_broadcast(&pool->has_work);
        for (uint32_t i = 0; i < pool->thread_count; i++)
            pthread_join(pool->threads[i], NULL);
    }
    for (Pool *pool = scheduler->pools; pool < scheduler->pools + POOL_COUNT; pool++)
        pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&scheduler->lock);
    uv_close((uv_handle_t *)&scheduler->wakeup, on_closed);
}

void scheduler_submit(Scheduler *scheduler, Job *job, Queue queue) {
    pthread_mutex_lock(&scheduler->lock);
    Pool *pool = place_job(scheduler, job, queue);
    pthread_mutex_unlock(&scheduler->lock);
    wake(scheduler, pool);
}

static void drop_key(Scheduler *scheduler, Job *job) {
    if (job->holds_key)
        table_remove(&scheduler->keys, &job->key);
    job->holds_key = false;
}

static bool bring_to_loop(Scheduler *scheduler, Job *job) {
    if (job->place == JOB_QUEUED) {
        lane_remove(&job->owner->lanes[job->queue], &job->queue_link);
        pool_for(scheduler, job->queue)->queued--;
    }
    if (job->place == JOB_QUEUED || job->place == JOB_PAUSED)
        job->place = JOB_ON_LOOP;
    return job->place == JOB_ON_LOOP;
}

void scheduler_cancel(Scheduler *scheduler, Job *job) {
    pthread_mutex_lock(&scheduler->lock);
    job->cancelled = true;
    drop_key(scheduler, job);
    if (bring_to_loop(scheduler, job))
        give_back(scheduler, job);
    pthread_mutex_unlock(&scheduler->lock);
    wake(scheduler, NULL);
}

bool scheduler_recall(Scheduler *scheduler, Job *job) {
    pthread_mutex_lock(&scheduler->lock);
    bool recalled = bring_to_loop(scheduler, job);
    pthread_mutex_unlock(&scheduler->lock);
    return recalled;
}

void scheduler_set_paused(Scheduler *scheduler, Job *job, bool is_paused) {
    if (job->is_paused == is_paused)
        return;
    pthread_mutex_lock(&scheduler->lock);
    job->is_paused = is_paused;
    bool is_waiting = job->place != JOB_ON_LOOP && bring_to_loop(scheduler, job);
    Pool *pool = is_waiting ? place_job(scheduler, job, job->queue) : NULL;
    pthread_mutex_unlock(&scheduler->lock);
    if (is_waiting)
        wake(scheduler, pool);
}

Queue scheduler_queue_of(Scheduler *scheduler, const Job *job) {
    pthread_mutex_lock(&scheduler->lock);
    Queue queue = job->place == JOB_QUEUED ? job->queue : QUEUE_NONE;
    pthread_mutex_unlock(&scheduler->lock);
    return queue;
}

void scheduler_set_owner(Scheduler *scheduler, Job *job, Connection *owner) {
    pthread_mutex_lock(&scheduler->lock);
    if (job->place == JOB_QUEUED) {
        lane_remove(&job->owner->lanes[job->queue], &job->queue_link);
        lane_add(&scheduler->queues[job->queue], &owner->lanes[job->queue], &job->queue_link);
    }
    job->owner = owner;
    pthread_mutex_unlock(&scheduler->lock);
}

bool scheduler_claim_key(Scheduler *scheduler, Job *job) {
    pthread_mutex_lock(&scheduler->lock);
    drop_key(scheduler, job); /* it may have held one while it waited for the fleet */
    bool claimed = !job->cancelled && !table_find(&scheduler->keys, &job->key.key);
    if (claimed)
        table_add(&scheduler->keys, &job->key);
    job->holds_key = claimed;
    pthread_mutex_unlock(&scheduler->lock);
    return claimed;
}

void scheduler_release_key(Scheduler *scheduler, Job *job) {
    pthread_mutex_lock(&scheduler->lock);
    drop_key(scheduler, job);
    pthread_mutex_unlock(&scheduler->lock);
}

Job *scheduler_find_key(Scheduler *scheduler, const CacheKey *key) {
    pthread_mutex_lock(&scheduler->lock);
    TableNode *node = table_find(&scheduler->keys, key);
    pthread_mutex_unlock(&scheduler->lock);
    return node ? LIST_ITEM(node, Job, key) : NULL;
}

bool scheduler_is_held_up(Scheduler *scheduler) {
    const Pool *pool = &scheduler->pools[POOL_WORK];
    pthread_mutex_lock(&scheduler->lock);
    bool is_held_up = pool->running == pool->limit && uv_hrtime() >= pool->quick_until_ns;
    pthread_mutex_unlock(&scheduler->lock);
    return is_held_up;
}

JobCounts scheduler_counts(Scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lock);
    JobCounts counts = {scheduler->pools[POOL_WORK].queued, scheduler->pools[POOL_WORK].running};
    for (const Pool *pool = scheduler->pools; pool < scheduler->pools + POOL_WORK; pool++)
        counts.looking_up += pool->queued + pool->running;
    pthread_mutex_unlock(&scheduler->lock);
    return counts;
}

Queue scheduler_running_step(Scheduler *scheduler, const Job *job) {
    pthread_mutex_lock(&scheduler->lock);
    Queue step = job->place == JOB_RUNNING ? job->queue : QUEUE_NONE;
    pthread_mutex_unlock(&scheduler->lock);
    return step;
}
