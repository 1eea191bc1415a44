/* Finds the sums that can stay in tensor memory until they are used, a piece at a time.
 *
 * A sink is a store, or something that sets a sum: a product's accumulator operand, or a value that
 * control flow hands to an accumulator. A sum is streamed if elementwise ops take it to one sink
 * and nowhere else, and nothing overwrites it on the way. In attention:
 *
 *     o = mul o, scale       // streamed: read, scaled and written back, 32 columns at a time
 *     o = mma p, v, o
 *
 * On its way to stores, a sum may also be permuted and cut into parts, each with a store of its
 * own. Triton's kernels do that to shorten their epilogues. */
#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/plan/loops.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/tensor_memory.h"

/* Of narrow elements, a piece that is stored has twice as many, which fill a row of 128 bytes. */
#define NARROW_PIECE_BITS (PIECE_BITS + 1)

/* What all the uses of a tile lead to. */
typedef struct {
    const Op *sink;            /* the last; null if there is none */
    const Accumulator *target; /* that the sink sets, or null */
    bool has_other_uses;
    bool is_in_parts;        /* each sink takes only some part */
    uint32_t handed_over_at; /* the last use that leaves it where it is, in its accumulator */
} Fate;

typedef struct {
    const Plan *plan;
    const Layout **layouts; /* by id: that which a tile would have if it were streamed, or null */
    Fate *fates;            /* by id */
} Search;

static bool moves_elements(const Op *op) {
    return op->code == OP_PERMUTE || op->code == OP_EXTRACT;
}

/* Whether the part is made of whole pieces, and every thread has as many. */
static bool takes_whole_pieces(const Op *extract, const Layout *source) {
    for (uint32_t index = 1; index < extract->operand_count; index++) {
        if (!value_is_constant(extract->operands[index]))
            return false;
    }
    BitMap map = bitmap_of_operand(extract, 0);
    uint32_t kept = bitmap_apply(&map, (1u << tile_bits(extract->type)) - 1);
    uint32_t all = (1u << tile_bits(extract->operands[0]->type)) - 1;
    return (kept | stream_piece_bits(source, PIECE_BITS)) == all;
}

/* The layout of the op's result, given that of a streamed operand. Null if it cannot be streamed.
 */
static const Layout *layout_after(const Plan *plan, const Op *op, const Layout *source) {
    if (!source || !plan_holds_data(plan, op))
        return NULL;
    if (op_has(op, TRAIT_ELEMENTWISE) || op->code == OP_RESHAPE)
        return source;
    if (!moves_elements(op) || (op->code == OP_EXTRACT && !takes_whole_pieces(op, source)))
        return NULL;
    BitMap map = bitmap_of_operand(op, 0);
    map = bitmap_invert(&map);
    Layout layout = layout_map(source, &map);
    return job_copy(plan->job, &layout, 1, sizeof(layout));
}

static const Layout *layout_of_sum(const Plan *plan, const Op *value) {
    const ValuePlan *own = plan_of(plan, value);
    if (own->accumulator)
        return own->accumulator->layout;
    return op_is_tensor_product(plan, value) ? &own->mma->layout : NULL;
}

static void find_layout(const Search *search, const Op *op) {
    const Layout **own = &search->layouts[op->id];
    for (uint32_t index = 0; index < op->operand_count && !*own; index++) {
        const Op *operand = op->operands[index];
        if (!operand)
            continue;
        const Layout *sum = layout_of_sum(search->plan, operand);
        *own = layout_after(search->plan, op, sum ? sum : search->layouts[operand->id]);
    }
}

static bool stores_pieces(const Plan *plan, const Op *op, uint32_t index) {
    bool is_store = op->code == OP_STORE_VIEW || op->code == OP_STORE_POINTERS;
    uint32_t slot = op->code == OP_STORE_VIEW ? 2 : 1;
    return is_store && index == slot && !plan_of(plan, op)->memory->is_paired &&
           type_bits(access_type(op)) >= 8;
}

/* The accumulator to which the op gives this operand, or null. */
static const Accumulator *target_of(const Plan *plan, const Op *op, uint32_t index) {
    if (op->code == OP_MMA)
        return index == 2 ? plan_of(plan, op)->accumulator : NULL;
    Flow flow = op_flow(op);
    uint32_t first = op->operand_count - flow.count;
    return index >= first ? plan_of(plan, flow.targets[index - first])->accumulator : NULL;
}

/* A sum that is set from itself is overwritten piece by piece, so its elements must not move. */
static Fate fate_through(const Search *search, const Op *op) {
    Fate fate = search->fates[op->id];
    fate.has_other_uses |= moves_elements(op) && fate.sink && !op_writes(fate.sink);
    fate.is_in_parts |= op->code == OP_EXTRACT;
    return fate;
}

static Fate fate_of_use(const Search *search, const Op *op, uint32_t index) {
    const Plan *plan = search->plan;
    if (search->layouts[op->id])
        return fate_through(search, op);
    const Accumulator *target = target_of(plan, op, index);
    bool is_sink =
        target || stores_pieces(plan, op, index) || (index == 2 && op_is_tensor_product(plan, op));
    return (Fate){is_sink ? op : NULL, target, !is_sink};
}

