/* The memory that one client's unread replies keep alive, over all of its connections. */
#ifndef KILN_SERVER_UNREAD_H
#define KILN_SERVER_UNREAD_H

#include "cache/cache.h"

/* Zero it to start. */
typedef struct {
    size_t bytes;
    uint32_t connection_count;  /* of those that have any */
    struct SharedEntry *shared; /* a list of the large entries among them */
} Unread;

/* `entry` is the one that the reply is sent from, or null. A large one counts once, however many
 * replies share it. False when out of memory. */
bool unread_add(Unread *unread, const CacheEntry *entry, size_t reply_bytes);
void unread_remove(Unread *unread, const CacheEntry *entry, size_t reply_bytes);

/* Whether one more reply from this entry would add nothing. */
bool unread_has(Unread *unread, const CacheEntry *entry);

#endif
