/* Copies a planned kernel op by op, and carries the plan over to the copy. */
#include "compiler/tile/schedule/rewriter.h"

#include "compiler/simplify/simplify.h"
#include "compiler/tile/analyse/steps.h"
#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/plan/loops.h"

/* Gives a blank plan to each value that has been built since the last call. */
static void catch_up(Rewriter *rewriter) {
    while (rewriter->values.count < rewriter->builder->function->value_count) {
        SCRATCH_PUSH(rewriter->job, rewriter->values, ((ValuePlan){.room = rewriter->room}));
        SCRATCH_PUSH(rewriter->job, rewriter->facts, (Facts){0});
    }
}

ValuePlan *rewriter_plan_of(Rewriter *rewriter, const Op *copy) {
    catch_up(rewriter);
    return &rewriter->values.items[copy->id];
}

void rewriter_move_to(Rewriter *rewriter, const Op *op) {
    catch_up(rewriter);
    rewriter->builder->location = op->location;
    if (!rewriter->shadowed)
        rewriter->room = plan_of(rewriter->source, op)->room;
}

static Value *entry_of(const Rewriter *rewriter, const Op *value) {
    bool is_shadowed = rewriter->shadowed && loop_holds(rewriter->shadowed, value);
    return &(is_shadowed ? rewriter->shadow_map : rewriter->map)[value->id];
}

Value rewriter_value(const Rewriter *rewriter, const Op *value) {
    return value ? *entry_of(rewriter, value) : NULL;
}

void rewriter_alias(Rewriter *rewriter, const Op *value, Value copy) {
    *entry_of(rewriter, value) = copy;
}

void rewriter_define(Rewriter *rewriter, const Op *value, Value copy) {
    ValuePlan *own = rewriter_plan_of(rewriter, copy);
    const Room *room = own->room;
    *own = *plan_of(rewriter->source, value);
    own->room = room;
    rewriter->facts.items[copy->id] = *facts_of(rewriter->source, value);
    rewriter_alias(rewriter, value, copy);
}

static void define_all(Rewriter *rewriter, const Value *values, const Value *copies,
                       uint32_t count) {
    for (uint32_t index = 0; index < count; index++)
        rewriter_define(rewriter, values[index], copies[index]);
}

static Type *types_of(Job *job, const Value *values, uint32_t count) {
    Type *types = SCRATCH_ARRAY(job, Type, count);
    for (uint32_t index = 0; index < count; index++)
        types[index] = values[index]->type;
    return types;
}

Value rewriter_build(Rewriter *rewriter, Opcode code, Type type, const Value *operands,
                     uint32_t count) {
    Op request = {
        .code = code, .type = type, .operands = (Value *)operands, .operand_count = count};
    return build_op(rewriter->builder, &request);
}

Value rewriter_placeholder(Rewriter *rewriter, Type type) {
    return rewriter_build(rewriter, type == TYPE_TOKEN ? OP_TOKEN : OP_CONSTANT, type, NULL, 0);
}

/* Where control passes on a value that has no copy, nothing in the copy reads it at the far end. */
static Op request_for(Rewriter *rewriter, const Op *op) {
    Op request = *op;
    request.operands = SCRATCH_ARRAY(rewriter->job, Value, op->operand_count);
    bool passes_on = op_is_loop(op) || op_has(op, TRAIT_TERMINATOR);
    for (uint32_t index = 0; index < op->operand_count; index++) {
        request.operands[index] = rewriter_value(rewriter, op->operands[index]);
        if (passes_on && !request.operands[index])
            request.operands[index] = rewriter_placeholder(rewriter, op->operands[index]->type);
    }
    return request;
}

Value rewriter_copy(Rewriter *rewriter, const Op *op) {
    Op request = request_for(rewriter, op);
    Value copy = build_op(rewriter->builder, &request);
    rewriter_define(rewriter, op, copy);
    if (!op->result_count)
        return copy;
    builder_set_results(rewriter->builder, copy,
                        types_of(rewriter->job, op->results, op->result_count), op->result_count);
    define_all(rewriter, op->results, copy->results, op->result_count);
    return copy;
}

Op *rewriter_begin_op(Rewriter *rewriter, const Op *op) {
    Op request = request_for(rewriter, op);
    Op *copy = build_begin(rewriter->builder, &request);
    rewriter_define(rewriter, op, copy);
    return copy;
}

void rewriter_enter(Rewriter *rewriter, const Op *op, Op *copy, unsigned region) {
    const Region *source = &op->regions[region];
    Type *types = types_of(rewriter->job, source->arguments, source->argument_count);
    Region *entered = builder_enter(rewriter->builder, copy, types, source->argument_count);
    define_all(rewriter, source->arguments, entered->arguments, source->argument_count);
}

