/* The instruction for each matrix product, and how its operands reach it. A product is M x K times
 * K x N; its rows are M and its columns N. */
#ifndef KILN_TILE_PLAN_PRODUCTS_H
#define KILN_TILE_PLAN_PRODUCTS_H

#include "compiler/tile/plan/plan.h"

/* wgmma is issued by four warps together, and gives each 16 rows. */
#define WARPGROUP_THREAD_BITS 7
#define WARPGROUP_ROW_BITS 6

/* A promoted wgmma sums into at most 64 registers of its own. */
#define PROMOTED_REGISTER_BITS 6
/* No more than 128 products of fp8 are added before they are promoted. */
#define PROMOTED_K_BITS 7

/* A tensor-core instruction. Its fragments follow one pattern, which mma_operand_layout spells. */
typedef struct {
    Scalar input;
    Scalar accumulator;
    unsigned first_sm;
    int word_bits;      /* log2 of the elements in a register */
    bool has_16_rows;   /* otherwise 8 */
    bool has_two_words; /* along K, in each lane */
    const char *shape;
} MmaShape;

/* By multiply-adds, mma.sync, wgmma or tcgen05.mma. */
typedef enum { MMA_SCALAR, MMA_WARP, MMA_WARPGROUP, MMA_TENSOR } MmaKind;

typedef struct ScaledFormat ScaledFormat; /* scales.h */

/* The sides of a product, which number its operands in the plan. */
enum { MMA_LEFT, MMA_RIGHT, MMA_LEFT_SCALE, MMA_RIGHT_SCALE, MOST_MMA_OPERANDS };

/* The op has its accumulator between the factors and the scales. */
static inline int mma_operand_slot(int side) {
    return side + (side >= MMA_LEFT_SCALE);
}

/* The operand of a product_start that follows those. */
#define TURN_SLOT 5

/* An operand of a product, traced back through reshapes, transposes and broadcasts. */
typedef struct {
    Scalar element;     /* as the product takes it; a scaled product's root may have another */
    Value root;         /* at the tile level */
    BitMap from_result; /* bits of the accumulator to bits of the root */
    BitMap from_k;      /* bits of K to bits of the root */
    /* Set where the product reads the operand from shared memory, through a descriptor. */
    const SharedLayout *described;
    bool is_k_major;
    uint32_t half_mask;        /* see MemoryPlan */
    const Op *prepared_before; /* a loop that the operand does not depend on, or null */
    bool stays_in_registers;   /* through that loop */
    Buffer *buffer;            /* that the product reads it from, or null */
    TensorTile *tensor_tile;   /* or else its place in tensor memory, or null */
} MmaOperand;

struct MmaPlan {
    MmaKind kind;
    const MmaShape *shape;
    Field rows;
    Field columns;
    int k_bits;
    int step_bits;    /* of the part of K that one instruction covers */
    bool is_promoted; /* wgmma sums a little at a time, and ordinary adds take it from there */
    Layout layout;    /* of the accumulator */
    TensorTile *sums; /* in tensor memory, unless a loop carries them; or null */
    const ScaledFormat *scaled;  /* null for a product with no scales */
    const char *tensor_obstacle; /* why it does not use the tcgen05 that the chip has, or null */
    int operand_count;
    MmaOperand operands[MOST_MMA_OPERANDS];
};

static inline bool mma_takes_descriptors(const MmaPlan *mma) {
    return mma->kind == MMA_WARPGROUP || mma->kind == MMA_TENSOR;
}

/* Whether the product runs in the background and adds to its accumulator in place. */
static inline bool mma_is_asynchronous(const MmaPlan *mma) {
    return mma_takes_descriptors(mma) && !mma->is_promoted;
}

const MmaShape *mma_find_shape(const Job *job, Type input, Type accumulator, int k_bits);
/* An operand that is its own root, and the step from a root to that op's operand. */
MmaOperand mma_operand_begin(const Op *op, const MmaPlan *mma, int side);
void mma_operand_pass(MmaOperand *operand);
/* The layout of an operand's root that goes with this accumulator and this much of K. */
Layout mma_operand_layout(const MmaPlan *mma, int side, const Layout *accumulator, int k_bits);
void mma_describe_operand(const Plan *plan, MmaPlan *mma, int side, bool is_k_major);

#endif
