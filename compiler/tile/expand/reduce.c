/* Lowers reductions by folding away one bit of the axis at a time.
 *
 * A register bit folds in place, and a lane bit by a butterfly shuffle. Warp bits first move to
 * registers and lanes through shared memory. Where the order is free, the cheapest bits go first;
 * otherwise they go in the axis's own order.
 *
 * A butterfly leaves the result in both lanes only if the combiner commutes. If not, the lower lane
 * has it, and one more shuffle at the end gives it to the others.
 *
 * Where a thread has several results and nothing repeats them, two lanes instead swap halves of
 * theirs. Each step then leaves half as many to shuffle, and the result is spread over the lanes.
 */
#include "compiler/machine/machine.h"
#include "compiler/tile/expand/combiner.h"
#include "compiler/tile/expand/float_pairs.h"
#include "compiler/tile/expand/ops.h"
#include "compiler/tile/plan/scans.h"

/* Four partial results are one shared load. More are spread over lanes. */
#define MOST_PARTIAL_BITS 2
/* Longer chains would save few instructions, and leave too few independent ones. */
#define CHAIN_BITS 4

typedef struct {
    const Combiner *combiner;
    Layout layout;
    Tuple *tuples;
    Layout spread;        /* see reduction_spread_layout */
    uint32_t stale_lanes; /* only the lanes with none of these bits have the right tuples */
} Fold;

/* Folds these bits away in one chain for each result. */
static void fold_in_chains(Fold *fold, uint32_t bits) {
    Layout rest = layout_without_registers(&fold->layout, bits);
    Tuple *folded = JOB_ARRAY(fold->combiner->lowering->job, Tuple, layout_registers(&rest));
    for (uint32_t reg = 0; reg < layout_registers(&rest); reg++) {
        uint32_t index = layout_index_of(&rest, reg);
        uint32_t link = 0;
        do {
            Tuple next = fold->tuples[layout_register_of(&fold->layout, index | link)];
            folded[reg] = combine(fold->combiner, folded[reg], next);
            link = (link - bits) & bits;
        } while (link);
    }
    fold->layout = rest;
    fold->tuples = folded;
}

/* Likewise for two chains at once, between which the first register bit chooses. */
static void fold_in_pairs(Fold *fold, const Op *step, uint32_t bits) {
    Lowering *lowering = fold->combiner->lowering;
    Layout rest = layout_without_registers(&fold->layout, bits);
    Tuple *folded = JOB_ARRAY(lowering->job, Tuple, layout_registers(&rest));
    for (uint32_t reg = 0; reg < layout_registers(&rest); reg += 2) {
        uint32_t index = layout_index_of(&rest, reg);
        const Tuple *first = &fold->tuples[layout_register_of(&fold->layout, index)];
        Value *total = new_values(lowering, 2);
        for (int half = 0; half < 2; half++) {
            total[half] = first[half][0];
            folded[reg + half] = &total[half];
        }
        for (uint32_t link = bits & -bits; link; link = (link - bits) & bits) {
            const Tuple *next = &fold->tuples[layout_register_of(&fold->layout, index | link)];
            const Value *operands[] = {total, (Value[]){next[0][0], next[1][0]}};
            float_pair_compute(lowering, step, operands, total);
        }
    }
    fold->layout = rest;
    fold->tuples = folded;
}

static uint32_t lowest_bits(uint32_t bits, int count) {
    uint32_t rest = bits;
    for (; count > 0; count--)
        rest &= rest - 1;
    return bits & ~rest;
}

/* The assembler merges two links of a chain into Blackwell's min or max of three floats. */
static int chain_bits(const Plan *plan, const Op *step) {
    bool takes_three =
        step && (step->code == OP_MIN || step->code == OP_MAX) && step->type == TYPE(F32);
    return plan->tensor_memory && takes_three ? CHAIN_BITS : 1;
}

/* Folds away at least one of these register bits. */
static void fold_registers(Fold *fold, uint32_t candidates) {
    const Combiner *combiner = fold->combiner;
    const Plan *plan = combiner->lowering->plan;
    bool is_one_step = combiner->width == 1 && combiner_commutes(combiner->op);
    const Op *step = is_one_step ? combiner->op->regions->last->operands[0] : NULL;
    uint32_t across_pairs = candidates & ~bit_mask(fold->layout.reg[0]);
    if (step && across_pairs && float_pairs_suit(plan, step, layout_registers(&fold->layout)))
        fold_in_pairs(fold, step, lowest_bits(across_pairs, CHAIN_BITS));
    else
        fold_in_chains(fold, lowest_bits(candidates, chain_bits(plan, step)));
}

