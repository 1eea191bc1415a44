/* The IR that all levels share: typed SSA values, ops with regions, source locations.
 *
 * An op is its own value, so `op->operands[0]->type` reads as it should. Ops with TRAIT_RESULTS
 * give their values through OP_RESULT nodes instead, and regions take OP_ARGUMENT nodes; neither
 * stands in a region's list. Every region ends with exactly one terminator. A value is visible
 * after its op, in that region and those nested in it.
 *
 * Analyses keep their facts in arrays indexed by `id`. Nothing may depend on an op's address. */
#ifndef KILN_IR_IR_H
#define KILN_IR_IR_H

#include "compiler/ir/ops.h"
#include "compiler/ir/type.h"

typedef struct Op Op;
typedef struct Function Function;
typedef Op *Value;

typedef struct Region {
    Op *first;
    Op *last;
    Value *arguments;
    uint32_t argument_count;
    Op *owner;      /* null for a function's body */
    uint16_t depth; /* 0 for a function's body */
    bool is_open;   /* a builder is inside it */
} Region;

typedef struct {
    uint32_t count;
    int64_t items[]; /* for OP_DENSE, each element's bits */
} Integers;

/* An array with a symbol. Lowering adds shared and scratch ones, each used by one kernel. */
typedef struct Global {
    struct Global *next;
    const char *name;
    Type element;
    uint64_t count;
    const Integers *values; /* each element's bits; one for all; or null */
    uint32_t alignment_bytes;
    Space space;
    bool is_constant;
    bool is_public;
    bool is_dynamic; /* shared memory that the launcher supplies */
    Location location;
    const char *symbol; /* set by the printer */
} Global;

struct Op {
    Op *next;
    Region *parent;
    Type type;       /* TYPE(NONE) where the op is no value */
    Value *operands; /* null in the slot of an optional one that is absent */
    Value *results;
    Op *numbered_user; /* the builder's: see find_numbered */
    uint64_t immediate;
    union {
        const void *detail;       /* whichever of these the op has */
        Region *regions;          /* `if` always has both */
        const Integers *integers; /* null where optional and absent */
        const char *text;
        Function *callee;
        Global *global;
    };
    uint32_t id; /* unique in its function, below value_count */
    Location location;
    uint32_t operand_count;
    uint32_t result_count;
    uint32_t flags;
    uint8_t code;     /* Opcode */
    uint8_t rounding; /* Rounding */
    uint8_t mode;     /* Combine, Shuffle or Padding */
    uint8_t ordering; /* Ordering */
    uint8_t scope;    /* Scope */
    uint8_t space;    /* Space */
    uint8_t latency;  /* a hint of how heavy an access's traffic is, from 1; 0 for none */
};

#define MOST_LATENCY 10

typedef enum { BOUNDS_CHECKED, BOUNDS_TRAP, BOUNDS_UNCHECKED } Bounds;

typedef struct {
    const char *name;
    Type type;                /* as declared, unsigned types included */
    uint32_t alignment_bytes; /* of a pointer or buffer; 0 when undeclared */
    bool no_alias;
    bool is_length;           /* made by lowering: the length of the buffer before it */
    uint64_t workspace_bytes; /* made by lowering: memory that the launcher supplies */
    const HostMap *host_map;  /* made by lowering: a tensor map that the launcher builds */
} Parameter;

/* Tile-level tuning for one target, or for any where `sm` is 0. A field of 0 is not given. */
typedef struct {
    uint32_t sm;
    uint32_t occupancy;
    uint32_t warps;
    uint32_t cluster_blocks;
    uint32_t others;    /* how many the front end gave that Kiln has no name for */
    uint32_t stages;    /* of a pipelined loop */
    uint32_t registers; /* the most that a thread may have */
} Hints;

/* What a function says about itself. Rebuilding copies it whole. */
typedef struct {
    const char *name;
    Location location;
    Level level;
    bool is_kernel;
    Parameter *parameters; /* one for each argument of the body */
    Type *result_types;
    uint32_t result_count;
    Hints *hints;
    uint32_t hint_count;

    uint32_t block[3]; /* thread level and below */
    Bounds bounds;
    /* Threads whose global id along x is at or past the count have no global effects. */
    bool has_active_count;
    bool active_is_parameter;
    uint64_t active_count; /* the count, or the index of the integer parameter that holds it */
    bool contract;         /* a float multiply and add may fuse */
    bool canonical_floats; /* stored floats have subnormals flushed and one NaN */
    bool program_order;    /* tile level: accesses need no tokens; see tile/rewrite/order.c */

    /* Set by lowering. */
    bool is_cooperative;
    uint32_t minimum_blocks; /* resident on one multiprocessor; 0 for no demand */
    uint32_t registers;      /* that each thread starts with, though roles may trade them; or 0 */
    uint32_t cluster_blocks; /* that stand for each block of the grid; 0 for no clusters */
    const char *grid[3];     /* see KernelInfo */
} Signature;

