/* Tensor memory: where Blackwell's tcgen05 keeps its sums, and may take its left operand from.
 *
 * A multiprocessor has 128 lanes of 512 columns, with 32 bits in each cell. A tile's rows lie on
 * the lanes, and a warp can reach only its own 32. So in a sum of 128x256, thread t holds row t:
 *
 *     index bit   0 .. 7    8 .. 12   13, 14
 *     lies along  columns   lanes     lanes
 *     given to    registers lanes     warps
 *
 * More rows, and a batch, take more columns. A sum of 64 rows uses 16 lanes of each 32, and two
 * threads share each row.
 *
 * A sum is *streamed* if it never stands whole in registers. The elementwise ops between it and a
 * store, or the next sum, are then lazy, and run on one piece of its columns at a time. */
#ifndef KILN_TILE_PLAN_TENSOR_MEMORY_H
#define KILN_TILE_PLAN_TENSOR_MEMORY_H

#include "compiler/tile/plan/products.h"

#define TCGEN05_VERSION 86 /* of PTX */
#define TENSOR_COLUMNS 512u
#define TENSOR_LANE_BITS 7
/* One instruction covers at most 256 columns. */
#define WIDEST_PRODUCT_BITS 8
/* A barrier for each warpgroup's products, and then the address of the block's columns. */
#define TENSOR_CONTROL_BYTES 32u
/* A piece is 32 registers of each thread. */
#define PIECE_BITS 5

struct TensorTile {
    Layout layout; /* in which threads read and write it */
    /* The address of each index bit: lanes from bit 16, and columns below. It is 0 for a bit that
     * chooses within a cell or among a warp's lanes. */
    uint32_t offsets[INDEX_BITS];
    bool has_half_lanes; /* as with 64 rows */
    uint32_t columns;
    uint32_t last;  /* the position that it lives until */
    uint32_t start; /* its first column */
};

struct TensorMemory {
    /* Each of two warpgroups has half of the columns, and starts the products of its own rows. So
     * neither waits for the other, and one's math runs beside the other's products. */
    bool is_by_warpgroup;
    bool is_paired; /* see issuer.h */
    /* That the block takes: a power of two, too many if it is over 512. They double where
     * plan_allocation finds room for a second set of sums. */
    uint32_t columns;
    uint32_t scales_start;  /* the first of the columns for scales: see tensor_scales.h */
    uint32_t control_start; /* in shared memory; set by plan_allocation */
};

/* The address of an element within its tile. */
static inline uint32_t tensor_offset(const TensorTile *tile, uint32_t index) {
    uint32_t offset = 0;
    for (; index; index &= index - 1)
        offset += tile->offsets[log2_exact(index)];
    return offset;
}

static inline bool plan_is_paired(const Plan *plan) {
    return plan->tensor_memory && plan->tensor_memory->is_paired;
}

/* How many threads start products. */
static inline uint32_t tensor_issuers(const Plan *plan) {
    return plan->tensor_memory->is_by_warpgroup ? 2 : 1;
}

/* Whether a cell may belong to one warp in one tile, and to another warp in the next. */
static inline bool tensor_lanes_are_shared(const Plan *plan) {
    return plan->thread_bits > WARPGROUP_THREAD_BITS && !plan->tensor_memory->is_by_warpgroup;
}

/* How many blocks have room for their columns on one multiprocessor. */
static inline uint32_t tensor_most_blocks(const Plan *plan) {
    return plan->tensor_memory ? TENSOR_COLUMNS / plan->tensor_memory->columns : UINT16_MAX;
}

static inline bool op_is_tensor_product(const Plan *plan, const Op *op) {
    bool is_product = op->code == OP_MMA || op->code == OP_PRODUCT_START;
    return is_product && plan_of(plan, op)->mma->kind == MMA_TENSOR;
}

/* tensor_products.c */
/* Why a product of this type and shape cannot use tcgen05 and what to change, or null if it can. */
const char *tensor_product_obstacle(const Plan *plan, const Op *op);
Layout tensor_sums_layout(const Plan *plan, const Op *op, const MmaPlan *mma, bool is_chained);
/* Of the root of a left operand that threads write to tensor memory. */
Layout tensor_operand_layout(const MmaPlan *mma);

/* streams.c: the register bits of a streamed tile's layout that choose among its pieces. */
uint32_t stream_piece_bits(const Layout *layout, int piece_bits);
/* The layout in which a store takes a streamed tile: coalesced within each piece. */
Layout stream_store_layout(const Plan *plan, const Op *store);
uint32_t stream_store_pieces(const Plan *plan, const Op *store);

#endif
