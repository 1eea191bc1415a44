/* Walks a kernel, learning from its conditions, and proves accesses in bounds and aligned. */
#include "compiler/thread/facts.h"

/* Searches stop at these, so that each op costs a bounded time. */
#define CONDITION_DEPTH 6
#define REFRESH_DEPTH 3
#define LIMIT_DEPTH 3
#define LIMITS_TRIED 6

typedef struct {
    uint32_t id;
    Facts facts;
} Saved;

typedef struct {
    Analysis *analysis;
    Facts *facts;
    LIST(Saved) saved; /* to put back when the open regions end */
} Walk;

static Facts *facts_to_narrow(Walk *walk, const Op *value) {
    Saved saved = {value->id, walk->facts[value->id]};
    SCRATCH_PUSH(walk->analysis->job, walk->saved, saved);
    return &walk->facts[value->id];
}

static void restore(Walk *walk, uint32_t count) {
    while (walk->saved.count > count) {
        const Saved *saved = &walk->saved.items[--walk->saved.count];
        walk->facts[saved->id] = saved->facts;
    }
}

static void learn_bound(Walk *walk, const Op *value, bool is_unsigned, Interval interval) {
    if (value_is_constant(value))
        return;
    Facts *facts = facts_to_narrow(walk, value);
    facts_bound(facts, is_unsigned, interval);
    if (op_is_extension(value))
        facts_bound(facts_to_narrow(walk, value->operands[0]), op_is_unsigned(value),
                    facts_interval(facts, false));
}

/* The same number in a narrower type, where there is one. */
static const Op *without_extension(const Walk *walk, const Op *value) {
    if (!op_is_extension(value))
        return value;
    const Op *source = value->operands[0];
    return op_is_unsigned(value) || walk->facts[source->id].signed_low >= 0 ? source : value;
}

static void add_limit(Walk *walk, Facts *facts, const Op *value, bool is_strict) {
    Limit *limit = SCRATCH_ARRAY(walk->analysis->job, Limit, 1);
    *limit = (Limit){value, is_strict, facts->limits};
    facts->limits = limit;
}

static void learn_less(Walk *walk, const Op *left, const Op *right, bool is_unsigned,
                       bool is_strict) {
    Interval first = facts_interval(&walk->facts[left->id], is_unsigned);
    Interval second = facts_interval(&walk->facts[right->id], is_unsigned);
    learn_bound(walk, left, is_unsigned, (Interval){first.low, second.high - is_strict});
    learn_bound(walk, right, is_unsigned, (Interval){first.low + is_strict, second.high});
    if (first.low >= 0 && !value_is_constant(right))
        add_limit(walk, facts_to_narrow(walk, without_extension(walk, left)), right, is_strict);
}

/* Also reads `x & 3 == 0` and `x % 4 == 0` as facts about x. */
static void learn_equal(Walk *walk, const Op *left, const Op *right, bool is_unsigned) {
    learn_less(walk, left, right, is_unsigned, false);
    learn_less(walk, right, left, is_unsigned, false);
    if (!value_is_constant(right) || (left->code != OP_AND && left->code != OP_REM) ||
        !value_is_constant(left->operands[1]))
        return;
    uint64_t operand = left->operands[1]->immediate;
    uint64_t stop = left->code == OP_AND ? ~operand : operand;
    if (stop)
        facts_set_low_bits(facts_to_narrow(walk, left->operands[0]),
                           (LowBits){right->immediate, (unsigned)__builtin_ctzll(stop)});
}

/* Only a value at the end of its range can be left out. */
static void learn_unequal(Walk *walk, const Op *left, const Op *right) {
    for (int is_unsigned = 0; is_unsigned < 2 && value_is_constant(right); is_unsigned++) {
        Interval range = facts_interval(&walk->facts[left->id], is_unsigned);
        Number excluded = facts_interval(&walk->facts[right->id], is_unsigned).low;
        learn_bound(
            walk, left, is_unsigned,
            (Interval){range.low + (range.low == excluded), range.high - (range.high == excluded)});
    }
}

static void learn_comparison(Walk *walk, const Op *op, bool is_true) {
    const Op *left = op->operands[0];
    const Op *right = op->operands[1];
    if (!walk->facts[left->id].width)
        return;
    if (op->code == OP_EQ || op->code == OP_NE) {
        if ((op->code == OP_EQ) == is_true)
            learn_equal(walk, left, right, op_is_unsigned(op));
        else
            learn_unequal(walk, left, right);
        return;
    }
    bool left_is_less = (op->code == OP_LT || op->code == OP_LE) == is_true;
    bool is_strict = (op->code == OP_LT || op->code == OP_GT) == is_true;
    learn_less(walk, left_is_less ? left : right, left_is_less ? right : left, op_is_unsigned(op),
               is_strict);
}

