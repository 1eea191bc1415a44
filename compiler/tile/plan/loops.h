/* What is decided about loops: which sums stay in wgmma's registers, and which loads run ahead.
 *
 * A pipelined loop has a ring of slots in shared memory. A producer, which is the part of the loop
 * that its loads depend on, fills one slot an iteration, `distance` iterations before the loop
 * itself reads it. With three stages and a distance of two:
 *
 *     iteration   0       1  2  3  4
 *     fills slot  0 1 2   0  1  2  0
 *     reads slot  0       1  2  0  1
 *
 * A value is early if the producer can work it out: it depends on no product, no staged tile and
 * no store in the loop, through operands, tokens, branches or exits. */
#ifndef KILN_TILE_PLAN_LOOPS_H
#define KILN_TILE_PLAN_LOOPS_H

#include "compiler/tile/plan/plan.h"

/* A value that a loop carries where its products update it: in registers or in tensor memory. */
struct Accumulator {
    const Op *loop;
    uint32_t index;          /* among the loop's accumulators */
    uint32_t number;         /* among the loop's carried values */
    const Layout *layout;    /* of its products */
    const MmaPlan *product;  /* one of them */
    TensorTile *tensor_tile; /* null in registers */
};

/* What the producer runs through: the pipelined loop alone, the loop around it as well, or, where
 * it is a role of its own, the whole kernel. */
typedef enum { SCOPE_OF_LOOP = 1, SCOPE_OF_OUTER_LOOP = 2, SCOPE_OF_KERNEL = 4 } RingScope;

struct Ring {
    const Op *loop;
    const Op *outer; /* the loop around it, if the loads can run on into its iterations */
    const char *outer_obstacle; /* or else why they cannot, if there is such a loop */
    OpList loads;
    uint32_t stage_bytes;   /* one tile of each load */
    int overlapped;         /* how many products could still run when the next iteration starts */
    int slots_an_iteration; /* in the ring of a kernel with roles */

    /* Set by plan_allocation. With no stages, the loop is not pipelined. */
    int stages;
    uint32_t slot_stride; /* in bytes */
    int distance;
    int in_flight; /* `overlapped`, or 0 */
    RingScope scope;
    bool takes_turns; /* two warpgroups of consumers start its first product one after the other */
    const Room *producer_room; /* for its exchanges */
};

struct LoopPlan {
    OpList products; /* those with an operand to prepare before the loop */
    LIST(Accumulator *) accumulators;
    Ring *ring;       /* its own */
    Ring *inner_ring; /* that of the one pipelined loop in it, which names it as `outer` */
    bool is_rolled;   /* the assembler must not unroll it */
};

/* The loop that the ring lives through. */
static inline const Op *ring_owner(const Ring *ring) {
    return ring->scope == SCOPE_OF_OUTER_LOOP ? ring->outer : ring->loop;
}

static inline bool plan_is_early(const Plan *plan, const Op *value, RingScope scope) {
    return plan_of(plan, value)->early & scope;
}

/* Whether a value that is visible in the loop is defined in it. */
static inline bool loop_holds(const Op *loop, const Op *value) {
    return value->parent->depth > loop->parent->depth;
}

/* How many iterations the loop may have, or `limit` if that is less. */
uint32_t loop_most_iterations(const Plan *plan, const Op *loop, uint32_t limit);
/* Says that two stages do not fit, and notes whether a lower occupancy might change that. */
void schedule_report_no_room(Plan *plan, const Ring *ring);

/* Sets `early` for every op and value in `owner`, which is `loop` or the loop around it. With both
 * null, it is the whole kernel. */
void dependences_find_early(const Plan *plan, const Op *owner, const Op *loop);
/* Whether the producer can tell if the load runs, and where it reads. */
bool dependences_allow_load(const Plan *plan, const Op *owner, const Op *load, RingScope scope);
/* The same for all of a ring's loads, and for when its loop ends. */
bool dependences_allow_ring(const Plan *plan, const Ring *ring, const Op *owner, RingScope scope);
/* Sets `feeds_load` for the values in the loop that decide whether and where its loads read. */
void dependences_find_addressing(const Plan *plan, const Op *loop);

#endif
