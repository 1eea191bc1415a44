/* Decides which loads run ahead of their loops, and which products outlast their iteration. */
#include "compiler/tile/plan/bandwidth.h"
#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/plan/loops.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/products.h"
#include "compiler/tile/plan/roles.h"
#include "compiler/tile/plan/stages.h"

#define LEAST_PIPELINED_BYTES 512u
/* Far more than fits. The sum of many loads stops here, so that a ring's size cannot wrap. */
#define MOST_STAGE_BYTES (1u << 24)

/* What a loop holds, those in it included. */
typedef struct {
    bool has_product;
    /* Of the loads outside any loop in it: */
    bool has_load;
    bool has_heavy_load;     /* by its latency hint */
    uint64_t streamed_bytes; /* see is_streamed */
    bool has_assert;         /* that prints a message */
    uint32_t ring_count;
    Ring *ring; /* the last of them, unless it lies deeper than one loop down */
} Contents;

static void report_not_pipelined(const Plan *plan, const Op *loop, const char *reason) {
    job_remark(plan->job, loop->location, "the loop is not pipelined: %s", reason);
}

void schedule_report_no_room(Plan *plan, const Ring *ring) {
    plan->is_cramped |= 2 * ring->stage_bytes <= shared_limit_bytes(plan->job);
    report_not_pipelined(
        plan, ring->loop,
        job_format(plan->job,
                   "two buffers of %u bytes do not fit in shared memory with the other tiles; "
                   "load smaller tiles in each iteration",
                   ring->stage_bytes));
}

static uint32_t tile_bytes(const Op *tile) {
    return type_bytes(tile->type) << tile_bits(tile->type);
}

uint32_t loop_most_iterations(const Plan *plan, const Op *loop, uint32_t limit) {
    if (loop->code != OP_FOR || (loop->flags & FLAG_UNSIGNED))
        return limit;
    __int128 step = facts_of(plan, loop->operands[2])->range.low;
    __int128 span = (__int128)facts_of(plan, loop->operands[1])->range.high -
                    facts_of(plan, loop->operands[0])->range.low;
    if (step < 1 || span > step * limit)
        return limit;
    return span > 0 ? (uint32_t)((span + step - 1) / step) : 0;
}

/* Whether a load in a loop brings a new tile from memory each time. A latency hint of 1 says that
 * it does not. */
static bool is_streamed(const Plan *plan, const Op *load) {
    const Op *loop = region_innermost_loop(load->parent);
    bool moves = false;
    for (uint32_t index = 0; loop && index < load->operand_count; index++)
        moves |= load->operands[index] && loop_holds(loop, load->operands[index]);
    return moves && load_latency(plan, load) != 1 && tile_bytes(load) >= LEAST_PIPELINED_BYTES;
}

/* A tile of row numbers, say, is loaded by the producer itself, which needs it in registers. */
static bool is_worth_a_slot(const Plan *plan, const Op *load) {
    bool is_large =
        plan->has_product ? tile_bytes(load) >= LEAST_PIPELINED_BYTES : is_streamed(plan, load);
    return plan_is_staged(plan, load) || (is_large && !plan_of(plan, load)->feeds_load);
}

static const char *load_obstacle(const Plan *plan, const Op *loop, const Op *load) {
    const char *obstacle = load_staging_obstacle(plan, load);
    if (obstacle || dependences_allow_load(plan, loop, load, SCOPE_OF_LOOP))
        return obstacle;
    if (!plan_of(plan, load)->is_reached_early)
        return "whether it runs depends on a product, on one's operand or on a store in the loop; "
               "load it outside the branch";
    return "its address, mask or token depends on a product, on one's operand or on a store in "
           "the loop; work them out from the index or from other arrays";
}

/* A load that no product takes must leave the operands two stages. One under a branch may seldom
 * run, and must leave them three. */
static bool crowds_out_operands(const Plan *plan, const Ring *ring, const Op *load) {
    uint32_t stages = load->parent == ring->loop->regions ? 2 : 3;
    bool has_operands = ring->loads.count && plan_is_staged(plan, ring->loads.items[0]);
    return has_operands && !plan_is_staged(plan, load) &&
           stages * ((uint64_t)ring->stage_bytes + tile_bytes(load)) > plan->shared_budget_bytes;
}

/* Adds either the loads that are staged for products, or the others. */
static void collect_loads(const Plan *plan, Ring *ring, const Region *region, bool are_operands) {
    FOR_EACH_OP(op, region) {
        for (unsigned index = 0; op->code == OP_IF && index < 2; index++)
            collect_loads(plan, ring, &op->regions[index], are_operands);
        if (!op_is_load(op) || plan_is_staged(plan, op) != are_operands ||
            !is_worth_a_slot(plan, op))
            continue;
        const char *obstacle = load_obstacle(plan, ring->loop, op);
        if (!obstacle && crowds_out_operands(plan, ring, op))
            obstacle = "it would leave the product's operands too few stages; load a smaller tile";
        if (obstacle) {
            job_remark(plan->job, op->location, "the load is not pipelined: %s", obstacle);
            continue;
        }
        ring->stage_bytes =
            smaller(ring->stage_bytes + larger(load_buffer_bytes(plan, op), STAGE_ALIGNMENT),
                    MOST_STAGE_BYTES);
        SCRATCH_PUSH(plan->job, ring->loads, op);
    }
}

