/* Shares the loops of a few long folds among many blocks, through the launcher's workspace.
 *
 * Each tile's loops are cut into parts, and one part of one tile is a *task*. The stage runs in
 * phases: one for each fold that is in no other loop, and one for the stores. A fold's task leaves
 * a partial result in the workspace. A later task waits until all have, and combines its tile's.
 * The parts depend only on the extents and are combined in a fixed order, so neither the grid nor
 * timing changes a result.
 *
 * Blocks claim a fold's tasks from a counter, and move on only when none is left. So whatever a
 * block waits for is in the hands of a running block, and blocks need not be resident together.
 * The last block to finish sets the counters back to 0 for the next launch. */
#include "compiler/expr/emit.h"

/* Each phase repeats the code before its fold. */
#define MOST_FOLDS 8u
#define MOST_NODES 512u
#define MOST_PARTIAL_ELEMENTS 256
#define GATHERED_ELEMENTS 512
/* Rounding the parts up adds less than one task for each tile. */
#define MOST_TASKS (SPLIT_BLOCKS + SPLIT_MOST_TILES)
/* A cache line each, so that waiting on one counter does not slow another. */
#define COUNTER_BYTES 128u

typedef struct {
    Node *fold;
    uint32_t place; /* in the stage's body */
    /* Pointers into the workspace. */
    Value claimed;
    Value finished;
    Value partials;
} Phase;

typedef struct {
    Emitter *emitter;
    Phase phases[MOST_FOLDS];
    unsigned phase_count;
    Value tile_count; /* i32, like the parts */
} Split;

static bool is_looped_fold(const Stage *stage, const Node *node) {
    return node->op->code == OP_FOLD && !stage->axes[node->folded_axis].is_whole;
}

static int64_t partial_elements(const Stage *stage, const Node *fold) {
    int64_t elements = 1;
    FOR_EACH_AXIS(axis, fold->position->axes) {
        elements *= stage->axes[axis].tile;
    }
    return elements;
}

AxisSet stage_split_axes(const Stage *stage) {
    AxisSet folded = 0;
    for (uint32_t index = 0; index < stage->body.count; index++) {
        const Node *node = stage->body.items[index];
        if (!is_looped_fold(stage, node))
            continue;
        if (stage->axes[node->folded_axis].limit ||
            partial_elements(stage, node) > MOST_PARTIAL_ELEMENTS)
            return 0;
        folded |= axis_bit(node->folded_axis);
    }
    if (!folded || (unsigned)__builtin_popcountll(folded) > MOST_FOLDS ||
        stage->body.count > MOST_NODES)
        return 0;
    AxisSet serial = serial_axes(stage);
    return folded | (serial & -serial);
}

static Value longest_loop(Builder *builder, const Stage *stage, AxisSet split) {
    Value steps = NULL;
    FOR_EACH_AXIS(axis, split) {
        Value count = axis_tile_count(builder, &stage->axes[axis]);
        steps = steps ? build_binary(builder, OP_MAX, steps, count) : count;
    }
    return steps;
}

Tiling tiling_split(Lowering *lowering, const Stage *stage, Value condition) {
    Builder *builder = lowering->builder;
    Tiling tiling = tiling_save(lowering, stage);
    tiling.split = stage_split_axes(stage);
    Value tiles = stage_tile_count(builder, stage, stage->parallel);
    Value steps = longest_loop(builder, stage, tiling.split);
    Value is_few = build_immediate(builder, OP_LE, FLAG_UNSIGNED, tiles, SPLIT_MOST_TILES);
    Value is_long = build_immediate(builder, OP_GE, 0, steps, SPLIT_FEWEST_STEPS);
    Value needs[] = {condition, stage->may_split, lowering->is_parallel, is_few, is_long};
    for (size_t index = 0; index < COUNT_OF(needs); index++)
        tiling.condition = build_binary(builder, OP_AND, tiling.condition, needs[index]);
    return tiling;
}

