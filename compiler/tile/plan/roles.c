/* Decides whether a kernel gets a producer role, and which of its loads use tensor maps. */
#include "compiler/tile/plan/roles.h"

#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/plan/issuer.h"
#include "compiler/tile/plan/loops.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/products.h"

/* A loop that is known to be no longer than this has nothing to gain from a producer. */
#define MOST_SHORT_ITERATIONS 3
#define REGISTERS_BESIDE_WGMMA 26
#define NO_MAP_REASON                                                                              \
    "that takes a tiled view that is made outside the loop, pads with zeros and is aligned to 16 " \
    "bytes"

uint32_t roles_launch_registers(const Plan *plan, uint32_t blocks) {
    /* Registers are given out to four warps at a time, so an issuer counts as four. */
    uint32_t helpers = (1u + plan->roles->has_issuer) << PRODUCER_THREAD_BITS;
    uint32_t threads = (1u << plan->thread_bits) + helpers;
    uint32_t share = REGISTERS_PER_MULTIPROCESSOR / threads / blocks;
    return share > MOST_REGISTERS ? 0 : share - share % REGISTER_GRANULE;
}

uint32_t roles_consumer_registers(const Plan *plan, uint32_t blocks) {
    uint32_t launch = roles_launch_registers(plan, blocks);
    uint32_t kept = roles_producer_registers(plan->roles, blocks);
    if (launch <= kept)
        return launch ? 0 : MOST_REGISTERS;
    uint32_t gained = (launch - kept) >> (plan->thread_bits - PRODUCER_THREAD_BITS);
    return smaller(launch + gained - gained % REGISTER_GRANULE, MOST_REGISTERS + 1);
}

/* The assembler wants each wgmma to fit the registers that the kernel starts with. */
static uint32_t widest_wgmma_registers(const Plan *plan) {
    uint32_t most = 0;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        const MmaPlan *mma = op->code == OP_MMA ? plan_of(plan, op)->mma : NULL;
        if (!mma || mma->kind != MMA_WARPGROUP)
            continue;
        uint32_t own_columns = layout_register_mask(&mma->layout) & field_mask(mma->columns);
        uint32_t sums = (2u << __builtin_popcount(own_columns)) * type_bits(op->type) / 32;
        most = larger(most, sums + (mma->operands[0].described ? 0 : 4));
    }
    return most + REGISTERS_BESIDE_WGMMA;
}

bool roles_have_registers(const Plan *plan, uint32_t blocks) {
    uint32_t launch = roles_launch_registers(plan, blocks);
    return (!launch || widest_wgmma_registers(plan) <= launch) &&
           plan->tile_registers + plan->spare_registers <= roles_consumer_registers(plan, blocks);
}

/* An op may leave a branch, or pass a `return` or an assert, if it does no harm where it is not
 * needed. A promise would, since it may be false there. */
static bool is_invariant(const Plan *plan, const Op *op, bool is_guarded) {
    bool is_harmless =
        op_is_pure(op) && !op_has(op, TRAIT_PROMISE) && !plan_of(plan, op)->loop_depth;
    bool can_move = op->parent->owner || is_guarded
                        ? is_harmless
                        : op->code != OP_TOKEN_AFTER && op->code != OP_WAIT_FOR_PRIOR_GRID;
    if (!can_move || !plan_is_early(plan, op, SCOPE_OF_KERNEL) || op->type == TYPE(NONE) ||
        plan_holds_data(plan, op))
        return false;
    for (uint32_t index = 0; index < op->operand_count; index++) {
        if (op->operands[index] && !plan_of(plan, op->operands[index])->is_invariant)
            return false;
    }
    return true;
}

/* The rank chooses only strips, and those pass through control flow only as tiles. So the indices
 * of views are found to depend on it without following loops and branches. */
