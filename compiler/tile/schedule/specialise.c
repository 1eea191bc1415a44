/* Splits a kernel into a producer and consumers. What both can know from the start is computed
 * before they part, and with it whether the block will use tensor maps. */
#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/schedule/consumer.h"
#include "compiler/tile/schedule/roles.h"
#include "compiler/tile/schedule/schedule.h"
#include "compiler/tile/schedule/survey.h"

RingPlace ring_place_declare(Rewriter *rewriter, int phase) {
    Value slot = rewriter_variable(rewriter, build_i32(rewriter->builder, 0), NULL);
    return (RingPlace){slot,
                       rewriter_variable(rewriter, build_i32(rewriter->builder, phase), NULL)};
}

Value ring_place_take(const Shared *shared, RingPlace place, Value signal, Value needs_fence) {
    Rewriter *rewriter = shared->rewriter;
    Builder *builder = rewriter->builder;
    Value slot = rewriter_read(rewriter, place.slot);
    Value phase = rewriter_read(rewriter, place.phase);
    rewriter_build(rewriter, OP_WAIT, TYPE(NONE), (Value[]){signal, slot, phase, needs_fence}, 4)
        ->immediate = place.only_peeks;
    Value next =
        rewriter_build(rewriter, OP_NEXT_SLOT, TYPE(I32), (Value[]){shared->ring, slot}, 2);
    Value wraps = build_immediate(builder, OP_EQ, 0, next, 0);
    Value flipped = build_immediate(builder, OP_XOR, 0, phase, 1);
    rewriter_set(rewriter, place.slot, next);
    rewriter_set(rewriter, place.phase, build_select(builder, wraps, flipped, phase));
    return slot;
}

Value ring_needs_fence(const Shared *shared, const LoopSurvey *loop) {
    Builder *builder = shared->rewriter->builder;
    uint32_t maps = loop->maps_for_products;
    if (loop->has_unmapped_for_products)
        return build_bool(builder, true);
    if (!maps)
        return NULL;
    Value fit = maps_fit(shared, maps & maps_of_kind(shared->rewriter->source, MAP_BEFORE_LOOP));
    return build_unary(builder, OP_NOT, build_binary(builder, OP_AND, shared->by_maps, fit));
}

/* All the role's tiles are lazy, loads too, so each thread computes just the elements it needs. */
void early_copy_op(Rewriter *rewriter, const Op *op) {
    const Plan *plan = rewriter->source;
    bool only_orders = op->type == TYPE_TOKEN && op->code != OP_WAIT_FOR_PRIOR_GRID;
    bool is_early = plan_is_early(plan, op, SCOPE_OF_KERNEL) && !only_orders;
    if (op->code == OP_RETURN)
        build_terminator(rewriter->builder, OP_BREAK, NULL, 0);
    else if (is_early && plan_holds_data(plan, op))
        rewriter_plan_of(rewriter, rewriter_copy(rewriter, op))->lazy_depth = 1;
    else if (is_early || op_has(op, TRAIT_TERMINATOR))
        rewriter_copy(rewriter, op);
}

Op *early_begin_op(Rewriter *rewriter, const Op *op) {
    Op *copy = rewriter_begin_op(rewriter, op);
    /* The consumers will find out whether this ends. */
    if (op->code == OP_LOOP)
        copy->flags |= FLAG_DROPPABLE;
    return copy;
}

bool begins_slot(const Op *op, int *slot_number) {
    if (op->code != OP_COPY_START || buffer_of(op->operands[0])->slot_number <= *slot_number)
        return false;
    *slot_number = buffer_of(op->operands[0])->slot_number;
    return true;
}

/* Returns one of its buffers. */
static Value declare_ring(Rewriter *rewriter) {
    const Plan *plan = rewriter->source;
    Value buffer = NULL;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        if (op_is_ring_buffer(plan->ops.items[position]))
            buffer = rewriter_copy(rewriter, plan->ops.items[position]);
    }
    return buffer;
}

/* A thread that reads a slot, or stores after its copy, must itself wait until the slot is full. */
static bool only_products_follow_ring(const Plan *plan) {
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        LoopSurvey survey = ring_of_loop(plan, op) ? loop_survey(plan, op) : (LoopSurvey){0};
        if (survey.has_thread_reads || survey.has_writes)
            return false;
    }
    return true;
}

void schedule_specialise(Plan *plan, Module *module, Function *kernel) {
    if (!plan->roles)
        return;
    plan->roles->releases_by_commit = plan->tensor_memory && only_products_follow_ring(plan);
    const Region *body = &plan->function->body;
    Rewriter rewriter = rewriter_begin(plan, module, kernel);
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        rewriter_move_to(&rewriter, op);
        if (plan_of(plan, op)->is_invariant)
            rewriter_copy(&rewriter, op);
    }
    rewriter.builder->location = kernel->signature.location;
    Shared shared = {&rewriter};
    shared.ring = declare_ring(&rewriter);
    maps_choose(&shared);
    shared.full = rewriter_build(&rewriter, OP_SIGNAL, TYPE_TOKEN, NULL, 0);
    shared.empty = rewriter_build(&rewriter, OP_SIGNAL, TYPE_TOKEN, NULL, 0);
    shared.empty->immediate = true;

    Value operands[] = {shared.full, shared.empty, shared.by_maps};
    Op *roles = build_begin(rewriter.builder, &(Op){.code = OP_ROLES,
                                                    .operands = operands,
                                                    .operand_count = 3,
                                                    .immediate = plan->roles->has_issuer});
    void (*const builders[])(const Shared *) = {build_producer_role, build_issuer_role,
                                                build_consumer_role};
    for (size_t role = 0; role < COUNT_OF(builders); role++) {
        if (builders[role] == build_issuer_role && !plan->roles->has_issuer)
            continue;
        builder_enter(rewriter.builder, roles, NULL, 0);
        builders[role](&shared);
        build_terminator(rewriter.builder, OP_YIELD, NULL, 0);
    }
    build_end(rewriter.builder, roles);
    rewriter_copy(&rewriter, body->last);
    rewriter_finish(&rewriter, plan);
}
