/* Blackwell's tensor memory: 128 lanes of 512 columns in each block, with a word in each cell.
 *
 * As with copies, the words move when an instruction is issued, and its asynchrony is checked by
 * happens-before. There are three kinds of agent:
 *
 *     a warp's tcgen05.ld              are over after its tcgen05.wait::ld
 *     a warp's tcgen05.st              are over after its tcgen05.wait::st
 *     a thread's tcgen05.mma and .cp   are over after a wait on the mbarrier of a later commit
 *
 * A strict launch also asks for the manual's fences. Others learn that a load or store is over only
 * through fence::before_thread_sync, and an asynchronous instruction is ordered only after what its
 * thread knew at its last fence::after_thread_sync. */
#ifndef PTXSIM_TENSOR_MEMORY_H
#define PTXSIM_TENSOR_MEMORY_H

#include "tests/tools/ptxsim/order/races.h"

enum {
    TENSOR_LANES = 128,
    TENSOR_COLUMNS = 512,
    ALLOCATION_COLUMNS = 32, /* the unit of allocation */
    BAND_LANES = 16,         /* every access takes whole bands of lanes */
    TENSOR_BANDS = TENSOR_LANES / BAND_LANES,
    MAX_TENSOR_READERS = 10,
};

typedef struct {
    uint32_t bits;
    uint32_t undefined;
} TensorCell;

/* The last write to a band of a column, and each agent's last read since. */
typedef struct {
    Stamp write;
    uint64_t chain; /* of the write: see TensorAccess */
    uint32_t reader_count;
    Stamp reads[MAX_TENSOR_READERS];
} TensorHistory;

/* What is known of 32 columns. */
typedef struct {
    uint32_t first_column, column_count; /* of their allocation; a count of 0 if they are free */
    uint32_t line;                       /* of its tcgen05.alloc */
    bool is_leaving;                     /* the other block of the pair has released them */
} TensorUnit;

typedef struct TensorMemory {
    TensorCell cells[TENSOR_LANES][TENSOR_COLUMNS];
    TensorHistory history[TENSOR_BANDS][TENSOR_COLUMNS];
    TensorUnit units[TENSOR_COLUMNS / ALLOCATION_COLUMNS];
    uint32_t last_count;    /* of the last allocation; 0 before the first */
    uint32_t relinquished;  /* the line that gave up the right to allocate, or 0 */
    uint32_t pair_meetings; /* how many instructions it has begun that need the other block */
} TensorMemory;

typedef struct {
    uint32_t lane, column;
} TensorAddress;

typedef struct {
    Accessor accessor;
    /* For tcgen05.mma, its accumulator and shape. Products of one chain run in order. */
    uint64_t chain;
} TensorAccess;

/* tensor_memory.c */
void start_tensor_memory(Block *block);
void check_tensor_memory_released(Warp *warp, unsigned lane);
TensorAddress tensor_address(Warp *warp, unsigned lane, const Instruction *in, unsigned index);

/* Gives false while there is no room. */
bool allocate_tensor_memory(Warp *warp, uint32_t count, uint32_t *first_column);
void release_tensor_memory(Warp *warp, uint32_t first_column, uint32_t count);

/* The other block of a pair, which must not have exited. */
Block *peer_block(Warp *warp, unsigned lane);

/* The blocks whose tensor memory a tcgen05.mma or .cp uses, as a bit for each rank. */
uint32_t tensor_blocks(Warp *warp, unsigned lane);

/* Checks and records an access to some columns of the band that `at` is in. */
void access_tensor_memory(const TensorAccess *now, Block *block, TensorAddress at, uint32_t count);

/* order/tensor_order.c */
Accessor tensor_warp_accessor(Warp *warp, Track track, Access access);
Accessor tensor_issue_accessor(Warp *warp, unsigned lane);
void check_tensor_history(const TensorAccess *now, const TensorHistory *history, TensorAddress at);
void record_tensor_history(const TensorAccess *now, TensorHistory *history);
void wait_for_tensor_moves(Warp *warp, Track track);
void fence_before_sync(Warp *warp, LaneMask lanes);
void fence_after_sync(Warp *warp, LaneMask lanes);
void find_loaded_registers(SimModule *module);
void claim_loaded_registers(Warp *warp, const Instruction *in);
void watch_loaded_registers(Warp *warp, const Instruction *in);

#endif