static bool is_in_ring(const Ring *ring, const Op *value) {
    for (uint32_t index = 0; index < ring->loads.count; index++) {
        if (ring->loads.items[index] == value)
            return true;
    }
    return false;
}

/* A wgmma may outlast its iteration if only other wgmmas touch its accumulator until the loop ends.
 */
static bool can_stay_in_flight(const Plan *plan, const Ring *ring, const Op *op) {
    const ValuePlan *product = plan_of(plan, op);
    const ValuePlan *sum = plan_of(plan, op->operands[2]);
    /* A `loop` may also leave with the sum. */
    uint32_t most_uses = ring->loop->code == OP_LOOP ? 2 : 1;
    if (op->parent != ring->loop->regions || !product->accumulator ||
        sum->accumulator != product->accumulator || sum->use_count > most_uses ||
        product->use_count > most_uses)
        return false;
    for (int side = 0; side < product->mma->operand_count; side++) {
        const MmaOperand *operand = &product->mma->operands[side];
        /* An operand in registers must not stay in flight: see FAULT_WGMMA_REGISTERS. */
        if (!operand->described || !is_in_ring(ring, operand->root) ||
            plan_of(plan, operand->root)->memory->staged != operand->described)
            return false;
    }
    return true;
}

/* Products end in order, so waiting for one would wait for all those before it. A wait counts
 * products, so every iteration must start the same number. */
static int count_overlapped(const Plan *plan, const Ring *ring) {
    const ValuePlan *span = plan_of(plan, ring->loop);
    int count = 0;
    for (uint32_t position = span->position + 1; position < span->end; position++) {
        const Op *op = plan->ops.items[position];
        bool skips = op->code == OP_CONTINUE || op->code == OP_RETURN;
        if (skips || (op->code == OP_MMA && !can_stay_in_flight(plan, ring, op)))
            return 0;
        count += op->code == OP_MMA;
    }
    return count;
}

/* An assert may guard a load. The launch fails either way, but its message could be lost. */
static const char *loop_obstacle(const Plan *plan, const Op *loop, const Contents *contents) {
    if (contents->ring_count)
        return "a loop in it is pipelined instead";
    if (plan->has_product && plan->hinted_stages == 1)
        return "the kernel's hint is one stage; ask for more";
    if (contents->has_assert)
        return "it holds an assert; check before the loop";
    const char *obstacle = staging_obstacle(plan);
    if (obstacle)
        return obstacle;
    dependences_find_early(plan, loop, loop);
    if (plan_is_early(plan, loop, SCOPE_OF_LOOP))
        return NULL;
    return "when it ends depends on a product, on one's operand or on a store in it; put the "
           "condition in the loop's bounds";
}

/* The most that one product of the loop passes through shared memory, beside the ring. Without room
 * for that, it would exchange at each step along K, which costs more than a pipeline gains. */
static uint32_t passing_bytes(const Plan *plan, const Ring *ring) {
    const ValuePlan *span = plan_of(plan, ring->loop);
    uint32_t most = 0;
    for (uint32_t position = span->position + 1; position < span->end; position++) {
        const Op *op = plan->ops.items[position];
        uint32_t size_bytes = 0;
        for (int side = 0; op->code == OP_MMA && side < plan_of(plan, op)->mma->operand_count;
             side++) {
            const MmaPlan *mma = plan_of(plan, op)->mma;
            const MmaOperand *operand = &mma->operands[side];
            Layout whole = mma_operand_layout(mma, side, &mma->layout, mma->k_bits);
            bool passes =
                !operand->prepared_before && !plan_is_at_hand(plan, operand->root, &whole);
            size_bytes += passes ? tile_bytes(operand->root) : 0;
        }
        if (size_bytes <= plan->shared_budget_bytes)
            most = larger(most, size_bytes);
    }
    return most;
}

/* Where operands alone are too large for two stages, roles may still give each a slot of its own.
 */
static bool may_fit(const Plan *plan, const Ring *ring) {
    bool has_only_operands = plan_is_staged(plan, ring->loads.items[ring->loads.count - 1]);
    return 2 * ring->stage_bytes + passing_bytes(plan, ring) <= plan->shared_budget_bytes ||
           (has_only_operands && roles_suit_products(plan));
}

