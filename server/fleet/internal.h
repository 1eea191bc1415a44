/* What the fleet's files share.
 *
 *     fleet.c     settings, connections, and the keeper thread, which watches Valkey's health and
 *                 renews everything that expires
 *     seal.c      names and signatures
 *     results.c   shared results and leases, on the workers
 *     tickets.c   the loop's side of our jobs that wait for other servers
 *     courier.c   the thread that posts those jobs and watches for their outcomes
 *     guests.c    other servers' jobs: the thread that takes them, and their answers
 *     ledger.h    removals and the roster of servers, in ledger.c, roster.c and journal.c
 *     calls.c     questions for every server
 *     steward.c   the thread that answers those, and keeps the ledger up to date
 */
#ifndef KILN_SERVER_FLEET_INTERNAL_H
#define KILN_SERVER_FLEET_INTERNAL_H

#include "server/fleet/fleet.h"
#include "server/fleet/link.h"

#include <limits.h>
#include <pthread.h>

/* A server that shows no sign of life for this long is taken for dead. */
#define LEASE_MS 4000
#define RENEWAL_MS 500
/* After a flush or a restart of Valkey, running servers have put back what they know within this.
 */
#define REFILL_MS 1500
/* A signed job or call cannot be replayed after this, which also allows for wrong clocks. */
#define MESSAGE_LIFE_S 3600
#define HOUR_US INT64_C(3600000000)
#define MEMBER_ID_BYTES 17
#define NEVER_SYNCED UINT_MAX

#define GROUP "workers"
#define STREAM_TTL_MS (24 * 60 * 60 * 1000)
#define STREAM_LIMIT 64
#define IDLE_LINK_LIMIT 16

/* A route is this many digits of a toolchain's identity, a kind of assembler, or "none". */
#define ROUTE_DIGITS 8

typedef struct {
    char text[160];
} Name;

typedef struct {
    char text[48];
} StreamId;

/* What a shared entry carries, to be judged by removals: see ledger.h. */
typedef struct {
    uint64_t horizon_us;
    uint64_t made_us;
} Stamp;

typedef enum {
    TICKET_LEASE,   /* another server is making the job's key */
    TICKET_OFFER,   /* the job is queued here too, and whoever gets to it first runs it */
    TICKET_FORWARD, /* this server lacks the job's toolchain */
} TicketKind;

/* Something that another server renews while it lives. */
typedef struct {
    CacheKey last_seen;
    int64_t changed_ms; /* 0 until it is first seen */
} Pulse;

/* One of our jobs, as the courier sees it. It holds copies, since the job may end at any time. */
typedef struct Ticket {
    Link link;
    TicketKind kind;
    Job *job;                 /* the loop's; null once the job no longer cares */
    atomic_bool is_withdrawn; /* likewise, for the courier */
    atomic_bool is_taken;     /* another server is at work on it */
    Link offer_link;          /* the loop's */
    bool uses_cache;

    /* The courier's. */
    CacheKey key;
    char route[ROUTE_DIGITS + 1];
    Writer request; /* the client's; then, once `is_sealed`, the stream's message */
    bool is_sealed;
    Name stream;
    Name reply;
    StreamId posted; /* empty while it is not on the stream */
    Pulse pulse;
    int64_t created_ms;
    int64_t seen_ms; /* when it was posted, or last known to be taken */
    int64_t patience_ms;
    int64_t next_look_ms;
    bool is_due;
    bool is_done;

    /* The outcome. With no entry and no failure, the job goes on alone. */
    CacheEntry *entry;
    Origin origin;
    Failure failure;
    bool lease_is_dead;
    bool is_hopeless; /* offering it again would be no use */
} Ticket;

/* Another server's job. */
typedef struct Guest {
    Link link;
    Link arrival_link;
    Fleet *fleet;
    Name stream;
    StreamId id;
    Name reply;
    Writer request;
    uint64_t horizon_us; /* when it was taken */

    bool is_answered;
    CacheEntry *entry;
    Origin origin;
    Failure failure;
} Guest;

enum { THREAD_KEEPER, THREAD_COURIER, THREAD_HOST, THREAD_STEWARD, THREAD_COUNT };

struct Fleet {
    Server *server;
    Endpoint endpoint;
    CacheKey secret;
    char prefix[24];
    char member[MEMBER_ID_BYTES]; /* this run of this server */
    atomic_uint_fast64_t serial;
    atomic_bool is_connected;
    atomic_uint outage_count;
    atomic_uint synced_outage; /* what that was when the ledger last began a sync that succeeded */
    struct Ledger *ledger;
    atomic_bool is_draining;
    atomic_bool is_stopping;
    atomic_uint round_trip_us;
    atomic_uint arriving_count; /* guests that the scheduler does not know of yet */

