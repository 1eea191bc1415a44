/* Finds the waits for tcgen05's products that a later wait makes needless. */
#include "compiler/tile/schedule/tensor_waits.h"

#include "compiler/tile/plan/tensor_memory.h"
#include "compiler/tile/schedule/consumer.h"
#include "compiler/tile/schedule/roles.h"

bool op_touches_tensor_memory(const Plan *plan, const Op *op) {
    if (plan_of(plan, op)->is_streamed)
        return false;
    if ((op->code == OP_GET || op->code == OP_SET) && op->operands[0]->code == OP_TENSOR_VARIABLE)
        return true;
    for (uint32_t index = 0; index < op->operand_count; index++) {
        if (op->operands[index] && plan_of(plan, op->operands[index])->is_streamed)
            return true;
    }
    return false;
}

/* Whether what the product reads of shared memory outlasts the iteration. */
static bool operands_last(const Plan *plan, const Op *loop, const Op *start) {
    for (int side = 0; side < plan_of(plan, start)->mma->operand_count; side++) {
        const Op *tile = start->operands[mma_operand_slot(side)];
        if (tile->code == OP_SLOT_READ && loop_holds(loop, tile) &&
            !op_is_ring_buffer(tile->operands[0]))
            return false;
    }
    return true;
}

/* Products that add to one sum keep their order only if they are of one kind. Any may overwrite
 * the left operand of an earlier one, as in CUTLASS's attention. */
static bool must_follow(const Plan *plan, const Op *op, const Op *start) {
    return op->code == OP_PRODUCT_START && op->operands[2] == start->operands[2] &&
           plan_of(plan, op)->mma->shape != plan_of(plan, start)->mma->shape;
}

/* Whether the next product adds to the same sums, so that its wait will do for both. */
static bool is_continued(const Plan *plan, const Op *start, const Op *wait) {
    for (const Op *op = wait->next; op; op = op->next) {
        if (op->code == OP_PRODUCT_START)
            return op->operands[2] == start->operands[2] && !must_follow(plan, op, start);
        if (op_is_control(op) || op_touches_tensor_memory(plan, op))
            return false;
    }
    return false;
}

static bool may_skip(const Plan *plan, const Op *loop) {
    const ValuePlan *span = plan_of(plan, loop);
    for (uint32_t position = span->position + 1; position < span->end; position++) {
        if (plan->ops.items[position]->code == OP_CONTINUE)
            return true;
    }
    return false;
}

/* Goes once around the loop from the wait, as far as threads touch tensor memory. Of the waits on
 * the way that are sure to run, the last one stays. */
bool tensor_wait_is_needed(const Plan *plan, const Op *wait) {
    const Op *loop = region_innermost_loop(wait->parent);
    uint32_t own = plan_of(plan, wait)->position;
    const Op *start = plan->ops.items[own - 1];
    if (!ring_of_loop(plan, loop) || !operands_last(plan, loop, start))
        return true;
    if (loop_holds(loop, start->operands[2]))
        return !is_continued(plan, start, wait);
    const ValuePlan *span = plan_of(plan, loop);
    bool runs_whole_body = !may_skip(plan, loop);
    bool has_waited = false;
    for (uint32_t position = own + 1; position != own;) {
        const Op *op = plan->ops.items[position];
        if (must_follow(plan, op, start))
            return true;
        if (op_touches_tensor_memory(plan, op))
            return !has_waited;
        has_waited |= op->code == OP_PRODUCT_WAIT && op->parent == loop->regions && runs_whole_body;
        position = position == span->end ? span->position + 1 : position + 1;
    }
    return false;
}
