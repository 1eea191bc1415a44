/* Counts the bytes of unread replies. */
#include "server/net/unread.h"

#include <stdlib.h>

/* Smaller entries count once for each reply, which keeps the list short. */
#define SHARED_ENTRY_BYTES ((size_t)256 << 10)

typedef struct SharedEntry {
    struct SharedEntry *next;
    const CacheEntry *entry;
    size_t reply_count;
} SharedEntry;

static bool is_shared(const CacheEntry *entry) {
    return entry && entry->size >= SHARED_ENTRY_BYTES;
}

/* The pointer to the entry's item, or the null one at the end of the list. */
static SharedEntry **find(Unread *unread, const CacheEntry *entry) {
    SharedEntry **place = &unread->shared;
    while (*place && (*place)->entry != entry)
        place = &(*place)->next;
    return place;
}

bool unread_add(Unread *unread, const CacheEntry *entry, size_t reply_bytes) {
    if (!is_shared(entry)) {
        unread->bytes += reply_bytes;
        return true;
    }
    SharedEntry **place = find(unread, entry);
    if (!*place) {
        *place = malloc(sizeof **place);
        if (!*place)
            return false;
        **place = (SharedEntry){.entry = entry};
        unread->bytes += entry->size;
    }
    (*place)->reply_count++;
    return true;
}

void unread_remove(Unread *unread, const CacheEntry *entry, size_t reply_bytes) {
    if (!is_shared(entry)) {
        unread->bytes -= reply_bytes;
        return;
    }
    SharedEntry **place = find(unread, entry);
    SharedEntry *shared = *place;
    if (!shared || --shared->reply_count > 0)
        return;
    unread->bytes -= entry->size;
    *place = shared->next;
    free(shared);
}

bool unread_has(Unread *unread, const CacheEntry *entry) {
    return is_shared(entry) && *find(unread, entry);
}
