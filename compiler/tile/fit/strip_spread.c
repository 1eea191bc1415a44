/* Spreads a cut from one tile to all that must be cut with it, and checks that each op allows it.
 *
 * The cut goes forward to every user, and backward to every large operand. A small operand stays
 * whole, and its strips are taken from it where they are needed.
 *
 * A loop or branch may use a cut tile that was made outside it. At first it gets loops over strips
 * of its own, which compute the tile again. Where the tile cannot be computed again, as a sum of
 * products cannot, the loop or branch is cut too, and runs once for each strip. */
#include "compiler/tile/fit/strips.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/products.h"

/* A strip keeps runs of 64 bytes in memory, and is large enough for any product instruction. */
#define LEAST_RUN_LOG2 6
#define LEAST_SIDE_BITS 4
#define LEAST_K_BITS 5
/* What a whole op costs when each strip repeats it, for each element. */
#define NESTED_COST 8
#define PRODUCT_COST 64

typedef struct Use {
    struct Use *next;
    const Op *op;
    uint32_t operand;
} Use;

typedef struct {
    Strips *strips;
    Use **users;   /* by id */
    Use **feeders; /* by the id of an argument or result: the operands that are handed to it */
    LIST(const Op *) pending;
    bool cuts_users; /* the loops and branches that use a cut tile from outside */
    bool has_users;  /* whether there are any such */
} Spread;

static void add_use(Job *job, Use **list, const Op *op, uint32_t operand) {
    Use *use = SCRATCH_ARRAY(job, Use, 1);
    *use = (Use){*list, op, operand};
    *list = use;
}

static void list_uses(Spread *spread) {
    const Plan *plan = spread->strips->plan;
    spread->users = SCRATCH_ARRAY(plan->job, Use *, plan->function->value_count);
    spread->feeders = SCRATCH_ARRAY(plan->job, Use *, plan->function->value_count);
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        for (uint32_t index = 0; op->code != OP_TOKEN_AFTER && index < op->operand_count; index++) {
            if (!op->operands[index] || op->operands[index]->type->kind != KIND_TILE)
                continue;
            add_use(plan->job, &spread->users[op->operands[index]->id], op, index);
            if (flow_target(op, index))
                add_use(plan->job, &spread->feeders[flow_target(op, index)->id], op, index);
        }
    }
}

static void refuse_op(Strips *strips, const Op *op) {
    strips_refuse(strips, job_format(strips->plan->job, "%s needs the whole tile", op_name(op)));
}

static void limit_strips(Strips *strips, int axis_bits, int least_bits) {
    strips->most_bits = smaller(strips->most_bits, axis_bits - least_bits);
}

static void cut_value(Spread *spread, const Op *value, int axis) {
    StripValue *own = strip_of(spread->strips, value);
    if (own->axis != WHOLE && own->axis != axis)
        strips_refuse(spread->strips, "it is used along two different axes");
    if (own->axis != WHOLE)
        return;
    own->axis = (int16_t)axis;
    limit_strips(spread->strips, tile_field(value->type, axis).count, 0);
    SCRATCH_PUSH(spread->strips->plan->job, spread->pending, value);
}

static void want_strips(Spread *spread, const Op *value, int axis) {
    const Plan *plan = spread->strips->plan;
    limit_strips(spread->strips, tile_field(value->type, axis).count, 0);
    if (!plan_of(plan, value)->is_free && plan_is_large(plan, value->type))
        cut_value(spread, value, axis);
}

static void limit_access(Strips *strips, const Op *op, int axis) {
    const MemoryPlan *memory = plan_of(strips->plan, op)->memory;
    Type type = access_type(op);
    Field field = tile_field(type, axis);
    bool is_ordered_load = !access_stored(op) && op->ordering != ORDERING_WEAK;
    if (is_ordered_load || (op->flags & FLAG_MULTICAST))
        refuse_op(strips, op);
    bool is_contiguous = memory->contiguous_bits && (field_mask(field) >> memory->order[0] & 1);
    is_contiguous &= plan_is_large(strips->plan, type);
    limit_strips(strips, field.count, is_contiguous ? LEAST_RUN_LOG2 - element_log2(type) : 0);
}

static void limit_product(Strips *strips, const Op *op, int axis) {
    const MmaPlan *mma = plan_of(strips->plan, op)->mma;
    const Job *job = strips->plan->job;
    bool has_warpgroups =
        (job_has(job, FEATURE_WGMMA) || job_has(job, FEATURE_TCGEN05)) && mma->shape;
    int rank = op->type->rank;
    if (axis == rank)
        limit_strips(strips, mma->k_bits, LEAST_K_BITS);
    else if (axis == rank - 1)
        limit_strips(strips, mma->columns.count, LEAST_SIDE_BITS);
    else if (axis == rank - 2)
        limit_strips(strips, mma->rows.count,
                     has_warpgroups ? WARPGROUP_ROW_BITS : LEAST_SIDE_BITS);
}

