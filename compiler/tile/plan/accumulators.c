/* Finds the sums that a loop can carry in tensor memory, or in the registers that wgmma updates.
 * The assembler will not merge those registers with a loop's own, and would copy them in each
 * iteration. */
#include "compiler/tile/plan/loops.h"
#include "compiler/tile/plan/products.h"

/* More than this cannot fit the registers, and each costs time at every branch of the loop. */
#define MOST_ACCUMULATORS 32u

typedef struct {
    const Plan *plan;
    Accumulator *accumulator;
    OpList claimed;
} Claim;

/* A branch remembers the latest claim on its results. Claims are made one after another. */
static bool take_result(const Claim *claim, const Op *result) {
    ValuePlan *branch = plan_of(claim->plan, result->operands[0]);
    bool is_free = branch->latest_claim != claim->accumulator;
    branch->latest_claim = claim->accumulator;
    return is_free;
}

/* Claims a product of this loop, or the result of a branch in it. */
static void claim_value(Claim *claim, Value value) {
    Accumulator *accumulator = claim->accumulator;
    ValuePlan *own = plan_of(claim->plan, value);
    bool is_product = value->code == OP_MMA && mma_is_asynchronous(own->mma);
    bool is_choice = value->code == OP_RESULT && value->operands[0]->code == OP_IF;
    if (own->accumulator || (!is_product && !is_choice) ||
        region_innermost_loop(value->parent) != accumulator->loop)
        return;
    /* Two results of one branch are alive together, and cannot share registers. */
    if (is_choice && !take_result(claim, value))
        return;
    if (is_product && !accumulator->layout) {
        accumulator->layout = &own->mma->layout;
        accumulator->product = own->mma;
    }
    if (is_product && !layout_equal(accumulator->layout, &own->mma->layout))
        return;
    own->accumulator = accumulator;
    SCRATCH_PUSH(claim->plan->job, claim->claimed, value);
}

static void claim_sources(Claim *claim, const Op *value) {
    if (value->code == OP_MMA) {
        claim_value(claim, value->operands[2]);
        return;
    }
    for (unsigned index = 0; index < 2; index++) {
        const Op *last = value->operands[0]->regions[index].last;
        if (last->code == OP_YIELD)
            claim_value(claim, last->operands[value->immediate]);
    }
}

/* A result stays in the accumulator where the loop leaves with one of its values. */
static void claim_results(const Plan *plan, const Op *loop, const OpList *exits) {
    for (uint32_t number = 0; loop->code == OP_FOR && number < loop->result_count; number++)
        plan_of(plan, loop->results[number])->accumulator =
            plan_of(plan, loop_carried(loop)[number])->accumulator;
    for (uint32_t index = 0; loop->code == OP_LOOP && index < exits->count; index++) {
        const Op *exit = exits->items[index];
        if (exit->code != OP_BREAK)
            continue;
        uint32_t taken = 0;
        for (uint32_t number = 0; number < exit->operand_count; number++) {
            Accumulator *accumulator = plan_of(plan, exit->operands[number])->accumulator;
            if (!accumulator || accumulator->loop != loop || (taken >> accumulator->index & 1))
                continue;
            taken |= 1u << accumulator->index;
            plan_of(plan, loop->results[number])->accumulator = accumulator;
        }
        return;
    }
}

static void list_exits(Job *job, const Region *region, OpList *exits) {
    FOR_EACH_OP(op, region) {
        if (op->code == OP_CONTINUE || op->code == OP_BREAK)
            SCRATCH_PUSH(job, *exits, op);
        for (unsigned index = 0; op->code == OP_IF && index < 2; index++)
            list_exits(job, &op->regions[index], exits);
    }
}

static void plan_carried(const Plan *plan, const Op *op, uint32_t number, const OpList *exits) {
    LoopPlan *loop = plan_of(plan, op)->loop;
    Claim claim = {plan, SCRATCH_ARRAY(plan->job, Accumulator, 1)};
    *claim.accumulator = (Accumulator){op, loop->accumulators.count, number};
    for (uint32_t index = 0; index < exits->count; index++) {
        if (exits->items[index]->code == OP_CONTINUE)
            claim_value(&claim, exits->items[index]->operands[number]);
    }
    for (uint32_t index = 0; index < claim.claimed.count; index++)
        claim_sources(&claim, claim.claimed.items[index]);
    if (claim.accumulator->layout) {
        plan_of(plan, loop_carried(op)[number])->accumulator = claim.accumulator;
        SCRATCH_PUSH(plan->job, loop->accumulators, claim.accumulator);
        return;
    }
    for (uint32_t index = 0; index < claim.claimed.count; index++)
        plan_of(plan, claim.claimed.items[index])->accumulator = NULL;
}

void plan_accumulators(Plan *plan) {
    for (uint32_t position = 0; plan_has_descriptors(plan) && position < plan->ops.count;
         position++) {
        const Op *op = plan->ops.items[position];
        if (!op_is_loop(op))
            continue;
        OpList exits = {0};
        list_exits(plan->job, op->regions, &exits);
        for (uint32_t number = 0; number < loop_carried_count(op); number++) {
            bool has_room = plan_of(plan, op)->loop->accumulators.count < MOST_ACCUMULATORS;
            if (has_room && loop_carried(op)[number]->type->kind == KIND_TILE)
                plan_carried(plan, op, number, &exits);
        }
        claim_results(plan, op, &exits);
    }
}
