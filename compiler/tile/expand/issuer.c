/* Expands the barriers through which the consumers and the issuer hand sums to each other. A pair
 * uses the first block's `ready`, and each block's own `done`. */
#include "compiler/tile/plan/issuer.h"

#include "compiler/machine/machine.h"
#include "compiler/tile/expand/ops.h"
#include "compiler/tile/expand/tensor_memory.h"
#include "compiler/tile/expand/tiles.h"

/* Which of the places in tensor memory the set with this number takes. */
Value sums_place(Lowering *lowering, Value number) {
    return build_immediate(lowering->builder, OP_AND, 0, number,
                           lowering->plan->roles->sum_sets - 1);
}

static Value barrier_of(Lowering *lowering, Value place, bool is_done) {
    const Roles *roles = lowering->plan->roles;
    uint32_t before = 2 * roles->stages + is_done * MOST_SUM_SETS;
    Value first = shared_address_at(lowering, roles_barriers_start(roles) + before * BARRIER_BYTES);
    return build_binary(lowering->builder, OP_ADD, first,
                        build_immediate(lowering->builder, OP_MUL, 0, place, BARRIER_BYTES));
}

void sums_set_up_barriers(Lowering *lowering) {
    Builder *builder = lowering->builder;
    const Plan *plan = lowering->plan;
    int32_t warps = 1 << (plan->thread_bits - LANE_BITS + plan_is_paired(plan));
    for (uint32_t number = 0; number < 2 * plan->roles->sum_sets; number++) {
        bool is_done = number % 2;
        Value inputs[] = {barrier_of(lowering, build_i32(builder, (int32_t)number / 2), is_done),
                          build_i32(builder, is_done ? 1 : warps)};
        add_with(lowering, "mbarrier.init.shared::cta.b64 [$r0], $r1", inputs, 2, NULL);
    }
}

/* Only now does the issuer know that the consumers have taken the block's columns. */
void lower_sums_wait(Lowering *lowering, const Op *op) {
    Builder *builder = lowering->builder;
    Value number = tile_scalar(lowering, op->operands[0]);
    Value round = build_immediate(builder, OP_SHR, FLAG_UNSIGNED, number,
                                  log2_exact(lowering->plan->roles->sum_sets));
    wait_for_phase(lowering, barrier_of(lowering, sums_place(lowering, number), op->immediate),
                   build_immediate(builder, OP_AND, 0, round, 1));
    if (op->immediate)
        announce_tensor_event(lowering, GUARD_SIGNALLED, ALL_COLUMNS);
    else
        lowering->tensor.start = tensor_memory_start(lowering);
}

void lower_sums_arrive(Lowering *lowering, const Op *op) {
    Builder *builder = lowering->builder;
    Value place = sums_place(lowering, tile_scalar(lowering, op->operands[0]));
    Value barrier = barrier_of(lowering, place, op->immediate);
    bool is_paired = plan_is_paired(lowering->plan);
    if (op->immediate) {
        commit_products(lowering, barrier, NULL,
                        is_paired ? blocks_among(lowering, 3, NULL) : NULL);
        return;
    }
    tensor_hand_over(lowering);
    add_instruction(lowering, "bar.warp.sync -1", 0);
    Value lane = build_immediate(builder, OP_AND, 0, lowering->thread_id, WARP_THREADS - 1);
    if (is_paired)
        barrier = address_in_leader(lowering, barrier);
    add_with(lowering,
             is_paired ? "mbarrier.arrive.shared::cluster.b64 _, [$r0]"
                       : "mbarrier.arrive.shared::cta.b64 _, [$r0]",
             &barrier, 1, build_immediate(builder, OP_EQ, 0, lane, 0));
}
