/* The first pass at every level: inlines calls, takes constant branches, unrolls short loops and
 * reads variables whose value is known. */
#include "compiler/ir/rebuild.h"
#include "compiler/simplify/simplify.h"

#define UNROLL_ITERATIONS 16
#define UNROLL_OPS 512 /* for a whole nest of loops */

typedef struct {
    Value value;
    const Region *region; /* the value holds while this is open and no loop has begun in it */
} KnownValue;

typedef struct {
    bool may_unroll;
    uint32_t copies; /* the product of the iteration counts of the loops being unrolled */
    uint32_t depth;  /* of regions and calls spliced in, which the builder does not count */
    uint64_t inlined_ops;
    LIST(KnownValue) variables; /* by the id of the new variable */
} Pass;

/* One inlined call. A callee that returns early is wrapped in a loop, and returns by breaking.
 * Each of its loops that holds a return gives extra results: whether it returned, and what. */
typedef struct {
    Pass *pass;
    const Op *call; /* null for the kernel */
    bool is_wrapped;
    const Op *loop; /* the innermost open loop of a wrapped callee */
    bool loop_returns;
} Frame;

static bool rewrite(Rebuild *rebuild, Op *op);

static void map_all(Rebuild *rebuild, const Value *from, const Value *to, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        rebuild->map[from[i]->id] = to[i];
}

/* Copies a region's ops into the open one. Gives the operands of its terminator if that is an
 * `ending` and is reached; any other terminator is copied too. */
static Value *splice_region(Rebuild *rebuild, const Region *region, Opcode ending) {
    Builder *builder = rebuild->builder;
    Pass *pass = ((Frame *)rebuild->state)->pass;
    if (++pass->depth > 2 * LIMIT_NESTING)
        job_fail(builder->job, COMPILE_LIMIT, builder->location,
                 "calls and regions nest deeper than the limit of %u; flatten them", LIMIT_NESTING);
    Value *values = NULL;
    for (Op *op = region->first; op && !builder_is_terminated(builder); op = op->next) {
        builder->location = op->location;
        if (op->code == ending)
            values = rebuild_operands(rebuild, op);
        else if (!rewrite(rebuild, op))
            rebuild_op(rebuild, op);
    }
    pass->depth--;
    return values;
}

static bool take_constant_branch(Rebuild *rebuild, const Op *op) {
    const Op *condition = rebuild_value(rebuild, op->operands[0]);
    if (!value_is_constant(condition))
        return false;
    Value *values = splice_region(rebuild, &op->regions[condition->immediate ? 0 : 1], OP_YIELD);
    if (values)
        map_all(rebuild, op->results, values, op->result_count);
    return true;
}

/* Whether an op's regions hold a return. */
static bool holds_return(const Op *op) {
    for (unsigned i = 0; i < op_region_count(op); i++) {
        FOR_EACH_OP(inner, &op->regions[i]) {
            if (inner->code == OP_RETURN || holds_return(inner))
                return true;
        }
    }
    return false;
}

static bool returns_early(const Function *function) {
    FOR_EACH_OP(op, &function->body) {
        if (holds_return(op))
            return true;
    }
    return false;
}

typedef LIST(Value) Values;

static void push_all(Job *job, Values *list, const Value *values, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        LIST_PUSH(job, *list, values[i]);
}

/* Values of the same types as these, for slots that nothing will read. */
static void push_fillers(Builder *builder, Values *list, const Value *models, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        Type type = type_signless(builder->job, models[i]->type);
        if (type->kind != KIND_SCALAR && type->kind != KIND_TILE && type->kind != KIND_TOKEN)
            job_fail(builder->job, COMPILE_UNSUPPORTED, builder->location,
                     "a return from inside a loop cannot pass a %s; break out of the loop first",
                     type_name(builder->job, type));
        Value filler = type == TYPE_TOKEN ? build_nullary(builder, OP_TOKEN, type, 0)
                                          : build_constant(builder, type, 0);
        LIST_PUSH(builder->job, *list, filler);
    }
}

