/* Places the buffers in shared memory, first fit in program order, and gives each ring as many
 * stages as the budget leaves room for. */
#include "compiler/tile/plan/issuer.h"
#include "compiler/tile/plan/loops.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/pool.h"
#include "compiler/tile/plan/products.h"
#include "compiler/tile/plan/roles.h"
#include "compiler/tile/plan/stages.h"
#include "compiler/tile/plan/tensor_memory.h"

/* A ring stays through an outer loop only if it leaves that loop's exchanges this much. */
#define AMPLE_EXCHANGE_BYTES (16u << 10)

ByteRange buffer_bytes(const Buffer *buffer) {
    uint32_t spread = buffer->ring ? buffer->ring->slot_stride * (buffer->ring->stages - 1) : 0;
    return (ByteRange){buffer->start, buffer->start + spread + buffer->layout->size_bytes};
}

static void reach_past(const Plan *plan, Pool *pool, const Buffer *buffer) {
    uint32_t end = buffer_bytes(buffer).end + buffer->overhang_bytes;
    pool->peak_bytes = larger(pool->peak_bytes, end);
    if (end > plan->shared_budget_bytes)
        pool->needed_bytes = larger(pool->needed_bytes, end);
}

static uint32_t exchange_demand(const Plan *plan, const Pool *pool, const Op *op) {
    const ValuePlan *own = plan_of(plan, op);
    if (plan->roles && op == plan->roles->store)
        return own->memory->least_exchange_bytes_with_buffer;
    uint32_t ample_bytes = smaller(own->exchange_bytes, AMPLE_EXCHANGE_BYTES);
    return larger(own->least_exchange_bytes, pool->wants_ample_exchanges ? ample_bytes : 0);
}

static bool take_buffer(Plan *plan, Pool *pool, Buffer *buffer) {
    uint32_t size_bytes = buffer->layout->size_bytes;
    bool hardware_swizzles = plan_has_descriptors(plan) || buffer->is_outgoing;
    uint32_t alignment = smaller(size_bytes, hardware_swizzles ? STAGE_ALIGNMENT : ROW_BYTES);
    plan->buffer_alignment = larger(plan->buffer_alignment, alignment);
    return pool_take(plan, pool, size_bytes, alignment, buffer->last, &buffer->start);
}

/* An optional buffer must leave room for the product's other operand, or for its exchange. */
static void place_optional(Plan *plan, Pool *pool, Buffer *buffer) {
    const ValuePlan *product = plan_of(plan, buffer->optional_for);
    const Buffer *right = product->mma->operands[1].buffer;
    uint32_t kept_bytes = product->least_exchange_bytes;
    if (right && right->number > buffer->number) {
        kept_bytes = right->layout->size_bytes;
        if (right->optional_for)
            kept_bytes = smaller(kept_bytes, LEAST_EXCHANGE_BYTES);
    }
    Pool with = *pool;
    buffer->is_placed = take_buffer(plan, &with, buffer) && pool_has_room(plan, &with, kept_bytes);
    if (buffer->is_placed) {
        *pool = with;
        return;
    }
    pool->refusals++;
    plan_need_exchange(plan, buffer->optional_for, buffer->tile);
}

static void place_buffer(Plan *plan, Pool *pool, Buffer *buffer) {
    if (buffer->is_outgoing)
        return;
    if (buffer->optional_for) {
        place_optional(plan, pool, buffer);
        return;
    }
    buffer->is_placed = buffer->ring || take_buffer(plan, pool, buffer);
    if (buffer->is_placed)
        reach_past(plan, pool, buffer);
    else
        pool_overflow(plan, pool, buffer->layout->size_bytes);
}

