/* The block's columns of tensor memory, and moves between them and registers. */
#ifndef KILN_TILE_EXPAND_TENSOR_MEMORY_H
#define KILN_TILE_EXPAND_TENSOR_MEMORY_H

#include "compiler/tile/expand/copies.h"
#include "compiler/tile/expand/hazards.h"
#include "compiler/tile/plan/tensor_memory.h"

/* These run in all the threads that hold tiles: before their first op, and before they end. */
void tensor_memory_reserve(Lowering *lowering);
void tensor_memory_release(Lowering *lowering);
/* A pair's release after its hand-over. Every warp of the cluster must join it, in any role. */
void tensor_memory_release_pair(Lowering *lowering);
/* The address of the block's columns, once they have been taken. */
Value tensor_memory_start(Lowering *lowering);

/* Whether an instruction is for one block or for a pair. */
static inline const char *tensor_instruction(const Lowering *lowering, const char *name,
                                             const char *rest) {
    return job_format(lowering->job, "tcgen05.%s.cta_group::%d%s", name,
                      1 + plan_is_paired(lowering->plan), rest);
}

/* Elements that are the thread's own: see layout_is_local. */
Value *tensor_read(Lowering *lowering, const Copy *copy, Type type, const Slice *slice);

static inline Columns columns_of(const TensorTile *tile) {
    uint32_t first = tile->start / COLUMNS_PER_BIT;
    uint32_t last = (tile->start + tile->columns - 1) / COLUMNS_PER_BIT;
    return (ALL_COLUMNS << first) & (ALL_COLUMNS >> (63 - last));
}

/* tcgen05 keeps no order with a barrier or a signal, but for fences on either side of it. Those,
 * and the waits for stores, are placed from these events. */
static inline void announce_tensor_event(Lowering *lowering, TensorEvent event, Columns columns) {
    announce(lowering, (Hazard){HAZARD_TENSOR_EVENT, .event = event, .columns = columns});
}

/* Before a barrier or signal after which others may use any of the columns. */
static inline void tensor_hand_over(Lowering *lowering) {
    announce_tensor_event(lowering, GUARD_ACCESSED, ALL_COLUMNS);
    announce_tensor_event(lowering, USE_BY_OTHERS, ALL_COLUMNS);
}

/* Each thread keeps to its own cells, so its accesses count as reads, and never meet another's.
 * A product counts as a write of all the columns. */
static inline void announce_tensor_memory(Lowering *lowering, HazardKind kind) {
    announce(lowering, (Hazard){kind,
                                {0, TENSOR_COLUMNS},
                                .is_of_tensor_memory = true,
                                .warpgroup_barrier = lowering->tensor.warpgroup_barrier});
}

#endif
