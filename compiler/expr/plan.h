/* How an expr kernel becomes tile code.
 *
 * Neighbouring stores of one shape form a *stage*, whose *axes* are those of the shape, and one
 * more for each fold. Each array is wanted at some *position*: an index expression of those axes
 * for each of its own. Shape ops only rewrite the position, so they cost nothing, and an op at a
 * position is a *node*, computed once as a tile over the axes that the position mentions.
 *
 *     out[i, j] = x[i, j] / fold(x)[i]      nodes: x at (i, j), x at (i, k), the fold at (i)
 *
 * Each axis is cut into tiles. Blocks share out the tiles of the stored axes, and loop over the
 * others. Sizes are i64 scalars of the new body.
 *
 * No one tile shape suits every run-time extent, so a stage has a list of *tilings*. Its code is
 * emitted once for each, and a launch runs the first whose condition holds. For the stage above:
 *
 *     columns <= 4: 128 x 4      columns <= 64: 64 x 8      ...      otherwise: 1 x 1024 */
#ifndef KILN_EXPR_PLAN_H
#define KILN_EXPR_PLAN_H

#include "compiler/ir/rebuild.h"

#define LIMIT_STORES 256u
#define LIMIT_STAGE_AXES 64u

/* A split tiling is taken for up to SPLIT_MOST_TILES tiles, where some loop makes at least
 * SPLIT_FEWEST_STEPS steps. It cuts each tile's loops into as many parts as give SPLIT_BLOCKS
 * blocks work, as long as that leaves a part STEPS_PER_PART steps. */
#define SPLIT_MOST_TILES 512
#define SPLIT_FEWEST_STEPS 32
#define SPLIT_BLOCKS 1024
#define STEPS_PER_PART 4

/* A bit for each axis of a stage. */
typedef uint64_t AxisSet;

