/* Builds the issuer, and the consumers' side of handing sums to it and back.
 *
 * Like the producer, the issuer is a copy of the kernel's early ops. It keeps only what leads to
 * the pipelined loop, and the products in that. Both sides count the sets of sums, which take the
 * places in tensor memory by turns. */
#include "compiler/machine/machine.h"
#include "compiler/tile/schedule/consumer.h"
#include "compiler/tile/schedule/roles.h"
#include "compiler/tile/schedule/survey.h"

typedef struct {
    const Shared *shared;
    Rewriter *rewriter;
    RingPlace place;
    Value count; /* a variable: the sets of sums so far */
} Role;

bool op_prepares_sums(const Op *op) {
    return op->code == OP_TENSOR_VARIABLE ||
           (op->code == OP_SET && op->operands[0]->code == OP_TENSOR_VARIABLE);
}

/* The ops that declare and set the loop's sums stand just before it. */
static void copy_preparation(Rewriter *rewriter, const Op *loop, Value number, bool sets) {
    const Plan *plan = rewriter->source;
    uint32_t first = plan_of(plan, loop)->position;
    while (op_prepares_sums(plan->ops.items[first - 1]))
        first--;
    for (const Op *op = plan->ops.items[first]; op != loop; op = op->next) {
        if (op->code == OP_TENSOR_VARIABLE)
            rewriter_copy(rewriter, op)->operands[0] = number;
        else if (sets)
            rewriter_copy(rewriter, op);
    }
}

static void signal_sums(Rewriter *rewriter, Opcode code, Value number, bool are_done) {
    rewriter_build(rewriter, code, TYPE(NONE), &number, 1)->immediate = are_done;
}

static Value take_number(Rewriter *rewriter, Value count) {
    Value number = rewriter_read(rewriter, count);
    rewriter_set(rewriter, count, build_immediate(rewriter->builder, OP_ADD, 0, number, 1));
    return number;
}

/* With two sets, the first tile makes both ready, and each later tile the one after its own. */
void sums_offer(Rewriter *rewriter, const Op *loop, Value count) {
    Builder *builder = rewriter->builder;
    Value number = rewriter_read(rewriter, count);
    Op *each = NULL;
    if (rewriter->source->roles->sum_sets > 1) {
        Value next = build_immediate(builder, OP_ADD, 0, number, 1);
        Value first =
            build_select(builder, build_immediate(builder, OP_EQ, 0, number, 0), number, next);
        each = build_for(builder, first, build_immediate(builder, OP_ADD, 0, number, 2),
                         build_i32(builder, 1), NULL, 0);
        each->flags |= FLAG_ROLLED;
        number = each->regions->arguments[0];
    }
    copy_preparation(rewriter, loop, number, true);
    signal_sums(rewriter, OP_SUMS_ARRIVE, number, false);
    if (each) {
        build_terminator(builder, OP_CONTINUE, NULL, 0);
        build_end(builder, each);
    }
}

void sums_take(Rewriter *rewriter, const Op *loop, Value count) {
    Value number = take_number(rewriter, count);
    signal_sums(rewriter, OP_SUMS_WAIT, number, true);
    copy_preparation(rewriter, loop, number, false);
}

static void copy_op(Role *role, const Op *op);

static void copy_products(Role *role, const Op *loop) {
    Rewriter *rewriter = role->rewriter;
    const Shared *shared = role->shared;
    Value number = take_number(rewriter, role->count);
    signal_sums(rewriter, OP_SUMS_WAIT, number, false);
    copy_preparation(rewriter, loop, number, false);
    LoopSurvey survey = loop_survey(rewriter->source, loop);
    Value needs_fence = ring_needs_fence(shared, &survey);
    Op *copy = rewriter_begin_op(rewriter, loop);
    rewriter_enter(rewriter, loop, copy, 0);
    Value slot = ring_place_take(shared, role->place, shared->full, needs_fence);
    FOR_EACH_OP(op, loop->regions) {
        rewriter_move_to(rewriter, op);
        if (op->code == OP_SLOT_READ && op_is_ring_buffer(op->operands[0]))
            rewriter_copy(rewriter, op)->operands[1] = slot;
        else if (op->code == OP_PRODUCT_START)
            rewriter_copy(rewriter, op);
        else if (op != loop->regions->last)
            copy_op(role, op);
    }
    Value operands[5] = {shared->empty, slot, NULL, NULL, shared->by_maps};
    rewriter_build(rewriter, OP_ARRIVE, TYPE(NONE), operands, COUNT_OF(operands));
    rewriter_copy(rewriter, loop->regions->last);
    rewriter_end_op(rewriter, loop, copy);
    signal_sums(rewriter, OP_SUMS_ARRIVE, number, true);
}

static void copy_control(Role *role, const Op *op) {
    Op *copy = early_begin_op(role->rewriter, op);
    for (unsigned index = 0; index < op_region_count(op); index++) {
        rewriter_enter(role->rewriter, op, copy, index);
        FOR_EACH_OP(inner, &op->regions[index]) {
            copy_op(role, inner);
        }
    }
    rewriter_end_op(role->rewriter, op, copy);
}

static void copy_op(Role *role, const Op *op) {
    const Plan *plan = role->rewriter->source;
    rewriter_move_to(role->rewriter, op);
    if (ring_of_loop(plan, op))
        copy_products(role, op);
    else if (op_has(op, TRAIT_REGION) && plan_is_early(plan, op, SCOPE_OF_KERNEL))
        copy_control(role, op);
    else if (!plan_of(plan, op)->is_invariant)
        early_copy_op(role->rewriter, op);
}

void build_issuer_role(const Shared *shared) {
    Rewriter *rewriter = shared->rewriter;
    Role role = {shared, rewriter, ring_place_declare(rewriter, 0)};
    role.count = rewriter_variable(rewriter, build_i32(rewriter->builder, 0), NULL);
    /* Each `return` becomes a break from this loop. */
    Op *once = build_loop(rewriter->builder, NULL, 0);
    FOR_EACH_OP(op, &rewriter->source->function->body) {
        copy_op(&role, op);
    }
    build_end(rewriter->builder, once);
}