struct Function {
    Function *next;
    Signature signature;
    Region body;
    uint32_t value_count;
    bool never_returns; /* of one of the driver's */
    const char *symbol; /* set by the printer */
};

typedef struct {
    Function *functions;
    Global *globals;
    Function *last_function;
    Global *last_global;
} Module;

#define FOR_EACH_OP(op, region) for (Op *op = (region)->first; op; op = op->next)

/* Appends an empty function or a copy of the global to the module. */
Function *module_add_function(Job *job, Module *module, const Signature *signature);
Global *module_add_global(Job *job, Module *module, const Global *global);

Integers *integers_create(Job *job, uint32_t count, const int64_t *items /* or null: zeros */);

/* Given several traits, these ask for any one of them. */
static inline bool opcode_has(Opcode code, Trait trait) {
    return op_infos[code].traits & trait;
}

static inline bool op_has(const Op *op, Trait trait) {
    return opcode_has(op->code, trait);
}

static inline const char *op_name(const Op *op) {
    return op_infos[op->code].name;
}

static inline unsigned op_region_count(const Op *op) {
    if (!op_has(op, TRAIT_REGION))
        return 0;
    if (op->code == OP_ROLES)
        return 2 + (unsigned)op->immediate;
    return op->code == OP_IF ? 2 : 1;
}

static inline bool op_is_loop(const Op *op) {
    return op->code == OP_FOR || op->code == OP_LOOP;
}

static inline bool op_is_control(const Op *op) {
    return op->code == OP_IF || op_is_loop(op);
}

/* The tiles that a `reduce` or a `scan` takes. Identities may follow them, and mean nothing. */
static inline uint32_t op_combined_count(const Op *op) {
    uint32_t count = 0;
    while (count < op->operand_count && op->operands[count] &&
           op->operands[count]->type->kind == KIND_TILE)
        count++;
    return count;
}

/* It gives several tiles, element by element, from several of their shape. */
static inline bool op_maps(const Op *op) {
    return op->code == OP_MAP || op->code == OP_ASSEMBLY;
}

/* How many elements of each tile such an op takes at a time. */
static inline uint32_t op_pack(const Op *op) {
    return op->immediate ? (uint32_t)op->immediate : 1;
}

/* Its region works on elements, and so runs differently in each thread. */
static inline bool op_has_element_region(const Op *op) {
    return op->code == OP_REDUCE || op->code == OP_SCAN || op->code == OP_MAP;
}

/* The values of one tile choose elements of another. */
static inline bool op_looks_up(const Op *op) {
    return op->code == OP_GATHER || op->code == OP_HISTOGRAM;
}

/* Of a tile. */
static inline bool op_is_load(const Op *op) {
    return op->code == OP_LOAD_VIEW || op->code == OP_LOAD_POINTERS;
}

static inline bool op_is_pure(const Op *op) {
    return op_has(op, TRAIT_PURE) || (op->flags & FLAG_PURE);
}

/* Whether the op on floats is a multiply, add or subtract that may become part of an fma. */
static inline bool op_may_contract(const Signature *kernel, const Op *op) {
    return kernel->contract && op->rounding == ROUNDING_DEFAULT &&
           (op->code == OP_MUL || op->code == OP_ADD || op->code == OP_SUB);
}

static inline bool value_is_constant(const Op *value) {
    return value->code == OP_CONSTANT;
}

/* Whether the op converts one integer to another by extending or cutting it. */
static inline bool op_is_resize(const Op *op) {
    return op->code == OP_CONVERT && !(op->flags & FLAG_SATURATE) && type_is_integer(op->type) &&
           op->type->scalar != SCALAR_BOOL && type_is_integer(op->operands[0]->type);
}

/* A constant integer's value as a signed number. */
static inline int64_t constant_signed(const Op *value) {
    return bits_sign_extend(value->immediate, type_bits(value->type));
}

/* Values that pass along control flow: from a loop to its first iteration, or from a terminator to
 * the next iteration or to the results. */
typedef struct {
    const Value *sources;
    const Value *targets;
    uint32_t count; /* 0 for any other op */
} Flow;

Flow op_flow(const Op *op);

/* The arguments of a loop's body, without the index. */
static inline Value *loop_carried(const Op *loop) {
    return loop->regions->arguments + (loop->code == OP_FOR);
}

static inline uint32_t loop_carried_count(const Op *loop) {
    return loop->regions->argument_count - (loop->code == OP_FOR);
}

/* The loop that a `break` or `continue` in this region leaves, or null. */
Op *region_innermost_loop(const Region *region);

#endif
