/* Tensor copies in tile mode: a box of a tensor moves to or from rows packed in shared memory.
 *
 * Everything moves in chunks of 16 bytes. A load fills what lies outside the tensor. A store skips
 * it, except that it writes the whole of the chunk in which a row ends (triton-lang/triton#11583).
 */
#include "tests/tools/ptxsim/instructions/bulk.h"

enum { SHARED_ALIGNMENT = 128, OUT_OF_BOUNDS_NAN = 0x7FF7, TF32_DROPPED_BITS = 13 };

typedef struct {
    SimTensorMap map;
    Place map_place;
    const SimMapType *type;
    int32_t corner[SIM_MAX_RANK];
    uint32_t counts[SIM_MAX_RANK]; /* of the elements that it takes on each axis */
    uint32_t row_bytes, size_bytes;
    uint32_t shared_address;
} Box;

/* Where a chunk of the box lies. */
typedef struct {
    uint64_t global_address;
    uint32_t shared_address;
    uint32_t inside_bytes; /* how much of its start is within the tensor */
} Chunk;

static void check_box(Warp *warp, unsigned lane, const Box *box) {
    if (box->shared_address % SHARED_ALIGNMENT)
        fail(warp, lane, SIM_FAULT_MISALIGNED,
             "misaligned access: a tensor copy's shared address must be a multiple of 128");
    if ((int64_t)box->corner[0] * box->type->size_bytes % CHUNK_BYTES)
        fail(warp, lane, SIM_FAULT_MISALIGNED,
             "misaligned access: a box must start at a multiple of 16 bytes, not at element %d",
             box->corner[0]);
    if (box->map.swizzle && box->row_bytes != (uint32_t)CHUNK_BYTES << box->map.swizzle)
        fail(warp, lane, SIM_FAULT_PTX, "rows narrower than their swizzle are not simulated");
}

/* `index` is the operand with the map and the coordinates; the other of the first two is shared. */
static Box read_box(Warp *warp, unsigned lane, const Instruction *in, unsigned index) {
    Box box = {.shared_address = (uint32_t)address_operand(warp, lane, in, 1 - index)};
    box.map_place = read_tensor_map(warp, lane, address_operand(warp, lane, in, index), &box.map);
    unsigned rank = box.map.last_axis + 1;
    const char dimensions[] = {'.', (char)('0' + rank), 'd', '\0'};
    if (group_size(in, index) != 1 + rank || !mentions(in->op, dimensions))
        fail(warp, lane, SIM_FAULT_KERNEL, "the tensor map has rank %u", rank);
    box.type = sim_map_type(box.map.type);
    box.row_bytes = box.map.box[0] * box.type->size_bytes;
    uint64_t size_bytes = box.row_bytes;
    for (unsigned axis = 0; axis < rank; axis++) {
        box.corner[axis] = (int32_t)need(warp, group(in, index)[1 + axis], lane, "a coordinate");
        box.counts[axis] = (box.map.box[axis] + box.map.steps[axis] - 1) / box.map.steps[axis];
        size_bytes *= axis ? box.counts[axis] : 1;
    }
    if (size_bytes > warp->launch->shared_bytes)
        fail(warp, lane, SIM_FAULT_ADDRESS, "out-of-bounds access: the box exceeds shared memory");
    box.size_bytes = (uint32_t)size_bytes;
    check_box(warp, lane, &box);
    return box;
}

/* `offset` counts bytes through the box, row after row. */
static Chunk find_chunk(const Box *box, uint32_t offset) {
    const SimTensorMap *map = &box->map;
    int64_t across = (int64_t)box->corner[0] * box->type->size_bytes + offset % box->row_bytes;
    int64_t left = (int64_t)map->sizes[0] * box->type->size_bytes - across;
    bool inside = across >= 0 && left > 0;
    Chunk chunk = {.global_address = map->address + (uint64_t)across};
    uint32_t row = offset / box->row_bytes;
    for (unsigned axis = 1; axis <= map->last_axis; axis++) {
        int64_t at = box->corner[axis] + (int64_t)(row % box->counts[axis]) * map->steps[axis];
        inside &= at >= 0 && at < map->sizes[axis];
        chunk.global_address += (uint64_t)at * map->strides_bytes[axis - 1];
        row /= box->counts[axis];
    }
    if (inside)
        chunk.inside_bytes = left < CHUNK_BYTES ? (uint32_t)left : CHUNK_BYTES;
    /* The swizzle works on the address itself, as wgmma's does. */
    uint32_t address = box->shared_address + offset;
    chunk.shared_address = address ^ ((address >> 7) & (uint32_t)low_bits(map->swizzle)) << 4;
    return chunk;
}

/* To nearest, ties to even. Infinities and NaNs stay as they are. */
static void round_to_tf32(uint8_t *bytes, uint32_t size) {
    for (uint32_t offset = 0; offset < size; offset += 4) {
        uint32_t bits = 0;
        memcpy(&bits, bytes + offset, 4);
        uint32_t dropped = (uint32_t)low_bits(TF32_DROPPED_BITS);
        if ((bits >> 23 & 0xFF) != 0xFF)
            bits = (bits + dropped / 2 + (bits >> TF32_DROPPED_BITS & 1)) & ~dropped;
        memcpy(bytes + offset, &bits, 4);
    }
}

