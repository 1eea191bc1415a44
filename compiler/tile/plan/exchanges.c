/* Settles the layout that each access, reduction and scan works in, and finds which ops need
 * shared memory to pass elements between threads. */
#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/plan/lookups.h"
#include "compiler/tile/plan/loops.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/products.h"
#include "compiler/tile/plan/scans.h"
#include "compiler/tile/plan/tensor_memory.h"

/* An exchange can be cut into rounds, but not below one element a thread. */
static void need_bits(const Plan *plan, const Op *op, Type type, int bits) {
    ValuePlan *user = plan_of(plan, op);
    uint32_t one_round = type_bytes(type) << plan->thread_bits;
    uint32_t size_bytes = smaller(type_bytes(type) << bits, MOST_EXCHANGE_BYTES);
    uint32_t least_bytes = smaller(size_bytes, larger(LEAST_EXCHANGE_BYTES, one_round));
    user->exchange_bytes = larger(user->exchange_bytes, size_bytes);
    user->least_exchange_bytes = larger(user->least_exchange_bytes, least_bytes);
}

void plan_need_exchange(const Plan *plan, const Op *op, const Op *tile) {
    need_bits(plan, op, tile->type, tile_bits(tile->type));
}

static bool is_anywhere(const Plan *plan, const Op *tile) {
    const ValuePlan *value = plan_of(plan, tile);
    return tile->type->kind != KIND_TILE || !value->bits || value->is_free ||
           plan_is_staged(plan, tile);
}

bool plan_is_at_hand(const Plan *plan, const Op *tile, const Layout *wanted) {
    if (is_anywhere(plan, tile))
        return true;
    const Layout *own = plan_of(plan, tile)->layout;
    /* A register that is chosen by the thread's id would take a tree of selects. */
    bool is_indexed =
        !plan_chunk_bits(plan, own) && (layout_register_mask(own) & layout_thread_mask(wanted));
    return !plan_is_lazy(plan, tile) && layout_is_local(own, wanted) && !is_indexed;
}

static void request_operands(const Plan *plan, const Op *user, const Op *op, const Layout *layout);

/* The user will ask for the tile in this layout. */
static void request(const Plan *plan, const Op *user, const Op *tile, const Layout *wanted) {
    if (!tile || is_anywhere(plan, tile))
        return;
    if (plan_is_lazy(plan, tile))
        request_operands(plan, user, tile, wanted);
    else if (!layout_is_local(plan_of(plan, tile)->layout, wanted))
        plan_need_exchange(plan, user, tile);
}

static void request_operands(const Plan *plan, const Op *user, const Op *op, const Layout *layout) {
    for (uint32_t index = 0; index < op->operand_count; index++) {
        if (is_anywhere(plan, op->operands[index]))
            continue;
        BitMap map = bitmap_of_operand(op, index);
        Layout mapped = layout_map(layout, &map);
        request(plan, user, op->operands[index], &mapped);
    }
}

static void settle_access(const Plan *plan, const Op *op) {
    ValuePlan *value = plan_of(plan, op);
    MemoryPlan *memory = value->memory;
    memory->chosen = memory->staged ? &memory->layout : memory_choose_layout(plan, op);
    const Op *stored = access_stored(op);
    bool is_streamed = stored && plan_of(plan, stored)->is_streamed;
    bool exchanges_pieces =
        is_streamed && !layout_equal(memory->chosen, plan_of(plan, stored)->layout);
    if (exchanges_pieces) {
        Layout by_piece = stream_store_layout(plan, op);
        memory->chosen = job_copy(plan->job, &by_piece, 1, sizeof(by_piece));
    }
    memory_report_ragged(plan, op);
    for (uint32_t index = 0; index < op->operand_count; index++) {
        if (!op->operands[index] || is_anywhere(plan, op->operands[index]))
            continue;
        BitMap map = access_operand_map(op, index);
        Layout mapped = layout_map(memory->chosen, &map);
        bool is_exchanged_last = is_streamed && op->operands[index] == stored;
        request(plan, op, op->operands[index],
                is_exchanged_last ? plan_of(plan, stored)->layout : &mapped);
    }
    memory->least_exchange_bytes_with_buffer = value->least_exchange_bytes;
    if (exchanges_pieces) {
        int piece_bits = __builtin_popcount(stream_store_pieces(plan, op));
        need_bits(plan, op, stored->type, tile_bits(stored->type) - piece_bits);
    }
    if (memory->staged || !access_result_is_used(plan, op))
        return;
    if (value->bits)
        value->layout = memory->chosen;
    /* One replica makes the access, and tells the others its result. */
    if (op_writes(op) && layout_replica_mask(memory->chosen, plan->thread_bits))
        plan_need_exchange(plan, op, op);
}

/* The index bits of what the threads of a reduction or scan pass on; negative for nothing. */
static int count_partial_bits(const Op *op, const Layout *layout) {
    Type type = op->operands[0]->type;
    Field axis = tile_field(type, op->immediate);
    uint32_t threads = field_mask(axis) & layout_thread_mask(layout);
    uint32_t warps = threads & ~layout_lane_mask(layout);
    if (!(op->code == OP_SCAN ? threads : warps))
        return -1;
    if (op->code == OP_SCAN || !combiner_takes_any_order(op))
        return tile_bits(type);
    return tile_bits(type) - axis.count + __builtin_popcount(warps);
}

