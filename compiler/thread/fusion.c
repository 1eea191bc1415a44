/* Chooses the loads and the stores of adjacent elements that become one vector access.
 *
 * Each index is read as a sum of terms plus a constant, so `4 * i + 1` is next to `i * 4`. A group
 * of loads happens at its first member, and a group of stores at its last, when every value exists.
 * No member may pass an access that might touch the same element. */
#include <string.h>

#include "compiler/thread/lowering.h"

#define MOST_TERMS 4
#define TERM_DEPTH 6
/* Members lie within this many accesses of each other, which keeps the search linear. */
#define WINDOW 64

typedef enum { EXTENSION_NONE, EXTENSION_SIGNED, EXTENSION_UNSIGNED } Extension;

typedef struct {
    uint64_t factor;
    uint32_t id;
    uint32_t extension; /* how the value gets to the index's width */
} Term;

/* Modulo the index's width. Terms are sorted, and unused ones are zero. */
typedef struct {
    Term terms[MOST_TERMS];
    uint32_t count;
    bool is_too_long;
    uint64_t constant;
} Sum;

typedef struct {
    const Op *op;
    Sum index;
    uint32_t position; /* where it happens, once fused */
} Candidate;

/* The accesses since the last op that none may pass. */
typedef struct {
    Lowering *lowering;
    LIST(Candidate) run;
} Planner;

static void add_term(Sum *sum, const Op *value, uint64_t factor, Extension extension) {
    uint32_t slot = 0;
    while (slot < sum->count && sum->terms[slot].id < value->id)
        slot++;
    Term *term = &sum->terms[slot];
    if (slot < sum->count && term->id == value->id && term->extension == extension) {
        term->factor += factor;
    } else if (sum->count == MOST_TERMS) {
        sum->is_too_long = true;
    } else {
        memmove(term + 1, term, (sum->count++ - slot) * sizeof(Term));
        *term = (Term){factor, value->id, extension};
    }
}

static uint64_t constant_bits(const Op *value, Extension extension) {
    return extension == EXTENSION_UNSIGNED ? value->immediate : (uint64_t)constant_signed(value);
}

/* Under an extension, only arithmetic that cannot wrap may be taken apart. */
static void add_value(Sum *sum, const Op *value, uint64_t factor, Extension extension,
                      unsigned depth) {
    if (value_is_constant(value)) {
        sum->constant += factor * constant_bits(value, extension);
        return;
    }
    Value *operands = value->operands;
    bool opens = depth > 0 && !(value->flags & (FLAG_SATURATE | FLAG_CLAMP_COUNT)) &&
                 (!extension || value->flags & no_wrap_flag(extension == EXTENSION_UNSIGNED));
    if (opens && (value->code == OP_ADD || value->code == OP_SUB)) {
        add_value(sum, operands[0], factor, extension, depth - 1);
        add_value(sum, operands[1], value->code == OP_ADD ? factor : -factor, extension, depth - 1);
    } else if (opens && value->code == OP_MUL && value_is_constant(operands[1])) {
        add_value(sum, operands[0], factor * constant_bits(operands[1], extension), extension,
                  depth - 1);
    } else if (opens && value->code == OP_SHL && value_is_constant(operands[1])) {
        unsigned count = operands[1]->immediate % type_bits(value->type);
        add_value(sum, operands[0], factor << count, extension, depth - 1);
    } else if (opens && !extension && op_is_extension(value)) {
        add_value(sum, operands[0], factor,
                  op_is_unsigned(value) ? EXTENSION_UNSIGNED : EXTENSION_SIGNED, depth - 1);
    } else {
        add_term(sum, value, factor, extension);
    }
}

static Sum sum_of(const Op *index) {
    Sum sum = {0};
    add_value(&sum, index, 1, EXTENSION_NONE, TERM_DEPTH);
    if (sum.is_too_long) {
        sum = (Sum){0};
        add_value(&sum, index, 1, EXTENSION_NONE, 1);
    }
    return sum;
}

/* Whether the second index is the first plus a constant, and if so which. */
static bool find_distance(const Candidate *first, const Candidate *second, int64_t *distance) {
    Type type = first->op->operands[1]->type;
    if (first->op->operands[0] != second->op->operands[0] ||
        type != second->op->operands[1]->type ||
        op_is_unsigned(first->op) != op_is_unsigned(second->op) ||
        memcmp(first->index.terms, second->index.terms, sizeof(first->index.terms)) != 0)
        return false;
    *distance = bits_sign_extend(second->index.constant - first->index.constant, type_bits(type));
    return true;
}

static bool may_conflict(const Lowering *lowering, const Candidate *first,
                         const Candidate *second) {
    int64_t distance = 0;
    if (first->op->code == OP_LOAD && second->op->code == OP_LOAD)
        return false;
    if (find_distance(first, second, &distance))
        return distance == 0;
    return memories_may_alias(lowering, first->op->operands[0], second->op->operands[0]);
}

/* Loads are planned first, so a store must also stay ahead of those that have moved up. */
static bool may_move(const Planner *planner, uint32_t from, uint32_t to) {
    const Candidate *run = planner->run.items;
    uint32_t end = to < from ? from : to + WINDOW;
    for (uint32_t other = (to < from ? to : from) + 1; other < end && other < planner->run.count;
         other++) {
        bool is_passed = to < from || other <= to || run[other].position < to;
        if (is_passed && may_conflict(planner->lowering, &run[from], &run[other]))
            return false;
    }
    return true;
}

/* The run's accesses around one of them, by distance from it. 0 stands for none, n for n - 1. */
typedef struct {
    uint32_t by_distance[2 * VECTOR_BYTES];
} Neighbours;