static void place_op(Plan *plan, Pool *pool, uint32_t position) {
    const Op *op = plan->ops.items[position];
    pool_expire(plan, pool, position);
    for (; pool->next_buffer < plan->buffers.count; pool->next_buffer++) {
        Buffer *buffer = plan->buffers.items[pool->next_buffer];
        if (buffer->first > position)
            break;
        place_buffer(plan, pool, buffer);
    }
    uint32_t demand_bytes = exchange_demand(plan, pool, op);
    if (!pool_has_room(plan, pool, demand_bytes))
        pool_overflow(plan, pool, demand_bytes);
    plan_of(plan, op)->room = pool_room(plan, pool);
}

static void place_loop(Plan *plan, Pool *pool, const Op *loop);

static void place_range(Plan *plan, Pool *pool, uint32_t first, uint32_t last) {
    for (uint32_t position = first; position <= last && !pool->needed_bytes; position++) {
        const Op *op = plan->ops.items[position];
        place_op(plan, pool, position);
        if (!op_is_loop(op))
            continue;
        place_loop(plan, pool, op);
        position = plan_of(plan, op)->end;
    }
}

/* The producer runs at the top of the pipelined loop, and its exchanges with it. */
static void place_producer(const Plan *plan, Pool *pool, Ring *ring) {
    const ValuePlan *owner = plan_of(plan, ring_owner(ring));
    uint32_t size_bytes = 0;
    for (uint32_t position = owner->position; position <= owner->end; position++) {
        const Op *op = plan->ops.items[position];
        if (plan_is_early(plan, op, ring->scope) || plan_is_staged(plan, op))
            size_bytes = larger(size_bytes, plan_of(plan, op)->least_exchange_bytes);
    }
    pool_expire(plan, pool, plan_of(plan, ring->loop)->position + 1);
    if (!pool_has_room(plan, pool, size_bytes))
        pool_overflow(plan, pool, size_bytes);
    ring->producer_room = pool_room(plan, pool);
}

static void place_body(Plan *plan, Pool *pool, const Op *loop) {
    Ring *ring = plan_of(plan, loop)->loop->ring;
    if (ring && ring->stages && !plan->roles)
        place_producer(plan, pool, ring);
    place_range(plan, pool, plan_of(plan, loop)->position + 1, plan_of(plan, loop)->end);
}

/* The tiles of one slot lie together, so that one offset serves them all. */
static void lay_out_ring(const Plan *plan, const Ring *ring, uint32_t start) {
    uint32_t offset = 0;
    int slot_number = 0;
    for (uint32_t index = 0; index < ring->loads.count; index++) {
        const MemoryPlan *memory = plan_of(plan, ring->loads.items[index])->memory;
        Buffer *buffer = memory->buffer;
        buffer->ring = ring->stages ? ring : NULL;
        buffer->slot_number = ring->scope == SCOPE_OF_KERNEL ? memory->slot_number : 0;
        if (buffer->slot_number != slot_number)
            offset = 0;
        slot_number = buffer->slot_number;
        buffer->start = start + offset;
        offset += larger(buffer->layout->size_bytes, STAGE_ALIGNMENT);
    }
}

/* Places the ring and all that its owner holds. Leaves the pool as it was unless they fit. */
static bool try_ring(Plan *plan, Pool *pool, Ring *ring, int stages, RingScope scope) {
    ring->stages = stages;
    ring->slot_stride = ring->stage_bytes;
    ring->scope = scope;
    const ValuePlan *owner = plan_of(plan, ring_owner(ring));
    Pool with = *pool;
    uint32_t start;
    /* What only the loop's preparation read is free by now. */
    pool_expire(plan, &with, owner->position + 1);
    if (!pool_take(plan, &with, ring->stage_bytes * stages, STAGE_ALIGNMENT, owner->end, &start))
        return false;
    lay_out_ring(plan, ring, start);
    with.wants_ample_exchanges = scope == SCOPE_OF_OUTER_LOOP;
    place_body(plan, &with, ring_owner(ring));
    with.wants_ample_exchanges = false;
    /* An operand's buffer is worth more than all but the second stage. */
    bool is_luxury = stages > FEWEST_STAGES || scope == SCOPE_OF_OUTER_LOOP;
    if (with.needed_bytes || (is_luxury && with.refusals > pool->refusals))
        return false;
    plan->buffer_alignment = STAGE_ALIGNMENT;
    *pool = with;
    return true;
}

