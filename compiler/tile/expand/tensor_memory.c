/* Takes and frees the block's columns of tensor memory, and expands the variables that lie there.
 *
 * A block takes all its columns at once. So it may wait for another block's, but never while it
 * holds some itself. */
#include "compiler/tile/expand/tensor_memory.h"

#include "compiler/machine/machine.h"
#include "compiler/tile/expand/ops.h"
#include "compiler/tile/expand/pieces.h"
#include "compiler/tile/expand/products.h"
#include "compiler/tile/expand/tiles.h"
#include "compiler/tile/expand/words.h"

/* Barrier 0 is the block's, and barrier 1 the consumers'. */
#define FIRST_WARPGROUP_BARRIER 2

static bool has_issuer(const Plan *plan) {
    return plan->roles && plan->roles->has_issuer;
}

static Value address_word(Lowering *lowering) {
    uint32_t start = lowering->plan->tensor_memory->control_start;
    return shared_address_at(lowering, start + 2 * BARRIER_BYTES);
}

static void allocate(Lowering *lowering) {
    Builder *builder = lowering->builder;
    const Plan *plan = lowering->plan;
    Op *branch = build_if(builder, lowering->is_first_warp);
    Value is_first = build_immediate(builder, OP_EQ, 0, lowering->thread_id, 0);
    for (uint32_t issuer = 0; !has_issuer(plan) && issuer < tensor_issuers(plan); issuer++) {
        Value barrier = shared_address_at(lowering, plan->tensor_memory->control_start +
                                                        issuer * BARRIER_BYTES);
        add_with(lowering, "mbarrier.init.shared::cta.b64 [$r0], 1", &barrier, 1, is_first);
    }
    Value inputs[] = {address_word(lowering),
                      build_i32(builder, (int32_t)plan->tensor_memory->columns)};
    add_with(lowering,
             tensor_instruction(lowering, "alloc", ".sync.aligned.shared::cta.b32 [$r0], $1"),
             inputs, 2, NULL);
    add_instruction(lowering,
                    tensor_instruction(lowering, "relinquish_alloc_permit", ".sync.aligned"),
                    TCGEN05_VERSION);
    build_end(builder, branch);
}

/* The shuffle shows the assembler that the address is uniform, as tcgen05 needs it. */
Value tensor_memory_start(Lowering *lowering) {
    Value address;
    vector_load(lowering, (Address){address_word(lowering), .space = SPACE_SHARED}, TYPE(I32),
                &(Vector){.count = 1}, NULL, &address);
    return build_shuffle(lowering->builder, SHUFFLE_INDEX, address,
                         build_i32(lowering->builder, 0));
}

static void divide_by_warpgroup(Lowering *lowering) {
    Builder *builder = lowering->builder;
    TensorState *tensor = &lowering->tensor;
    Value warpgroup = build_immediate(builder, OP_SHR, FLAG_UNSIGNED, lowering->warp_start,
                                      WARPGROUP_THREAD_BITS);
    Value columns =
        build_immediate(builder, OP_MUL, 0, warpgroup, lowering->plan->tensor_memory->columns / 2);
    tensor->start = build_binary(builder, OP_ADD, tensor->start, columns);
    Value bytes = build_immediate(builder, OP_MUL, 0, warpgroup, BARRIER_BYTES);
    tensor->done = build_binary(builder, OP_ADD, tensor->done, bytes);
    Value place =
        build_immediate(builder, OP_AND, 0, lowering->warp_start, (1 << WARPGROUP_THREAD_BITS) - 1);
    tensor->is_issuing_warp = build_immediate(builder, OP_EQ, 0, place, 0);
    tensor->warpgroup_barrier =
        build_immediate(builder, OP_ADD, 0, warpgroup, FIRST_WARPGROUP_BARRIER);
}

void tensor_memory_reserve(Lowering *lowering) {
    Builder *builder = lowering->builder;
    const TensorMemory *memory = lowering->plan->tensor_memory;
    if (!memory)
        return;
    if (!lowering->warp_start)
        find_own_warp(lowering);
    allocate(lowering);
    add_barrier(lowering);
    TensorState *tensor = &lowering->tensor;
    tensor->start = tensor_memory_start(lowering);
    tensor->done = shared_address_at(lowering, memory->control_start);
    tensor->phase = build_unary(builder, OP_VARIABLE, build_i32(builder, 0));
    tensor->is_issuing_warp = lowering->is_first_warp;
    if (memory->is_by_warpgroup)
        divide_by_warpgroup(lowering);
}

static void free_columns(Lowering *lowering, Value start) {
    Value columns = build_i32(lowering->builder, (int32_t)lowering->plan->tensor_memory->columns);
    add_with(lowering, tensor_instruction(lowering, "dealloc", ".sync.aligned.b32 $r0, $1"),
             (Value[]){start, columns}, 2, NULL);
}

