/* The tcgen05 instructions that allocate, move and order tensor memory. */
#include "tests/tools/ptxsim/instructions/bulk.h"
#include "tests/tools/ptxsim/instructions/shared_matrix.h"
#include "tests/tools/ptxsim/machine/forms.h"
#include "tests/tools/ptxsim/machine/tensor_memory.h"

#include <stdlib.h>

static uint32_t uniform_operand(Warp *warp, const Instruction *in, unsigned index) {
    uint32_t value = (uint32_t)need(warp, operand(in, index), 0, "an operand of tcgen05");
    for (unsigned lane = 1; lane < WARP_SIZE; lane++)
        if ((uint32_t)need(warp, operand(in, index), lane, "an operand of tcgen05") != value)
            fail(warp, lane, SIM_FAULT_KERNEL, "operand %u differs between lanes", index + 1);
    return value;
}

/* A warp of each block of a pair runs the instruction. The first may wait for the second, so here
 * it does. It also may not, so the meeting orders nothing. */
static void meet_peer(Warp *warp, const Instruction *in) {
    if (warp->launch->current->op->block_count == 1)
        return;
    if (!warp->pair_meeting) {
        warp->pair_meeting = ++warp->block->tensor_memory->pair_meetings;
        wake_block(peer_block(warp, 0));
    }
    const Block *peer = &warp->block->cluster->blocks[warp->block->rank ^ 1];
    if (peer->tensor_memory->pair_meetings < warp->pair_meeting)
        suspend(warp, in, ALL_LANES);
    else
        warp->pair_meeting = 0;
}

static void store_allocation(Warp *warp, const Instruction *in, uint32_t first_column) {
    uniform_operand(warp, in, 0);
    Place place = locate(warp, 0, in->space, address_operand(warp, 0, in, 0), sizeof first_column);
    if (place.region != &warp->block->shared)
        fail(warp, 0, SIM_FAULT_ADDRESS, "the address goes to the block's own shared memory");
    Accessor writer = warp_accessor(warp, TRACK_WRITES, ACCESS_WRITE | ACCESS_COLLECTIVE);
    record_access(&writer, &place, false);
    place_store(&place, 0, place.size, (Value){first_column});
    warp->block->allocation_word = place.bytes;
}

static void run_allocate(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (!gather_warp(warp, in, lanes))
        return;
    if (!warp->pair_meeting) {
        uint32_t first_column = 0;
        if (warp->launch->current->op->block_count == 2 && warp->launch->is_strict)
            check_started(warp, 0, peer_block(warp, 0));
        if (!allocate_tensor_memory(warp, uniform_operand(warp, in, 1), &first_column)) {
            suspend(warp, in, ALL_LANES);
            return;
        }
        store_allocation(warp, in, first_column);
    }
    meet_peer(warp, in);
}

static void run_release(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (!gather_warp(warp, in, lanes))
        return;
    if (!warp->pair_meeting)
        release_tensor_memory(warp, uniform_operand(warp, in, 0), uniform_operand(warp, in, 1));
    meet_peer(warp, in);
}

static void run_relinquish(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (!gather_warp(warp, in, lanes))
        return;
    warp->block->tensor_memory->relinquished = in->line;
    meet_peer(warp, in);
}

typedef enum { SHAPE_32X32, SHAPE_16X32X2, SHAPE_16X64, SHAPE_16X128, SHAPE_16X256 } Shape;

/* A tcgen05.ld or .st. */
typedef struct {
    Shape shape;
    TensorAddress start;
    unsigned columns_per_word; /* 2 where a register is the low halves of two cells */
    uint32_t column_count;
    uint32_t second_half; /* for 16x32bx2, the columns between the halves of the warp */
} Move;

/* Where one register of one lane lies. */
static TensorCell *cell_of(const Warp *warp, const Move *move, unsigned lane, unsigned index) {
    TensorAddress at = {lane, index};
    if (move->shape == SHAPE_16X32X2)
        at.lane = lane % 16;
    else if (move->shape == SHAPE_16X64)
        at = (TensorAddress){lane / 4 + lane % 2 * 8, index * 2 + lane / 2 % 2};
    else if (move->shape == SHAPE_16X128)
        at = (TensorAddress){lane / 4 + index % 2 * 8, index / 2 * 4 + lane % 4};
    else if (move->shape == SHAPE_16X256)
        at =
            (TensorAddress){lane / 4 + index / 2 % 2 * 8, index / 4 * 8 + lane % 4 * 2 + index % 2};
    uint32_t column = at.column * move->columns_per_word + lane / 16 * move->second_half;
    return &warp->block->tensor_memory
                ->cells[move->start.lane + at.lane][move->start.column + column];
}

