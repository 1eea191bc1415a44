/* Expands the ops that fill and read buffers in shared memory. */
#include "compiler/tile/expand/accesses.h"
#include "compiler/tile/expand/hazards.h"
#include "compiler/tile/expand/ops.h"
#include "compiler/tile/expand/pieces.h"
#include "compiler/tile/expand/shared.h"
#include "compiler/tile/expand/tiles.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/tensor_memory.h"
#include "compiler/tile/schedule/schedule.h"

#define ASYNC_VERSION 70
#define KEPT_VECTOR_BITS 4

/* By log2 of the bytes, from 4. Copies of 16 bytes skip the L1 cache, which they would only crowd.
 */
static const char *const async_copies[2][3] = {{"cp.async.ca.shared.global [$r0], [$r1], 4",
                                                "cp.async.ca.shared.global [$r0], [$r1], 8",
                                                "cp.async.cg.shared.global [$r0], [$r1], 16"},
                                               {"cp.async.ca.shared.global [$r0], [$r1], 4, $r2",
                                                "cp.async.ca.shared.global [$r0], [$r1], 8, $r2",
                                                "cp.async.cg.shared.global [$r0], [$r1], 16, $r2"}};

void lower_next_slot(Lowering *lowering, const Op *op) {
    Builder *builder = lowering->builder;
    const Ring *ring = buffer_of(op->operands[0])->ring;
    uint32_t unit = slot_unit(ring);
    uint32_t end = unit * ring->stages;
    Value next = build_immediate(builder, OP_ADD, 0, tile_scalar(lowering, op->operands[1]), unit);
    if ((end & (end - 1)) && lowering->plan->tensor_memory) {
        /* tcgen05 takes uniform registers, which have no minimum. */
        Value is_end = build_immediate(builder, OP_EQ, 0, next, end);
        next = build_select(builder, is_end, build_i32(builder, 0), next);
    } else if (end & (end - 1)) {
        /* Before the ring's end, the difference wraps to a huge number. */
        Value wrapped = build_immediate(builder, OP_SUB, 0, next, end);
        next = build_flagged(builder, OP_MIN, FLAG_UNSIGNED, next, wrapped);
    } else {
        next = build_immediate(builder, OP_AND, 0, next, end - 1);
    }
    tile_define_scalar(lowering, op, next);
}

static SharedTile slot_of(Lowering *lowering, const Op *buffer, const Op *slot) {
    return shared_in_buffer(lowering, buffer_of(buffer), slot ? tile_scalar(lowering, slot) : NULL);
}

static Value bytes_inside(Builder *builder, Address from, Type type) {
    Value bytes = build_immediate(builder, OP_SHL, 0, from.inside_count, element_log2(type));
    return build_select(builder, from.predicate, bytes, build_i32(builder, 0));
}

/* Where its source's predicate is false, and past the extent, a copy writes zeros. */
static void copy_vector(Lowering *lowering, Address to, Address from, Type type,
                        const Vector *vector) {
    Builder *builder = lowering->builder;
    int bytes_log2 = log2_exact(vector->count) + element_log2(type);
    bool may_fill =
        from.inside_count || !value_is_constant(from.predicate) || !from.predicate->immediate;
    bool is_always = value_is_constant(to.predicate) && to.predicate->immediate;
    Value inputs[3];
    inputs[0] = build_immediate(builder, OP_ADD, 0, to.base, to.offset);
    inputs[1] = build_immediate(builder, OP_ADD, 0, from.base, from.offset);
    inputs[2] = from.inside_count ? bytes_inside(builder, from, type)
                                  : build_unary(builder, OP_NOT, from.predicate);
    build_ptx(builder,
              &(PtxRequest){async_copies[may_fill][bytes_log2 - 2], .inputs = inputs,
                            .input_count = 2 + may_fill,
                            .predicate = is_always ? NULL : to.predicate, .ptx_version = 75});
}

