/* The phases of an mbarrier, and the order that they give and need: see mbarrier.h. */
#include "tests/tools/ptxsim/machine/mbarrier.h"

enum { MBARRIER_BYTES = 8, MAX_COUNT = (1 << 20) - 1 };

/* The completion of a copy, which has yet to reach its barrier. */
typedef struct Signal {
    Mbarrier *barrier;
    uint32_t bytes;
    Warp *warp;
    unsigned lane;
    const Instruction *in;
} Signal;

static const char *name_of(const Mbarrier *barrier) {
    return describe_place(barrier->block->cluster->launch, &barrier->place);
}

static uint32_t cluster_warps(const Launch *launch) {
    return launch->cluster_size * launch->warp_count;
}

static void note_visit(const Warp *warp, Mbarrier *barrier, VisitKind kind) {
    barrier->visits[kind][warp->agent] = (Visit){warp->launch->time, warp->launch->current->line};
}

/* Fails unless the view is ordered after every visit of one kind. */
static void check_visits(Warp *warp, unsigned lane, const Mbarrier *barrier, VisitKind kind,
                         const View *view) {
    static const char *const COMPLAINTS[] = {
        [VISIT_ANY] = "the mbarrier may be invalidated before its use",
        [VISIT_WAIT] = "the mbarrier may complete another phase before the wait",
        [VISIT_EXPECT] = "the mbarrier's phase may complete before it is told what to expect",
    };
    for (uint32_t agent = 0; agent < cluster_warps(warp->launch); agent++) {
        const Visit *visit = &barrier->visits[kind][agent];
        if (visit->time && visit->time >= known_time(view, TRACK_PROGRESS, agent))
            fail(warp, lane, SIM_FAULT_KERNEL, "%s at line %u, by the warp of %s: %s",
                 COMPLAINTS[kind], visit->line, describe_thread(warp, agent * WARP_SIZE),
                 name_of(barrier));
    }
}

/* An address keeps its number when it is initialised again. */
static Mbarrier *numbered_barrier(Warp *warp, unsigned lane, const Place *place) {
    Block *block = warp->block;
    Pool *pool = &block->cluster->pool;
    for (uint32_t i = 0; i < block->mbarrier_count; i++)
        if (block->mbarriers[i]->place.address == place->address)
            return block->mbarriers[i];
    if (block->mbarrier_count == MAX_MBARRIERS)
        fail(warp, lane, SIM_FAULT_PTX, "over %d mbarriers in a block are not simulated",
             MAX_MBARRIERS);
    Mbarrier *barrier = pool_take(pool, 1, sizeof *barrier);
    barrier->agent = block->rank * MAX_MBARRIERS + block->mbarrier_count;
    block->mbarriers[block->mbarrier_count++] = barrier;
    return barrier;
}

/* The object's bytes hold its number. */
void mbarrier_init(Warp *warp, unsigned lane, uint64_t address, uint32_t count) {
    Launch *launch = warp->launch;
    Place place = locate(warp, lane, launch->current->space, address, MBARRIER_BYTES);
    if (place.region != &warp->block->shared)
        fail(warp, lane, SIM_FAULT_ADDRESS, "an mbarrier must be in the block's own shared memory");
    if (!count || count > MAX_COUNT)
        fail(warp, lane, SIM_FAULT_KERNEL, "an mbarrier cannot expect %u arrivals", count);
    forget_traffic(launch);
    launch->time++;
    Accessor writer = lane_accessor(warp, lane, TRACK_WRITES, ACCESS_WRITE);
    record_access(&writer, &place, false);
    Mbarrier *barrier = numbered_barrier(warp, lane, &place);
    *barrier = (Mbarrier){place, warp->block, barrier->agent, .initialisation = writer.stamp};
    barrier->expected_arrivals = count;
    barrier->pending_arrivals = count;
    for (VisitKind kind = 0; kind < VISIT_KINDS; kind++)
        barrier->visits[kind] =
            pool_take(&warp->block->cluster->pool, cluster_warps(launch), sizeof(Visit));
    place_store(&place, 0, MBARRIER_BYTES, (Value){barrier->agent % MAX_MBARRIERS});
    memset(place.state, BYTE_MBARRIER, MBARRIER_BYTES);
}

