/* Fetches elements from a copy of a tile: within the thread, or from other threads. */
#include "compiler/tile/expand/copies.h"

#include "compiler/tile/expand/hazards.h"
#include "compiler/tile/expand/shared.h"
#include "compiler/tile/expand/tensor_memory.h"

static const Vector single = {.count = 1};

/* The run-time part of an element's address in a scratch copy. */
static Value scratch_base(Lowering *lowering, const Copy *copy, Type type, const Slice *slice) {
    const Layout *layout = &copy->slice.layout;
    uint32_t columns[INDEX_BITS] = {0};
    for (int position = 0; position < layout->reg_bits; position++)
        columns[layout->reg[position]] = type_bytes(type) << position;
    Value offset = slice_linear(lowering, slice, columns, NULL);
    offset = build_convert(lowering->builder, TYPE(I64), FLAG_UNSIGNED, offset);
    return build_binary(lowering->builder, OP_ADD, scratch_start(lowering), offset);
}

static Address scratch_address(const Copy *copy, Type type, Value base, uint32_t index) {
    uint32_t reg = layout_register_of(&copy->slice.layout, index);
    return (Address){base, copy->offset + reg * type_bytes(type), .space = SPACE_SCRATCH};
}

/* The registers that are adjacent both in the slice and in the copy. */
static Vector scratch_vector(const Copy *copy, Type type, const Slice *slice) {
    const Layout *layout = &copy->slice.layout;
    uint32_t registers = layout_register_mask(&slice->layout);
    int limit = type_bits(type) < 8 ? 0 : VECTOR_BYTES_LOG2 - element_log2(type);
    int count = 0;
    while (count < smaller(limit, layout->reg_bits) && (registers & bit_mask(layout->reg[count])))
        count++;
    return count ? vector_of(&slice->layout, layout->reg, count) : single;
}

void scratch_write(Lowering *lowering, const Copy *copy, Type type, const Slice *slice,
                   const Value *values) {
    Value base = scratch_base(lowering, copy, type, slice);
    Vector vector = scratch_vector(copy, type, slice);
    for (uint32_t reg = 0; reg < layout_registers(&slice->layout); reg++) {
        Address address = scratch_address(copy, type, base, slice_constant(slice, reg));
        if (!(reg & vector.mask))
            vector_store(lowering, address, type, &vector, values + reg);
    }
}

static void scratch_read(Lowering *lowering, const Copy *copy, Type type, const Slice *slice,
                         Value *values) {
    Value base = scratch_base(lowering, copy, type, slice);
    Vector vector = scratch_vector(copy, type, slice);
    for (uint32_t reg = 0; reg < layout_registers(&slice->layout); reg++) {
        Address address = scratch_address(copy, type, base, slice_constant(slice, reg));
        if (!(reg & vector.mask))
            vector_load(lowering, address, type, &vector, NULL, values + reg);
    }
}

/* Registers have no addresses, so a run-time index becomes a tree of selects. */
static Value pick_register(Lowering *lowering, const Copy *copy, const Slice *slice, uint32_t index,
                           uint32_t unknown) {
    if (!unknown)
        return copy->values[layout_register_of(&copy->slice.layout, index)];
    uint32_t bit = unknown & -unknown;
    Value clear = pick_register(lowering, copy, slice, index, unknown ^ bit);
    Value set = pick_register(lowering, copy, slice, index | bit, unknown ^ bit);
    Value masked = slice_masked(lowering, slice, bit);
    Value is_set = build_immediate(lowering->builder, OP_NE, 0, masked, 0);
    return build_select(lowering->builder, is_set, set, clear);
}

Value *copy_read_local(Lowering *lowering, const Copy *copy, Type type, const Slice *slice) {
    if (copy->residence == IN_TENSOR_MEMORY)
        return tensor_read(lowering, copy, type, slice);
    Value *values = new_values(lowering, layout_registers(&slice->layout));
    if (copy->residence == IN_SCRATCH) {
        scratch_read(lowering, copy, type, slice, values);
        return values;
    }
    uint32_t unknown = layout_register_mask(&copy->slice.layout) & slice_dynamic_bits(slice);
    for (uint32_t reg = 0; reg < layout_registers(&slice->layout); reg++)
        values[reg] = pick_register(lowering, copy, slice, slice_constant(slice, reg), unknown);
    return values;
}