/* Any other padding is stored in place of the copy, which is then made only where it is in bounds.
 */
static void store_padding(Lowering *lowering, Address *to, Address *from, Type type,
                          const Vector *vector, const Value *padding) {
    Builder *builder = lowering->builder;
    Address outside = *to;
    Value is_outside = build_unary(builder, OP_NOT, from->predicate);
    outside.predicate = build_binary(builder, OP_AND, to->predicate, is_outside);
    vector_store(lowering, outside, type, vector, padding);
    to->predicate = build_binary(builder, OP_AND, to->predicate, from->predicate);
    from->predicate = build_bool(builder, true);
}

static void copy_slice(Lowering *lowering, const Op *load, const SharedTile *tile,
                       const Slice *slice) {
    const MemoryPlan *memory = plan_of(lowering->plan, load)->memory;
    Vector vector =
        vector_of(&slice->layout, memory->order, memory_copy_bits_in(memory, &slice->layout));
    Value is_owner = layout_owner(lowering, &slice->layout);
    Address *sources = access_addresses(lowering, load, slice, &vector);
    const Value *padding =
        load_pads_with_zeros(load) ? NULL : access_padding(lowering, load, slice);
    SharedCursor cursor = shared_cursor(lowering, tile, slice);
    for (uint32_t reg = 0; reg < layout_registers(&slice->layout); reg++) {
        if (reg & vector.mask)
            continue;
        Address target = shared_address(lowering, &cursor, slice_constant(slice, reg));
        target.predicate = is_owner;
        if (padding)
            store_padding(lowering, &target, &sources[reg], machine_type(load->type), &vector,
                          padding + reg);
        copy_vector(lowering, target, sources[reg], load->type, &vector);
    }
}

/* The threads may be a producer's, and fewer than the plan's. */
static Layout copy_layout(const Lowering *lowering, const Op *load) {
    const MemoryPlan *memory = plan_of(lowering->plan, load)->memory;
    Bit order[INDEX_BITS];
    int count = 0;
    for (int position = 0; position < tile_bits(load->type); position++) {
        if (bit_mask(memory->order[position]) != memory->half_mask)
            order[count++] = memory->order[position];
    }
    return layout_blocked(order, count, memory_copy_bits(memory), lowering->plan->thread_bits);
}

/* A producer role has few registers, so it copies two vectors at a time. But a gather of few
 * vectors keeps their addresses, where a loop would load its row numbers again. */
static uint32_t looped_bits(const Lowering *lowering, const Op *load, const Layout *layout) {
    if (!lowering->is_producer)
        return plan_chunk_bits(lowering->plan, layout);
    int vector_bits = memory_copy_bits(plan_of(lowering->plan, load)->memory);
    if (load_is_gathered(lowering->plan, load) &&
        layout->reg_bits - vector_bits <= KEPT_VECTOR_BITS)
        return 0;
    return layout_register_mask(layout) & ~layout_index_of(layout, (2u << vector_bits) - 1);
}

/* Makes the loads behind a lazy tile that do not change in the loop. Its requests then find them.
 */
static void fetch_fixed_loads(Lowering *lowering, const Op *loop, const Op *tile, Layout layout) {
    if (!tile || !plan_holds_data(lowering->plan, tile))
        return;
    if (op_is_load(tile) && !loop_holds(loop, tile))
        tile_get(lowering, tile, &(Slice){layout});
    for (uint32_t index = 0; !op_is_load(tile) && index < tile->operand_count; index++) {
        if (!plan_holds_data(lowering->plan, tile->operands[index]))
            continue;
        BitMap map = bitmap_of_operand(tile, index);
        fetch_fixed_loads(lowering, loop, tile->operands[index], layout_map(&layout, &map));
    }
}

