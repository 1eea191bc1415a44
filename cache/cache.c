/* Finding and storing entries: the memory tier, and the queue that feeds the writer. */
#include "cache/internal.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* While the disk is slow or locked, entries wait in the memory tier and cannot be freed. Past its
 * cap, or this much if that is more, new ones are not written. */
#define UNWRITTEN_ALLOWANCE_BYTES (8u << 20)

/* Queued entries cannot be freed, so past this many a hit waits in its entry for the next. */
#define HIT_QUEUE_LIMIT 8192u

const char *const cache_counter_names[COUNTER_COUNT] = {
#define X(name, text, meaning) text,
    CACHE_COUNTERS(X)
#undef X
};

int64_t cache_now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

void cache_sleep_ms(int64_t duration_ms) {
    struct timespec left = {duration_ms / 1000, duration_ms % 1000 * 1000000};
    while (nanosleep(&left, &left) != 0)
        continue;
}

void cache_warn(Cache *cache, Warning warning, const char *format, ...) {
    unsigned bit = 1u << warning;
    if ((atomic_fetch_or(&cache->warned, bit) & bit) || !cache->config.warn)
        return;
    char message[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    cache->config.warn(cache->config.warn_context, message);
}

static void destroy(Cache *cache) {
    memory_destroy(&cache->memory);
    pthread_mutex_destroy(&cache->lock);
    pthread_mutex_destroy(&cache->removals_lock);
    pthread_cond_destroy(&cache->work);
    pthread_cond_destroy(&cache->errand_done);
    pthread_rwlock_destroy(&cache->file_lock);
    free((char *)cache->config.directory);
    free(cache);
}

Cache *cache_open(const CacheConfig *config) {
    Cache *cache = calloc(1, sizeof *cache);
    if (!cache)
        return NULL;
    cache->config = *config;
    cache->config.directory = config->directory ? strdup(config->directory) : NULL;
    cache->last_removal = REMOVALS_UNREAD;
    pthread_mutex_init(&cache->lock, NULL);
    pthread_mutex_init(&cache->removals_lock, NULL);
    pthread_cond_init(&cache->work, NULL);
    pthread_cond_init(&cache->errand_done, NULL);
    /* Readers only ever try this lock, so a steady stream of them must not starve the writer. */
    cache->file_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    STAILQ_INIT(&cache->queue);
    STAILQ_INIT(&cache->errands);
    if (!memory_init(&cache->memory, config->memory_limit_bytes) ||
        (config->directory && !cache->config.directory) || !writer_start(cache)) {
        destroy(cache);
        return NULL;
    }
    return cache;
}

uint64_t cache_close(Cache *cache) {
    if (!cache)
        return 0;
    writer_stop(cache);
    uint64_t unsaved_count = 0;
    const Entry *entry;
    TAILQ_FOREACH(entry, &cache->memory.by_recency, by_recency) {
        unsaved_count += cache->config.directory && !entry->stored;
    }
    destroy(cache);
    return unsaved_count;
}

/* Never the same twice, so that the order of use is exact. */
static int64_t next_use_us(Cache *cache) {
    int64_t now_us = cache_now_us();
    cache->clock_us = now_us > cache->clock_us ? now_us : cache->clock_us + 1;
    return cache->clock_us;
}

int64_t cache_clock_us(Cache *cache) {
    pthread_mutex_lock(&cache->lock);
    int64_t now_us = next_use_us(cache);
    pthread_mutex_unlock(&cache->lock);
    return now_us;
}

static void enqueue(Cache *cache, Entry *entry) {
    if (entry->queued || !cache->writable)
        return;
    entry->queued = true;
    cache_entry_retain(&entry->public);
    STAILQ_INSERT_TAIL(&cache->queue, entry, in_queue);
    cache->queue_length++;
}

static void enqueue_urgently(Cache *cache, Entry *entry) {
    enqueue(cache, entry);
    if (entry->queued && !cache->urgent) {
        cache->urgent = true;
        pthread_cond_signal(&cache->work);
    }
}

/* The queue keeps entries alive, and only unwritten ones count against a limit in bytes. So hits
 * and aliases join it only while it is being emptied. */
static bool has_room_for_hits(const Cache *cache) {
    return cache->queue_length < HIT_QUEUE_LIMIT && cache->state == DISK_OK;
}

static CacheEntry *note_hit(Cache *cache, Entry *entry, CacheCounter tier) {
    cache->counted[tier]++;
    cache->counted[COUNTER_SAVED_US] += entry->public.facts.cost_us;
    entry->unwritten_hits++;
    entry->used_us = next_use_us(cache);
    memory_touch(&cache->memory, entry);
    if (has_room_for_hits(cache))
        enqueue(cache, entry);
    return cache_entry_retain(&entry->public);
}

static CacheEntry *find_resident(Cache *cache, const CacheKey *name) {
    pthread_mutex_lock(&cache->lock);
    Entry *entry = memory_find(&cache->memory, name);
    CacheEntry *found = entry ? note_hit(cache, entry, COUNTER_MEMORY_HITS) : NULL;
    pthread_mutex_unlock(&cache->lock);
    return found;
}

CacheEntry *cache_find_in_memory(Cache *cache, const CacheKey *name) {
    return removals_are_fresh(cache) ? find_resident(cache, name) : NULL;
}

static CacheStanding standing_of(const Cache *cache, const StoreFound *found) {
    if (!found->entry || !cache->config.screen)
        return CACHE_SHOWN;
    CacheRow row = cache_row_of(found->entry, found->created_us);
    return cache->config.screen(cache->config.screen_context, &row);
}

CacheEntry *cache_read(Cache *cache, const CacheKey *name, const char **failure) {
    Store *reader = disk_borrow_reader(cache);
    if (!reader) {
        *failure = query_reason_for(cache, SQLITE_READONLY);
        return NULL;
    }
    StoreFound found;
    int result = store_find(reader, name, &found);
    disk_return_reader(cache, reader, result);
    *failure = query_reason_for(
        cache, result == SQLITE_OK && found.id && !found.entry ? SQLITE_NOMEM : result);
    if (found.damaged)
        *failure = "an entry is damaged; `kiln verify` removes it";
    /* The rebuild that follows the miss replaces the row. */
    if (found.damaged && atomic_exchange(&cache->damaged_id, found.id) != found.id) {
        cache_count(cache, COUNTER_DAMAGED, 1);
        cache_warn(cache, WARNING_DAMAGED_ENTRY,
                   "an entry in the cache at %s is damaged and will be rebuilt; "
                   "`kiln verify` checks the rest",
                   cache->config.directory);
    }
    CacheStanding standing = standing_of(cache, &found);
    if (standing == CACHE_SHOWN)
        return found.entry;
    if (standing == CACHE_DOUBTFUL)
        *failure =
            "this server has yet to hear what its fleet has removed; try again when Valkey answers";
    cache_entry_release(found.entry);
    return NULL;
}

/* Puts an entry read from disk in the memory tier, unless another thread got there first. */
static CacheEntry *promote(Cache *cache, Entry *entry, const CacheKey *name) {
    Entry *resident = memory_find(&cache->memory, &entry->public.key);
    if (!resident) {
        resident = entry;
        resident->stored = true;
        memory_insert(&cache->memory, resident);
    }
    memory_add_alias(&cache->memory, resident, name);
    CacheEntry *found = note_hit(cache, resident, COUNTER_DISK_HITS);
    /* Entries that pass through memory quickly are held by the queue until it is written. */
    if (cache->queue_length >= HIT_QUEUE_LIMIT / 8)
        enqueue_urgently(cache, resident);
    memory_trim(&cache->memory);
    return found;
}

CacheEntry *cache_find(Cache *cache, const CacheKey *name) {
    removals_refresh(cache);
    CacheEntry *found = find_resident(cache, name);
    if (found)
        return found;
    pthread_mutex_lock(&cache->lock);
    uint64_t removals = cache->removals;
    pthread_mutex_unlock(&cache->lock);

    CacheEntry *read = cache_read(cache, name, &(const char *){0});
    if (!read)
        return NULL;
    pthread_mutex_lock(&cache->lock);
    bool current = removals == cache->removals;
    found = current ? promote(cache, entry_of(read), name) : cache_entry_retain(read);
    pthread_mutex_unlock(&cache->lock);
    cache_entry_release(read);
    return found;
}

void cache_queue_value(Cache *cache, Entry *entry) {
    if (entry->unwritten || !cache->writable)
        return;
    if (cache->unwritten_bytes > UNWRITTEN_ALLOWANCE_BYTES &&
        cache->unwritten_bytes > cache->config.memory_limit_bytes) {
        cache->counted[COUNTER_DROPPED_WRITES]++;
        return;
    }
    entry->unwritten = true;
    cache->unwritten_count++;
    cache->unwritten_bytes += entry->footprint_bytes;
    enqueue_urgently(cache, entry);
}

void cache_put(Cache *cache, CacheEntry *entry) {
    Entry *held = entry_of(entry);
    /* Otherwise an earlier removal that is still unread would take this entry too. */
    removals_refresh(cache);
    pthread_mutex_lock(&cache->lock);
    held->used_us = next_use_us(cache);
    held->created_us = held->used_us;
    held->removed = false;
    memory_insert(&cache->memory, held);
    cache_queue_value(cache, held);
    memory_trim(&cache->memory);
    pthread_mutex_unlock(&cache->lock);
}

void cache_add_alias(Cache *cache, const CacheKey *alias, CacheEntry *entry) {
    pthread_mutex_lock(&cache->lock);
    Entry *held = memory_find(&cache->memory, &entry->key);
    Name *name = held ? memory_add_alias(&cache->memory, held, alias) : NULL;
    if (name) {
        name->unwritten = true;
        if (held->unwritten || (held->stored && has_room_for_hits(cache)))
            enqueue_urgently(cache, held);
    }
    pthread_mutex_unlock(&cache->lock);
}

void cache_count(Cache *cache, CacheCounter counter, uint64_t amount) {
    pthread_mutex_lock(&cache->lock);
    cache->counted[counter] += amount;
    pthread_mutex_unlock(&cache->lock);
}

CacheStats cache_stats(Cache *cache) {
    static const char *const state_names[] = {
#define X(name, text) text,
        DISK_STATES(X)
#undef X
    };
    pthread_mutex_lock(&cache->lock);
    CacheStats stats = {
        .entries = cache->stored_entries + cache->unwritten_count,
        .bytes = cache->stored_bytes + cache->unwritten_bytes,
        .disk_bytes = cache->disk_bytes,
        .disk_limit_bytes = cache->config.disk_limit_bytes,
        .memory_bytes = cache->memory.bytes,
        .state = state_names[cache->state],
        .directory = cache->config.directory,
        .network_filesystem = cache->network_filesystem,
    };
    if (stats.entries < cache->memory.entry_count && cache->state != DISK_OK) {
        stats.entries = cache->memory.entry_count;
        stats.bytes = cache->memory.bytes;
    }
    for (int i = 0; i < COUNTER_COUNT; i++)
        stats.counters[i] = cache->inherited[i] + cache->counted[i];
    pthread_mutex_unlock(&cache->lock);
    return stats;
}
