/* Lowers loads, stores and atomics, through pointers and views alike. */
#include "compiler/tile/expand/accesses.h"

#include "compiler/evaluate/evaluate.h"
#include "compiler/tile/expand/hazards.h"
#include "compiler/tile/expand/ops.h"
#include "compiler/tile/expand/pieces.h"
#include "compiler/tile/expand/tiles.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/tensor_memory.h"

/* 128 registers a thread. */
#define LARGE_SUM_BYTES_LOG2 9

static Vector access_vector(const Lowering *lowering, const Op *op, const Layout *layout) {
    const MemoryPlan *memory = plan_of(lowering->plan, op)->memory;
    return vector_of(layout, memory->order, memory_vector_bits(memory, layout));
}

const Value *access_padding(Lowering *lowering, const Op *op, const Slice *slice) {
    if (op->code == OP_LOAD_POINTERS)
        return op->operands[2] ? tile_get(lowering, op->operands[2], slice) : NULL;
    Padding padding = op->operands[0]->mode;
    if (padding == PADDING_NONE)
        return NULL;
    Type type = machine_type(op->type);
    Value constant = build_constant(lowering->builder, type, padding_bits(type, padding));
    Value *values = new_values(lowering, layout_registers(&slice->layout));
    for (uint32_t reg = 0; reg < layout_registers(&slice->layout); reg++)
        values[reg] = constant;
    return values;
}

static Value build_update(Lowering *lowering, const Op *op, Address address, Value value,
                          Value expected) {
    Builder *builder = lowering->builder;
    Value operands[] = {address.base, address.predicate, value, expected};
    Op request = *op;
    request.code = OP_ATOMIC_MEMORY;
    request.type = value->type;
    request.operands = operands;
    request.operand_count = COUNT_OF(operands);
    request.immediate = (uint64_t)address.offset;
    request.space = address.space;
    request.flags &= FLAG_UNSIGNED;
    return build_op(builder, &request);
}

/* Another thread may be storing the byte's other half, so even a weak access is atomic. */
static Value access_nibble(Lowering *lowering, const Op *op, Address address, Value given) {
    Builder *builder = lowering->builder;
    Type type = machine_type(access_type(op));
    Value place = build_immediate(builder, OP_ADD, 0, address.base, address.offset);
    Value is_high =
        build_immediate(builder, OP_NE, 0, build_immediate(builder, OP_AND, 0, place, 1), 0);
    Op atomic = {.ordering = larger(op->ordering, ORDERING_RELAXED), .scope = op->scope};
    address.base = build_immediate(builder, OP_SHR, FLAG_UNSIGNED, place, 1);
    address.offset = 0;
    address.ordered_as = &atomic;
    given = given ? given : build_constant(builder, type, 0);
    Value both = build_join_bits(builder, TYPE(I8), (Value[]){given, given}, 2);
    if (op->code == OP_LOAD_VIEW) {
        vector_load(lowering, address, TYPE(I8), &(Vector){.count = 1}, &both, &both);
        Value low = build_split_bits(builder, type, both, 0);
        return build_select(builder, is_high, build_split_bits(builder, type, both, 1), low);
    }
    Value high = build_constant(builder, TYPE(I8), 0xF0);
    Value mask = build_select(builder, is_high, high, build_constant(builder, TYPE(I8), 0x0F));
    atomic.mode = COMBINE_AND;
    build_update(lowering, &atomic, address, build_unary(builder, OP_NOT, mask), NULL);
    atomic.mode = COMBINE_OR;
    return build_update(lowering, &atomic, address, build_binary(builder, OP_AND, both, mask),
                        NULL);
}

/* Replicas hold the same element, so only one of them may write it. Nor may each read it where
 * another block could be writing, or they would disagree. */
static bool needs_one_owner(const Op *op) {
    return op_writes(op);
}

typedef struct {
    Vector vector;
    Address *addresses;
    const Value *stored;
    const Value *otherwise; /* a load's padding, or what a compare-and-swap expects */
} Operands;

