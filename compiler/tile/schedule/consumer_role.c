/* Builds the consumers of a specialised kernel. Each iteration of a pipelined loop waits for its
 * slot. It releases the slot of the iteration before, as soon as its products have read that.
 * A deferred product keeps its slot for one iteration more. */
#include "compiler/tile/plan/products.h"
#include "compiler/tile/schedule/consumer.h"
#include "compiler/tile/schedule/deferral.h"
#include "compiler/tile/schedule/roles.h"
#include "compiler/tile/schedule/survey.h"
#include "compiler/tile/schedule/tensor_waits.h"

typedef struct {
    const Shared *shared;
    Rewriter *rewriter;
    Consumer consumer;
    RingPlace place;
    BulkStore bulk;
    Value turn_phase; /* a variable */
    Value sum_count;  /* another, with an issuer */
    /* Of the loop in hand. */
    Value held_slot; /* variables */
    Value is_holding;
    LoopSurvey loop;
    Value needs_fence;
    bool has_started; /* a product, in the iteration in hand */
    bool takes_turns;
    int slot_number;
    Pending pending;
} Role;

static void release_if(const Role *role, Value slot, Value condition) {
    Value operands[5] = {role->shared->empty, slot, condition, NULL, role->shared->by_maps};
    rewriter_build(role->rewriter, OP_ARRIVE, TYPE(NONE), operands, COUNT_OF(operands))->immediate =
        role->loop.has_thread_reads;
}

/* The slot and the condition are variables. */
static void release(const Role *role, Value held_slot, Value is_holding) {
    Value slot = rewriter_read(role->rewriter, held_slot);
    release_if(role, slot, rewriter_read(role->rewriter, is_holding));
}

static void release_held(const Role *role) {
    release(role, role->held_slot, role->is_holding);
}

static void hold_slot(const Role *role) {
    rewriter_set(role->rewriter, role->held_slot, role->consumer.slot);
    rewriter_set(role->rewriter, role->is_holding, build_bool(role->rewriter->builder, true));
}

/* Whether each iteration that goes on to the next leaves its last slot to a deferred product. */
static bool always_defers(const Role *role) {
    return role->pending.deferral && !role->pending.deferral->may_be_skipped;
}

static void take_slot(Role *role) {
    if (!role->consumer.in_flight && (role->slot_number || !always_defers(role)))
        release_held(role);
    role->consumer.slot =
        ring_place_take(role->shared, role->place, role->shared->full, role->needs_fence);
    if (!role->consumer.in_flight)
        hold_slot(role);
}

/* With products in flight, a break between two of them would leave two slots to release. */
static void begin_iteration(Role *role, const Op *loop, const Ring *ring) {
    consumer_enter(&role->consumer, loop, role->loop.breaks_among_products ? 0 : ring->in_flight);
    role->has_started = false;
    role->slot_number = 0;
    role->takes_turns = ring->takes_turns;
    take_slot(role);
}

/* A deferred product starts in its leader's turn. */
static void start_leader(Role *role, const Op *op) {
    Rewriter *rewriter = role->rewriter;
    Value phase = role->takes_turns ? rewriter_read(rewriter, role->turn_phase) : NULL;
    rewriter_copy(rewriter, op)->operands[TURN_SLOT] = phase;
    if (role->pending.deferral)
        pending_start(&role->pending, role->takes_turns);
    else
        rewriter_build(rewriter, OP_PASS_TURN, TYPE(NONE), NULL, 0);
    if (phase)
        rewriter_set(rewriter, role->turn_phase,
                     build_immediate(rewriter->builder, OP_XOR, 0, phase, 1));
}

static void join_deferred(Role *role) {
    Rewriter *rewriter = role->rewriter;
    const Deferral *deferral = role->pending.deferral;
    rewriter_build(rewriter, OP_PRODUCT_WAIT, TYPE(NONE), NULL, 0)->flags = FLAG_PINNED;
    release(role, role->pending.slot, role->pending.exists);
    rewriter_set(rewriter, role->pending.exists, build_bool(rewriter->builder, false));
    for (uint32_t index = 0; index < deferral->sunk.count; index++) {
        rewriter_move_to(rewriter, deferral->sunk.items[index]);
        rewriter_copy(rewriter, deferral->sunk.items[index]);
    }
    rewriter_move_to(rewriter, deferral->join);
}

/* The pending product takes over the slot in hand. */
static void defer_product(Role *role) {
    pending_set(&role->pending, role->consumer.slot);
    rewriter_set(role->rewriter, role->is_holding, build_bool(role->rewriter->builder, false));
}

