/* Plans a kernel so that its tiles fit the registers, and one copy of each buffer shared memory.
 *
 * The remedies come cheapest first: strips that repeat no work, fewer blocks on a multiprocessor
 * than the hint asks for, more warps, any strips, and then later loads. What still does not fit
 * lives in local memory, or is spilled by the assembler, and gets a remark. */
#include "compiler/tile/fit/fit.h"

#include "compiler/tile/fit/strips.h"
#include "compiler/tile/plan/bandwidth.h"
#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/plan/issuer.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/tensor_memory.h"
#include "compiler/tile/rewrite/rewrites.h"

/* A smaller tile is not what fills the registers, and its strips would leave threads idle. */
#define LEAST_CUT_REGISTERS 16u
#define LEAST_STRIP_REGISTERS 8u
/* Each attempt walks the whole kernel, so a long kernel gets few of them. */
#define ATTEMPT_BUDGET_OPS 400000u
#define FEWEST_ATTEMPTS 8u
#define MOST_ATTEMPTS 256u
/* Half of a sum of 128x128 would load too much for what it multiplies. */
#define WHOLE_SUM_BITS 14
/* The most that every chip with clusters can launch. */
#define MOST_CLUSTER_BLOCKS 8u

typedef struct {
    Job *job;
    Module *module;
    Function *kernel;
    Plan *plan;
    Limits limits;
    uint32_t remark_count; /* of those that outlast a plan */
    int attempts;          /* that are left */
    const char *obstacle;  /* to the last cut that was tried */
    bool has_late_loads;   /* they have been tried */
} Fit;

static void (*const passes[])(Plan *plan) = {
    plan_usage,         plan_memory,     plan_block,        plan_coalescing, plan_products,
    plan_layouts,       plan_staging,    plan_accumulators, plan_schedule,   plan_streams,
    plan_tensor_memory, plan_lifetimes,  plan_exchanges,    plan_pressure,   plan_roles,
    plan_buffers,       plan_allocation,
};

static void make_plan(Fit *fit) {
    Job *job = fit->job;
    /* Remarks about a plan that was given up go with it. */
    job->remarks.count = fit->remark_count;
    /* So do its tables. */
    arena_empty(job, ARENA_SCRATCH);
    Plan *plan = fit->plan;
    const Function *source = job_copy(job, fit->kernel, 1, sizeof(Function));
    *plan = (Plan){job, source, facts_compute(job, source), .limits = fit->limits};
    for (size_t index = 0; index < COUNT_OF(passes); index++) {
        job_poll(job);
        passes[index](plan);
    }
}

static bool fits(const Plan *plan, uint32_t blocks) {
    return plan->tile_registers + plan->spare_registers <= registers_for_each(plan, blocks);
}

/* The tile that takes the most registers where they are shortest, of those not yet tried. */
static const Op *largest_held(const Plan *plan, const bool *is_tried) {
    const Op *largest = NULL;
    uint32_t most = LEAST_CUT_REGISTERS - 1;
    for (uint32_t index = 0; index < plan->tiles.count; index++) {
        const Op *tile = plan->tiles.items[index];
        if (is_tried[tile->id] || !plan_holds_at_peak(plan, tile))
            continue;
        if (plan_of(plan, tile)->registers > most) {
            most = plan_of(plan, tile)->registers;
            largest = tile;
        }
    }
    return largest;
}

/* Of the tile's axes, the one whose strips repeat the least work. */
static Strips choose_cut(Fit *fit, const Op *tile, bool may_recompute) {
    Strips best = {.obstacle = "there are too many large tiles to try"};
    for (int axis = 0; axis < tile->type->rank && fit->attempts > 0; axis++) {
        if (tile->type->shape[axis] == 1)
            continue;
        fit->attempts--;
        Strips strips = strips_plan(fit->plan, tile, axis);
        if (!strips.obstacle && strips.recomputes && !may_recompute)
            strips.obstacle = "it would be computed twice";
        bool is_better = !strips.obstacle && strips.repeated < best.repeated;
        if (!best.plan || is_better || (best.obstacle && !strips.obstacle))
            best = strips;
    }
    return best;
}