static Ring *schedule_ring(Plan *plan, const Op *loop, const Contents *contents) {
    const char *obstacle = loop_obstacle(plan, loop, contents);
    if (obstacle) {
        report_not_pipelined(plan, loop, obstacle);
        return NULL;
    }
    Ring *ring = JOB_NEW(plan->job, Ring);
    ring->loop = loop;
    ring->scope = SCOPE_OF_LOOP;
    dependences_find_addressing(plan, loop);
    collect_loads(plan, ring, loop->regions, true);
    collect_loads(plan, ring, loop->regions, false);
    if (!ring->loads.count)
        return NULL;
    if (!may_fit(plan, ring)) {
        schedule_report_no_room(plan, ring);
        return NULL;
    }
    if (stages_for_ring(plan, ring) < FEWEST_STAGES) {
        report_not_pipelined(plan, loop,
                             "two buffers would keep too many blocks off the multiprocessor; load "
                             "smaller tiles in each iteration");
        return NULL;
    }
    for (uint32_t index = 0; index < ring->loads.count; index++)
        load_stage(plan, ring->loads.items[index], plan_of(plan, ring->loads.items[index])->layout);
    /* The tiles that were staged just now arrive late. */
    dependences_find_early(plan, loop, loop);
    if (!dependences_allow_ring(plan, ring, loop, SCOPE_OF_LOOP)) {
        report_not_pipelined(plan, loop,
                             "too long a chain of values passes between its iterations");
        return NULL;
    }
    ring->overlapped = count_overlapped(plan, ring);
    return ring;
}

static const char *outer_obstacle(const Plan *plan, const Op *outer, const Contents *contents) {
    const Ring *ring = contents->ring;
    if (contents->ring_count > 1)
        return "that holds another pipelined loop";
    if (contents->has_assert)
        return "that holds an assert; check before it";
    dependences_find_early(plan, outer, ring->loop);
    bool is_early = dependences_allow_ring(plan, ring, outer, SCOPE_OF_OUTER_LOOP);
    return is_early ? NULL : "its loads or its bounds depend on a product or on a store there";
}

/* Unrolling pays by gathering several iterations' loads, which cannot pass a store. */
static bool stores_each_iteration(const Op *loop) {
    FOR_EACH_OP(op, loop->regions) {
        if (op_accesses_memory(op) && access_stored(op))
            return true;
    }
    return false;
}

/* In a kernel with products, the other loops are too small a part to be worth a ring. */
static bool wants_ring(const Plan *plan, const Op *loop, const Contents *contents) {
    if (plan->has_product)
        return contents->has_product && contents->has_load;
    if (!plan->limits.residency.blocks || !contents->streamed_bytes ||
        bandwidth_most_stages(plan, loop, USUAL_STAGES) < USUAL_STAGES)
        return false;
    return contents->has_heavy_load || bandwidth_falls_short(plan, loop, contents->streamed_bytes);
}

/* Where blocks share a multiprocessor, one computes while another fills its pipeline. */
static bool is_alone(const Plan *plan, const Op *loop) {
    return plan->has_product ? plan->occupancy <= 1 : bandwidth_blocks(plan, loop) == 1;
}

static void schedule_region(Plan *plan, const Region *region, Contents *contents);

/* Inner loops go first, since they run most often. Rings do not nest. */
static void schedule_loop(Plan *plan, const Op *op, Contents *around) {
    LoopPlan *loop = plan_of(plan, op)->loop;
    Contents contents = {0};
    schedule_region(plan, op->regions, &contents);
    loop->is_rolled = op->code == OP_FOR && stores_each_iteration(op);
    if (wants_ring(plan, op, &contents))
        loop->ring = schedule_ring(plan, op, &contents);
    if (contents.ring && is_alone(plan, op)) {
        contents.ring->outer_obstacle = outer_obstacle(plan, op, &contents);
        contents.ring->outer = contents.ring->outer_obstacle ? NULL : op;
        loop->inner_ring = contents.ring->outer ? contents.ring : NULL;
    }
    around->has_product |= contents.has_product;
    around->has_assert |= contents.has_assert;
    around->ring_count += contents.ring_count + (loop->ring != NULL);
    if (loop->ring)
        around->ring = loop->ring;
}

static void schedule_region(Plan *plan, const Region *region, Contents *contents) {
    FOR_EACH_OP(op, region) {
        contents->has_product |= op->code == OP_MMA;
        contents->has_load |= op_is_load(op) && tile_bytes(op) >= LEAST_PIPELINED_BYTES;
        contents->has_load |= plan_is_staged(plan, op);
        if (op_is_load(op) && is_streamed(plan, op)) {
            contents->streamed_bytes += tile_bytes(op);
            contents->has_heavy_load |= load_latency(plan, op) != 0;
        }
        contents->has_assert |= op->code == OP_ASSERT && !plan_traps_silently(plan);
        if (op_is_loop(op))
            schedule_loop(plan, op, contents);
        for (unsigned index = 0; op->code == OP_IF && index < 2; index++)
            schedule_region(plan, &op->regions[index], contents);
    }
}

void plan_schedule(Plan *plan) {
    schedule_region(plan, &plan->function->body, &(Contents){0});
}