static Neighbours find_neighbours(const Planner *planner, uint32_t first) {
    const Candidate *run = planner->run.items;
    Neighbours neighbours = {0};
    for (uint32_t other = first; other < planner->run.count && other < first + WINDOW; other++) {
        int64_t distance = 0;
        const Op *op = run[other].op;
        if (op->code != run[first].op->code || planner->lowering->fused[op->id] ||
            !find_distance(&run[first], &run[other], &distance) || distance <= -VECTOR_BYTES ||
            distance >= VECTOR_BYTES)
            continue;
        if (!neighbours.by_distance[VECTOR_BYTES + distance])
            neighbours.by_distance[VECTOR_BYTES + distance] = other + 1;
    }
    return neighbours;
}

static void fuse(Planner *planner, const uint32_t *members, uint32_t width, uint32_t place) {
    Lowering *lowering = planner->lowering;
    Fused *fused = JOB_NEW(lowering->job, Fused);
    fused->width = width;
    fused->place = planner->run.items[place].op;
    for (uint32_t i = 0; i < width; i++) {
        Candidate *member = &planner->run.items[members[i] - 1];
        member->position = place;
        fused->members[i] = member->op;
        lowering->fused[member->op->id] = fused;
    }
}

/* Gives null, or the reason why not. */
static const char *try_width(Planner *planner, uint32_t first, const Neighbours *neighbours,
                             uint32_t width) {
    const Op *op = planner->run.items[first].op;
    const AccessProof *proof = &planner->lowering->analysis.proofs[op->id][0];
    if (proof->base_alignment_bytes < width * type_bytes(memory_element(op->operands[0])))
        return "its memory is not known to be aligned to the vector; declare align=16";
    if (proof->index_modulus < width)
        return "its index is not known to start at a multiple of the vector's length; use "
               "assume_divisible";
    const uint32_t *members = &neighbours->by_distance[VECTOR_BYTES - proof->index_residue % width];
    uint32_t place = first;
    for (uint32_t i = 0; i < width; i++) {
        if (!members[i])
            return "its neighbours do not fill an aligned vector";
        if (op->code == OP_STORE && members[i] - 1 > place)
            place = members[i] - 1;
    }
    for (uint32_t i = 0; i < width; i++) {
        if (members[i] - 1 != place && !may_move(planner, members[i] - 1, place))
            return "an access between it and its neighbours may touch the same memory; declare "
                   "no_alias, or group the accesses";
    }
    fuse(planner, members, width, place);
    return NULL;
}

/* Looks back as well as ahead, so that the last of several gets the same reason as the first. */
static bool has_neighbour(const Planner *planner, uint32_t position) {
    const Candidate *run = planner->run.items;
    for (uint32_t other = position > WINDOW ? position - WINDOW : 0;
         other < planner->run.count && other < position + WINDOW; other++) {
        int64_t distance = 0;
        if (run[other].op->code == run[position].op->code &&
            find_distance(&run[position], &run[other], &distance) &&
            (distance == 1 || distance == -1))
            return true;
    }
    return false;
}

static void plan_access(Planner *planner, uint32_t first) {
    Job *job = planner->lowering->job;
    const Op *op = planner->run.items[first].op;
    Neighbours neighbours = find_neighbours(planner, first);
    const char *reason = NULL;
    for (uint32_t width = VECTOR_BYTES / type_bytes(memory_element(op->operands[0])); width > 1;
         width /= 2) {
        const char *wider_reason = reason;
        reason = try_width(planner, first, &neighbours, width);
        if (reason)
            continue;
        job_remark(job, op->location, "%u %ss fused into one vector%s%s", width, op_name(op),
                   wider_reason ? "; no wider, since " : "", wider_reason ? wider_reason : "");
        return;
    }
    if (job->options.remarks && !has_neighbour(planner, first))
        reason = "no access of an adjacent element stands near it, in the same straight-line code";
    job_remark(job, op->location, "%s not vectorised: %s", op_name(op), reason);
}

static void plan_run(Planner *planner) {
    static const Opcode order[] = {OP_LOAD, OP_STORE};
    for (unsigned pass = 0; pass < COUNT_OF(order); pass++) {
        for (uint32_t i = 0; i < planner->run.count; i++) {
            const Op *op = planner->run.items[i].op;
            if (op->code == order[pass] && !planner->lowering->fused[op->id])
                plan_access(planner, i);
        }
    }
    planner->run.count = 0;
    job_poll(planner->lowering->job);
}

static bool leaves_memory_alone(const Op *op) {
    return op_is_pure(op) || op->code == OP_VARIABLE || op->code == OP_GET || op->code == OP_SET ||
           op->code == OP_ARRAY || op->code == OP_ASSUME;
}

static void plan_region(Planner *planner, const Region *region) {
    Job *job = planner->lowering->job;
    FOR_EACH_OP(op, region) {
        if (leaves_memory_alone(op))
            continue;
        bool is_access = op->code == OP_LOAD || op->code == OP_STORE;
        if (is_access && op->ordering == ORDERING_WEAK) {
            Candidate candidate = {op, sum_of(op->operands[1]), planner->run.count};
            SCRATCH_PUSH(job, planner->run, candidate);
            continue;
        }
        plan_run(planner);
        if (is_access)
            job_remark(job, op->location, "%s not vectorised: it has an ordering", op_name(op));
        for (unsigned i = 0; i < op_region_count(op); i++)
            plan_region(planner, &op->regions[i]);
    }
}

void plan_fusion(Lowering *lowering, const Region *region) {
    plan_region(&(Planner){.lowering = lowering}, region);
}
