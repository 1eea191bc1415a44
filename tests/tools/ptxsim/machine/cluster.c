/* The storage of a cluster and its blocks, and their state as they start. */
#include "tests/tools/ptxsim/machine/tensor_memory.h"

#include <stdlib.h>

/* As on a GPU, the address of a shared variable includes its block's rank. */
static const Lanes *constants_of(Launch *launch, uint32_t rank) {
    const SimModule *module = launch->module;
    if (!rank)
        return module->constants.items;
    Lanes *constants = pool_take(&launch->pool, module->constants.count, sizeof *constants);
    for (uint32_t i = 0; i < module->constants.count; i++)
        constants[i] = module->constants.items[i];
    for (uint32_t i = 0; i < module->functions.count; i++) {
        const Function *function = module->functions.items[i];
        for (uint32_t j = 0; j < function->references.count; j++) {
            const Reference *reference = &function->references.items[j];
            EACH_LANE(lane, reference->variable->space == SPACE_SHARED ? ALL_LANES : 0)
                constants[~reference->constant].lane[lane] += (uint64_t)rank << RANK_SHIFT;
        }
    }
    return constants;
}

static void create_block(Cluster *cluster, uint32_t rank) {
    Launch *launch = cluster->launch;
    Pool *pool = &launch->pool;
    size_t registers = launch->module->register_bits.count;
    Block *block = &cluster->blocks[rank];
    *block = (Block){cluster, rank};
    block->shared = (Region){pool_take(pool, launch->shared_bytes, 1), launch->shared_bytes};
    block->shared.address = (uint64_t)rank << RANK_SHIFT;
    const Lanes *constants = constants_of(launch, rank);
    block->shared_state = pool_take(pool, launch->shared_bytes, 1);
    block->warps = pool_take(pool, launch->warp_count, sizeof(Warp));
    for (uint32_t i = 0; i < launch->warp_count; i++) {
        Warp *warp = &block->warps[i];
        *warp = (Warp){launch, block, i, rank * launch->warp_count + i, .constants = constants};
        warp->registers = pool_take(pool, registers, sizeof(Lanes));
        warp->undefined_bits = pool_take(pool, registers, sizeof(Lanes));
        warp->states = pool_take(pool, registers, sizeof(RegisterState));
        warp->local_bytes = pool_take(pool, WARP_SIZE, launch->local_bytes);
        warp->local_state = pool_take(pool, WARP_SIZE, launch->local_bytes);
    }
}

Cluster *create_cluster(Launch *launch) {
    Cluster *cluster = pool_take(&launch->pool, 1, sizeof *cluster);
    *cluster = (Cluster){launch, (uint16_t)launch->clusters.count};
    cluster->own = pool_take(&launch->pool, launch->clocks.total, sizeof(uint32_t));
    cluster->blocks = pool_take(&launch->pool, launch->cluster_size, sizeof(Block));
    for (uint32_t rank = 0; rank < launch->cluster_size; rank++)
        create_block(cluster, rank);
    *APPEND(launch->clusters) = cluster;
    return cluster;
}

static void set_cluster_registers(Warp *warp, unsigned lane) {
    const Launch *launch = warp->launch;
    Lanes *registers = warp->registers;
    for (unsigned axis = 0; axis < 3; axis++) {
        uint32_t size = launch->cluster[axis];
        registers[REGISTER_CLUSTERID_X + axis].lane[lane] = warp->block->id[axis] / size;
        registers[REGISTER_NCLUSTERID_X + axis].lane[lane] = launch->grid[axis] / size;
        registers[REGISTER_CLUSTER_CTAID_X + axis].lane[lane] = warp->block->id[axis] % size;
        registers[REGISTER_CLUSTER_NCTAID_X + axis].lane[lane] = size;
    }
    registers[REGISTER_CLUSTER_CTARANK].lane[lane] = warp->block->rank;
    registers[REGISTER_CLUSTER_NCTARANK].lane[lane] = launch->cluster_size;
    registers[REGISTER_IS_EXPLICIT_CLUSTER].lane[lane] = launch->has_explicit_cluster;
}

static void set_special_registers(Warp *warp, unsigned lane) {
    const SimLaunch *request = warp->launch->request;
    Lanes *registers = warp->registers;
    uint32_t rest = thread_of(warp, lane);
    for (unsigned axis = 0; axis < 3; axis++) {
        registers[REGISTER_TID_X + axis].lane[lane] = rest % request->block[axis];
        registers[REGISTER_NTID_X + axis].lane[lane] = request->block[axis];
        registers[REGISTER_CTAID_X + axis].lane[lane] = warp->block->id[axis];
        registers[REGISTER_NCTAID_X + axis].lane[lane] = warp->launch->grid[axis];
        rest /= request->block[axis];
    }
    registers[REGISTER_LANEID].lane[lane] = lane;
    registers[REGISTER_WARPID].lane[lane] = warp->index;
    registers[REGISTER_LANEMASK_EQ].lane[lane] = UINT64_C(1) << lane;
    registers[REGISTER_LANEMASK_LT].lane[lane] = low_bits(lane);
    registers[REGISTER_LANEMASK_LE].lane[lane] = low_bits(lane + 1);
    registers[REGISTER_LANEMASK_GT].lane[lane] = ~low_bits(lane + 1) & ALL_LANES;
    registers[REGISTER_LANEMASK_GE].lane[lane] = ~low_bits(lane) & ALL_LANES;
    registers[REGISTER_SMID].lane[lane] = 0;
    registers[REGISTER_NSMID].lane[lane] = 1;
    registers[REGISTER_DYNAMIC_SHARED].lane[lane] = request->dynamic_shared_bytes;
}

