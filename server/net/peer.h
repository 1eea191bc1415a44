/* A client, for limits and fairness: all the connections of one Unix user or one IP address. */
#ifndef KILN_SERVER_PEER_H
#define KILN_SERVER_PEER_H

#include "server/jobs/lane.h"
#include "server/net/unread.h"

#include <stdint.h>
#include <sys/socket.h>

typedef enum {
    PEER_OWNER, /* on a Unix socket, and the server's own user or root */
    PEER_USER,  /* anyone else whom the Unix socket's permissions let in */
    PEER_LOOPBACK,
    PEER_REMOTE,
} PeerKind;

typedef struct {
    Link link;
    PeerKind kind;
    char name[48];
    uint32_t references;
    uint32_t connections;
    uint32_t waiters;
    size_t request_bytes; /* half read, or held by jobs */
    Unread unread;
    Lane lanes[QUEUE_COUNT];
} Peer;

/* What --client-bytes limits. */
static inline size_t peer_held_bytes(const Peer *peer) {
    return peer->request_bytes + peer->unread.bytes;
}

#define PEER_BUCKETS 256

typedef struct {
    Link buckets[PEER_BUCKETS];
} Peers;

void peers_init(Peers *peers);
/* A reference to whoever is at the other end of the socket, or null. */
Peer *peer_acquire(Peers *peers, int fd);
void peer_release(Peer *peer);

bool address_is_loopback(const struct sockaddr *address);

#endif