/* Strips are joined by running the combiner on tiles, element by element. */
static bool combines_tiles(const Op *op) {
    FOR_EACH_OP(inner, op->regions) {
        bool is_plain = op_has(inner, TRAIT_ELEMENTWISE) && inner->type->kind == KIND_SCALAR;
        if (!is_plain && inner->code != OP_CONSTANT && inner->code != OP_YIELD)
            return false;
    }
    return true;
}

static void cut_op(Spread *spread, const Op *op, int axis) {
    Strips *strips = spread->strips;
    StripValue *own = strip_of(strips, op);
    if (axis == NO_CUT || (own->op_axis != WHOLE && own->op_axis != axis))
        refuse_op(strips, op);
    if (strips->obstacle || own->op_axis != WHOLE)
        return;
    own->op_axis = (int16_t)axis;
    for (uint32_t index = 0; index < op->operand_count; index++) {
        int wanted = operand_axis(op, axis, index);
        if (wanted == NO_CUT)
            refuse_op(strips, op);
        else if (wanted != WHOLE)
            want_strips(spread, op->operands[index], wanted);
        else if (op->code == OP_MMA && index < 2)
            strips->repeated += type_element_count(op->operands[index]->type);
    }
    int given = result_axis(op, axis);
    for (uint32_t index = 0; given != WHOLE && index < (uint32_t)larger(op->result_count, 1);
         index++)
        cut_value(spread, op->result_count ? op->results[index] : op, given);
    /* What is carried from strip to strip stays whole. */
    if (op_crosses_strips(op, axis))
        strips->repeated += type_element_count(op->result_count ? op->results[0]->type : op->type);
    if (op_accesses_memory(op))
        limit_access(strips, op, axis);
    else if (op->code == OP_MMA)
        limit_product(strips, op, axis);
    else if (op_crosses_strips(op, axis) && !combines_tiles(op))
        refuse_op(strips, op);
}

/* An argument or result of a loop or branch. Those of a `for` come in pairs. */
static void cut_passed_value(Spread *spread, const Op *value, const Op *owner, int axis) {
    strip_of(spread->strips, owner)->op_axis = 0;
    if (owner->code == OP_FOR) {
        uint64_t number = value->immediate - (value->code == OP_ARGUMENT);
        cut_value(spread, owner->regions->arguments[number + 1], axis);
        cut_value(spread, owner->results[number], axis);
    }
    for (const Use *use = spread->feeders[value->id]; use; use = use->next)
        want_strips(spread, use->op->operands[use->operand], axis);
}

static void spread_backward(Spread *spread, const Op *value, int axis) {
    const Op *maker = value;
    if (value->code == OP_RESULT)
        maker = value->operands[0];
    else if (value->code == OP_ARGUMENT)
        maker = value->parent->owner;
    if (!maker)
        strips_refuse(spread->strips, "it is a parameter");
    else if (op_is_control(maker))
        cut_passed_value(spread, value, maker, axis);
    else
        cut_op(spread, maker, axis_for_result(maker, axis));
}

static int axis_for_operand(const Op *op, uint32_t operand, int axis) {
    for (int own = 0; own < op_axis_count(op); own++) {
        if (operand_axis(op, own, operand) == axis)
            return own;
    }
    return NO_CUT;
}

/* The outermost loop or branch that holds the user and not the value, or null. */
static const Op *control_between(const Op *value, const Op *user) {
    const Op *outer = NULL;
    for (const Region *region = user->parent; region->depth > value->parent->depth;
         region = outer->parent)
        outer = region->owner;
    return outer && op_is_control(outer) ? outer : NULL;
}

static void spread_forward(Spread *spread, const Op *value, int axis) {
    for (const Use *use = spread->users[value->id]; use; use = use->next) {
        const Op *control = control_between(value, use->op);
        spread->has_users |= control != NULL;
        if (control && spread->cuts_users)
            strip_of(spread->strips, control)->op_axis = 0;
        const Op *target = flow_target(use->op, use->operand);
        if (target)
            cut_value(spread, target, axis);
        else
            cut_op(spread, use->op, axis_for_operand(use->op, use->operand, axis));
    }
}