static void trace_sources(const Plan *plan) {
    const Region *body = &plan->function->body;
    for (uint32_t index = 0; index < body->argument_count; index++)
        plan_of(plan, body->arguments[index])->is_invariant = true;
    bool is_guarded = false;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        ValuePlan *own = plan_of(plan, op);
        own->is_invariant = is_invariant(plan, op, is_guarded);
        is_guarded |= op->code == OP_RETURN || op->code == OP_ASSERT;
        own->rank_bits = op->code == OP_CLUSTER_RANK ? 1u << op->immediate : 0;
        for (uint32_t index = 0; index < op->operand_count; index++)
            own->rank_bits |=
                op->operands[index] ? plan_of(plan, op->operands[index])->rank_bits : 0;
    }
}

static bool same_map(const TensorMap *left, const TensorMap *right) {
    return left->view == right->view && left->box_mask == right->box_mask &&
           left->shared_ranks == right->shared_ranks && left->part_mask == right->part_mask &&
           left->half_mask == right->half_mask && left->swizzle_bits == right->swizzle_bits &&
           memcmp(left->axes, right->axes, sizeof(left->axes)) == 0;
}

/* A map for a view that changes in each iteration would cost more than its copy. Blocks need not
 * agree on whether a later view fits a map, so they cannot share its copies. */
static TensorMap *find_map(const Plan *plan, Roles *roles, const Ring *ring, const Op *load,
                           bool may_multicast) {
    TensorMap map;
    bool is_invariant = plan_of(plan, load->operands[0])->is_invariant;
    if ((!is_invariant && loop_holds(ring->loop, load->operands[0])) ||
        !tensor_map_describe(plan, load, may_multicast && is_invariant, &map))
        return NULL;
    for (uint32_t index = 0; index < roles->maps.count; index++) {
        if (same_map(roles->maps.items[index], &map))
            return roles->maps.items[index];
    }
    if (roles->maps.count == MOST_TENSOR_MAPS)
        return NULL;
    map.number = roles->maps.count;
    map.kind = is_invariant ? MAP_AT_START : MAP_BEFORE_LOOP;
    if (is_invariant)
        host_map_assign(plan, &map);
    LIST_PUSH(plan->job, roles->maps, job_copy(plan->job, &map, 1, sizeof(map)));
    return roles->maps.items[map.number];
}

static uint32_t slot_bytes_of(const Plan *plan, const Op *load) {
    return larger(load_buffer_bytes(plan, load), STAGE_ALIGNMENT);
}

/* Where three whole stages cannot fit, an iteration takes several slots in turn. A new one begins
 * at each load that always runs and follows the last use of all those before it, as V follows K.
 * Returns the bytes of the largest. */
static uint32_t split_into_slots(const Plan *plan, Ring *ring) {
    /* A lone warpgroup of tcgen05's consumers needs a second block beside it: see place_roles. */
    uint32_t budget_bytes = plan->shared_budget_bytes;
    if (plan->tensor_memory)
        budget_bytes = smaller(budget_bytes, shared_for_each(plan->job->target, 2));
    bool is_split = !ring->overlapped && 3 * ring->stage_bytes > budget_bytes;
    for (uint32_t index = 1; index < ring->loads.count; index++)
        is_split &= plan_of(plan, ring->loads.items[index - 1])->position <
                    plan_of(plan, ring->loads.items[index])->position;
    int slot_number = 0;
    uint32_t busy_until = 0;
    uint32_t size_bytes = 0;
    uint32_t most_bytes = 0;
    for (uint32_t index = 0; index < ring->loads.count; index++) {
        const Op *load = ring->loads.items[index];
        const ValuePlan *own = plan_of(plan, load);
        if (is_split && index && load->parent == ring->loop->regions &&
            busy_until < own->position) {
            slot_number++;
            size_bytes = 0;
        }
        own->memory->slot_number = slot_number;
        busy_until = larger(busy_until, own->last_use);
        size_bytes = smaller(size_bytes + slot_bytes_of(plan, load), ring->stage_bytes);
        most_bytes = larger(most_bytes, size_bytes);
    }
    ring->slots_an_iteration = slot_number + 1;
    return most_bytes;
}