static void place_ring(Plan *plan, Pool *pool, Ring *ring) {
    for (int stages = stages_for_ring(plan, ring); stages >= FEWEST_STAGES; stages--) {
        if (try_ring(plan, pool, ring, stages, SCOPE_OF_LOOP))
            return;
    }
    ring->stages = 0;
    lay_out_ring(plan, ring, 0);
    place_body(plan, pool, ring->loop);
}

/* Running on into the outer loop's next iteration is worth less than a stage. */
static void place_outer_loop(Plan *plan, Pool *pool, Ring *ring) {
    Pool alone = *pool;
    ring->scope = SCOPE_OF_LOOP;
    place_body(plan, &alone, ring->outer);
    if (ring->stages && !alone.needed_bytes &&
        try_ring(plan, pool, ring, ring->stages, SCOPE_OF_OUTER_LOOP))
        return;
    ring->scope = SCOPE_OF_LOOP;
    ring->outer_obstacle = "its stages would leave the outer loop too little shared memory; load "
                           "smaller tiles in each iteration";
    place_body(plan, pool, ring->outer);
}

static void place_loop(Plan *plan, Pool *pool, const Op *op) {
    const LoopPlan *loop = plan_of(plan, op)->loop;
    if (plan->roles)
        place_body(plan, pool, op);
    else if (loop->inner_ring)
        place_outer_loop(plan, pool, loop->inner_ring);
    else if (loop->ring && loop->ring->scope != SCOPE_OF_OUTER_LOOP)
        place_ring(plan, pool, loop->ring);
    else
        place_body(plan, pool, op);
}

/* The roles' ring lives from the kernel's start, since the producer begins at once. */
static bool try_roles(Plan *plan, Pool *pool, int stages, bool is_ample) {
    Roles *roles = plan->roles;
    Pool with = *pool;
    uint32_t start;
    uint32_t control_bytes =
        roles_own_map_bytes(roles) + roles_barrier_count(roles, stages) * BARRIER_BYTES;
    if (roles->store && !take_buffer(plan, &with, plan_of(plan, roles->store)->memory->buffer))
        return false;
    if (!pool_take(plan, &with, roles->stage_bytes * stages, STAGE_ALIGNMENT, roles->last,
                   &start) ||
        !pool_take(plan, &with, control_bytes, TENSOR_MAP_BYTES, UINT32_MAX, &roles->drafts_start))
        return false;
    roles->stages = stages;
    for (uint32_t index = 0; index < roles->rings.count; index++) {
        Ring *ring = roles->rings.items[index];
        ring->stages = stages;
        ring->slot_stride = roles->stage_bytes;
        ring->scope = SCOPE_OF_KERNEL;
        lay_out_ring(plan, ring, start);
    }
    with.wants_ample_exchanges = is_ample;
    place_range(plan, &with, 0, plan->ops.count - 1);
    if (with.needed_bytes || with.refusals)
        return false;
    plan->buffer_alignment = STAGE_ALIGNMENT;
    *pool = with;
    return true;
}

/* Beyond the third, a stage is worth less than an epilogue of few rounds. */
static bool place_stages(Plan *plan, Pool *pool, int fewest_stages) {
    int most_stages = stages_for_roles(plan);
    for (int stages = most_stages; stages >= smaller(fewest_stages, most_stages); stages--) {
        if (try_roles(plan, pool, stages, stages > USUAL_STAGES && !plan->roles->store))
            return true;
    }
    return false;
}

