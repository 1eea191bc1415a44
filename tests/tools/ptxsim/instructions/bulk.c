/* cp.async.bulk and its reductions, bulk groups, and st.async. */
#include "tests/tools/ptxsim/instructions/bulk.h"

#include "tests/tools/ptxsim/instructions/lanewise.h"

enum { SECTOR_BYTES = 32 };

uint32_t destination_blocks(Warp *warp, unsigned lane, const Instruction *in, unsigned mask_index) {
    if (!mentions(in->op, ".multicast")) {
        uint64_t address = address_operand(warp, lane, in, 0) & UINT32_MAX;
        return 1U << locate_block(warp, lane, address)->rank;
    }
    if (mask_index >= in->group_count)
        fail(warp, lane, SIM_FAULT_PTX, "a multicast needs a mask of blocks");
    uint32_t mask = (uint16_t)need(warp, operand(in, mask_index), lane, "a multicast's mask");
    if (!mask || mask >> warp->launch->cluster_size)
        fail(warp, lane, SIM_FAULT_KERNEL, "the mask 0x%x does not suit a cluster of %u blocks",
             mask, warp->launch->cluster_size);
    return mask;
}

static Transfer begin_transfer(Warp *warp, unsigned lane, Accessor reader, Accessor writer) {
    const Opcode *op = warp->launch->current->op;
    reader.stamp.access = ACCESS_READ | ACCESS_ASYNC_PROXY;
    writer.stamp.access = ACCESS_WRITE | ACCESS_ASYNC_PROXY;
    Transfer transfer = {warp, lane, reader, writer, .flushes = true};
    if (mentions(op, "cp.reduce")) {
        transfer.reduction = op;
        transfer.writer.stamp.access |= ACCESS_STRONG;
    }
    return transfer;
}

Transfer begin_load(Warp *warp, unsigned lane, uint32_t rank, unsigned barrier_index,
                    uint32_t bytes) {
    const Instruction *in = warp->launch->current;
    uint64_t address = address_operand(warp, lane, in, barrier_index);
    bool is_for_pair = in->op->block_count == 2;
    /* A pair's multicast signals, in each pair, the block of the same parity as the address. */
    if (mentions(in->op, ".multicast"))
        address = address_in_block(address,
                                   is_for_pair ? (rank & ~1U) | (address >> RANK_SHIFT & 1) : rank);
    Mbarrier *barrier = mbarrier_at(warp, 1U << lane, SPACE_SHARED, address);
    if ((barrier->block->rank ^ rank) > is_for_pair)
        fail(warp, lane, SIM_FAULT_KERNEL,
             "the mbarrier and the destination are in different blocks");
    Accessor copier = mbarrier_start_copy(warp, lane, barrier, bytes);
    note_shared_user(&warp->block->cluster->blocks[rank], copier.stamp);
    return begin_transfer(warp, lane, copier, copier);
}

Transfer begin_store(Warp *warp, unsigned lane) {
    warp->launch->time++;
    Transfer transfer = begin_transfer(warp, lane, lane_accessor(warp, lane, TRACK_BULK_READS, 0),
                                       lane_accessor(warp, lane, TRACK_BULK_WRITES, 0));
    note_shared_user(warp->block, transfer.reader.stamp);
    await_release(warp->launch, transfer.writer.stamp);
    return transfer;
}

static Place locate_chunk(Transfer *transfer, Space space, uint64_t address, uint32_t size) {
    if (space == SPACE_GLOBAL && address / SECTOR_BYTES != transfer->last_sector) {
        transfer->last_sector = address / SECTOR_BYTES;
        transfer->sectors++;
    }
    return locate(transfer->warp, transfer->lane, space, address, size);
}

Place read_chunk(Transfer *transfer, Space space, uint64_t address, uint32_t size) {
    Place place = locate_chunk(transfer, space, address, size);
    if (space == SPACE_SHARED && place.region != &transfer->warp->block->shared)
        fail(transfer->warp, transfer->lane, SIM_FAULT_ADDRESS,
             "a bulk copy cannot read another block's shared memory");
    record_access(&transfer->reader, &place, false);
    return place;
}

static void reduce_chunk(const Transfer *transfer, const Place *place, const Place *source) {
    const Opcode *op = transfer->reduction;
    unsigned size = op->bits / 8;
    for (unsigned offset = 0; offset < CHUNK_BYTES; offset += size) {
        Value old = place_load(place, offset, size);
        Value given = place_load(source, offset, size);
        uint64_t bits = atomic_result(op, transfer->flushes, (Sources){old.bits, given.bits});
        place_store(place, offset, size, (Value){bits, all_if(old.undefined | given.undefined)});
    }
}

void write_chunk(Transfer *transfer, Space space, uint64_t address, const uint8_t *bytes,
                 const uint8_t *state) {
    static const uint8_t DEFINED[CHUNK_BYTES];
    Place place = locate_chunk(transfer, space, address, CHUNK_BYTES);
    state = state ? state : DEFINED;
    if (!place.state && memcmp(state, DEFINED, CHUNK_BYTES) != 0)
        fail(transfer->warp, transfer->lane, SIM_FAULT_KERNEL,
             "a value stored to global memory is undefined, since nothing wrote it to shared "
             "memory: %s",
             describe_place(transfer->warp->launch, &place));
    bool unchanged = !transfer->reduction && !memcmp(place.bytes, bytes, CHUNK_BYTES);
    record_access(&transfer->writer, &place, unchanged);
    transfer->warp->launch->writes++;
    if (transfer->reduction) {
        reduce_chunk(transfer, &place, &(Place){(uint8_t *)bytes, (uint8_t *)state});
        return;
    }
    memcpy(place.bytes, bytes, CHUNK_BYTES);
    if (place.state)
        memcpy(place.state, state, CHUNK_BYTES);
}