static void learn(Walk *walk, const Op *condition, bool is_true, unsigned depth) {
    if (depth == 0)
        return;
    if (condition->code == OP_NOT) {
        learn(walk, condition->operands[0], !is_true, depth - 1);
    } else if (condition->code == (is_true ? OP_AND : OP_OR)) {
        learn(walk, condition->operands[0], is_true, depth - 1);
        learn(walk, condition->operands[1], is_true, depth - 1);
    } else if (op_has(condition, TRAIT_COMPARISON)) {
        learn_comparison(walk, condition, is_true);
    }
}

/* Derives a value again, since conditions met after it may have narrowed its operands. */
static void refresh(Walk *walk, const Op *value, unsigned depth) {
    if (depth == 0 || !op_has(value, TRAIT_ELEMENTWISE) || !walk->facts[value->id].width ||
        value->code == OP_SELECT)
        return;
    for (uint32_t i = 0; i < value->operand_count; i++)
        refresh(walk, value->operands[i], depth - 1);
    uint32_t unused = 0;
    Facts fresh = facts_derive(walk->analysis, value, &unused);
    facts_intersect(facts_to_narrow(walk, value), &fresh);
}

/* Whether the value, read as unsigned, is at most the buffer's length, or strictly below it. */
static bool is_within_length(const Walk *walk, const Op *value, const Op *buffer, bool strictly,
                             unsigned depth) {
    value = without_extension(walk, value);
    if (value->code == OP_LENGTH && value->operands[0] == buffer)
        return !strictly;
    if (depth == 0)
        return false;
    const Limit *limit = walk->facts[value->id].limits;
    for (unsigned tried = 0; limit && tried < LIMITS_TRIED; tried++, limit = limit->next) {
        if (is_within_length(walk, limit->value, buffer, strictly && !limit->is_strict, depth - 1))
            return true;
    }
    bool is_minimum = value->code == OP_MIN && op_is_unsigned(value);
    bool only_shrinks = (value->code == OP_SHR && op_is_unsigned(value)) ||
                        (op_is_resize(value) && !op_is_extension(value));
    if (is_minimum || value->code == OP_AND)
        return is_within_length(walk, value->operands[0], buffer, strictly, depth - 1) ||
               is_within_length(walk, value->operands[1], buffer, strictly, depth - 1);
    return only_shrinks && is_within_length(walk, value->operands[0], buffer, strictly, depth - 1);
}

static bool is_in_bounds(const Walk *walk, const Op *buffer, const Op *index, bool is_unsigned,
                         uint64_t count) {
    Interval range = facts_interval(&walk->facts[index->id], is_unsigned);
    if (buffer->type->kind != KIND_BUFFER || range.low < 0)
        return false;
    int64_t length = buffer->type->shape[0];
    if (length != EXTENT_DYNAMIC)
        return range.high + count <= length;
    return count == 1 && is_within_length(walk, index, buffer, true, LIMIT_DEPTH);
}

static uint8_t capped_power(unsigned exponent) {
    return exponent < 4 ? (uint8_t)(1u << exponent) : VECTOR_BYTES;
}

static void prove_access(Walk *walk, const Op *op, unsigned side) {
    const Op *memory = op->operands[2 * side];
    const Op *index = op->operands[2 * side + 1];
    uint32_t saved_count = walk->saved.count;
    if (saved_count)
        refresh(walk, index, REFRESH_DEPTH);
    const Facts *facts = &walk->facts[index->id];
    AccessProof *proof = &walk->analysis->proofs[op->id][side];
    proof->is_in_bounds = is_in_bounds(walk, memory, index, index_is_unsigned(op),
                                       op->code == OP_COPY_ASYNC ? op->immediate : 1);
    proof->base_alignment_bytes =
        capped_power(low_zero_count(facts_low_bits(&walk->facts[memory->id])));
    /* Adjacent indices of a type narrower than a vector's count could wrap within it. */
    proof->index_modulus = facts->width < 8 ? 1 : capped_power(facts->known_count);
    proof->index_residue = facts->low_bits & (proof->index_modulus - 1u);
    restore(walk, saved_count);
}

/* `4 * i | 1` is a sum, and as one it shows adjacent accesses and constant offsets. */
static void treat_as_sum(const Walk *walk, Op *op) {
    const Op *right = op->operands[1];
    unsigned zeros = low_zero_count(facts_low_bits(&walk->facts[op->operands[0]->id]));
    if (value_is_constant(right) && right->immediate <= bits_mask(zeros) && op->type != TYPE(BOOL))
        op->code = OP_ADD;
}