static void push_not_returned(Builder *builder, Values *list, const Frame *frame) {
    LIST_PUSH(builder->job, *list, build_bool(builder, false));
    push_fillers(builder, list, frame->call->results, frame->call->result_count);
}

static void build_return(Builder *builder, const Frame *frame, const Value *values) {
    Values list = {0};
    if (frame->loop) {
        push_fillers(builder, &list, frame->loop->results, frame->loop->result_count);
        LIST_PUSH(builder->job, list, build_bool(builder, true));
    }
    push_all(builder->job, &list, values, frame->call->result_count);
    build_terminator(builder, OP_BREAK, list.items, list.count);
}

static bool widen_loop_exit(Rebuild *rebuild, const Op *op) {
    const Frame *frame = rebuild->state;
    if (!frame->loop_returns || (op->code == OP_CONTINUE && frame->loop->code == OP_LOOP))
        return false;
    Values list = {0};
    push_all(rebuild->builder->job, &list, rebuild_operands(rebuild, op), op->operand_count);
    push_not_returned(rebuild->builder, &list, frame);
    build_terminator(rebuild->builder, op->code, list.items, list.count);
    return true;
}

/* Gives a loop or a wrapped call the results of `source`, then those of `call` after a flag. */
static Value *end_with_results(Builder *builder, Op *op, const Op *source, const Op *call) {
    Job *job = builder->job;
    LIST(Type) types = {0};
    for (uint32_t i = 0; i < source->result_count; i++)
        LIST_PUSH(job, types, type_signless(job, source->results[i]->type));
    if (call)
        LIST_PUSH(job, types, TYPE(BOOL));
    for (uint32_t i = 0; call && i < call->result_count; i++)
        LIST_PUSH(job, types, type_signless(job, call->results[i]->type));
    builder_set_results(builder, op, types.items, types.count);
    return build_end(builder, op);
}

static Value *copy_returning_loop(Rebuild *rebuild, const Op *op) {
    Builder *builder = rebuild->builder;
    const Frame *frame = rebuild->state;
    Values list = {0};
    push_all(builder->job, &list, rebuild_operands(rebuild, op), op->operand_count);
    Op *copy;
    if (op->code == OP_FOR) {
        push_not_returned(builder, &list, frame);
        Value *items = list.items;
        copy = build_for(builder, items[0], items[1], items[2], items + 3, list.count - 3);
    } else {
        copy = build_loop(builder, list.items, list.count);
    }
    copy->flags = op->flags;
    const Region *body = &op->regions[0];
    map_all(rebuild, body->arguments, copy->regions[0].arguments, body->argument_count);
    rebuild_region(rebuild, body);
    return end_with_results(builder, copy, op, frame->call);
}

static void copy_loop_of_wrapped_callee(Rebuild *rebuild, Op *op) {
    Frame *frame = rebuild->state;
    Frame outer = *frame;
    frame->loop = op;
    frame->loop_returns = holds_return(op);
    if (!frame->loop_returns) {
        rebuild_op(rebuild, op);
        *frame = outer;
        return;
    }
    Value *results = copy_returning_loop(rebuild, op);
    *frame = outer;
    map_all(rebuild, op->results, results, op->result_count);
    Op *branch = build_if(rebuild->builder, results[op->result_count]);
    build_return(rebuild->builder, frame, results + op->result_count + 1);
    build_end(rebuild->builder, branch);
}

static void inline_call(Rebuild *rebuild, const Op *call) {
    Builder *builder = rebuild->builder;
    const Function *callee = call->callee;
    Frame frame = {((Frame *)rebuild->state)->pass, call, returns_early(callee)};
    frame.pass->inlined_ops += callee->value_count;
    if (frame.pass->inlined_ops > builder->job->op_limit)
        job_fail_past_op_limit(builder->job, call->location);
    Rebuild *inner = rebuild_nested(builder, callee, rewrite, &frame);
    map_all(inner, callee->body.arguments, rebuild_operands(rebuild, call), call->operand_count);
    Value *results;
    if (frame.is_wrapped) {
        Op *wrapper = build_loop(builder, NULL, 0);
        rebuild_region(inner, &callee->body);
        results = end_with_results(builder, wrapper, call, NULL);
    } else {
        results = splice_region(inner, &callee->body, OP_RETURN);
    }
    map_all(rebuild, call->results, results, call->result_count);
}