static void copy_op(Role *role, const Op *op) {
    const Deferral *deferral = role->pending.deferral;
    const Plan *plan = role->rewriter->source;
    bool is_product = op->code == OP_PRODUCT_START || op->code == OP_PRODUCT_WAIT;
    if (plan->roles->has_issuer && (is_product || op_prepares_sums(op)))
        return;
    if (op->code == OP_PRODUCT_WAIT && plan->roles->releases_by_commit &&
        !tensor_wait_is_needed(plan, op))
        return;
    role->has_started |= op->code == OP_PRODUCT_START;
    /* The iteration before still holds its own slot, and no product will read this one. */
    if (op->code == OP_BREAK && role->consumer.in_flight && !role->has_started &&
        ring_of_loop(role->rewriter->source, region_innermost_loop(op->parent)))
        release_if(role, role->consumer.slot, build_bool(role->rewriter->builder, true));
    if (deferral ? op == deferral->leader : op == role->consumer.first_start && role->takes_turns)
        start_leader(role, op);
    else if (deferral && op == deferral->product)
        defer_product(role);
    else if (!deferral || !deferral_moves(deferral, op))
        consumer_copy_op(&role->consumer, op);
}

/* Whether no copy can follow the loop's last iteration. */
static bool ends_ring(const Plan *plan, const Op *loop) {
    const Ring *last = plan->roles->rings.items[plan->roles->rings.count - 1];
    return !plan_of(plan, loop)->loop_depth && ring_of_loop(plan, loop) == last;
}

static void end_loop(Role *role, const Op *loop) {
    const Plan *plan = role->rewriter->source;
    consumer_leave(&role->consumer);
    /* The last release then orders no reads, and only tells the producer that it may end. */
    if (!plan->has_warpgroup_mma && ends_ring(plan, loop))
        role->loop.has_thread_reads = false;
    if (role->loop.has_break || !always_defers(role))
        release_held(role);
    if (plan->roles->releases_by_commit)
        rewriter_build(role->rewriter, OP_PRODUCT_WAIT, TYPE(NONE), role->consumer.buffers.items,
                       role->consumer.buffers.count);
    if (!role->pending.deferral)
        return;
    pending_finish(&role->pending);
    release(role, role->pending.slot, role->pending.exists);
    role->pending.deferral = NULL;
}

static void copy_region(Role *role, const Region *region);

/* What is left of it has nothing to do with the ring, and is usually swept away. */
static void copy_issuers_loop(Role *role, const Op *op) {
    Rewriter *rewriter = role->rewriter;
    sums_offer(rewriter, op, role->sum_count);
    Op *copy = rewriter_begin_op(rewriter, op);
    rewriter_enter(rewriter, op, copy, 0);
    copy_region(role, op->regions);
    rewriter_end_op(rewriter, op, copy);
    sums_take(rewriter, op, role->sum_count);
}

static void copy_control(Role *role, const Op *op) {
    Rewriter *rewriter = role->rewriter;
    const Ring *ring = ring_of_loop(rewriter->source, op);
    if (ring && rewriter->source->roles->has_issuer) {
        copy_issuers_loop(role, op);
        return;
    }
    if (ring) {
        role->loop = loop_survey(rewriter->source, op);
        role->needs_fence = ring_needs_fence(role->shared, &role->loop);
        consumer_declare_buffers(&role->consumer, op);
        role->held_slot = rewriter_variable(rewriter, build_i32(rewriter->builder, 0), NULL);
        role->is_holding = rewriter_variable(rewriter, build_bool(rewriter->builder, false), NULL);
        role->pending = pending_declare(rewriter, deferral_find(rewriter->source, op));
    }
    bulk_store_enter(role->shared, &role->bulk, op);
    Op *copy = rewriter_begin_op(rewriter, op);
    for (unsigned index = 0; index < op_region_count(op); index++) {
        rewriter_enter(rewriter, op, copy, index);
        if (ring)
            begin_iteration(role, op, ring);
        copy_region(role, &op->regions[index]);
    }
    rewriter_end_op(rewriter, op, copy);
    bulk_store_leave(role->shared, &role->bulk, op);
    if (ring)
        end_loop(role, op);
}

static void copy_region(Role *role, const Region *region) {
    const Region *body = &role->rewriter->source->function->body;
    FOR_EACH_OP(op, region) {
        rewriter_move_to(role->rewriter, op);
        if (role->pending.deferral && op == role->pending.deferral->join)
            join_deferred(role);
        if (begins_slot(op, &role->slot_number))
            take_slot(role);
        if (op_has(op, TRAIT_REGION))
            copy_control(role, op);
        else if (op == role->bulk.store)
            bulk_store_copy(role->shared, &role->bulk);
        else if (op != body->last && !plan_of(role->rewriter->source, op)->is_invariant)
            copy_op(role, op);
        if (op == role->consumer.last_wait && role->consumer.in_flight) {
            release_held(role);
            hold_slot(role);
        }
    }
}

void build_consumer_role(const Shared *shared) {
    Rewriter *rewriter = shared->rewriter;
    Role role = {
        shared, rewriter, {rewriter}, ring_place_declare(rewriter, 0), bulk_store_find(shared)};
    role.turn_phase = rewriter_variable(rewriter, build_i32(rewriter->builder, 0), NULL);
    if (rewriter->source->roles->has_issuer)
        role.sum_count = rewriter_variable(rewriter, build_i32(rewriter->builder, 0), NULL);
    copy_region(&role, &rewriter->source->function->body);
}
