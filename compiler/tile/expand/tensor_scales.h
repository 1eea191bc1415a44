/* The scales of a product by tcgen05. plan/tensor_scales.h has their layout. */
#ifndef KILN_TILE_EXPAND_TENSOR_SCALES_H
#define KILN_TILE_EXPAND_TENSOR_SCALES_H

#include "compiler/tile/expand/descriptors.h"

/* `.block16` and `.block32` came with PTX 8.8. */
#define BLOCK_SCALE_VERSION 88

/* The scales that one instruction takes for one side. */
typedef struct {
    Value address;       /* in tensor memory */
    uint32_t first_byte; /* of each cell */
} TensorScales;

/* In the thread that starts the product: copies one side's scales to tensor memory. */
void tensor_scales_copy(Lowering *lowering, const MmaPlan *mma, int side, const Descriptor *source);
/* `index` is that of the instruction's first scale in the operand's root. */
TensorScales tensor_scales_at(Lowering *lowering, const MmaPlan *mma, int side, uint32_t index);

#endif
