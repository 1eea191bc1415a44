/* Lists the tilings of a stage, in the order in which a launch tries them.
 *
 * The plain tiling takes every run-time extent to be long. A narrow one is for short extents along
 * some axes: it gives those a narrow tile, and the room to the other axes. It still loops over
 * them, so that one tiling serves many extents and wastes only the end of a narrow tile. */
#include "compiler/expr/plan.h"

/* Each tiling repeats the stage's code, so a stage gets few, and fewer in a long kernel. */
#define MOST_NARROW_TILINGS 6u
#define MOST_REPEATED_NODES 2048u
/* Tiles shorter than this waste too little to be narrowed after another axis has been. */
#define SHORTEST_SECOND_TILE 32
/* Blocks share out narrower tiles only if they have nothing else: they would split cache lines. */
#define NARROWEST_SHARED_TILE 32

/* Extents up to `limit` get tiles of `width`. */
typedef struct {
    int64_t width;
    int64_t limit;
} Narrowing;

/* The most useful first. A row is at most a warp wide, so folding it takes only shuffles. Narrower
 * tiles need fewer of them, but stores should fill the memory's 32-byte sectors. */
#define ROW_NARROWINGS 3
static const Narrowing stored_rows[ROW_NARROWINGS] = {{8, 64}, {4, 4}, {32, 512}};
static const Narrowing folded_rows[ROW_NARROWINGS] = {{8, 64}, {4, 16}, {32, 512}};
/* For a fold across rows: each thread folds whole columns. */
static const Narrowing down_columns = {1, 32};
static const Narrowing across_rows = {4, 16};

typedef struct {
    Lowering *lowering;
    Stage *stage;
    AxisSets shapes;
    bool has_serial_axes; /* in the plain tiling */
    uint32_t room;        /* for more narrow tilings */
} Search;

AxisSet tiling_limited_axes(const Stage *stage, const Tiling *tiling) {
    AxisSet limited = 0;
    for (unsigned axis = 0; axis < stage->axis_count; axis++)
        limited |= tiling->axes[axis].limit ? axis_bit(axis) : 0;
    return limited;
}

static bool share_a_tile(const Search *search, AxisSet left, AxisSet right) {
    for (uint32_t index = 0; index < search->shapes.count; index++) {
        if (search->shapes.items[index] & left && search->shapes.items[index] & right)
            return true;
    }
    return false;
}

/* Takes from `candidates` some axes that play one part in different tiles, such as the columns of
 * a store and of each fold. Other axes gain room only if all of them give it up. */
static AxisSet take_group(const Search *search, const Tiling *tiling, AxisSet *candidates) {
    unsigned last = 63 - (unsigned)__builtin_clzll(*candidates);
    AxisSet contiguous = search->stage->contiguous;
    AxisSet group = axis_bit(last);
    FOR_EACH_AXIS(axis, *candidates) {
        bool is_alike = tiling->axes[axis].tile == tiling->axes[last].tile ||
                        (contiguous >> axis & 1) == (contiguous >> last & 1);
        if (is_alike && !share_a_tile(search, group, axis_bit(axis)))
            group |= axis_bit(axis);
    }
    *candidates &= ~group;
    return group;
}

bool tiling_covers(const Stage *stage, const Tiling *tiling, const Tiling *narrower) {
    FOR_EACH_AXIS(axis, tiling_limited_axes(stage, tiling)) {
        int64_t limit = narrower->axes[axis].limit;
        if (!limit || limit > tiling->axes[axis].limit)
            return false;
    }
    return true;
}

/* Whether the list has a tiling of the same axes for all of this one's extents. */
static bool is_covered(const Stage *stage, const Tiling *tiling) {
    for (uint32_t index = 0; index < stage->tilings.count; index++) {
        const Tiling *other = &stage->tilings.items[index];
        if (tiling_limited_axes(stage, other) == tiling_limited_axes(stage, tiling) &&
            tiling_covers(stage, other, tiling) && other->parallel == tiling->parallel)
            return true;
    }
    return false;
}

