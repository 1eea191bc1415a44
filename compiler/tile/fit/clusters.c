/* Splits a block's tiles over a cluster. This is a cut into strips, but the strips run side by side
 * in blocks that never wait for one another, and whatever is not cut runs in them all. */
#include "compiler/tile/fit/fit.h"
#include "compiler/tile/fit/strips.h"
#include "compiler/tile/plan/tensor_memory.h"

static const Op *largest_product(const Plan *plan) {
    const Op *largest = NULL;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if (op->code == OP_MMA && (!largest || tile_bits(op->type) > tile_bits(largest->type)))
            largest = op;
    }
    return largest;
}

/* Such a store gives each element of its array to the same strip, whichever tile it writes. */
static bool keeps_to_its_strips(const Op *op) {
    const Op *view = op->operands[0];
    return op->code == OP_STORE_VIEW && view->code == OP_TILED_VIEW && view->operand_count == 1 &&
           !view->parent->owner;
}

/* Element i of each tile is the same block's, which keeps an order element for element. */
static bool may_follow_itself(const Op *op) {
    return keeps_to_its_strips(op) || (op_writes(op) && token_is_by_element(access_token(op)));
}

/* No token can order one block's accesses against another's. A store that follows only itself, as
 * in a persistent loop, needs no such order. */
static bool has_order_across_blocks(const Plan *plan) {
    uint32_t writes = 0;
    bool follows_write = false;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        writes += op_writes(op);
        if (!op_accesses_memory(op))
            continue;
        unsigned before = access_token(op) ? facts_of(plan, access_token(op))->token : 0;
        if (plan_of(plan, op)->gives_token || op->ordering > ORDERING_RELAXED ||
            (before && !may_follow_itself(op)))
            return true;
        follows_write |= before != 0;
    }
    return follows_write && writes > 1;
}

static const char *cut_obstacle(const Strips *strips) {
    const Plan *plan = strips->plan;
    if (strips->obstacle)
        return strips->obstacle;
    if (strips->most_bits < 1)
        return "the halves would be too small for the tensor cores";
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        bool is_cut = op_is_cut(strips, op);
        if (op_writes(op) && !is_cut)
            return "the kernel writes something else, which each block would repeat";
        if (is_cut && !op_is_control(op) && op_crosses_strips(op, strip_of(strips, op)->op_axis))
            return "the blocks would have to sum across their halves";
    }
    return strips->recomputes ? "a half would be computed twice" : NULL;
}

/* tcgen05 runs at half speed with 64 rows. A pair needs the first cut to be across the rows. */
static uint64_t cost_of(const Strips *strips, const Op *product, int axis, int bit) {
    const Plan *plan = strips->plan;
    int row_axis = product->type->rank - 2;
    if (axis != row_axis || !job_has(plan->job, FEATURE_TCGEN05))
        return strips->repeated;
    if (tile_field(product->type, axis).count <= TENSOR_LANE_BITS)
        return UINT64_MAX;
    return bit == 0 && plan->limits.has_pairs ? 0 : strips->repeated;
}

const char *cluster_split(const Plan *plan, Module *module, Function *kernel, int bit) {
    const Op *product = largest_product(plan);
    if (!product || plan->has_alloca)
        return "that takes a kernel with a product, and with no alloca";
    if (has_order_across_blocks(plan))
        return "tokens order accesses that different blocks would make";
    const char *obstacle = "its product has one element";
    Strips best = {0};
    uint64_t least_cost = 0;
    for (int axis = 0; axis < product->type->rank; axis++) {
        if (product->type->shape[axis] == 1)
            continue;
        Strips strips = strips_plan(plan, product, axis);
        obstacle = cut_obstacle(&strips);
        uint64_t cost = cost_of(&strips, product, axis, bit);
        if (obstacle || (best.plan && cost >= least_cost))
            continue;
        best = strips;
        least_cost = cost;
    }
    if (!best.plan)
        return obstacle;
    strips_build_across_cluster(&best, module, kernel, bit);
    return NULL;
}
