/* Decides whether one warp does nothing but start products, and whether blocks work in pairs. */
#include "compiler/tile/plan/issuer.h"

#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/plan/loops.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/tensor_memory.h"

/* Half of a right operand must still have rows of 32 bytes, if it is stored along them. */
#define LEAST_HALF_BYTES_LOG2 5

static bool only_renames(const Plan *plan, const Op *op) {
    bool reinterprets = op->code == OP_BITCAST || op->code == OP_REPACK;
    return (op_only_rearranges(op) || reinterprets) && plan_is_lazy(plan, op);
}

static bool names_staged_tile(const Plan *plan, const Op *tile) {
    while (only_renames(plan, tile))
        tile = tile->operands[0];
    return plan_is_staged(plan, tile);
}

/* Whether the consumers can run this op of the loop with no regard to the ring. */
static bool ignores_ring(const Plan *plan, const Op *op) {
    if (op_writes(op) || (op_has(op, TRAIT_TERMINATOR) && op->code != OP_YIELD))
        return false;
    if (op->code == OP_TOKEN_AFTER || only_renames(plan, op))
        return true;
    for (uint32_t index = 0; index < op->operand_count; index++) {
        if (op->operands[index] && names_staged_tile(plan, op->operands[index]))
            return false;
    }
    return true;
}

/* Each product must add to what the one before it left, with instructions of one kind. */
static bool is_plain_product(const Plan *plan, const Op *op) {
    const ValuePlan *own = plan_of(plan, op);
    const Op *sum = op->operands[2];
    return (sum->code == OP_ARGUMENT || sum->code == OP_MMA) &&
           own->mma->shape == own->accumulator->product->shape;
}

bool issuer_suits(const Plan *plan, const Roles *roles) {
    const Ring *ring = roles->rings.items[0];
    if (!job_has(plan->job, FEATURE_ISSUER) || !plan->tensor_memory ||
        plan->tensor_memory->is_by_warpgroup || roles->rings.count > 1 || !ring->overlapped ||
        ring->loop->code != OP_FOR)
        return false;
    const ValuePlan *span = plan_of(plan, ring->loop);
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        bool is_inside = span->position < position && position <= span->end;
        if (op_is_tensor_product(plan, op)) {
            if (!is_inside || !is_plain_product(plan, op))
                return false;
        } else if (is_inside && position == span->end) {
            for (uint32_t index = 0; index < op->operand_count; index++) {
                if (names_staged_tile(plan, op->operands[index]))
                    return false;
            }
        } else if (is_inside && !ignores_ring(plan, op)) {
            return false;
        }
    }
    return ring->loop->regions->last->code == OP_CONTINUE;
}

/* The second set is made ready a tile ahead, so it must start from constants. */
uint32_t issuer_sum_sets(const Plan *plan, uint32_t blocks) {
    const Op *loop = plan->roles->rings.items[0]->loop;
    const ValuePlan *own = plan_of(plan, loop);
    for (uint32_t index = 0; index < own->loop->accumulators.count; index++) {
        if (!value_is_constant(op_flow(loop).sources[own->loop->accumulators.items[index]->number]))
            return 1;
    }
    return own->loop_depth && tensor_most_blocks(plan) >= 2 * blocks ? MOST_SUM_SETS : 1;
}

static bool differs_in_pair(const Plan *plan, const Op *load) {
    return plan_of(plan, load)->rank_bits & 1;
}

static bool can_halve(const Plan *plan, const Op *product) {
    const MmaPlan *mma = plan_of(plan, product)->mma;
    const Op *right = mma->operands[1].root;
    for (const Op *tile = product->operands[1];; tile = tile->operands[0]) {
        if (plan_of(plan, tile)->use_count > 1u + plan_of(plan, tile)->gives_token)
            return false;
        if (tile == right)
            break;
    }
    return mma->rows.count >= TENSOR_LANE_BITS &&
           mma->columns.count - 1 + element_log2(right->type) >= LEAST_HALF_BYTES_LOG2 &&
           differs_in_pair(plan, mma->operands[0].root) && !differs_in_pair(plan, right);
}

/* Each block takes one half of the columns of every instruction. */
static void halve(const Plan *plan, Ring *ring, MmaPlan *mma) {
    MmaOperand *right = &mma->operands[1];
    MemoryPlan *memory = plan_of(plan, right->root)->memory;
    int column = smaller(mma->columns.count, WIDEST_PRODUCT_BITS) - 1;
    ring->stage_bytes -= larger(memory->staged->size_bytes, STAGE_ALIGNMENT);
    right->half_mask = memory->half_mask = bit_mask(right->from_result.to[column]);
    mma_describe_operand(plan, mma, 1, right->is_k_major);
    memory->staged = right->described;
    ring->stage_bytes += larger(memory->staged->size_bytes, STAGE_ALIGNMENT);
}

void pair_blocks(Plan *plan, Roles *roles) {
    Ring *ring = roles->rings.items[0];
    if (!plan->limits.has_pairs || !plan->limits.cluster_bits)
        return;
    FOR_EACH_OP(op, ring->loop->regions) {
        if (op->code == OP_MMA && !can_halve(plan, op))
            return;
    }
    FOR_EACH_OP(op, ring->loop->regions) {
        if (op->code == OP_MMA)
            halve(plan, ring, plan_of(plan, op)->mma);
    }
    roles->stage_bytes = ring->stage_bytes;
    plan->tensor_memory->is_paired = true;
}

bool pair_has_failed(const Plan *plan) {
    const Roles *roles = plan->roles;
    return plan_is_paired(plan) && (!roles || !roles->has_issuer || roles->has_thread_copies);
}