static bool has_grown(const Stage *stage, const Tiling *parent) {
    for (unsigned axis = 0; axis < stage->axis_count; axis++) {
        if (stage->axes[axis].tile > parent->axes[axis].tile)
            return true;
    }
    return false;
}

static void try_narrowing(Search *search, const Tiling *parent, AxisSet group,
                          Narrowing narrowing) {
    Lowering *lowering = search->lowering;
    Stage *stage = search->stage;
    int64_t tile = parent->axes[63 - __builtin_clzll(group)].tile;
    if (!search->room || tile < 4 * narrowing.width)
        return;
    if (narrowing.width > 1 && narrowing.limit > tile / 2)
        narrowing.limit = tile / 2;
    tiling_apply(lowering, stage, parent);
    FOR_EACH_AXIS(axis, group) {
        stage->axes[axis].widest = narrowing.width;
        stage->axes[axis].limit = narrowing.limit;
    }
    stage_choose_tiles(lowering, stage);
    /* Inside another stored axis's loop, a new loop would repeat folds after stores. */
    if (narrowing.width < NARROWEST_SHARED_TILE && stage->parallel & ~group &&
        !search->has_serial_axes)
        stage->parallel &= ~group;
    Tiling tiling = tiling_save(lowering, stage);
    if (!has_grown(stage, parent) ||
        (tiling_limited_axes(stage, parent) && is_covered(stage, &tiling)))
        return;
    SCRATCH_PUSH(lowering->job, stage->tilings, tiling);
    search->room--;
}

static void narrow_each_group(Search *search, Tiling parent) {
    const Stage *stage = search->stage;
    bool is_second = tiling_limited_axes(stage, &parent) != 0;
    AxisSet candidates = 0;
    for (unsigned number = 0; number < stage->axis_count; number++) {
        const Axis *axis = &parent.axes[number];
        if (!axis->limit && !value_is_constant(axis->extent) &&
            axis->tile >= (is_second ? SHORTEST_SECOND_TILE : 4))
            candidates |= axis_bit(number);
    }
    while (candidates) {
        AxisSet group = take_group(search, &parent, &candidates);
        bool is_across = stage->contiguous && !(stage->contiguous & group);
        if (is_across && group & ~stored_axes(stage)) {
            try_narrowing(search, &parent, group, down_columns);
        } else if (is_across || is_second) {
            try_narrowing(search, &parent, group, across_rows);
        } else {
            const Narrowing *rows = group & stored_axes(stage) ? stored_rows : folded_rows;
            for (int index = 0; index < ROW_NARROWINGS; index++)
                try_narrowing(search, &parent, group, rows[index]);
        }
    }
}

/* The narrowest tile that a run-time row of this length would get, or 0. */
static int64_t folded_row_width(int64_t extent) {
    int64_t width = 0;
    for (int index = 0; index < ROW_NARROWINGS; index++) {
        if (extent <= folded_rows[index].limit && (!width || folded_rows[index].width < width))
            width = folded_rows[index].width;
    }
    return width;
}

/* A short fold of constant length gets a narrow tile and a loop too, unless it shares its axis and
 * so its loads with another fold. True if that left more room for other axes. */
static bool narrow_constant_folds(const Search *search) {
    Stage *stage = search->stage;
    AxisSet folded = 0;
    AxisSet shared = stored_axes(stage);
    for (uint32_t index = 0; index < stage->nodes.count; index++) {
        const Node *node = stage->nodes.items[index];
        AxisSet axis = node->op->code == OP_FOLD ? axis_bit(node->folded_axis) : 0;
        shared |= folded & axis;
        folded |= axis;
    }
    Tiling before = tiling_save(search->lowering, stage);
    bool has_narrowed = false;
    FOR_EACH_AXIS(number, folded & ~shared & stage->contiguous) {
        Axis *axis = &stage->axes[number];
        int64_t width = axis->is_whole ? folded_row_width(constant_signed(axis->extent)) : 0;
        if (width && axis->tile >= 4 * width) {
            *axis = (Axis){.extent = axis->extent, .widest = width};
            has_narrowed = true;
        }
    }
    if (!has_narrowed)
        return false;
    stage_choose_tiles(search->lowering, stage);
    if (has_grown(stage, &before))
        return true;
    tiling_apply(search->lowering, stage, &before);
    return false;
}