/* The third stage is worth more than a store by TMA, and the fourth less. */
static bool place_roles_among(Plan *plan, Pool *pool, uint32_t blocks, int fewest_stages) {
    Roles *roles = plan->roles;
    /* An issuer's registers are worth less than a second block. */
    roles->has_issuer = issuer_suits(plan, roles);
    roles->has_issuer &= roles_have_registers(plan, blocks);
    if (!roles_have_registers(plan, blocks))
        return false;
    roles->blocks = blocks;
    plan->shared_budget_bytes =
        smaller(shared_limit_bytes(plan->job), shared_for_each(plan->job->target, blocks));
    if (roles->store && place_stages(plan, pool, USUAL_STAGES))
        return true;
    const Op *store = roles->store;
    roles->store = NULL;
    bool fits = place_stages(plan, pool, fewest_stages);
    roles->store = store;
    if (fits && store)
        bulk_store_drop(plan);
    return fits;
}

/* Where two slots can never fit, TMA still fills one for less than threads would. */
static int fewest_role_stages(const Plan *plan) {
    const Roles *roles = plan->roles;
    bool is_huge = FEWEST_STAGES * roles->stage_bytes > shared_limit_bytes(plan->job);
    return is_huge && roles->rings.count == 1 ? 1 : FEWEST_STAGES;
}

/* A block waits for its columns of tensor memory. Two clusters that wait for each other's would
 * never end, so no more blocks may be resident than have room there. */
static void finish_tensor_memory(Plan *plan, Pool *pool) {
    Roles *roles = plan->roles;
    if (roles->has_issuer) {
        roles->sum_sets = issuer_sum_sets(plan, roles->blocks);
        plan->tensor_memory->columns *= roles->sum_sets;
    }
    if (roles->peers != 1 || plan_is_paired(plan)) {
        uint32_t too_many = tensor_most_blocks(plan) + 1;
        uint32_t least_bytes = shared_for_each(plan->job->target, too_many) + STAGE_ALIGNMENT;
        pool->peak_bytes = larger(pool->peak_bytes, least_bytes);
    }
}

/* With no hint, a lone warpgroup of consumers shares the multiprocessor with a second block if it
 * can, so that one multiplies during the other's epilogue. Two sets of sums do as much. */
static bool place_roles(Plan *plan, Pool *pool) {
    Roles *roles = plan->roles;
    uint32_t budget_bytes = plan->shared_budget_bytes;
    bool wants_two = !plan->occupancy && plan->thread_bits == WARPGROUP_THREAD_BITS &&
                     tensor_most_blocks(plan) >= 2 &&
                     !(roles->has_issuer && issuer_sum_sets(plan, 1) > 1);
    /* Nothing else would run beside a softmax between tcgen05's products. */
    bool needs_two = plan->tensor_memory && plan->has_math && !roles->rings.items[0]->overlapped;
    if ((wants_two && place_roles_among(plan, pool, 2, needs_two ? FEWEST_STAGES : USUAL_STAGES)) ||
        place_roles_among(plan, pool, larger(plan->occupancy, 1), fewest_role_stages(plan)))
        return true;
    roles_report(plan, roles,
                 "a producer's registers and stages do not fit beside the tiles; use smaller tiles "
                 "or a lower occupancy");
    for (uint32_t index = 0; index < roles->rings.count; index++)
        roles->rings.items[index]->scope = SCOPE_OF_LOOP;
    plan->roles = NULL;
    plan->shared_budget_bytes = budget_bytes;
    return false;
}

/* An alloca keeps its memory for the whole kernel, since tokens alone order its accesses. The rest
 * come from the driver's heap, which a few hundred blocks can use up. So allocas keep to half of
 * shared memory only once the tiles have proved to need the other half. */