static Operands get_operands(Lowering *lowering, const Op *op, const Slice *slice) {
    Operands operands = {access_vector(lowering, op, &slice->layout)};
    if (access_stored(op))
        operands.stored = tile_get(lowering, access_stored(op), slice);
    else
        operands.otherwise = access_padding(lowering, op, slice);
    if (op->code == OP_SWAP_POINTERS)
        operands.otherwise = tile_get(lowering, op->operands[4], slice);
    operands.addresses = access_addresses(lowering, op, slice, &operands.vector);
    return operands;
}

static Value *perform(Lowering *lowering, const Op *op, const Slice *slice,
                      const Operands *operands) {
    Builder *builder = lowering->builder;
    Type type = machine_type(access_type(op));
    Value is_owner = needs_one_owner(op) ? layout_owner(lowering, &slice->layout) : NULL;
    if (operands->stored && operands->addresses->inside_count) {
        store_ragged(lowering,
                     &(RaggedStore){type, &operands->vector, operands->addresses, operands->stored,
                                    layout_registers(&slice->layout), is_owner});
        return NULL;
    }
    Value *values = new_values(lowering, layout_registers(&slice->layout));
    for (uint32_t reg = 0; reg < layout_registers(&slice->layout); reg++) {
        if (reg & operands->vector.mask)
            continue;
        Address address = operands->addresses[reg];
        const Value *otherwise = operands->otherwise ? operands->otherwise + reg : NULL;
        if (is_owner)
            address.predicate = build_binary(builder, OP_AND, address.predicate, is_owner);
        const Value *given = operands->stored ? operands->stored + reg : otherwise;
        if (op->flags & FLAG_MULTICAST)
            multicast_access(lowering, op, address, &operands->vector, given, values + reg);
        else if (plan_of(lowering->plan, op)->memory->is_by_nibble)
            values[reg] = access_nibble(lowering, op, address, given ? *given : NULL);
        else if (!operands->stored)
            vector_load(lowering, address, type, &operands->vector, otherwise, values + reg);
        else if (op->code == OP_STORE_VIEW || op->code == OP_STORE_POINTERS)
            vector_store(lowering, address, type, &operands->vector, operands->stored + reg);
        else
            values[reg] = build_update(lowering, op, address, operands->stored[reg],
                                       otherwise ? *otherwise : NULL);
        if (op->code == OP_SWAP_POINTERS)
            values[reg] = build_select(builder, address.predicate, values[reg], *otherwise);
    }
    return values;
}

const Value *compute_loaded(Lowering *lowering, const Op *op, const Slice *slice) {
    Operands operands = get_operands(lowering, op, slice);
    return perform(lowering, op, slice, &operands);
}

static void lower_access(Lowering *lowering, const Op *op) {
    const Layout *layout = plan_of(lowering->plan, op)->memory->chosen;
    bool in_chunks = plan_chunk_bits(lowering->plan, layout) != 0;
    bool has_result = access_result_is_used(lowering->plan, op);
    Copy *copy = has_result ? tile_define(lowering, op, layout, in_chunks) : NULL;
    if (in_chunks)
        announce_access(lowering, op, access_token(op), NULL);
    Chunks chunks;
    chunks_begin(lowering, &chunks, layout);
    Operands operands = get_operands(lowering, op, &chunks.slice);
    /* Getting the operands may need the very barrier that the token needs. */
    if (!in_chunks)
        announce_access(lowering, op, access_token(op), layout);
    const Value *values = perform(lowering, op, &chunks.slice, &operands);
    if (has_result && needs_one_owner(op) &&
        layout_replica_mask(layout, lowering->plan->thread_bits)) {
        Slice whole = slice_of(&chunks.slice.layout);
        values = exchange_registers(lowering, &whole.layout, values, &whole);
    }
    if (has_result)
        tile_put(lowering, op, copy, &chunks.slice, values);
    chunks_end(lowering, &chunks, NULL);
}

/* Up to two register bits that both layouts have, outside the access's vectors. */
static uint32_t choose_parts(const Lowering *lowering, const Op *op) {
    const MemoryPlan *memory = plan_of(lowering->plan, op)->memory;
    const Layout *layout = memory->chosen;
    const Layout *own = plan_of(lowering->plan, access_stored(op))->layout;
    uint32_t parts = 0;
    for (int position = layout->reg_bits; position-- > memory_vector_bits(memory, layout);) {
        if (__builtin_popcount(parts) < 2)
            parts |= layout_register_mask(own) & bit_mask(layout->reg[position]);
    }
    return parts;
}

