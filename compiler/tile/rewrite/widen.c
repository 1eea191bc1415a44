/* Rewrites the matrix products that no instruction takes as ones that some instruction does.
 * Operands only ever widen, so no product loses precision. */
#include "compiler/tile/plan/products.h"
#include "compiler/tile/rewrite/scaled.h"

#define FIRST_SCALED_SM 100

static int k_bits(const Op *op) {
    return tile_field(op->operands[0]->type, op->type->rank - 1).count;
}

/* The element that the product should take, or null if it has it already. */
static Type wider_element(const Job *job, const Op *op) {
    Type left = type_element(op->operands[0]->type);
    if (op->operands[3])
        return TYPE(BF16);
    if (!type_is_float(left))
        return type_bits(left) < 8 ? TYPE(I8) : NULL;
    bool is_native = left->scalar == op->operands[1]->type->scalar &&
                     mma_find_shape(job, left, op->type, k_bits(op));
    return type_bits(left) <= 8 && !is_native ? TYPE(F16) : NULL;
}

/* Tensor cores saturate as they go. Multiply-adds cannot. */
static bool saturates_apart(const Job *job, const Op *op) {
    return (op->flags & FLAG_SATURATE) && !mma_find_shape(job, TYPE(I8), op->type, k_bits(op));
}

static bool needs_rewrite(const Job *job, const Op *op) {
    return op->code == OP_MMA && (wider_element(job, op) || saturates_apart(job, op));
}

static Value convert_tile(Builder *builder, Value tile, Type element, uint32_t flags) {
    return build_convert(builder, type_with_element(builder->job, tile->type, element), flags,
                         tile);
}

/* A scale has at most 4 significant bits and so has an element, so bf16 holds their product. */
static Value apply_scale(Builder *builder, Value tile, Value scale, unsigned k_axis) {
    Job *job = builder->job;
    unsigned rank = tile->type->rank;
    int64_t shape[4];
    for (unsigned axis = 0; axis < rank; axis++)
        shape[axis + (axis > k_axis)] = scale->type->shape[axis];
    shape[k_axis + 1] = 1;
    scale = convert_tile(builder, scale, TYPE(F32), 0);
    scale =
        build_rearranged(builder, OP_RESHAPE, type_tile(job, TYPE(F32), rank + 1, shape), scale);
    shape[k_axis + 1] = tile->type->shape[k_axis] / shape[k_axis];
    scale =
        build_rearranged(builder, OP_BROADCAST, type_tile(job, TYPE(F32), rank + 1, shape), scale);
    tile = convert_tile(builder, tile, TYPE(F32), 0);
    scale = build_rearranged(builder, OP_RESHAPE, tile->type, scale);
    return build_binary(builder, OP_MUL, tile, scale);
}

/* The product's K is shorter than any instruction's, so it cannot overflow on its own. */
static Value build_saturating(Builder *builder, Op *request) {
    Value accumulator = request->operands[2];
    request->flags &= ~FLAG_SATURATE;
    request->operands[2] = build_constant(builder, request->type, 0);
    Value product = build_op(builder, request);
    return build_flagged(builder, OP_ADD, FLAG_SATURATE, accumulator, product);
}

static bool stays_scaled(Job *job, const Op *op) {
    if (!product_has_scales_or_fp4(op))
        return false;
    const char *obstacle = scaled_obstacle(job, op);
    if (obstacle && job->target->sm >= FIRST_SCALED_SM)
        job_remark(job, op->location, "mma widens its factors to 16 bits: %s", obstacle);
    return !obstacle;
}

static bool rewrite(Rebuild *rebuild, Op *op) {
    Builder *builder = rebuild->builder;
    if (!needs_rewrite(builder->job, op))
        return false;
    Op request = *op;
    Value *operands = request.operands = rebuild_operands(rebuild, op);
    if (stays_scaled(builder->job, op)) {
        scaled_prepare(builder, operands);
        rebuild->map[op->id] = build_op(builder, &request);
        return true;
    }
    Type element = wider_element(builder->job, op);
    for (unsigned side = 0; element && side < 2; side++) {
        bool is_unsigned = op->flags & (side ? FLAG_UNSIGNED_RIGHT : FLAG_UNSIGNED);
        if (operands[3 + side])
            operands[side] =
                apply_scale(builder, operands[side], operands[3 + side], op->type->rank - 1 - side);
        operands[side] =
            convert_tile(builder, operands[side], element, is_unsigned ? FLAG_UNSIGNED : 0);
        operands[3 + side] = NULL;
    }
    bool saturates = saturates_apart(builder->job, op);
    rebuild->map[op->id] =
        saturates ? build_saturating(builder, &request) : build_op(builder, &request);
    return true;
}

void tile_widen_products(Job *job, Module *module, Function *kernel) {
    rewrite_if_needed(job, module, kernel, needs_rewrite, rewrite);
}