static void limit_by_active_count(Walk *walk, const Op *id) {
    const Signature *signature = &walk->analysis->kernel->signature;
    if (!signature->has_active_count || !walk->analysis->all_threads_active || id->immediate != 0)
        return;
    Facts *facts = &walk->facts[id->id];
    Number count = signature->active_count;
    if (signature->active_is_parameter) {
        Type declared = signature->parameters[count].type;
        add_limit(walk, facts, walk->analysis->kernel->body.arguments[count], true);
        count = whole_interval(type_bits(declared), type_is_unsigned(declared)).high;
    }
    facts_bound(facts, true, (Interval){0, count - 1});
}

static void define(Walk *walk, Op *op) {
    if (op->code == OP_OR || op->code == OP_XOR)
        treat_as_sum(walk, op);
    uint32_t proved = 0;
    walk->facts[op->id] = facts_derive(walk->analysis, op, &proved);
    op->flags |= proved;
    if (op->code == OP_GLOBAL_ID)
        limit_by_active_count(walk, op);
}

static void define_all(Walk *walk, Value *values, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        define(walk, values[i]);
}

static void walk_region(Walk *walk, const Region *region);

static void walk_if(Walk *walk, const Op *op) {
    bool falls_through[2];
    for (unsigned side = 0; side < 2; side++) {
        uint32_t saved_count = walk->saved.count;
        learn(walk, op->operands[0], side == 0, CONDITION_DEPTH);
        walk_region(walk, &op->regions[side]);
        const Op *last = op->regions[side].last;
        falls_through[side] = last->code == OP_YIELD;
        for (uint32_t i = 0; falls_through[side] && i < op->result_count; i++) {
            Facts *result = &walk->facts[op->results[i]->id];
            const Facts *yielded = &walk->facts[last->operands[i]->id];
            bool is_second = side == 1 && falls_through[0];
            *result = facts_union(op->results[i]->type, yielded, is_second ? result : yielded);
        }
        restore(walk, saved_count);
    }
    if (falls_through[0] != falls_through[1])
        learn(walk, op->operands[0], falls_through[0], CONDITION_DEPTH);
    else if (!falls_through[0])
        define_all(walk, op->results, op->result_count);
}

static void define_index(Walk *walk, Op *op) {
    bool is_unsigned = op_is_unsigned(op);
    const Facts *start = &walk->facts[op->operands[0]->id];
    const Facts *step = &walk->facts[op->operands[2]->id];
    Number highest = facts_interval(&walk->facts[op->operands[1]->id], is_unsigned).high - 1;
    const Op *index = op->regions[0].arguments[0];
    Facts *facts = &walk->facts[index->id];
    unsigned count = low_zero_count(facts_low_bits(step));
    facts_set_low_bits(
        facts, (LowBits){start->low_bits, count < start->known_count ? count : start->known_count});
    facts_bound(facts, is_unsigned, (Interval){facts_interval(start, is_unsigned).low, highest});
    Number next = facts_interval(facts, is_unsigned).high + facts_interval(step, is_unsigned).high;
    if (next <= whole_interval(facts->width, is_unsigned).high)
        op->flags |= no_wrap_flag(is_unsigned);
    learn_less(walk, index, op->operands[1], is_unsigned, true);
}

static void walk_loop(Walk *walk, Op *op) {
    uint32_t saved_count = walk->saved.count;
    const Region *body = &op->regions[0];
    define_all(walk, body->arguments, body->argument_count);
    if (op->code == OP_FOR)
        define_index(walk, op);
    walk_region(walk, body);
    restore(walk, saved_count);
    define_all(walk, op->results, op->result_count);
}

static void walk_region(Walk *walk, const Region *region) {
    FOR_EACH_OP(op, region) {
        job_poll(walk->analysis->job);
        switch (op->code) {
        case OP_IF:
            walk_if(walk, op);
            continue;
        case OP_FOR:
        case OP_LOOP:
            walk_loop(walk, op);
            continue;
        case OP_ASSERT:
        case OP_ASSUME:
            /* An inactive thread passes both, whatever their condition. */
            if (walk->analysis->all_threads_active)
                learn(walk, op->operands[0], true, CONDITION_DEPTH);
            continue;
        case OP_COPY_ASYNC:
            prove_access(walk, op, 1);
            prove_access(walk, op, 0);
            continue;
        case OP_LOAD:
        case OP_STORE:
        case OP_ATOMIC:
        case OP_COMPARE_SWAP:
            prove_access(walk, op, 0);
            break;
        default:
            break;
        }
        if (op->type != TYPE(NONE))
            define(walk, op);
        define_all(walk, op->results, op->result_count);
    }
}

void analyse_ranges(Analysis *analysis) {
    const Function *kernel = analysis->kernel;
    Walk walk = {.analysis = analysis, .facts = analysis->facts};
    define_all(&walk, kernel->body.arguments, kernel->body.argument_count);
    walk_region(&walk, &kernel->body);
    restore(&walk, 0);
}