/* Whether the op passes a tile through shared memory. */
static bool needs_barriers(const Plan *plan, const Op *op) {
    for (int side = 0; op->code == OP_MMA && side < 2; side++) {
        const MmaOperand *operand = &plan_of(plan, op)->mma->operands[side];
        if (operand->described && !operand->prepared_before && !plan_is_staged(plan, operand->root))
            return true;
    }
    return plan_of(plan, op)->exchange_bytes != 0;
}

/* Warpgroups that start a product together also end it together, and then leave the tensor cores
 * idle through the math that follows, as in attention. Taking turns sets them apart. It is of no
 * use where barriers bring them together again. */
static bool gains_by_turns(const Plan *plan, const Ring *ring) {
    const ValuePlan *span = plan_of(plan, ring->loop);
    const Op *first = NULL;
    bool has_math = false;
    for (uint32_t position = span->position + 1; position < span->end; position++) {
        const Op *op = plan->ops.items[position];
        if (needs_barriers(plan, op))
            return false;
        if (op->code == OP_MMA && !first)
            first = op;
        has_math |= first && op_has(op, TRAIT_MATH) && plan_is_large(plan, op->type);
    }
    return plan->has_warpgroup_mma && plan->thread_bits == ROOMY_THREAD_BITS && !ring->overlapped &&
           has_math && first->parent == ring->loop->regions &&
           mma_is_asynchronous(plan_of(plan, first)->mma);
}

static uint32_t outermost_end(const Plan *plan, const Op *op) {
    while (op->parent->owner)
        op = op->parent->owner;
    return plan_of(plan, op)->end;
}

bool load_is_gathered(const Plan *plan, const Op *load) {
    for (uint32_t index = 0; index < load->operand_count; index++) {
        if (load->operands[index] && plan_holds_data(plan, load->operands[index]))
            return true;
    }
    return false;
}

static bool has_early_exit(const Plan *plan, const Op *loop) {
    const ValuePlan *span = plan_of(plan, loop);
    for (uint32_t position = span->position + 1; position < span->end; position++) {
        if (op_has(plan->ops.items[position], TRAIT_TERMINATOR) &&
            plan->ops.items[position]->code != OP_YIELD)
            return true;
    }
    return false;
}

/* Returns the peers from which each iteration gets a part of some tile. */
static uint32_t map_ring(const Plan *plan, Roles *roles, const Ring *ring, bool may_multicast) {
    uint32_t peers = 1;
    may_multicast &= !has_early_exit(plan, ring->loop) && ring->slots_an_iteration == 1;
    for (uint32_t index = 0; index < ring->loads.count; index++) {
        const Op *load = ring->loads.items[index];
        bool always_runs = load->parent == ring->loop->regions;
        TensorMap *map = find_map(plan, roles, ring, load, may_multicast && always_runs);
        plan_of(plan, load)->memory->map = map;
        roles->has_thread_copies |= !map || map->kind == MAP_BEFORE_LOOP;
        roles->has_gathers |= load_is_gathered(plan, load);
        roles->has_padding_stores |= !load_pads_with_zeros(load);
        peers |= map ? tensor_map_peers(map) : 0;
    }
    return peers;
}

/* A block signals its peers once an iteration. Only their copies keep it from doing so a phase too
 * soon, so every iteration of every loop must take copies from them all. False if that fails. */
static bool map_rings(const Plan *plan, Roles *roles, bool may_multicast) {
    roles->maps.count = 0;
    roles->has_thread_copies = false;
    for (uint32_t index = 0; index < roles->rings.count; index++) {
        uint32_t peers = map_ring(plan, roles, roles->rings.items[index], may_multicast);
        if (index && peers != roles->peers)
            return false;
        roles->peers = peers;
    }
    return true;
}

/* A call keeps the assembler from trading registers, and a `return` in a loop could leave
 * slots that are never released. */
