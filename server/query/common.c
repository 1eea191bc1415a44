/* Reading filters and keys from parameters, and writing rows. */
#include "server/query/common.h"

static bool is_hex_prefix(const char *text) {
    size_t length = strlen(text);
    return length > 0 && length < CACHE_KEY_HEX_BYTES &&
           strspn(text, "0123456789abcdefABCDEF") == length;
}

bool query_read_filter(Job *job, CacheFilter *filter) {
    *filter = (CacheFilter){0};
#define X(name, member) filter->member = job_text(job, name, NULL);
    TEXT_FILTERS(X)
#undef X
#define X(name, member) filter->member = field_uint(&job->params, name, 0);
    NUMBER_FILTERS(X)
#undef X
    /* An empty prefix, as an unset shell variable gives, would match everything. */
    if ((filter->key_prefix && !is_hex_prefix(filter->key_prefix)) ||
        (filter->toolchain_prefix && !is_hex_prefix(filter->toolchain_prefix)))
        return job_set_error(
            job, ERROR_BAD_REQUEST,
            "a key or a toolchain is 1 to 64 hex digits, as `kiln ls` prints them");
    if (field_uint(&job->params, "max_bytes", 1) == 0 ||
        field_uint(&job->params, "max_age_s", 1) == 0)
        return job_set_error(job, ERROR_BAD_REQUEST, "a largest size or age must be above 0");
    return !job->failure.code;
}

bool query_check(Job *job, const char *failure) {
    return !failure || job_set_error(job, ERROR_STORAGE, "%s", failure);
}

typedef struct {
    CacheKey key;
    int count;
} Matches;

static bool count_match(void *context, const CacheRow *row) {
    Matches *matches = context;
    matches->key = row->key;
    return ++matches->count < 2;
}

bool query_refuse_prefix(Job *job, const char *prefix, int match_count) {
    if (match_count > 1)
        return job_set_error(job, ERROR_BAD_REQUEST, "several keys start with %s: give more digits",
                             prefix);
    return job_set_error(job, ERROR_NOT_FOUND, "no key starts with %s: `kiln ls` lists them",
                         prefix);
}

CacheEntry *query_find_entry(Job *job) {
    CacheQuery query = {.order = CACHE_BY_ID};
    if (!query_read_filter(job, &query.filter))
        return NULL;
    const char *prefix = query.filter.key_prefix;
    Matches matches = {0};
    /* A whole key needs no database, so it finds what is in memory alone too. */
    if (cache_key_from_hex(prefix, strlen(prefix), &matches.key))
        matches.count = 1;
    else if (!query_check(job, cache_list(job->server->cache, &query, count_match, &matches)))
        return NULL;
    CacheEntry *entry = matches.count == 1 ? cache_peek(job->server->cache, &matches.key) : NULL;
    if (!entry)
        query_refuse_prefix(job, prefix, matches.count);
    return entry;
}

void query_put_key(Writer *writer, const char *name, const CacheKey *key) {
    char hex[CACHE_KEY_HEX_BYTES];
    cache_key_to_hex(key, hex);
    put_text(writer, name, hex);
}

void query_put_row(Writer *writer, const CacheRow *row) {
    query_put_key(writer, "key", &row->key);
    put_array(writer, "kernel_names");
    for (const char *name = row->facts.kernels; *name; name += strspn(name, " ")) {
        size_t length = strcspn(name, " ");
        put_span(writer, NULL, (Span){name, length});
        name += length;
    }
    put_end(writer);
    query_put_key(writer, "input", &row->facts.input);
#define X(member) put_text(writer, query_field_name(#member), row->facts.member);
    CACHE_KEY_FIELDS(X)
#undef X
    put_uint(writer, "bytes", row->size_bytes);
    put_uint(writer, "stored_bytes", row->stored_bytes);
    put_uint(writer, "cost_us", row->facts.cost_us);
    put_uint(writer, "hits", row->hits);
    put_int(writer, "created", row->created_us / 1000000);
    put_int(writer, "used", row->used_us / 1000000);
}

const char *query_field_name(const char *member) {
    return strcmp(member, "space") == 0 ? "namespace" : member;
}

bool query_unpack(Job *job, const CacheEntry *entry, msgpack_object *value) {
    return (value_unpack((const char *)entry->value, entry->size, &job->zone, value) &&
            value->type == MSGPACK_OBJECT_MAP) ||
           job_set_error(job, ERROR_STORAGE, "an entry cannot be read");
}
