/* Expands roles, and the mbarriers through which they signal. The consumers are the block's first
 * threads, so their ids need no change. */
#include "compiler/machine/machine.h"
#include "compiler/tile/expand/ops.h"
#include "compiler/tile/expand/tensor_memory.h"
#include "compiler/tile/expand/tiles.h"
#include "compiler/tile/plan/products.h"

#define HOPPER_VERSION 80
/* An address in shared memory names its block from this bit up. */
#define RANK_SHIFT 24

Value cluster_rank(Lowering *lowering) {
    return build_instruction(lowering->builder, "mov.u32 $0, %cluster_ctarank", TYPE(I32), NULL, 0);
}

Value address_in_leader(Lowering *lowering, Value address) {
    return build_immediate(lowering->builder, OP_AND, 0, address, ~(1 << RANK_SHIFT));
}

static Value mask_of_blocks(Lowering *lowering, uint32_t differences) {
    Builder *builder = lowering->builder;
    Value mask = build_i32(builder, 0);
    for (; differences; differences &= differences - 1) {
        Value rank =
            build_immediate(builder, OP_XOR, 0, cluster_rank(lowering), log2_exact(differences));
        Value bit = build_binary(builder, OP_SHL, build_i32(builder, 1), rank);
        mask = build_binary(builder, OP_OR, mask, bit);
    }
    return mask;
}

Value blocks_among(Lowering *lowering, uint32_t differences, const Op *by_maps) {
    Builder *builder = lowering->builder;
    Value mask = mask_of_blocks(lowering, differences);
    if (by_maps) {
        Value own = mask_of_blocks(lowering, plan_is_paired(lowering->plan) ? 3 : 1);
        mask = build_select(builder, tile_scalar(lowering, by_maps), mask, own);
    }
    return build_convert(builder, TYPE(I16), 0, mask);
}

/* The blocks that must all have emptied a slot before this one refills it: see Roles. Threads copy
 * only for their own block. */
static Value signalling_peers(Lowering *lowering, const Op *by_maps) {
    Builder *builder = lowering->builder;
    return build_select(builder, tile_scalar(lowering, by_maps),
                        build_i32(builder, (int32_t)lowering->plan->roles->peers),
                        build_i32(builder, 1));
}

Value signal_address(Lowering *lowering, const Op *signal, Value slot) {
    const Roles *roles = lowering->plan->roles;
    uint32_t start =
        roles_barriers_start(roles) + signal->immediate * roles->stages * BARRIER_BYTES;
    return build_binary(lowering->builder, OP_ADD, shared_address_at(lowering, start), slot);
}

/* Where maps serve all its loads, only the producer's first warp runs. */
bool role_has_other_warps(const Lowering *lowering) {
    return !lowering->is_producer || lowering->plan->roles->has_thread_copies;
}

/* The assembler knows that only one lane wins an election, and so needs no loop around a copy. */
Value elect_in_warp(Lowering *lowering) {
    PtxRequest request = {"elect.sync _|$0, -1", FLAG_DROPPABLE, TYPE(BOOL), 1,
                          .ptx_version = HOPPER_VERSION};
    return build_ptx(lowering->builder, &request)[0];
}

Value elect_in_role(Lowering *lowering) {
    Value is_elected = elect_in_warp(lowering);
    if (!role_has_other_warps(lowering))
        return is_elected;
    return build_binary(lowering->builder, OP_AND, is_elected, lowering->is_first_warp);
}

/* `ordering` is empty, or qualifiers such as ".acquire.cluster". */
static void wait_with(Lowering *lowering, const char *ordering, Value barrier, Value phase) {
    Builder *builder = lowering->builder;
    Op *loop = build_loop(builder, NULL, 0);
    const char *text = job_format(
        lowering->job, "mbarrier.try_wait.parity%s.shared::cta.b64 $0, [$r1], $r2", ordering);
    PtxRequest request = {text,
                          .result_type = TYPE(BOOL),
                          .result_count = 1,
                          .inputs = (Value[]){barrier, phase},
                          .input_count = 2,
                          .ptx_version = HOPPER_VERSION};
    Op *again = build_if(builder, build_unary(builder, OP_NOT, build_ptx(builder, &request)[0]));
    build_terminator(builder, OP_CONTINUE, NULL, 0);
    build_end(builder, again);
    build_terminator(builder, OP_BREAK, NULL, 0);
    build_end(builder, loop);
}