static uint32_t slice_bits(const Slice *slice) {
    return layout_register_mask(&slice->layout) | layout_thread_mask(&slice->layout);
}

/* True in the threads that own elements of the wanted slice. */
static Value is_sender(Lowering *lowering, const Layout *from, const Slice *to) {
    Builder *builder = lowering->builder;
    Value is_owner = layout_owner(lowering, from);
    uint32_t outside = layout_thread_mask(from) & ~slice_bits(to);
    if (!outside)
        return is_owner;
    Slice held = slice_of(from);
    Slice base = {layout_empty(), 0, to->moving_bits, to->moving};
    Value mine = slice_masked(lowering, &held, outside);
    Value wanted = slice_masked(lowering, &base, outside);
    wanted = build_immediate(builder, OP_OR, 0, wanted, to->fixed & outside);
    return build_binary(builder, OP_AND, is_owner, build_binary(builder, OP_EQ, mine, wanted));
}

static Value *exchange_at_once(Lowering *lowering, const Copy *from, Type type, const Slice *to) {
    uint32_t bits = slice_bits(to);
    Slice sent = *to;
    sent.layout = layout_without_registers(&from->slice.layout, ~bits);
    BitMap inside = bitmap_empty();
    for (uint32_t rest = bits; rest; rest &= rest - 1)
        inside.to[log2_exact(rest)] = log2_exact(rest);
    uint32_t looped = plan_chunk_bits(lowering->plan, &sent.layout);
    Layout chunk = layout_without_registers(&sent.layout, looped);
    Layout writer = layout_map(&chunk, &inside);
    SharedLayout shared =
        swizzle_choose(bits, element_log2(type), plan_accessor(lowering->plan, &writer, true),
                       plan_accessor(lowering->plan, &to->layout, false), NULL, 0);
    SharedTile tile = shared_lend(lowering, &shared);
    Value predicate = is_sender(lowering, &from->slice.layout, to);
    announce_shared(lowering, HAZARD_WILL_WRITE, &tile);

    Chunks chunks;
    chunks_walk(lowering, &chunks, &sent, (ChunkWalk){looped});
    Value *values = copy_read_local(lowering, from, type, &chunks.slice);
    chunks.slice.layout = writer;
    shared_write(lowering, &tile, type, &chunks.slice, values, predicate);
    chunks_end(lowering, &chunks, NULL);
    announce_shared(lowering, HAZARD_WRITTEN, &tile);
    return shared_read(lowering, &tile, type, to);
}

/* Halving along a bit that both sides keep in registers leaves every thread busy in each round. */
static Bit choose_round_bit(const Layout *from, const Layout *to) {
    for (int position = to->reg_bits; position-- > 0;) {
        if (layout_register_mask(from) & bit_mask(to->reg[position]))
            return to->reg[position];
    }
    return to->reg[to->reg_bits - 1];
}

Value *exchange(Lowering *lowering, const Copy *from, Type type, const Slice *to) {
    uint64_t size_bytes = (uint64_t)type_bytes(type) << __builtin_popcount(slice_bits(to));
    if (shared_can_lend(lowering, size_bytes) || to->layout.reg_bits == 0)
        return exchange_at_once(lowering, from, type, to);

    uint32_t bit = bit_mask(choose_round_bit(&from->slice.layout, &to->layout));
    Slice half = *to;
    half.layout = layout_without_registers(&to->layout, bit);
    Value *halves[2];
    halves[0] = exchange(lowering, from, type, &half);
    half.fixed |= bit;
    halves[1] = exchange(lowering, from, type, &half);
    Value *values = new_values(lowering, layout_registers(&to->layout));
    for (uint32_t reg = 0; reg < layout_registers(&to->layout); reg++) {
        uint32_t index = layout_index_of(&to->layout, reg);
        values[reg] = halves[(index & bit) != 0][layout_register_of(&half.layout, index)];
    }
    return values;
}

Value *exchange_registers(Lowering *lowering, const Layout *from, const Value *values,
                          const Slice *to) {
    Copy copy = {.residence = IN_REGISTERS, .slice = slice_of(from), .values = values};
    return exchange(lowering, &copy, values[0]->type, to);
}
