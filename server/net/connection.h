/* Connections: they turn bytes into requests, and hold back clients that ask for too much. */
#ifndef KILN_SERVER_CONNECTION_H
#define KILN_SERVER_CONNECTION_H

#include "server/net/outbox.h"
#include "server/net/peer.h"
#include "server/net/tokens.h"
#include "server/server.h"

typedef enum {
    CONNECTION_OPEN,
    CONNECTION_HALF_CLOSED, /* the client has sent everything, and waits for its replies */
    CONNECTION_REFUSED,     /* input is thrown away, so that the last error can still be read */
    CONNECTION_CLOSED,
} ConnectionState;

typedef struct Connection {
    Server *server;
    Peer *peer;
    uv_poll_t poll;
    int fd;
    SSL *tls;
    ConnectionState state;
    int watched_events;
    uint32_t references; /* the poll handle, and each job that is queued in its lanes */
    Link link;
    Link awake_link;
    Link stranger_link; /* linked until the handshake is done and any required token is shown */

    Writer input; /* what has been read and not yet dispatched */
    FrameScanner scanner;
    bool has_backlog; /* `input` may hold whole requests */
    Outbox outbox;
    size_t charged_bytes;    /* its part of the peer's request_bytes */
    bool is_behind;          /* it leaves so much unread that its jobs wait */
    uint64_t progress_ms;    /* when bytes last moved; for a stranger, when it arrived */
    bool has_asked;          /* it has sent a request other than hello */
    bool waits_for_the_exit; /* it asked for a stop */

    unsigned roles;
    bool needs_token;
    bool has_token;
    CacheKey token_digest;
    char token_name[TOKEN_NAME_BYTES];

    Link waiters; /* its unanswered requests */
    uint32_t waiter_count;
    uint32_t query_count; /* of those */
    Lane lanes[QUEUE_COUNT];
} Connection;

/* Takes over the socket, and closes it on failure. */
bool connection_open(Server *server, int fd, bool uses_tls);

/* Whether a reply of this size may be queued, from `entry` if that is not null. Pausing bounds what
 * one connection holds, but a client can open many. */
bool connection_can_hold(const Connection *connection, const CacheEntry *entry, size_t reply_bytes);
/* Whether this connection's own unread replies are enough to put it behind. */
bool connection_is_full(const Connection *connection);
/* Queues a reply. All that are queued in one turn of the loop are sent together. */
void connection_send(Connection *connection, const Parcel *parcel);
/* Gives the connection a turn soon, since it may have room for more requests. */
void connection_wake(Connection *connection);

/* Takes no more requests, and closes once the replies already queued are sent. */
void connection_refuse(Connection *connection);
void connection_close(Connection *connection);
void connection_release(Connection *connection);

/* Gives the connection the token's roles in place of its own. False when the token is unknown. */
bool connection_present_token(Connection *connection, Span token);

bool connections_start(Server *server);
void connections_stop(Server *server);
/* Sends an error with the id 0 to those who asked for the stop. */
void connections_bid_farewell(Server *server, ErrorCode code, const char *message);
uint32_t connections_count(const Server *server);
void connections_check_timeouts(Server *server);
void connections_recheck_tokens(Server *server);
/* Closes those that are owed nothing. True when none is left to wait for. */
bool connections_drain(Server *server);
void connections_close_all(Server *server);

#endif