/* The barrier also keeps the first block alive for the other's arrivals. */
void tensor_memory_release_pair(Lowering *lowering) {
    add_instruction(lowering, "barrier.cluster.arrive", TCGEN05_VERSION);
    add_instruction(lowering, "barrier.cluster.wait", TCGEN05_VERSION);
    Op *branch = build_if(lowering->builder, lowering->is_first_warp);
    free_columns(lowering, tensor_memory_start(lowering));
    build_end(lowering->builder, branch);
}

/* The first warp's columns start where the block's do. */
void tensor_memory_release(Lowering *lowering) {
    if (!lowering->plan->tensor_memory)
        return;
    tensor_hand_over(lowering);
    if (plan_is_paired(lowering->plan)) {
        tensor_memory_release_pair(lowering);
        return;
    }
    add_barrier(lowering);
    Op *branch = build_if(lowering->builder, lowering->is_first_warp);
    free_columns(lowering, lowering->tensor.start);
    build_end(lowering->builder, branch);
}

/* The instructions that move one slice. Each takes a run of adjacent cells from every thread. */
typedef struct {
    const TensorTile *tile;
    Value address; /* of the warp's part of the slice */
    int run_bits;  /* the first registers of the tile's own layout, which make one run */
    uint32_t run_mask;
    uint32_t words; /* in a run */
} Moves;

static Moves plan_moves(Lowering *lowering, const Copy *copy, Type type, const Slice *slice) {
    const TensorTile *tile = copy->tensor_tile;
    const Layout *own = &tile->layout;
    int cell_bits = 2 - element_log2(type);
    Moves moves = {tile, .run_bits = cell_bits};
    while (moves.run_bits < smaller(own->reg_bits, cell_bits + PIECE_BITS) &&
           (layout_register_mask(&slice->layout) & bit_mask(own->reg[moves.run_bits])) &&
           tile->offsets[own->reg[moves.run_bits]] == 1u << (moves.run_bits - cell_bits))
        moves.run_bits++;
    moves.run_mask = layout_index_of(own, (1u << moves.run_bits) - 1);
    moves.words = 1u << (moves.run_bits - cell_bits);

    Lowering by_warp = *lowering;
    by_warp.thread_id = lowering->warp_start;
    Slice warps = {*own};
    for (int lane = 0; lane < LANE_BITS; lane++)
        warps.layout.thread[lane] = NO_BIT;
    moves.address = build_binary(lowering->builder, OP_ADD, copy->tensor_address,
                                 slice_linear(&by_warp, &warps, tile->offsets, NULL));
    uint32_t columns[INDEX_BITS] = {0};
    for (int position = 0; position < own->reg_bits; position++)
        columns[own->reg[position]] = tile->offsets[own->reg[position]];
    if (slice->moving)
        moves.address = build_binary(
            lowering->builder, OP_ADD, moves.address,
            bits_linear(lowering->builder, slice->moving, slice->moving_bits, columns));
    return moves;
}

static Value run_address(Lowering *lowering, const Moves *moves, uint32_t index) {
    uint32_t own = index & layout_register_mask(&moves->tile->layout);
    return build_immediate(lowering->builder, OP_ADD, 0, moves->address,
                           tensor_offset(moves->tile, own));
}

/* With half the lanes, a warp's upper threads take the same lanes again, some columns further. */
static const char *move_template(Job *job, const Moves *moves, bool is_store) {
    const TensorTile *tile = moves->tile;
    Text text = {0};
    text_format(job, &text, "tcgen05.%s.sync.aligned.%s.x%u.b32 ", is_store ? "st" : "ld",
                tile->has_half_lanes ? "16x32bx2" : "32x32b", moves->words);
    if (!is_store) {
        product_add_registers(job, &text, 0, moves->words, "$");
        text_add(job, &text, ", ");
    }
    text_format(job, &text, "[$r%u]", moves->words);
    if (tile->has_half_lanes)
        text_format(job, &text, ", %u", tile->offsets[tile->layout.thread[LANE_BITS - 1]]);
    if (is_store) {
        text_add(job, &text, ", ");
        product_add_registers(job, &text, 0, moves->words, "$r");
    }
    return text.data;
}

/* The barrier that a product needs must follow the fence. */
static void finish_moves(Lowering *lowering, const TensorTile *tile) {
    announce_tensor_event(lowering, GUARD_ACCESSED, columns_of(tile));
    announce_tensor_memory(lowering, HAZARD_READ);
}

/* Only sums are read, so each element is a cell. */
Value *tensor_read(Lowering *lowering, const Copy *copy, Type type, const Slice *slice) {
    Moves moves = plan_moves(lowering, copy, type, slice);
    const char *template = move_template(lowering->job, &moves, false);
    Value *values = new_values(lowering, layout_registers(&slice->layout));
    announce_tensor_event(lowering, USE_BY_THREADS, columns_of(moves.tile));
    for (uint32_t reg = 0; reg < layout_registers(&slice->layout); reg++) {
        uint32_t index = slice_constant(slice, reg);
        if (index & moves.run_mask)
            continue;
        Value address = run_address(lowering, &moves, index);
        const Value *run = build_ptx(lowering->builder,
                                     &(PtxRequest){template, 0, type, moves.words, &address, 1});
        for (uint32_t word = 0; word < moves.words; word++) {
            uint32_t cell = index | layout_index_of(&moves.tile->layout, word);
            values[layout_register_of(&slice->layout, cell)] = run[word];
        }
    }
    add_instruction(lowering, "tcgen05.wait::ld.sync.aligned", TCGEN05_VERSION);
    finish_moves(lowering, moves.tile);
    return values;
}

