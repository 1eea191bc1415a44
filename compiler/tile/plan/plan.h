/* Everything that is decided about a tile kernel before any code is made.
 *
 * Tiles are of three sorts. A free tile is made of iota, constants and scalars by cheap ops, and is
 * computed afresh in whatever layout wants it. A lazy one, such as a transpose, is not computed at
 * all: a request for it becomes a request for its operand. Every other tile is computed where it
 * stands, in its own layout. Any layout gives the right result, and a poor one costs an exchange.
 */
#ifndef KILN_TILE_PLAN_PLAN_H
#define KILN_TILE_PLAN_PLAN_H

#include "compiler/tile/analyse/access.h"
#include "compiler/tile/analyse/facts.h"
#include "compiler/tile/layout/swizzle.h"

/* A block has at most 16 warps, unless a hint asks for more. */
#define MOST_THREAD_BITS 9
#define MOST_REGISTERS 255u
#define REGISTERS_PER_MULTIPROCESSOR 65536u
#define REGISTER_GRANULE 8u
/* Up to 8 warps may have all the registers that a thread can name. */
#define ROOMY_THREAD_BITS 8

typedef struct MemoryPlan MemoryPlan;     /* memory.h */
typedef struct MmaPlan MmaPlan;           /* products.h */
typedef struct LoopPlan LoopPlan;         /* loops.h */
typedef struct Ring Ring;                 /* loops.h */
typedef struct Accumulator Accumulator;   /* loops.h */
typedef struct Buffer Buffer;             /* buffers.h */
typedef struct Roles Roles;               /* roles.h */
typedef struct TensorMap TensorMap;       /* roles.h */
typedef struct Room Room;                 /* buffers.h */
typedef struct TensorMemory TensorMemory; /* tensor_memory.h */
typedef struct TensorTile TensorTile;     /* tensor_memory.h */

typedef LIST(Op *) OpList;

typedef struct {
    uint32_t position; /* in program order */
    uint32_t end;      /* the last position inside the op */
    uint32_t last_use; /* its storage is free after this position */
    uint32_t use_count;
    const Op *user; /* one of them */
    uint8_t loop_depth;
    bool gives_token; /* an access that something is ordered after */

    uint8_t bits;
    uint8_t lazy_depth; /* 0 unless free or lazy */
    uint8_t fan_out;    /* of a free tile: at most how many other layouts a request leads to */
    bool is_free;
    bool is_repeated;      /* it may reach a broadcast, so it had better be in every lane */
    uint8_t early;         /* the RingScopes in which a producer can compute it */
    bool is_reached_early; /* in the latest scope tried, the producer can tell whether it runs */
    bool feeds_load;       /* it decides whether or where a load of its loop reads */
    bool is_invariant;     /* it can be computed before the warps take their roles */
    uint8_t replay_length; /* the ops on tiles that a producer role needs to compute it */
    uint8_t rank_bits;     /* those of the block's place in its cluster that it depends on */
    uint32_t group;        /* of the tiles that share a layout: the union-find parent, by id */
    const Layout *layout;
    bool is_streamed;        /* a sum that stays in tensor memory, or a lazy tile made from one */
    uint32_t streamed_until; /* the position at which such a sum is read */

    uint32_t registers;  /* an estimate of those that it takes in each thread, */
    uint32_t held_until; /* up to just before this position */
    uint32_t pressure;   /* the registers that all tiles take at this op */

    uint32_t exchange_bytes;       /* the shared memory that the op's exchanges could use, */
    uint32_t least_exchange_bytes; /* and the least that will do */
    const Room *room;
    Buffer *buffer; /* the latest that holds the tile; of an alloca, its memory */
    Accumulator *accumulator;
    union {
        MemoryPlan *memory;
        MmaPlan *mma;
        LoopPlan *loop;
        const Accumulator *latest_claim; /* of an `if`: see accumulators.c */
    };
} ValuePlan;

/* How a kernel without products fills a multiprocessor while none of its loops loads ahead. */
typedef struct {
    uint32_t blocks;
    uint32_t exchange_bytes; /* the most shared memory that a block takes */
} Residency;

/* What a plan may ask for. These are cut back until the kernel fits the multiprocessor. */
typedef struct {
    uint32_t most_blocks; /* on one multiprocessor */
    int least_thread_bits;
    int most_thread_bits;
    int cluster_bits;         /* log2 of the blocks that the tiles have been split over */
    bool has_buffers;         /* otherwise tiles only pass through shared memory */
    bool has_tensor_memory;   /* otherwise no product uses tcgen05 */
    bool has_tensor_operands; /* otherwise only sums lie in tensor memory */
    bool has_pairs;           /* otherwise each block of a cluster multiplies alone */
    Residency residency;      /* loops without products load ahead only once this is known */
} Limits;

