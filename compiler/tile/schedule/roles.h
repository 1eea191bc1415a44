/* What the two roles of a specialised kernel share while they are built. */
#ifndef KILN_TILE_SCHEDULE_ROLES_H
#define KILN_TILE_SCHEDULE_ROLES_H

#include "compiler/tile/plan/loops.h"
#include "compiler/tile/plan/roles.h"
#include "compiler/tile/schedule/rewriter.h"
#include "compiler/tile/schedule/survey.h"

typedef struct {
    Rewriter *rewriter;
    Value full;
    Value empty;
    Value by_maps;                     /* whether this block uses its tensor maps */
    Value ring;                        /* any buffer in it */
    const Op *views[MOST_TENSOR_MAPS]; /* in the source, by the number of their map */
} Shared;

/* A role's place in the ring, as variables. The phase flips each time that the slot wraps. */
typedef struct {
    Value slot;
    Value phase;
    bool only_peeks; /* it looks ahead of the role, which takes no slot through it */
} RingPlace;

RingPlace ring_place_declare(Rewriter *rewriter, int phase);
/* Waits for the next slot, and returns it. `needs_fence` may be null. */
Value ring_place_take(const Shared *shared, RingPlace place, Value signal, Value needs_fence);

/* Whether threads, and not TMA, fill a buffer of the loop that products read. Null for never. */
Value ring_needs_fence(const Shared *shared, const LoopSurvey *loop);

/* For a role that repeats the kernel's early ops, inside a loop that each `return` breaks from.
 * The first copies an op without regions, unless it is late. */
void early_copy_op(Rewriter *rewriter, const Op *op);
Op *early_begin_op(Rewriter *rewriter, const Op *op);

static inline const Ring *ring_of_loop(const Plan *plan, const Op *op) {
    return op && op_is_loop(op) ? plan_of(plan, op)->loop->ring : NULL;
}

/* Whether the op is the first copy into a further slot of its iteration. Updates `slot_number` if
 * so. */
bool begins_slot(const Op *op, int *slot_number);

/* tensor_maps.c */
/* Finds the maps' views, and settles whether the block uses maps at all. */
void maps_choose(Shared *shared);
/* Sets of maps have a bit for each number. */
uint32_t maps_of_kind(const Plan *plan, MapKind kind);
Value maps_fit(const Shared *shared, uint32_t maps);
Value maps_both(const Shared *shared, Value left, Value right);
void maps_build(const Shared *shared, Value place, uint32_t maps);
/* If `when` holds, claims a place for these maps, and builds all but those that wait for a loop.
 * Returns the place, or a constant if they all come from the host. */
Value maps_claim(const Shared *shared, Value when, uint32_t maps);
void maps_release(const Shared *shared, Value when, Value place);

/* bulk_store.c: the consumers' store that goes out by TMA. */
typedef struct {
    const Op *store; /* in the source; null if there is none */
    Value buffer;
    Value by_map;
    Value place;
} BulkStore;

BulkStore bulk_store_find(const Shared *shared);
/* The consumers call these before and after each op that has regions. */
void bulk_store_enter(const Shared *shared, BulkStore *bulk, const Op *op);
void bulk_store_leave(const Shared *shared, const BulkStore *bulk, const Op *op);
void bulk_store_copy(const Shared *shared, const BulkStore *bulk);

/* issuer_role.c. The consumers call these two before and after the issuer's loop, in place of
 * copying the ops that prepare its sums. `count` is a variable that starts at 0. */
void sums_offer(Rewriter *rewriter, const Op *loop, Value count);
void sums_take(Rewriter *rewriter, const Op *loop, Value count);
bool op_prepares_sums(const Op *op);

/* Each has the file of its name, and fills the open region. */
void build_producer_role(const Shared *shared);
void build_issuer_role(const Shared *shared);
void build_consumer_role(const Shared *shared);

static inline bool value_is_true(const Op *condition) {
    return value_is_constant(condition) && condition->immediate;
}

#endif