static void place_allocas(Plan *plan, Pool *pool) {
    uint32_t limit_bytes = shared_limit_bytes(plan->job) / (plan->limits.has_buffers ? 1 : 2);
    uint32_t end = 0;
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if (op->code != OP_ALLOCA)
            continue;
        Buffer *buffer = plan_of(plan, op)->buffer = JOB_NEW(plan->job, Buffer);
        buffer->start = align_up(end, alloca_alignment(op));
        buffer->is_placed = !(op->flags & FLAG_VISIBLE) &&
                            alloca_alignment(op) <= STAGE_ALIGNMENT &&
                            buffer->start + alloca_bytes(op) <= limit_bytes;
        if (buffer->is_placed) {
            end = buffer->start + (uint32_t)alloca_bytes(op);
            plan->buffer_alignment = larger(plan->buffer_alignment, alloca_alignment(op));
        } else {
            /* One thread asks for the heap's memory, at the start, and tells the others. */
            plan_need_exchange(plan, plan->ops.items[0], op);
        }
    }
    pool_reserve(plan, pool, end);
}

static void settle_ring(Plan *plan, Ring *ring) {
    Job *job = plan->job;
    if (!ring->stages) {
        schedule_report_no_room(plan, ring);
        return;
    }
    stages_set_distance(plan, ring);
    plan_of(plan, ring->loop)->loop->is_rolled = true;
    if (ring->scope == SCOPE_OF_LOOP && ring->outer_obstacle)
        job_remark(job, ring->loop->location,
                   "the pipeline starts afresh in each iteration of the outer loop: %s",
                   ring->outer_obstacle);
}

static void for_each_ring(Plan *plan, void (*visit)(Plan *plan, Ring *ring)) {
    for (uint32_t position = 0; plan->buffers.count && position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if (op_is_loop(op) && plan_of(plan, op)->loop->ring)
            visit(plan, plan_of(plan, op)->loop->ring);
    }
}

void plan_allocation(Plan *plan) {
    Pool pool = {.first_expiry = UINT32_MAX};
    if (plan->has_alloca)
        place_allocas(plan, &pool);
    if (plan->tensor_memory && !pool_take(plan, &pool, TENSOR_CONTROL_BYTES, TENSOR_CONTROL_BYTES,
                                          UINT32_MAX, &plan->tensor_memory->control_start))
        pool_overflow(plan, &pool, TENSOR_CONTROL_BYTES);
    if (!plan->roles || !place_roles(plan, &pool))
        place_range(plan, &pool, 0, plan->ops.count - 1);
    if (plan->roles && plan->tensor_memory)
        finish_tensor_memory(plan, &pool);
    for_each_ring(plan, settle_ring);
    plan->buffer_peak_bytes = pool.peak_bytes;
    plan->shared_needed_bytes = pool.needed_bytes;
}

static void list_pipeline(Plan *plan, Ring *ring) {
    Job *job = plan->job;
    if (!ring->stages)
        return;
    CompilePipeline pipeline = {
        .kernel = job->kernel_name,
        .place = job_source_place(job, ring->loop->location),
        .stages = (uint32_t)ring->stages,
        .stage_bytes = ring->slot_stride,
        .distance = (uint32_t)ring->distance,
        .products_in_flight = (uint32_t)ring->in_flight,
        .spans_outer_loop = ring->scope != SCOPE_OF_LOOP && plan_of(plan, ring->loop)->loop_depth,
        .has_producer_role = ring->scope == SCOPE_OF_KERNEL,
        .loads = JOB_ARRAY(job, PipelinedLoad, ring->loads.count),
        .load_count = ring->loads.count,
    };
    for (uint32_t index = 0; index < ring->loads.count; index++) {
        const Op *load = ring->loads.items[index];
        pipeline.loads[index].place = job_source_place(job, load->location);
        pipeline.loads[index].size_bytes = plan_of(plan, load)->memory->buffer->layout->size_bytes;
    }
    LIST_PUSH(job, job->pipelines, pipeline);
}

void plan_report_pipelines(Plan *plan) {
    if (plan->job->options.describe_pipelines)
        for_each_ring(plan, list_pipeline);
}
