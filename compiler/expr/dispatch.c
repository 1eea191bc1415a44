/* Emits a stage: the branch that chooses a tiling, and the loop that shares out its tiles. */
#include "compiler/expr/emit.h"

static Type tile_number_type(Builder *builder, const Stage *stage, Value total) {
    if (small_size(builder, total))
        return TYPE(I32);
    if (__builtin_popcountll(stage->parallel) > 1)
        return TYPE(I64);
    const Axis *axis = &stage->axes[__builtin_ctzll(stage->parallel)];
    return small_size(builder, axis->extent) ? TYPE(I32) : TYPE(I64);
}

/* Block b takes tiles b, b + blocks and so on, and only where y and z are 0. So any grid
 * gives the same result. */
static void emit_grid_loop(Emitter *emitter) {
    Builder *builder = emitter->builder;
    Value total = stage_tile_count(builder, emitter->stage, emitter->stage->parallel);
    Type type = tile_number_type(builder, emitter->stage, total);
    total = build_convert(builder, type, 0, total);
    Value block =
        build_convert(builder, type, 0, build_nullary(builder, OP_BLOCK_ID, TYPE(I32), 0));
    Value blocks =
        build_convert(builder, type, 0, build_nullary(builder, OP_GRID_SIZE, TYPE(I32), 0));
    Value is_parallel = emitter->lowering->is_parallel;
    Value works =
        build_binary(builder, OP_OR, is_parallel, build_immediate(builder, OP_EQ, 0, block, 0));
    works = build_binary(builder, OP_AND, works, block_is_in_first_row(builder));
    total = build_select(builder, works, total, build_constant(builder, type, 0));
    blocks = build_select(builder, is_parallel, blocks, build_constant(builder, type, 1));
    Op *loop = emit_open_loop(emitter, block, total, blocks, NULL);
    emit_start_tile(emitter, loop->regions[0].arguments[0]);
    emit_stores(emitter);
    emit_close_loop(emitter, loop, NULL);
}

static void emit_tiling(Emitter *emitter, const Tiling *tiling) {
    tiling_apply(emitter->lowering, emitter->stage, tiling);
    emitter->builder->location = emitter->stage->stores.items[0]->op->location;
    if (tiling->split) {
        emit_split(emitter, tiling->split);
    } else if (emitter->lowering->has_own_grid) {
        emit_grid_loop(emitter);
    } else {
        emit_start_tile(emitter, NULL);
        emit_stores(emitter);
    }
}

static Value is_taken(const Emitter *emitter, const Tiling *tiling) {
    Builder *builder = emitter->builder;
    Value condition = tiling->condition;
    FOR_EACH_AXIS(number, tiling_limited_axes(emitter->stage, tiling)) {
        const Axis *axis = &tiling->axes[number];
        Value fits = build_immediate(builder, OP_LE, 0, axis->extent, axis->limit);
        condition = build_binary(builder, OP_AND, condition, fits);
    }
    return condition;
}

/* Runs the first of these tilings that is taken, given that one is. */
static void emit_choice(Emitter *emitter, const Tiling *tilings, uint32_t count) {
    if (count == 1) {
        emit_tiling(emitter, tilings);
        return;
    }
    Op *branch = build_if(emitter->builder, is_taken(emitter, tilings));
    emit_tiling(emitter, tilings);
    emit_else(emitter, branch, emitter->token_before);
    emit_choice(emitter, tilings + 1, count - 1);
    emit_close_branch(emitter, branch);
}

/* Leaves out each test that a later one implies. */
static Value is_any_taken(const Emitter *emitter, const Tiling *tilings, uint32_t count) {
    Value any = build_bool(emitter->builder, false);
    for (uint32_t index = 0; index < count; index++) {
        bool is_implied = false;
        for (uint32_t later = index + 1; later < count; later++)
            is_implied |= !tilings[later].split &&
                          tiling_covers(emitter->stage, &tilings[later], &tilings[index]);
        if (!is_implied)
            any = build_binary(emitter->builder, OP_OR, any, is_taken(emitter, &tilings[index]));
    }
    return any;
}

/* Long extents pass all the narrow tilings, which come first, with one branch. */
void expr_emit_stage(Lowering *lowering, Stage *stage) {
    Emitter emitter = {lowering, lowering->builder, stage, lowering->token};
    emitter.builder->location = stage->stores.items[0]->op->location;
    const Tiling *tilings = stage->tilings.items;
    uint32_t narrow = 0;
    while (tiling_limited_axes(stage, &tilings[narrow]))
        narrow++;
    Op *branch = NULL;
    if (narrow) {
        branch = build_if(emitter.builder, is_any_taken(&emitter, tilings, narrow));
        emit_choice(&emitter, tilings, narrow);
        emit_else(&emitter, branch, emitter.token_before);
    }
    emit_choice(&emitter, tilings + narrow, stage->tilings.count - narrow);
    if (branch)
        emit_close_branch(&emitter, branch);
}