void wait_for_phase(Lowering *lowering, Value barrier, Value phase) {
    wait_with(lowering, "", barrier, phase);
}

/* Lets products read what threads have copied. A pair's threads have fenced their own copies, but
 * those of the other block must be acquired from the cluster. */
static void acquire_copies(Lowering *lowering, Value by_threads, Value barrier, Value phase) {
    if (!plan_is_paired(lowering->plan)) {
        add_with(lowering, "fence.proxy.async.shared::cta", NULL, 0, by_threads);
        return;
    }
    Op *branch = build_if(lowering->builder, by_threads);
    wait_with(lowering, ".acquire.cluster", barrier, phase);
    build_end(lowering->builder, branch);
}

void lower_signal_wait(Lowering *lowering, const Op *op) {
    Value barrier =
        signal_address(lowering, op->operands[0], tile_scalar(lowering, op->operands[1]));
    bool is_for_issuer = !lowering->is_producer && lowering->plan->roles->releases_by_commit;
    Op *branch =
        is_for_issuer ? build_if(lowering->builder, lowering->tensor.is_issuing_warp) : NULL;
    Value phase = tile_scalar(lowering, op->operands[2]);
    wait_for_phase(lowering, barrier, phase);
    if (op->operands[3])
        acquire_copies(lowering, tile_scalar(lowering, op->operands[3]), barrier, phase);
    if (branch)
        build_end(lowering->builder, branch);
}

static Value own_warpgroup(Lowering *lowering) {
    return build_immediate(lowering->builder, OP_SHR, FLAG_UNSIGNED, lowering->warp_start,
                           WARPGROUP_THREAD_BITS);
}

static Value turn_address(Lowering *lowering, Value warpgroup) {
    const Roles *roles = lowering->plan->roles;
    uint32_t start = roles_barriers_start(roles) + 2 * roles->stages * BARRIER_BYTES;
    Value offset = build_immediate(lowering->builder, OP_MUL, 0, warpgroup, BARRIER_BYTES);
    return build_binary(lowering->builder, OP_ADD, shared_address_at(lowering, start), offset);
}

/* The first warpgroup waits for the phase before, so it begins with the turn. */
void wait_for_turn(Lowering *lowering, Value phase) {
    Builder *builder = lowering->builder;
    Value warpgroup = own_warpgroup(lowering);
    Value is_first = build_immediate(builder, OP_XOR, 0, warpgroup, 1);
    phase = build_binary(builder, OP_XOR, phase, is_first);
    wait_for_phase(lowering, turn_address(lowering, warpgroup), phase);
}

void lower_pass_turn(Lowering *lowering, const Op *op) {
    (void)op;
    Builder *builder = lowering->builder;
    Value other =
        turn_address(lowering, build_immediate(builder, OP_XOR, 0, own_warpgroup(lowering), 1));
    Value lane = build_immediate(builder, OP_AND, 0, lowering->thread_id, WARP_THREADS - 1);
    add_with(lowering, "mbarrier.arrive.shared::cta.b64 _, [$r0]", &other, 1,
             build_immediate(builder, OP_EQ, 0, lane, 0));
}

/* Where threads copy, each arrives for itself. Otherwise only the first warp is at work. */
static Value copies_by_threads(Lowering *lowering, const Op *by_maps) {
    if (lowering->plan->roles->has_thread_copies)
        return build_bool(lowering->builder, true);
    return build_unary(lowering->builder, OP_NOT, tile_scalar(lowering, by_maps));
}

/* Each thread arrives once its copies have landed, and again for any padding that it has stored.
 * One thread arrives for the tensor copies. */
