/* Files that clients keep in the cache, such as those of Triton's remote cache. The server cannot
 * tell that they are right, so they have namespaces of their own and need the write role. */
#include "server/fleet/fleet.h"
#include "server/query/common.h"
#include "server/query/cut_cubins.h"

#define SPACE_PREFIX "client/"

enum { MAX_NAMESPACE_BYTES = 64, MAX_NAMES = 1024 };

typedef struct {
    char space[sizeof SPACE_PREFIX + MAX_NAMESPACE_BYTES];
    Span group;
} Folder;

static bool read_folder(Job *job, Folder *folder) {
    const char *name = job_text(job, "namespace", "");
    size_t length = strlen(name);
    if (length == 0 || length > MAX_NAMESPACE_BYTES ||
        strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-") != length)
        return job_set_error(
            job, ERROR_BAD_REQUEST,
            "`namespace` must be 1 to 64 letters, digits, dots, dashes or underscores");
    snprintf(folder->space, sizeof folder->space, SPACE_PREFIX "%s", name);
    folder->group = field_bytes(&job->params, "key");
    return true;
}

static CacheFacts facts_of(const Folder *folder, Span name) {
    CacheBytes parts[] = {{folder->group.data, folder->group.size}, {name.data, name.size}};
    return (CacheFacts){.input = cache_alias(parts, 2), .space = folder->space, .emit = "file"};
}

static bool put_file(Job *job) {
    Folder folder;
    if (!read_folder(job, &folder))
        return false;
    Span data = field_bytes(&job->params, "data");
    CacheFacts facts = facts_of(&folder, field_bytes(&job->params, "name"));
    facts.kernels = job_text(job, "name", "");
    CacheKey key = cache_key(&facts);
    Writer value = {0};
    put_map(&value, NULL);
    query_put_key(&value, "key", &key);
    put_bytes(&value, "output", data.data, data.size);
    put_end(&value);
    CacheEntry *entry = value.failed ? NULL : cache_entry_create(&facts, value.data, value.size);
    writer_free(&value);
    if (!entry)
        return job_set_memory_error(job);
    if (cut_cubin_is_in(entry)) {
        cache_entry_release(entry);
        return job_set_error(job, ERROR_INVALID_INPUT,
                             "the cubin is cut short: see that its assembler's disk has room");
    }
    cache_put(job->server->cache, entry);
    fleet_publish(job->server->fleet, entry);
    cache_entry_release(entry);
    query_put_key(&job->result, "key", &key);
    return true;
}

static bool add_file(Job *job, const Folder *folder, Span name) {
    char terminated[1024];
    if (!name.data || name.size >= sizeof terminated || memchr(name.data, 0, name.size))
        return job_set_error(job, ERROR_BAD_REQUEST, "`names` must be strings of under 1024 bytes");
    *(char *)mempcpy(terminated, name.data, name.size) = '\0';
    CacheFacts facts = facts_of(folder, name);
    CacheKey key = cache_key(&facts);
    CacheEntry *entry = cache_find(job->server->cache, &key);
    if (!entry)
        entry = fleet_find(job->server->fleet, &key);
    msgpack_object value;
    if (entry && !cut_cubin_is_in(entry) && query_unpack(job, entry, &value)) {
        Span data = field_bytes(&value, "output");
        put_bytes(&job->result, terminated, data.data, data.size);
    }
    cache_entry_release(entry);
    if (job->result.size > CACHE_VALUE_LIMIT_BYTES)
        return job_set_error(job, ERROR_LIMIT, "the files pass 512 MiB: ask for fewer at a time");
    return !job->failure.code;
}

/* A map has each key once, and a short request must not be able to ask for a huge reply. */
static bool repeats_earlier_name(const msgpack_object_array *names, uint32_t index) {
    for (uint32_t i = 0; i < index; i++) {
        Span earlier = value_bytes(&names->ptr[i]);
        Span name = value_bytes(&names->ptr[index]);
        if (name.data && name.size == earlier.size && !memcmp(name.data, earlier.data, name.size))
            return true;
    }
    return false;
}

static bool get_files(Job *job) {
    const msgpack_object_array *names = &field(&job->params, "names")->via.array;
    Folder folder;
    if (!read_folder(job, &folder))
        return false;
    if (names->size > MAX_NAMES)
        return job_set_error(job, ERROR_LIMIT, "ask for at most %d files at a time", MAX_NAMES);
    put_map(&job->result, "files");
    for (uint32_t i = 0; i < names->size; i++) {
        if (!repeats_earlier_name(names, i) && !add_file(job, &folder, value_bytes(&names->ptr[i])))
            return false;
    }
    put_end(&job->result);
    return true;
}

static const Parameter get_parameters[] = {
    {"namespace", PARAMETER_TEXT, .required = true},
    {"key", PARAMETER_TEXT, .required = true},
    {"names", PARAMETER_ARRAY, .required = true},
    {0},
};
static const Parameter put_parameters[] = {
    {"namespace", PARAMETER_TEXT, .required = true},
    {"key", PARAMETER_TEXT, .required = true},
    {"name", PARAMETER_TEXT, .required = true},
    {"data", PARAMETER_BYTES, .required = true},
    {0},
};

const Method cache_get_method = {"cache_get", ROLE_READ, get_parameters, .query = get_files};
const Method cache_put_method = {"cache_put", ROLE_WRITE, put_parameters, .query = put_file};