/* Products are halved one side at a time, which keeps their strips near square. */
static int count_strip_bits(const Strips *strips, const Op *tile, uint32_t blocks) {
    const Plan *plan = strips->plan;
    uint64_t cut = 0;
    uint64_t kept = plan->spare_registers;
    int bits = 1;
    for (uint32_t index = 0; index < plan->tiles.count; index++) {
        const Op *held = plan->tiles.items[index];
        if (plan_holds_at_peak(plan, held))
            *(strip_of(strips, held)->axis == WHOLE ? &kept : &cut) +=
                plan_of(plan, held)->registers;
    }
    if (plan->has_product)
        return bits;
    int element_bits = plan_of(plan, tile)->layout->reg_bits;
    while (bits < strips->most_bits && (1u << element_bits) >> bits > LEAST_STRIP_REGISTERS &&
           (kept + (cut >> bits) > registers_for_each(plan, blocks) ||
            element_bits - bits > plan->register_limit_bits))
        bits++;
    return bits;
}

/* `complaint` is what the remark says of the tile. */
static bool cut_because(Fit *fit, uint32_t blocks, bool may_recompute, const char *complaint) {
    const Plan *plan = fit->plan;
    Job *job = fit->job;
    bool *is_tried = SCRATCH_ARRAY(job, bool, plan->function->value_count);
    fit->obstacle = job->options.opt_level ? NULL : "-O0 makes no strips";
    for (const Op *tile; job->options.opt_level && (tile = largest_held(plan, is_tried));) {
        is_tried[tile->id] = true;
        Strips strips = choose_cut(fit, tile, may_recompute);
        if (!fit->obstacle)
            fit->obstacle = strips.obstacle;
        if (fit->attempts <= 0 && strips.obstacle)
            return false;
        if (strips.obstacle)
            continue;
        int bits = count_strip_bits(&strips, tile, blocks);
        job->remarks.count = fit->remark_count;
        job_remark(job, tile->location, "the %s %s, and is made in %d strips%s",
                   type_name(job, tile->type), complaint, 1 << bits,
                   strips.recomputes ? ", more than once; a smaller tile would spare that" : "");
        fit->remark_count = job->remarks.count;
        strips_build(&strips, fit->module, fit->kernel, bits);
        fit->limits.least_thread_bits = 0;
        fit->limits.has_tensor_memory = true;
        fit->limits.has_tensor_operands = true;
        return true;
    }
    return false;
}

static bool cut_into_strips(Fit *fit, uint32_t blocks, bool may_recompute) {
    return cut_because(fit, blocks, may_recompute, "does not fit the registers");
}

static bool lower_occupancy(Fit *fit) {
    const Plan *plan = fit->plan;
    uint32_t blocks = plan->occupancy - 1;
    while (blocks > 1 && !fits(plan, blocks))
        blocks--;
    fit->limits.most_blocks = blocks;
    return true;
}

static bool has_scratch(const Plan *plan) {
    for (uint32_t index = 0; index < plan->tiles.count; index++) {
        if (plan_is_in_scratch(plan, plan->tiles.items[index]))
            return true;
    }
    return false;
}

/* Beyond 8 warps the block gains no registers, though each thread holds fewer elements. */
static bool add_warps(Fit *fit, bool is_last_resort) {
    const Plan *plan = fit->plan;
    bool helps = is_last_resort ? plan->thread_bits < MOST_THREAD_BITS && has_scratch(plan)
                                : plan->thread_bits < ROOMY_THREAD_BITS;
    if (!helps)
        return false;
    fit->limits.least_thread_bits = plan->thread_bits + 1;
    fit->limits.most_thread_bits = larger(fit->limits.most_thread_bits, plan->thread_bits + 1);
    return true;
}

/* A hint may ask for so many warps that their spare registers crowd out the tiles. */
static bool remove_warps(Fit *fit) {
    const Plan *plan = fit->plan;
    int roomy_bits = plan->has_product ? ROOMY_THREAD_BITS : MOST_THREAD_BITS;
    bool helps = plan->thread_bits > larger(roomy_bits, fit->limits.least_thread_bits);
    if (helps)
        fit->limits.most_thread_bits = roomy_bits;
    return helps;
}

static bool delay_loads(Fit *fit) {
    Job *job = fit->job;
    Plan *plan = fit->plan;
    if (fit->has_late_loads || !job->options.opt_level)
        return false;
    fit->has_late_loads = true;
    const Function *before = plan->function;
    uint32_t registers = plan->tile_registers;
    tile_delay_loads(plan, fit->module, fit->kernel);
    make_plan(fit);
    if (plan->tile_registers >= registers)
        *fit->kernel = *before;
    return true;
}

