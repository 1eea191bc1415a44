/* Copies scales from shared memory to tensor memory, and finds them there. */
#include "compiler/tile/expand/tensor_scales.h"

#include "compiler/tile/plan/tensor_memory.h"
#include "compiler/tile/plan/tensor_scales.h"

#define CELL_BYTES 4u

TensorScales tensor_scales_at(Lowering *lowering, const MmaPlan *mma, int side, uint32_t index) {
    const SharedLayout *layout = mma->operands[side].described;
    uint32_t offset_bytes = 0;
    for (; index; index &= index - 1)
        offset_bytes += layout->column[log2_exact(index)];
    uint32_t column = lowering->plan->tensor_memory->scales_start;
    if (side == MMA_RIGHT_SCALE)
        column += tensor_scales_columns(mma, MMA_LEFT_SCALE);
    column += tensor_scales_column(offset_bytes);
    Value address = build_immediate(lowering->builder, OP_ADD, 0, lowering->tensor.start, column);
    return (TensorScales){address, offset_bytes % CELL_BYTES};
}

/* The index bits that choose a chunk. A warpgroup that starts its own products skips the other's.
 */
static uint32_t chunk_bits(const Plan *plan, const MmaPlan *mma, int side) {
    const MmaOperand *operand = &mma->operands[side];
    uint32_t bits = 0;
    for (int bit = 0; bit < INDEX_BITS; bit++)
        bits |= operand->described->column[bit] >= CHUNK_BYTES ? bit_mask(bit) : 0;
    if (!plan->tensor_memory->is_by_warpgroup)
        return bits;
    uint32_t warpgroup = bit_mask(mma->layout.thread[WARPGROUP_THREAD_BITS]);
    return bits & ~bitmap_apply(&operand->from_result, warpgroup);
}

/* Each warp's quarter of the lanes gets the whole chunk. */
void tensor_scales_copy(Lowering *lowering, const MmaPlan *mma, int side,
                        const Descriptor *source) {
    /* One instruction, spelled as in the code that it was calibrated on. */
    const char *text = plan_is_paired(lowering->plan)
                           ? "tcgen05.cp.cta_group::2.32x128b.warpx4 [$r0], $r1"
                           : "tcgen05.cp.cta_group::1.warpx4.32x128b [$r0], $r1";
    uint32_t chunks = chunk_bits(lowering->plan, mma, side);
    uint32_t chunk = 0;
    do {
        Value inputs[] = {tensor_scales_at(lowering, mma, side, chunk).address,
                          descriptor_at(lowering, source, chunk)};
        add_with(lowering, text, inputs, COUNT_OF(inputs), NULL);
        chunk = (chunk - chunks) & chunks;
    } while (chunk);
}
