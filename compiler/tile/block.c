/* Chooses the size of the block and its share of the multiprocessor. */
#include "compiler/tile/plan.h"

#define USUAL_WARP_BITS 2
#define MOST_WARP_BITS 4
/* Elements a thread: enough for wide accesses, and at most what its registers hold. */
#define FEWEST_ELEMENT_BITS 2
#define MOST_ELEMENT_BITS 5
#define MOST_ACCUMULATOR_BITS 7
/* Up to 8 warps may have all the registers that a thread can name. */
#define ROOMY_WARP_BITS 3

#define RESERVED_SHARED_BYTES 1024u
#define LEAST_SHARED_BUDGET (16u << 10)

static Hints hints_for_target(const Plan *plan) {
    const Signature *signature = &plan->function->signature;
    Hints chosen = {0};
    for (uint32_t index = 0; index < signature->hint_count; index++) {
        const Hints *hints = &signature->hints[index];
        if (hints->sm == plan->job->target->sm)
            return *hints;
        if (hints->sm == 0)
            chosen = *hints;
    }
    return chosen;
}

static int clamp(int value, int low, int high) {
    return smaller(larger(value, low), high);
}

/* Of the elements that a thread should take of a small tile. Several make for wide accesses, and
 * keep a reduction in one warp. Where they do neither, or each needs much math, threads are better.
 */
static int fewest_element_bits(const Plan *plan, int bits) {
    bool has_vectors = false;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if ((op->code == OP_REDUCE || op->code == OP_SCAN) && bits <= LANE_BITS + 1)
            return 1;
        if (op_accesses_memory(op) && plan_of(plan, op)->memory->vector_bits)
            has_vectors = true;
    }
    bool fills_vectors = has_vectors && bits >= LANE_BITS + FEWEST_ELEMENT_BITS;
    return fills_vectors && !plan->has_math ? FEWEST_ELEMENT_BITS : 0;
}

static int warp_bits_for(int bits, int fewest_bits, int most_bits) {
    int spread = clamp(bits - LANE_BITS - fewest_bits, 0, USUAL_WARP_BITS);
    return clamp(bits - LANE_BITS - most_bits, spread, MOST_WARP_BITS);
}

static bool is_warp_count(uint32_t warps) {
    return warps && warps <= 32 && !(warps & (warps - 1));
}

uint32_t shared_for_each(const Target *target, uint32_t blocks) {
    return (target->total_shared_bytes + RESERVED_SHARED_BYTES) / blocks - RESERVED_SHARED_BYTES;
}

/* More blocks on a multiprocessor leave each less shared memory, and each thread fewer registers.
 * The hint is lowered to what leaves room for the accumulators. */
static void share_multiprocessor(Plan *plan, uint32_t occupancy, uint64_t accumulators) {
    const Job *job = plan->job;
    uint32_t threads = 1u << plan->thread_bits;
    uint64_t registers = accumulators + SPARE_REGISTERS * threads;
    int most_blocks = smaller(job->target->blocks_per_multiprocessor,
                              job->target->threads_per_multiprocessor / threads);
    plan->occupancy = smaller((int)(occupancy & 0xFFFF), most_blocks);
    plan->occupancy = smaller(plan->occupancy, REGISTERS_PER_MULTIPROCESSOR / registers);

    plan->shared_budget_bytes = shared_limit_bytes(job);
    if (plan->occupancy > 1 && plan->stage_limit > 1) {
        int share = (int)shared_for_each(job->target, plan->occupancy);
        plan->shared_budget_bytes = clamp(share, LEAST_SHARED_BUDGET, plan->shared_budget_bytes);
    }
}

static uint64_t words_of(Type tile) {
    return type_element_count(tile) * (tile->scalar == SCALAR_F64 ? 2 : 1);
}

static bool starts_product_like(const Op *loop, const Op *tile) {
    FOR_EACH_OP(op, loop->regions) {
        if (op->code == OP_MMA && op->type == tile->type && value_is_constant(op->operands[2]))
            return true;
    }
    return false;
}

/* In `total += scale * (a @ b)`, the total needs registers beside those of each trip's product. */
static uint64_t words_summed_apart(const Op *loop) {
    const Op *next = loop->regions->last;
    uint64_t words = 0;
    for (uint32_t number = 0; next->code == OP_CONTINUE && number < next->operand_count; number++) {
        const Op *total = next->operands[number];
        if (op_has(total, TRAIT_ELEMENTWISE) && starts_product_like(loop, total))
            words += words_of(total->type);
    }
    return words;
}

void plan_block(Plan *plan) {
    int largest_bits = 0;
    uint64_t accumulators = 0;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if (op->type->kind == KIND_TILE || op->type->kind == KIND_VIEW)
            largest_bits = larger(largest_bits, plan_of(plan, op)->bits);
        if (op_is_loop(op))
            accumulators += words_summed_apart(op);
        /* A product that adds to another's result reuses its registers. */
        if (op->code == OP_MMA && op->operands[2]->code != OP_MMA)
            accumulators += words_of(op->type);
    }
    int warp_bits =
        warp_bits_for(largest_bits, fewest_element_bits(plan, largest_bits), MOST_ELEMENT_BITS);
    plan->register_limit_bits = MOST_ELEMENT_BITS + 1;
    if (accumulators) {
        int bits = 64 - __builtin_clzll((accumulators - 1) | 1);
        warp_bits = warp_bits_for(bits, FEWEST_ELEMENT_BITS, MOST_ACCUMULATOR_BITS);
        /* More warps would share the same registers, and each needs spare ones of its own. */
        if (accumulators < REGISTERS_PER_MULTIPROCESSOR)
            warp_bits = smaller(warp_bits, ROOMY_WARP_BITS);
        warp_bits = larger(
            warp_bits, clamp(largest_bits - LANE_BITS - MOST_ACCUMULATOR_BITS, 0, MOST_WARP_BITS));
        plan->register_limit_bits = MOST_ACCUMULATOR_BITS;
    }
    Hints hints = hints_for_target(plan);
    if (is_warp_count(hints.warps))
        warp_bits = log2_exact(hints.warps);
    plan->thread_bits = LANE_BITS + warp_bits;
    share_multiprocessor(plan, hints.occupancy, accumulators);
}

void plan_report_hints(const Plan *plan) {
    Job *job = plan->job;
    const char *name = plan->function->signature.name;
    Hints hints = hints_for_target(plan);
    if (hints.cluster_blocks > 1)
        job_warn(job, "%s: the hint of %u blocks a cluster is ignored", name, hints.cluster_blocks);
    if (hints.warps && !is_warp_count(hints.warps))
        job_warn(job, "%s: the hint of %u warps is ignored: give a power of two up to 32", name,
                 hints.warps);
    if (hints.occupancy > plan->occupancy && hints.occupancy > 1)
        job_warn(job, "%s: the occupancy hint of %u is lowered to %u, which its tiles allow", name,
                 hints.occupancy, larger(plan->occupancy, 1));
    if (hints.others)
        job_warn(job, "%s: hints of unknown kinds are ignored (%u)", name, hints.others);
    uint32_t hinted = 0;
    for (uint32_t position = 0; position < plan->ops.count; position++)
        hinted += (plan->ops.items[position]->flags & FLAG_HINTED) != 0;
    if (hinted)
        job_warn(job, "%s: latency and TMA hints on %u loads and stores are ignored", name, hinted);
}
