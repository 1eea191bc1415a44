/* Places barriers and proxy fences, from one analysis of the machine code.
 *
 * Expansion announces each access with a `hazard` op. An access needs a barrier before it if
 * another thread may have touched the same memory since the last one, and either of the two writes:
 *
 *     hazard  // will write 0..4096           st.shared ...
 *     st.shared ...                           bar.sync
 *     hazard  // has written 0..4096   ==>    ld.shared ...
 *     hazard  // reads 0..4096
 *     ld.shared ...
 *
 * Shared memory is compared by its bytes, and global memory by the tokens that order it. The pass
 * comes after expansion because an exchange's rounds, and loops over chunks, exist only then. */
#ifndef KILN_TILE_SYNCHRONISE_SYNCHRONISE_H
#define KILN_TILE_SYNCHRONISE_SYNCHRONISE_H

#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/synchronise/tensor_guards.h"

typedef enum {
    /* Of shared memory. A copy starts to write long before it has written. */
    HAZARD_READ,
    HAZARD_ASYNC_READ, /* by wgmma, tcgen05 or TMA, which see writes only after a proxy fence */
    HAZARD_WILL_WRITE,
    HAZARD_WRITTEN,
    /* Of tokens. Each gives `op` its own. */
    HAZARD_ACCESS,
    HAZARD_JOIN,             /* of the op's operands */
    HAZARD_UNKNOWN_ACCESSES, /* that may have been made just now, as by a loop's last iteration */
    HAZARD_TENSOR_EVENT,     /* see tensor_guards.h */
} HazardKind;

typedef struct {
    HazardKind kind;
    ByteRange bytes;
    const Buffer *buffer; /* that has those bytes, or null */
    const Op *op;         /* at the scheduled level, like the token */
    const Op *token;      /* that the access is ordered after, or null */
    const Layout *layout; /* of the access, if it is made whole */
    unsigned traits;      /* of unknown accesses: TokenTrait */
    /* Tensor memory has a walk of its own. Where each warpgroup keeps to its own columns, that adds
     * barriers for one warpgroup, with this number. */
    bool is_of_tensor_memory;
    Value warpgroup_barrier;
    TensorEvent event;
    Columns columns; /* of that event */
} Hazard;

/* A barrier for the threads that hold tiles: all the block's, but for a producer's. */
static inline Op barrier_request(const Plan *plan) {
    uint32_t threads = plan->roles ? 1u << plan->thread_bits : 0;
    return (Op){.code = OP_BARRIER, .type = TYPE(NONE), .immediate = threads};
}

/* Replaces the kernel's hazards. The plan is that of the scheduled level. */
void tile_synchronise(const Plan *plan, Module *module, Function *kernel);

/* Annotates a dump. It takes the Job. */
void describe_hazard(const void *job, const Op *op, Text *text);

#endif