typedef struct {
    Job *job;
    const Function *function;
    const Facts *facts;
    ValuePlan *values; /* by id */
    OpList ops;        /* every op, by position */
    OpList tiles;      /* every value that has a layout, scalars included */
    Limits limits;

    int thread_bits;
    int register_limit_bits; /* a tile with more in each thread is kept in scratch memory */
    uint32_t occupancy;      /* blocks that must fit one multiprocessor; 0 for no demand */
    int hinted_stages;       /* of a ring of products; 0 for no hint */

    Roles *roles;                /* null where every warp runs the whole kernel */
    TensorMemory *tensor_memory; /* null where no product uses tcgen05 */
    LIST(Buffer *) buffers;      /* by their first positions */
    uint32_t shared_budget_bytes;
    uint32_t buffer_peak_bytes;
    uint32_t buffer_alignment;
    uint32_t shared_needed_bytes; /* set only if they are more than the budget */
    bool is_cramped;              /* the occupancy's budget keeps a load from running ahead */

    uint32_t tile_registers; /* the most that a thread's tiles take at once, */
    uint32_t peak_position;  /* and where */
    uint32_t spare_registers;

    bool has_product;
    bool has_alloca;
    bool has_volatile; /* assembly with effects, which no access may pass */
    bool has_math;     /* some tile goes through an op that costs many instructions an element */
    bool has_warpgroup_mma;
} Plan;

static inline ValuePlan *plan_of(const Plan *plan, const Op *value) {
    return &plan->values[value->id];
}

static inline const Facts *facts_of(const Plan *plan, const Op *value) {
    return &plan->facts[value->id];
}

/* Up to four elements a thread cost too little to be worth cutting or moving. */
static inline bool plan_is_large(const Plan *plan, Type type) {
    return type->kind == KIND_TILE && tile_bits(type) > plan->thread_bits + 2;
}

/* Whether the value is a tile of several elements that cannot be made from scalars alone. */
static inline bool plan_holds_data(const Plan *plan, const Op *value) {
    return value->type->kind == KIND_TILE && plan_of(plan, value)->bits &&
           !plan_of(plan, value)->is_free;
}

static inline bool plan_is_lazy(const Plan *plan, const Op *value) {
    return plan_of(plan, value)->lazy_depth > 0;
}

/* Whether some product runs in the background, and reads shared memory through descriptors. */
static inline bool plan_has_descriptors(const Plan *plan) {
    return plan->has_warpgroup_mma || plan->tensor_memory;
}

/* A message can be printed only by a call. Wherever a call stands, the assembler serialises every
 * wgmma of the kernel, and lets no roles trade registers. */
static inline bool plan_traps_silently(const Plan *plan) {
    return plan_has_descriptors(plan) && plan->job->options.opt_level >= 2;
}

#define ELEMENT_SIZES 4

/* Of an element in shared or scratch memory, where even a bool has a byte. */
static inline int element_log2(Type type) {
    return log2_exact(type_bytes(type));
}

static inline uint32_t shared_limit_bytes(const Job *job) {
    return job->options.dynamic_shared ? job->target->total_shared_bytes
                                       : job_static_shared_bytes(job);
}

/* The register bits of a layout that do not fit in registers, and are looped over in chunks. */
uint32_t plan_chunk_bits(const Plan *plan, const Layout *layout);

/* The passes, in order. Each has the file of its name, but for plan_coalescing (memory.c). */
void plan_usage(Plan *plan);
void plan_memory(Plan *plan);
void plan_block(Plan *plan);
void plan_coalescing(Plan *plan);
void plan_products(Plan *plan);
void plan_layouts(Plan *plan);
void plan_staging(Plan *plan);
void plan_accumulators(Plan *plan);
void plan_schedule(Plan *plan);
void plan_streams(Plan *plan);
void plan_tensor_memory(Plan *plan);
void plan_lifetimes(Plan *plan);
void plan_exchanges(Plan *plan);
void plan_pressure(Plan *plan);
void plan_roles(Plan *plan);
void plan_buffers(Plan *plan);
void plan_allocation(Plan *plan);

/* usage.c */
/* Lists the ops by position and counts the uses of each value, keeping all else that is known. */
void plan_number(Plan *plan);
/* One more than the deepest operand, or 0 where that would be too deep. */
uint8_t plan_depth_if_lazy(const Plan *plan, const Op *op);
bool op_only_rearranges(const Op *op);
/* Pure, and of few enough instructions to be computed twice. */
bool op_is_cheap(const Op *op);
/* The outermost loop around the op that does not hold the value, or null. */
const Op *loop_between(const Op *value, const Op *user);

/* lifetimes.c */
void plan_last_uses(Plan *plan);

/* pressure.c */
bool plan_is_in_scratch(const Plan *plan, const Op *value);
bool plan_holds_at_peak(const Plan *plan, const Op *value);

/* block.c */
/* The chip's own hints, over the default ones. */
Hints plan_hints(const Job *job, const Function *kernel);
/* The shared memory that each of this many blocks on one multiprocessor can have. */
uint32_t shared_for_each(const Target *target, uint32_t blocks);
/* The registers that each thread can have, likewise. */
uint32_t registers_for_each(const Plan *plan, uint32_t blocks);
/* What the assembler is told of the occupancy; 0 leaves the choice to it. */
uint32_t plan_minimum_blocks(const Plan *plan);
/* Likewise of the registers, in a kernel without roles. */
uint32_t plan_most_registers(const Plan *plan);
void plan_report_hints(const Plan *plan);
/* Adds the final plan's pipelined loops to the output, if they were asked for. */
void plan_report_pipelines(Plan *plan);

#endif