static Value count_parts(Builder *builder, Value tiles, Value steps) {
    Value divisor = build_immediate(builder, OP_MAX, 0, tiles, 1);
    Value padded = build_immediate(builder, OP_ADD, 0, divisor, SPLIT_BLOCKS - 1);
    Value wanted = build_flagged(builder, OP_DIV, FLAG_UNSIGNED, padded, divisor);
    Value allowed = build_immediate(builder, OP_ADD, 0, steps, STEPS_PER_PART - 1);
    allowed = build_immediate(builder, OP_DIV, FLAG_UNSIGNED, allowed, STEPS_PER_PART);
    wanted = build_convert(builder, TYPE(I64), 0, wanted);
    return build_convert(builder, TYPE(I32), 0, build_binary(builder, OP_MIN, wanted, allowed));
}

static bool has_parameter(const Function *kernel, const char *name) {
    for (uint32_t index = 0; index < kernel->body.argument_count; index++) {
        const char *other = kernel->signature.parameters[index].name;
        if (other && strcmp(other, name) == 0)
            return true;
    }
    return false;
}

/* Gives a pointer to more of the workspace, which becomes a parameter when first needed. */
static Value reserve(Lowering *lowering, Type element, uint64_t size_bytes) {
    Builder *builder = lowering->builder;
    if (!lowering->workspace) {
        Parameter parameter = {"workspace", type_pointer(TYPE(I8))};
        while (has_parameter(builder->function, parameter.name))
            parameter.name = job_format(lowering->job, "%s_", parameter.name);
        lowering->workspace = builder_append_parameter(builder, &parameter);
    }
    Parameter *parameter = &builder->function->signature.parameters[lowering->workspace->immediate];
    Value offset = build_i64(builder, (int64_t)parameter->workspace_bytes);
    parameter->workspace_bytes += size_bytes;
    Value start = build_binary(builder, OP_OFFSET, lowering->workspace, offset);
    return build_bitcast(builder, type_pointer(element), start);
}

static Value reserve_counter(Lowering *lowering) {
    return reserve(lowering, TYPE(I32), COUNTER_BYTES);
}

static void list_phases(Split *split) {
    Lowering *lowering = split->emitter->lowering;
    const Stage *stage = split->emitter->stage;
    for (uint32_t place = 0; place < stage->body.count; place++) {
        Node *fold = stage->body.items[place];
        if (!is_looped_fold(stage, fold))
            continue;
        Type type = fold_working_type(fold);
        uint64_t partial_bytes = (uint64_t)partial_elements(stage, fold) * type_bytes(type);
        Phase *phase = &split->phases[split->phase_count++];
        *phase = (Phase){fold, place};
        phase->claimed = reserve_counter(lowering);
        phase->finished = reserve_counter(lowering);
        phase->partials = reserve(lowering, type, MOST_TASKS * partial_bytes);
    }
}

/* Makes an access of the workspace, in order with all that came before. */
static Value access_in_order(Emitter *emitter, Op request, Value pointers, Value second,
                             Value third) {
    Lowering *lowering = emitter->lowering;
    request.operands = (Value[]){pointers, second, third, lowering->token};
    request.operand_count = 4;
    Value result = build_op(emitter->builder, &request);
    lowering->token = result;
    if (result->type != TYPE_TOKEN)
        lowering->token = build_op(emitter->builder, &(Op){.code = OP_TOKEN_AFTER,
                                                           .type = TYPE_TOKEN,
                                                           .operands = &result,
                                                           .operand_count = 1});
    return result;
}

static void store(Emitter *emitter, Value pointers, Value values, Value mask) {
    access_in_order(emitter, (Op){.code = OP_STORE_POINTERS, .type = TYPE_TOKEN}, pointers, values,
                    mask);
}

/* Gives the old count. */
static Value increment(Emitter *emitter, Value counter, Ordering ordering) {
    Op request = {
        .code = OP_ATOMIC_POINTERS, .type = TYPE(I32), .mode = COMBINE_ADD, .ordering = ordering};
    return access_in_order(emitter, request, counter, build_i32(emitter->builder, 1), NULL);
}

static Op *open_endless_loop(Emitter *emitter) {
    Op *loop = build_loop(emitter->builder, &emitter->lowering->token, 1);
    emitter->lowering->token = loop->regions[0].arguments[0];
    return loop;
}

