/* Chooses the size of the block and its share of the multiprocessor. */
#include "compiler/tile/plan/bandwidth.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/tensor_memory.h"

#define USUAL_WARP_BITS 2
/* Elements a thread: enough for wide accesses, and at most what its registers hold. */
#define FEWEST_ELEMENT_BITS 2
#define MOST_ELEMENT_BITS 5
#define MOST_ACCUMULATOR_BITS 7
/* A chunk of a large tile gives each thread 16 elements. */
#define CHUNK_REGISTER_BITS 4

#define RESERVED_SHARED_BYTES 1024u

static void add_hints(Hints *sum, const Hints *hints) {
    sum->occupancy = hints->occupancy ? hints->occupancy : sum->occupancy;
    sum->warps = hints->warps ? hints->warps : sum->warps;
    sum->cluster_blocks = hints->cluster_blocks ? hints->cluster_blocks : sum->cluster_blocks;
    sum->stages = hints->stages ? hints->stages : sum->stages;
    sum->registers = hints->registers ? hints->registers : sum->registers;
    sum->others += hints->others;
}

Hints plan_hints(const Job *job, const Function *kernel) {
    const Signature *signature = &kernel->signature;
    const uint32_t chips[] = {0, job->target->sm};
    Hints sum = {0};
    for (size_t chip = 0; chip < COUNT_OF(chips); chip++) {
        for (uint32_t index = 0; index < signature->hint_count; index++) {
            if (signature->hints[index].sm == chips[chip])
                add_hints(&sum, &signature->hints[index]);
        }
    }
    return sum;
}

static int clamp(int value, int low, int high) {
    return smaller(larger(value, low), high);
}

/* Whether a thread for each element would leave room for fewer blocks than the chip allows. Such
 * small blocks have few bytes in flight, so their number counts. */
static bool runs_out_of_threads(const Plan *plan, int bits) {
    const Target *target = plan->job->target;
    return target->threads_per_multiprocessor >> bits < target->blocks_per_multiprocessor;
}

/* Of the elements that a thread should take of a small tile. Several make for wide accesses, and
 * keep a reduction in one warp. Where they do neither, or each needs much math, threads are better.
 */
static int fewest_element_bits(const Plan *plan, int bits) {
    bool has_vectors = false;
    bool has_reduction = false;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if ((op->code == OP_REDUCE || op->code == OP_SCAN) && bits <= LANE_BITS + 1)
            return 1;
        if (op_accesses_memory(op) && plan_of(plan, op)->memory->vector_bits)
            has_vectors = true;
        has_reduction |= op->code == OP_REDUCE;
    }
    bool fills_vectors = has_vectors && bits >= LANE_BITS + FEWEST_ELEMENT_BITS;
    if (fills_vectors && !plan->has_math)
        return FEWEST_ELEMENT_BITS;
    return has_reduction && runs_out_of_threads(plan, bits);
}

static int warp_bits_for(int bits, int fewest_bits, int most_bits) {
    int spread = clamp(bits - LANE_BITS - fewest_bits, 0, USUAL_WARP_BITS);
    return clamp(bits - LANE_BITS - most_bits, spread, MOST_THREAD_BITS - LANE_BITS);
}

static bool is_warp_count(uint32_t warps) {
    return warps && warps <= 32 && !(warps & (warps - 1));
}

uint32_t shared_for_each(const Target *target, uint32_t blocks) {
    return (target->total_shared_bytes + RESERVED_SHARED_BYTES) / blocks - RESERVED_SHARED_BYTES;
}

uint32_t registers_for_each(const Plan *plan, uint32_t blocks) {
    uint32_t share = (REGISTERS_PER_MULTIPROCESSOR >> plan->thread_bits) / blocks;
    return smaller(share - share % REGISTER_GRANULE, MOST_REGISTERS);
}