/* A cycle and a nanosecond each pass with every warp instruction. Timers move as a warp loops. */
void set_timers(Warp *warp) {
    for (Register timer = REGISTER_CLOCK; timer <= REGISTER_GLOBALTIMER; timer++)
        for (unsigned lane = 0; lane < WARP_SIZE; lane++)
            warp->registers[timer].lane[lane] = warp->launch->steps;
}

static void start_warp(Warp *warp) {
    const Launch *launch = warp->launch;
    uint32_t threads = launch->thread_count - warp->index * WARP_SIZE;
    warp->alive = (LaneMask)low_bits(threads < WARP_SIZE ? threads : WARP_SIZE);
    warp->polling = 0;
    warp->retrying = 0;
    warp->timed_out = 0;
    warp->failed_wait.lanes = 0;
    warp->cluster_arrived = 0;
    warp->cluster_released = 0;
    warp->register_limit = launch->initial_registers;
    warp->warpgroup_steps = 0;
    warp->multiply_commits.count = 0;
    for (uint32_t i = REGISTER_SINK; i < launch->module->register_bits.count; i++)
        warp->states[i] = (RegisterState){.undefined = ALL_LANES};
    EACH_LANE(lane, warp->alive) {
        warp->pc[lane] = launch->function->first_pc;
        Thread *thread = &warp->threads[lane];
        *thread = (Thread){thread->copy_commits, thread->bulk_commits};
        thread->bulk_commits.count = 0;
        thread->copy_commits.count = 0;
        set_special_registers(warp, lane);
        if (launch->module->uses_cluster_registers)
            set_cluster_registers(warp, lane);
        memcpy(warp->local_state + (size_t)lane * launch->local_bytes, launch->fresh_local_state,
               launch->local_bytes);
    }
    if (launch->module->uses_timers)
        set_timers(warp);
    if (launch->module->uses_wgmma)
        start_watching_registers(warp);
}

static void start_block(Block *block, uint64_t cluster_number) {
    const Launch *launch = block->cluster->launch;
    uint32_t rank = block->rank;
    for (unsigned axis = 0; axis < 3; axis++) {
        uint32_t size = launch->cluster[axis];
        uint32_t clusters = launch->grid[axis] / size;
        block->id[axis] = (uint32_t)(cluster_number % clusters) * size + rank % size;
        cluster_number /= clusters;
        rank /= size;
    }
    block->live_warps = launch->warp_count;
    block->common = NULL;
    clock_edit(block->cluster, &block->common);
    forget_shared_accesses(block);
    block->mbarrier_count = 0;
    block->users.count = 0;
    block->acquisitions.count = 0;
    if (launch->module->uses_tensor_memory)
        start_tensor_memory(block);
    memset(block->barriers, 0, sizeof block->barriers);
    memset(block->spare_registers, 0, sizeof block->spare_registers);
    memcpy(block->shared_state, launch->fresh_shared_state, launch->shared_bytes);
    for (uint32_t i = 0; i < launch->warp_count; i++)
        start_warp(&block->warps[i]);
}

void start_cluster(Cluster *cluster, uint64_t number) {
    Launch *launch = cluster->launch;
    cluster->start_time = ++launch->time;
    cluster->live_blocks = launch->cluster_size;
    cluster->idle_rounds = 0;
    cluster->barrier = (ClusterBarrier){launch->cluster_size * launch->thread_count};
    cluster->first_unreleased = launch->unreleased.count;
    start_ordering(cluster);
    for (uint32_t rank = 0; rank < launch->cluster_size; rank++)
        start_block(&cluster->blocks[rank], number);
}

static void free_block(Block *block) {
    free(block->users.items);
    free(block->acquisitions.items);
    const Launch *launch = block->cluster->launch;
    for (Warp *warp = block->warps; warp < block->warps + launch->warp_count; warp++) {
        free(warp->multiply_commits.items);
        for (unsigned lane = 0; lane < WARP_SIZE; lane++) {
            free(warp->threads[lane].copy_commits.items);
            free(warp->threads[lane].bulk_commits.items);
        }
    }
}

/* What is in the launch's pool goes with that. */
void free_cluster(Cluster *cluster) {
    for (uint32_t rank = 0; rank < cluster->launch->cluster_size; rank++)
        free_block(&cluster->blocks[rank]);
    free(cluster->signals.items);
    pool_free(&cluster->pool);
}
