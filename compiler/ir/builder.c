/* Appends ops to regions, merging and hoisting the pure ones. */
#include "compiler/ir/builder.h"

#include <string.h>

/* A slot of the value-numbering table: open addressing, at most half full. */
typedef struct NumberedOp {
    Op *op;
    uint32_t hash;
} NumberedOp;

Builder *builder_create(Job *job, Module *module, Function *function) {
    Builder *builder = SCRATCH_ARRAY(job, Builder, 1);
    builder->job = job;
    builder->module = module;
    builder->hoist = true;
    builder_move_to(builder, function);
    return builder;
}

void builder_move_to(Builder *builder, Function *function) {
    builder->function = function;
    builder->open[0] = &function->body;
    function->body.is_open = true;
}

static uint32_t next_id(Builder *builder) {
    if (builder->function->value_count >= builder->job->op_limit)
        job_fail_past_op_limit(builder->job, builder->location);
    return builder->function->value_count++;
}

static void *allocate_code(const Builder *builder, size_t count, size_t size) {
    return arena_take(builder->job, builder->job->code_arena, count, size);
}

/* The operands follow the op in one allocation. */
static Op *create_op(Builder *builder, const Op *request, Region *parent) {
    Op *op = allocate_code(builder, 1, sizeof(Op) + request->operand_count * sizeof(Value));
    *op = *request;
    op->next = NULL;
    op->parent = parent;
    op->results = NULL;
    op->numbered_user = NULL;
    op->result_count = 0;
    op->operands = (Value *)(op + 1);
    for (uint32_t index = 0; index < request->operand_count; index++)
        op->operands[index] = request->operands[index];
    op->id = next_id(builder);
    op->location = builder->location;
    if (!op->type || op_has(op, TRAIT_RESULTS))
        op->type = TYPE(NONE);
    return op;
}

static Value create_result(Builder *builder, Op *owner, Type type, uint32_t index) {
    Op request = {.code = OP_RESULT, .type = type, .operands = &owner, .operand_count = 1};
    request.immediate = index;
    return create_op(builder, &request, owner->parent);
}

void builder_set_results(Builder *builder, Op *op, const Type *types, uint32_t count) {
    op->results = allocate_code(builder, count, sizeof(Value));
    op->result_count = count;
    for (uint32_t index = 0; index < count; index++)
        op->results[index] = create_result(builder, op, types[index], index);
}

Value builder_bundle(Builder *builder, const Value *values, uint32_t count) {
    Op *bundle = JOB_NEW(builder->job, Op);
    bundle->code = OP_CALL;
    bundle->type = TYPE(NONE);
    bundle->results = job_copy(builder->job, values, count, sizeof(Value));
    bundle->result_count = count;
    return bundle;
}

static void add_arguments(Builder *builder, Region *region, const Type *types, uint32_t count) {
    region->arguments = allocate_code(builder, count, sizeof(Value));
    region->argument_count = count;
    for (uint32_t index = 0; index < count; index++) {
        Op request = {.code = OP_ARGUMENT, .type = types[index], .immediate = index};
        region->arguments[index] = create_op(builder, &request, region);
    }
}

Value *builder_add_parameters(Builder *builder, const Type *types, uint32_t count) {
    add_arguments(builder, &builder->function->body, types, count);
    return builder->function->body.arguments;
}

Value builder_append_parameter(Builder *builder, const Parameter *parameter) {
    Function *function = builder->function;
    Region *body = &function->body;
    uint32_t count = body->argument_count++;
    Parameter *parameters = JOB_ARRAY(builder->job, Parameter, count + 1);
    Value *arguments = allocate_code(builder, count + 1, sizeof(Value));
    for (uint32_t index = 0; index < count; index++) {
        parameters[index] = function->signature.parameters[index];
        arguments[index] = body->arguments[index];
    }
    Op request = {.code = OP_ARGUMENT, .type = parameter->type, .immediate = count};
    parameters[count] = *parameter;
    arguments[count] = create_op(builder, &request, body);
    function->signature.parameters = parameters;
    body->arguments = arguments;
    return arguments[count];
}