static Move decode_move(Warp *warp, const Instruction *in, unsigned address, unsigned registers) {
    static const char *const NAMES[] = {".32x32b", ".16x32bx2", ".16x64b", ".16x128b", ".16x256b"};
    static const unsigned REGISTERS[] = {1, 1, 1, 2, 4};
    uniform_operand(warp, in, address);
    Move move = {.start = tensor_address(warp, 0, in, address)};
    while (!mentions(in->op, NAMES[move.shape]))
        move.shape++;
    unsigned count = REGISTERS[move.shape] * strtoul(strstr(in->op->text, ".x") + 2, NULL, 10);
    if (group_size(in, registers) != count || count > 128)
        fail(warp, 0, SIM_FAULT_PTX, "the shape needs %u registers, and at most 128", count);
    move.columns_per_word = mentions(in->op, "pack::16b") ? 2 : 1;
    move.column_count = count * move.columns_per_word * (move.shape >= SHAPE_16X64 ? 2 : 1);
    if (move.shape == SHAPE_16X32X2)
        move.second_half = uniform_operand(warp, in, address + 1);
    /* Hardware faults on this: https://github.com/triton-lang/triton/pull/10321 */
    if ((move.start.column | move.second_half) % move.columns_per_word)
        fail(warp, 0, SIM_FAULT_MISALIGNED,
             "misaligned access: packed halves start at an odd column");
    return move;
}

static void access_move(Warp *warp, const Move *move, Track track, Access access) {
    uint32_t first_own = warp->index % WARPS_PER_GROUP * WARP_SIZE;
    uint32_t lanes = move->shape == SHAPE_32X32 ? WARP_SIZE : BAND_LANES;
    if (move->start.lane % lanes || move->start.lane - first_own >= WARP_SIZE)
        fail(warp, 0, SIM_FAULT_ADDRESS,
             "warp %u has lanes %u to %u of tensor memory, and cannot take %u from lane %u",
             warp->index, first_own, first_own + WARP_SIZE - 1, lanes, move->start.lane);
    TensorAccess now = {tensor_warp_accessor(warp, track, access)};
    access_tensor_memory(&now, warp->block, move->start, move->column_count);
    TensorAddress second = {move->start.lane + lanes - BAND_LANES,
                            move->start.column + move->second_half};
    if (move->shape == SHAPE_32X32 || move->second_half)
        access_tensor_memory(&now, warp->block, second, move->column_count);
}

static Value load_word(const Move *move, const TensorCell *cell) {
    if (move->columns_per_word == 1)
        return (Value){cell->bits, cell->undefined};
    return (Value){(cell[0].bits & 0xFFFF) | cell[1].bits << 16,
                   (cell[0].undefined & 0xFFFF) | cell[1].undefined << 16};
}

static void run_load(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (!gather_warp(warp, in, lanes))
        return;
    Move move = decode_move(warp, in, 1, 0);
    access_move(warp, &move, TRACK_TENSOR_LOADS, ACCESS_READ);
    claim_loaded_registers(warp, in);
    for (unsigned i = 0; i < group_size(in, 0); i++)
        for (unsigned lane = 0; lane < WARP_SIZE; lane++)
            put(warp, in->operands[i], lane, load_word(&move, cell_of(warp, &move, lane, i)));
}

/* The manual does not say what becomes of the high halves of unpacked cells. */
static void store_word(const Move *move, TensorCell *cell, Value value) {
    TensorCell word = {(uint32_t)value.bits, (uint32_t)value.undefined};
    if (move->columns_per_word == 1) {
        *cell = word;
        return;
    }
    cell[0] = (TensorCell){word.bits & 0xFFFF, word.undefined | 0xFFFF0000};
    cell[1] = (TensorCell){word.bits >> 16, word.undefined >> 16 | 0xFFFF0000};
}

static void run_store(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (!gather_warp(warp, in, lanes))
        return;
    unsigned source = in->group_count - 1;
    Move move = decode_move(warp, in, 0, source);
    access_move(warp, &move, TRACK_TENSOR_STORES, ACCESS_WRITE);
    for (unsigned i = 0; i < group_size(in, source); i++)
        for (unsigned lane = 0; lane < WARP_SIZE; lane++)
            store_word(&move, cell_of(warp, &move, lane, i), get(warp, group(in, source)[i], lane));
}

static void run_wait(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (gather_warp(warp, in, lanes))
        wait_for_tensor_moves(warp,
                              mentions(in->op, "::ld") ? TRACK_TENSOR_LOADS : TRACK_TENSOR_STORES);
}

static void run_fence(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (mentions(in->op, "before"))
        fence_before_sync(warp, lanes);
    else
        fence_after_sync(warp, lanes);
}