static void arrive_filled(Lowering *lowering, const Op *op, Value address) {
    Builder *builder = lowering->builder;
    Value by_threads = copies_by_threads(lowering, op->operands[4]);
    add_with(lowering, "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$r0]", &address, 1,
             by_threads);
    if (lowering->plan->roles->has_padding_stores)
        add_with(lowering, "mbarrier.arrive.shared::cta.b64 _, [$r0]", &address, 1, NULL);
    Value is_first = build_immediate(builder, OP_EQ, 0, lowering->thread_id, 0);
    Value inputs[] = {address, tile_scalar(lowering, op->operands[3])};
    add_with(lowering, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$r0], $r1", inputs, 2,
             is_first);
}

/* One lane of each warp arrives, at each block that fills the slot. */
static void arrive_emptied(Lowering *lowering, const Op *op, Value address) {
    Builder *builder = lowering->builder;
    /* TMA's writes must also follow reads by threads, which go through another proxy. */
    if (op->immediate) {
        add_instruction(lowering, "fence.proxy.async.shared::cta", HOPPER_VERSION);
        add_instruction(lowering, "bar.warp.sync -1", 0);
    }
    Value lane = build_immediate(builder, OP_AND, 0, lowering->thread_id, WARP_THREADS - 1);
    Value peers = signalling_peers(lowering, op->operands[4]);
    Value is_peer = build_unary(builder, OP_LOW_BIT,
                                build_flagged(builder, OP_SHR, FLAG_UNSIGNED, peers, lane));
    Value arrives = build_binary(builder, OP_AND, is_peer, tile_scalar(lowering, op->operands[2]));
    if (lowering->plan->roles->peers == 1) {
        add_with(lowering, "mbarrier.arrive.shared::cta.b64 _, [$r0]", &address, 1, arrives);
        return;
    }
    Value difference =
        build_immediate(builder, OP_AND, 0, lane, (1 << lowering->plan->limits.cluster_bits) - 1);
    Value inputs[] = {address, build_binary(builder, OP_XOR, cluster_rank(lowering), difference)};
    Value remote =
        build_instruction(builder, "mapa.shared::cluster.u32 $0, $r1, $r2", TYPE(I32), inputs, 2);
    add_with(lowering, "mbarrier.arrive.shared::cluster.b64 _, [$r0]", &remote, 1, arrives);
}

/* The products' own arrival, at each block that fills the slots which they read. A pair's read
 * both blocks' slots, and no tile is shared within a pair. */
static void commit_emptied(Lowering *lowering, const Op *op, Value address) {
    uint32_t peers = lowering->plan->roles->peers;
    peers |= plan_is_paired(lowering->plan) ? peers << 1 : 0;
    Value when = op->operands[2] ? tile_scalar(lowering, op->operands[2]) : NULL;
    commit_products(lowering, address, when,
                    peers == 1 ? NULL : blocks_among(lowering, peers, op->operands[4]));
}

/* Both producers of a pair arrive at the first block's barrier. Copies by threads can signal only
 * their own block, so those threads wait for them. */
static void arrive_filled_in_pair(Lowering *lowering, const Op *op, Value address) {
    Builder *builder = lowering->builder;
    address = address_in_leader(lowering, address);
    Value by_threads = copies_by_threads(lowering, op->operands[4]);
    add_with(lowering, "cp.async.wait_all", NULL, 0, by_threads);
    add_with(lowering, "fence.proxy.async.shared::cta", NULL, 0, by_threads);
    add_with(lowering, "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [$r0]", &address, 1,
             by_threads);
    Value is_first = build_immediate(builder, OP_EQ, 0, lowering->thread_id, 0);
    Value inputs[] = {address, tile_scalar(lowering, op->operands[3])};
    add_with(lowering, "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [$r0], $r1", inputs, 2,
             is_first);
}

