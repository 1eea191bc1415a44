/* The allocation and the bounds of tensor memory: see tensor_memory.h. */
#include "tests/tools/ptxsim/machine/tensor_memory.h"

static TensorUnit *unit_of(TensorMemory *memory, uint32_t column) {
    return &memory->units[column / ALLOCATION_COLUMNS];
}

void start_tensor_memory(Block *block) {
    if (!block->tensor_memory)
        block->tensor_memory = pool_take(&block->cluster->launch->pool, 1, sizeof(TensorMemory));
    TensorMemory *memory = block->tensor_memory;
    memset(memory->units, 0, sizeof memory->units);
    memory->last_count = 0;
    memory->relinquished = 0;
    memory->pair_meetings = 0;
}

void check_tensor_memory_released(Warp *warp, unsigned lane) {
    const TensorMemory *memory = warp->block->tensor_memory;
    for (size_t i = 0; i < LENGTH_OF(memory->units); i++)
        if (memory->units[i].column_count)
            fail(warp, lane, SIM_FAULT_KERNEL,
                 "the block exits with no tcgen05.dealloc of the %u columns from line %u",
                 memory->units[i].column_count, memory->units[i].line);
}

TensorAddress tensor_address(Warp *warp, unsigned lane, const Instruction *in, unsigned index) {
    uint32_t address = (uint32_t)address_operand(warp, lane, in, index);
    return (TensorAddress){address >> 16, address & 0xFFFF};
}

Block *peer_block(Warp *warp, unsigned lane) {
    if (warp->launch->cluster_size % 2)
        fail(warp, lane, SIM_FAULT_KERNEL, "cta_group::2 needs a cluster of pairs of blocks");
    Block *peer = &warp->block->cluster->blocks[warp->block->rank ^ 1];
    if (!peer->live_warps)
        fail(warp, lane, SIM_FAULT_KERNEL, "the other block of the pair has exited");
    return peer;
}

uint32_t tensor_blocks(Warp *warp, unsigned lane) {
    uint32_t own = 1U << warp->block->rank;
    if (warp->launch->current->op->block_count == 1)
        return own;
    if (warp->block->rank % 2)
        fail(warp, lane, SIM_FAULT_KERNEL, "only the even block is known to issue for a pair");
    return own | 1U << peer_block(warp, lane)->rank;
}

static void check_count(Warp *warp, uint32_t count) {
    if (count < ALLOCATION_COLUMNS || count > TENSOR_COLUMNS || count & (count - 1))
        fail(warp, 0, SIM_FAULT_KERNEL,
             "tensor memory comes in powers of two from 32 to 512 columns, not %u", count);
}

static bool is_free(TensorMemory *memory, uint32_t first, uint32_t count) {
    for (uint32_t column = first; column < first + count; column += ALLOCATION_COLUMNS)
        if (unit_of(memory, column)->column_count)
            return false;
    return true;
}

static void take_columns(Warp *warp, uint32_t first, uint32_t count) {
    TensorMemory *memory = warp->block->tensor_memory;
    memory->last_count = count;
    for (uint32_t column = first; column < first + count; column++) {
        *unit_of(memory, column) = (TensorUnit){first, count, warp->launch->current->line};
        for (unsigned lane = 0; lane < TENSOR_LANES; lane++)
            memory->cells[lane][column] = (TensorCell){0, UINT32_MAX};
        for (unsigned band = 0; band < TENSOR_BANDS; band++) {
            memory->history[band][column].write.time = 0;
            memory->history[band][column].reader_count = 0;
        }
    }
}

/* Other blocks may hold the first columns, so allocations start at the last, but for odd seeds. */
bool allocate_tensor_memory(Warp *warp, uint32_t count, uint32_t *first_column) {
    TensorMemory *memory = warp->block->tensor_memory;
    check_count(warp, count);
    if (memory->relinquished)
        fail(warp, 0, SIM_FAULT_KERNEL, "line %u gave up the block's permit to allocate",
             memory->relinquished);
    if (memory->last_count && count > memory->last_count)
        fail(warp, 0, SIM_FAULT_KERNEL, "an allocation cannot be larger than the one before");
    for (uint32_t skipped = 0; skipped < TENSOR_COLUMNS; skipped += count) {
        *first_column =
            warp->launch->request->seed % 2 ? skipped : TENSOR_COLUMNS - count - skipped;
        if (is_free(memory, *first_column, count)) {
            take_columns(warp, *first_column, count);
            return true;
        }
    }
    return false;
}

static void check_unused(Warp *warp, TensorMemory *memory, uint32_t first, uint32_t count) {
    TensorAccess release = {warp_accessor(warp, TRACK_PROGRESS, ACCESS_WRITE)};
    for (uint32_t column = first; column < first + count; column++) {
        unit_of(memory, column)->is_leaving = true;
        for (unsigned band = 0; band < TENSOR_BANDS; band++)
            check_tensor_history(&release, &memory->history[band][column],
                                 (TensorAddress){band * BAND_LANES, column});
    }
}

/* Either block's release may take the columns from both blocks of a pair. */
void release_tensor_memory(Warp *warp, uint32_t first_column, uint32_t count) {
    TensorMemory *memory = warp->block->tensor_memory;
    const TensorUnit *unit = unit_of(memory, first_column % TENSOR_COLUMNS);
    check_count(warp, count);
    if (unit->first_column != first_column || unit->column_count != count)
        fail(warp, 0, SIM_FAULT_KERNEL, "no allocation of %u columns starts at 0x%x", count,
             first_column);
    check_unused(warp, memory, first_column, count);
    if (warp->launch->current->op->block_count == 2)
        check_unused(warp, peer_block(warp, 0)->tensor_memory, first_column, count);
    for (uint32_t column = 0; column < count; column += ALLOCATION_COLUMNS)
        *unit_of(memory, first_column + column) = (TensorUnit){0};
    wake_block(warp->block);
}

void access_tensor_memory(const TensorAccess *now, Block *block, TensorAddress at, uint32_t count) {
    TensorMemory *memory = block->tensor_memory;
    for (uint32_t end = at.column + count; at.column < end; at.column++) {
        const TensorUnit *unit = unit_of(memory, at.column % TENSOR_COLUMNS);
        if (at.column >= TENSOR_COLUMNS || !unit->column_count || unit->is_leaving)
            fail(now->accessor.warp, first_lane(now->accessor.stamp.lanes), SIM_FAULT_ADDRESS,
                 "out-of-bounds access: column %u of tensor memory is not allocated", at.column);
        TensorHistory *history = &memory->history[at.lane / BAND_LANES][at.column];
        check_tensor_history(now, history, at);
        record_tensor_history(now, history);
    }
}