void rewriter_end_op(Rewriter *rewriter, const Op *op, Op *copy) {
    rewriter_move_to(rewriter, op);
    Type *types = types_of(rewriter->job, op->results, op->result_count);
    builder_set_results(rewriter->builder, copy, types, op->result_count);
    define_all(rewriter, op->results, build_end(rewriter->builder, copy), op->result_count);
}

static Type with_kind(Job *job, Type type, TypeKind kind, Space space) {
    TypeInfo description = *type;
    description.kind = kind;
    description.space = space;
    return type_intern(job, description);
}

Value rewriter_buffer(Rewriter *rewriter, const Buffer *buffer) {
    Type type = with_kind(rewriter->job, buffer->tile->type, KIND_BUFFER, SPACE_SHARED);
    return build_op(rewriter->builder, &(Op){.code = OP_BUFFER, .type = type, .detail = buffer});
}

Value rewriter_variable(Rewriter *rewriter, Value initial, const Layout *layout) {
    Type type = with_kind(rewriter->job, initial->type, KIND_VARIABLE, SPACE_GLOBAL);
    Value variable = rewriter_build(rewriter, OP_VARIABLE, type, &initial, 1);
    rewriter_plan_of(rewriter, variable)->layout = layout;
    return variable;
}

Value rewriter_tensor_variable(Rewriter *rewriter, Type type, const TensorTile *tile,
                               Value initial) {
    type = with_kind(rewriter->job, type, KIND_VARIABLE, SPACE_GLOBAL);
    Value variable = build_op(rewriter->builder, &(Op){.code = OP_TENSOR_VARIABLE,
                                                       .type = type,
                                                       .operands = (Value[]){NULL},
                                                       .operand_count = 1,
                                                       .detail = tile});
    if (initial)
        rewriter_set(rewriter, variable, initial);
    return variable;
}

Value rewriter_read(Rewriter *rewriter, Value variable) {
    return rewriter_build(rewriter, OP_GET, type_element(variable->type), &variable, 1);
}

void rewriter_set(Rewriter *rewriter, Value variable, Value value) {
    rewriter_build(rewriter, OP_SET, TYPE(NONE), (Value[]){variable, value}, 2);
}

void rewriter_get(Rewriter *rewriter, const Op *value, Value variable) {
    rewriter_define(rewriter, value, rewriter_build(rewriter, OP_GET, value->type, &variable, 1));
}

Rewriter rewriter_begin(const Plan *plan, Module *module, Function *kernel) {
    Job *job = plan->job;
    kernel->body = (Region){0};
    kernel->value_count = 0;
    Rewriter rewriter = {job, plan, builder_create(job, module, kernel)};
    rewriter.map = SCRATCH_ARRAY(job, Value, plan->function->value_count);
    const Region *body = &plan->function->body;
    Type *types = types_of(job, body->arguments, body->argument_count);
    define_all(&rewriter, body->arguments,
               builder_add_parameters(rewriter.builder, types, body->argument_count),
               body->argument_count);
    return rewriter;
}

static void complete_values(Rewriter *rewriter, const Value *values, uint32_t count,
                            const Layout *layout) {
    for (uint32_t index = 0; index < count; index++) {
        uint32_t id = values[index]->id;
        if (!rewriter->facts.items[id].is_known)
            rewriter->facts.items[id] = steps_unknown(values[index]->type);
        if (!rewriter->values.items[id].layout)
            rewriter->values.items[id].layout = layout;
    }
}

/* The scalars that a pass has made for itself get the plan that all scalars have. */
static void complete_plan(Rewriter *rewriter, const Plan *plan) {
    Layout scalar = layout_row_major(0, 0, plan->thread_bits);
    const Layout *layout = job_copy(plan->job, &scalar, 1, sizeof(scalar));
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        Op *op = plan->ops.items[position];
        complete_values(rewriter, &op, 1, layout);
        complete_values(rewriter, op->results, op->result_count, layout);
        if (op_is_loop(op))
            complete_values(rewriter, op->regions->arguments, op->regions->argument_count, layout);
    }
}

void rewriter_finish(Rewriter *rewriter, Plan *plan) {
    Function *kernel = rewriter->builder->function;
    catch_up(rewriter);
    sweep_function(plan->job, kernel);
    plan->function = job_copy(plan->job, kernel, 1, sizeof(Function));
    plan->values = rewriter->values.items;
    plan->facts = rewriter->facts.items;
    plan->tiles = (OpList){0};
    plan_number(plan);
    complete_plan(rewriter, plan);
    plan_last_uses(plan);
}
