/* Removes dead code: marks from the ops that have effects, then unlinks the rest.
 *
 * A value that passes through an `if` or around a loop is live only if something live reads it at
 * the far end, so a dead accumulator goes with all that feeds it. */
#include "compiler/simplify/simplify.h"

/* Chains the terminators that feed an `if` or a loop, and the assignments of a variable. */
typedef struct Feeder {
    Op *op;
    struct Feeder *next;
} Feeder;

/* What reaches an op's results, and what reaches a loop's next iteration. */
typedef enum { TO_RESULTS, TO_NEXT_ITERATION, DESTINATION_COUNT } Destination;
typedef Feeder *Feeders[DESTINATION_COUNT];

typedef struct {
    Job *job;
    bool loads_may_trap;
    bool *is_live;    /* by id */
    Feeders *feeders; /* by the id of what they feed */
    Op **pending;
    uint32_t pending_count;
    LIST(Op *) atomics;
} Sweep;

static inline void mark(Sweep *sweep, Op *op) {
    if (!op || sweep->is_live[op->id])
        return;
    sweep->is_live[op->id] = true;
    sweep->pending[sweep->pending_count++] = op;
}

static void add_feeder(Sweep *sweep, const Op *fed, Op *op) {
    Feeder **head =
        &sweep->feeders[fed->id][op->code == OP_CONTINUE ? TO_NEXT_ITERATION : TO_RESULTS];
    Feeder *feeder = SCRATCH_ARRAY(sweep->job, Feeder, 1);
    *feeder = (Feeder){op, *head};
    *head = feeder;
}

static void mark_fed(Sweep *sweep, const Op *owner, Destination to, uint64_t slot) {
    for (const Feeder *feeder = sweep->feeders[owner->id][to]; feeder; feeder = feeder->next)
        mark(sweep, feeder->op->operands[slot]);
}

/* The result and the carried value of a `for` share a slot, and live or die together. */
static void trace_result(Sweep *sweep, const Op *result) {
    Op *owner = result->operands[0];
    mark(sweep, owner);
    if (owner->code == OP_FOR)
        mark(sweep, owner->regions[0].arguments[result->immediate + 1]);
    if (op_is_control(owner))
        mark_fed(sweep, owner, TO_RESULTS, result->immediate);
}

static void trace_argument(Sweep *sweep, const Op *argument) {
    const Op *owner = argument->parent->owner;
    if (!owner || !op_is_loop(owner))
        return;
    uint64_t slot = argument->immediate;
    if (owner->code == OP_LOOP) {
        mark(sweep, owner->operands[slot]);
        mark_fed(sweep, owner, TO_NEXT_ITERATION, slot);
    } else if (slot > 0) {
        mark(sweep, owner->operands[slot + 2]);
        mark(sweep, owner->results[slot - 1]);
        mark_fed(sweep, owner, TO_NEXT_ITERATION, slot - 1);
    }
}

/* Null where the access has no token, or is no load and so never goes. */
static Value token_taken(const Op *access) {
    uint32_t slot = access->code == OP_LOAD_VIEW ? 1 : 3;
    return op_has(access, TRAIT_DROPPABLE) && slot < access->operand_count ? access->operands[slot]
                                                                           : NULL;
}

static void mark_operands(Sweep *sweep, const Op *op, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        mark(sweep, op->operands[i]);
}

static void mark_feeders(Sweep *sweep, const Op *op) {
    for (Destination to = 0; to < DESTINATION_COUNT; to++) {
        for (const Feeder *feeder = sweep->feeders[op->id][to]; feeder; feeder = feeder->next)
            mark(sweep, feeder->op);
    }
}

static inline void trace(Sweep *sweep, const Op *op) {
    if (value_is_constant(op))
        return;
    mark(sweep, op->parent->owner);
    switch (op->code) {
    case OP_RESULT:
        trace_result(sweep, op);
        break;
    case OP_ARGUMENT:
        trace_argument(sweep, op);
        break;
    case OP_TOKEN_AFTER:
        mark(sweep, token_taken(op->operands[0]));
        break;
    case OP_FOR:
        mark_operands(sweep, op, 3);
        mark_feeders(sweep, op);
        break;
    case OP_LOOP:
        mark_feeders(sweep, op);
        break;
    case OP_BREAK:
    case OP_CONTINUE:
        break;
    case OP_VARIABLE:
    case OP_REDUCE:
    case OP_SCAN:
    case OP_MAP:
        mark_operands(sweep, op, op->operand_count);
        mark_feeders(sweep, op);
        break;
    default:
        mark_operands(sweep, op, op->operand_count);
        break;
    }
}

/* A `loop` stays, since it might never end. */
static inline bool has_effect(const Sweep *sweep, const Op *op) {
    if (op_is_pure(op) || op->code == OP_IF || op->code == OP_FOR)
        return false;
    if (op->code == OP_LOAD && sweep->loads_may_trap)
        return true;
    bool is_droppable = op_has(op, TRAIT_DROPPABLE) || op->flags & FLAG_DROPPABLE;
    return !is_droppable || (op->flags & FLAG_VOLATILE) || op->ordering != ORDERING_WEAK;
}