static bool region_is_terminated(const Region *region) {
    return region->last && op_has(region->last, TRAIT_TERMINATOR);
}

bool builder_is_terminated(const Builder *builder) {
    return region_is_terminated(builder->open[builder->depth]);
}

static void append(Op *op) {
    Region *region = op->parent;
    if (region_is_terminated(region))
        return;
    if (region->last)
        region->last->next = op;
    else
        region->first = op;
    region->last = op;
}

/* Of a pure op. Any other detail is a text, or is compared by its address. */
static bool has_short_list(const Op *op) {
    return op->detail && op->code != OP_PTX && op->code != OP_GLOBAL && op->code != OP_CALL &&
           op->code != OP_DENSE;
}

static uint32_t hash_request(const Op *request) {
    const uint64_t multiplier = 0x9E3779B97F4A7C15u;
    uint64_t hash = request->code + ((uint64_t)request->flags << 8);
    if (request->type && !op_has(request, TRAIT_RESULTS))
        hash += (uintptr_t)request->type << 24;
    hash = (hash ^ request->immediate) * multiplier;
    if (request->code == OP_GLOBAL || request->code == OP_DENSE)
        hash = (hash ^ (uintptr_t)request->detail) * multiplier;
    for (uint32_t index = 0; has_short_list(request) && index < request->integers->count; index++)
        hash = ((hash >> 31) ^ hash ^ (uint64_t)request->integers->items[index]) * multiplier;
    for (uint32_t index = 0; index < request->operand_count; index++)
        hash = ((hash >> 31) ^ hash ^ (uintptr_t)request->operands[index]) * multiplier;
    return ((hash ^ (hash >> 32)) * multiplier) >> 32;
}

static bool same_detail(const Op *op, const Op *request) {
    if (op->detail == request->detail)
        return true;
    if (!op->detail || !request->detail)
        return false;
    if (op->code == OP_PTX)
        return strcmp(op->text, request->text) == 0;
    if (!has_short_list(op))
        return false;
    return op->integers->count == request->integers->count &&
           memcmp(op->integers->items, request->integers->items,
                  op->integers->count * sizeof(int64_t)) == 0;
}

static bool same_op(const Op *op, const Op *request) {
    if (op->code != request->code || op->flags != request->flags ||
        op->immediate != request->immediate || op->operand_count != request->operand_count ||
        op->rounding != request->rounding || op->mode != request->mode)
        return false;
    if (op_has(op, TRAIT_RESULTS) && op->result_count != request->result_count)
        return false;
    if ((op->result_count ? op->results[0]->type : op->type) != request->type)
        return false;
    for (uint32_t index = 0; index < op->operand_count; index++) {
        if (op->operands[index] != request->operands[index])
            return false;
    }
    return same_detail(op, request);
}

static void grow_table(Builder *builder) {
    uint32_t capacity = builder->numbered_capacity ? builder->numbered_capacity * 2 : 128;
    NumberedOp *slots = SCRATCH_ARRAY(builder->job, NumberedOp, capacity);
    builder->numbered_count = 0;
    for (uint32_t old = 0; old < builder->numbered_capacity; old++) {
        NumberedOp entry = builder->numbered[old];
        if (!entry.op || !entry.op->parent->is_open)
            continue;
        uint32_t index = entry.hash & (capacity - 1);
        while (slots[index].op)
            index = (index + 1) & (capacity - 1);
        slots[index] = entry;
        builder->numbered_count++;
    }
    builder->numbered = slots;
    builder->numbered_capacity = capacity;
}

