/* Walks the machine code backwards, with the columns that are used before the next guard. */
#include "compiler/tile/synchronise/tensor_guards.h"

#include "compiler/tile/plan/tensor_memory.h"
#include "compiler/tile/synchronise/synchronise.h"

const char product_fence[] = "tcgen05.fence::after_thread_sync";

static const char *const event_names[] = {
    [GUARD_STORED] = "tcgen05.wait::st.sync.aligned",
    [GUARD_ACCESSED] = "tcgen05.fence::before_thread_sync",
    [GUARD_SIGNALLED] = "tcgen05.fence::after_thread_sync",
    [USE_BY_THREADS] = "threads use tensor memory",
    [USE_BY_OTHERS] = "tensor memory changes hands",
};

/* For each kind of guard, the columns whose uses rely on an earlier one. */
typedef struct {
    Columns columns[GUARD_COUNT];
} Needs;

/* An op that bears on the walk. */
typedef struct Step {
    struct Step *previous; /* in its region */
    const Op *op;
    struct Step *last[2]; /* of its own regions */
    Needs at_head;        /* of a loop; it only grows */
    Needs after;          /* a loop */
    bool is_kept;
} Step;

typedef struct {
    Job *job;
    LIST(Step *) events; /* in the code's order, like their links */
    LIST(Op **) links;
    bool has_grown;
} Walk;

const char *tensor_event_name(TensorEvent event) {
    return event_names[event];
}

static bool is_event(const Op *op) {
    return op->code == OP_HAZARD && ((const Hazard *)op->detail)->kind == HAZARD_TENSOR_EVENT;
}

/* Returns the region's last step. */
static Step *gather_steps(Walk *walk, Region *region) {
    Step *last = NULL;
    for (Op **link = &region->first; *link; link = &(*link)->next) {
        Op *op = *link;
        bool has_regions = op->code == OP_IF || op_is_loop(op);
        if (!has_regions && !is_event(op) && op->code != OP_CONTINUE && op->code != OP_BREAK)
            continue;
        Step *step = SCRATCH_ARRAY(walk->job, Step, 1);
        *step = (Step){last, op};
        last = step;
        for (unsigned index = 0; has_regions && index < op_region_count(op); index++)
            step->last[index] = gather_steps(walk, &op->regions[index]);
        if (is_event(op)) {
            SCRATCH_PUSH(walk->job, walk->events, step);
            SCRATCH_PUSH(walk->job, walk->links, link);
        }
    }
    return last;
}

static Needs either(Needs left, Needs right) {
    for (int guard = 0; guard < GUARD_COUNT; guard++)
        left.columns[guard] |= right.columns[guard];
    return left;
}

static Needs before_event(Step *step, Needs needs) {
    const Hazard *hazard = step->op->detail;
    if (hazard->event == USE_BY_THREADS) {
        needs.columns[GUARD_STORED] |= hazard->columns;
        needs.columns[GUARD_SIGNALLED] |= hazard->columns;
        return needs;
    }
    if (hazard->event == USE_BY_OTHERS) {
        needs.columns[GUARD_ACCESSED] |= hazard->columns;
        return needs;
    }
    step->is_kept = (needs.columns[hazard->event] & hazard->columns) != 0;
    if (!step->is_kept)
        return needs;
    needs.columns[hazard->event] = 0;
    /* The fence stands for every earlier access, but covers only stores that have ended. */
    if (hazard->event == GUARD_ACCESSED)
        needs.columns[GUARD_STORED] = ALL_COLUMNS;
    return needs;
}

static Needs before_region(Walk *walk, Step *last, Needs needs, const Step *loop);

/* As a loop over the pieces of a tile does. */
static bool surely_runs(const Op *loop) {
    if (loop->code != OP_FOR)
        return true;
    const Op *start = loop->operands[0];
    const Op *stop = loop->operands[1];
    return value_is_constant(start) && !start->immediate && value_is_constant(stop) &&
           constant_signed(stop) > 0;
}

static Needs before_loop(Walk *walk, Step *loop, Needs after) {
    loop->after = after;
    Needs body = before_region(walk, loop->last[0], loop->at_head, loop);
    Needs at_head = either(loop->at_head, body);
    if (loop->op->code == OP_FOR)
        at_head = either(at_head, after);
    walk->has_grown |= memcmp(&at_head, &loop->at_head, sizeof at_head) != 0;
    loop->at_head = at_head;
    return surely_runs(loop->op) ? body : at_head;
}

static Needs before_region(Walk *walk, Step *last, Needs needs, const Step *loop) {
    for (Step *step = last; step; step = step->previous) {
        if (step->op->code == OP_HAZARD)
            needs = before_event(step, needs);
        else if (step->op->code == OP_IF)
            needs = either(before_region(walk, step->last[0], needs, loop),
                           before_region(walk, step->last[1], needs, loop));
        else if (op_is_loop(step->op))
            needs = before_loop(walk, step, needs);
        else if (loop)
            needs = step->op->code == OP_CONTINUE ? loop->at_head : loop->after;
    }
    return needs;
}

void settle_tensor_guards(Job *job, Builder *builder) {
    Walk walk = {job};
    Step *last = gather_steps(&walk, &builder->function->body);
    do {
        walk.has_grown = false;
        before_region(&walk, last, (Needs){0}, NULL);
    } while (walk.has_grown);
    /* A link may lie in the event before it, so the last goes first. */
    for (uint32_t index = walk.events.count; index-- > 0;) {
        Op **link = walk.links.items[index];
        const Hazard *hazard = (*link)->detail;
        *link = (*link)->next;
        if (walk.events.items[index]->is_kept)
            build_at(builder, link,
                     &(Op){.code = OP_PTX,
                           .operands = (Value[]){NULL},
                           .operand_count = 1,
                           .immediate = TCGEN05_VERSION,
                           .text = event_names[hazard->event]});
    }
}

/* Products start in a branch that only the issuing thread takes, and that opens with the fence. */
static bool starts_products(const Op *op) {
    const Op *first = op->code == OP_IF ? op->regions[0].first : NULL;
    return first && first->code == OP_PTX && first->text == product_fence;
}

static bool may_receive_signal(const Op *op) {
    bool has_no_effects = op->code == OP_PTX && (op->flags & FLAG_DROPPABLE);
    return op_region_count(op) || !(op_is_pure(op) || has_no_effects);
}

void drop_repeated_fences(Region *region) {
    bool is_fenced = false;
    for (Op *op = region->first; op; op = op->next) {
        if (starts_products(op)) {
            if (is_fenced)
                op->regions[0].first = op->regions[0].first->next;
            is_fenced = true;
            continue;
        }
        is_fenced &= !may_receive_signal(op);
        for (unsigned index = 0; index < op_region_count(op); index++)
            drop_repeated_fences(&op->regions[index]);
    }
}