/* Sums that are too many for tensor memory are too many for the registers as well. So they are cut
 * into strips next, which get another try. */
static bool fit_tensor_memory(Fit *fit) {
    const Plan *plan = fit->plan;
    uint32_t blocks = tensor_most_blocks(plan);
    if (blocks >= (uint32_t)larger(plan->occupancy, 1))
        return false;
    if (blocks)
        fit->limits.most_blocks = blocks;
    else if (fit->limits.has_tensor_operands)
        fit->limits.has_tensor_operands = false;
    else
        fit->limits.has_tensor_memory = false;
    return true;
}

/* Returns false when the tiles fit, or nothing more can be done for them. */
static bool fit_registers(Fit *fit) {
    const Plan *plan = fit->plan;
    uint32_t blocks = larger(plan->occupancy, 1);
    if (blocks > 1 && plan->is_cramped)
        return lower_occupancy(fit);
    if (fits(plan, blocks))
        return false;
    if (!plan->has_product && cut_into_strips(fit, blocks, false))
        return true;
    if (blocks > 1 && (fits(plan, 1) || !plan->has_product))
        return lower_occupancy(fit);
    return remove_warps(fit) || add_warps(fit, false) || cut_into_strips(fit, 1, true) ||
           (blocks > 1 && lower_occupancy(fit)) || delay_loads(fit) || add_warps(fit, true);
}

/* Stage counts never need this: it is for buffers that do not fit even with one slot each. */
static bool fit_shared(Fit *fit) {
    const Plan *plan = fit->plan;
    if (!plan->shared_needed_bytes)
        return false;
    if (plan->shared_budget_bytes < shared_limit_bytes(fit->job)) {
        fit->limits.most_blocks = plan->occupancy - 1;
    } else if (!fit->has_late_loads && fit->job->options.opt_level) {
        /* Loads that do not fit together may do so one after another. */
        fit->has_late_loads = true;
        tile_delay_loads(plan, fit->module, fit->kernel);
    } else if (fit->limits.has_buffers) {
        fit->limits.has_buffers = false;
    } else {
        job_fail(fit->job, COMPILE_OUT_OF_RESOURCES, plan->function->signature.location,
                 "the kernel needs at least %u bytes of shared memory, and %s allows it %u; make "
                 "its allocations smaller",
                 plan->shared_needed_bytes, fit->job->target->name, plan->shared_budget_bytes);
    }
    return true;
}

static bool fit_pairs(Fit *fit) {
    if (!pair_has_failed(fit->plan))
        return false;
    fit->limits.has_pairs = false;
    return true;
}

/* With one stage, no load runs beside a product. Scales keep a loop from taking a shorter K, so a
 * large sum is halved instead. */
static bool make_room_for_stages(Fit *fit) {
    const Plan *plan = fit->plan;
    if (!plan->roles || plan->roles->stages > 1)
        return false;
    FOR_EACH_OP(op, plan->roles->rings.items[0]->loop->regions) {
        if (op->code == OP_MMA && plan_of(plan, op)->mma->scaled &&
            tile_bits(op->type) > WHOLE_SUM_BITS)
            return cut_because(fit, 1, false, "leaves shared memory only one stage");
    }
    return false;
}

/* Where only tcgen05 takes scales, a product that has lost it is planned for an mma.sync that the
 * chip lacks. The other remedies may win it back, so this one comes last. */
static bool widen_scaled_products(Fit *fit) {
    const Plan *plan = fit->plan;
    Job *job = fit->job;
    bool *is_chosen = NULL;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        const MmaPlan *mma = op->code == OP_MMA ? plan_of(plan, op)->mma : NULL;
        if (!mma || !mma->scaled || !mma->tensor_obstacle)
            continue;
        if (!is_chosen) {
            is_chosen = SCRATCH_ARRAY(job, bool, plan->function->value_count);
            job->remarks.count = fit->remark_count;
        }
        is_chosen[op->id] = true;
        report_widened(job, op, mma->tensor_obstacle);
    }
    if (!is_chosen)
        return false;
    fit->remark_count = job->remarks.count;
    tile_widen_chosen_products(job, fit->module, fit->kernel, is_chosen);
    fit->limits.has_tensor_memory = true;
    return true;
}

