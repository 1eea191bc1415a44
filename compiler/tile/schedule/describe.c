/* Says in dumps what the plan has decided about each op. */
#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/plan/loops.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/products.h"
#include "compiler/tile/plan/roles.h"
#include "compiler/tile/plan/tensor_memory.h"
#include "compiler/tile/schedule/schedule.h"

static void separate(const Plan *plan, Text *text) {
    text_add(plan->job, text, text->size ? "; " : "");
}

/* "lanes 3 4 5 - -": the index bit that each bit of the lane's number takes, lowest first. */
static void add_bits(const Plan *plan, Text *text, const char *name, const Bit *bits, int count) {
    text_add(plan->job, text, count ? name : "");
    for (int position = 0; position < count; position++) {
        if (bits[position] == NO_BIT)
            text_add(plan->job, text, " -");
        else
            text_format(plan->job, text, " %d", bits[position]);
    }
}

static void add_layout(const Plan *plan, Text *text, const Layout *layout) {
    separate(plan, text);
    add_bits(plan, text, "lanes", layout->thread, LANE_BITS);
    add_bits(plan, text, ", warps", layout->thread + LANE_BITS, plan->thread_bits - LANE_BITS);
    add_bits(plan, text, ", registers", layout->reg, layout->reg_bits);
}

void describe_layout(const void *state, const Op *op, Text *text) {
    static const char *const instructions[] = {"multiply-adds", "mma.sync", "wgmma", "tcgen05"};
    const Plan *plan = state;
    const ValuePlan *value = plan_of(plan, op);
    const Op *result = op->result_count ? op->results[0] : op;
    if (op->code == OP_MMA || op->code == OP_PRODUCT)
        text_add(plan->job, text, instructions[value->mma->kind]);
    if (op_accesses_memory(op)) {
        const MemoryPlan *memory = value->memory;
        int bits = memory->staged ? memory_copy_bits_in(memory, memory->chosen)
                                  : memory_vector_bits(memory, memory->chosen);
        text_format(plan->job, text, "%s%d at a time", memory->staged ? "staged, " : "", 1 << bits);
        add_layout(plan, text, memory->chosen);
    } else if (value->lazy_depth) {
        text_add(plan->job, text, value->is_free ? "free" : "lazy");
    } else if (result->type->kind == KIND_TILE && !op_is_control(op)) {
        add_layout(plan, text, plan_of(plan, result)->layout);
    }
}

static const Ring *ring_around(const Plan *plan, const Op *op) {
    const Op *loop = region_innermost_loop(op->parent);
    const LoopPlan *around = loop ? plan_of(plan, loop)->loop : NULL;
    return around ? (around->ring ? around->ring : around->inner_ring) : NULL;
}

void describe_schedule(const void *state, const Op *op, Text *text) {
    const Plan *plan = state;
    const ValuePlan *value = plan_of(plan, op);
    const Ring *own = op_is_loop(op) ? value->loop->ring : NULL;
    const Ring *ring = ring_around(plan, op);
    if (own) {
        text_format(plan->job, text, "%u loads run ahead", own->loads.count);
        if (plan->roles || own->outer)
            text_add(plan->job, text,
                     plan->roles ? ", in a role of their own"
                                 : ", into the outer loop's next iteration too");
        if (own->overlapped)
            text_add(plan->job, text, "; products may stay in flight");
    } else if (ring && !op_has(op, TRAIT_TERMINATOR)) {
        bool is_early = plan_is_early(plan, op, ring->outer ? SCOPE_OF_OUTER_LOOP : SCOPE_OF_LOOP);
        text_add(plan->job, text, is_early ? "early" : "");
        for (uint32_t index = 0; index < ring->loads.count; index++)
            text_add(plan->job, text, ring->loads.items[index] == op ? "runs ahead" : "");
    }
    if (op->code == OP_MMA && value->accumulator) {
        separate(plan, text);
        text_add(plan->job, text, "adds in place");
    }
}

static void add_buffer(const Plan *plan, Text *text, const Buffer *buffer) {
    separate(plan, text);
    text_format(plan->job, text, "%u bytes at %u", buffer->layout->size_bytes, buffer->start);
    if (buffer->ring)
        text_format(plan->job, text, ", %d slots %u apart", buffer->ring->stages,
                    buffer->ring->slot_stride);
}

static void add_exchange(const Plan *plan, Text *text, const ValuePlan *value) {
    if (!value->exchange_bytes)
        return;
    separate(plan, text);
    text_format(plan->job, text, "exchanges up to %u bytes", value->exchange_bytes);
}

void describe_allocation(const void *state, const Op *op, Text *text) {
    const Plan *plan = state;
    const ValuePlan *value = plan_of(plan, op);
    const Ring *ring = op_is_loop(op) ? value->loop->ring : NULL;
    if (ring && ring->stages)
        text_format(plan->job, text, "%d stages", ring->stages);
    if (ring && ring->stages && !plan->roles)
        text_format(plan->job, text, ", %d ahead", ring->distance);
    if (plan_is_staged(plan, op))
        add_buffer(plan, text, value->memory->buffer);
    for (int side = 0; op->code == OP_MMA && side < value->mma->operand_count; side++) {
        const Buffer *buffer = value->mma->operands[side].buffer;
        if (buffer && buffer->is_placed)
            add_buffer(plan, text, buffer);
    }
    add_exchange(plan, text, value);
}

void describe_scheduled(const void *state, const Op *op, Text *text) {
    const Plan *plan = state;
    if (op->code == OP_BUFFER)
        add_buffer(plan, text, buffer_of(op));
    if (plan_is_staged(plan, op))
        text_add(plan->job, text, "staged");
    if (op->code == OP_TENSOR_VARIABLE) {
        const TensorTile *tile = op->detail;
        text_format(plan->job, text, "%u columns at %u", tile->columns, tile->start);
    }
    if (plan_of(plan, op)->is_streamed)
        text_add(plan->job, text, "streamed");
    const TensorMap *map = op->code == OP_TENSOR_MAP ? op->detail : NULL;
    for (unsigned index = 0; map && index < map->rank; index++)
        text_format(plan->job, text, index ? " by %d" : "boxes of %d", 1 << map->box_bits[index]);
    if (map && map->shared_ranks)
        text_format(plan->job, text, ", multicast to %d",
                    1 << __builtin_popcount(map->shared_ranks));
}