uint32_t plan_chunk_bits(const Plan *plan, const Layout *layout) {
    if (layout->reg_bits <= plan->register_limit_bits)
        return 0;
    return layout_register_mask(layout) & ~layout_index_of(layout, (1u << CHUNK_REGISTER_BITS) - 1);
}

/* More blocks on a multiprocessor leave each less shared memory. */
static void share_multiprocessor(Plan *plan, uint32_t wanted) {
    const Job *job = plan->job;
    int most_blocks = smaller(job->target->blocks_per_multiprocessor,
                              job->target->threads_per_multiprocessor >> plan->thread_bits);
    most_blocks = smaller(most_blocks, plan->limits.most_blocks);
    plan->occupancy = wanted < (uint32_t)most_blocks ? wanted : (uint32_t)most_blocks;
    plan->shared_budget_bytes = shared_limit_bytes(job);
    if (plan->occupancy > 1) {
        int share = (int)shared_for_each(job->target, plan->occupancy);
        plan->shared_budget_bytes = smaller(share, plan->shared_budget_bytes);
    }
}

/* Left to itself, the assembler may spill to make room for a second block. Told that one is enough,
 * it takes more registers than a small kernel has use for. */
uint32_t plan_minimum_blocks(const Plan *plan) {
    if (plan->occupancy > 1)
        return plan->occupancy;
    return plan->has_product || bandwidth_needs_registers(plan) ||
           plan->tile_registers + plan->spare_registers > registers_for_each(plan, 2);
}

/* The assembler can spill anything but the operands of a wgmma. */
uint32_t plan_most_registers(const Plan *plan) {
    uint32_t hinted = plan_hints(plan->job, plan->function).registers;
    bool is_too_few =
        plan->has_warpgroup_mma && plan->tile_registers + plan->spare_registers > hinted;
    if (plan->roles || is_too_few || hinted > registers_for_each(plan, larger(plan->occupancy, 1)))
        return 0;
    return hinted;
}

static uint64_t words_of(Type tile) {
    return type_element_count(tile) * (tile->scalar == SCALAR_F64 ? 2 : 1);
}

typedef LIST(Type) Types;

static bool is_listed(const Types *types, Type type) {
    for (uint32_t index = 0; index < types->count; index++) {
        if (types->items[index] == type)
            return true;
    }
    return false;
}

/* In `total += scale * (a @ b)`, the total needs registers beside those of each iteration's
 * product. */
static uint64_t words_summed_apart(Job *job, const Op *loop) {
    Types started = {0}; /* of the products that start from a constant, each type once */
    FOR_EACH_OP(op, loop->regions) {
        if (op->code == OP_MMA && value_is_constant(op->operands[2]) &&
            !is_listed(&started, op->type))
            SCRATCH_PUSH(job, started, op->type);
    }
    const Op *next = loop->regions->last;
    uint64_t words = 0;
    for (uint32_t number = 0; next->code == OP_CONTINUE && number < next->operand_count; number++) {
        const Op *total = next->operands[number];
        if (op_has(total, TRAIT_ELEMENTWISE) && is_listed(&started, total->type))
            words += words_of(total->type);
    }
    return words;
}

/* The products of a region need registers together, but its loops and branches take turns. */
static uint64_t count_accumulators(Job *job, const Region *region) {
    uint64_t own = 0;
    uint64_t nested = 0;
    FOR_EACH_OP(op, region) {
        /* A product that adds to another's result reuses its registers. */
        if (op->code == OP_MMA && op->operands[2]->code != OP_MMA)
            own += words_of(op->type);
        for (unsigned index = 0; index < op_region_count(op); index++) {
            uint64_t words = count_accumulators(job, &op->regions[index]);
            words += op_is_loop(op) ? words_summed_apart(job, op) : 0;
            nested = words > nested ? words : nested;
        }
    }
    return own + nested;
}

static bool sums_need_no_registers(const Plan *plan) {
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if (op->code == OP_MMA && tensor_product_obstacle(plan, op))
            return false;
    }
    return plan->has_product;
}