static void note_use(const Search *search, const Op *op, uint32_t index) {
    const Plan *plan = search->plan;
    const Op *value = op->operands[index];
    Fate *fate = &search->fates[value->id];
    Fate use = fate_of_use(search, op, index);
    if (use.sink == op && use.target && use.target == plan_of(plan, value)->accumulator) {
        fate->handed_over_at = larger(fate->handed_over_at, plan_of(plan, op)->position);
        return;
    }
    if (use.has_other_uses || !use.sink || loop_between(value, use.sink)) {
        fate->has_other_uses = true;
        return;
    }
    bool differs = fate->sink && (fate->sink != use.sink || fate->target != use.target);
    fate->is_in_parts = use.is_in_parts && (!fate->sink || fate->is_in_parts);
    fate->has_other_uses |= differs && !fate->is_in_parts;
    if (!fate->sink || plan_of(plan, use.sink)->position > plan_of(plan, fate->sink)->position)
        fate->sink = use.sink;
    fate->target = use.target;
}

static bool sets(const Plan *plan, const Op *op, const Accumulator *accumulator) {
    for (uint32_t index = 0; index < op->operand_count; index++) {
        if (target_of(plan, op, index) == accumulator)
            return true;
    }
    return false;
}

/* `from` is the first position at which the value exists. An exit reaches nothing that follows. */
static bool is_overwritten(const Plan *plan, const Op *value, const Fate *fate, uint32_t from) {
    const Accumulator *accumulator = plan_of(plan, value)->accumulator;
    if (!accumulator || from > plan_of(plan, accumulator->loop)->end)
        return false;
    if (fate->sink && fate->target != accumulator && sets(plan, fate->sink, accumulator))
        return true;
    uint32_t until =
        larger(fate->handed_over_at, fate->sink ? plan_of(plan, fate->sink)->position : 0);
    for (uint32_t position = from; position < until; position++) {
        const Op *op = plan->ops.items[position];
        if ((op->code == OP_MMA || op->code == OP_YIELD) && sets(plan, op, accumulator))
            return true;
    }
    return false;
}

static void stream_sums(const Plan *plan, const Fate *fates, const Value *values, uint32_t count,
                        uint32_t from) {
    for (uint32_t index = 0; index < count; index++) {
        const Op *value = values[index];
        ValuePlan *own = plan_of(plan, value);
        const Fate *fate = &fates[value->id];
        if (!layout_of_sum(plan, value))
            continue;
        own->layout = layout_of_sum(plan, value);
        own->is_streamed = !fate->has_other_uses && !is_overwritten(plan, value, fate, from);
        if (own->is_streamed && fate->sink)
            own->streamed_until = plan_of(plan, fate->sink)->position;
    }
}

/* Where that would be too deep, the op is computed whole, and its operands are read there. */
static void stream_step(const Plan *plan, const Op *op) {
    ValuePlan *own = plan_of(plan, op);
    for (uint32_t index = 0; index < op->operand_count && !own->is_streamed; index++) {
        const ValuePlan *operand = plan_of(plan, op->operands[index]);
        if (!operand->is_streamed)
            continue;
        const Layout *layout = layout_after(plan, op, operand->layout);
        own->layout = layout ? layout : own->layout;
        own->lazy_depth = layout ? plan_depth_if_lazy(plan, op) : 0;
        own->is_streamed = own->lazy_depth > 0;
    }
}

void plan_streams(Plan *plan) {
    if (!plan->tensor_memory)
        return;
    Fate *fates = SCRATCH_ARRAY(plan->job, Fate, plan->function->value_count);
    Search search = {plan, SCRATCH_ARRAY(plan->job, const Layout *, plan->function->value_count),
                     fates};
    for (uint32_t position = 0; position < plan->ops.count; position++)
        find_layout(&search, plan->ops.items[position]);
    for (uint32_t position = plan->ops.count; position-- > 0;) {
        const Op *op = plan->ops.items[position];
        for (uint32_t index = 0; index < op->operand_count; index++) {
            if (op->operands[index] && plan_holds_data(plan, op->operands[index]))
                note_use(&search, op, index);
        }
    }
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        Op *op = plan->ops.items[position];
        if (op->code == OP_MMA)
            stream_sums(plan, fates, &op, 1, position + 1);
        else if (op_is_control(op))
            stream_sums(plan, fates, op->results, op->result_count, plan_of(plan, op)->end + 1);
        else if (search.layouts[op->id])
            stream_step(plan, op);
        if (op_is_loop(op))
            stream_sums(plan, fates, loop_carried(op), loop_carried_count(op), position + 1);
    }
}

uint32_t stream_piece_bits(const Layout *layout, int piece_bits) {
    uint32_t first_piece = (1u << smaller(piece_bits, layout->reg_bits)) - 1;
    return layout_register_mask(layout) & ~layout_index_of(layout, first_piece);
}

uint32_t stream_store_pieces(const Plan *plan, const Op *store) {
    const Op *tile = access_stored(store);
    int piece_bits = type_bits(tile->type) < 32 ? NARROW_PIECE_BITS : PIECE_BITS;
    return stream_piece_bits(plan_of(plan, tile)->layout, piece_bits);
}

Layout stream_store_layout(const Plan *plan, const Op *store) {
    const MemoryPlan *memory = plan_of(plan, store)->memory;
    int bits = tile_bits(access_type(store));
    uint32_t pieces = stream_store_pieces(plan, store);
    Bit order[INDEX_BITS];
    int count = 0;
    for (int position = 0; position < bits; position++) {
        if (!(pieces & bit_mask(memory->order[position])))
            order[count++] = memory->order[position];
    }
    int vector_bits = smaller(memory->vector_bits, count - plan->thread_bits);
    Layout layout = layout_blocked(order, count, vector_bits, plan->thread_bits);
    layout_complete(&layout, pieces);
    return layout;
}
