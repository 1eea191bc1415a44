/* Removing entries, so that no server on the folder serves them or writes them back.
 *
 * Each removal leaves a numbered row in the database. A server trusts its memory tier for only
 * FRESH_MS after it last read those rows, and a removal waits that long before it reports success.
 * The writer reads them often enough that a hit normally finds the tier fresh. It also reads them
 * inside each transaction, before it writes any entry. */
#include "cache/internal.h"

#include <stdlib.h>
#include <time.h>

#define FRESH_MS (INT64_C(5) * POLL_MS / 2)
#define CLOCK_STEP_MS 20 /* the coarse clock lags by less than this */

static int64_t steady_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void cache_drop_from_memory(Cache *cache, const CacheFilter *filter) {
    pthread_mutex_lock(&cache->lock);
    cache->removals++;
    Entry *entry;
    STAILQ_FOREACH(entry, &cache->queue, in_queue) {
        entry->removed |= entry->unwritten && memory_entry_matches(entry, filter);
    }
    entry = TAILQ_FIRST(&cache->memory.by_recency);
    while (entry) {
        Entry *next = TAILQ_NEXT(entry, by_recency);
        if (memory_entry_matches(entry, filter))
            memory_remove(&cache->memory, entry);
        entry = next;
    }
    pthread_mutex_unlock(&cache->lock);
}

static void take_removal(void *context, int64_t number, CacheBytes record) {
    Cache *cache = context;
    CacheRemoval removal;
    /* A removal that is no longer kept, or is damaged, may have matched anything. */
    bool is_known = number == cache->last_removal + 1 && cache_removal_decode(record, &removal);
    cache_drop_from_memory(cache, is_known ? &removal.filter : &(CacheFilter){0});
    cache->last_removal = number;
}

int removals_catch_up(Cache *cache, Store *store) {
    pthread_mutex_lock(&cache->removals_lock);
    int64_t started_ms = steady_ms();
    int result = SQLITE_OK;
    if (store && cache->last_removal == REMOVALS_UNREAD)
        result = store_last_removal(store, &cache->last_removal);
    else if (store)
        result = store_each_removal(store, cache->last_removal, take_removal, cache);
    /* A database that cannot be read must not stop hits. */
    cache->fresh_until_ms = started_ms + FRESH_MS;
    pthread_mutex_unlock(&cache->removals_lock);
    return result;
}

void removals_restart(Cache *cache) {
    pthread_mutex_lock(&cache->removals_lock);
    if (cache->last_removal != REMOVALS_UNREAD)
        cache->last_removal = 0;
    pthread_mutex_unlock(&cache->removals_lock);
}

bool removals_are_fresh(const Cache *cache) {
    return !cache->config.directory || steady_ms() < cache->fresh_until_ms;
}

void removals_read(Cache *cache) {
    Store *reader = disk_borrow_reader(cache);
    int result = removals_catch_up(cache, reader);
    if (reader)
        disk_return_reader(cache, reader, result);
}

void removals_refresh(Cache *cache) {
    if (!removals_are_fresh(cache))
        removals_read(cache);
}

typedef struct {
    const CacheRemoval *removal;
    uint64_t removed;
    bool has_audience; /* other servers have the folder open */
} Sweep;

static const CacheKey *fleet_id(const CacheRemoval *removal) {
    return cache_key_equal(&removal->id, &(CacheKey){0}) ? NULL : &removal->id;
}

static int record_removal(Cache *cache, const CacheRemoval *removal) {
    size_t size;
    uint8_t *record = cache_removal_encode(removal, &size);
    if (!record)
        return SQLITE_NOMEM;
    int result = store_add_removal(cache->store, fleet_id(removal), (CacheBytes){record, size});
    free(record);
    return result;
}

/* One transaction. Other servers may write entries back until the removal is recorded, so that
 * happens only in a transaction that looked through the whole table. */
static int sweep_step(Cache *cache, Sweep *sweep, CacheFilter *filter, bool *is_done) {
    int result = space_begin(cache);
    if (result != SQLITE_OK)
        return result;
    StoreRow rows[STEP_ROW_LIMIT];
    size_t count;
    bool is_from_start = filter->after_id == 0;
    result = query_select_rows(cache->store, filter, rows, cache->step_rows, &count);
    for (size_t i = 0; result == SQLITE_OK && i < count; i++)
        result = space_delete(cache, &rows[i]);
    *is_done = is_from_start && count < cache->step_rows;
    if (count < cache->step_rows)
        filter->after_id = 0;
    if (result == SQLITE_OK && *is_done)
        result = record_removal(cache, sweep->removal);
    result = space_finish(cache, result);
    if (result == SQLITE_OK)
        sweep->removed += count;
    return result;
}

static int remove_matching(Cache *cache, void *argument) {
    Sweep *sweep = argument;
    CacheFilter filter = sweep->removal->filter;
    const CacheKey *id = fleet_id(sweep->removal);
    bool is_done = false;
    int result = id ? store_has_removal(cache->store, id, &is_done) : SQLITE_OK;
    while (result == SQLITE_OK && !is_done)
        result = sweep_step(cache, sweep, &filter, &is_done);
    sweep->has_audience = cache->network_filesystem || sharing_has_others(cache);
    return result == SQLITE_OK ? removals_catch_up(cache, cache->store) : result;
}

const char *cache_apply_removal(Cache *cache, const CacheRemoval *removal, uint64_t *removed) {
    Sweep sweep = {.removal = removal};
    int result = writer_run(cache, remove_matching, &sweep);
    *removed = sweep.removed;
    if (result != SQLITE_OK)
        cache_drop_from_memory(cache, &removal->filter);
    else if (sweep.has_audience)
        cache_sleep_ms(FRESH_MS + CLOCK_STEP_MS);
    return query_reason_for(cache, result);
}

const char *cache_remove(Cache *cache, const CacheFilter *filter, uint64_t *removed) {
    return cache_apply_removal(cache, &(CacheRemoval){.filter = *filter}, removed);
}

typedef struct {
    CacheRemovalVisitor *visit;
    void *context;
} Recollection;

static void recall_removal(void *context, int64_t number, CacheBytes record) {
    (void)number;
    const Recollection *recollection = context;
    CacheRemoval removal;
    if (cache_removal_decode(record, &removal) && fleet_id(&removal))
        recollection->visit(recollection->context, record);
}

void cache_recall_removals(Cache *cache, CacheRemovalVisitor *visit, void *context) {
    Store *reader = disk_borrow_reader(cache);
    if (!reader)
        return;
    int result = store_each_removal(reader, 0, recall_removal, &(Recollection){visit, context});
    disk_return_reader(cache, reader, result);
}
