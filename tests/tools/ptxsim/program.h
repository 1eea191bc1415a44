/* A module after parsing: decoded instructions whose operands are all register numbers.
 *
 * Immediates and the addresses of variables are read-only registers with negative numbers, so an
 * instruction never asks what kind of operand it has. Recursion is refused, which lets every
 * function keep its registers and local memory in one fixed place. */
#ifndef PTXSIM_PROGRAM_H
#define PTXSIM_PROGRAM_H

#include "tests/tools/ptxsim/numbers.h"
#include "tests/tools/ptxsim/ptxsim.h"
#include "tests/tools/ptxsim/support.h"

enum { WARP_SIZE = 32, MAX_GROUPS = 10, MAX_ADDRESS_INDEX = 5 };
#define ALL_LANES UINT32_MAX

typedef int32_t Register;
typedef uint32_t LaneMask;
typedef struct Warp Warp;
typedef struct Opcode Opcode;
typedef struct Instruction Instruction;

typedef struct {
    uint64_t lane[WARP_SIZE];
} Lanes;

#define SPECIAL_REGISTERS(X)                       \
    X(TID_X, "%tid.x")                             \
    X(TID_Y, "%tid.y")                             \
    X(TID_Z, "%tid.z")                             \
    X(NTID_X, "%ntid.x")                           \
    X(NTID_Y, "%ntid.y")                           \
    X(NTID_Z, "%ntid.z")                           \
    X(CTAID_X, "%ctaid.x")                         \
    X(CTAID_Y, "%ctaid.y")                         \
    X(CTAID_Z, "%ctaid.z")                         \
    X(NCTAID_X, "%nctaid.x")                       \
    X(NCTAID_Y, "%nctaid.y")                       \
    X(NCTAID_Z, "%nctaid.z")                       \
    X(LANEID, "%laneid")                           \
    X(WARPID, "%warpid")                           \
    X(LANEMASK_EQ, "%lanemask_eq")                 \
    X(LANEMASK_LT, "%lanemask_lt")                 \
    X(LANEMASK_LE, "%lanemask_le")                 \
    X(LANEMASK_GT, "%lanemask_gt")                 \
    X(LANEMASK_GE, "%lanemask_ge")                 \
    X(DYNAMIC_SHARED, "%dynamic_smem_size")        \
    X(SMID, "%smid")                               \
    X(NSMID, "%nsmid")                             \
    X(CLUSTERID_X, "%clusterid.x")                 \
    X(CLUSTERID_Y, "%clusterid.y")                 \
    X(CLUSTERID_Z, "%clusterid.z")                 \
    X(NCLUSTERID_X, "%nclusterid.x")               \
    X(NCLUSTERID_Y, "%nclusterid.y")               \
    X(NCLUSTERID_Z, "%nclusterid.z")               \
    X(CLUSTER_CTAID_X, "%cluster_ctaid.x")         \
    X(CLUSTER_CTAID_Y, "%cluster_ctaid.y")         \
    X(CLUSTER_CTAID_Z, "%cluster_ctaid.z")         \
    X(CLUSTER_NCTAID_X, "%cluster_nctaid.x")       \
    X(CLUSTER_NCTAID_Y, "%cluster_nctaid.y")       \
    X(CLUSTER_NCTAID_Z, "%cluster_nctaid.z")       \
    X(CLUSTER_CTARANK, "%cluster_ctarank")         \
    X(CLUSTER_NCTARANK, "%cluster_nctarank")       \
    X(IS_EXPLICIT_CLUSTER, "%is_explicit_cluster") \
    X(CLOCK, "%clock")                             \
    X(CLOCK64, "%clock64")                         \
    X(GLOBALTIMER, "%globaltimer")                 \
    X(SINK, "_")                                   \
    X(CARRY, "the carry flag")

#define X(id, name) REGISTER_##id,
enum { SPECIAL_REGISTERS(X) SPECIAL_REGISTER_COUNT };
#undef X
enum { NO_REGISTER = INT32_MIN };

/* The words of an opcode that change what it does. Others, such as cache hints, are only checked
 * against the instruction's pattern. */
