/* The block's columns of tensor memory, and moves between them and registers. */
#ifndef KILN_TILE_EXPAND_TENSOR_MEMORY_H
#define KILN_TILE_EXPAND_TENSOR_MEMORY_H

#include "compiler/tile/expand/copies.h"
#include "compiler/tile/expand/hazards.h"
#include "compiler/tile/plan/tensor_memory.h"

#define TCGEN05_VERSION 86

/* These run in all the threads that hold tiles: before their first op, and before they end. */
void tensor_memory_reserve(Lowering *lowering);
void tensor_memory_release(Lowering *lowering);
/* The address of the block's columns, once they have been taken. */
Value tensor_memory_start(Lowering *lowering);
/* After each op: if it was the last of a run of accesses, lets a later barrier order them. */
void tensor_memory_hand_over(Lowering *lowering, const Op *op);

/* Whether an instruction is for one block or for a pair. */
static inline const char *tensor_instruction(const Lowering *lowering, const char *name,
                                             const char *rest) {
    return job_format(lowering->job, "tcgen05.%s.cta_group::%d%s", name,
                      1 + plan_is_paired(lowering->plan), rest);
}

/* Elements that are the thread's own: see layout_is_local. */
Value *tensor_read(Lowering *lowering, const Copy *copy, Type type, const Slice *slice);

/* tcgen05 keeps no order with a barrier or a signal, but for these fences on either side of it. */
static inline void tensor_fence_before_sync(Lowering *lowering) {
    add_instruction(lowering, "tcgen05.fence::before_thread_sync", TCGEN05_VERSION);
}

static inline void tensor_fence_after_sync(Lowering *lowering) {
    add_instruction(lowering, "tcgen05.fence::after_thread_sync", TCGEN05_VERSION);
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
