/* Estimates how many registers a thread needs, from the tiles that are alive at once.
 *
 * The assembler interleaves a chain of elementwise ops, so a tile with one such user takes no
 * registers of its own, and an op's result takes over those of the operands that end there. */
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/tensor_memory.h"

/* For addresses, counters and the ops in flight. A math function in a loop of products also keeps
 * that loop's addresses and masks alive, and a piece of a sum in tensor memory needs as many. */
#define SPARE_REGISTERS 24u
#define SPARE_WITH_MATH 32u
#define SPARE_WITH_PRODUCTS 40u
#define SPARE_WITH_PRODUCTS_AND_MATH 64u

static uint32_t words_of(Type type, int register_bits) {
    uint32_t bits = larger(type_bits(type), 8);
    return ((bits << register_bits) + 31) / 32;
}

bool plan_is_in_scratch(const Plan *plan, const Op *value) {
    const ValuePlan *own = plan_of(plan, value);
    return value->type->kind == KIND_TILE && own->bits && !own->lazy_depth && !own->is_streamed &&
           !plan_is_staged(plan, value) && own->layout->reg_bits > plan->register_limit_bits;
}

/* Whether the tile's elements are used up as they are made. */
static bool is_transient(const Plan *plan, const Op *op) {
    const ValuePlan *own = plan_of(plan, op);
    if (own->lazy_depth || own->is_streamed)
        return true;
    if (!op_has(op, TRAIT_ELEMENTWISE) || plan_is_in_scratch(plan, op))
        return false;
    /* A narrower tile is made at once, since it frees registers. */
    bool is_conversion = op->code == OP_CONVERT;
    if (is_conversion && type_bits(op->type) < type_bits(op->operands[0]->type))
        return false;
    const Op *user = own->user;
    return own->use_count == 1 && user->parent == op->parent &&
           (op_has(user, TRAIT_ELEMENTWISE) || user->code == OP_REDUCE || op_accesses_memory(user));
}

static void hold(const Plan *plan, const Op *value, const Op *user, uint32_t until) {
    const Op *loop = loop_between(value, user);
    ValuePlan *own = plan_of(plan, value);
    own->held_until = larger(own->held_until, loop ? plan_of(plan, loop)->end + 1 : until);
}

/* A thread holds every element of a small tile that its part of a broadcast repeats. */
static void size_broadcast(const Plan *plan, const Op *op) {
    BitMap map = bitmap_of_operand(op, 0);
    Layout layout = layout_map(plan_of(plan, op)->layout, &map);
    const Op *root = op->operands[0];
    while (op_only_rearranges(root) && plan_is_lazy(plan, root))
        root = root->operands[0];
    ValuePlan *own = plan_of(plan, root);
    if (plan->tensor_memory && !layout_is_local(own->layout, &layout))
        layout = layout_without_registers(&layout, stream_piece_bits(&layout, PIECE_BITS));
    if (own->bits && !own->is_free && layout.reg_bits <= plan->register_limit_bits)
        own->registers = larger(own->registers, words_of(root->type, layout.reg_bits));
}

static void size_value(const Plan *plan, const Op *value) {
    ValuePlan *own = plan_of(plan, value);
    /* Products read a staged tile bit by bit. Any other op reads it whole. */
    if (value->type->kind != KIND_TILE || !own->bits || is_transient(plan, value) ||
        (plan_is_staged(plan, value) && plan->has_product))
        return;
    /* Integers and pointers that lie a fixed step apart are made from one register as needed. */
    Layout held = layout_without_registers(own->layout, facts_of(plan, value)->linear);
    uint32_t words = words_of(value->type, held.reg_bits);
    /* Narrow elements share a register only if one instruction loads them. */
    if (op_accesses_memory(value))
        words = larger(
            words, 1u << (own->layout->reg_bits - memory_vector_bits(own->memory, own->layout)));
    own->registers = larger(own->registers, words);
    /* However narrow its elements, such a tile does not fit. */
    if (plan_is_in_scratch(plan, value))
        own->registers = larger(own->registers, MOST_REGISTERS + 1);
}

