/* The state of expanding one scheduled kernel into per-thread code.
 *
 * Everything rests on one request, tile_get: "give each thread these elements of that tile". The
 * elements are named by a Slice. Small tiles are asked for whole; a large one is walked by a loop
 * over slices, so that the code grows with the number of ops and not of elements. */
#ifndef KILN_TILE_EXPAND_LOWERING_H
#define KILN_TILE_EXPAND_LOWERING_H

#include "compiler/ir/builder.h"
#include "compiler/tile/plan/buffers.h"

#define WARP_THREADS (1 << LANE_BITS)

typedef struct ValueState ValueState; /* tiles.h */

/* Scratch memory is handed out as the code is made: see storage.c. */
typedef struct {
    ByteRange bytes;
    uint32_t last_use;
} ScratchBlock;

/* One array of the kernel's, made when it is first used. */
typedef struct {
    Global *global;
    uint32_t peak_bytes;
} Storage;

/* What the threads know of tensor memory: see tensor_memory.c. */
typedef struct {
    Value start;             /* the address of the block's columns, or of the warpgroup's */
    Value done;              /* that of the barrier at which products are waited for, */
    Value phase;             /* and a variable with its phase */
    Value is_issuing_warp;   /* one of its threads starts the products */
    Value warpgroup_barrier; /* see Hazard */
} TensorState;

typedef struct {
    Job *job;
    const Plan *plan;
    Builder *builder;
    ValueState *states; /* by the id of a scheduled value */
    const Op *op;       /* the one in hand */
    uint32_t position;  /* how far the expansion has come */
    Value thread_id;    /* within its role */
    /* Among consumers, that of the warp's first thread, which the assembler knows to be uniform. */
    Value warp_start;
    bool is_producer;    /* or the issuer: a role that holds no tiles */
    Value is_first_warp; /* of its role */
    Global *maps;        /* the pool of tensor maps, and a flag for each place in it */
    Global *map_claims;
    TensorState tensor;

    Storage shared;
    Storage scratch;
    LIST(ScratchBlock) scratch_blocks; /* those in use, by address */
    ByteRange last_exchange;
    Value heap; /* the start of what the block has from the driver's heap, or null */
} Lowering;

/* Pointers become plain integers. */
static inline Type machine_type(Type type) {
    return type_is_pointer(type) ? TYPE(I64) : type_element(type);
}

static inline Value *new_values(const Lowering *lowering, size_t count) {
    return JOB_ARRAY(lowering->job, Value, count);
}

/* The predicate may be null. */
static inline void add_with(Lowering *lowering, const char *text, const Value *inputs,
                            uint32_t count, Value predicate) {
    if (predicate && value_is_constant(predicate)) {
        if (!predicate->immediate)
            return;
        predicate = NULL;
    }
    build_ptx(lowering->builder,
              &(PtxRequest){text, .inputs = inputs, .input_count = count, .predicate = predicate});
}

static inline void add_instruction(Lowering *lowering, const char *text, uint32_t ptx_version) {
    build_ptx(lowering->builder, &(PtxRequest){.template = text, .ptx_version = ptx_version});
}

#endif