static const char *kernel_obstacle(const Plan *plan) {
    if (plan->thread_bits > ROOMY_THREAD_BITS)
        return "more than 8 warps leave no registers for a producer; ask for fewer";
    if (plan->thread_bits < PRODUCER_THREAD_BITS)
        return "roles trade registers between groups of 4 warps; ask for that many";
    for (uint32_t position = 0; position + 1 < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if (op->code == OP_ASSERT && !plan_traps_silently(plan))
            return "the kernel has an assert, whose message takes a call; do without it";
        if (op->code == OP_PRINT || (op->code == OP_RETURN && plan_of(plan, op)->loop_depth))
            return "the kernel prints, or returns from within a loop";
    }
    return NULL;
}

/* One warpgroup copies as fast as the tensor cores read, but only in vectors of 16 bytes. */
static bool has_narrow_copies(const Plan *plan, const Roles *roles) {
    for (uint32_t number = 0; number < roles->rings.count; number++) {
        const OpList *loads = &roles->rings.items[number]->loads;
        for (uint32_t index = 0; index < loads->count; index++) {
            const Op *load = loads->items[index];
            const MemoryPlan *memory = plan_of(plan, load)->memory;
            bool is_small = memory->holds_scales || slot_bytes_of(plan, load) <= STAGE_ALIGNMENT;
            if (memory_copy_bits(memory) + element_log2(load->type) < VECTOR_BYTES_LOG2 &&
                !is_small)
                return true;
        }
    }
    return false;
}

static const char *choose_roles(Plan *plan, Roles *roles) {
    const char *obstacle = kernel_obstacle(plan);
    if (obstacle)
        return obstacle;
    dependences_find_early(plan, NULL, NULL);
    for (uint32_t index = 0; index < roles->rings.count; index++) {
        if (!dependences_allow_ring(plan, roles->rings.items[index], NULL, SCOPE_OF_KERNEL))
            return "they depend on a large or carried tile, a product or a store before them";
    }
    trace_sources(plan);
    roles->has_issuer = issuer_suits(plan, roles);
    if (roles->has_issuer)
        pair_blocks(plan, roles);
    if (!map_rings(plan, roles, true))
        map_rings(plan, roles, false);
    /* Beside mma.sync, a producer with no maps would only move the same copies to other warps. */
    if (!roles->maps.count && (!plan_has_descriptors(plan) || has_narrow_copies(plan, roles)))
        return NO_MAP_REASON;
    if (!roles->maps.count)
        roles_report(plan, roles, NO_MAP_REASON);
    plan->roles = roles;
    bulk_store_choose(plan);
    return NULL;
}

static bool may_run_long(const Plan *plan, const Op *loop) {
    return plan_of(plan, loop)->loop_depth ||
           loop_most_iterations(plan, loop, MOST_SHORT_ITERATIONS + 1) > MOST_SHORT_ITERATIONS;
}

/* Where the chip has wgmma, only small products are left to mma.sync. */
bool roles_suit_products(const Plan *plan) {
    if (!job_has(plan->job, FEATURE_TMA))
        return false;
    if (job_has(plan->job, FEATURE_WGMMA))
        return plan->has_warpgroup_mma;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if (op->code == OP_MMA && plan_of(plan, op)->mma->kind != MMA_SCALAR)
            return true;
    }
    return false;
}

void plan_roles(Plan *plan) {
    if (!roles_suit_products(plan))
        return;
    Roles *roles = JOB_NEW(plan->job, Roles);
    bool has_long_loop = false;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        Ring *ring = op_is_loop(op) ? plan_of(plan, op)->loop->ring : NULL;
        if (!ring)
            continue;
        LIST_PUSH(plan->job, roles->rings, ring);
        roles->stage_bytes = larger(roles->stage_bytes, split_into_slots(plan, ring));
        ring->takes_turns = gains_by_turns(plan, ring);
        roles->has_turns |= ring->takes_turns;
        has_long_loop |= may_run_long(plan, op);
        roles->last = outermost_end(plan, op);
    }
    const char *obstacle = has_long_loop ? choose_roles(plan, roles) : NULL;
    if (obstacle)
        roles_report(plan, roles, obstacle);
}

void roles_report(const Plan *plan, const Roles *roles, const char *obstacle) {
    job_remark(plan->job, roles->rings.items[0]->loop->location, "the loads do not use TMA: %s",
               obstacle);
}