static void break_if(Emitter *emitter, Value condition) {
    Op *branch = build_if(emitter->builder, condition);
    build_terminator(emitter->builder, OP_BREAK, &emitter->lowering->token, 1);
    build_end(emitter->builder, branch);
}

static Value task_count(const Split *split) {
    const Emitter *emitter = split->emitter;
    return build_binary(emitter->builder, OP_MUL, split->tile_count, emitter->part_count);
}

static void wait_for(const Split *split, const Phase *phase) {
    Emitter *emitter = split->emitter;
    Op *loop = open_endless_loop(emitter);
    Op load = {.code = OP_LOAD_POINTERS, .type = TYPE(I32), .ordering = ORDERING_ACQUIRE};
    Value finished = access_in_order(emitter, load, phase->finished, NULL, NULL);
    break_if(emitter, build_binary(emitter->builder, OP_GE, finished, task_count(split)));
    emit_close_loop(emitter, loop, NULL);
}

/* The addresses of the partial results of these tasks. Each is a tile in row-major order. */
static Value partial_pointers(const Emitter *emitter, const Phase *phase, Piece tasks) {
    const Lowering *lowering = emitter->lowering;
    const Stage *stage = emitter->stage;
    Piece offsets = tasks;
    FOR_EACH_AXIS(axis, phase->fold->position->axes) {
        Piece width = {build_i32(emitter->builder, (int32_t)stage->axes[axis].tile), 0};
        offsets = piece_combine(lowering, stage, OP_MUL, offsets, width);
        Piece places = piece_of_places(lowering, stage, axis_bit(axis));
        offsets = piece_combine(lowering, stage, OP_ADD, offsets, places);
    }
    return piece_combine(lowering, stage, OP_OFFSET, (Piece){phase->partials, 0}, offsets).value;
}

static Value inside_mask(const Emitter *emitter, AxisSet axes) {
    Piece inside = piece_inside(emitter->lowering, emitter->stage, axes);
    return piece_spread(emitter->lowering, emitter->stage, inside, axes);
}

/* Folds a tile's partial results. Meanwhile the folded axis runs along the parts. */
static Piece gather(Emitter *emitter, const Phase *phase, Value tile) {
    Builder *builder = emitter->builder;
    const Node *fold = phase->fold;
    Axis *axis = &emitter->stage->axes[fold->folded_axis];
    Axis original = *axis;
    *axis = (Axis){.extent = build_convert(builder, TYPE(I64), 0, emitter->part_count),
                   .tile = GATHERED_ELEMENTS / partial_elements(emitter->stage, fold)};
    Value identities = fold_identities(emitter, fold);
    Value steps = build_convert(builder, TYPE(I32), 0, axis_tile_count(builder, axis));
    Value after_wait = emitter->lowering->token;
    Op *loop =
        emit_open_loop(emitter, build_i32(builder, 0), steps, build_i32(builder, 1), identities);
    axis->step = loop->regions[0].arguments[0];

    Value first = build_binary(builder, OP_MUL, tile, emitter->part_count);
    first = build_binary(builder, OP_ADD, first,
                         build_immediate(builder, OP_MUL, 0, axis->step, axis->tile));
    Piece tasks = piece_of_places(emitter->lowering, emitter->stage, axis_bit(fold->folded_axis));
    tasks = piece_combine(emitter->lowering, emitter->stage, OP_ADD, tasks, (Piece){first, 0});
    Value pointers = partial_pointers(emitter, phase, tasks);
    Value operands[] = {pointers, inside_mask(emitter, fold_axes(fold)), identities, after_wait};
    Value partials = build_op(builder, &(Op){.code = OP_LOAD_POINTERS,
                                             .type = identities->type,
                                             .operands = operands,
                                             .operand_count = COUNT_OF(operands)});
    partials = fold_combine(emitter, fold, loop->regions[0].arguments[2], partials);
    Value total = fold_reduce(emitter, fold, emit_close_loop(emitter, loop, partials));
    *axis = original;
    return fold_round(emitter, fold, total);
}

