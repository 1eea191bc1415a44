/* Says who waits for what, when no thread of a cluster can go on. */
#include "tests/tools/ptxsim/machine/mbarrier.h"

enum { WAIT_ROOM = 400, REPORT_ROOM = 3000 };

typedef struct {
    unsigned lane;
    const Instruction *in;
    char text[WAIT_ROOM];
} Wait;

static void describe_mbarrier(const Warp *warp, Wait *wait) {
    const Mbarrier *barrier = warp->failed_wait.barrier;
    snprintf(wait->text, WAIT_ROOM,
             "phase %u of an mbarrier, which lacks %u of %u arrivals and %d bytes (%s)",
             barrier->phase, barrier->pending_arrivals, barrier->expected_arrivals,
             barrier->pending_bytes, describe_place(warp->launch, &barrier->place));
}

static void describe_barrier(const Warp *warp, Wait *wait) {
    const Block *block = warp->block;
    const Barrier *barrier = block->barriers;
    while (!((barrier->waiting[warp->index] >> wait->lane) & 1))
        barrier++;
    uint32_t present = 0;
    for (uint32_t i = 0; i < warp->launch->warp_count; i++)
        present += (uint32_t)__builtin_popcount(barrier->arrived[i]);
    uint32_t expected = barrier->expected_warps ? barrier->expected_warps : block->live_warps;
    snprintf(wait->text, WAIT_ROOM, "barrier %td, which has %u of %u threads",
             barrier - block->barriers, present, expected * WARP_SIZE);
}

/* Lanes that wait on an mbarrier speak for the warp, since the others mostly wait for them. */
static Wait wait_of(const Warp *warp) {
    LaneMask on_mbarrier = warp->failed_wait.lanes & (warp->suspended | warp->resting);
    Wait wait = {.lane = first_lane(on_mbarrier ? on_mbarrier : warp->alive)};
    wait.in = &warp->launch->module->code.items[warp->pc[wait.lane]];
    if (on_mbarrier && (warp->resting >> wait.lane & 1 || wait.in == warp->failed_wait.in)) {
        wait.in = warp->failed_wait.in;
        describe_mbarrier(warp, &wait);
    } else if ((warp->at_barrier >> wait.lane) & 1) {
        describe_barrier(warp, &wait);
    } else if (mentions(wait.in->op, "barrier.cluster")) {
        snprintf(wait.text, WAIT_ROOM, "the cluster's barrier, which lacks %u threads",
                 warp->block->cluster->barrier.missing_threads);
    } else if (mentions(wait.in->op, "setmaxnreg")) {
        snprintf(wait.text, WAIT_ROOM, "more registers: it has %u, and the pool has %u to spare",
                 warp->register_limit, warp->block->spare_registers[warp->index % WARPS_PER_GROUP]);
    } else if (warp->pair_meeting) {
        snprintf(wait.text, WAIT_ROOM, "the pair's other block to reach %.80s", wait.in->op->text);
    } else if (mentions(wait.in->op, "tcgen05.alloc") && warp->suspended) {
        snprintf(wait.text, WAIT_ROOM, "free columns of tensor memory");
    } else {
        snprintf(wait.text, WAIT_ROOM, "other threads to reach %.80s", wait.in->op->text);
    }
    return wait;
}

/* Neighbouring warps that wait for the same thing share a line. */
static void describe_block(const Block *block, char *report) {
    const Warp *end = block->warps + block->cluster->launch->warp_count;
    for (const Warp *warp = block->warps, *last = warp; warp < end; warp = ++last) {
        if (!warp->alive)
            continue;
        Wait wait = wait_of(warp);
        while (last + 1 < end && last[1].alive && wait_of(last + 1).in == wait.in &&
               !strcmp(wait_of(last + 1).text, wait.text))
            last++;
        size_t used = strlen(report);
        snprintf(report + used, REPORT_ROOM - used,
                 "\n  block %u,%u,%u, warps %u to %u, line %u: waits for %s", block->id[0],
                 block->id[1], block->id[2], warp->index, last->index, wait.in->line, wait.text);
    }
}

static bool has_counted_waits(const Block *block) {
    for (unsigned i = 0; i < BARRIER_COUNT; i++)
        if (block->barriers[i].expected_warps)
            return true;
    for (uint32_t i = 0; i < block->cluster->launch->warp_count; i++)
        if (block->warps[i].suspended | block->warps[i].resting)
            return true;
    return false;
}

/* With only barriers of the whole block and of warps, threads that wait apart have diverged. */
static void check_divergence(Warp *first, unsigned lane) {
    const Instruction *code = first->launch->module->code.items;
    for (Warp *warp = first; warp < first->block->warps + first->launch->warp_count; warp++)
        EACH_LANE(other, warp->alive)
            if (warp->pc[other] != first->pc[lane])
                fail(first, lane, SIM_FAULT_KERNEL,
                     "divergent barrier: this thread waits here while thread %u waits at line %u",
                     thread_of(warp, other), code[warp->pc[other]].line);
}

void fail_deadlock(Cluster *cluster) {
    Launch *launch = cluster->launch;
    Block *block = cluster->blocks;
    while (!block->live_warps)
        block++;
    Warp *first = block->warps;
    while (!first->alive)
        first++;
    Wait wait = wait_of(first);
    launch->current = wait.in;
    if (!has_counted_waits(block))
        check_divergence(first, wait.lane);
    char report[REPORT_ROOM] = "";
    for (; block < cluster->blocks + launch->cluster_size; block++)
        describe_block(block, report);
    fail(first, wait.lane, SIM_FAULT_KERNEL, "deadlock: no thread can go on%s", report);
}