void mbarrier_invalidate(Warp *warp, unsigned lane, Mbarrier *barrier) {
    Accessor writer = lane_accessor(warp, lane, TRACK_WRITES, ACCESS_WRITE);
    check_visits(warp, lane, barrier, VISIT_ANY, &writer.view);
    if (barrier->last_copy.time && !view_knows(&writer.view, &barrier->last_copy, TRACK_DELIVERIES))
        fail(warp, lane, SIM_FAULT_KERNEL,
             "the mbarrier may be invalidated before the copy at line %u signals it: %s",
             line_of(warp->launch, &barrier->last_copy), name_of(barrier));
    const Stamp *commit = &barrier->last_commit;
    if (commit->time && !view_knows(&writer.view, commit, commit->track))
        fail(warp, lane, SIM_FAULT_KERNEL,
             "the mbarrier may be invalidated before the commit at line %u signals it: %s",
             line_of(warp->launch, commit), name_of(barrier));
    record_access(&writer, &barrier->place, false);
    memset(barrier->place.state, BYTE_UNDEFINED, MBARRIER_BYTES);
}

/* After this fence, even a relaxed arrival passes on the lanes' own initialisations. */
void mbarrier_fence_inits(Warp *warp, LaneMask lanes) {
    for (uint32_t i = 0; i < warp->block->mbarrier_count; i++) {
        const Mbarrier *barrier = warp->block->mbarriers[i];
        const Stamp *init = &barrier->initialisation;
        if (init->warp == warp->agent)
            order_note(warp, init->lanes & lanes, TRACK_PHASES, barrier->agent, init->time);
    }
}

Mbarrier *mbarrier_at(Warp *warp, LaneMask lanes, Space space, uint64_t address) {
    Place place = locate_mbarrier(warp, first_lane(lanes), space, address);
    const Block *block = block_at(warp, place.address);
    Mbarrier *barrier = block->mbarriers[place_load(&place, 0, MBARRIER_BYTES).bits];
    const Stamp *init = &barrier->initialisation;
    EACH_LANE(lane, lanes) {
        View view = lane_view(warp, lane);
        if (known_time(&view, TRACK_PHASES, barrier->agent) < init->time &&
            !view_knows(&view, init, TRACK_WRITES))
            fail(warp, lane, SIM_FAULT_KERNEL,
                 "data race: nothing orders this use after the mbarrier.init at line %u: %s",
                 line_of(warp->launch, init), name_of(barrier));
    }
    note_visit(warp, barrier, VISIT_ANY);
    return barrier;
}

/* Fails unless the lanes know of the end of the phase that ended at `time`. */
static void check_phase_known(Warp *warp, LaneMask lanes, const Mbarrier *barrier, uint32_t time,
                              const char *complaint) {
    EACH_LANE(lane, lanes) {
        View view = lane_view(warp, lane);
        if (known_time(&view, TRACK_PHASES, barrier->agent) < time)
            fail(warp, lane, SIM_FAULT_KERNEL, "%s, since no wait for that precedes it: %s",
                 complaint, name_of(barrier));
    }
}

static void check_in_phase(Warp *warp, LaneMask lanes, const Mbarrier *barrier) {
    check_phase_known(warp, lanes, barrier, barrier->phase_time,
                      "this may count towards the mbarrier's previous phase");
}

static void check_completion(Warp *warp, unsigned lane, Mbarrier *barrier) {
    Cluster *cluster = barrier->block->cluster;
    if (barrier->copies_in_flight)
        fail(warp, lane, SIM_FAULT_KERNEL,
             "the mbarrier's phase ends before a copy does, such as that at line %u, "
             "so it expects too few bytes: %s",
             line_of(warp->launch, &barrier->last_copy), name_of(barrier));
    View view = clock_view(cluster, barrier->arrived[SCOPE_BLOCK]);
    check_visits(warp, lane, barrier, VISIT_EXPECT, &view);
    clock_join(cluster, &barrier->arrived[SCOPE_BLOCK], barrier->copiers, ORDER_EXECUTION);
    view = clock_view(cluster, barrier->arrived[SCOPE_BLOCK]);
    check_visits(warp, lane, barrier, VISIT_WAIT, &view);
}

