/* How each access lies in memory, and which loads go straight to shared memory. */
#ifndef KILN_TILE_PLAN_MEMORY_H
#define KILN_TILE_PLAN_MEMORY_H

#include "compiler/tile/plan/plan.h"

struct MemoryPlan {
    Bit order[INDEX_BITS]; /* index bits, those with the shortest stride first */
    int contiguous_bits;   /* how many of them run through adjacent elements, or probably do */
    int vector_bits;       /* how many of them one instruction may cover */
    /* More than that, for a load whose extent alone limits it: a copy to shared memory can stop
     * within a vector. Otherwise 0. */
    int ragged_copy_bits;
    bool is_ragged;       /* a vector of a store or of such a copy may pass the extent */
    Layout layout;        /* the coalesced one */
    const Layout *chosen; /* the one that a load or store between registers and memory takes */
    /* A staged load is copied straight to shared memory, in this layout. TMA stores from it. */
    const SharedLayout *staged;
    Buffer *buffer;
    /* What a store still needs if it goes through that buffer, which takes any layout. */
    uint32_t least_exchange_bytes_with_buffer;
    /* In a pair, the index bit that the block's rank gives: its buffer holds half of the tile. */
    uint32_t half_mask;
    TensorMap *map;    /* through which TMA may copy it, or null */
    int slot_number;   /* which of its iteration's slots it takes in the ring of a kernel with roles
                        */
    bool is_described; /* a descriptor finds it there, so that layout must stay */
    bool holds_scales; /* a product's: so few bytes that only some threads need copy them */
    bool is_paired;    /* every vector must hold two adjacent elements, or more */
    bool is_by_nibble; /* 4-bit elements go one by one, and addresses count half bytes */
};

/* How many bits one copy between global and shared memory may cover. */
static inline int memory_copy_bits(const MemoryPlan *memory) {
    return larger(memory->vector_bits, memory->ragged_copy_bits);
}

static inline bool plan_is_staged(const Plan *plan, const Op *value) {
    return op_is_load(value) && plan_of(plan, value)->memory->staged;
}

/* What a load takes of shared memory. A layout for scales may have gaps. */
static inline uint32_t load_buffer_bytes(const Plan *plan, const Op *load) {
    const SharedLayout *staged = plan_of(plan, load)->memory->staged;
    return staged ? staged->size_bytes : type_bytes(load->type) << tile_bits(load->type);
}

/* Whether two weak accesses give each element of their tiles the same address, and its own. */
bool accesses_share_tile(const Plan *plan, const Op *left, const Op *right);
/* Whether anything but a token takes the value of a load or an atomic. */
bool access_result_is_used(const Plan *plan, const Op *op);
/* Low zero bits of the first coordinate of a tile along an axis. */
int view_origin_zeros(const Plan *plan, const ViewAxis *axis, const Op *index);
/* How many bits of the access's vector this layout keeps in registers. */
int memory_vector_bits(const MemoryPlan *memory, const Layout *layout);
/* The same for a copy to shared memory. */
int memory_copy_bits_in(const MemoryPlan *memory, const Layout *layout);
/* Says why a load that has not been staged is narrower than its copy would be. */
void memory_report_ragged(const Plan *plan, const Op *op);
/* The layout of the access's own tile if that serves nearly as well as the coalesced one. */
const Layout *memory_choose_layout(const Plan *plan, const Op *op);

/* Why no load of the kernel, or not this one, can be staged, and what to change. Null if it can. */
const char *staging_obstacle(const Plan *plan);
const char *load_staging_obstacle(const Plan *plan, const Op *load);
/* Stages the load, laid out for this reader unless it is staged already. */
void load_stage(const Plan *plan, const Op *load, const Layout *reader);
/* Whether a copy that skips elements leaves the right padding, which is zeros. */
bool load_pads_with_zeros(const Op *load);

#endif