/* The row of shared memory that tcgen05.cp gives to a lane. */
static unsigned copied_row(const Opcode *op, unsigned lane) {
    if (mentions(op, "warpx4"))
        return lane % 32;
    if (mentions(op, "02_13"))
        return lane % 64;
    return mentions(op, "01_23") ? lane / 64 * 32 + lane % 32 : lane;
}

static void copy_in_block(Warp *warp, unsigned lane, const Instruction *in, Block *block) {
    enum { CHUNK_WORDS = MATRIX_CHUNK_BYTES / 4 };
    TensorAddress to = tensor_address(warp, lane, in, 0);
    if (to.lane || to.column % CHUNK_WORDS)
        fail(warp, lane, SIM_FAULT_MISALIGNED,
             "misaligned access: a copy starts at lane 0 and a multiple of 4 columns");
    SharedMatrix from = tcgen05_matrix(warp, lane, block, 1);
    note_form(warp, lane, "a copy's source: swizzle %u",
              from.row_bytes == MATRIX_CHUNK_BYTES ? 0 : from.row_bytes);
    Accessor reader = tensor_issue_accessor(warp, lane);
    note_shared_user(block, reader.stamp);
    TensorAccess writer = {reader};
    writer.accessor.stamp.access = ACCESS_WRITE;
    unsigned chunks = mentions(in->op, "x256b") ? 2 : 1;
    for (; to.lane < TENSOR_LANES; to.lane++) {
        if (to.lane % BAND_LANES == 0)
            access_tensor_memory(&writer, block, to, chunks * CHUNK_WORDS);
        TensorCell *cell = &block->tensor_memory->cells[to.lane][to.column];
        for (unsigned half = 0; half < chunks; half++) {
            Place chunk = read_line_chunk(&reader, &from, copied_row(in->op, to.lane), half);
            for (unsigned offset = 0; offset < MATRIX_CHUNK_BYTES; offset += 4) {
                Value word = place_load(&chunk, offset, 4);
                *cell++ = (TensorCell){(uint32_t)word.bits, (uint32_t)word.undefined};
            }
        }
    }
}

static void run_copy(Warp *warp, const Instruction *in, LaneMask lanes) {
    EACH_LANE(lane, lanes)
        EACH_LANE(rank, tensor_blocks(warp, lane))
            copy_in_block(warp, lane, in, &warp->block->cluster->blocks[rank]);
    forget_traffic(warp->launch);
}

static void run_commit(Warp *warp, const Instruction *in, LaneMask lanes) {
    EACH_LANE(lane, lanes) {
        uint64_t address = address_operand(warp, lane, in, 0);
        warp->launch->time++;
        Stamp commit = lane_accessor(warp, lane, TRACK_TENSOR_OPERATIONS, ACCESS_READ).stamp;
        EACH_LANE(rank, destination_blocks(warp, lane, in, 1)) {
            uint64_t target = (address & ~(uint64_t)UINT32_MAX) | address_in_block(address, rank);
            mbarrier_commit(warp, mbarrier_at(warp, 1U << lane, in->space, target), commit);
        }
    }
}

#define GROUP "cta_group::1|cta_group::2 "
#define MOVE "sync aligned x1|x2|x4|x8|x16|x32|x64|x128 b32 "
#define SHAPES "32x32b|16x64b|16x128b|16x256b"

const Form TCGEN05_FORMS[] = {
    {"tcgen05 alloc " GROUP "sync aligned shared::cta? b32", "as", run_allocate},
    {"tcgen05 dealloc " GROUP "sync aligned b32", "ss", run_release},
    {"tcgen05 relinquish_alloc_permit " GROUP "sync aligned", "", run_relinquish},
    {"tcgen05 ld " MOVE "pack::16b? " SHAPES, "Da", run_load},
    {"tcgen05 ld " MOVE "pack::16b? 16x32bx2", "Das", run_load},
    {"tcgen05 st " MOVE "unpack::16b? " SHAPES, "aS", run_store},
    {"tcgen05 st " MOVE "unpack::16b? 16x32bx2", "asS", run_store},
    {"tcgen05 wait::ld|wait::st sync aligned", "", run_wait},
    {"tcgen05 fence::before_thread_sync|fence::after_thread_sync", "", run_fence},
    {"tcgen05 cp " GROUP "128x256b|128x128b", "as", run_copy},
    {"tcgen05 cp " GROUP "64x128b warpx2::02_13|warpx2::01_23", "as", run_copy},
    {"tcgen05 cp " GROUP "32x128b warpx4", "as", run_copy},
    {"tcgen05 commit " GROUP "mbarrier::arrive::one shared::cluster? multicast::cluster? b64",
     "a?s", run_commit},
    {NULL},
};