/* The number of iterations, or -1 where that is unknown or more than `most`. */
static int iteration_count(const Op *loop, Value *bounds, int most) {
    __int128 numbers[3];
    for (unsigned i = 0; i < 3; i++) {
        if (!value_is_constant(bounds[i]))
            return -1;
        numbers[i] = loop->flags & FLAG_UNSIGNED ? (__int128)bounds[i]->immediate
                                                 : (__int128)constant_signed(bounds[i]);
    }
    if (numbers[2] <= 0)
        return -1;
    __int128 iterations = (numbers[1] - numbers[0] + numbers[2] - 1) / numbers[2];
    if (iterations > most)
        return -1;
    return iterations < 0 ? 0 : (int)iterations;
}

/* Each copy of an array would take memory of its own. */
static bool callee_fits_unrolled(const Region *region, int64_t *budget) {
    FOR_EACH_OP(op, region) {
        if (--*budget < 0 || op->code == OP_ARRAY)
            return false;
        if (op->code == OP_CALL && !callee_fits_unrolled(&op->callee->body, budget))
            return false;
        for (unsigned i = 0; i < op_region_count(op); i++) {
            if (!callee_fits_unrolled(&op->regions[i], budget))
                return false;
        }
    }
    return true;
}

/* Subtracts the region's size from the budget. False if the budget runs out, or if unrolling the
 * region would change what it does. */
static bool fits_unrolled(const Region *region, const Op *loop, int64_t *budget) {
    FOR_EACH_OP(op, region) {
        *budget -= !value_is_constant(op);
        if (op->code == OP_CALL && !callee_fits_unrolled(&op->callee->body, budget))
            return false;
        bool leaves_early =
            op->code == OP_BREAK || (op->code == OP_CONTINUE && region->owner != loop);
        if (*budget < 0 || op->code == OP_RETURN || op->code == OP_ARRAY || (leaves_early && loop))
            return false;
        for (unsigned i = 0; i < op_region_count(op); i++) {
            if (!fits_unrolled(&op->regions[i], op_is_loop(op) ? NULL : loop, budget))
                return false;
        }
    }
    return true;
}

static bool unroll(Rebuild *rebuild, const Op *op) {
    Builder *builder = rebuild->builder;
    Pass *pass = ((Frame *)rebuild->state)->pass;
    const Region *body = &op->regions[0];
    Value *operands = rebuild_operands(rebuild, op);
    int most = pass->may_unroll ? UNROLL_ITERATIONS : builder->optimise;
    int iterations = iteration_count(op, operands, op->flags & FLAG_ROLLED ? 0 : most);
    if (iterations < 0)
        return false;
    int64_t budget = iterations > 1 ? UNROLL_OPS / (iterations * pass->copies) : UNROLL_OPS;
    if (iterations > 0 && !fits_unrolled(body, op, &budget))
        return false;

    uint32_t outer_copies = pass->copies;
    pass->copies *= (uint32_t)iterations;
    Value *carried = operands + 3;
    for (int iteration = 0; iteration < iterations && carried; iteration++) {
        uint64_t index = operands[0]->immediate + (uint64_t)iteration * operands[2]->immediate;
        rebuild->map[body->arguments[0]->id] = build_constant(builder, operands[0]->type, index);
        map_all(rebuild, body->arguments + 1, carried, op->result_count);
        carried = splice_region(rebuild, body, OP_CONTINUE);
    }
    pass->copies = outer_copies;
    if (carried)
        map_all(rebuild, op->results, carried, op->result_count);
    return true;
}