void lower_arrive(Lowering *lowering, const Op *op) {
    Value address =
        signal_address(lowering, op->operands[0], tile_scalar(lowering, op->operands[1]));
    if (op->operands[0]->immediate && lowering->plan->roles->releases_by_commit)
        commit_emptied(lowering, op, address);
    else if (op->operands[0]->immediate)
        arrive_emptied(lowering, op, address);
    else if (plan_is_paired(lowering->plan))
        arrive_filled_in_pair(lowering, op, address);
    else
        arrive_filled(lowering, op, address);
}

/* One thread sets up the barriers, and every thread that may use them waits for that. */
static void set_up_signals(Lowering *lowering, const Op *op) {
    Builder *builder = lowering->builder;
    const Plan *plan = lowering->plan;
    int pair_bits = plan_is_paired(plan);
    bool has_peers = plan->roles->peers != 1 || pair_bits;
    int32_t by_threads = (1 + plan->roles->has_padding_stores) << PRODUCER_THREAD_BITS;
    Value producers = build_select(builder, copies_by_threads(lowering, op->operands[2]),
                                   build_i32(builder, (by_threads + 1) << pair_bits),
                                   build_i32(builder, 1 << pair_bits));
    int32_t warps = 1 << (plan->thread_bits - LANE_BITS);
    int32_t readers = plan->roles->releases_by_commit ? (int32_t)tensor_issuers(plan) : warps;
    Value consumers =
        build_select(builder, tile_scalar(lowering, op->operands[2]),
                     build_i32(builder, readers * __builtin_popcount(plan->roles->peers)),
                     build_i32(builder, readers));
    Value arrivals[] = {producers, consumers};
    Op *branch = build_if(builder, build_immediate(builder, OP_EQ, 0, lowering->thread_id, 0));
    host_maps_prefetch(lowering, tile_scalar(lowering, op->operands[2]));
    for (int number = 0; number < 2 * plan->roles->stages; number++) {
        Value slot = build_i32(builder, number / 2 * (int32_t)BARRIER_BYTES);
        Value inputs[] = {signal_address(lowering, op->operands[number % 2], slot),
                          arrivals[number % 2]};
        add_with(lowering, "mbarrier.init.shared::cta.b64 [$r0], $r1", inputs, 2, NULL);
    }
    for (int warpgroup = 0; plan->roles->has_turns && warpgroup < 2; warpgroup++) {
        Value inputs[] = {turn_address(lowering, build_i32(builder, warpgroup)),
                          build_i32(builder, warps / 2)};
        add_with(lowering, "mbarrier.init.shared::cta.b64 [$r0], $r1", inputs, 2, NULL);
    }
    if (plan->roles->has_issuer)
        sums_set_up_barriers(lowering);
    /* TMA reaches the barriers through its own proxy, and other blocks through the cluster. */
    add_instruction(lowering, "fence.proxy.async.shared::cta", HOPPER_VERSION);
    if (has_peers)
        add_instruction(lowering, "fence.mbarrier_init.release.cluster", HOPPER_VERSION);
    build_end(builder, branch);
    if (!has_peers) {
        build_op(builder, &(Op){.code = OP_BARRIER, .type = TYPE(NONE)});
        return;
    }
    add_instruction(lowering, "barrier.cluster.arrive.relaxed", HOPPER_VERSION);
    add_instruction(lowering, "barrier.cluster.wait", HOPPER_VERSION);
}

static void trade_registers(Lowering *lowering, const char *direction, uint32_t count) {
    const Plan *plan = lowering->plan;
    if (roles_launch_registers(plan, plan->roles->blocks))
        add_instruction(
            lowering,
            job_format(lowering->job, "setmaxnreg.%s.sync.aligned.u32 %u", direction, count),
            HOPPER_VERSION);
}

static void lower_role(Lowering *lowering, const Region *region) {
    for (const Op *op = region->first; op != region->last; op = op->next)
        lower_op(lowering, op);
}

