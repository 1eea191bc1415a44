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

/* The fields that say how an operand's rows lie. */
typedef struct {
    uint32_t row_units;
    uint32_t leading;
    uint32_t mode; /* of the swizzle, or 0 for none */
} Pattern;

static Pattern pattern_of(const MmaPlan *mma, int side) {
    if (side >= MMA_LEFT_SCALE)
        return (Pattern){.row_units = 1};
    const MmaOperand *operand = &mma->operands[side];
    int across_bits = (side ? mma->columns : mma->rows).count - (operand->half_mask != 0);
    int inner_bits = operand->is_k_major ? mma->k_bits : across_bits;
    int row_log2 = smaller(inner_bits + operand->described->element_log2, WIDEST_ROW_LOG2);
    uint32_t row_units = 1u << (row_log2 - DESCRIPTOR_UNIT_LOG2);
    uint32_t leading = operand->is_k_major ? 1 : (row_units << mma->k_bits) & DESCRIPTOR_FIELD_MASK;
    return (Pattern){row_units, leading, WIDEST_ROW_LOG2 + 1 - row_log2};
}

Descriptor descriptor_of(Lowering *lowering, const Op *product, int side, bool is_by_warpgroup) {
    Builder *builder = lowering->builder;
    const MmaPlan *mma = plan_of(lowering->plan, product)->mma;
    const MmaOperand *operand = &mma->operands[side];
    const SharedTile *tile =
        tile_find_copy(lowering, product->operands[mma_operand_slot(side)], IN_SHARED)->shared;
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

    Pattern pattern = pattern_of(mma, side);
    Value start = in_units(builder, tile->first_base);
    start = build_immediate(builder, OP_AND, 0, start, DESCRIPTOR_FIELD_MASK);
    /* Descriptors live in uniform registers. Any other value must be moved there for each use. */
    Lowering by_warp = *lowering;
    by_warp.thread_id = lowering->warp_start ? lowering->warp_start : lowering->thread_id;
    Value group = slice_linear(&by_warp, &groups, descriptor.offsets, NULL);
    group = build_immediate(builder, OP_ADD, 0, group, pattern.leading << LEADING_OFFSET_SHIFT);
    descriptor.low = build_binary(builder, OP_ADD, start, group);
    if (tile->slot)
        descriptor.low =
            build_binary(builder, OP_ADD, descriptor.low, slot_in_units(builder, tile));
    uint32_t version = mma->kind == MMA_TENSOR ? TCGEN05_DESCRIPTOR : 0;
    descriptor.high = build_i32(
        builder, (int32_t)(pattern.mode << SWIZZLE_MODE_SHIFT | version | 8 * pattern.row_units));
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

/* A barrier for one operand would clear the reads of those before it, so they are announced again.
 */
void announce_described(Lowering *lowering, const Descriptor *descriptors, int count) {
    for (int side = 0; side < count; side++) {
        if (descriptors[side].tile)
            announce_shared(lowering, HAZARD_ASYNC_READ, descriptors[side].tile);
    }
    for (int side = 0; side < count - 1; side++) {
        if (descriptors[side].tile)
            announce_shared(lowering, HAZARD_READ, descriptors[side].tile);
    }
}