#define MODIFIERS(X) \
    X(ftz)           \
    X(sat)           \
    X(satfinite)     \
    X(relu)          \
    X(NaN)           \
    X(xorsign)       \
    X(abs)           \
    X(hi)            \
    X(lo)            \
    X(wide)          \
    X(cc)            \
    X(clamp)         \
    X(shiftamt)      \
    X(l)             \
    X(and)           \
    X(or)            \
    X(xor)           \
    X(add)           \
    X(inc)           \
    X(dec)           \
    X(min)           \
    X(max)           \
    X(exch)          \
    X(cas)           \
    X(volatile)      \
    X(relaxed)       \
    X(acquire)       \
    X(release)       \
    X(acq_rel)       \
    X(nc)            \
    X(to)            \
    X(aligned)       \
    X(arrive)        \
    X(red)           \
    X(popc)          \
    X(up)            \
    X(down)          \
    X(bfly)          \
    X(all)           \
    X(any)           \
    X(uni)           \
    X(ballot)        \
    X(trans)         \
    X(x2)            \
    X(x4)            \
    X(finite)        \
    X(infinite)      \
    X(number)        \
    X(notanumber)    \
    X(normal)        \
    X(subnormal)     \
    X(full)          \
    X(col)           \
    X(cta)           \
    X(cluster)

#define X(name) MOD_##name,
typedef enum { MODIFIERS(X) MODIFIER_COUNT } Modifier;
#undef X

typedef enum {
    SPACE_GENERIC,
    SPACE_GLOBAL,
    SPACE_SHARED,
    SPACE_LOCAL,
    SPACE_CONST,
    SPACE_PARAM,
} Space;

/* A comparison is the set of outcomes for which it holds. */
enum { IS_LESS = 1, IS_EQUAL = 2, IS_GREATER = 4, IS_UNORDERED = 8 };

typedef struct {
    uint64_t a, b, c, d;
} Sources;

typedef void Run(Warp *warp, const Instruction *in, LaneMask lanes);
typedef void Compute(const Opcode *op, uint64_t *out, const uint64_t *const *sources,
                     LaneMask lanes);

/* Gives the undefined bits of a result from the values and undefined bits of its sources. */
typedef uint64_t Spread(const Opcode *op, Sources values, Sources undefined);

/* One row of the instruction set.
 *
 * `pattern` is the opcode's first word and then its other words in any order. Alternatives are
 * joined by `|`, and `?` ends an optional word: "add rn|rz? sat? f32".
 *
 * `operands` has a letter for each operand: d for a destination, s for a source, D and S for
 * vectors or pairs of them, a for an address, m for an address or a source, t for a tensor map's
 * address with coordinates, l for a label, and w for a source of the first type where the others
 * have the last. Those after `?` are optional. */
typedef struct {
    const char *pattern;
    const char *operands;
    Run *run;
    Compute *compute; /* for lanewise instructions */
    Spread *spread;   /* NULL: any undefined bit spoils the whole element */
} Form;

struct Opcode {
    const Form *form;
    const char *text;
    uint64_t modifiers;
    const Type *types[4];    /* in the order written */
    const Type *source_type; /* the last of them */
    uint64_t mask;           /* covers one element of the first type */
    uint8_t bits;
    bool is_signed;
    uint8_t vector;
    uint8_t comparison;
    Rounding rounding;
    bool rounds_to_integer;
    Space space;            /* the last that it names */
    bool reaches_cluster;   /* it names .shared::cluster */
    bool signals_mbarrier;  /* as it completes */
    bool needs_calibration; /* see machine/forms.h */
    uint8_t block_count;    /* the number in .cta_group, or 0 */
    uint16_t m, n, k;
};

typedef struct Variable {
    const char *name;
    Space space;
    uint64_t size_bytes;
    uint32_t alignment;
    bool is_dynamic; /* .extern .shared */
    uint8_t *bytes;  /* of a global or constant */
    uint64_t address;
    uint64_t placed_in_launch;
} Variable;

/* A constant register, or 8 bytes of a global, that holds the address of a variable. */
typedef struct {
    Variable *variable;
    int64_t addend;
    Register constant;
    uint8_t *bytes;
} Reference;