static void complete_if_ready(Warp *warp, unsigned lane, Mbarrier *barrier) {
    Cluster *cluster = barrier->block->cluster;
    cluster->events++;
    if (barrier->pending_arrivals || barrier->pending_bytes)
        return;
    check_completion(warp, lane, barrier);
    barrier->phase++;
    barrier->pending_arrivals = barrier->expected_arrivals;
    barrier->previous_phase_time = barrier->phase_time;
    barrier->phase_time = ++warp->launch->time;
    Clock **arrived = barrier->arrived;
    clock_raise(cluster, &arrived[SCOPE_BLOCK], TRACK_PHASES, barrier->agent, barrier->phase_time);
    clock_raise(cluster, &arrived[SCOPE_BLOCK], TRACK_DELIVERIES, barrier->agent,
                barrier->phase_time);
    for (MemoryScope scope = 0; scope < SCOPE_COUNT; scope++) {
        clock_drop(cluster, &barrier->completed[scope]);
        clock_join(cluster, &barrier->completed[scope], arrived[scope], ORDER_ALL);
    }
    wake_block(barrier->block);
}

static void add_bytes(Warp *warp, unsigned lane, Mbarrier *barrier, int64_t bytes) {
    bytes += barrier->pending_bytes;
    if (bytes > MAX_COUNT || bytes < -MAX_COUNT)
        fail(warp, lane, SIM_FAULT_KERNEL, "an mbarrier counts fewer than 2^20 bytes: %s",
             name_of(barrier));
    barrier->pending_bytes = (int32_t)bytes;
}

void mbarrier_expect(Warp *warp, unsigned lane, Mbarrier *barrier, int64_t bytes) {
    check_in_phase(warp, 1U << lane, barrier);
    add_bytes(warp, lane, barrier, bytes);
    note_visit(warp, barrier, VISIT_EXPECT);
}

void mbarrier_complete_bytes(Warp *warp, unsigned lane, Mbarrier *barrier, uint32_t bytes) {
    check_in_phase(warp, 1U << lane, barrier);
    order_send(warp, 1U << lane, &barrier->copiers, ORDER_EXECUTION);
    add_bytes(warp, lane, barrier, -(int64_t)bytes);
    complete_if_ready(warp, lane, barrier);
}

/* A block's own writes need no publishing to it, so any scope can tell it that they are over. */
static void return_own_writes(Block *block, Clock **into, const Clock *past) {
    static const Track WRITES[] = {TRACK_WRITES, TRACK_COPIES};
    const Launch *launch = block->cluster->launch;
    uint32_t threads = launch->warp_count * WARP_SIZE;
    for (size_t i = 0; past && i < LENGTH_OF(WRITES); i++) {
        uint32_t first = launch->clocks.first[WRITES[i]] + block->rank * threads;
        if (launch->clocks.size[WRITES[i]])
            join_times(clock_edit(block->cluster, into) + first, past->times + first, threads);
    }
}

/* By the manual, an arrival from another block orders memory only if it and the wait both have
 * .cluster scope. CUTLASS frees a slot at the default scope, so all but writes is ordered anyway.
 */
static void release_to(Warp *warp, LaneMask lanes, Mbarrier *barrier, bool releases) {
    Cluster *cluster = warp->block->cluster;
    Clock **near = &barrier->arrived[SCOPE_BLOCK];
    if (barrier->block == warp->block) {
        order_release(warp, lanes, near, SCOPE_BLOCK, releases);
        return;
    }
    bool is_wide = has(warp->launch->current->op, MOD_cluster);
    Clock *past = NULL;
    order_release(warp, lanes, &past, is_wide ? SCOPE_CLUSTER : SCOPE_BLOCK, releases);
    clock_join(cluster, near, past, ORDER_ALL_BUT_WRITES);
    return_own_writes(barrier->block, near, past);
    if (is_wide)
        clock_join(cluster, &barrier->arrived[SCOPE_CLUSTER], past, ORDER_ALL);
    clock_drop(cluster, &past);
}

