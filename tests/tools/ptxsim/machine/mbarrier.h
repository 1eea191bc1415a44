/* The mbarrier object. A phase completes when no arrival is pending and no byte is outstanding.
 *
 * Waits name a phase only by its parity, and arrivals do not name one at all. So a kernel is right
 * only if each is ordered into the phase that it means, and that is checked by happens-before:
 *
 * - An arrival, an expect_tx or a copy must follow the end of the phase before.
 * - An expect_tx must precede one of its phase's arrivals.
 * - A wait for a phase must follow the end of the one before, and precede the end of the next. */
#ifndef PTXSIM_MBARRIER_H
#define PTXSIM_MBARRIER_H

#include "tests/tools/ptxsim/order/races.h"

/* The last time that each warp of the cluster did each of these. */
typedef enum { VISIT_ANY, VISIT_WAIT, VISIT_EXPECT, VISIT_KINDS } VisitKind;

typedef struct {
    uint32_t time; /* 0 for none */
    uint32_t line;
} Visit;

typedef struct Mbarrier {
    Place place;
    Block *block;
    uint32_t agent; /* its number in the cluster */
    uint32_t phase;
    uint32_t expected_arrivals, pending_arrivals;
    int32_t pending_bytes;

    Stamp initialisation;
    uint32_t phase_time,
        previous_phase_time;       /* when this phase and the last began; 0 for phase 0 */
    Clock *arrived[SCOPE_COUNT];   /* the past of every arrival so far */
    Clock *completed[SCOPE_COUNT]; /* the same, as the last phase ended */
    Clock *copiers;                /* how far those who started copies had run */
    Stamp last_copy, last_commit;
    uint32_t copies_in_flight;
    Visit *visits[VISIT_KINDS];
} Mbarrier;

/* How an arrival orders memory. */
typedef enum { ARRIVE_RELEASE, ARRIVE_RELAXED, ARRIVE_AFTER_COPIES } ArrivalKind;

void mbarrier_init(Warp *warp, unsigned lane, uint64_t address, uint32_t count);
void mbarrier_invalidate(Warp *warp, unsigned lane, Mbarrier *barrier);
void mbarrier_fence_inits(Warp *warp, LaneMask lanes);

/* Fails unless the address holds an mbarrier whose initialisation the lanes are ordered after. */
Mbarrier *mbarrier_at(Warp *warp, LaneMask lanes, Space space, uint64_t address);

void mbarrier_expect(Warp *warp, unsigned lane, Mbarrier *barrier, int64_t bytes);
void mbarrier_complete_bytes(Warp *warp, unsigned lane, Mbarrier *barrier, uint32_t bytes);
void mbarrier_arrive(Warp *warp, LaneMask lanes, Mbarrier *barrier, uint32_t count,
                     ArrivalKind kind);

/* The arrival of a tcgen05.commit, which says that its thread's products and copies are over. */
void mbarrier_commit(Warp *warp, Mbarrier *barrier, Stamp commit);

/* Has the lanes learn that the last phase is complete. */
void mbarrier_observe(Warp *warp, LaneMask lanes, Mbarrier *barrier);

/* Starts a copy that will signal the barrier, and gives the accessor for its reads and writes. */
Accessor mbarrier_start_copy(Warp *warp, unsigned lane, Mbarrier *barrier, uint32_t bytes);

#endif