/* Whether a branch in the region leaves the loop around it, or starts its next iteration. */
static bool branches_out(const Region *region) {
    FOR_EACH_OP(op, region) {
        for (unsigned i = 0; op->code == OP_IF && i < 2; i++) {
            Opcode ending = op->regions[i].last->code;
            if (ending == OP_BREAK || ending == OP_CONTINUE || branches_out(&op->regions[i]))
                return true;
        }
    }
    return false;
}

/* cuTile wraps a function that may return early in such a loop, even where it turns out not to. */
static bool open_single_pass(Rebuild *rebuild, const Op *op) {
    const Region *body = &op->regions[0];
    if (!rebuild->builder->optimise || body->last->code != OP_BREAK || branches_out(body))
        return false;
    map_all(rebuild, body->arguments, rebuild_operands(rebuild, op), body->argument_count);
    Value *values = splice_region(rebuild, body, OP_BREAK);
    if (values)
        map_all(rebuild, op->results, values, op->result_count);
    return true;
}

static bool still_holds(const Builder *builder, const KnownValue *known) {
    if (!known->value || !known->region->is_open)
        return false;
    for (uint32_t depth = known->region->depth + 1u; depth <= builder->depth; depth++) {
        if (op_is_loop(builder->open[depth]->owner))
            return false;
    }
    return true;
}

static void forward_variable(Rebuild *rebuild, Op *op) {
    Builder *builder = rebuild->builder;
    Pass *pass = ((Frame *)rebuild->state)->pass;
    if (op->code != OP_GET)
        rebuild_op(rebuild, op);
    uint32_t id = rebuild_value(rebuild, op->code == OP_VARIABLE ? op : op->operands[0])->id;
    pass->variables.items = job_grow(builder->job, pass->variables.items, id,
                                     &pass->variables.capacity, sizeof(KnownValue));
    KnownValue *known = &pass->variables.items[id];
    if (op->code == OP_GET && still_holds(builder, known)) {
        rebuild->map[op->id] = known->value;
        return;
    }
    if (op->code == OP_GET)
        rebuild_op(rebuild, op);
    const Op *value = op->code == OP_GET ? op : op->operands[op->operand_count - 1];
    *known = (KnownValue){rebuild_value(rebuild, value), builder->open[builder->depth]};
}

static bool rewrite(Rebuild *rebuild, Op *op) {
    const Frame *frame = rebuild->state;
    switch (op->code) {
    case OP_CALL:
        inline_call(rebuild, op);
        return true;
    case OP_IF:
        return take_constant_branch(rebuild, op);
    case OP_FOR:
    case OP_LOOP:
        if (op->code == OP_FOR ? unroll(rebuild, op) : open_single_pass(rebuild, op))
            return true;
        if (frame->is_wrapped)
            copy_loop_of_wrapped_callee(rebuild, op);
        return frame->is_wrapped;
    case OP_BREAK:
    case OP_CONTINUE:
        return widen_loop_exit(rebuild, op);
    case OP_RETURN:
        if (frame->is_wrapped)
            build_return(rebuild->builder, frame, rebuild_operands(rebuild, op));
        return frame->is_wrapped;
    case OP_VARIABLE:
    case OP_GET:
    case OP_SET:
        if (rebuild->builder->optimise)
            forward_variable(rebuild, op);
        return rebuild->builder->optimise;
    default:
        return false;
    }
}

void simplify_function(Job *job, Module *module, Function *function) {
    Pass pass = {.copies = 1};
    pass.may_unroll = function->signature.level == LEVEL_THREAD && job->options.opt_level >= 2;
    Frame frame = {.pass = &pass};
    Rebuild *rebuild = rebuild_begin(job, module, function, rewrite, &frame);
    simplify_attach(rebuild->builder);
    rebuild_parameters(rebuild);
    rebuild_region(rebuild, &rebuild->source->body);
    sweep_function(job, function);
}