static Op **find_in_table(Builder *builder, const Op *request) {
    if (builder->numbered_count * 2 >= builder->numbered_capacity)
        grow_table(builder);
    uint32_t hash = hash_request(request);
    uint32_t mask = builder->numbered_capacity - 1;
    for (uint32_t index = hash & mask;; index = (index + 1) & mask) {
        NumberedOp *slot = &builder->numbered[index];
        if (!slot->op) {
            slot->hash = hash;
            builder->numbered_count++;
            return &slot->op;
        }
        if (slot->hash == hash && same_op(slot->op, request))
            return &slot->op;
    }
}

/* The place that holds an equal op, or an empty one for it. Most values are the newest operand of
 * just one op, which they hold themselves. That memory is warm, as a long kernel's table is not. */
static Op **find_numbered(Builder *builder, const Op *request) {
    Op *newest = NULL;
    for (uint32_t index = 0; index < request->operand_count; index++) {
        Op *operand = request->operands[index];
        if (operand && (!newest || operand->id > newest->id))
            newest = operand;
    }
    if (newest && (!newest->numbered_user || same_op(newest->numbered_user, request)))
        return &newest->numbered_user;
    return find_in_table(builder, request);
}

/* An op leaves a branch only on its way out of a loop; otherwise it would run more often. */
static Region *choose_region(const Builder *builder, const Op *request) {
    uint32_t depth = builder->depth;
    if (request->code == OP_CONSTANT)
        return builder->open[0];
    if (!builder->hoist || depth == 0)
        return builder->open[depth];
    uint32_t needed = 0;
    for (uint32_t index = 0; index < request->operand_count; index++) {
        const Op *operand = request->operands[index];
        if (operand && operand->parent && operand->parent->depth > needed)
            needed = operand->parent->depth;
    }
    /* A promise made under a condition holds only there, so it and its users stay. */
    bool is_promise = op_has(request, TRAIT_PROMISE);
    for (uint32_t inner = builder->depth; inner > needed; inner--) {
        const Op *owner = builder->open[inner]->owner;
        if (op_is_loop(owner))
            depth = inner - 1;
        else if (owner->code != OP_IF || is_promise)
            break;
    }
    return builder->open[depth];
}

static Op *create_with_results(Builder *builder, const Op *request, Region *parent) {
    Op *op = create_op(builder, request, parent);
    if (op_has(op, TRAIT_RESULTS) && request->result_count) {
        op->results = allocate_code(builder, request->result_count, sizeof(Value));
        op->result_count = request->result_count;
        for (uint32_t index = 0; index < op->result_count; index++)
            op->results[index] = create_result(builder, op, request->type, index);
    }
    append(op);
    return op;
}

Value build_unhooked(Builder *builder, const Op *request) {
    if (!builder->optimise || !op_is_pure(request) || builder_is_terminated(builder))
        return create_with_results(builder, request, builder->open[builder->depth]);
    Op **slot = find_numbered(builder, request);
    if (!*slot || !(*slot)->parent->is_open)
        *slot = create_with_results(builder, request, choose_region(builder, request));
    return *slot;
}

Value build_op(Builder *builder, const Op *request) {
    job_poll(builder->job);
    Value value = builder->fold ? builder->fold(builder, request) : NULL;
    if (!value && builder->expand)
        value = builder->expand(builder, request);
    return value ? value : build_unhooked(builder, request);
}

void build_at(Builder *builder, Op **link, const Op *request) {
    builder->location = (*link)->location;
    Op *op = create_op(builder, request, (*link)->parent);
    op->next = *link;
    *link = op;
}

Op *build_begin(Builder *builder, const Op *request) {
    Op *op = create_op(builder, request, builder->open[builder->depth]);
    op->regions = allocate_code(builder, op_region_count(op), sizeof(Region));
    memset(op->regions, 0, op_region_count(op) * sizeof(Region));
    return op;
}

static void leave_region_of(Builder *builder, const Op *op) {
    if (builder->open[builder->depth]->owner != op)
        return;
    if (op->code == OP_IF && !builder_is_terminated(builder))
        build_terminator(builder, OP_YIELD, NULL, 0);
    builder->open[builder->depth--]->is_open = false;
}