/* Two warpgroups can then have rows of their own, and one's math runs beside the other's products.
 */
static bool has_math_on_tall_sums(const Plan *plan) {
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if (op->code == OP_MMA &&
            tile_field(op->type, op->type->rank - 2).count <= TENSOR_LANE_BITS)
            return false;
    }
    return plan->has_math;
}

static int choose_warp_bits(const Plan *plan) {
    if (job_has(plan->job, FEATURE_TCGEN05) && sums_need_no_registers(plan))
        return USUAL_WARP_BITS + has_math_on_tall_sums(plan);
    int largest_bits = 0;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if (op->type->kind == KIND_TILE || op->type->kind == KIND_VIEW)
            largest_bits = larger(largest_bits, plan_of(plan, op)->bits);
    }
    if (!plan->has_product)
        return warp_bits_for(largest_bits, fewest_element_bits(plan, largest_bits),
                             MOST_ELEMENT_BITS);
    uint64_t accumulators = count_accumulators(plan->job, &plan->function->body);
    int bits = 64 - __builtin_clzll((accumulators - 1) | 1);
    int warp_bits = larger(warp_bits_for(bits, FEWEST_ELEMENT_BITS, MOST_ACCUMULATOR_BITS),
                           largest_bits - LANE_BITS - MOST_ACCUMULATOR_BITS);
    /* More warps would share the same registers, and each needs spare ones of its own. */
    return smaller(warp_bits, ROOMY_THREAD_BITS - LANE_BITS);
}

void plan_block(Plan *plan) {
    Hints hints = plan_hints(plan->job, plan->function);
    int warp_bits = is_warp_count(hints.warps) ? log2_exact(hints.warps) : choose_warp_bits(plan);
    plan->thread_bits =
        clamp(LANE_BITS + warp_bits, plan->limits.least_thread_bits, plan->limits.most_thread_bits);
    plan->register_limit_bits = plan->has_product ? MOST_ACCUMULATOR_BITS : MOST_ELEMENT_BITS + 1;
    plan->hinted_stages = hints.stages < MOST_LATENCY ? (int)hints.stages : MOST_LATENCY;
    share_multiprocessor(plan, hints.occupancy);
}

void plan_report_hints(const Plan *plan) {
    Job *job = plan->job;
    const char *name = plan->function->signature.name;
    Hints hints = plan_hints(plan->job, plan->function);
    if (hints.cluster_blocks > 1 && !plan->limits.cluster_bits)
        job_warn(job, "%s: the hint of %u blocks a cluster is ignored", name, hints.cluster_blocks);
    if (hints.warps && !is_warp_count(hints.warps))
        job_warn(job, "%s: the hint of %u warps is ignored: give a power of two up to 32", name,
                 hints.warps);
    uint32_t warps = 1u << (plan->thread_bits - LANE_BITS);
    if (is_warp_count(hints.warps) && hints.warps != warps)
        job_warn(job, "%s: the hint of %u warps is changed to %u, whose registers hold its tiles",
                 name, hints.warps, warps);
    if (hints.occupancy > plan->occupancy && hints.occupancy > 1)
        job_warn(job, "%s: the occupancy hint of %u is lowered to %u, which its tiles allow", name,
                 hints.occupancy, larger(plan->occupancy, 1));
    if (hints.registers && !plan_most_registers(plan))
        job_warn(job, "%s: the hint of %u registers is ignored", name, hints.registers);
    if (hints.others)
        job_warn(job, "%s: hints of unknown kinds are ignored (%u)", name, hints.others);
    uint32_t hinted = 0;
    for (uint32_t position = 0; position < plan->ops.count; position++)
        hinted += (plan->ops.items[position]->flags & FLAG_HINTED) != 0;
    if (hinted)
        job_warn(job, "%s: unknown hints on %u loads and stores are ignored", name, hinted);
}
