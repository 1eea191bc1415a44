/* Happens-before, kept with vector clocks.
 *
 * The launch has one time, which ticks at each synchronising event and never restarts. An agent is
 * whatever acts on memory by itself: a thread, the cp.async copies of a thread, the wgmma of a
 * warp, the copies that signal one mbarrier. A clock has an entry for each agent of a cluster, and
 * says that what the agent began before that time is over.
 *
 *     time 5  thread 0: cp.async           the bytes are stamped (copies of thread 0, time 5)
 *     time 6  thread 0: commit_group
 *             thread 0: wait_group 0       thread 0 itself knows: copies of thread 0 before 6
 *     time 7  everyone: bar.sync           now the whole block knows it
 *             thread 9: ld.shared          5 < 6, so the read is ordered after the copy
 *
 * Without the wait or the barrier, thread 9's entry stays below 5 in every schedule. So bytes may
 * move at once, and a missing order is found however the warps happen to run. */
#ifndef PTXSIM_ORDERING_H
#define PTXSIM_ORDERING_H

#include "tests/tools/ptxsim/program.h"

/* A clock is divided into tracks, one for each kind of agent. */
typedef enum {
    /* An entry for each thread. */
    TRACK_WRITES,
    TRACK_READS,
    TRACK_COPIES, /* cp.async */
    TRACK_BULK_READS,
    TRACK_BULK_WRITES,
    TRACK_SHARED_FENCED, /* its ordinary accesses to shared memory that a proxy fence follows */
    TRACK_GLOBAL_FENCED,
    TRACK_COPIES_FENCED,
    TRACK_MAPS_FENCED,       /* its writes that are released to the tensormap proxy */
    TRACK_TENSOR_OPERATIONS, /* tcgen05.mma and .cp */
    /* An entry for each warp. */
    TRACK_MULTIPLIES, /* wgmma's reads of shared memory */
    TRACK_TENSOR_LOADS,
    TRACK_TENSOR_STORES,
    TRACK_PROGRESS, /* how far it has run, which says nothing about memory */
    /* An entry for each mbarrier, or for each numbered barrier. */
    TRACK_PHASES,
    TRACK_BARRIERS,
    TRACK_DELIVERIES, /* the copies that signal an mbarrier */
    TRACK_COUNT,
} Track;

/* The tracks that a synchronising operation passes on, as a bit for each. */
enum {
    ORDER_ALL = (1 << TRACK_COUNT) - 1,
    ORDER_TENSOR =
        1 << TRACK_TENSOR_OPERATIONS | 1 << TRACK_TENSOR_LOADS | 1 << TRACK_TENSOR_STORES,
    ORDER_EXECUTION = ORDER_TENSOR | 1 << TRACK_PROGRESS | 1 << TRACK_PHASES | 1 << TRACK_BARRIERS,
    ORDER_ALL_BUT_WRITES = ORDER_ALL & ~(1 << TRACK_WRITES | 1 << TRACK_COPIES),
};
typedef uint32_t Tracks;

/* Where each track lies in a clock. Those that the kernel cannot need are empty. */
typedef struct {
    uint32_t first[TRACK_COUNT];
    uint32_t size[TRACK_COUNT];
    uint32_t total;
} ClockLayout;

/* Threads that know the same share one clock, which is copied before it changes. NULL knows
 * nothing. */
typedef struct Clock {
    struct Clock *next_spare;
    uint32_t holders;
    uint32_t times[];
} Clock;

/* An operation at .cta scope synchronises only within its block. */
typedef enum { SCOPE_BLOCK, SCOPE_CLUSTER, SCOPE_COUNT } MemoryScope;

/* The times at which an agent's groups of asynchronous operations were committed. */
typedef LIST(uint32_t) Commits;

/* What one lane, or every lane of a warp, knows to be over. */
typedef struct {
    const struct Launch *launch;
    const uint32_t *common; /* from barriers of the whole block */
    const uint32_t *seen;   /* from anything else */
    const uint32_t *own;    /* holds only for this thread's and this warp's entries */
    uint32_t thread;        /* in the cluster; NO_THREAD for a whole warp */
    uint32_t warp;
} View;

enum { NO_THREAD = INT32_MAX };

typedef enum {
    ACCESS_READ = 0,
    ACCESS_WRITE = 1,
    ACCESS_STRONG = 2,      /* atomic, volatile or with an ordering: never races with its like */
    ACCESS_ASYNC_PROXY = 4, /* by a bulk copy, wgmma or tcgen05 */
    ACCESS_NONCOHERENT = 8, /* ld.global.nc */
    ACCESS_NARROW = 16,     /* of less than a word */
    ACCESS_AROUND = 32,     /* of a word, perhaps for the sake of one byte: see is_around_byte */
    ACCESS_COLLECTIVE = 64, /* by a warp as one: it is over once any lane is past it */
    ACCESS_MAP = 128,       /* of a tensor map, by a copy */
} Access;

/* An access by some lanes of a warp, as the race detector remembers it. */
typedef struct {
    uint32_t time; /* 0 for none */
    union {
        LaneMask lanes;
        struct { /* on TRACK_DELIVERIES */
            uint16_t lane;
            uint16_t mbarrier;
        };
    };
    uint32_t pc : 24;
    uint32_t access : 8;
    uint32_t warp : 12; /* in the cluster */
    uint32_t cluster : 12;
    uint32_t track : 8;
} Stamp;

struct Block;
struct Cluster;
struct Launch;

/* clock.c */
void lay_out_clocks(struct Launch *launch);
void join_times(uint32_t *into, const uint32_t *from, uint32_t count);
void meet_times(uint32_t *least, const uint32_t *a, const uint32_t *b, uint32_t count);
uint32_t *clock_edit(struct Cluster *cluster, Clock **clock);
void clock_raise(struct Cluster *cluster, Clock **clock, Track track, uint32_t agent,
                 uint32_t time);
View clock_view(const struct Cluster *cluster, const Clock *clock);
void clock_join(struct Cluster *cluster, Clock **into, Clock *from, Tracks tracks);
void clock_drop(struct Cluster *cluster, Clock **clock);

/* ordering.c */
void start_ordering(struct Cluster *cluster);
View warp_view(Warp *warp);
void order_send(Warp *warp, LaneMask lanes, Clock **clock, Tracks tracks);
void order_receive(Warp *warp, LaneMask lanes, Clock *clock, Tracks tracks);
void order_note(Warp *warp, LaneMask lanes, Track track, uint32_t agent, uint32_t time);
void order_lanes(Warp *warp, LaneMask lanes);
void order_block(struct Block *block);
void order_proxy_fence(Warp *warp, LaneMask lanes, Track fenced);
void commit_group(Commits *commits, uint32_t time);
void wait_for_groups(const Commits *commits, uint64_t groups_left, uint32_t *done);

/* tensor_order.c: these lanes are about to send what they know. */
void signal_tensor_moves(Warp *warp, LaneMask lanes);

/* release.c */
void order_fence(Warp *warp, unsigned lane, const Opcode *op);
void order_release(Warp *warp, LaneMask lanes, Clock **clock, MemoryScope scope, bool releases);
void order_acquire(Warp *warp, LaneMask lanes, Clock *clock, MemoryScope scope, bool acquires);

#endif
