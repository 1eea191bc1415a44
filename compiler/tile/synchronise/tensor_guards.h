/* Keeps only those of tcgen05's waits and fences that something relies on.
 *
 * Expansion offers a *guard* wherever one might be needed, and announces each *use* of tensor
 * memory. Both name their columns. A guard stays if, on some path, a use of its columns comes
 * before the next guard of its kind that stays:
 *
 *     tcgen05.st  weights                     tcgen05.st  weights
 *     guard: stored weights                   tcgen05.st  sums
 *     guard: accessed weights                 tcgen05.wait::st
 *     tcgen05.st  sums                ==>     tcgen05.fence::before_thread_sync
 *     guard: stored sums                      bar.sync
 *     guard: accessed sums                    tcgen05.mma
 *     use: a product of weights and sums */
#ifndef KILN_TILE_SYNCHRONISE_TENSOR_GUARDS_H
#define KILN_TILE_SYNCHRONISE_TENSOR_GUARDS_H

#include "compiler/ir/builder.h"

/* A bit for each 8 columns. */
typedef uint64_t Columns;
#define ALL_COLUMNS UINT64_MAX
#define COLUMNS_PER_BIT 8

typedef enum {
    GUARD_STORED,    /* tcgen05.wait::st, after a store */
    GUARD_ACCESSED,  /* the fence before a signal, after a load or store */
    GUARD_SIGNALLED, /* the fence after a signal */
    GUARD_COUNT,
    USE_BY_THREADS = GUARD_COUNT, /* a load or store, each thread of its own cells */
    USE_BY_OTHERS,                /* a product or a release, or cells that change hands */
} TensorEvent;

/* Replaces each hazard of the kind HAZARD_TENSOR_EVENT by an instruction, or by nothing. */
void settle_tensor_guards(Job *job, Builder *builder);
const char *tensor_event_name(TensorEvent event);

/* What the issuing thread runs before each product. It is known by its address. */
extern const char product_fence[];
/* Removes it where nothing can have signalled that thread since the last. Barriers must be placed.
 */
void drop_repeated_fences(Region *region);

#endif