static void fold_lane(Fold *fold, int bit) {
    const Combiner *combiner = fold->combiner;
    int lane = 0;
    while (fold->layout.thread[lane] != bit)
        lane++;
    for (uint32_t reg = 0; reg < layout_registers(&fold->layout); reg++) {
        Tuple later = tuple_shuffle(combiner, fold->tuples[reg], SHUFFLE_XOR, 1u << lane);
        fold->tuples[reg] = combine(combiner, fold->tuples[reg], later);
    }
    fold->layout.thread[lane] = NO_BIT;
    if (!combiner_commutes(combiner->op))
        fold->stale_lanes |= 1u << lane;
}

/* The lane bit stops choosing along the axis, and takes over a register bit. */
static void swap_halves(Fold *fold, int lane, Bit bit) {
    const Combiner *combiner = fold->combiner;
    Builder *builder = combiner->lowering->builder;
    Value side = build_immediate(builder, OP_AND, 0, combiner->lowering->thread_id, 1 << lane);
    Value is_upper = build_immediate(builder, OP_NE, 0, side, 0);
    Layout rest = layout_without_registers(&fold->layout, bit_mask(bit));
    Tuple *folded = JOB_ARRAY(builder->job, Tuple, layout_registers(&rest));
    for (uint32_t reg = 0; reg < layout_registers(&rest); reg++) {
        uint32_t index = layout_index_of(&rest, reg);
        Tuple lower = fold->tuples[layout_register_of(&fold->layout, index)];
        Tuple upper = fold->tuples[layout_register_of(&fold->layout, index | bit_mask(bit))];
        Tuple kept = tuple_select(combiner, is_upper, upper, lower);
        Tuple sent = tuple_select(combiner, is_upper, lower, upper);
        folded[reg] =
            combine(combiner, kept, tuple_shuffle(combiner, sent, SHUFFLE_XOR, 1u << lane));
    }
    rest.thread[lane] = bit;
    fold->layout = rest;
    fold->tuples = folded;
}

static bool spread_result(Fold *fold) {
    bool has_spread = false;
    for (int lane = 0; lane < LANE_BITS; lane++) {
        Bit bit = fold->spread.thread[lane];
        if (!(bit_mask(bit) & layout_register_mask(&fold->layout)))
            continue;
        swap_halves(fold, lane, bit);
        has_spread = true;
    }
    return has_spread;
}

/* Gives null unless one instruction can apply the combiner's only op across a warp. */
static Value combine_warp(Builder *builder, const Op *step, Value value) {
    if (value->type == TYPE(BOOL) && (step->code == OP_AND || step->code == OP_OR)) {
        Value votes = build_unary(builder, OP_BALLOT, value);
        return step->code == OP_AND ? build_immediate(builder, OP_EQ, 0, votes, -1)
                                    : build_immediate(builder, OP_NE, 0, votes, 0);
    }
    for (Combine each = 0; each < COMBINE_EXCHANGE; each++) {
        if (combine_opcode(each) == step->code)
            return build_redux(builder, each, step->flags & FLAG_UNSIGNED, value);
    }
    return NULL;
}

static bool fold_all_lanes(Fold *fold, uint32_t lanes) {
    const Combiner *combiner = fold->combiner;
    if (__builtin_popcount(lanes) < LANE_BITS || combiner->width > 1 ||
        !combiner_commutes(combiner->op))
        return false;
    const Op *step = combiner->op->regions->last->operands[0];
    Value *totals = new_values(combiner->lowering, layout_registers(&fold->layout));
    for (uint32_t reg = 0; reg < layout_registers(&fold->layout); reg++) {
        totals[reg] = combine_warp(combiner->lowering->builder, step, fold->tuples[reg][0]);
        if (!totals[reg])
            return false;
        fold->tuples[reg] = &totals[reg];
    }
    for (int lane = 0; lane < LANE_BITS; lane++)
        fold->layout.thread[lane] = NO_BIT;
    return true;
}

static void refresh_lanes(Fold *fold) {
    const Combiner *combiner = fold->combiner;
    Lowering *lowering = combiner->lowering;
    Value source = build_immediate(lowering->builder, OP_AND, 0, lowering->thread_id,
                                   bits_mask(LANE_BITS) & ~fold->stale_lanes);
    for (uint32_t reg = 0; reg < layout_registers(&fold->layout); reg++) {
        Value *tuple = job_copy(lowering->job, fold->tuples[reg], combiner->width, sizeof(Value));
        for (uint32_t index = 0; index < combiner->width; index++)
            tuple[index] = build_shuffle(lowering->builder, SHUFFLE_INDEX, tuple[index], source);
        fold->tuples[reg] = tuple;
    }
}