/* Moves to a task, of `parts` for each tile, with the results of the first `known` phases. */
static void start_task(const Split *split, Value task, Value parts, unsigned known) {
    Emitter *emitter = split->emitter;
    Builder *builder = emitter->builder;
    Value tile = build_flagged(builder, OP_DIV, FLAG_UNSIGNED, task, parts);
    emitter->part = build_binary(builder, OP_SUB, task, build_binary(builder, OP_MUL, tile, parts));
    emit_start_tile(emitter, tile);
    if (known)
        wait_for(split, &split->phases[known - 1]);
    for (unsigned index = 0; index < known; index++)
        split->phases[index].fold->piece = gather(emitter, &split->phases[index], tile);
}

static void emit_fold_phase(const Split *split, unsigned index) {
    Emitter *emitter = split->emitter;
    const Phase *phase = &split->phases[index];
    Op *loop = open_endless_loop(emitter);
    Value task = increment(emitter, phase->claimed, ORDERING_RELAXED);
    break_if(emitter, build_binary(emitter->builder, OP_GE, task, task_count(split)));
    start_task(split, task, emitter->part_count, index);
    emit_nodes(emitter, &(NodeList){emitter->stage->body.items, phase->place});
    Value partial = emit_fold(emitter, phase->fold);
    Value pointers = partial_pointers(emitter, phase, (Piece){task, 0});
    store(emitter, pointers, partial, inside_mask(emitter, phase->fold->position->axes));
    increment(emitter, phase->finished, ORDERING_RELEASE);
    emit_close_loop(emitter, loop, NULL);
}

/* Nothing waits for the stores, so their tasks need no claiming. */
static void emit_store_phase(const Split *split, Value blocks) {
    Emitter *emitter = split->emitter;
    Builder *builder = emitter->builder;
    Value parts = serial_axes(emitter->stage) ? emitter->part_count : build_i32(builder, 1);
    Value tasks = build_binary(builder, OP_MUL, split->tile_count, parts);
    Value block = build_nullary(builder, OP_BLOCK_ID, TYPE(I32), 0);
    Op *loop = emit_open_loop(emitter, block, tasks, blocks, NULL);
    start_task(split, loop->regions[0].arguments[0], parts, split->phase_count);
    emit_stores(emitter);
    emit_close_loop(emitter, loop, NULL);
}

static void emit_reset(const Split *split, Value blocks) {
    Emitter *emitter = split->emitter;
    Builder *builder = emitter->builder;
    Value departed = reserve_counter(emitter->lowering);
    Value earlier = increment(emitter, departed, ORDERING_ACQUIRE_RELEASE);
    Value others = build_immediate(builder, OP_SUB, 0, blocks, 1);
    Value is_last = build_binary(builder, OP_EQ, earlier, others);
    Value zero = build_i32(builder, 0);
    Value token = emitter->lowering->token;
    Op *branch = build_if(builder, is_last);
    store(emitter, departed, zero, NULL);
    for (unsigned index = 0; index < split->phase_count; index++) {
        store(emitter, split->phases[index].claimed, zero, NULL);
        store(emitter, split->phases[index].finished, zero, NULL);
    }
    emit_else(emitter, branch, token);
    emit_close_branch(emitter, branch);
}

void emit_split(const Emitter *unsplit, AxisSet axes) {
    Emitter emitter = *unsplit;
    Builder *builder = emitter.builder;
    const Stage *stage = emitter.stage;
    Op *branch = build_if(builder, block_is_in_first_row(builder));
    Split split = {&emitter};
    list_phases(&split);
    split.tile_count =
        build_convert(builder, TYPE(I32), 0, stage_tile_count(builder, stage, stage->parallel));
    emitter.split = axes;
    emitter.part_count = count_parts(builder, split.tile_count, longest_loop(builder, stage, axes));
    for (unsigned index = 0; index < split.phase_count; index++)
        emit_fold_phase(&split, index);
    Value blocks = build_nullary(builder, OP_GRID_SIZE, TYPE(I32), 0);
    emit_store_phase(&split, blocks);
    emit_reset(&split, blocks);
    emit_else(&emitter, branch, emitter.token_before);
    emit_close_branch(&emitter, branch);
}
