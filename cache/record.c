/* Encoding and checking records. */
#include "cache/record.h"

#include "cache/bytes.h"
#include "cache/entry.h"

#include <stdlib.h>
#include <string.h>
#include <zstd.h>
#include <zstd_errors.h>

#define RECORD_VERSION 1
#define FIXED_BYTES (1 + CACHE_KEY_BYTES + 8 + 4)
#define COMPRESSION_LEVEL 1

uint8_t *record_encode(const CacheEntry *entry, size_t *size) {
    size_t bound = ZSTD_compressBound(entry->size);
    size_t capacity = FIXED_BYTES + bound + CACHE_KEY_BYTES;
#define X(member) capacity += strlen(entry->facts.member) + 1;
    CACHE_TEXTS(X)
#undef X
    uint8_t *record = malloc(capacity);
    if (!record)
        return NULL;

    uint8_t *cursor = record;
    put_number(&cursor, RECORD_VERSION, 1);
    cursor = mempcpy(cursor, &entry->facts.input, CACHE_KEY_BYTES);
    put_number(&cursor, entry->facts.cost_us, 8);
    put_number(&cursor, entry->size, 4);
#define X(member) cursor = mempcpy(cursor, entry->facts.member, strlen(entry->facts.member) + 1);
    CACHE_TEXTS(X)
#undef X
    size_t compressed = ZSTD_compress(cursor, bound, entry->value, entry->size, COMPRESSION_LEVEL);
    if (ZSTD_isError(compressed)) {
        free(record);
        return NULL;
    }
    cursor += compressed;
    CacheKey checksum = cache_hash(record, (size_t)(cursor - record));
    cursor = mempcpy(cursor, &checksum, sizeof checksum);
    *size = (size_t)(cursor - record);
    return record;
}

/* Leaves the cursor at the compressed value. */
static bool take_facts(const uint8_t **cursor, const uint8_t *end, CacheFacts *facts,
                       size_t *value_size) {
    if (take_number(cursor, 1) != RECORD_VERSION)
        return false;
    memcpy(&facts->input, *cursor, CACHE_KEY_BYTES);
    *cursor += CACHE_KEY_BYTES;
    facts->cost_us = take_number(cursor, 8);
    *value_size = take_number(cursor, 4);
#define X(member)                                                        \
    if (!take_text(cursor, end, CACHE_TEXT_LIMIT_BYTES, &facts->member)) \
        return false;
    CACHE_KEY_FIELDS(X)
#undef X
    return take_text(cursor, end, CACHE_NAMES_LIMIT_BYTES, &facts->kernels) &&
           *value_size <= CACHE_VALUE_LIMIT_BYTES &&
           ZSTD_getFrameContentSize(*cursor, (size_t)(end - *cursor)) == *value_size;
}

CacheEntry *record_decode(const void *record, size_t size, bool *damaged) {
    *damaged = true;
    if (size < FIXED_BYTES + CACHE_KEY_BYTES)
        return NULL;
    const uint8_t *cursor = record;
    const uint8_t *end = cursor + size - CACHE_KEY_BYTES;
    CacheKey checksum = cache_hash(record, size - CACHE_KEY_BYTES);
    CacheFacts facts;
    size_t value_size;
    if (memcmp(&checksum, end, sizeof checksum) != 0 ||
        !take_facts(&cursor, end, &facts, &value_size))
        return NULL;

    *damaged = false;
    uint8_t *value;
    CacheEntry *entry = entry_allocate(&facts, value_size, &value);
    if (!entry)
        return NULL;
    size_t result = ZSTD_decompress(value, value_size, cursor, (size_t)(end - cursor));
    if (result == value_size)
        return entry;
    *damaged = ZSTD_getErrorCode(result) != ZSTD_error_memory_allocation;
    cache_entry_release(entry);
    return NULL;
}