static void find_roots(Sweep *sweep, const Region *region, const Op *loop) {
    FOR_EACH_OP(op, region) {
        if (op->code == OP_YIELD)
            add_feeder(sweep, region->owner, op);
        else if (op->code == OP_BREAK || op->code == OP_CONTINUE)
            add_feeder(sweep, loop, op);
        else if (op->code == OP_SET && op->operands[0]->code == OP_VARIABLE)
            add_feeder(sweep, op->operands[0], op);
        else if (op->code == OP_ATOMIC_MEMORY)
            LIST_PUSH(sweep->job, sweep->atomics, op);
        else if (has_effect(sweep, op))
            mark(sweep, op);
        for (unsigned i = 0; i < op_region_count(op); i++)
            find_roots(sweep, &op->regions[i], op_is_loop(op) ? op : loop);
    }
}

/* Keeps values[i] where keys[i] is live, and gives the number kept. */
static uint32_t compact(const Sweep *sweep, Value *values, const Value *keys, uint32_t count) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (sweep->is_live[keys[i]->id])
            values[kept++] = values[i];
    }
    return kept;
}

static void renumber(Value *values, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        values[i]->immediate = i;
}

static void compact_exits(const Sweep *sweep, const Feeder *feeder, const Value *keys) {
    for (; feeder; feeder = feeder->next) {
        Op *exit = feeder->op;
        exit->operand_count = compact(sweep, exit->operands, keys, exit->operand_count);
    }
}

static void drop_dead_slots(const Sweep *sweep, Op *op) {
    Region *body = &op->regions[0];
    uint32_t index_count = op->code == OP_FOR;
    Value *carried = body->arguments + index_count;
    compact_exits(sweep, sweep->feeders[op->id][TO_RESULTS], op->results);
    compact_exits(sweep, sweep->feeders[op->id][TO_NEXT_ITERATION], carried);
    op->result_count = compact(sweep, op->results, op->results, op->result_count);
    renumber(op->results, op->result_count);
    if (!op_is_loop(op))
        return;
    uint32_t fixed_count = 3 * index_count;
    uint32_t count = body->argument_count - index_count;
    op->operand_count = fixed_count + compact(sweep, op->operands + fixed_count, carried, count);
    body->argument_count = index_count + compact(sweep, carried, carried, count);
    renumber(body->arguments, body->argument_count);
}

static void bypass_dead_load(const Sweep *sweep, Op *op) {
    const Op *access = op->operands[0];
    if (sweep->is_live[access->id])
        return;
    op->code = OP_TOKEN;
    op->operands[0] = token_taken(access);
    op->operand_count = op->operands[0] != NULL;
}

static void unlink_dead(const Sweep *sweep, Region *region) {
    Op **link = &region->first;
    FOR_EACH_OP(op, region) {
        if (!sweep->is_live[op->id] && !op_has(op, TRAIT_TERMINATOR))
            continue;
        *link = op;
        link = &op->next;
        if (op->code == OP_TOKEN_AFTER)
            bypass_dead_load(sweep, op);
        if (op_is_control(op))
            drop_dead_slots(sweep, op);
        for (unsigned i = 0; i < op_region_count(op); i++)
            unlink_dead(sweep, &op->regions[i]);
    }
}

/* Atomics are traced but not marked, so that a mark on one shows that its result is used. */
static void mark_live(Sweep *sweep) {
    for (uint32_t i = 0; i < sweep->atomics.count; i++)
        trace(sweep, sweep->atomics.items[i]);
    while (sweep->pending_count) {
        job_poll(sweep->job);
        trace(sweep, sweep->pending[--sweep->pending_count]);
    }
    for (uint32_t i = 0; i < sweep->atomics.count; i++) {
        Op *atomic = sweep->atomics.items[i];
        if (!sweep->is_live[atomic->id])
            atomic->type = TYPE(NONE);
        sweep->is_live[atomic->id] = true;
    }
}

void sweep_function(Job *job, Function *function) {
    const Signature *signature = &function->signature;
    Sweep sweep = {.job = job, .loads_may_trap = signature->bounds == BOUNDS_TRAP};
    sweep.is_live = SCRATCH_ARRAY(job, bool, function->value_count);
    sweep.feeders = SCRATCH_ARRAY(job, Feeders, function->value_count);
    sweep.pending = arena_take(job, ARENA_SCRATCH, function->value_count, sizeof(Op *));
    find_roots(&sweep, &function->body, NULL);
    mark_live(&sweep);
    unlink_dead(&sweep, &function->body);
    for (uint32_t i = 0; i < function->body.argument_count; i++) {
        Op *argument = function->body.arguments[i];
        argument->flags = sweep.is_live[argument->id] ? 0 : FLAG_DROPPABLE;
    }
}