/* Walks backwards, so that a transient tile knows how long it needs its operands. */
static void find_lifetimes(const Plan *plan) {
    for (uint32_t position = plan->ops.count; position-- > 0;) {
        const Op *op = plan->ops.items[position];
        const ValuePlan *own = plan_of(plan, op);
        bool is_late = op->type->kind == KIND_TILE && own->bits && is_transient(plan, op);
        uint32_t until = is_late ? own->held_until : position;
        for (uint32_t index = 0; index < op->operand_count; index++) {
            bool is_factor = op->code == OP_MMA && index != 2 && !op_is_tensor_product(plan, op);
            if (op->operands[index] && op->operands[index]->type->kind == KIND_TILE)
                hold(plan, op->operands[index], op, until + is_factor);
        }
        if (op->code == OP_BROADCAST && own->bits && !own->is_free)
            size_broadcast(plan, op);
    }
}

/* What a product needs beside its operands and its accumulator, and from where to where. */
static void add_product(const Plan *plan, const Op *op, int64_t *changes) {
    const MmaPlan *mma = plan_of(plan, op)->mma;
    uint32_t position = plan_of(plan, op)->position;
    if (mma->kind == MMA_TENSOR)
        return;
    if (mma->is_promoted) {
        uint32_t words = 1u << smaller(mma->layout.reg_bits, PROMOTED_REGISTER_BITS);
        changes[position] += words;
        changes[position + 1] -= words;
    }
    for (int side = 0; side < mma->operand_count; side++) {
        const MmaOperand *operand = &mma->operands[side];
        bool is_whole = mma->kind == MMA_WARPGROUP || operand->stays_in_registers;
        Layout layout =
            mma_operand_layout(mma, side, &mma->layout, is_whole ? mma->k_bits : mma->step_bits);
        const ValuePlan *root = plan_of(plan, operand->root);
        if (operand->described || (root->registers && layout_is_local(root->layout, &layout)))
            continue;
        const ValuePlan *span =
            plan_of(plan, operand->stays_in_registers ? operand->prepared_before : op);
        uint32_t words = words_of(operand->root->type, layout.reg_bits);
        changes[span->position] += words;
        changes[span->end + 1] -= words;
    }
}

/* A result begins after its op's regions, and an argument with them. */
static uint32_t held_from(const Plan *plan, const Op *value) {
    if (value->code == OP_RESULT)
        return plan_of(plan, value->operands[0])->end;
    return plan_of(plan, value)->position - (value->code == OP_ARGUMENT && value->parent->owner);
}

bool plan_holds_at_peak(const Plan *plan, const Op *value) {
    const ValuePlan *own = plan_of(plan, value);
    return own->registers && held_from(plan, value) <= plan->peak_position &&
           plan->peak_position < own->held_until;
}

void plan_pressure(Plan *plan) {
    int64_t *changes = SCRATCH_ARRAY(plan->job, int64_t, plan->ops.count + 2);
    find_lifetimes(plan);
    for (uint32_t index = 0; index < plan->tiles.count; index++) {
        const Op *tile = plan->tiles.items[index];
        const ValuePlan *own = plan_of(plan, tile);
        size_value(plan, tile);
        if (own->held_until <= held_from(plan, tile))
            continue;
        changes[held_from(plan, tile)] += own->registers;
        changes[own->held_until] -= own->registers;
    }
    int64_t held = 0;
    int64_t most = 0;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        if (plan->ops.items[position]->code == OP_MMA)
            add_product(plan, plan->ops.items[position], changes);
    }
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        held += changes[position];
        plan_of(plan, plan->ops.items[position])->pressure = (uint32_t)held;
        if (held > most) {
            most = held;
            plan->peak_position = position;
        }
    }
    plan->spare_registers = plan->has_math ? SPARE_WITH_MATH : SPARE_REGISTERS;
    if (plan->has_product)
        plan->spare_registers = plan->has_math || plan->tensor_memory ? SPARE_WITH_PRODUCTS_AND_MATH
                                                                      : SPARE_WITH_PRODUCTS;
    plan->tile_registers = most < INT32_MAX / 2 ? (uint32_t)most : INT32_MAX / 2;
}