Region *builder_enter(Builder *builder, Op *op, const Type *types, uint32_t count) {
    leave_region_of(builder, op);
    if (builder->depth + 1 >= COUNT_OF(builder->open))
        job_fail(builder->job, COMPILE_LIMIT, builder->location,
                 "regions nest deeper than the limit of %u; flatten the control flow",
                 LIMIT_NESTING);
    Region *region = op->regions;
    while (region->owner)
        region++;
    region->owner = op;
    region->depth = ++builder->depth;
    region->is_open = true;
    builder->open[builder->depth] = region;
    add_arguments(builder, region, types, count);
    return region;
}

static const Op *find_break(const Region *region) {
    FOR_EACH_OP(op, region) {
        if (op->code == OP_BREAK)
            return op;
        for (unsigned index = 0; op->code == OP_IF && index < 2; index++) {
            const Op *found = find_break(&op->regions[index]);
            if (found)
                return found;
        }
    }
    return NULL;
}

static const Op *find_yield(const Op *op) {
    for (unsigned index = 0; index < op_region_count(op); index++) {
        const Op *last = op->regions[index].last;
        if (last && last->code == OP_YIELD)
            return last;
    }
    return NULL;
}

static Type *types_of(Builder *builder, const Value *values, uint32_t count) {
    Type *types = SCRATCH_ARRAY(builder->job, Type, count);
    for (uint32_t index = 0; index < count; index++)
        types[index] = values[index]->type;
    return types;
}

static void infer_results(Builder *builder, Op *op) {
    const Op *model = op;
    uint32_t skipped = 3;
    if (op->code != OP_FOR) {
        model = op->code == OP_LOOP ? find_break(op->regions) : find_yield(op);
        skipped = 0;
    }
    if (!model || model->operand_count < skipped)
        return;
    uint32_t count = model->operand_count - skipped;
    builder_set_results(builder, op, types_of(builder, model->operands + skipped, count), count);
}

Value *build_end(Builder *builder, Op *op) {
    if (op->code == OP_IF && !op->regions[1].owner)
        build_else(builder, op);
    leave_region_of(builder, op);
    if (!op->results)
        infer_results(builder, op);
    append(op);
    return op->results;
}

Op *build_if(Builder *builder, Value condition) {
    Op *op = build_begin(builder, &(Op){.code = OP_IF, .operands = &condition, .operand_count = 1});
    builder_enter(builder, op, NULL, 0);
    return op;
}

void build_else(Builder *builder, Op *op) {
    builder_enter(builder, op, NULL, 0);
}

Op *build_for(Builder *builder, Value start, Value stop, Value step, const Value *initial,
              uint32_t count) {
    Value *operands = SCRATCH_ARRAY(builder->job, Value, count + 3);
    operands[0] = start;
    operands[1] = stop;
    operands[2] = step;
    for (uint32_t index = 0; index < count; index++)
        operands[index + 3] = initial[index];
    Op request = {.code = OP_FOR, .operands = operands, .operand_count = count + 3};
    Op *op = build_begin(builder, &request);
    /* The step has the index's type and stands just before the carried values. */
    builder_enter(builder, op, types_of(builder, operands + 2, count + 1), count + 1);
    return op;
}

Op *build_loop(Builder *builder, const Value *initial, uint32_t count) {
    Op request = {.code = OP_LOOP, .operands = (Value *)initial, .operand_count = count};
    Op *op = build_begin(builder, &request);
    builder_enter(builder, op, types_of(builder, initial, count), count);
    return op;
}

void build_terminator(Builder *builder, Opcode code, const Value *values, uint32_t count) {
    build_op(builder, &(Op){.code = code,
                            .type = TYPE(NONE),
                            .operands = (Value *)values,
                            .operand_count = count});
}