/* `count` is the total of all the lanes. */
void mbarrier_arrive(Warp *warp, LaneMask lanes, Mbarrier *barrier, uint32_t count,
                     ArrivalKind kind) {
    check_in_phase(warp, lanes, barrier);
    if (count > barrier->pending_arrivals)
        fail(warp, first_lane(lanes), SIM_FAULT_KERNEL,
             "%u arrivals come to an mbarrier that awaits only %u more: %s", count,
             barrier->pending_arrivals, name_of(barrier));
    Clock **arrived = &barrier->arrived[SCOPE_BLOCK];
    if (kind != ARRIVE_RELEASE)
        order_send(warp, lanes, arrived, ORDER_EXECUTION);
    if (kind != ARRIVE_AFTER_COPIES)
        release_to(warp, lanes, barrier, kind == ARRIVE_RELEASE);
    EACH_LANE(lane, kind == ARRIVE_AFTER_COPIES ? lanes : 0)
        clock_raise(warp->block->cluster, arrived, TRACK_COPIES, agent_of(warp, lane),
                    warp->launch->time);
    barrier->pending_arrivals -= count;
    complete_if_ready(warp, first_lane(lanes), barrier);
}

/* One thread's commits arrive in order, so to see one is to know that those before it have come. */
void mbarrier_commit(Warp *warp, Mbarrier *barrier, Stamp commit) {
    barrier->last_commit = commit;
    note_shared_user(barrier->block, commit);
    clock_raise(warp->block->cluster, &barrier->arrived[SCOPE_BLOCK], TRACK_TENSOR_OPERATIONS,
                agent_of(warp, first_lane(commit.lanes)), commit.time + 1);
    mbarrier_arrive(warp, commit.lanes, barrier, 1, ARRIVE_RELEASE);
}

void mbarrier_observe(Warp *warp, LaneMask lanes, Mbarrier *barrier) {
    const Opcode *op = warp->launch->current->op;
    check_phase_known(warp, lanes, barrier, barrier->previous_phase_time,
                      "this wait may take an earlier phase of the mbarrier for its own");
    note_visit(warp, barrier, VISIT_WAIT);
    bool acquires = !has(op, MOD_relaxed);
    if (!acquires)
        order_receive(warp, lanes, barrier->completed[SCOPE_BLOCK], ORDER_EXECUTION);
    order_acquire(warp, lanes, barrier->completed[SCOPE_BLOCK], SCOPE_BLOCK, acquires);
    if (has(op, MOD_cluster))
        order_acquire(warp, lanes, barrier->completed[SCOPE_CLUSTER], SCOPE_CLUSTER, acquires);
}

Accessor mbarrier_start_copy(Warp *warp, unsigned lane, Mbarrier *barrier, uint32_t bytes) {
    Cluster *cluster = warp->block->cluster;
    check_in_phase(warp, 1U << lane, barrier);
    order_send(warp, 1U << lane, &barrier->copiers, ORDER_EXECUTION);
    Accessor copier = lane_accessor(warp, lane, TRACK_DELIVERIES, ACCESS_READ);
    copier.stamp.lane = (uint16_t)lane;
    copier.stamp.mbarrier = (uint16_t)barrier->agent;
    barrier->last_copy = copier.stamp;
    barrier->copies_in_flight++;
    note_shared_user(barrier->block, copier.stamp);
    *APPEND(cluster->signals) = (Signal){barrier, bytes, warp, lane, warp->launch->current};
    return copier;
}

/* A fault is charged to the instruction that started the copy. */
void deliver_signal(Cluster *cluster, uint32_t index) {
    Signal signal = cluster->signals.items[index];
    cluster->signals.items[index] = cluster->signals.items[--cluster->signals.count];
    cluster->launch->current = signal.in;
    signal.barrier->copies_in_flight--;
    add_bytes(signal.warp, signal.lane, signal.barrier, -(int64_t)signal.bytes);
    complete_if_ready(signal.warp, signal.lane, signal.barrier);
}