void prepare_gathers(Lowering *lowering, const Op *loop) {
    const ValuePlan *span = plan_of(lowering->plan, loop);
    for (uint32_t position = span->position; position <= span->end; position++) {
        const Op *op = lowering->plan->ops.items[position];
        if (op->code != OP_COPY_START)
            continue;
        const Op *load = op->operands[1];
        Layout layout = copy_layout(lowering, load);
        if (looped_bits(lowering, load, &layout))
            continue;
        for (uint32_t index = 0; index < load->operand_count; index++) {
            BitMap map = access_operand_map(load, index);
            fetch_fixed_loads(lowering, loop, load->operands[index], layout_map(&layout, &map));
        }
    }
}

void lower_copy_start(Lowering *lowering, const Op *op) {
    const Op *load = op->operands[1];
    SharedTile tile = slot_of(lowering, op->operands[0], op->operands[2]);
    announce_access(lowering, load, access_token(load), NULL);
    announce_shared(lowering, HAZARD_WILL_WRITE, &tile);
    Slice whole = {copy_layout(lowering, load)};
    uint32_t half_mask = plan_of(lowering->plan, load)->memory->half_mask;
    if (half_mask)
        slice_shift_by_rank(lowering, &whole, half_mask, 1);
    Chunks chunks;
    chunks_walk(lowering, &chunks, &whole, (ChunkWalk){looped_bits(lowering, load, &whole.layout)});
    copy_slice(lowering, load, &tile, &chunks.slice);
    chunks_end(lowering, &chunks, NULL);
}

void lower_copy_commit(Lowering *lowering, const Op *op) {
    (void)op;
    add_instruction(lowering, "cp.async.commit_group", ASYNC_VERSION);
}

void lower_copy_wait(Lowering *lowering, const Op *op) {
    const char *text = job_format(lowering->job, "cp.async.wait_group %d", (int)op->immediate);
    add_instruction(lowering, text, ASYNC_VERSION);
    announce_buffers(lowering, HAZARD_WRITTEN, op);
    announce(lowering, (Hazard){HAZARD_UNKNOWN_ACCESSES, .op = op, .traits = TOKEN_READS});
}

void lower_slot_write(Lowering *lowering, const Op *op) {
    const Op *tile = op->operands[1];
    SharedTile shared = slot_of(lowering, op->operands[0], NULL);
    const Layout *writer = plan_of(lowering->plan, tile)->layout;
    Value is_owner = layout_owner(lowering, writer);
    announce_shared(lowering, HAZARD_WILL_WRITE, &shared);
    uint32_t bits = plan_of(lowering->plan, tile)->is_streamed
                        ? stream_piece_bits(writer, PIECE_BITS)
                        : plan_chunk_bits(lowering->plan, writer);
    Pieces pieces = pieces_begin(lowering, writer, bits, op);
    do {
        const Value *values = tile_get(lowering, tile, &pieces.slice);
        shared_write(lowering, &shared, machine_type(tile->type), &pieces.slice, values, is_owner);
    } while (pieces_next(lowering, &pieces));
    announce_shared(lowering, HAZARD_WRITTEN, &shared);
}

void announce_fixed_reads(Lowering *lowering, const Op *loop) {
    const ValuePlan *span = plan_of(lowering->plan, loop);
    for (uint32_t position = span->position + 1; position <= span->end; position++) {
        const Op *op = lowering->plan->ops.items[position];
        for (uint32_t index = 0; index < op->operand_count; index++) {
            const Op *tile = op->operands[index];
            if (tile && tile->code == OP_SLOT_READ && !loop_holds(loop, tile))
                announce_shared(lowering, HAZARD_READ,
                                tile_find_copy(lowering, tile, IN_SHARED)->shared);
        }
    }
}

void lower_slot_read(Lowering *lowering, const Op *op) {
    SharedTile shared = slot_of(lowering, op->operands[0], op->operands[1]);
    const SharedTile *kept = job_copy(lowering->job, &shared, 1, sizeof(shared));
    tile_add_copy(lowering, op, (Copy){.residence = IN_SHARED, .is_whole = true, .shared = kept});
}