static void lower_producer(Lowering *lowering, const Op *op, Value warp) {
    Builder *builder = lowering->builder;
    const Plan *plan = lowering->plan;
    Value thread_id = lowering->thread_id;
    Plan narrower = *plan;
    narrower.thread_bits = PRODUCER_THREAD_BITS;
    trade_registers(lowering, "dec", roles_producer_registers(plan->roles, plan->roles->blocks));
    lowering->is_first_warp =
        build_immediate(builder, OP_EQ, 0, warp, 1 << (plan->thread_bits - LANE_BITS));
    Op *branch = build_if(builder, build_binary(builder, OP_OR, lowering->is_first_warp,
                                                copies_by_threads(lowering, op->operands[2])));
    lowering->thread_id =
        build_immediate(builder, OP_AND, 0, thread_id, (1 << PRODUCER_THREAD_BITS) - 1);
    lowering->plan = &narrower;
    lowering->is_producer = true;
    lower_role(lowering, &op->regions[0]);
    lowering->is_producer = false;
    lowering->plan = plan;
    lowering->thread_id = thread_id;
    build_end(builder, branch);
}

/* The issuer is the block's last warp. It keeps the registers that it starts with. */
static void lower_issuer(Lowering *lowering, const Op *op) {
    Builder *builder = lowering->builder;
    Value leads = build_bool(builder, true);
    if (plan_is_paired(lowering->plan))
        leads = build_immediate(builder, OP_EQ, 0,
                                build_immediate(builder, OP_AND, 0, cluster_rank(lowering), 1), 0);
    Op *branch = build_if(builder, leads);
    lowering->tensor.is_issuing_warp = build_bool(builder, true);
    lowering->is_producer = true;
    lower_role(lowering, &op->regions[1]);
    lowering->is_producer = false;
    build_end(builder, branch);
}

static void lower_helpers(Lowering *lowering, const Op *op, Value warp) {
    Builder *builder = lowering->builder;
    const Plan *plan = lowering->plan;
    if (!plan->roles->has_issuer) {
        lower_producer(lowering, op, warp);
        return;
    }
    int others = ((1 << plan->thread_bits) + (1 << PRODUCER_THREAD_BITS)) / WARP_THREADS;
    Op *branch = build_if(builder, build_immediate(builder, OP_LT, FLAG_UNSIGNED, warp, others));
    lower_producer(lowering, op, warp);
    build_else(builder, branch);
    lower_issuer(lowering, op);
    build_end(builder, branch);
}

/* The shuffle shows the assembler that a warp takes a branch on this as one. */
static Value own_warp(Lowering *lowering) {
    Builder *builder = lowering->builder;
    Value warp = build_immediate(builder, OP_SHR, FLAG_UNSIGNED, lowering->thread_id, LANE_BITS);
    return build_shuffle(builder, SHUFFLE_INDEX, warp, build_i32(builder, 0));
}

static void note_warp(Lowering *lowering, Value warp) {
    lowering->is_first_warp = build_immediate(lowering->builder, OP_EQ, 0, warp, 0);
    lowering->warp_start = build_immediate(lowering->builder, OP_SHL, 0, warp, LANE_BITS);
}

void find_own_warp(Lowering *lowering) {
    note_warp(lowering, own_warp(lowering));
}

void lower_roles(Lowering *lowering, const Op *op) {
    Builder *builder = lowering->builder;
    const Plan *plan = lowering->plan;
    set_up_signals(lowering, op);
    Value warp = own_warp(lowering);
    int consumer_warps = 1 << (plan->thread_bits - LANE_BITS);
    Op *branch =
        build_if(builder, build_immediate(builder, OP_GE, FLAG_UNSIGNED, warp, consumer_warps));
    lower_helpers(lowering, op, warp);
    build_else(builder, branch);
    trade_registers(lowering, "inc", roles_consumer_registers(plan, plan->roles->blocks));
    note_warp(lowering, warp);
    tensor_memory_reserve(lowering);
    lower_role(lowering, &op->regions[op_region_count(op) - 1]);
    if (plan_is_paired(plan))
        tensor_hand_over(lowering);
    else
        tensor_memory_release(lowering);
    build_end(builder, branch);
    if (plan_is_paired(plan)) {
        note_warp(lowering, warp);
        tensor_memory_release_pair(lowering);
    }
}
