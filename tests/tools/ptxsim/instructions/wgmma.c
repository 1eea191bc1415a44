/* wgmma: the asynchronous matrix product of four warps.
 *
 * Each warp works out its 16 rows when it issues the instruction. What makes it asynchronous is
 * checked instead of acted out: until the wait, nothing else may touch its registers or write its
 * shared memory. */
#include "tests/tools/ptxsim/instructions/shared_matrix.h"

enum { WARP_ROWS = 16 };

static bool a_is_in_registers(const Instruction *in) {
    return group_size(in, 1) > 1;
}

static uint64_t immediate(const Warp *warp, const Instruction *in, unsigned index) {
    return index < in->group_count ? lanes_of(warp, operand(in, index))[0] : 0;
}

/* `side` is 0 for A and 1 for B. */
static void read_shared(Warp *warp, const Instruction *in, unsigned side, uint64_t descriptor,
                        Line *lines) {
    SharedMatrix matrix = decode_shared_matrix(warp->block, descriptor);
    matrix.transposed = immediate(warp, in, 6 + (side && !a_is_in_registers(in))) & 1;
    matrix.first_line = side ? 0 : WARP_ROWS * (warp->index % WARPS_PER_GROUP);
    matrix.line_count = side ? in->op->n : WARP_ROWS;
    const Type *type = in->op->types[1 + side];
    Accessor reader = warp_accessor(warp, TRACK_MULTIPLIES, ACCESS_READ | ACCESS_ASYNC_PROXY);
    read_shared_matrix(&reader, &matrix, (Packing){type, type->bits, in->op->k / 2}, lines);
}

static uint64_t uniform_operand(Warp *warp, const Instruction *in, unsigned index) {
    uint64_t value = need(warp, operand(in, index), 0, "an operand of wgmma");
    uint64_t mask = index == 3 ? 1 : UINT64_MAX;
    for (unsigned lane = 1; lane < WARP_SIZE; lane++)
        if ((need(warp, operand(in, index), lane, "an operand of wgmma") ^ value) & mask)
            fail(warp, lane, SIM_FAULT_KERNEL, "operand %u differs between lanes", index + 1);
    return value & mask;
}

static void check_multiply(Warp *warp, const Instruction *in) {
    const Opcode *op = in->op;
    if (op->n % 8 || !op->n || op->n > MAX_COLUMNS || op->k * op->types[1]->bits != 8 * DEPTH_BYTES)
        fail(warp, 0, SIM_FAULT_PTX, "wgmma has no such shape");
    if ((warp->index | (WARPS_PER_GROUP - 1)) >= warp->launch->warp_count)
        fail(warp, 0, SIM_FAULT_KERNEL, "wgmma needs a whole group of four warps");
}

static void run_multiply(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (!gather_warp(warp, in, lanes))
        return;
    check_multiply(warp, in);
    claim_multiply_registers(warp, in);
    note_warpgroup_step(warp, pc_of(warp, in));
    const Opcode *op = in->op;
    Product *product = begin_product(warp, in);
    product->rows = WARP_ROWS;
    for (unsigned side = a_is_in_registers(in); side < 2; side++)
        read_shared(warp, in, side, uniform_operand(warp, in, 1 + side),
                    side ? product->b : product->a);
    if (a_is_in_registers(in))
        read_fragments(warp, product, 1, op->types[1], product->a, WARP_ROWS);
    if (((int32_t)immediate(warp, in, 4) < 0) != ((int32_t)immediate(warp, in, 5) < 0))
        for (unsigned i = 0; i < WARP_ROWS * product->depth; i++)
            product->a[i % WARP_ROWS].values[i / WARP_ROWS] *= -1;
    accumulate(warp, product, uniform_operand(warp, in, 3) ? 0 : -1);
    /* The tensor cores read shared memory their own way, free of bank conflicts. */
    forget_traffic(warp->launch);
}

static void run_fence(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (!gather_warp(warp, in, lanes))
        return;
    warp->multiply_fences++;
    warp->fence_is_open = true;
}

static void run_commit(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (!gather_warp(warp, in, lanes))
        return;
    commit_group(&warp->multiply_commits, ++warp->launch->time);
    warp->fence_is_open = false;
    if (warp->launch->request->allow_warpgroup_release)
        wake_block(warp->block);
}

/* The manual has a warp wait only for its own products. CUTLASS relies on more: that the other
 * warps of the group have then read their operands too. Says whether they have all got that far. */
static bool wait_for_warpgroup(Warp *warp, uint64_t groups_left) {
    if (groups_left >= warp->multiply_commits.count)
        return true;
    uint64_t group = warp->multiply_commits.count - 1 - groups_left;
    const Warp *first = warp - warp->index % WARPS_PER_GROUP;
    for (const Warp *other = first; other < first + WARPS_PER_GROUP; other++) {
        if (other - warp->block->warps >= warp->launch->warp_count ||
            other->multiply_commits.count <= group)
            return false;
        uint32_t time = other->multiply_commits.items[group];
        order_note(warp, ALL_LANES, TRACK_MULTIPLIES, other->agent, time);
        order_note(warp, ALL_LANES, TRACK_PROGRESS, other->agent, time);
    }
    return true;
}

static void run_wait(Warp *warp, const Instruction *in, LaneMask lanes) {
    if (!gather_warp(warp, in, lanes))
        return;
    uint64_t groups_left = immediate(warp, in, 0);
    if (warp->launch->request->allow_warpgroup_release && !wait_for_warpgroup(warp, groups_left))
        suspend(warp, in, ALL_LANES);
    else
        wait_for_groups(&warp->multiply_commits, groups_left,
                        own_time(warp->block->cluster, TRACK_MULTIPLIES, warp->agent));
}

#define WGMMA "wgmma mma_async sync aligned m64n* "

const Form WGMMA_FORMS[] = {
    {WGMMA "f16|f32 f16 f16", "DSsssss?s", run_multiply},
    {WGMMA "f32 bf16 bf16", "DSsssss?s", run_multiply},
    {WGMMA "f32 tf32 tf32", "DSssss", run_multiply},
    {WGMMA "f16|f32 e4m3|e5m2 e4m3|e5m2", "DSssss", run_multiply},
    {WGMMA "satfinite? s32 s8|u8 s8|u8", "DSss", run_multiply},
    {"wgmma fence sync aligned", "", run_fence},
    {"wgmma commit_group sync aligned", "", run_commit},
    {"wgmma wait_group sync aligned", "s", run_wait},
    {NULL},
};
