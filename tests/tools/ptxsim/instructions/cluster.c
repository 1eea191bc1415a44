/* The barrier of a cluster, and the addresses of its blocks' shared memory. */
#include "tests/tools/ptxsim/instructions/lanewise.h"
#include "tests/tools/ptxsim/machine/forms.h"

static void complete_if_ready(Cluster *cluster) {
    const Launch *launch = cluster->launch;
    ClusterBarrier *barrier = &cluster->barrier;
    if (barrier->missing_threads)
        return;
    barrier->completed_with_exits = barrier->has_exits;
    clock_drop(cluster, &barrier->completed);
    clock_join(cluster, &barrier->completed, barrier->arrived, ORDER_ALL);
    for (Block *block = cluster->blocks; block < cluster->blocks + launch->cluster_size; block++) {
        for (Warp *warp = block->warps; warp < block->warps + launch->warp_count; warp++) {
            warp->cluster_released |= warp->cluster_arrived;
            warp->cluster_arrived = 0;
            barrier->missing_threads += (uint32_t)__builtin_popcount(warp->alive);
        }
        wake_block(block);
    }
}

/* The barrier does not wait for threads that have exited. */
void leave_cluster_barrier(Warp *warp, LaneMask lanes) {
    Cluster *cluster = warp->block->cluster;
    if (!warp->launch->module->uses_cluster_barrier)
        return;
    order_send(warp, lanes, &cluster->barrier.arrived, ORDER_EXECUTION);
    cluster->barrier.has_exits |= (lanes & ~warp->cluster_arrived) != 0;
    cluster->barrier.missing_threads -=
        (uint32_t)__builtin_popcount(lanes & ~warp->cluster_arrived);
    complete_if_ready(cluster);
}

static void run_arrive(Warp *warp, const Instruction *in, LaneMask lanes) {
    Cluster *cluster = warp->block->cluster;
    LaneMask again = lanes & (warp->cluster_arrived | warp->cluster_released);
    if (again)
        fail(warp, first_lane(again), SIM_FAULT_KERNEL,
             "the thread arrives at the cluster's barrier again, with no wait between");
    bool releases = !has(in->op, MOD_relaxed);
    if (!releases)
        order_send(warp, lanes, &cluster->barrier.arrived, ORDER_EXECUTION);
    order_release(warp, lanes, &cluster->barrier.arrived,
                  warp->launch->cluster_size > 1 ? SCOPE_CLUSTER : SCOPE_BLOCK, releases);
    warp->cluster_arrived |= lanes;
    cluster->barrier.missing_threads -= (uint32_t)__builtin_popcount(lanes);
    cluster->events++;
    complete_if_ready(cluster);
}

static void run_wait(Warp *warp, const Instruction *in, LaneMask lanes) {
    suspend(warp, in, lanes & ~warp->cluster_released);
    lanes &= warp->cluster_released;
    if (lanes && warp->block->tensor_memory && warp->block->cluster->barrier.completed_with_exits)
        note_form(warp, first_lane(lanes), "a cluster's barrier that exited threads leave out");
    order_receive(warp, lanes, warp->block->cluster->barrier.completed, ORDER_ALL);
    warp->cluster_released &= ~lanes;
}

static void run_map_address(Warp *warp, const Instruction *in, LaneMask lanes) {
    uint64_t rank_mask = low_bits(32) & ~low_bits(RANK_SHIFT);
    EACH_LANE(lane, lanes) {
        Value address = get(warp, operand(in, 1), lane);
        Value rank = get(warp, operand(in, 2), lane);
        /* A rank outside the cluster gives an address that fails when it is used. */
        uint64_t moved = (uint32_t)rank.bits < MAX_CLUSTER_SIZE ? (uint32_t)rank.bits : UINT8_MAX;
        put(warp, operand(in, 0), lane,
            (Value){(address.bits & ~rank_mask) | moved << RANK_SHIFT,
                    all_if(address.undefined | rank.undefined)});
    }
}

LANEWISE(rank_of_address, (uint32_t)s.a >> RANK_SHIFT)

const Form CLUSTER_FORMS[] = {
    {"barrier cluster arrive release|relaxed? aligned?", "", run_arrive},
    {"barrier cluster wait acquire? aligned?", "", run_wait},
    {"mapa shared::cluster? u32|u64", "dss", run_map_address},
    {"getctarank shared::cluster? u32|u64", "ds", run_lanewise, rank_of_address},
    {NULL},
};
