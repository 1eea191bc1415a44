/* The ops with which a block chooses whether to use tensor maps, and with which a role builds them.
 */
#include "compiler/machine/machine.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/tensor_memory.h"
#include "compiler/tile/schedule/roles.h"

/* Whether the loop has more than this many iterations. Null if that is not known at the start. */
static Value runs_longer(Rewriter *rewriter, const Op *loop, int iterations) {
    Builder *builder = rewriter->builder;
    Value bounds[3];
    for (int slot = 0; slot < 3; slot++) {
        if (loop->code != OP_FOR || !plan_of(rewriter->source, loop->operands[slot])->is_invariant)
            return NULL;
        bounds[slot] = rewriter_value(rewriter, loop->operands[slot]);
    }
    /* A sum that wraps gives a poor choice, but never a wrong result. */
    Value reach = build_immediate(builder, OP_MUL, 0, bounds[2], iterations);
    reach = build_binary(builder, OP_ADD, bounds[0], reach);
    return build_flagged(builder, OP_LT, loop->flags & FLAG_UNSIGNED, reach, bounds[1]);
}

/* Threads can fill the whole ring before the maps would be ready. So maps repay their cost only if
 * the ring is filled again: by a longer loop, or by one that itself runs again. */
static Value refills_ring(Rewriter *rewriter, const Op *loop) {
    Builder *builder = rewriter->builder;
    const Plan *plan = rewriter->source;
    int iterations = plan->roles->stages / ring_of_loop(plan, loop)->slots_an_iteration;
    Value refills = runs_longer(rewriter, loop, iterations);
    while (refills && (loop = region_innermost_loop(loop->parent))) {
        Value repeats = runs_longer(rewriter, loop, 1);
        refills = repeats ? build_binary(builder, OP_OR, refills, repeats) : NULL;
    }
    return refills ? refills : build_bool(builder, true);
}

uint32_t maps_of_kind(const Plan *plan, MapKind kind) {
    uint32_t maps = 0;
    for (uint32_t number = 0; number < plan->roles->maps.count; number++)
        maps |= (uint32_t)(plan->roles->maps.items[number]->kind == kind) << number;
    return maps;
}

/* Those of the set that do not come from the host. */
static uint32_t own_maps(const Plan *plan, uint32_t maps) {
    for (uint32_t number = 0; number < plan->roles->maps.count; number++)
        maps &= ~((uint32_t)(plan->roles->maps.items[number]->host != NULL) << number);
    return maps;
}

/* Builders do not fold at this level, and a choice that is known now saves a whole path. */
Value maps_both(const Shared *shared, Value left, Value right) {
    if (value_is_true(left) || value_is_true(right))
        return value_is_true(left) ? right : left;
    return build_binary(shared->rewriter->builder, OP_AND, left, right);
}

Value maps_fit(const Shared *shared, uint32_t maps) {
    Rewriter *rewriter = shared->rewriter;
    Value all = build_bool(rewriter->builder, true);
    for (; maps; maps &= maps - 1) {
        const TensorMap *map = rewriter->source->roles->maps.items[log2_exact(maps)];
        if (map->always_fits)
            continue;
        Value view = rewriter_value(rewriter, shared->views[map->number]);
        Value fits = rewriter_build(rewriter, OP_MAP_FITS, TYPE(BOOL), &view, 1);
        fits->detail = map;
        all = maps_both(shared, all, fits);
    }
    return all;
}

void maps_choose(Shared *shared) {
    Rewriter *rewriter = shared->rewriter;
    Builder *builder = rewriter->builder;
    const Plan *plan = rewriter->source;
    /* Maps from the host cost the producer nothing. Without maps, a pair's copies do not overlap.
     */
    uint32_t for_loads = maps_of_kind(plan, MAP_AT_START) | maps_of_kind(plan, MAP_BEFORE_LOOP);
    Value repay = build_bool(builder, !own_maps(plan, for_loads) || plan_is_paired(plan));
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        const TensorMap *map = op_accesses_view(op) ? plan_of(plan, op)->memory->map : NULL;
        if (map)
            shared->views[map->number] = op->operands[0];
        if (ring_of_loop(plan, op) && !value_is_true(repay))
            repay = build_binary(builder, OP_OR, repay, refills_ring(rewriter, op));
    }
    shared->by_maps = maps_both(shared, repay, maps_fit(shared, maps_of_kind(plan, MAP_AT_START)));
}

void maps_build(const Shared *shared, Value place, uint32_t maps) {
    Rewriter *rewriter = shared->rewriter;
    for (uint32_t rest = maps; rest; rest &= rest - 1) {
        Value operands[] = {place, rewriter_value(rewriter, shared->views[log2_exact(rest)])};
        rewriter_build(rewriter, OP_TENSOR_MAP, TYPE(NONE), operands, 2)->detail =
            rewriter->source->roles->maps.items[log2_exact(rest)];
    }
    if (maps)
        rewriter_build(rewriter, OP_MAPS_ACQUIRE, TYPE(NONE), &place, 1)->immediate = maps;
}

Value maps_claim(const Shared *shared, Value when, uint32_t maps) {
    Builder *builder = shared->rewriter->builder;
    Value none = build_i32(builder, 0);
    const Plan *plan = shared->rewriter->source;
    maps = own_maps(plan, maps);
    if (!maps)
        return none;
    Op *choice = build_if(builder, when);
    Value place = rewriter_build(shared->rewriter, OP_MAPS_CLAIM, TYPE(I32), NULL, 0);
    maps_build(shared, place, maps & ~maps_of_kind(plan, MAP_BEFORE_LOOP));
    return build_choice_end(builder, choice, place, none);
}

void maps_release(const Shared *shared, Value when, Value place) {
    if (value_is_constant(place))
        return;
    Op *choice = build_if(shared->rewriter->builder, when);
    rewriter_build(shared->rewriter, OP_MAPS_RELEASE, TYPE(NONE), &place, 1);
    build_end(shared->rewriter->builder, choice);
}