/* Tilings that narrow more axes come first, and then those with lower limits. */
static bool comes_before(const Stage *stage, const Tiling *left, const Tiling *right) {
    int more = __builtin_popcountll(tiling_limited_axes(stage, left)) -
               __builtin_popcountll(tiling_limited_axes(stage, right));
    int64_t higher = 0;
    for (unsigned axis = 0; axis < stage->axis_count; axis++)
        higher += left->axes[axis].limit - right->axes[axis].limit;
    return more ? more > 0 : higher < 0;
}

static void sort_tilings(Stage *stage) {
    Tiling *tilings = stage->tilings.items;
    for (uint32_t sorted = 1; sorted < stage->tilings.count; sorted++) {
        Tiling next = tilings[sorted];
        uint32_t place = sorted;
        for (; place > 0 && comes_before(stage, &next, &tilings[place - 1]); place--)
            tilings[place] = tilings[place - 1];
        tilings[place] = next;
    }
}

void expr_list_tilings(Lowering *lowering, Stage *stage) {
    Tiling plain = tiling_save(lowering, stage);
    uint64_t room = MOST_REPEATED_NODES / lowering->node_count;
    Search search = {lowering, stage, stage_tile_shapes(lowering, stage), serial_axes(stage) != 0,
                     room < MOST_NARROW_TILINGS ? (uint32_t)room : MOST_NARROW_TILINGS};
    bool is_improved = stage_flatten(lowering, stage);
    if (is_improved)
        stage_choose_tiles(lowering, stage);
    /* Inside a stored axis's loop, a new loop would move loads to after stores. */
    if (!search.has_serial_axes)
        is_improved |= narrow_constant_folds(&search);
    Tiling general = tiling_save(lowering, stage);
    narrow_each_group(&search, general);
    for (uint32_t index = 0, count = stage->tilings.count; index < count; index++)
        narrow_each_group(&search, stage->tilings.items[index]);
    sort_tilings(stage);
    if (is_improved)
        SCRATCH_PUSH(lowering->job, stage->tilings, general);
    SCRATCH_PUSH(lowering->job, stage->tilings, plain);
    tiling_apply(lowering, stage, &plain);
}

static void add_if_reachable(Lowering *lowering, const Stage *stage, TilingList *tilings,
                             Tiling tiling) {
    if (value_is_constant(tiling.condition) && !tiling.condition->immediate)
        return;
    for (uint32_t index = 0; index < tilings->count; index++) {
        const Tiling *earlier = &tilings->items[index];
        if (value_is_constant(earlier->condition) && tiling_covers(stage, earlier, &tiling))
            return;
    }
    SCRATCH_PUSH(lowering->job, *tilings, tiling);
}

void expr_settle_tilings(Lowering *lowering, Stage *stage) {
    bool has_workspace = lowering->job->options.workspace;
    if (!has_workspace && lowering->has_own_grid && !stage->parallel && stage_split_axes(stage))
        job_remark(lowering->job, stage->stores.items[0]->op->location,
                   "one block computes the folds of this store; if they are long, compile with "
                   "--workspace so that all blocks share them");
    TilingList settled = {0};
    for (uint32_t index = 0; index < stage->tilings.count; index++) {
        Tiling tiling = stage->tilings.items[index];
        if (index + 1 < stage->tilings.count)
            tiling.condition = lowering->may_retile;
        if (has_workspace && lowering->has_own_grid) {
            tiling_apply(lowering, stage, &tiling);
            if (stage_split_axes(stage))
                add_if_reachable(lowering, stage, &settled,
                                 tiling_split(lowering, stage, tiling.condition));
        }
        add_if_reachable(lowering, stage, &settled, tiling);
    }
    stage->tilings = settled;
}
