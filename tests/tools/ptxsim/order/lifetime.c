/* When a block's shared memory exists.
 *
 * Another block may use it only once it knows that the owner has started. The owner may exit only
 * once it knows that other blocks, and bulk copies, are done with it. */
#include "tests/tools/ptxsim/machine/tensor_memory.h"

static bool same_user(const Stamp *a, const Stamp *b) {
    if (a->track != b->track)
        return false;
    if (a->track == TRACK_DELIVERIES)
        return a->mbarrier == b->mbarrier;
    return a->warp == b->warp && (a->track == TRACK_PROGRESS || a->lanes == b->lanes);
}

/* Only each agent's last use is kept. */
void note_shared_user(Block *block, Stamp stamp) {
    uint32_t at = 0;
    while (at < block->users.count && !same_user(&block->users.items[at], &stamp))
        at++;
    if (at == block->users.count)
        (void)APPEND(block->users);
    block->users.items[at] = stamp;
}

void check_started(Warp *warp, unsigned lane, const Block *block) {
    View view = lane_view(warp, lane);
    for (uint32_t i = 0; i < warp->launch->warp_count; i++)
        if (known_time(&view, TRACK_PROGRESS, block->warps[i].agent) >= block->cluster->start_time)
            return;
    fail(warp, lane, SIM_FAULT_KERNEL,
         "the block of rank %u may not have started: no barrier.cluster comes first", block->rank);
}

/* The block whose shared memory a 32-bit address is in, which this thread must be free to use. */
Block *locate_block(Warp *warp, unsigned lane, uint64_t address) {
    const Instruction *in = warp->launch->current;
    if (address >> RANK_SHIFT >= warp->launch->cluster_size)
        fail(warp, lane, SIM_FAULT_ADDRESS,
             "out-of-bounds access: shared address 0x%x is in no block of the cluster",
             (uint32_t)address);
    Block *block = block_at(warp, address);
    if (block == warp->block)
        return block;
    if (!in->op->reaches_cluster && in->space != SPACE_GENERIC)
        fail(warp, lane, SIM_FAULT_ADDRESS,
             "the address is in the block of rank %u, which needs .shared::cluster", block->rank);
    if (!block->live_warps)
        fail(warp, lane, SIM_FAULT_KERNEL,
             "the block of rank %u has exited, and its shared memory is gone", block->rank);
    check_started(warp, lane, block);
    /* A copy's use ends when it signals its mbarrier, which is noted apart. */
    if (!in->op->signals_mbarrier)
        note_shared_user(block, lane_accessor(warp, lane, TRACK_PROGRESS, ACCESS_READ).stamp);
    return block;
}

static void check_users(Warp *warp, unsigned lane) {
    Block *block = warp->block;
    order_block(block);
    View view = clock_view(block->cluster, block->common);
    for (const Stamp *user = block->users.items; user < block->users.items + block->users.count;
         user++)
        if (!view_knows(&view, user, user->track))
            fail(warp, lane, SIM_FAULT_KERNEL,
                 "the block may exit while %s still uses its shared memory, through line %u",
                 describe_thread(warp, user->warp * WARP_SIZE + first_lane(stamp_lanes(user))),
                 line_of(warp->launch, user));
}

static void check_warpgroups(Warp *warp, unsigned lane) {
    const Warp *warps = warp->block->warps;
    for (uint32_t i = 0; i < warp->launch->warp_count; i++)
        if (warps[i].warpgroup_steps != warps[i - i % WARPS_PER_GROUP].warpgroup_steps)
            fail(warp, lane, SIM_FAULT_KERNEL,
                 "warps %u and %u of one warpgroup ran different wgmma or setmaxnreg instructions",
                 i - i % WARPS_PER_GROUP, i);
}

/* For the last thread of a block, as it exits. */
void end_block(Warp *warp, unsigned lane) {
    check_warpgroups(warp, lane);
    if (warp->block->tensor_memory)
        check_tensor_memory_released(warp, lane);
    if (warp->block->users.count)
        check_users(warp, lane);
}