/* A consumer has no registers for a large sum in two layouts, so it stores each part as soon as it
 * has been exchanged. */
static bool stores_in_parts(const Lowering *lowering, const Op *op) {
    const Plan *plan = lowering->plan;
    const Layout *layout = plan_of(plan, op)->memory->chosen;
    return plan->roles && op->code == OP_STORE_VIEW && plan_of(plan, op)->exchange_bytes &&
           !plan_chunk_bits(plan, layout) &&
           layout->reg_bits + element_log2(access_type(op)) >= LARGE_SUM_BYTES_LOG2;
}

static void store_in_parts(Lowering *lowering, const Op *op) {
    uint32_t parts = choose_parts(lowering, op);
    Slice slice = {layout_without_registers(plan_of(lowering->plan, op)->memory->chosen, parts)};
    do {
        Operands operands = get_operands(lowering, op, &slice);
        announce_access(lowering, op, access_token(op), NULL);
        perform(lowering, op, &slice, &operands);
        slice.fixed = (slice.fixed - parts) & parts;
    } while (slice.fixed);
}

/* Each piece is computed in the sum's own layout, so that it is exchanged in its narrowest type. */
static void store_streamed(Lowering *lowering, const Op *op) {
    const Op *tile = access_stored(op);
    const Layout *own = plan_of(lowering->plan, tile)->layout;
    uint32_t bits = stream_store_pieces(lowering->plan, op);
    announce_access(lowering, op, access_token(op), NULL);
    Pieces pieces = pieces_begin(lowering, own, bits, op);
    do {
        Slice slice = pieces.slice;
        slice.layout = layout_without_registers(plan_of(lowering->plan, op)->memory->chosen, bits);
        Operands operands = {access_vector(lowering, op, &slice.layout)};
        operands.stored = tile_get(lowering, tile, &pieces.slice);
        if (!layout_equal(&slice.layout, &pieces.slice.layout))
            operands.stored = exchange_registers(lowering, &pieces.slice.layout, operands.stored,
                                                 &(Slice){slice.layout});
        operands.addresses = access_addresses(lowering, op, &slice, &operands.vector);
        perform(lowering, op, &slice, &operands);
    } while (pieces_next(lowering, &pieces));
    /* The exchanges' barriers do not order the last piece. */
    announce_access(lowering, op, access_token(op), NULL);
}

/* This stands in for TMA and seldom runs, so it is a short loop over vectors. */
static void store_from_buffer(Lowering *lowering, const Op *op) {
    const MemoryPlan *memory = plan_of(lowering->plan, op)->memory;
    announce_shared(lowering, HAZARD_READ,
                    tile_find_copy(lowering, access_stored(op), IN_SHARED)->shared);
    Slice whole = {memory->layout};
    uint32_t vector =
        layout_index_of(&whole.layout, (1u << memory_vector_bits(memory, &whole.layout)) - 1);
    Chunks chunks;
    chunks_walk(lowering, &chunks, &whole,
                (ChunkWalk){layout_register_mask(&whole.layout) & ~vector});
    Operands operands = get_operands(lowering, op, &chunks.slice);
    perform(lowering, op, &chunks.slice, &operands);
    chunks_end(lowering, &chunks, NULL);
}

/* Addresses that were worked out before a persistent loop would hold registers all through the loop
 * of products inside it, and consumers have none to spare. */
void lower_tile_access(Lowering *lowering, const Op *op) {
    const Op *loop = region_innermost_loop(op->parent);
    bool is_epilogue = lowering->plan->roles && loop && !lowering->is_producer &&
                       !plan_of(lowering->plan, loop)->loop->ring;
    lowering->builder->hoist = !is_epilogue;
    if (lowering->plan->roles && op->code == OP_STORE_VIEW &&
        plan_of(lowering->plan, op)->memory->map)
        store_from_buffer(lowering, op);
    else if (access_stored(op) && plan_of(lowering->plan, access_stored(op))->is_streamed)
        store_streamed(lowering, op);
    else if (stores_in_parts(lowering, op))
        store_in_parts(lowering, op);
    else
        lower_access(lowering, op);
    lowering->builder->hoist = true;
}
