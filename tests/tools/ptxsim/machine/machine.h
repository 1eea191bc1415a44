/* The state of a launch, and the services that instructions use.
 *
 * Each thread has its own program counter, but the lanes of a warp that are at the same place run
 * each instruction together. Every bit of a register and every byte of shared and local memory is
 * either defined or not. Undefined values travel freely, and fail the launch only when they reach
 * global memory, an address or a branch. */
#ifndef PTXSIM_MACHINE_H
#define PTXSIM_MACHINE_H

#include "tests/tools/ptxsim/order/ordering.h"

#include <setjmp.h>

enum {
    MAX_WARPS = 32,
    WARPS_PER_GROUP = 4,
    BARRIER_COUNT = 16,
    MAX_CLUSTER_SIZE = 16,
    MAX_MBARRIERS = 256
};

#define EACH_LANE(lane, lanes)                                            \
    for (LaneMask lane##_rest = (lanes), lane = 0;                        \
         lane##_rest && (lane = (LaneMask)__builtin_ctz(lane##_rest), 1); \
         lane##_rest &= lane##_rest - 1)

/* Where generic addresses find shared memory, local memory and the kernel's parameters. */
#define SHARED_WINDOW (UINT64_C(1) << 33)
#define LOCAL_WINDOW (UINT64_C(1) << 34)
#define PARAM_WINDOW (UINT64_C(1) << 35)
enum { FIRST_PARAM_ADDRESS = 256 };

/* As on a GPU, a shared address holds its block's rank in the cluster from this bit up. */
enum { RANK_SHIFT = 24 };

/* The state of a byte of shared or local memory; 0 is plain data. */
enum { BYTE_UNMAPPED = 1, BYTE_UNDEFINED = 2, BYTE_MBARRIER = 4 };

typedef struct {
    uint8_t *bytes;
    uint64_t size_bytes;
    uint64_t address;
    char *name;
    Space space;
    struct ShadowPage *shadow; /* during a launch, from its first access */
    bool is_heap;
} Region;

struct SimDevice {
    LIST(Region) regions;
};

/* A checked range of memory. */
typedef struct {
    uint8_t *bytes;
    uint8_t *state; /* NULL for global memory, which is always defined */
    Region *region; /* NULL for local memory, which cannot race */
    uint64_t address;
    uint32_t size;
    Space space;
} Place;

typedef struct {
    uint64_t bits;
    uint64_t undefined;
} Value;

typedef struct {
    LaneMask undefined; /* lanes with any undefined bit */
    LaneMask partly;    /* those of them whose undefined bits are in Warp.undefined_bits */
} RegisterState;

typedef struct {
    Commits copy_commits, bulk_commits;
    Clock *seen;
    Clock *fenced[SCOPE_COUNT];   /* what its last fence will release */
    Clock *observed[SCOPE_COUNT]; /* what its next fence will acquire */
    Clock *synced;                /* what it knew at its last tcgen05.fence::after_thread_sync */
} Thread;

/* A warp's last wait on an mbarrier, for the lanes that have not succeeded since. */
typedef struct {
    LaneMask lanes;
    const Instruction *in;
    const struct Mbarrier *barrier;
} FailedWait;

struct Warp {
    struct Launch *launch;
    struct Block *block;
    uint32_t index;
    uint32_t agent; /* its number in the cluster */
    Lanes *registers;
    const Lanes *constants;
    RegisterState *states;
    Lanes *undefined_bits;
    uint8_t *local_bytes;
    uint8_t *local_state;
    Thread threads[WARP_SIZE];

    uint32_t pc[WARP_SIZE]; /* of the lanes that are not running just now */
    LaneMask alive;
    LaneMask gathering;  /* wait at an instruction for other lanes of this warp */
    LaneMask at_barrier; /* wait for other warps */
    LaneMask suspended;  /* wait at an instruction until wake_block has them try it again */
    LaneMask resting;    /* are spinning, and let everyone else have a turn */
    LaneMask polling;    /* made a strong read that changed nothing, since they last looped */
    LaneMask retrying;   /* found an mbarrier's phase incomplete, since they last looped */
    LaneMask timed_out;  /* their try_wait must give up */
    LaneMask diverted;   /* the running instruction set their pc */

    FailedWait failed_wait;
    LaneMask cluster_arrived;  /* at the cluster's barrier, which is not yet complete */
    LaneMask cluster_released; /* have yet to wait for a cluster's barrier that is complete */
    uint32_t register_limit;
    uint64_t warpgroup_steps; /* a hash of what all four warps of a group must do alike */

    Commits multiply_commits;
    uint32_t multiply_fences;
    bool fence_is_open; /* no wgmma has been committed since the last wgmma.fence */
    struct RegisterUse *register_uses;

    uint32_t tensor_waits[2];     /* the times of its last tcgen05.wait::ld and ::st */
    LaneMask tensor_fenced_lanes; /* have run tcgen05.fence::before_thread_sync since */
    uint32_t tensor_fences[2];    /* the last of those waits that every lane has fenced */
    LaneMask tensor_silent_lanes; /* have not signalled since that fence */
    uint32_t *load_times;         /* when tcgen05.ld last wrote each register */
    uint32_t pair_meeting;        /* the number of the one at which it waits for its peer, or 0 */
};

typedef struct {
    LaneMask arrived[MAX_WARPS];
    LaneMask waiting[MAX_WARPS];
    const Instruction *first; /* NULL while nobody has arrived */
    uint32_t first_thread;
    uint32_t expected_warps; /* 0: all that are alive */
    uint32_t votes, voters;
    Clock *past;           /* of those who arrived, when the barrier has a count */
    uint32_t release_time; /* when it last completed, if for only some warps */
} Barrier;

typedef struct Block {
    struct Cluster *cluster;
    uint32_t rank; /* in the cluster */
    uint32_t id[3];
    uint32_t live_warps;
    Warp *warps;
    Region shared;
    uint8_t *shared_state;
    Barrier barriers[BARRIER_COUNT];
    uint32_t barrier_time; /* of the last barrier of the whole block */
    Clock *common;         /* what everyone has known since then */
    struct Mbarrier *mbarriers[MAX_MBARRIERS];
    uint32_t mbarrier_count;
    LIST(Stamp) users; /* of its shared memory, that may outlast it: copies and other blocks */
    LIST(struct MapAcquisition) acquisitions;
    uint32_t spare_registers[WARPS_PER_GROUP];
    struct TensorMemory *tensor_memory;
    const uint8_t *allocation_word; /* where tcgen05.alloc last stored an address */
} Block;

typedef struct {
    uint32_t missing_threads;
    Clock *arrived;                       /* the past of every arrival so far */
    Clock *completed;                     /* the same, as the barrier last completed */
    bool has_exits, completed_with_exits; /* by threads that it would have waited for */
} ClusterBarrier;

/* Blocks that run together. In a launch without clusters, each block is one. */
typedef struct Cluster {
    struct Launch *launch;
    uint16_t slot; /* among the clusters that exist at once */
    Block *blocks;
    uint32_t live_blocks;
    ClusterBarrier barrier;
    LIST(struct Signal) signals; /* from copies to mbarriers, on their way */
    uint64_t events;             /* counts whatever may let a waiting thread go on */
    uint32_t idle_rounds;
    bool spins; /* some thread is polling memory */

    uint32_t start_time;
    uint32_t first_unreleased; /* none of its own comes earlier in Launch.unreleased */
    uint32_t *own; /* what each thread and warp knows of its own agents, laid out as a clock */
    Pool pool;     /* for what lasts one run */
    Clock *spare_clocks;
    struct Release **releases;
} Cluster;

/* The addresses that the running instruction touched in one space. */
typedef struct {
    LaneMask lanes;
    uint32_t size;
    uint64_t addresses[WARP_SIZE];
} Traffic;

/* An access that another cluster may meet only after a release: see await_release. */
typedef struct {
    Stamp stamp;
    bool is_released;
} Unreleased;

typedef struct Launch {
    const SimLaunch *request;
    SimModule *module;
    Function *function;
    SimError *error;
    jmp_buf failed;
    Pool pool;
    bool is_strict;
    uint32_t thread_count, warp_count; /* of a block */
    uint32_t grid[3], cluster[3];      /* in blocks */
    uint32_t cluster_size;
    bool has_explicit_cluster;
    uint32_t initial_registers; /* of a thread, for setmaxnreg; 0 if nothing fixes them */
    uint64_t parameter_address;
    LIST(Variable *) variables; /* in shared and local memory */
    uint32_t shared_bytes, local_bytes;
    uint8_t *fresh_shared_state, *fresh_local_state;
    LIST(Cluster *) clusters;
    const Instruction *current;
    uint64_t steps, max_steps;
    uint64_t writes;
    uint64_t rounds, random; /* of the schedule */
    uint32_t time;
    ClockLayout clocks;
    uint32_t *no_times, *warp_times; /* a clock of zeros, and room for warp_view */
    LIST(struct StampNode) stamp_nodes;
    uint32_t spare_stamp_nodes;
    LIST(Unreleased) unreleased; /* in order of time */
    struct Count *counts;        /* for each instruction, when asked for */
    LIST(const char *) forms;    /* that have run: see forms.h */
    struct Product *product;
    struct TensorProduct *tensor_product;
    Traffic global_traffic, shared_traffic;
    uint64_t heap_bytes; /* that malloc has given */
} Launch;

/* memory.c: the heap of malloc and free, whose memory lasts until the launch ends at most */
uint64_t heap_take(Launch *launch, uint64_t size_bytes);
bool heap_give_back(Launch *launch, uint64_t address);
void heap_clear(Launch *launch);

/* report.c */
_Noreturn void fail(Warp *warp, unsigned lane, SimFault fault, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
_Noreturn void fail_undefined(Warp *warp, unsigned lane, Register source, const char *use);
const char *describe_thread(const Warp *reader, uint32_t agent);
const char *register_name(Launch *launch, Register number);

/* cluster.c */
Cluster *create_cluster(Launch *launch);
void start_cluster(Cluster *cluster, uint64_t number);
void set_timers(Warp *warp);
void free_cluster(Cluster *cluster);

/* schedule.c, deadlock.c and mbarrier.c */
bool run_grid(Launch *launch);
void suspend(Warp *warp, const Instruction *in, LaneMask lanes);
void wake_block(Block *block);
_Noreturn void fail_deadlock(Cluster *cluster);
void deliver_signal(Cluster *cluster, uint32_t index);

/* memory.c */
uint64_t device_map(SimDevice *device, void *bytes, size_t size, const char *name, Space space);
Space space_of_generic(const SimDevice *device, uint64_t address);
Place locate(Warp *warp, unsigned lane, Space space, uint64_t address, uint32_t size);
Place locate_mbarrier(Warp *warp, unsigned lane, Space space, uint64_t address);
uint64_t address_operand(Warp *warp, unsigned lane, const Instruction *in, unsigned index);
Value place_load(const Place *place, unsigned offset, unsigned size);
void place_store(const Place *place, unsigned offset, unsigned size, Value value);
void begin_access(Warp *warp, unsigned lane, const Place *place, Access access, const void *data);
const char *describe_place(Launch *launch, const Place *place);

/* layout.c */
void measure_static_shared(Function *kernel);
void lay_out_variables(Launch *launch);

/* warp.c */
bool run_warp(Warp *warp, uint32_t turn);
void divert(Warp *warp, LaneMask lanes, uint32_t pc);
LaneMask member_mask(Warp *warp, Register members, unsigned lane);
LaneMask gather_lanes(Warp *warp, const Instruction *in, LaneMask lanes, Register members);
bool gather_warp(Warp *warp, const Instruction *in, LaneMask lanes);
Run run_lanewise;

/* counts.c */
void counts_begin(Launch *launch);
void counts_add(Launch *launch, const Instruction *in);
void counts_add_bulk_copy(Launch *launch, uint64_t sectors, bool is_tensor);
void forget_traffic(Launch *launch);
void counts_print(const Launch *launch, FILE *file);

/* instructions/barrier.c, cluster.c, control.c and builtins.c */
Run run_hint;
void leave_cluster_barrier(Warp *warp, LaneMask lanes);
void release_ready_barriers(Block *block);
Value slot_value(Warp *warp, unsigned lane, Slot slot);
uint64_t call_builtin(Warp *warp, const Call *call, unsigned lane);

static inline uint32_t pc_of(const Warp *warp, const Instruction *in) {
    return (uint32_t)(in - warp->launch->module->code.items);
}

static inline unsigned thread_of(const Warp *warp, unsigned lane) {
    return warp->index * WARP_SIZE + lane;
}

static inline unsigned first_lane(LaneMask lanes) {
    return (unsigned)__builtin_ctz(lanes);
}

static inline uint32_t agent_of(const Warp *warp, unsigned lane) {
    return warp->agent * WARP_SIZE + lane;
}

static inline Block *block_at(const Warp *warp, uint64_t shared_address) {
    return &warp->block->cluster->blocks[shared_address >> RANK_SHIFT];
}

static inline void note_warpgroup_step(Warp *warp, uint64_t step) {
    warp->warpgroup_steps = scramble(warp->warpgroup_steps + step + 1);
}

/* The bits above an operand's type may hold anything, so readers mask or extend. */
static inline const uint64_t *lanes_of(const Warp *warp, Register number) {
    return number < 0 ? warp->constants[~number].lane : warp->registers[number].lane;
}

static inline LaneMask undefined_lanes(const Warp *warp, Register number) {
    return number < 0 ? 0 : warp->states[number].undefined;
}

static inline Value get(const Warp *warp, Register number, unsigned lane) {
    Value value = {lanes_of(warp, number)[lane], 0};
    if ((undefined_lanes(warp, number) >> lane) & 1) {
        bool partly = (warp->states[number].partly >> lane) & 1;
        value.undefined = partly ? warp->undefined_bits[number].lane[lane] : UINT64_MAX;
    }
    return value;
}

static inline void set_undefined(Warp *warp, Register number, unsigned lane, uint64_t bits) {
    RegisterState *state = &warp->states[number];
    if (bits)
        bits &= low_bits(warp->launch->module->register_bits.items[number]);
    if (!bits) {
        state->undefined &= ~(1U << lane);
        return;
    }
    state->undefined |= 1U << lane;
    state->partly |= 1U << lane;
    warp->undefined_bits[number].lane[lane] = bits;
}

static inline void put(Warp *warp, Register number, unsigned lane, Value value) {
    warp->registers[number].lane[lane] = value.bits;
    set_undefined(warp, number, lane, value.undefined);
}

/* Reads an operand that decides what happens, and so must be defined. */
static inline uint64_t need(Warp *warp, Register number, unsigned lane, const char *use) {
    if ((undefined_lanes(warp, number) >> lane) & 1)
        fail_undefined(warp, lane, number, use);
    return lanes_of(warp, number)[lane];
}

static inline Value predicate_operand(const Warp *warp, const Instruction *in, unsigned index,
                                      unsigned lane) {
    Value value = get(warp, operand(in, index), lane);
    return (Value){(value.bits ^ (in->negated >> index)) & 1, value.undefined & 1};
}

static inline uint64_t all_if(bool condition) {
    return condition ? UINT64_MAX : 0;
}

#endif
