/* The block-scaled products that tensor cores take as they are.
 *
 * Each scale multiplies a run of one row of the left factor, or of one column of the right. Every
 * instruction covers 32 bytes along K, and so takes one, two or four scales for each row:
 *
 *     format   factors   scales   run
 *     mxfp8    fp8       e8m0     32 elements, 32 bytes
 *     mxfp4    e2m1      e8m0     32 elements, 16 bytes
 *     nvfp4    e2m1      e4m3     16 elements,  8 bytes
 *
 * The plan sees only bytes. It counts K in them, and traces a factor of e2m1 back to the tile of
 * bytes that holds its neighbours along K in pairs.
 *
 * tcgen05 also takes e2m1 beside fp8, in the format of mxfp8. Such a factor is *padded*: a gap of 8
 * bytes follows each 8 in shared memory, so that K has as many bytes as in the other factor. */
#ifndef KILN_TILE_PLAN_SCALES_H
#define KILN_TILE_PLAN_SCALES_H

#include "compiler/tile/plan/products.h"

/* Of the bytes along K that one instruction covers. */
#define SCALED_STEP_BITS 5
/* Of the bytes between the gaps of a padded factor. */
#define PADDED_RUN_BITS 3

struct ScaledFormat {
    int pair_bits; /* 1 where a byte holds two elements */
    Scalar scale;
    int run_bits; /* of the bytes that share a scale */
    MmaShape shape;
    const char *warp_kind;   /* the qualifiers of mma.sync */
    const char *tensor_kind; /* and of tcgen05.mma */
};

/* A chip has scaled products in tensor memory or in mma.sync, and never in both. */
static inline bool scales_need_tensor_memory(const Job *job) {
    return job->target->features & FEATURE_TCGEN05;
}

static inline bool scaled_is_padded(const MmaPlan *mma, int side) {
    return mma->operands[side].element == SCALAR_F4E2M1 && !mma->scaled->pair_bits;
}

/* For the five operands of a product with scales. Null if no instruction takes them. A longer run
 * than the format's will do, since its scale can be repeated. */
const ScaledFormat *scaled_format_find(const Value *operands);
/* Of the elements that share a scale. */
int scaled_run_bits(const Value *operands);

/* Fills in the format, the length of K and all four operands. */
void scaled_trace_operands(const Plan *plan, const Op *op, MmaPlan *mma);

/* The layout in which mma.sync takes the scales for this much of K. */
Layout scaled_fragment_layout(const MmaPlan *mma, int side, const Layout *accumulator, int k_bits);

#endif
