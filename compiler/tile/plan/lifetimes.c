/* Finds how long each value needs its storage. */
#include "compiler/tile/plan/products.h"

/* A large tile with one user is computed inside that user's loop, not stored and read again. */
static void fuse_if_large(Plan *plan, const Op *op) {
    ValuePlan *value = plan_of(plan, op);
    if (value->lazy_depth) {
        value->lazy_depth = plan_depth_if_lazy(plan, op);
        value->is_free &= value->lazy_depth > 0;
    } else if (op_has(op, TRAIT_ELEMENTWISE) && value->bits && value->use_count == 1 &&
               value->layout->reg_bits > plan->register_limit_bits &&
               value->user->parent == op->parent && value->user->code != OP_MMA) {
        value->lazy_depth = plan_depth_if_lazy(plan, op);
    }
}

static void keep_until(Plan *plan, const Op *value, const Op *user, uint32_t position) {
    const Op *loop = loop_between(value, user);
    if (loop)
        position = plan_of(plan, loop)->end;
    if (plan_of(plan, value)->last_use < position)
        plan_of(plan, value)->last_use = position;
}

static void keep_product_operands(Plan *plan, const Op *op) {
    for (int side = 0; side < plan_of(plan, op)->mma->operand_count; side++) {
        const MmaOperand *operand = &plan_of(plan, op)->mma->operands[side];
        const Op *user = operand->stays_in_registers ? operand->prepared_before : op;
        keep_until(plan, operand->root, user, plan_of(plan, user)->position);
    }
    keep_until(plan, op->operands[2], op, plan_of(plan, op)->position);
}

void plan_last_uses(Plan *plan) {
    for (uint32_t position = plan->ops.count; position-- > 0;) {
        const Op *op = plan->ops.items[position];
        const ValuePlan *value = plan_of(plan, op);
        if (op->code == OP_MMA) {
            keep_product_operands(plan, op);
            continue;
        }
        /* A lazy tile reads its operands when it is itself read, if ever. */
        uint32_t until = value->lazy_depth ? value->last_use : value->end;
        for (uint32_t index = 0; until && index < op->operand_count; index++) {
            if (op->operands[index])
                keep_until(plan, op->operands[index], op, until);
        }
    }
}

void plan_lifetimes(Plan *plan) {
    for (uint32_t position = 0; position < plan->ops.count; position++)
        fuse_if_large(plan, plan->ops.items[position]);
    plan_last_uses(plan);
}
