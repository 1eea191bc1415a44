/* Warp specialisation: one more warpgroup joins the block, and does nothing but start copies.
 *
 * This producer runs the early part of the whole kernel. The other warps are consumers, and run the
 * rest. All the pipelined loops share one ring, and each of their iterations takes its next slot:
 *
 *     producer   wait until it is empty; start the copies; arrive at `full`
 *     consumer   wait until it is full;  multiply;         arrive at `empty`
 *
 * Views are copied by TMA, through tensor maps that the launcher passes or else the block builds.
 * Whether it uses them is settled as it starts. If a map cannot describe some array, or
 * the loops are too short to repay the maps, the producer's threads copy with cp.async instead. */
#ifndef KILN_TILE_PLAN_ROLES_H
#define KILN_TILE_PLAN_ROLES_H

#include "compiler/tile/plan/plan.h"

#define PRODUCER_THREAD_BITS 7
#define BARRIER_BYTES 8u
#define MOST_SUM_SETS 2

/* Who builds a map, and when, unless the launcher has. */
typedef enum {
    MAP_AT_START,    /* the producer, first of all */
    MAP_BEFORE_LOOP, /* the producer, before the first pipelined loop after its view is made */
    MAP_FOR_STORE,   /* the consumers, before the persistent loop that stores through it */
} MapKind;

/* One copy moves a box. A larger tile takes several, which differ in its other index bits. */
struct TensorMap {
    uint32_t number;
    MapKind kind;
    const Op *view;      /* at the tile level */
    const HostMap *host; /* null if the block builds it */
    bool always_fits;    /* the launcher is sure to pass it */
    bool is_ragged;      /* a store's rows may end within 16 bytes, and then it must do without */
    unsigned rank;
    uint8_t axes[MOST_MAP_RANK]; /* of the view, the contiguous one first */
    uint8_t box_bits[MOST_MAP_RANK];
    int swizzle_bits;  /* 3 for rows of 128 bytes, down to 0 for rows of 16 */
    uint32_t box_mask; /* the tile's index bits that a box covers */
    /* The blocks of a cluster that differ only in these bits of their rank load the same tile. Each
     * copies one part of it to them all, which as many of the tile's index bits choose. */
    uint32_t shared_ranks;
    uint32_t part_mask;
    uint32_t half_mask; /* see MemoryPlan */
};

struct Roles {
    LIST(Ring *) rings;
    LIST(TensorMap *) maps;
    bool has_thread_copies;  /* some load may go without a map, */
    bool has_padding_stores; /* or even pads with something other than zero */
    /* Bit d is set if this block shares a tile with the one whose rank differs by XOR d. Bit 0, for
     * the block itself, always is. */
    uint32_t peers;
    bool has_turns; /* see Ring */
    /* Only tcgen05 reads the slots, so the threads that start its products alone follow the ring.
     * Set by schedule_specialise. */
    bool releases_by_commit;
    bool has_issuer;  /* see issuer.h */
    bool has_gathers; /* some load's addresses or mask come from a loaded tile */
    const Op
        *store; /* at the tile level: the one that goes out by TMA, through the last map; or null */
    uint32_t stage_bytes;
    uint32_t last; /* the position after which the ring is free */

    /* Set by plan_allocation. */
    int stages;
    uint32_t blocks;       /* on one multiprocessor */
    uint32_t sum_sets;     /* with an issuer */
    uint32_t drafts_start; /* where the maps are put together; the barriers follow */
};

/* Like `peers` above, for one map. */
static inline uint32_t tensor_map_peers(const TensorMap *map) {
    uint32_t peers = 0;
    for (uint32_t difference = 0; difference <= map->shared_ranks; difference++)
        peers |= difference & ~map->shared_ranks ? 0 : 1u << difference;
    return peers;
}

/* host_maps.c: leaves the map to the launcher, if that can build it. */
void host_map_assign(const Plan *plan, TensorMap *map);
/* How many of the maps before this one the block builds. */
uint32_t roles_own_maps_before(const Roles *roles, uint32_t number);

static inline uint32_t roles_own_map_bytes(const Roles *roles) {
    return roles_own_maps_before(roles, roles->maps.count) * TENSOR_MAP_BYTES;
}

static inline uint32_t roles_barriers_start(const Roles *roles) {
    return roles->drafts_start + roles_own_map_bytes(roles);
}

/* The full ones, the empty ones, and then one for each warpgroup's turn, or two for each set of
 * sums. */
static inline uint32_t roles_barrier_count(const Roles *roles, int stages) {
    return 2 * (stages + roles->has_turns + MOST_SUM_SETS * roles->has_issuer);
}

/* A gather keeps a pointer for each of its rows. An issuer's consumers have registers to spare,
 * unless they share the multiprocessor. */
static inline uint32_t roles_producer_registers(const Roles *roles, uint32_t blocks) {
    return roles->has_gathers || (roles->has_issuer && blocks == 1) ? 72 : 40;
}

/* Whether the target has roles, and the kernel's products are fast enough to need a producer. */
bool roles_suit_products(const Plan *plan);
bool load_is_gathered(const Plan *plan, const Op *load);

/* What each thread starts with, or 0 if the roles have no need to trade registers. */
uint32_t roles_launch_registers(const Plan *plan, uint32_t blocks);
/* What a consumer then has. */
uint32_t roles_consumer_registers(const Plan *plan, uint32_t blocks);
/* Whether those are enough. */
bool roles_have_registers(const Plan *plan, uint32_t blocks);

/* Says why the kernel goes without them. */
void roles_report(const Plan *plan, const Roles *roles, const char *obstacle);

/* tensor_maps.c: describes a staged load or a store for TMA, if it can be. That may change the
 * layout that its tile has in shared memory. */
bool tensor_map_describe(const Plan *plan, const Op *access, bool may_multicast, TensorMap *map);

/* bulk_store.c: chooses the store that goes out by TMA, if any, and takes that choice back. */
void bulk_store_choose(Plan *plan);
void bulk_store_drop(Plan *plan);

#endif
