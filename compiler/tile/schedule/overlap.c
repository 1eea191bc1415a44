/* Lets copies that are not pipelined run side by side. A wait sinks past the ops that neither need
 * its data nor touch memory, taking with it those that only name its tile, and it absorbs each
 * later wait that it meets.
 *
 * Where only tcgen05 reads the ring, the wait for a slot likewise sinks to the product. The math in
 * between then lies in one basic block, which the assembler can interleave. */
#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/roles.h"
#include "compiler/tile/schedule/schedule.h"

typedef struct {
    Plan *plan;
    uint32_t *held_by; /* by id: the number of the wait that the op sinks with */
    uint32_t number;
    Op *wait;
    Op *first; /* of the ops that sink: a commit, its wait and the rest */
    Op *last;
} Sinking;

/* Whether the op makes no code, or only scalar arithmetic. */
static bool is_weightless(const Plan *plan, const Op *op) {
    if (op->code == OP_BUFFER || op->code == OP_SLOT_READ || op->code == OP_TOKEN_AFTER)
        return true;
    bool is_scalar =
        op->type->kind == KIND_SCALAR && (op_has(op, TRAIT_ELEMENTWISE) || !op->operand_count);
    bool is_name = op->type->kind == KIND_VIEW || op->type->kind == KIND_TENSOR ||
                   op->type == TYPE_TOKEN || plan_is_lazy(plan, op);
    return op_is_pure(op) && (is_scalar || is_name);
}

static bool needs_wait(const Sinking *sinking, const Op *op) {
    if (op->code == OP_SLOT_READ)
        return true;
    for (uint32_t index = 0; index < op->operand_count; index++) {
        if (op->operands[index] && sinking->held_by[op->operands[index]->id] == sinking->number)
            return true;
    }
    return false;
}

static void hold(Sinking *sinking, Op *op) {
    sinking->held_by[op->id] = sinking->number;
    sinking->last->next = op;
    sinking->last = op;
}

/* The later wait becomes another name for the first one's token. */
static void absorb(Sinking *sinking, Op *later) {
    Op *wait = sinking->wait;
    uint32_t count = wait->operand_count++;
    /* The array doubles each time that it is full. */
    if (!(count & (count - 1))) {
        Value *operands = JOB_ARRAY(sinking->plan->job, Value, 2 * (size_t)count);
        wait->operands = memcpy(operands, wait->operands, count * sizeof(Value));
    }
    wait->operands[count] = later->operands[0];
    later->code = OP_TOKEN;
    later->operands[0] = wait;
    hold(sinking, later);
}

static bool is_plain_commit(const Op *op) {
    return op->code == OP_COPY_COMMIT && op->next->code == OP_COPY_WAIT;
}

/* `link` points to a commit. Returns the link after the ops that have sunk. */
static Op **sink_wait(Sinking *sinking, Op **link) {
    const Plan *plan = sinking->plan;
    sinking->number++;
    sinking->first = sinking->last = *link;
    sinking->wait = sinking->first->next;
    Op *op = sinking->wait->next;
    hold(sinking, sinking->wait);
    for (Op *next;; op = next) {
        next = op->next;
        bool starts_copy = plan_is_staged(plan, op) || op->code == OP_COPY_START;
        if (is_plain_commit(op)) {
            Op *later = next;
            next = later->next;
            absorb(sinking, later);
        } else if (needs_wait(sinking, op) && is_weightless(plan, op)) {
            hold(sinking, op);
        } else if (!needs_wait(sinking, op) && (starts_copy || is_weightless(plan, op))) {
            *link = op;
            link = &op->next;
        } else {
            break;
        }
    }
    *link = sinking->first;
    sinking->last->next = op;
    return &sinking->last->next;
}

static bool needs_slot(const Op *op) {
    return op->code == OP_PRODUCT_START || op->code == OP_WAIT || op->code == OP_ARRIVE ||
           op_is_control(op) || op_has(op, TRAIT_TERMINATOR);
}

/* The same for a link that points to the wait for a slot. */
static Op **sink_slot_wait(Sinking *sinking, Op **link) {
    sinking->number++;
    sinking->first = sinking->last = *link;
    Op *op = sinking->first->next;
    for (Op *next; !needs_slot(op); op = next) {
        next = op->next;
        if (op->code == OP_SLOT_READ) {
            hold(sinking, op);
        } else if (needs_wait(sinking, op)) {
            break;
        } else {
            *link = op;
            link = &op->next;
        }
    }
    *link = sinking->first;
    sinking->last->next = op;
    return &sinking->last->next;
}

static bool waits_for_products_slot(const Plan *plan, const Op *op) {
    bool is_for_full_slot = op->code == OP_WAIT && !op->operands[0]->immediate;
    return is_for_full_slot && plan->roles->releases_by_commit && !plan->roles->has_issuer;
}

static void overlap_region(Sinking *sinking, Region *region) {
    for (Op **link = &region->first; *link;) {
        Op *op = *link;
        for (unsigned index = 0; index < op_region_count(op); index++)
            overlap_region(sinking, &op->regions[index]);
        if (is_plain_commit(op))
            link = sink_wait(sinking, link);
        else if (waits_for_products_slot(sinking->plan, op))
            link = sink_slot_wait(sinking, link);
        else
            link = &op->next;
    }
}

void schedule_overlap(Plan *plan, Function *kernel) {
    if (!plan->buffers.count)
        return;
    Sinking sinking = {plan, SCRATCH_ARRAY(plan->job, uint32_t, kernel->value_count)};
    overlap_region(&sinking, &kernel->body);
    plan->function = job_copy(plan->job, kernel, 1, sizeof(Function));
    plan_number(plan);
    plan_last_uses(plan);
}
