/* The `rm` method, which acts on the whole fleet where there is one. */
#include "server/fleet/fleet.h"
#include "server/query/common.h"

static bool narrows(const CacheFilter *filter) {
#define X(name, member) || filter->member
    return false TEXT_FILTERS(X) NUMBER_FILTERS(X);
#undef X
}

/* A prefix names one entry, so one that is too short must not take others with it. */
static bool complete_key_here(Job *job, char hex[CACHE_KEY_HEX_BYTES]) {
    CacheEntry *entry = query_find_entry(job);
    if (entry)
        cache_key_to_hex(&entry->key, hex);
    cache_entry_release(entry);
    return entry != NULL;
}

static bool complete_key_in_fleet(Job *job, const char *prefix, char hex[CACHE_KEY_HEX_BYTES]) {
    msgpack_object_kv members[] = {
        {{MSGPACK_OBJECT_STR, .via.str = {strlen("key"), "key"}}, *field(&job->params, "key")},
        {{MSGPACK_OBJECT_STR, .via.str = {strlen("limit"), "limit"}},
         {MSGPACK_OBJECT_POSITIVE_INTEGER, .via.u64 = 2}},
    };
    msgpack_object answers;
    if (!fleet_call(job, "ls", &(msgpack_object){MSGPACK_OBJECT_MAP, .via.map = {2, members}},
                    &answers))
        return false;
    *hex = '\0';
    for (uint32_t i = 0; i < answers.via.array.size; i++) {
        const msgpack_object *rows = field(field(&answers.via.array.ptr[i], "result"), "entries");
        for (uint32_t j = 0; rows && j < rows->via.array.size; j++) {
            Span key = field_bytes(&rows->via.array.ptr[j], "key");
            if (*hex && !span_is(key, hex))
                return query_refuse_prefix(job, prefix, 2);
            snprintf(hex, CACHE_KEY_HEX_BYTES, "%.*s", (int)key.size, key.data);
        }
    }
    return *hex || query_refuse_prefix(job, prefix, 0);
}

static bool collect_key(void *keys, const CacheRow *row) {
    writer_append(keys, &row->key, sizeof row->key);
    return true;
}

/* Frees Valkey of the results that this server knows to match. The others are refused when they are
 * read. Returns whether there were any, here or there. */
static bool forget_results(Server *server, const CacheFilter *filter) {
    Writer keys = {0};
    CacheKey key;
    CacheEntry *entry = NULL;
    cache_list(server->cache, &(CacheQuery){*filter, CACHE_BY_ID}, collect_key, &keys);
    if (filter->key_prefix &&
        cache_key_from_hex(filter->key_prefix, strlen(filter->key_prefix), &key)) {
        entry = cache_peek(server->cache, &key);
        writer_append(&keys, &key, sizeof key);
    }
    bool existed = entry != NULL;
    existed |= fleet_forget(server->fleet, (const CacheKey *)keys.data, keys.size / sizeof key) > 0;
    cache_entry_release(entry);
    writer_free(&keys);
    return existed;
}

static bool check_all_confirmed(Job *job, const msgpack_object *answers) {
    Writer text = {0};
    uint32_t confirmed_count = 0;
    for (uint32_t i = 0; i < answers->via.array.size; i++) {
        Span name = field_bytes(&answers->via.array.ptr[i], "server");
        Span error = field_bytes(&answers->via.array.ptr[i], "error");
        confirmed_count += !error.data;
        if (error.data)
            writer_printf(&text, "\n  %.*s: %.*s", (int)name.size, name.data, (int)error.size,
                          error.data);
    }
    bool is_whole = confirmed_count == answers->via.array.size;
    if (!is_whole)
        job_set_error(job, ERROR_FLEET,
                      "only %u of %u servers confirmed the removal. It is on record, and these "
                      "will apply it when they can, but may serve the entries until then:%.*s",
                      confirmed_count, answers->via.array.size, (int)text.size,
                      text.data ? text.data : "");
    writer_free(&text);
    return is_whole;
}

static bool remove_from_fleet(Job *job, const CacheFilter *filter) {
    bool existed = forget_results(job->server, filter);
    msgpack_object answers;
    uint64_t removed;
    if (!fleet_remove(job, filter, &removed, &answers) || !check_all_confirmed(job, &answers))
        return false;
    if (filter->key_prefix && !existed && query_sum(&answers, "removed") == 0)
        return query_refuse_prefix(job, filter->key_prefix, 0);
    put_uint(&job->result, "removed", removed);
    put_object(&job->result, "servers", &answers);
    return true;
}

static bool complete_key(Job *job, const char *prefix, char hex[CACHE_KEY_HEX_BYTES]) {
    Fleet *fleet = job->server->fleet;
    /* Some server that cannot be asked just now may hold it. */
    if (fleet && strlen(prefix) == CACHE_KEY_HEX_BYTES - 1) {
        memcpy(hex, prefix, CACHE_KEY_HEX_BYTES);
        return true;
    }
    return fleet_is_joined(fleet) ? complete_key_in_fleet(job, prefix, hex)
                                  : complete_key_here(job, hex);
}

static bool remove_entries(Job *job) {
    CacheFilter filter;
    if (!query_read_filter(job, &filter))
        return false;
    if (!narrows(&filter) && !field_bool(&job->params, "all", false))
        return job_set_error(job, ERROR_BAD_REQUEST, "say what to remove, or ask for all");
    char key[CACHE_KEY_HEX_BYTES];
    if (filter.key_prefix && !complete_key(job, filter.key_prefix, key))
        return false;
    filter.key_prefix = filter.key_prefix ? key : NULL;
    if (job->server->fleet)
        return remove_from_fleet(job, &filter);
    uint64_t removed;
    const char *failure = cache_remove(job->server->cache, &filter, &removed);
    put_uint(&job->result, "removed", removed);
    return query_check(job, failure);
}

static const Parameter parameters[] = {{"all", PARAMETER_BOOL}, FILTER_PARAMETERS{0}};

const Method rm_method = {"rm", ROLE_ADMIN, parameters, .query = remove_entries};