/* An argument or result of a function: a register, or local memory at the address in one. */
typedef struct {
    Register holder;
    uint32_t size_bytes; /* 0 for a register */
} Slot;

typedef LIST(Slot) Slots;

typedef struct Function {
    SimKernel kernel; /* first, so that a kernel leads back to its function */
    bool is_kernel;
    bool is_defined;
    uint32_t first_pc, end_pc;
    Register first_register, end_register;
    uint32_t max_registers, min_blocks; /* .maxnreg and .minnctapersm; 0 without */
    Register link;                      /* holds the place of the call in progress */
    uint8_t block_count;                /* in the .cta_group of its tcgen05 instructions, or 0 */
    Slots arguments, results;
    Variable *parameter_area;
    LIST(SimParameter) parameters;
    LIST(Reference) references;
} Function;

typedef struct {
    Function *callee;
    Slots arguments, results;
} Call;

struct Instruction {
    const Opcode *op;
    Register *operands;
    uint16_t start[MAX_GROUPS + 1]; /* where each comma-separated operand begins in `operands` */
    uint8_t group_count;
    bool guard_negated;
    bool touches_multiply; /* names a register that some wgmma accumulates in or multiplies */
    bool touches_loaded;   /* names a register that some tcgen05.ld writes */
    uint16_t bracketed;    /* a bit for each operand that is an address */
    uint16_t negated;      /* a bit for each operand written with `!` */
    Register guard;
    Space space;
    int64_t offsets[MAX_ADDRESS_INDEX + 1]; /* of the operands that are addresses */
    uint32_t target;
    uint32_t line;
    uint32_t source_file, source_line;
    Call *call;
    Function *function;
};

/* A run of registers declared together, such as %r<20>. */
typedef struct {
    const char *name;
    Register first;
    bool is_numbered;
} RegisterName;

typedef struct {
    uint32_t number;
    const char *path;
} SourceFile;

struct SimModule {
    SimDevice *device;
    Pool pool;
    LIST(Instruction) code;
    LIST(Lanes) constants;
    LIST(uint8_t) register_bits;
    LIST(RegisterName) register_names;
    LIST(Function *) functions;
    LIST(Variable *) globals;
    LIST(Call *) calls;
    LIST(SourceFile) files;
    bool uses_wgmma, uses_copies, uses_bulk_copies, uses_mbarriers;
    bool uses_cluster_barrier, uses_cluster_registers, uses_register_pool, uses_timers;
    bool uses_tensor_memory;
    bool is_from_kiln;
    uint64_t launch_count;
};

/* The instruction set: each table ends with an empty row. */
extern const Form INTEGER_FORMS[], BIT_FORMS[], FLOAT_FORMS[], CONVERT_FORMS[], MOVE_FORMS[],
    ACCESS_FORMS[], COPY_FORMS[], CONTROL_FORMS[], BARRIER_FORMS[], WARP_FORMS[], MATRIX_FORMS[],
    WMMA_FORMS[], WGMMA_FORMS[], MBARRIER_FORMS[], BULK_FORMS[], TENSOR_FORMS[], MAP_PROXY_FORMS[],
    CLUSTER_FORMS[], REGISTER_POOL_FORMS[], TCGEN05_FORMS[], TCGEN05_MMA_FORMS[];

static inline bool has(const Opcode *op, Modifier modifier) {
    return (op->modifiers >> modifier) & 1;
}

/* For words that few instructions have, and so are not worth a modifier. */
static inline bool mentions(const Opcode *op, const char *text) {
    return strstr(op->text, text);
}

static inline const Register *group(const Instruction *in, unsigned index) {
    return in->operands + in->start[index];
}

static inline unsigned group_size(const Instruction *in, unsigned index) {
    return in->start[index + 1] - in->start[index];
}

static inline Register operand(const Instruction *in, unsigned index) {
    return in->operands[in->start[index]];
}

/* Sets every lane of an immediate. */
static inline void set_constant(SimModule *module, Register constant, uint64_t value) {
    for (unsigned lane = 0; lane < WARP_SIZE; lane++)
        module->constants.items[~constant].lane[lane] = value;
}

#endif
