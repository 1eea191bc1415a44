/* The memory tier. */
#include "cache/memory.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_BUCKET_COUNT 1024
#define TRIM_SKIP_LIMIT 16

bool memory_init(Memory *memory, size_t limit_bytes) {
    *memory = (Memory){.bucket_count = FIRST_BUCKET_COUNT, .limit_bytes = limit_bytes};
    TAILQ_INIT(&memory->by_recency);
    memory->buckets = calloc(memory->bucket_count, sizeof *memory->buckets);
    return memory->buckets != NULL;
}

void memory_destroy(Memory *memory) {
    while (!TAILQ_EMPTY(&memory->by_recency))
        memory_remove(memory, TAILQ_FIRST(&memory->by_recency));
    free(memory->buckets);
}

/* Names are SHA-256 already, so any of their bits will do. */
static Name **bucket_of(const Memory *memory, const CacheKey *hash) {
    size_t bits;
    memcpy(&bits, hash->bytes, sizeof bits);
    return &memory->buckets[bits & (memory->bucket_count - 1)];
}

static void push_name(Memory *memory, Name *name) {
    Name **bucket = bucket_of(memory, &name->hash);
    name->next_in_bucket = *bucket;
    *bucket = name;
}

/* Without the memory to grow, chains just get longer. */
static void grow(Memory *memory) {
    Name **old_buckets = memory->buckets;
    size_t old_count = memory->bucket_count;
    Name **buckets = calloc(2 * old_count, sizeof *buckets);
    if (!buckets)
        return;
    memory->buckets = buckets;
    memory->bucket_count = 2 * old_count;
    for (size_t i = 0; i < old_count; i++) {
        Name *next;
        for (Name *name = old_buckets[i]; name; name = next) {
            next = name->next_in_bucket;
            push_name(memory, name);
        }
    }
    free(old_buckets);
}

static void link_name(Memory *memory, Name *name) {
    if (++memory->name_count > memory->bucket_count)
        grow(memory);
    push_name(memory, name);
}

static void unlink_name(Memory *memory, const Name *name) {
    Name **link = bucket_of(memory, &name->hash);
    while (*link != name)
        link = &(*link)->next_in_bucket;
    *link = name->next_in_bucket;
    memory->name_count--;
}

Entry *memory_find(const Memory *memory, const CacheKey *hash) {
    for (Name *name = *bucket_of(memory, hash); name; name = name->next_in_bucket) {
        if (cache_key_equal(&name->hash, hash))
            return name->entry;
    }
    return NULL;
}

void memory_touch(Memory *memory, Entry *entry) {
    TAILQ_REMOVE(&memory->by_recency, entry, by_recency);
    TAILQ_INSERT_TAIL(&memory->by_recency, entry, by_recency);
}

static void drop_aliases_from(Memory *memory, Name **link) {
    while (*link) {
        Name *alias = *link;
        *link = alias->next_alias;
        unlink_name(memory, alias);
        memory->bytes -= sizeof *alias;
        free(alias);
    }
}

void memory_remove(Memory *memory, Entry *entry) {
    drop_aliases_from(memory, &entry->aliases);
    unlink_name(memory, &entry->name);
    TAILQ_REMOVE(&memory->by_recency, entry, by_recency);
    memory->bytes -= entry->footprint_bytes;
    memory->entry_count--;
    entry->resident = false;
    cache_entry_release(&entry->public);
}

void memory_insert(Memory *memory, Entry *entry) {
    if (entry->resident)
        return;
    Entry *old = memory_find(memory, &entry->public.key);
    if (old)
        memory_remove(memory, old);
    cache_entry_retain(&entry->public);
    entry->name = (Name){.hash = entry->public.key, .entry = entry};
    entry->resident = true;
    link_name(memory, &entry->name);
    TAILQ_INSERT_TAIL(&memory->by_recency, entry, by_recency);
    memory->bytes += entry->footprint_bytes;
    memory->entry_count++;
}

Name *memory_add_alias(Memory *memory, Entry *entry, const CacheKey *hash) {
    if (memory_find(memory, hash) == entry)
        return NULL;
    Name *alias = malloc(sizeof *alias);
    if (!alias)
        return NULL;
    *alias = (Name){.hash = *hash, .entry = entry, .next_alias = entry->aliases};
    entry->aliases = alias;
    link_name(memory, alias);
    memory->bytes += sizeof *alias;

    Name **link = &entry->aliases;
    for (int kept = 0; *link && kept < ENTRY_ALIAS_LIMIT; kept++)
        link = &(*link)->next_alias;
    drop_aliases_from(memory, link);
    return alias;
}

bool memory_entry_matches(const Entry *entry, const CacheFilter *filter) {
    CacheRow row = cache_row_of(&entry->public, entry->created_us);
    if (!entry->stored) {
        row.used_us = entry->used_us;
        row.hits = entry->unwritten_hits;
        return cache_filter_matches(filter, &row);
    }
    CacheFilter timeless = *filter;
    timeless.min_age_s = timeless.max_age_s = timeless.min_idle_s = timeless.made_before_us = 0;
    return cache_filter_matches(&timeless, &row);
}

void memory_trim(Memory *memory) {
    /* Unwritten entries must stay. Each call steps over a few, so that it stays quick and still
     * reaches the entries behind them faster than new ones arrive. */
    int skipped = 0;
    while (memory->bytes > memory->limit_bytes && skipped < TRIM_SKIP_LIMIT) {
        Entry *oldest = TAILQ_FIRST(&memory->by_recency);
        if (oldest->unwritten) {
            memory_touch(memory, oldest);
            skipped++;
        } else {
            memory_remove(memory, oldest);
        }
    }
}
