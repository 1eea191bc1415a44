/* Builds descriptors of operands in shared memory. */
#include "compiler/tile/expand/descriptors.h"

#include "compiler/tile/expand/hazards.h"
#include "compiler/tile/expand/tiles.h"

#define WIDEST_ROW_LOG2 7
/* A descriptor counts in units of 16 bytes, in fields of 14 bits. */
#define DESCRIPTOR_UNIT_LOG2 4
#define DESCRIPTOR_FIELD_MASK 0x3FFF
#define LEADING_OFFSET_SHIFT 16
#define SWIZZLE_MODE_SHIFT 30
/* tcgen05 wants this bit of the high word set. Its other fields lie as wgmma's do. */
#define TCGEN05_DESCRIPTOR (1u << 14)

static Value in_units(Builder *builder, Value bytes) {
    return build_immediate(builder, OP_SHR, FLAG_UNSIGNED, bytes, DESCRIPTOR_UNIT_LOG2);
}

static Value slot_in_units(Builder *builder, const SharedTile *tile) {
    uint32_t units = tile->slot_bytes >> DESCRIPTOR_UNIT_LOG2;
    return units ? build_immediate(builder, OP_MUL, 0, tile->slot, units)
                 : in_units(builder, tile->slot);
}

Descriptor descriptor_of(Lowering *lowering, const Op *product, int side, bool is_by_warpgroup) {
    Builder *builder = lowering->builder;
    const MmaPlan *mma = plan_of(lowering->plan, product)->mma;
    const MmaOperand *operand = &mma->operands[side];
    const SharedTile *tile = tile_find_copy(lowering, product->operands[side], IN_SHARED)->shared;
    Descriptor descriptor = {tile};
    for (int bit = 0; bit < INDEX_BITS; bit++) {
        uint32_t column = tile->layout->column[bit];
        descriptor.offsets[bit] =
            column ? (1u << (31 - __builtin_clz(column))) >> DESCRIPTOR_UNIT_LOG2 : 0;
    }
    Slice groups = {layout_map(&mma->layout, &operand->from_result)};
    for (int position = 0; position < (is_by_warpgroup ? WARPGROUP_THREAD_BITS : THREAD_BITS);
         position++)
        groups.layout.thread[position] = NO_BIT;

    int inner_bits = operand->is_k_major
                         ? mma->k_bits
                         : (side ? mma->columns : mma->rows).count - (operand->half_mask != 0);
    int row_log2 = smaller(inner_bits + tile->layout->element_log2, WIDEST_ROW_LOG2);
    uint32_t row_units = 1u << (row_log2 - DESCRIPTOR_UNIT_LOG2);
    uint32_t leading = operand->is_k_major ? 1 : (row_units << mma->k_bits) & DESCRIPTOR_FIELD_MASK;
    uint32_t mode = WIDEST_ROW_LOG2 + 1 - row_log2;
    Value start = in_units(builder, tile->first_base);
    start = build_immediate(builder, OP_AND, 0, start, DESCRIPTOR_FIELD_MASK);
    /* Descriptors live in uniform registers. Any other value must be moved there for each use. */
    Lowering by_warp = *lowering;
    by_warp.thread_id = lowering->warp_start ? lowering->warp_start : lowering->thread_id;
    Value group = slice_linear(&by_warp, &groups, descriptor.offsets, NULL);
    group = build_immediate(builder, OP_ADD, 0, group, leading << LEADING_OFFSET_SHIFT);
    descriptor.low = build_binary(builder, OP_ADD, start, group);
    if (tile->slot)
        descriptor.low =
            build_binary(builder, OP_ADD, descriptor.low, slot_in_units(builder, tile));
    uint32_t version = mma->kind == MMA_TENSOR ? TCGEN05_DESCRIPTOR : 0;
    descriptor.high =
        build_i32(builder, (int32_t)(mode << SWIZZLE_MODE_SHIFT | version | 8 * row_units));
    return descriptor;
}

Value descriptor_at(Lowering *lowering, const Descriptor *descriptor, uint32_t index) {
    uint32_t units = 0;
    for (; index; index &= index - 1)
        units += descriptor->offsets[log2_exact(index)];
    Value words[] = {build_immediate(lowering->builder, OP_ADD, 0, descriptor->low, units),
                     descriptor->high};
    return build_join_bits(lowering->builder, TYPE(I64), words, 2);
}

/* A barrier for the right operand would clear the left one's read, so that is announced again. */
void announce_described(Lowering *lowering, const SharedTile *left, const SharedTile *right) {
    if (left)
        announce_shared(lowering, HAZARD_ASYNC_READ, left);
    announce_shared(lowering, HAZARD_ASYNC_READ, right);
    if (left)
        announce_shared(lowering, HAZARD_READ, left);
}