/* The slice has the first registers of the tile's own layout. */
static void write_piece(Lowering *lowering, const Copy *copy, Type type, const Slice *slice,
                        const Value *values) {
    Moves moves = plan_moves(lowering, copy, type, slice);
    const char *template = move_template(lowering->job, &moves, true);
    for (uint32_t reg = 0; reg < layout_registers(&slice->layout); reg += 1u << moves.run_bits) {
        Value inputs[(1 << PIECE_BITS) + 1];
        words_from_elements(lowering, type, values + reg, 1u << moves.run_bits, inputs);
        inputs[moves.words] = run_address(lowering, &moves, slice_constant(slice, reg));
        add_with(lowering, template, inputs, moves.words + 1, NULL);
    }
}

static Copy copy_of(const Lowering *lowering, const Op *variable) {
    const TensorTile *tile = variable->detail;
    return (Copy){.residence = IN_TENSOR_MEMORY,
                  .is_whole = true,
                  .slice = slice_of(&tile->layout),
                  .tensor_tile = tile,
                  .tensor_address = state_of(lowering, variable)->scalar};
}

/* Whether another warp may have had a cell of this tile, as part of another tile. */
static bool cells_change_hands(const Plan *plan, const TensorTile *tile) {
    if (!tensor_lanes_are_shared(plan) || has_issuer(plan))
        return false;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if (op->code == OP_TENSOR_VARIABLE && op->detail != tile &&
            (columns_of(op->detail) & columns_of(tile)))
            return true;
    }
    return false;
}

/* A constant is the same few registers again and again. */
static void lower_set(Lowering *lowering, const Op *op) {
    const Op *tile = op->operands[1];
    Type type = machine_type(tile->type);
    Copy copy = copy_of(lowering, op->operands[0]);
    Columns columns = columns_of(copy.tensor_tile);
    bool is_first = plan_of(lowering->plan, op->operands[0])->position + 1 == lowering->position;
    if (is_first && cells_change_hands(lowering->plan, copy.tensor_tile)) {
        announce_tensor_event(lowering, USE_BY_OTHERS, columns);
        announce_tensor_memory(lowering, HAZARD_WILL_WRITE);
        announce_tensor_event(lowering, GUARD_SIGNALLED, ALL_COLUMNS);
    }
    announce_tensor_event(lowering, USE_BY_THREADS, columns);
    int piece_bits = tile_scalar(lowering, tile) ? PIECE_BITS - 1 : PIECE_BITS;
    uint32_t bits = stream_piece_bits(&copy.slice.layout, piece_bits + 2 - element_log2(type));
    Pieces pieces = pieces_begin(lowering, &copy.slice.layout, bits, op);
    do
        write_piece(lowering, &copy, type, &pieces.slice, tile_get(lowering, tile, &pieces.slice));
    while (pieces_next(lowering, &pieces));
    announce_tensor_event(lowering, GUARD_STORED, columns);
    finish_moves(lowering, copy.tensor_tile);
}

static void lower_get(Lowering *lowering, const Op *op) {
    Copy source = copy_of(lowering, op->operands[0]);
    const Layout *layout = &source.slice.layout;
    if (plan_of(lowering->plan, op)->is_streamed) {
        tile_forget(lowering, op);
        tile_add_copy(lowering, op, source);
        return;
    }
    Copy *copy = tile_define(lowering, op, layout, plan_chunk_bits(lowering->plan, layout) != 0);
    Chunks chunks;
    chunks_begin(lowering, &chunks, layout);
    tile_put(lowering, op, copy, &chunks.slice,
             tensor_read(lowering, &source, machine_type(op->type), &chunks.slice));
    chunks_end(lowering, &chunks, NULL);
}

static void lower_declaration(Lowering *lowering, const Op *op) {
    Builder *builder = lowering->builder;
    const Plan *plan = lowering->plan;
    const TensorTile *tile = op->detail;
    Value address = build_immediate(builder, OP_ADD, 0, lowering->tensor.start, tile->start);
    if (op->operands[0]) {
        Value place = sums_place(lowering, tile_scalar(lowering, op->operands[0]));
        Value columns = build_immediate(builder, OP_MUL, 0, place,
                                        plan->tensor_memory->columns / plan->roles->sum_sets);
        address = build_binary(builder, OP_ADD, address, columns);
    }
    tile_define_scalar(lowering, op, address);
}

void lower_tensor_variable_op(Lowering *lowering, const Op *op) {
    if (op->code == OP_SET)
        lower_set(lowering, op);
    else if (op->code == OP_GET)
        lower_get(lowering, op);
    else
        lower_declaration(lowering, op);
}
