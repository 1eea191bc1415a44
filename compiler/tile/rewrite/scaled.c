/* Decides which block-scaled products stay as they are, and prepares their operands. */
#include "compiler/tile/rewrite/scaled.h"

#include "compiler/tile/plan/scales.h"
#include "compiler/tile/plan/tensor_scales.h"

/* 1 in e8m0. */
#define UNIT_SCALE 127
/* Tile IR leaves negative scales of e4m3 undefined, and the instructions have no sign. But tileiras
 * keeps the sign in products of up to this many sums, and cuTile's own tests rely on that. */
#define MOST_SIGNED_SUM_BITS 8

static bool is_fp4(const Op *tile) {
    return tile->type->scalar == SCALAR_F4E2M1;
}

static int k_bits_of(const Op *left) {
    return tile_field(left->type, left->type->rank - 1).count;
}

bool product_has_scales_or_fp4(const Op *op) {
    return op->code == OP_MMA && (op->operands[3] || is_fp4(op->operands[0]));
}

const char *scaled_obstacle(const Job *job, const Op *op) {
    if (!job_has(job, FEATURE_SCALED_MMA))
        return "that takes scaled-mma, which must not be switched off, and needs a Blackwell "
               "target that ends in a or f, and before sm_120 an assembler of CUDA 13.0";
    if (op->type->scalar != SCALAR_F32)
        return "the instructions sum only in f32; use that";
    Type factor = is_fp4(op->operands[0]) ? op->operands[1]->type : op->operands[0]->type;
    int k_bits = k_bits_of(op->operands[0]);
    if (k_bits - (type_bits(factor) == 4) < SCALED_STEP_BITS)
        return "the instructions take 32 bytes along K; use tiles with a longer K";
    const Op *scale = op->operands[3];
    if (scale && !scaled_format_find(op->operands))
        return "the instructions take a scale of e8m0 for 32 elements, or for fp4 one of e4m3 for "
               "16; use one of those";
    if (scale && scale->type->scalar == SCALAR_F8E4M3 &&
        tile_bits(op->type) <= MOST_SIGNED_SUM_BITS)
        return "so small a product keeps the signs of its scales; use larger tiles";
    return scales_need_tensor_memory(job) ? tensor_scales_obstacle(op) : NULL;
}

static Type with_extent(Job *job, Type type, Type element, unsigned axis, int64_t extent) {
    int64_t shape[3];
    for (unsigned each = 0; each < type->rank; each++)
        shape[each] = each == axis ? extent : type->shape[each];
    return type_tile(job, element, type->rank, shape);
}

static Value swap_last_axes(Builder *builder, Value tile) {
    unsigned rank = tile->type->rank;
    Integers *order = integers_create(builder->job, rank, NULL);
    int64_t shape[3];
    for (unsigned axis = 0; axis < rank; axis++) {
        order->items[axis] = axis + 2 < rank ? axis : 2 * rank - 3 - axis;
        shape[axis] = tile->type->shape[order->items[axis]];
    }
    Op request = {.code = OP_PERMUTE, .operands = &tile, .operand_count = 1, .integers = order};
    request.type = type_tile(builder->job, type_element(tile->type), rank, shape);
    return build_op(builder, &request);
}

/* Whether this bit of the tile's index chooses a half of the bytes that it was unpacked from. */
static bool is_unpacked_along(const Op *tile, Bit bit) {
    for (; op_only_rearranges(tile) && bit != NO_BIT; tile = tile->operands[0]) {
        BitMap map = bitmap_of_operand(tile, 0);
        bit = map.to[bit];
    }
    return tile->code == OP_REPACK && bit == 0 && type_bits(tile->operands[0]->type) == 8;
}

/* The same elements, by way of bytes that hold neighbours along the last axis. */
static Value pack_and_unpack(Builder *builder, Value tile) {
    Job *job = builder->job;
    int64_t count = (int64_t)type_element_count(tile->type);
    Type line = type_tile(job, TYPE(F4E2M1), 1, &count);
    Value bytes =
        build_rearranged(builder, OP_REPACK, type_tile(job, TYPE(I8), 1, (int64_t[]){count / 2}),
                         build_rearranged(builder, OP_RESHAPE, line, tile));
    return build_rearranged(builder, OP_RESHAPE, tile->type,
                            build_rearranged(builder, OP_REPACK, line, bytes));
}

static Value pair_along_k(Builder *builder, Value factor, unsigned side) {
    if (is_unpacked_along(factor,
                          (Bit)tile_field(factor->type, factor->type->rank - 1 - side).first))
        return factor;
    if (side == 0)
        return pack_and_unpack(builder, factor);
    return swap_last_axes(builder, pack_and_unpack(builder, swap_last_axes(builder, factor)));
}

Value scaled_repeat(Builder *builder, Value scales, unsigned k_axis, int64_t count) {
    Job *job = builder->job;
    Type element = type_element(scales->type);
    unsigned rank = scales->type->rank;
    int64_t shape[4];
    for (unsigned axis = 0; axis < rank; axis++)
        shape[axis + (axis > k_axis)] = scales->type->shape[axis];
    Type type = with_extent(job, scales->type, element, k_axis, shape[k_axis] * count);
    shape[k_axis + 1] = 1;
    scales =
        build_rearranged(builder, OP_RESHAPE, type_tile(job, element, rank + 1, shape), scales);
    shape[k_axis + 1] = count;
    scales =
        build_rearranged(builder, OP_BROADCAST, type_tile(job, element, rank + 1, shape), scales);
    return build_rearranged(builder, OP_RESHAPE, type, scales);
}

/* The scaled instruction for fp4 is twice as fast as the one with no scales. */
static Value unit_scales(Builder *builder, Type factor, unsigned k_axis) {
    Type type = with_extent(builder->job, factor, TYPE(F8E8M0), k_axis, 1);
    return build_constant(builder, type, UNIT_SCALE);
}

static Value prepare_fp4(Builder *builder, Value factor, unsigned side,
                         const ScaledFormat *format) {
    Job *job = builder->job;
    if (format->pair_bits || scales_need_tensor_memory(job))
        return pair_along_k(builder, factor, side);
    return build_convert(builder, type_with_element(job, factor->type, TYPE(F8E4M3)), 0, factor);
}

void scaled_prepare(Builder *builder, Value *operands) {
    unsigned last_axis = operands[0]->type->rank - 1u;
    for (unsigned side = 0; side < 2 && !operands[4]; side++)
        operands[3 + side] = unit_scales(builder, operands[side]->type, last_axis - side);
    const ScaledFormat *format = scaled_format_find(operands);
    int spare_bits = scaled_run_bits(operands) - format->run_bits - format->pair_bits;
    for (unsigned side = 0; side < 2; side++) {
        if (is_fp4(operands[side]))
            operands[side] = prepare_fp4(builder, operands[side], side, format);
        if (spare_bits)
            operands[3 + side] =
                scaled_repeat(builder, operands[3 + side], last_axis - side, 1 << spare_bits);
    }
}