/* Of a set of replicas, only the first writes to shared memory. */
static void gather_warps(Fold *fold) {
    Slice gathered = slice_of(&fold->layout);
    Layout *layout = &gathered.layout;
    int lane = 0;
    for (int warp = LANE_BITS; warp < THREAD_BITS; warp++) {
        Bit bit = layout->thread[warp];
        if (!(bit_mask(bit) & field_mask(fold->combiner->axis)))
            continue;
        layout->thread[warp] = NO_BIT;
        while (lane < LANE_BITS && layout->thread[lane] != NO_BIT)
            lane++;
        bool is_crowded = layout->reg_bits >= fold->layout.reg_bits + MOST_PARTIAL_BITS;
        if (is_crowded && lane < LANE_BITS)
            layout->thread[lane] = bit;
        else
            layout_add_register(layout, bit);
    }
    fold->tuples = tuples_exchange(fold->combiner, &fold->layout, fold->tuples, &gathered);
    fold->layout = *layout;
    fold->stale_lanes = 0;
}

static void fold_axis(Fold *fold) {
    for (;;) {
        uint32_t axis = field_mask(fold->combiner->axis);
        uint32_t left =
            axis & (layout_register_mask(&fold->layout) | layout_thread_mask(&fold->layout));
        if (!left)
            return;
        uint32_t allowed = combiner_takes_any_order(fold->combiner->op) ? left : left & -left;
        uint32_t registers = allowed & layout_register_mask(&fold->layout);
        uint32_t lanes = allowed & layout_lane_mask(&fold->layout);
        if (registers)
            fold_registers(fold, registers);
        else if (!lanes)
            gather_warps(fold);
        else if (!spread_result(fold) && !fold_all_lanes(fold, lanes))
            fold_lane(fold, log2_exact(lanes));
    }
}

/* Chunks along the axis are folded one by one, into a total that the loop carries. */
static Tuple *reduce_slice(const Combiner *combiner, const Layout *whole, const Slice *slice,
                           uint32_t looped) {
    Lowering *lowering = combiner->lowering;
    uint32_t width = combiner->width;
    Layout rest = layout_without_registers(&slice->layout, field_mask(combiner->axis));
    uint32_t count = looped ? layout_registers(&rest) : 0;
    Value *totals = tuples_unset(combiner, count);

    Chunks chunks;
    chunks_walk(lowering, &chunks, slice, (ChunkWalk){looped, false, totals, count * width});
    Fold fold = {combiner, chunks.slice.layout, tuples_get(combiner, &chunks.slice)};
    fold.spread = reduction_spread_layout(lowering->plan, combiner->op, whole);
    fold_axis(&fold);
    for (uint32_t reg = 0; reg < count; reg++) {
        Value is_first =
            build_immediate(lowering->builder, OP_EQ, 0, chunks.loop->regions->arguments[0], 0);
        Tuple total = combine(combiner, chunks.carried + reg * width, fold.tuples[reg]);
        total = tuple_select(combiner, is_first, fold.tuples[reg], total);
        for (uint32_t index = 0; index < width; index++)
            totals[reg * width + index] = total[index];
    }
    const Value *finals = chunks_end(lowering, &chunks, totals);
    for (uint32_t reg = 0; reg < count; reg++)
        fold.tuples[reg] = finals + reg * width;
    if (fold.stale_lanes)
        refresh_lanes(&fold);
    return fold.tuples;
}

void lower_reduce(Lowering *lowering, const Op *op) {
    Combiner combiner = combiner_create(lowering, op);
    const Op *source = op->operands[0];
    Slice whole = {combiner_input_layout(lowering->plan, op)};
    uint32_t looped = plan_chunk_bits(lowering->plan, &whole.layout);
    uint32_t axis = field_mask(combiner.axis);

    BitMap to_result = bitmap_of_reduction(source->type, op->immediate);
    Layout result_layout = reduction_result_layout(lowering->plan, op, &whole.layout);
    Copy **copies = tuples_define(&combiner, &result_layout, (looped & ~axis) != 0);
    Chunks chunks;
    chunks_walk(lowering, &chunks, &whole, (ChunkWalk){looped & ~axis});
    Tuple *totals = reduce_slice(&combiner, &whole.layout, &chunks.slice, looped & axis);
    Slice result_slice =
        looped ? slice_map(lowering, &chunks.slice, &to_result) : slice_of(&result_layout);
    tuples_put(&combiner, copies, &result_slice, totals);
    chunks_end(lowering, &chunks, NULL);
}