static uint32_t size_operand(Warp *warp, unsigned lane, const Instruction *in) {
    uint32_t size = (uint32_t)need(warp, operand(in, 2), lane, "the size of a copy");
    if (size % CHUNK_BYTES)
        fail(warp, lane, SIM_FAULT_KERNEL, "a bulk copy moves a multiple of 16 bytes, not %u",
             size);
    return size;
}

/* Copies from the instruction's source operand. */
static void copy_range(Transfer *transfer, Space to, uint64_t target, Space from, uint32_t size) {
    uint64_t source =
        address_operand(transfer->warp, transfer->lane, transfer->warp->launch->current, 1);
    for (uint32_t offset = 0; offset < size; offset += CHUNK_BYTES) {
        Place chunk = read_chunk(transfer, from, source + offset, CHUNK_BYTES);
        write_chunk(transfer, to, target + offset, chunk.bytes, chunk.state);
    }
}

static void run_load(Warp *warp, const Instruction *in, LaneMask lanes) {
    Space from = mentions(in->op, ".global") ? SPACE_GLOBAL : SPACE_SHARED;
    EACH_LANE(lane, lanes) {
        uint32_t size = size_operand(warp, lane, in);
        Transfer transfer = {0};
        EACH_LANE(rank, destination_blocks(warp, lane, in, 4)) {
            if (from == SPACE_SHARED && rank == warp->block->rank)
                fail(warp, lane, SIM_FAULT_KERNEL,
                     "a copy from shared memory must leave the block");
            transfer = begin_load(warp, lane, rank, 3, size);
            if (from == SPACE_SHARED)
                note_shared_user(warp->block, transfer.reader.stamp);
            uint64_t target = address_in_block(address_operand(warp, lane, in, 0), rank);
            copy_range(&transfer, SPACE_SHARED, target, from, size);
        }
        counts_add_bulk_copy(warp->launch, transfer.sectors, false);
    }
}

static void run_store(Warp *warp, const Instruction *in, LaneMask lanes) {
    EACH_LANE(lane, lanes) {
        Transfer transfer = begin_store(warp, lane);
        copy_range(&transfer, SPACE_GLOBAL, address_operand(warp, lane, in, 0), SPACE_SHARED,
                   size_operand(warp, lane, in));
        counts_add_bulk_copy(warp->launch, transfer.sectors, false);
    }
}

static void run_commit(Warp *warp, const Instruction *in, LaneMask lanes) {
    (void)in;
    uint32_t now = ++warp->launch->time;
    EACH_LANE(lane, lanes)
        commit_group(&warp->threads[lane].bulk_commits, now);
}

static void run_wait(Warp *warp, const Instruction *in, LaneMask lanes) {
    uint64_t groups_left = lanes_of(warp, operand(in, 0))[0];
    Track last = mentions(in->op, ".read") ? TRACK_BULK_READS : TRACK_BULK_WRITES;
    for (Track track = TRACK_BULK_READS; track <= last; track++)
        EACH_LANE(lane, lanes)
            wait_for_groups(&warp->threads[lane].bulk_commits, groups_left,
                            own_time(warp->block->cluster, track, agent_of(warp, lane)));
}

/* st.async: a small store, through the generic proxy, that signals an mbarrier as a copy does. */
static void run_signalling_store(Warp *warp, const Instruction *in, LaneMask lanes) {
    unsigned size = in->op->bits / 8;
    unsigned count = group_size(in, 1);
    EACH_LANE(lane, lanes) {
        uint64_t address = address_operand(warp, lane, in, 0);
        Place place = locate(warp, lane, in->space, address, size * count);
        if (place.space != SPACE_SHARED || warp->launch->cluster_size == 1 ||
            count != in->op->vector)
            fail(warp, lane, SIM_FAULT_KERNEL, "st.async stores a vector to a cluster's memory");
        Transfer transfer =
            begin_load(warp, lane, block_at(warp, place.address)->rank, 2, place.size);
        transfer.writer.stamp.access = ACCESS_WRITE;
        record_access(&transfer.writer, &place, false);
        for (unsigned i = 0; i < count; i++)
            place_store(&place, i * size, size, get(warp, group(in, 1)[i], lane));
    }
}

#define BETWEEN_BLOCKS " shared::cluster shared::cta mbarrier::complete_tx::bytes"

const Form BULK_FORMS[] = {
    {"cp async bulk " TO_SHARED "multicast::cluster? L2::cache_hint?", "aasa?ss", run_load},
    {"cp async bulk" BETWEEN_BLOCKS, "aasa", run_load},
    {"cp async bulk " TO_GLOBAL "L2::cache_hint?", "aas?s", run_store},
    {"cp reduce async bulk " REDUCTIONS "b32|u32|s32|b64|u64" BETWEEN_BLOCKS, "aasa", run_load},
    {"cp reduce async bulk " TO_GLOBAL REDUCTIONS
     "L2::cache_hint? noftz? f16|bf16|f32|f64|b32|u32|s32|b64|u64|s64",
     "aas?s", run_store},
    {"cp async bulk commit_group", "", run_commit},
    {"cp async bulk wait_group read?", "s", run_wait},
    {"cp async bulk prefetch L2 global L2::cache_hint?", "as?s", run_hint},
    {"st async weak|cluster? shared::cluster? mbarrier::complete_tx::bytes v2|v4? "
     "b32|b64|u32|u64|s32|s64|f32|f64",
     "aSa", run_signalling_store},
    {NULL},
};
