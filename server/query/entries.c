/* Listing and reading entries, and the upkeep of the database. */
#include "server/query/common.h"
#include "server/query/cut_cubins.h"

#include <stdlib.h>

enum { DEFAULT_ROWS = 1000, MAX_ROWS = 10000 };

typedef struct {
    Writer *result;
    uint64_t room;
    bool more;
} Listing;

static bool list_row(void *context, const CacheRow *row) {
    Listing *listing = context;
    listing->more = listing->room == 0;
    if (listing->more)
        return false;
    listing->room--;
    put_map(listing->result, NULL);
    query_put_row(listing->result, row);
    put_end(listing->result);
    return true;
}

static bool read_order(Job *job, CacheOrder *order) {
    const char *sort = job_text(job, "sort", "used");
#define X(name, text, column, descending) \
    if (strcmp(sort, text) == 0) {        \
        *order = CACHE_BY_##name;         \
        return true;                      \
    }
    CACHE_ORDERS(X)
#undef X
#define X(name, text, column, descending) " " text
    return job_set_error(job, ERROR_BAD_REQUEST, "entries can be sorted by:" CACHE_ORDERS(X));
#undef X
}

static bool list_entries(Job *job) {
    uint64_t limit = field_uint(&job->params, "limit", DEFAULT_ROWS);
    Listing listing = {&job->result, limit < MAX_ROWS ? limit : MAX_ROWS};
    CacheQuery query = {
        .reverse = field_bool(&job->params, "reverse", false),
        .limit = listing.room + 1,
        .offset = field_uint(&job->params, "offset", 0),
    };
    if (!query_read_filter(job, &query.filter) || !read_order(job, &query.order))
        return false;
    put_array(&job->result, "entries");
    const char *failure = cache_list(job->server->cache, &query, list_row, &listing);
    put_end(&job->result);
    put_bool(&job->result, "more", listing.more);
    return query_check(job, failure);
}

static void put_members(Writer *result, const msgpack_object *map, bool with_output) {
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *member = &map->via.map.ptr[i];
        if (with_output || !span_is(value_bytes(&member->key), "output"))
            put_object(result, member_name(member).text, &member->val);
    }
}

static bool show_row(void *context, const CacheRow *row) {
    Listing *listing = context;
    query_put_row(listing->result, row);
    listing->room = 0;
    return false;
}

static bool show_entry(Job *job) {
    CacheEntry *entry = query_find_entry(job);
    msgpack_object value;
    bool found = entry && query_unpack(job, entry, &value);
    if (found) {
        char hex[CACHE_KEY_HEX_BYTES];
        cache_key_to_hex(&entry->key, hex);
        Listing listing = {&job->result, 1};
        cache_list(job->server->cache, &(CacheQuery){{.key_prefix = hex}}, show_row, &listing);
        if (listing.room > 0)
            show_row(&listing, &(CacheRow){0, entry->key, entry->facts, entry->size});
        put_uint(&job->result, "output_bytes", field_bytes(&value, "output").size);
        put_map(&job->result, "result");
        put_members(&job->result, &value, false);
        put_end(&job->result);
    }
    cache_entry_release(entry);
    return found;
}

static bool get_entry(Job *job) {
    CacheEntry *entry = query_find_entry(job);
    msgpack_object value;
    bool found = entry && query_unpack(job, entry, &value);
    if (found && cut_cubin_is_in(entry))
        found = job_set_error(job, ERROR_STORAGE,
                              "this entry's cubin is cut short: `kiln verify` removes it");
    if (found)
        put_members(&job->result, &value, true);
    cache_entry_release(entry);
    return found;
}

static bool collect(Job *job) {
    Cache *cache = job->server->cache;
    CacheFilter idle = {.min_idle_s = field_uint(&job->params, "min_idle_s", 0)};
    uint64_t idle_count = 0;
    uint64_t evicted_count = 0;
    cache_flush(cache);
    CacheStats before = cache_stats(cache);
    uint64_t limit_bytes = field_uint(&job->params, "keep_bytes", before.disk_limit_bytes);
    if ((idle.min_idle_s && !query_check(job, cache_remove(cache, &idle, &idle_count))) ||
        !query_check(job, cache_collect(cache, limit_bytes, &evicted_count)))
        return false;
    CacheStats after = cache_stats(cache);
    put_uint(&job->result, "removed", idle_count + evicted_count);
    put_uint(&job->result, "freed_bytes",
             before.disk_bytes > after.disk_bytes ? before.disk_bytes - after.disk_bytes : 0);
    put_uint(&job->result, "entries", after.entries);
    put_uint(&job->result, "disk_bytes", after.disk_bytes);
    return true;
}

static bool verify_entries(Job *job) {
    CacheVerdict verdict;
    const char *failure = cache_verify(job->server->cache, &verdict);
    if (!failure)
        verdict.damaged += cut_cubins_remove(job->server->cache);
    put_uint(&job->result, "checked", verdict.checked);
    put_uint(&job->result, "damaged", verdict.damaged);
    put_bool(&job->result, "file_damaged", verdict.file_damaged);
    return query_check(job, failure);
}

static bool list_toolchains(Job *job) {
    Toolchain *toolchains = malloc(MAX_TOOLCHAINS * sizeof *toolchains);
    if (!toolchains)
        return job_set_memory_error(job);
    size_t count = assemblers_list(job->server->assemblers, toolchains, MAX_TOOLCHAINS);
    put_array(&job->result, "toolchains");
    for (size_t i = 0; i < count; i++) {
        put_map(&job->result, NULL);
        put_text(&job->result, "kind", assembler_kind_name(toolchains[i].kind));
        put_text(&job->result, "identity", toolchains[i].identity);
        put_uint(&job->result, "release", toolchains[i].release);
        put_text(&job->result, "path", toolchains[i].path);
        put_bool(&job->result, "cacheable", !toolchains[i].is_opaque);
        put_end(&job->result);
    }
    put_end(&job->result);
    free(toolchains);
    return true;
}

static const Parameter ls_parameters[] = {LS_PARAMETERS{0}};
static const Parameter key_parameters[] = {{"key", PARAMETER_TEXT, .required = true}, {0}};
static const Parameter gc_parameters[] = {
    {"keep_bytes", PARAMETER_UINT}, {"min_idle_s", PARAMETER_UINT}, {0}};

const Method ls_method = {"ls", ROLE_READ, ls_parameters, .query = list_entries};
const Method show_method = {"show", ROLE_READ, key_parameters, .query = show_entry};
const Method get_method = {"get", ROLE_READ, key_parameters, .query = get_entry};
const Method gc_method = {"gc", ROLE_ADMIN, gc_parameters, .query = collect};
const Method verify_method = {"verify", ROLE_ADMIN, .query = verify_entries};
const Method toolchains_method = {"toolchains", ROLE_READ, .query = list_toolchains};
