/* A connection's unsent replies. A cached value is sent straight from its entry, with no copy. */
#ifndef KILN_SERVER_OUTBOX_H
#define KILN_SERVER_OUTBOX_H

#include "cache/cache.h"
#include "protocol/protocol.h"
#include "server/net/unread.h"

#include <openssl/types.h>

#define PARCEL_HEAD_BYTES 39

/* One reply: a few bytes of its own, then a body that `entry` or `allocation` keeps alive. */
typedef struct {
    char head[PARCEL_HEAD_BYTES];
    uint8_t head_size;
    Span body;
    CacheEntry *entry;
    void *allocation;
} Parcel;

/* Zero it to start, but for `unread`. */
typedef struct {
    Unread *unread; /* the client's, which pays for the first `charged_count` parcels */
    uint32_t charged_count;
    size_t charged_bytes;
    Parcel *parcels; /* a ring */
    uint32_t capacity;
    uint32_t first;
    uint32_t count;
    size_t sent_of_first;
    size_t unsent_bytes;
} Outbox;

/* Takes over the parcel's entry and allocation, even when it runs out of memory. */
bool outbox_add(Outbox *outbox, const Parcel *parcel);

/* Sends what the socket will take. `tls` may be null. False when the connection is lost. */
bool outbox_send(Outbox *outbox, int fd, SSL *tls);

/* Charges the client for the parcels that are new since the last call. It comes after a send, so
 * that what the socket takes at once costs nothing. False when out of memory. */
bool outbox_charge(Outbox *outbox);

void outbox_free(Outbox *outbox);

#endif
