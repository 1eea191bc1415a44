/* Finds and removes entries whose cubin is cut short. */
#include "server/query/cut_cubins.h"

#include "cache/query.h"
#include "protocol/cubin.h"

static bool is_assembled(const CacheFacts *facts) {
    return strcmp(facts->emit, "cubin") == 0;
}

static bool is_cubin_file(const CacheFacts *facts) {
    const char *suffix = strrchr(facts->kernels, '.');
    return strcmp(facts->emit, "file") == 0 && suffix && strcmp(suffix, ".cubin") == 0;
}

static bool has_cubin(const CacheFacts *facts) {
    return is_assembled(facts) || is_cubin_file(facts);
}

bool cut_cubin_is_in(const CacheEntry *entry) {
    if (!has_cubin(&entry->facts))
        return false;
    msgpack_zone zone;
    /* What cannot be checked is not served. */
    if (!msgpack_zone_init(&zone, MSGPACK_ZONE_CHUNK_SIZE))
        return true;
    msgpack_object value;
    bool is_read = value_unpack((const char *)entry->value, entry->size, &zone, &value);
    Span output = is_read ? field_bytes(&value, "output") : span_of("");
    bool is_cut =
        is_assembled(&entry->facts) ? !cubin_is_whole(output) : cubin_is_cut_short(output);
    msgpack_zone_destroy(&zone);
    return is_cut;
}

typedef struct {
    Cache *cache;
    Writer keys;
} Search;

static bool note_if_cut(void *context, const CacheRow *row) {
    Search *search = context;
    CacheEntry *entry = has_cubin(&row->facts) ? cache_peek(search->cache, &row->key) : NULL;
    if (entry && cut_cubin_is_in(entry))
        writer_append(&search->keys, &row->key, sizeof row->key);
    cache_entry_release(entry);
    return true;
}

uint64_t cut_cubins_remove(Cache *cache) {
    Search search = {cache};
    cache_list(cache, &(CacheQuery){.order = CACHE_BY_ID}, note_if_cut, &search);
    size_t count = search.keys.size / sizeof(CacheKey);
    for (size_t i = 0; i < count; i++) {
        char hex[CACHE_KEY_HEX_BYTES];
        cache_key_to_hex((const CacheKey *)search.keys.data + i, hex);
        cache_remove(cache, &(CacheFilter){.key_prefix = hex}, &(uint64_t){0});
    }
    writer_free(&search.keys);
    return count;
}