#define FOR_EACH_AXIS(axis, set)                                              \
    for (AxisSet axis##_left = (set), axis;                                   \
         axis##_left && (axis = (AxisSet)__builtin_ctzll(axis##_left), true); \
         axis##_left &= axis##_left - 1)

static inline AxisSet axis_bit(uint64_t axis) {
    return (AxisSet)1 << axis;
}

typedef enum {
    INDEX_AXIS,
    INDEX_SHIFTED,   /* first + size */
    INDEX_JOINED,    /* first * size + second */
    INDEX_QUOTIENT,  /* first / size */
    INDEX_REMAINDER, /* first % size */
} IndexKind;

/* Indices and positions are interned, so equal ones are equal pointers. */
typedef struct Index {
    IndexKind kind;
    const struct Index *first;
    const struct Index *second;
    Value size;
    AxisSet axes;
    uint32_t term_count;
} Index;

typedef struct {
    AxisSet axes;
    unsigned rank;
    const Index *indices[];
} Position;

/* A tile with one dimension for each axis in the set, in order; a scalar for none. */
typedef struct {
    Value value;
    AxisSet axes;
} Piece;

/* Strided memory, as an offset in elements from a pointer that is as far back as can be traced. */
typedef struct {
    Value root;
    Value offset;
    unsigned rank;
    Value *extents;
    Value *strides;
} Window;

typedef struct Node {
    const Op *op;
    const struct Stage *stage;
    const Position *position;
    struct Node *inputs[3];
    unsigned next_input;  /* while planning */
    unsigned folded_axis; /* for a fold */
    int loop;             /* the axis whose loop holds it, or NO_LOOP */
    struct MemoryAccess *access;
    Piece piece;
} Node;

#define NO_LOOP (-1)

typedef LIST(Node *) NodeList;

typedef struct MemoryAccess {
    Node *node;
    struct Stage *stage;
    Value pointer; /* to the first element of `touched`, with the promises made of it */
    Window tensor;
    /* With `is_affine`, just what is touched, with the position's axes. Otherwise the tensor. */
    Window touched;
    bool is_affine;
    bool is_ordered; /* it may meet a store, or is one that may meet something */
} MemoryAccess;

/* A store, and another access that may touch the same memory. */
typedef struct {
    MemoryAccess *access;
    MemoryAccess *store;
} Overlap;

typedef struct {
    Value extent;
    int64_t tile;
    int64_t limit;  /* the tiling is only for run-time extents up to this; 0 for any */
    int64_t widest; /* the most that the tile may grow to; 0 for any */
    bool is_whole;  /* one tile covers it */
    int parent;     /* the loop around its own */
    NodeList body;
    Value step; /* while emitting: which tile */
} Axis;

typedef struct {
    Axis *axes;
    AxisSet parallel;
    AxisSet split;   /* the axes whose loops several blocks share, through the workspace */
    Value condition; /* what must hold besides the axes' limits */
} Tiling;

typedef LIST(Tiling) TilingList;

/* `axes`, `parallel` and the loops are those of the tiling that was applied last. */
typedef struct Stage {
    unsigned rank;
    unsigned axis_count;
    Axis axes[LIMIT_STAGE_AXES];
    AxisSet parallel; /* the axes whose tiles are shared out among blocks */
    int64_t whole_elements;
    NodeList nodes; /* each after its inputs */
    NodeList stores;
    NodeList body;      /* the nodes in no loop of an axis */
    int innermost;      /* the loop that holds the stores */
    AxisSet contiguous; /* some access has stride 1 along these */
    bool may_overlap;   /* one of its accesses is in an Overlap */
    TilingList tilings;
    Value may_split; /* false when blocks that shared a loop could see each other's stores */
} Stage;

typedef struct {
    uintptr_t key[4];
    void *value;
} TableEntry;

typedef struct {
    Job *job;
    Builder *builder;
    Rebuild *rebuild;   /* maps the scalars that depend on no memory */
    Value **shapes;     /* by source id: the extents of each array and tensor */
    uint32_t *order;    /* by source id: the op's place in the body */
    void **first_nodes; /* by source id; an op's other nodes are in the table */
    bool has_own_grid;
    LIST(Stage *) stages;
    LIST(MemoryAccess *) accesses;
    LIST(Overlap) overlaps;
    uint64_t node_count;
    Value is_parallel; /* false when a dependence could cross blocks, so that one does all */
    Value may_retile;  /* false when a dependence stays in one block only with the plain tilings */
    Value workspace;   /* the parameter, once a stage needs it */
    Value token;       /* while emitting: after every ordered access so far */

    TableEntry *entries;
    uint32_t entry_count;
    uint32_t entry_capacity;
} Lowering;

static inline bool op_reshapes(const Op *op) {
    return op->code == OP_EXPAND || op->code == OP_PERMUTE || op->code == OP_NARROW ||
           op->code == OP_SPLIT || op->code == OP_MERGE;
}

/* Whether every tile that is visited lies wholly within the extent. */
static inline bool axis_has_full_tiles(const Axis *axis) {
    if (!value_is_constant(axis->extent))
        return axis->tile == 1;
    return constant_signed(axis->extent) > 0 && constant_signed(axis->extent) % axis->tile == 0;
}

/* The axes of the tile that a fold reduces. */
static inline AxisSet fold_axes(const Node *fold) {
    return fold->position->axes | axis_bit(fold->folded_axis);
}

static inline AxisSet stored_axes(const Stage *stage) {
    return axis_bit(stage->rank) - 1;
}

/* The stored axes that each block loops over. */
static inline AxisSet serial_axes(const Stage *stage) {
    AxisSet serial = 0;
    FOR_EACH_AXIS(axis, stored_axes(stage) & ~stage->parallel) {
        serial |= stage->axes[axis].is_whole ? 0 : axis_bit(axis);
    }
    return serial;
}

static inline bool access_is_store(const MemoryAccess *access) {
    return access->node->op->code == OP_WRITE;
}

/* shapes.c */
/* Copies the scalars, works out every shape, and checks what must hold of them. */
void expr_find_shapes(Lowering *lowering);
/* A source scalar as a size. */
Value size_of(const Lowering *lowering, const Op *scalar);
bool same_size(Value left, Value right);
bool size_is(Value size, int64_t constant);
/* The size as an i32 if it is known to fit, and otherwise null. */
Value small_size(Builder *builder, Value size);
Value sizes_are_equal(Builder *builder, Value left, Value right);
/* Refuses the kernel if the condition is known to be false, and the launch if it proves so. */
void expr_require(Lowering *lowering, Value condition, const char *message);

/* positions.c */
/* The slot for a key, which holds null at first. It is valid until the next call. */
void **table_slot(Lowering *lowering, const void *first, const void *second, const void *third,
                  uintptr_t kind);
const Index *index_of_axis(Lowering *lowering, unsigned axis);
const Position *position_create(Lowering *lowering, unsigned rank, const Index *const *indices);
/* Where a shape op or a fold, at a position, wants its operand. */
const Position *position_of_operand(Lowering *lowering, const Node *node);

/* stages.c */
void expr_plan_stages(Lowering *lowering);

/* windows.c */
Window window_of_tensor(Lowering *lowering, const Op *tensor);
MemoryAccess *access_create(Lowering *lowering, Stage *stage, Node *node);
bool windows_may_meet(const Lowering *lowering, const Window *left, const Window *right);
Value windows_are_disjoint(Builder *builder, const Window *left, const Window *right);
Value windows_are_equal(Builder *builder, const Window *left, const Window *right);

/* schedule.c */
typedef LIST(AxisSet) AxisSets;
/* The axes that occur together in some tile. */
AxisSets stage_tile_shapes(Lowering *lowering, const Stage *stage);
/* Sizes the tiles of the axes that are not whole. Narrow tilings get smaller tiles. */
void stage_choose_tiles(Lowering *lowering, Stage *stage);
/* Gives the stage its plain tiling, which is right for any extents. */
void expr_schedule(Lowering *lowering, Stage *stage);
/* The stage's present tiling, as a copy with no condition. */
Tiling tiling_save(Lowering *lowering, const Stage *stage);
/* Makes the tiling the present one, and puts each node in its loop. */
void tiling_apply(Lowering *lowering, Stage *stage, const Tiling *tiling);

/* flatten.c: joins stored axes that every access walks as one. True if there were any. */
bool stage_flatten(Lowering *lowering, Stage *stage);

/* tilings.c */
AxisSet tiling_limited_axes(const Stage *stage, const Tiling *tiling);
/* Whether any extents within the limits of `narrower` are within those of `tiling`. */
bool tiling_covers(const Stage *stage, const Tiling *tiling, const Tiling *narrower);
/* Lists the tilings that suit some extents better than the plain one, and then that one. */
void expr_list_tilings(Lowering *lowering, Stage *stage);
/* After the hazards are known: adds the split tilings, and drops those that cannot be taken. */
void expr_settle_tilings(Lowering *lowering, Stage *stage);

/* hazards.c */
/* Lists the overlaps that the pointers allow. */
void expr_find_overlaps(Lowering *lowering);
/* Works out what the overlaps forbid, now or at the launch. It needs the tilings. */
void expr_check_hazards(Lowering *lowering);

/* pieces.c */
Type piece_type(const Lowering *lowering, const Stage *stage, Type element, AxisSet axes);
/* Repeats the piece along the axes of the set that it lacks. */
Value piece_spread(const Lowering *lowering, const Stage *stage, Piece piece, AxisSet axes);
Piece piece_combine(const Lowering *lowering, const Stage *stage, Opcode code, Piece left,
                    Piece right);
/* The elements from the start of the present tile to the end of the axis. */
Value axis_remaining(Builder *builder, const Axis *axis);
Value axis_tile_count(Builder *builder, const Axis *axis);
/* The product of these axes' tile counts. */
Value stage_tile_count(Builder *builder, const Stage *stage, AxisSet axes);
/* 0, 1, 2 and so on along one axis of the tile, as i32. */
Piece piece_of_places(const Lowering *lowering, const Stage *stage, AxisSet axis);
/* As i64, in the present tile. */
Piece piece_of_index(const Lowering *lowering, const Stage *stage, const Index *index);
/* Where the present tile is within the extents of these axes. */
Piece piece_inside(const Lowering *lowering, const Stage *stage, AxisSet axes);

/* memory.c */
/* Emits the reads or the writes among these nodes. Loads wait only for the token `after`. */
void expr_emit_accesses(Lowering *lowering, const Stage *stage, const NodeList *nodes, Value after);

/* split.c */
/* The loops of the present tiling that blocks could share: that of each fold which is in no other
 * loop, and the stores' outermost. None if there is no such fold, or one cannot be shared. */
AxisSet stage_split_axes(const Stage *stage);
/* The present tiling with those loops shared, where that pays and `condition` holds. */
Tiling tiling_split(Lowering *lowering, const Stage *stage, Value condition);

/* dispatch.c */
void expr_emit_stage(Lowering *lowering, Stage *stage);

/* grid.c: an expression for a number of blocks that keeps every stage busy. */
const char *expr_describe_grid(const Lowering *lowering);

#endif