static void load_chunk(Transfer *transfer, const Box *box, Chunk chunk, uint32_t rank) {
    uint16_t fill = box->map.fills_with_nan ? OUT_OF_BOUNDS_NAN : 0;
    uint8_t bytes[CHUNK_BYTES];
    for (unsigned offset = 0; offset < CHUNK_BYTES; offset += sizeof fill)
        memcpy(bytes + offset, &fill, sizeof fill);
    uint32_t piece = chunk.inside_bytes == CHUNK_BYTES ? CHUNK_BYTES : box->type->size_bytes;
    for (uint32_t offset = 0; offset < chunk.inside_bytes; offset += piece) {
        Place source = read_chunk(transfer, SPACE_GLOBAL, chunk.global_address + offset, piece);
        memcpy(bytes + offset, source.bytes, piece);
    }
    if (box->type->name[0] == 't')
        round_to_tf32(bytes, chunk.inside_bytes);
    write_chunk(transfer, SPACE_SHARED, address_in_block(chunk.shared_address, rank), bytes, NULL);
}

static void run_load(Warp *warp, const Instruction *in, LaneMask lanes) {
    EACH_LANE(lane, lanes) {
        Box box = read_box(warp, lane, in, 1);
        Transfer transfer = {0};
        EACH_LANE(rank, destination_blocks(warp, lane, in, 3)) {
            transfer = begin_load(warp, lane, rank, 2, box.size_bytes);
            hold_tensor_map(&transfer, &box.map_place);
            for (uint32_t offset = 0; offset < box.size_bytes; offset += CHUNK_BYTES)
                load_chunk(&transfer, &box, find_chunk(&box, offset), rank);
        }
        counts_add_bulk_copy(warp->launch, transfer.sectors, true);
    }
}

/* The instruction names the operation, and the map its type. */
static Opcode typed_reduction(Warp *warp, unsigned lane, const Box *box) {
    Opcode op = *warp->launch->current->op;
    const Type *type = type_find(box->type->arithmetic, strlen(box->type->arithmetic));
    op.types[0] = type;
    op.source_type = type;
    op.bits = type->bits;
    op.mask = low_bits(type->bits);
    op.is_signed = type->kind == 's';
    bool is_valid = !type->format && type->bits >= 32;
    if (has(&op, MOD_add))
        is_valid = type->format || (is_valid && !(op.is_signed && type->bits == 64));
    else if (has(&op, MOD_min) || has(&op, MOD_max))
        is_valid |= type->format && type->bits == 16;
    else if (has(&op, MOD_inc) || has(&op, MOD_dec))
        is_valid &= type->bits == 32 && !op.is_signed;
    if (!is_valid)
        fail(warp, lane, SIM_FAULT_KERNEL, "this reduction does not take %s", box->type->name);
    return op;
}

static void store_box(Warp *warp, unsigned lane, const Box *box) {
    for (unsigned axis = 0; axis <= box->map.last_axis; axis++)
        if (box->corner[axis] < 0)
            fail(warp, lane, SIM_FAULT_KERNEL, "a tensor store's coordinates cannot be negative");
    Transfer transfer = begin_store(warp, lane);
    hold_tensor_map(&transfer, &box->map_place);
    Opcode reduction;
    if (transfer.reduction) {
        reduction = typed_reduction(warp, lane, box);
        transfer.reduction = &reduction;
        transfer.flushes = strstr(box->type->name, ".ftz");
    }
    for (uint32_t offset = 0; offset < box->size_bytes; offset += CHUNK_BYTES) {
        Chunk chunk = find_chunk(box, offset);
        Place source = read_chunk(&transfer, SPACE_SHARED, chunk.shared_address, CHUNK_BYTES);
        if (chunk.inside_bytes)
            write_chunk(&transfer, SPACE_GLOBAL, chunk.global_address, source.bytes, source.state);
    }
    counts_add_bulk_copy(warp->launch, transfer.sectors, true);
}

static void run_store(Warp *warp, const Instruction *in, LaneMask lanes) {
    EACH_LANE(lane, lanes) {
        Box box = read_box(warp, lane, in, 0);
        store_box(warp, lane, &box);
    }
}

#define TENSOR "async bulk tensor 1d|2d|3d|4d|5d tile? "

const Form TENSOR_FORMS[] = {
    {"cp " TENSOR TO_SHARED "multicast::cluster? cta_group::1|cta_group::2? L2::cache_hint?",
     "ata?ss", run_load},
    {"cp " TENSOR TO_GLOBAL "L2::cache_hint?", "ta?s", run_store},
    {"cp reduce " TENSOR TO_GLOBAL REDUCTIONS "L2::cache_hint?", "ta?s", run_store},
    {"cp prefetch " TENSOR "L2 global L2::cache_hint?", "t?s", run_hint},
    {NULL},
};