static void report_misfit(const Fit *fit) {
    const Plan *plan = fit->plan;
    Job *job = fit->job;
    const char *obstacle = fit->obstacle ? fit->obstacle : "no one tile is large";
    const Op *last = NULL;
    for (uint32_t index = 0; index < plan->tiles.count; index++) {
        const Op *tile = plan->tiles.items[index];
        if (!plan_is_in_scratch(plan, tile) || (last && last->location == tile->location))
            continue;
        last = tile;
        job_remark(job, tile->location,
                   "the %s lives in local memory, which is slow, and cannot be made in strips: %s; "
                   "use a smaller tile",
                   type_name(job, tile->type), obstacle);
    }
    if (!last)
        job_remark(
            job, plan->ops.items[plan->peak_position]->location,
            "the tiles alive here need about %u registers a thread, of %u, so some may spill, "
            "and they cannot be made in strips: %s; use smaller tiles",
            plan->tile_registers + plan->spare_registers, registers_for_each(plan, 1), obstacle);
}

/* Kernels divide their persistent grids by the hint, so ignoring it would idle multiprocessors. */
static void split_over_cluster(Fit *fit) {
    Job *job = fit->job;
    uint32_t blocks = plan_hints(job, fit->kernel).cluster_blocks;
    if (blocks < 2 || blocks > MOST_CLUSTER_BLOCKS || (blocks & (blocks - 1)) ||
        !job_has(job, FEATURE_CLUSTERS) || job->options.opt_level < 2)
        return;
    Function whole = *fit->kernel;
    for (int bit = 0; bit < log2_exact(blocks); bit++) {
        make_plan(fit);
        const char *obstacle = cluster_split(fit->plan, fit->module, fit->kernel, bit);
        if (!obstacle)
            continue;
        job->remarks.count = fit->remark_count;
        job_remark(job, whole.signature.location, "the tiles are not split over a cluster: %s",
                   obstacle);
        fit->remark_count = job->remarks.count;
        *fit->kernel = whole;
        return;
    }
    fit->limits.cluster_bits = log2_exact(blocks);
}

static bool has_load_in_loop(const Plan *plan) {
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if (op_is_load(op) && plan_of(plan, op)->loop_depth)
            return true;
    }
    return false;
}

static bool rings_fit(const Plan *plan) {
    for (uint32_t index = 0; index < plan->buffers.count; index++) {
        if (!plan->buffers.items[index]->ring)
            return false;
    }
    return !plan->shared_needed_bytes;
}

/* Whether loops without products must load ahead depends on how many blocks are resident, so this
 * comes last. Their rings take only what the tiles have left. */
static void load_ahead(Fit *fit) {
    const Plan *plan = fit->plan;
    /* The grid that Kiln gives an expr kernel has a block for each tile. */
    bool has_own_grid = plan->function->signature.grid[0] != NULL;
    if (plan->has_product || has_own_grid || staging_obstacle(plan) || !has_load_in_loop(plan))
        return;
    fit->limits.residency = bandwidth_residency(plan);
    make_plan(fit);
    if (rings_fit(plan))
        return;
    fit->limits.residency = (Residency){0};
    make_plan(fit);
}

Plan tile_fit(Job *job, Module *module, Function *kernel) {
    uint32_t attempts = ATTEMPT_BUDGET_OPS / (kernel->value_count + 1);
    Plan plan;
    Fit fit = {job,
               module,
               kernel,
               &plan,
               {UINT16_MAX, .most_thread_bits = THREAD_BITS, .has_buffers = true,
                .has_tensor_memory = true, .has_tensor_operands = true,
                .has_pairs = job_has(job, FEATURE_PAIRS)},
               job->remarks.count,
               smaller(larger(attempts, FEWEST_ATTEMPTS), MOST_ATTEMPTS)};
    split_over_cluster(&fit);
    do
        make_plan(&fit);
    while (fit_tensor_memory(&fit) || fit_registers(&fit) || fit_shared(&fit) || fit_pairs(&fit) ||
           make_room_for_stages(&fit) || widen_scaled_products(&fit));
    if (!fits(&plan, 1))
        report_misfit(&fit);
    else
        load_ahead(&fit);
    return plan;
}
