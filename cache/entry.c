/* Making and freeing entries. */
#include "cache/entry.h"

#include <stdlib.h>
#include <string.h>

static size_t kept_length(const char *text) {
    return text ? strnlen(text, CACHE_NAMES_LIMIT_BYTES) : 0;
}

/* Cutting a key field would let two requests share an entry. */
static bool key_fields_fit(const CacheFacts *facts) {
#define X(member)                                            \
    if (kept_length(facts->member) > CACHE_TEXT_LIMIT_BYTES) \
        return false;
    CACHE_KEY_FIELDS(X)
#undef X
    return true;
}

static const char *copy_text(char **cursor, const char *text) {
    char *copy = *cursor;
    size_t length = kept_length(text);
    if (length > 0)
        memcpy(copy, text, length);
    copy[length] = '\0';
    *cursor += length + 1;
    return copy;
}

CacheEntry *entry_allocate(const CacheFacts *facts, size_t size, uint8_t **value) {
    if (size > CACHE_VALUE_LIMIT_BYTES || !key_fields_fit(facts))
        return NULL;
    size_t footprint_bytes = sizeof(Entry) + size;
#define X(member) footprint_bytes += kept_length(facts->member) + 1;
    CACHE_TEXTS(X)
#undef X
    Entry *entry = malloc(footprint_bytes);
    if (!entry)
        return NULL;
    *value = (uint8_t *)(entry + 1);
    *entry = (Entry){
        .public = {.key = cache_key(facts), .facts = *facts, .value = *value, .size = size},
        .references = 1,
        .footprint_bytes = footprint_bytes,
    };
    char *cursor = (char *)*value + size;
#define X(member) entry->public.facts.member = copy_text(&cursor, facts->member);
    CACHE_TEXTS(X)
#undef X
    return &entry->public;
}

CacheEntry *cache_entry_create(const CacheFacts *facts, const void *value, size_t size) {
    uint8_t *copy;
    CacheEntry *entry = entry_allocate(facts, size, &copy);
    if (entry && size > 0)
        memcpy(copy, value, size);
    return entry;
}

CacheEntry *cache_entry_retain(CacheEntry *entry) {
    atomic_fetch_add_explicit(&entry_of(entry)->references, 1, memory_order_relaxed);
    return entry;
}

void cache_entry_release(CacheEntry *entry) {
    if (entry && atomic_fetch_sub(&entry_of(entry)->references, 1) == 1)
        free(entry);
}