static void settle_combiner(const Plan *plan, const Op *op) {
    Layout input = combiner_input_layout(plan, op);
    Layout output = op->code == OP_REDUCE ? reduction_result_layout(plan, op, &input) : input;
    const Layout *settled = job_copy(plan->job, &output, 1, sizeof(output));
    int partial_bits = count_partial_bits(op, &input);
    for (uint32_t index = 0; index < op->result_count; index++) {
        request(plan, op, op->operands[index], &input);
        plan_of(plan, op->results[index])->layout = settled;
        if (partial_bits >= 0)
            need_bits(plan, op, op->operands[index]->type, partial_bits);
    }
}

/* A pack's elements are consecutive, so the lowest index bits must be the first registers. */
static Layout layout_for_packs(const Plan *plan, const Op *op) {
    const Layout *own = plan_of(plan, op->results[0])->layout;
    int bits = tile_bits(op->results[0]->type);
    int pack_bits = smaller(log2_exact(op_pack(op)), bits);
    uint32_t pack_mask = (1u << pack_bits) - 1;
    if (pack_mask & layout_thread_mask(own))
        return layout_blocked(bitmap_identity(bits).to, bits, pack_bits, plan->thread_bits);
    Layout layout = layout_without_registers(own, UINT32_MAX);
    layout_complete(&layout, pack_mask);
    for (int position = 0; position < own->reg_bits; position++)
        layout_complete(&layout, bit_mask(own->reg[position]));
    return layout;
}

static void settle_map(const Plan *plan, const Op *op) {
    Layout packed = layout_for_packs(plan, op);
    const Layout *layout = job_copy(plan->job, &packed, 1, sizeof(packed));
    for (uint32_t index = 0; index < op->result_count; index++)
        plan_of(plan, op->results[index])->layout = layout;
    for (uint32_t index = 0; index < op->operand_count; index++)
        request(plan, op, op->operands[index], layout);
    bool runs_once = (op->flags & FLAG_VOLATILE) && layout_replica_mask(layout, plan->thread_bits);
    for (uint32_t index = 0; runs_once && index < op->result_count; index++)
        plan_need_exchange(plan, op, op->results[index]);
}

static void settle_lookup(const Plan *plan, const Op *op) {
    const Op *source = op->operands[0];
    const Layout *held = plan_of(plan, source)->layout;
    bool is_gather = op->code == OP_GATHER;
    Layout lines;
    request(plan, op, op->operands[1], is_gather ? plan_of(plan, op)->layout : held);
    if (is_gather && gather_stays_in_warp(plan, op, &lines))
        return;
    request(plan, op, source, held);
    plan_need_exchange(plan, op, is_gather ? source : op);
}

/* An operand that is not at hand gets a buffer, which is written in the operand's own layout. */
static void settle_product(const Plan *plan, const Op *op) {
    const MmaPlan *mma = plan_of(plan, op)->mma;
    plan_of(plan, op)->layout = &mma->layout;
    request(plan, op, op->operands[2], &mma->layout);
    for (int side = 0; side < mma->operand_count; side++) {
        const MmaOperand *operand = &mma->operands[side];
        const Op *user = operand->prepared_before ? operand->prepared_before : op;
        Layout whole = mma_operand_layout(mma, side, &mma->layout, mma->k_bits);
        bool is_unbuffered =
            operand->stays_in_registers || operand->tensor_tile || !plan->limits.has_buffers;
        request(plan, user, operand->root,
                is_unbuffered ? &whole : plan_of(plan, operand->root)->layout);
    }
}

static void settle_flow(const Plan *plan, const Op *op) {
    Flow flow = op_flow(op);
    for (uint32_t index = 0; index < flow.count; index++) {
        const ValuePlan *target = plan_of(plan, flow.targets[index]);
        request(plan, op, flow.sources[index], target->layout);
    }
}

/* An accumulator's values are all in the layout of its products. */
static void settle_accumulators(const Plan *plan, const Value *values, uint32_t count) {
    for (uint32_t index = 0; index < count; index++) {
        ValuePlan *value = plan_of(plan, values[index]);
        if (value->accumulator)
            value->layout = value->accumulator->layout;
    }
}

static void settle_control(const Plan *plan, const Op *op) {
    settle_accumulators(plan, op->results, op->result_count);
    settle_accumulators(plan, op->regions->arguments, op->regions->argument_count);
    settle_flow(plan, op);
}

static void settle_op(const Plan *plan, const Op *op) {
    const ValuePlan *value = plan_of(plan, op);
    Layout single = layout_empty();
    if (op_accesses_memory(op)) {
        settle_access(plan, op);
    } else if (op->code == OP_REDUCE || op->code == OP_SCAN) {
        settle_combiner(plan, op);
    } else if (op_maps(op)) {
        settle_map(plan, op);
    } else if (op_looks_up(op)) {
        settle_lookup(plan, op);
    } else if (op->code == OP_MMA) {
        settle_product(plan, op);
    } else if (op_is_control(op)) {
        settle_control(plan, op);
    } else if (op_has(op, TRAIT_TERMINATOR)) {
        settle_flow(plan, op);
    } else if (op->code == OP_ASSERT) {
        request(plan, op, op->operands[0], plan_of(plan, op->operands[0])->layout);
    } else if (op->code == OP_PRINT) {
        for (uint32_t index = 0; index < op->operand_count; index++)
            request(plan, op, op->operands[index], &single);
    } else if (value->layout && op_is_pure(op) && !value->lazy_depth) {
        request_operands(plan, op, op, value->layout);
    }
}

void plan_exchanges(Plan *plan) {
    for (uint32_t position = 0; position < plan->ops.count; position++)
        settle_op(plan, plan->ops.items[position]);
}
