/* Where tcgen05 finds the scales of a block-scaled product.
 *
 * They wait in shared memory, and the thread that starts the product first copies them to tensor
 * memory. One copy moves a *chunk*: 512 bytes, for 128 lines of the factor and 4 runs along K.
 *
 *     byte of a chunk, bit   0, 1       2, 3        4 .. 8
 *     is given by            run 0, 1   line 5, 6   line 0 .. 4
 *
 * It fills 4 columns. Chunks have one order in both memories: by line, then by run, then by batch.
 * A smaller tile leaves gaps in its chunks, which no product reads.
 *
 * A thread's copies and products run in order. So all the products that it starts share one range
 * of columns, and no wait stands between them. */
#ifndef KILN_TILE_PLAN_TENSOR_SCALES_H
#define KILN_TILE_PLAN_TENSOR_SCALES_H

#include "compiler/tile/plan/products.h"

#define CHUNK_BYTES 512u
#define CHUNK_COLUMNS 4u

/* Why tcgen05 has no scaled product of this shape and what to change, or null if it has one. */
const char *tensor_scales_obstacle(const Op *op);
/* Gives both sides' scales their layout in shared memory. */
void tensor_scales_describe(const Plan *plan, MmaPlan *mma);

/* The first column of the chunk that holds this byte of one side's layout. */
static inline uint32_t tensor_scales_column(uint32_t offset_bytes) {
    return offset_bytes / CHUNK_BYTES * CHUNK_COLUMNS;
}

static inline uint32_t tensor_scales_columns(const MmaPlan *mma, int side) {
    return tensor_scales_column(mma->operands[side].described->size_bytes);
}

#endif
