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
    int64_t run = tile->type->shape[k_axis] / scale->type->shape[k_axis];
    scale = scaled_repeat(builder, convert_tile(builder, scale, TYPE(F32), 0), k_axis, run);
    return build_binary(builder, OP_MUL, convert_tile(builder, tile, TYPE(F32), 0), scale);
}

/* The product's K is shorter than any instruction's, so it cannot overflow on its own. */
static Value build_saturating(Builder *builder, Op *request) {
    Value accumulator = request->operands[2];
    request->flags &= ~FLAG_SATURATE;
    request->operands[2] = build_constant(builder, request->type, 0);
    Value product = build_op(builder, request);
    return build_flagged(builder, OP_ADD, FLAG_SATURATE, accumulator, product);
}

void report_widened(Job *job, const Op *op, const char *obstacle) {
    job_remark(job, op->location, "mma widens its factors to 16 bits: %s", obstacle);
}

static bool stays_scaled(Job *job, const Op *op) {
    if (!product_has_scales_or_fp4(op))
        return false;
    const char *obstacle = scaled_obstacle(job, op);
    if (obstacle && job->target->sm >= FIRST_SCALED_SM)
        report_widened(job, op, obstacle);
    return !obstacle;
}

static Value build_widened(Rebuild *rebuild, const Op *op) {
    Builder *builder = rebuild->builder;
    Op request = *op;
    Value *operands = request.operands = rebuild_operands(rebuild, op);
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
    return saturates ? build_saturating(builder, &request) : build_op(builder, &request);
}

static Value build_scaled(Rebuild *rebuild, const Op *op) {
    Op request = *op;
    request.operands = rebuild_operands(rebuild, op);
    scaled_prepare(rebuild->builder, request.operands);
    return build_op(rebuild->builder, &request);
}

static bool rewrite(Rebuild *rebuild, Op *op) {
    Job *job = rebuild->builder->job;
    if (!needs_rewrite(job, op))
        return false;
    rebuild->map[op->id] =
        stays_scaled(job, op) ? build_scaled(rebuild, op) : build_widened(rebuild, op);
    return true;
}

static bool rewrite_chosen(Rebuild *rebuild, Op *op) {
    const bool *is_chosen = rebuild->state;
    if (is_chosen[op->id])
        rebuild->map[op->id] = build_widened(rebuild, op);
    return is_chosen[op->id];
}

void tile_widen_chosen_products(Job *job, Module *module, Function *kernel, bool *is_chosen) {
    rewrite_kernel(job, module, kernel, rewrite_chosen, is_chosen);
}

void tile_widen_products(Job *job, Module *module, Function *kernel) {
    rewrite_if_needed(job, module, kernel, needs_rewrite, rewrite);
}