static bool is_within(const Plan *plan, const Op *op, const Op *outer) {
    uint32_t position = plan_of(plan, op)->position;
    bool is_own_result = op->code == OP_RESULT && op->operands[0] == outer;
    return op->parent->depth > outer->parent->depth && !is_own_result &&
           position > plan_of(plan, outer)->position && position <= plan_of(plan, outer)->end;
}

/* Each strip runs the whole loop or branch, so nothing in it may have an effect of its own. */
static void check_nested_op(Strips *strips, const Op *op, const Op *outer) {
    const Plan *plan = strips->plan;
    StripValue *own = strip_of(strips, op);
    own->is_nested = true;
    bool is_cut = op_is_cut(strips, op) && !op_is_control(op);
    bool is_exit = op->code == OP_BREAK || op->code == OP_CONTINUE;
    const Op *loop = is_exit ? region_innermost_loop(op->parent) : outer;
    if (op->code == OP_RETURN || (loop != outer && !is_within(plan, loop, outer)))
        strips_refuse(strips, "a loop or branch that it passes through may be left early");
    if (is_cut && op_crosses_strips(op, own->op_axis))
        strips_refuse(strips, "a loop or branch that carries it also combines its strips");
    if (!is_cut && op->code != OP_ASSERT && (op_writes(op) || op->code == OP_ALLOCA))
        strips_refuse(strips, job_format(plan->job, "each strip would repeat a %s", op_name(op)));
    if (!is_cut && !plan_is_lazy(plan, op) && op->type->kind == KIND_TILE)
        strips->repeated +=
            type_element_count(op->type) * (op->code == OP_MMA ? PRODUCT_COST : NESTED_COST);
}

static void check_nested(Strips *strips, const Op *outer) {
    const Plan *plan = strips->plan;
    bool writes = false;
    bool is_ordered = false;
    for (uint32_t position = plan_of(plan, outer)->position + 1;
         position <= plan_of(plan, outer)->end; position++) {
        const Op *op = plan->ops.items[position];
        check_nested_op(strips, op, outer);
        writes |= op_writes(op);
        is_ordered |=
            op_accesses_memory(op) && access_token(op) && is_within(plan, access_token(op), outer);
    }
    if (writes && is_ordered)
        strips_refuse(strips, "a loop or branch that it passes through orders its own accesses");
}

static void check_ops(Strips *strips) {
    const Plan *plan = strips->plan;
    bool has_forward_scan = false;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        const StripValue *own = strip_of(strips, op);
        if (op->code == OP_TOKEN_AFTER && op->operands[0]->parent != op->parent &&
            op_is_cut(strips, op->operands[0]))
            refuse_op(strips, op);
        if (!op_is_cut(strips, op) || own->is_nested)
            continue;
        if (op_is_control(op))
            check_nested(strips, op);
        if (op->code == OP_SCAN && op_crosses_strips(op, own->op_axis))
            *(op->flags & FLAG_REVERSE ? &strips->is_reversed : &has_forward_scan) = true;
    }
    if (has_forward_scan && strips->is_reversed)
        strips_refuse(strips, "it is scanned in both directions");
    if (plan->has_volatile)
        strips_refuse(strips, "the kernel has volatile assembly");
    if (strips->most_bits < 1)
        strips_refuse(strips, "its strips would be too narrow");
}

static Strips try_cut(Spread *spread, const Plan *plan, const Op *tile, int axis) {
    uint32_t count = plan->function->value_count;
    Strips strips = {plan, SCRATCH_ARRAY(plan->job, StripValue, count), .most_bits = INDEX_BITS};
    for (uint32_t id = 0; id < count; id++)
        strips.values[id].axis = strips.values[id].op_axis = WHOLE;
    spread->strips = &strips;
    list_uses(spread);
    cut_value(spread, tile, axis);
    while (spread->pending.count && !strips.obstacle) {
        const Op *value = spread->pending.items[--spread->pending.count];
        spread_backward(spread, value, strip_of(&strips, value)->axis);
        spread_forward(spread, value, strip_of(&strips, value)->axis);
    }
    spread->strips = NULL;
    if (!strips.obstacle)
        check_ops(&strips);
    if (!strips.obstacle)
        strips_schedule(&strips);
    return strips;
}

Strips strips_plan(const Plan *plan, const Op *tile, int axis) {
    Spread spread = {0};
    Strips first = try_cut(&spread, plan, tile, axis);
    if (!first.obstacle || !spread.has_users)
        return first;
    Strips second = try_cut(&(Spread){.cuts_users = true}, plan, tile, axis);
    return second.obstacle ? first : second;
}
