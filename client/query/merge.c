/* Joins the copies of each entry that a fleet's servers hold, and sorts the result. */
#include "client/query/merge.h"

#include <sys/param.h>

typedef struct {
    const char *server;
    msgpack_object entry;
} Copy;

typedef struct {
    const char *name;
    const char *member;
    int direction; /* -1: the largest comes first */
} Order;

static const Order orders[] = {
    {"used", "used", -1},    {"age", "created", 1},   {"size", "bytes", -1},
    {"hits", "hits", -1},    {"cost", "cost_us", -1}, {"kernel", "kernel_names", 1},
    {"target", "target", 1},
};

/* Moves a packed value into the merge's zone, and frees the writer. */
static msgpack_object keep(Merge *merge, Writer *packed) {
    if (!merge->zone)
        merge->zone = cli_require(msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE));
    char *bytes =
        cli_require(packed->failed ? NULL : msgpack_zone_malloc(merge->zone, packed->size));
    memcpy(bytes, packed->data, packed->size);
    msgpack_object value;
    cli_require(value_unpack(bytes, packed->size, merge->zone, &value) ? bytes : NULL);
    writer_free(packed);
    return value;
}

void merge_add(Merge *merge, const char *server, const msgpack_object *entry) {
    Writer packed = {0};
    put_object(&packed, NULL, entry);
    Copy copy = {server, keep(merge, &packed)};
    writer_append(&merge->copies, &copy, sizeof copy);
}

/* A list sorts by its first text. */
static Span text_of(const msgpack_object *entry, const char *member) {
    msgpack_object_array list = field_array(entry, member);
    return list.size ? value_bytes(list.ptr) : field_bytes(entry, member);
}

static int compare_member(const msgpack_object *left, const msgpack_object *right,
                          const char *member) {
    Span first = text_of(left, member);
    Span second = text_of(right, member);
    size_t common = MIN(first.size, second.size);
    int order = common ? memcmp(first.data, second.data, common) : 0;
    uint64_t first_number = field_uint(left, member, first.size);
    uint64_t second_number = field_uint(right, member, second.size);
    return order ? order : (first_number > second_number) - (first_number < second_number);
}

static int compare_copies(const void *left, const void *right) {
    const Copy *first = left;
    const Copy *second = right;
    int order = compare_member(&first->entry, &second->entry, "key");
    return order ? order : strcmp(first->server, second->server);
}

static int compare_entries(const void *left, const void *right, void *context) {
    const Order *order = context;
    int result = compare_member(left, right, order->member);
    return result ? ((result > 0) - (result < 0)) * order->direction
                  : compare_member(left, right, "key");
}

static void put_joined(Writer *joined, const Copy *copies, size_t count) {
    uint64_t hits = 0;
    uint64_t used = 0;
    uint64_t created = UINT64_MAX;
    put_map(joined, NULL);
    put_array(joined, "servers");
    for (size_t i = 0; i < count; i++) {
        put_text(joined, NULL, copies[i].server);
        hits += field_uint(&copies[i].entry, "hits", 0);
        used = MAX(used, field_uint(&copies[i].entry, "used", 0));
        created = MIN(created, field_uint(&copies[i].entry, "created", 0));
    }
    put_end(joined);
    put_uint(joined, "hits", hits);
    put_uint(joined, "used", used);
    put_uint(joined, "created", created);
    const msgpack_object *entry = &copies->entry;
    for (uint32_t i = 0; entry->type == MSGPACK_OBJECT_MAP && i < entry->via.map.size; i++) {
        const msgpack_object_kv *member = &entry->via.map.ptr[i];
        Span name = value_bytes(&member->key);
        if (!span_is(name, "hits") && !span_is(name, "used") && !span_is(name, "created"))
            put_object(joined, member_name(member).text, &member->val);
    }
    put_end(joined);
}

msgpack_object_array merge_finish(Merge *merge, const char *order, bool reverse) {
    if (merge->copies.failed)
        cli_require(NULL);
    Copy *copies = (Copy *)merge->copies.data;
    size_t count = merge->copies.size / sizeof(Copy);
    if (count == 0)
        return (msgpack_object_array){0};
    qsort(copies, count, sizeof(Copy), compare_copies);
    Writer joined = {0};
    put_array(&joined, NULL);
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && compare_member(&copies[first].entry, &copies[end].entry, "key") == 0)
            end++;
        put_joined(&joined, &copies[first], end - first);
    }
    put_end(&joined);
    msgpack_object_array entries = keep(merge, &joined).via.array;

    Order chosen = orders[0];
    for (size_t i = 0; order && i < sizeof orders / sizeof *orders; i++)
        chosen = strcmp(order, orders[i].name) == 0 ? orders[i] : chosen;
    chosen.direction *= reverse ? -1 : 1;
    qsort_r(entries.ptr, entries.size, sizeof *entries.ptr, compare_entries, &chosen);
    return entries;
}

void merge_free(Merge *merge) {
    writer_free(&merge->copies);
    if (merge->zone)
        msgpack_zone_free(merge->zone);
}
