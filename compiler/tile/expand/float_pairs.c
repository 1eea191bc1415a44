/* Computes two elements of f32 with one instruction. */
#include "compiler/tile/expand/float_pairs.h"

#define PAIRS_VERSION 86
#define FEWEST_ELEMENTS 8

static const char *mnemonic_of(const Op *op) {
    switch (op->code) {
    case OP_ADD:
        return "add";
    case OP_SUB:
        return "sub";
    case OP_MUL:
        return "mul";
    case OP_FMA:
        return "fma";
    default:
        return NULL;
    }
}

/* ptxas 12.9 fuses a product of pairs into a sum of pairs, even where both name their rounding. */
static bool may_be_fused_wrongly(const Plan *plan, const Op *op) {
    const ValuePlan *own = plan_of(plan, op);
    if (op->code != OP_MUL || op_may_contract(&plan->function->signature, op))
        return false;
    return own->use_count != 1 || own->user->code != OP_SET;
}

bool float_pairs_suit(const Plan *plan, const Op *op, uint32_t count) {
    return plan->tensor_memory && plan_of(plan, op)->loop_depth && count >= FEWEST_ELEMENTS &&
           mnemonic_of(op) && machine_type(op->type) == TYPE(F32) &&
           op->rounding <= ROUNDING_NEAREST_EVEN && !(op->flags & FLAG_SATURATE) &&
           !may_be_fused_wrongly(plan, op);
}

void float_pair_compute(Lowering *lowering, const Op *op, const Value *const *operands,
                        Value *result) {
    Builder *builder = lowering->builder;
    Value pairs[3];
    for (uint32_t index = 0; index < op->operand_count; index++)
        pairs[index] = build_join_bits(builder, TYPE(I64), operands[index], 2);
    const char *rounding = op_may_contract(&builder->function->signature, op) ? "" : ".rn";
    const char *text =
        job_format(lowering->job, "%s%s%s.f32x2 $0, $r1, $r2%s", mnemonic_of(op), rounding,
                   op->flags & FLAG_FLUSH ? ".ftz" : "", op->code == OP_FMA ? ", $r3" : "");
    PtxRequest request = {
        text, FLAG_PURE, TYPE(I64), 1, pairs, op->operand_count, .ptx_version = PAIRS_VERSION};
    Value pair = build_ptx(builder, &request)[0];
    for (uint32_t half = 0; half < 2; half++)
        result[half] = build_split_bits(builder, TYPE(F32), pair, half);
}
