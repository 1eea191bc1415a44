/* Finds the format of a block-scaled product, and the bytes behind its factors and scales. */
#include "compiler/tile/plan/scales.h"

#include "compiler/tile/plan/memory.h"

/* In bytes, the fragments of all these are those of int8. */
static const ScaledFormat formats[] = {
    {0,
     SCALAR_F8E8M0,
     5,
     {SCALAR_I8, SCALAR_F32, 120, 2, true, true, "m16n8k32"},
     "kind::mxf8f6f4.block_scale.scale_vec::1X",
     "mxf8f6f4.block_scale.block32"},
    {1,
     SCALAR_F8E8M0,
     4,
     {SCALAR_I8, SCALAR_F32, 120, 2, true, true, "m16n8k64"},
     "kind::mxf4nvf4.block_scale.scale_vec::2X",
     "mxf4.block_scale.block32"},
    {1,
     SCALAR_F8E4M3,
     3,
     {SCALAR_I8, SCALAR_F32, 120, 2, true, true, "m16n8k64"},
     "kind::mxf4nvf4.block_scale.scale_vec::4X",
     "mxf4nvf4.block_scale.block16"},
};

int scaled_run_bits(const Value *operands) {
    return tile_bits(operands[0]->type) - tile_bits(operands[3]->type);
}

const ScaledFormat *scaled_format_find(const Value *operands) {
    int pair_bits = type_bits(operands[0]->type) == 4 && type_bits(operands[1]->type) == 4;
    for (size_t index = 0; index < COUNT_OF(formats); index++) {
        const ScaledFormat *format = &formats[index];
        if (format->pair_bits == pair_bits && format->scale == operands[3]->type->scalar &&
            format->run_bits + pair_bits <= scaled_run_bits(operands))
            return format;
    }
    return NULL;
}

/* Whether the op leaves every byte as it is. */
static bool keeps_bytes(const Op *op) {
    bool reinterprets = op->code == OP_BITCAST || op->code == OP_REPACK;
    return op_only_rearranges(op) ||
           (reinterprets && type_bits(op->type) <= 8 && type_bits(op->operands[0]->type) == 8);
}

/* What lies between the product and the bytes needs no registers, so it becomes lazy. But tcgen05
 * cannot repeat an element, so for it a broadcast is made in shared memory. */
static void trace_to_bytes(const Plan *plan, MmaOperand *operand) {
    while (keeps_bytes(operand->root) && operand->root->operands[0]->type->kind == KIND_TILE) {
        bool may_be_made = type_bits(operand->root->type) == 8;
        if (operand->root->code == OP_BROADCAST && may_be_made &&
            scales_need_tensor_memory(plan->job))
            break;
        ValuePlan *passed = plan_of(plan, operand->root);
        if (!passed->lazy_depth && passed->bits)
            passed->lazy_depth = plan_depth_if_lazy(plan, operand->root);
        mma_operand_pass(operand);
    }
    if (type_bits(operand->root->type) != 8)
        job_fail(plan->job, COMPILE_INTERNAL, operand->root->location,
                 "the bytes of a scaled product's operand have been lost");
}

/* Takes K from elements, or from runs, to bytes: bit `first` of those is the map's bit `lowest`. */
static BitMap counted_in_bytes(const BitMap *from_k, int first, int lowest) {
    BitMap shift = bitmap_empty();
    bitmap_link(&shift, (Field){first, INDEX_BITS - first}, (Field){lowest, INDEX_BITS - lowest});
    return bitmap_compose(&shift, from_k);
}

void scaled_trace_operands(const Plan *plan, const Op *op, MmaPlan *mma) {
    mma->scaled = scaled_format_find(op->operands);
    int pair_bits = mma->scaled->pair_bits;
    mma->k_bits -= pair_bits;
    mma->operand_count = MOST_MMA_OPERANDS;
    for (int side = 0; side < MOST_MMA_OPERANDS; side++) {
        MmaOperand *operand = &mma->operands[side];
        *operand = mma_operand_begin(op, mma, side);
        operand->from_k = side < MMA_LEFT_SCALE
                              ? counted_in_bytes(&operand->from_k, 0, pair_bits)
                              : counted_in_bytes(&operand->from_k, mma->scaled->run_bits, 0);
        trace_to_bytes(plan, operand);
        if (side >= MMA_LEFT_SCALE && op_is_load(operand->root))
            plan_of(plan, operand->root)->memory->holds_scales = true;
    }
}

/* Each group of four lanes gives the scales of one column in its first lane, and those of two rows,
 * eight apart, in its first two. The other lanes are replicas. */
Layout scaled_fragment_layout(const MmaPlan *mma, int side, const Layout *accumulator, int k_bits) {
    const MmaOperand *operand = &mma->operands[side];
    Field across = side == MMA_LEFT_SCALE ? mma->rows : mma->columns;
    Layout lanes = *accumulator;
    lanes.thread[0] = side == MMA_LEFT_SCALE ? field_bit(across, 3) : NO_BIT;
    lanes.thread[1] = NO_BIT;
    for (int lane = 2; lane < LANE_BITS; lane++)
        lanes.thread[lane] = field_bit(across, lane - 2);
    lanes = layout_without_registers(&lanes, layout_lane_mask(&lanes));
    Layout outer = layout_map(&lanes, &operand->from_result);
    Layout layout = layout_without_registers(&outer, UINT32_MAX);
    for (int position = 0; position < k_bits; position++)
        layout_add_register(&layout, operand->from_k.to[position]);
    for (int position = 0; position < outer.reg_bits; position++)
        layout_complete(&layout, bit_mask(outer.reg[position]));
    return layout;
}