    pthread_t threads[THREAD_COUNT];
    int thread_count;

    pthread_mutex_t lock; /* guards this group; never held during I/O */
    pthread_cond_t wakeups[THREAD_COUNT];
    bool is_called[THREAD_COUNT];
    atomic_bool has_reported;
    int64_t quiet_until_ms;
    SocketAddress address;
    ValkeyLink *idle_links[IDLE_LINK_LIMIT];
    size_t idle_link_count;
    Link leases;
    Link new_tickets;           /* for the courier */
    Link done_tickets;          /* for the loop */
    Link guests;                /* until their answers are sent */
    Link arrivals;              /* those of them that the loop has yet to start */
    Name streams[STREAM_LIMIT]; /* those that this server can serve */
    size_t stream_count;

    /* The loop's. */
    bool has_handles;
    uv_async_t news;
    uv_timer_t offer_timer;
    Link offers;
    Peer guest_peer;
    Connection guest_connection; /* has no socket: it gives guests their turn in the queues */
};

/* fleet.c */

/* Null while the server is alone. Giving it back takes any replies that are still due. */
ValkeyLink *fleet_borrow(Fleet *fleet);
bool fleet_give_back(Fleet *fleet, ValkeyLink *link); /* false if the link failed */

/* False once the fleet is stopping. */
bool fleet_sleep(Fleet *fleet, int thread, int64_t duration_ms);
void fleet_wake(Fleet *fleet, int thread);

/* At most one a minute, since the cause is likely to last. */
void fleet_warn(Fleet *fleet, const char *message, const char *cause);

int64_t fleet_wall_us(void); /* since 1970 */
/* A word that no server has used before. */
Name fleet_unique_id(Fleet *fleet);

/* seal.c */

/* Makes the fleet's secret from a file's contents. */
void seal_init(Fleet *fleet, Span secret);

Name fleet_name_of(const Fleet *fleet, const char *kind, const char *rest);
Name fleet_key_name(const Fleet *fleet, const char *kind, const CacheKey *key);
Name fleet_stream_name(const Fleet *fleet, const char *route);
/* A stream of one empty message, replaced whenever a job is posted, for idle servers to wait on. */
Name fleet_bell_name(const Fleet *fleet);
Name fleet_calls_name(const Fleet *fleet);
Name fleet_answer_name(const Fleet *fleet, const char *call, const char *member);
/* What the servers of a stream renew. */
Name fleet_servers_name(const Name *stream);

/* A signature, then the payload. It covers the name, so a value cannot be moved to another. */
void fleet_seal(const Fleet *fleet, const Name *name, Span payload, Writer *sealed);
/* Queues a SET of the sealed payload. False when out of memory. */
bool fleet_store(const Fleet *fleet, ValkeyLink *link, const Name *name, Span payload,
                 unsigned long long life_ms);
/* Absent if the value is, or if it fails its check, which is counted. */
Span fleet_unseal(Fleet *fleet, const Name *name, Span sealed);

/* Queues a SET of a value that is new each time. `condition` is "NX", "XX" or null. */
void pulse_send(Fleet *fleet, ValkeyLink *link, const Name *name, const char *condition);
/* Notes a value read. False if it is absent or forged. */
bool pulse_note(Fleet *fleet, Pulse *pulse, const Name *name, Span sealed);
bool pulse_is_stale(const Pulse *pulse);

/* results.c */

/* Checks a reply to GET of a result. Returns its entry, which is now in the cache, or null. */
CacheEntry *result_adopt(Fleet *fleet, const CacheKey *key, Span sealed);

/* steward.c */

void *steward_main(void *argument); /* the Fleet */

/* tickets.c */

void tickets_settle(Fleet *fleet);
void ticket_free(Ticket *ticket);

/* courier.c */

void *courier_main(void *argument); /* the Fleet */

/* guests.c */

void *host_main(void *argument); /* the Fleet */
void guests_start(Fleet *fleet);
void guests_send_answers(Fleet *fleet);
void guest_free(Guest *guest);

/* Queues the commands that take a message off its stream for good. */
void stream_remove(ValkeyLink *link, const Name *stream, const StreamId *id);
StreamId stream_id_of(const redisReply *reply);

#endif
