/* The compiler's whole interface: bytes and options in, PTX or a diagnostic out.
 *
 *     Compilation *compilation = compilation_create(&options);
 *     if (compilation_read(compilation, "add.kir", bytes, size) && compilation_lower(compilation))
 *         use(compilation_output(compilation));
 *     else
 *         report(compilation_error(compilation));
 *     compilation_destroy(compilation);
 *
 * A compilation owns everything that it returns. It does no I/O and shares nothing with other
 * compilations, so any number may run at once, each on one thread at a time. */
#ifndef KILN_COMPILER_H
#define KILN_COMPILER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "compiler/host_map.h"
#include "compiler/target.h"
#include "compiler/workarounds.h"

/* Nesting is bounded, so a thread with this much stack can compile any input. */
#define COMPILER_STACK_BYTES (16u << 20)

/* Tile IR bytecode is read from version 13.1 to 13.TILE_BYTECODE_NEWEST_MINOR. */
#define TILE_BYTECODE_NEWEST_MINOR 5

/* What Triton keeps outside its IR. Zeros stand for Triton's defaults. Other inputs ignore it. */
typedef struct {
    uint32_t warps;          /* num_warps */
    uint32_t stages;         /* num_stages */
    uint32_t most_registers; /* maxnreg */
    uint32_t cluster_blocks; /* num_ctas */
    bool no_contraction;     /* enable_fp_fusion is off */
    bool keep_subnormals;    /* enable_reflect_ftz is off */
    bool scratch_parameters; /* kernels end in the two pointers that Triton's launcher passes */
    bool no_rounding_flag;   /* as in Triton 3.6: a host descriptor has no round_f32_to_tf32 */
    bool plain_descriptors;  /* the launcher has checked that every host descriptor is plain */
} TritonOptions;

typedef struct {
    const char *arch;           /* "sm_80", "sm_90a"; may be null when only converting */
    uint8_t opt_level;          /* 0 to 3 */
    Features disabled_features; /* techniques to do without */
    AssemblerPromise assembler; /* decides which of its faults the PTX must avoid */
    bool line_info;
    bool dynamic_shared;     /* the launcher can give dynamic shared memory */
    bool workspace;          /* the launcher can give a workspace */
    bool host_maps;          /* the launcher can give tensor maps */
    bool precise_math;       /* f32 functions are computed in f64 and rounded once */
    bool dump_passes;        /* the report shows the IR after each pass */
    bool remarks;            /* explain decisions, such as unvectorised accesses */
    bool describe_pipelines; /* with `remarks`: the output lists the pipelined loops */
    bool ignore_origins;     /* places are in the IR's own text, even where it names an origin */
    bool hides_files;        /* the output has placeholders: see compilation_hidden_files */
    bool has_fixed_grid;     /* the caller promises to launch with fixed_grid */
    uint32_t fixed_grid[3];
    TritonOptions triton;
    size_t memory_limit_bytes;    /* 0: the default */
    const atomic_bool *cancelled; /* polled while compiling; may be null */
} CompileOptions;

typedef enum {
    COMPILE_OK,
    COMPILE_INVALID_INPUT,    /* malformed or ill-typed */
    COMPILE_UNSUPPORTED,      /* valid, but not for this target or this release */
    COMPILE_LIMIT,            /* past a stated limit */
    COMPILE_OUT_OF_RESOURCES, /* the kernel needs more memory than the target has */
    COMPILE_INVALID_OPTION,   /* an unknown target, a grid of 0 */
    COMPILE_CANCELLED,
    COMPILE_OUT_OF_MEMORY,
    COMPILE_INTERNAL, /* a fault of ours */
} CompileStatus;

/* Texts may hold any bytes of the user's, so escape them before they reach a reply or terminal. */
typedef struct {
    CompileStatus status;
    const char *message; /* the cause and the fix, without the place */
    const char *file;    /* null when unknown */
    uint32_t line;       /* from 1; 0 when unknown */
    uint32_t column;
} CompileError;

typedef struct {
    const char *file; /* may be null */
    uint32_t line;    /* from 1; 0 when unknown */
    uint32_t column;
} SourcePlace;

typedef struct {
    const char *name;   /* of the kind of remark, for programs */
    const char *kernel; /* as written in the input */
    const char *message;
    SourcePlace place;
} CompileRemark;

typedef struct {
    SourcePlace place;
    uint32_t size_bytes; /* in one stage */
} PipelinedLoad;

/* A loop whose loads run ahead of it, through a ring of stages in shared memory. */
typedef struct {
    const char *kernel; /* as written in the input */
    SourcePlace place;
    uint32_t stages;
    uint32_t stage_bytes;
    uint32_t distance;           /* how many iterations ahead the loads run */
    uint32_t products_in_flight; /* as the next iteration starts */
    bool spans_outer_loop;       /* the loads run on into the next iteration of the loop around */
    bool has_producer_role;      /* warps of their own make the loads */
    PipelinedLoad *loads;
    uint32_t load_count;
} CompilePipeline;

typedef struct {
    const char *name;
    const char *type; /* as in PTX, without the dot: "u64", "f32", "b8[128]" */
    /* "scalar", "pointer", "buffer", "length" (of the buffer before), "workspace", "tensor_map" */
    const char *role;
    uint64_t workspace_bytes; /* of a workspace, which starts as zeros; otherwise 0 */
    const HostMap *host_map;  /* of a tensor map; otherwise null */
} KernelParameter;

typedef struct {
    const char *name;        /* the PTX symbol */
    const char *source_name; /* as written in the input */
    SourcePlace place;       /* known only with the option `remarks` */
    uint32_t block[3];
    uint32_t shared_bytes;         /* static and dynamic together */
    uint32_t dynamic_shared_bytes; /* the part that the launcher must ask for */
    bool cooperative;              /* needs a cooperative launch */
    /* Where the compiler chose the schedule: each grid dimension as an arithmetic expression of
     * parameter names, such as "ceil_div(n, 1024)". Null where the caller chooses the grid. */
    const char *grid[3];
    /* The blocks that must fit one multiprocessor, or 0, and where the PTX says so. */
    struct {
        uint32_t blocks;
        size_t ptx_start;
        size_t ptx_end;
    } occupancy;
    KernelParameter *parameters;
    uint32_t parameter_count;
} KernelInfo;

typedef struct {
    const char *ptx; /* terminated */
    size_t ptx_size;
    KernelInfo *kernels;
    uint32_t kernel_count;
    /* Warnings. They name kernels and never files, so they are safe to cache and to share. */
    const char *log;
    /* What dump_passes asked for. It has the caller's own names: never cache it. */
    const char *report;
    /* With the option `remarks`, which puts their files and lines in the canonical form. */
    CompileRemark *remarks;
    uint32_t remark_count;
    CompilePipeline *pipelines; /* with the option `describe_pipelines` */
    uint32_t pipeline_count;
} CompileOutput;

typedef struct {
    const void *data;
    size_t size;
} CompileBytes;

typedef enum { IR_FORM_TEXT, IR_FORM_MSGPACK } IrForm;

typedef struct Compilation Compilation;

/* Returns null only when out of memory. The options are copied, but not what they point to. */
Compilation *compilation_create(const CompileOptions *options);
void compilation_destroy(Compilation *compilation);

/* Decodes and verifies IR text, msgpack IR, Tile IR bytecode or Triton IR, told apart by content.
 * `name` is for diagnostics and may be null. The bytes must outlive the compilation. */
bool compilation_read(Compilation *compilation, const char *name, const void *bytes, size_t size);

/* After reading: bytes that are equal for inputs that must give the same output, for cache keys.
 * They cover the input alone, not the options. */
bool compilation_canonical(Compilation *compilation, CompileBytes *canonical);

/* What tells a person which input this is. Either may be null. */
typedef struct {
    const char *kernel; /* the first */
    const char *file;   /* the first that the canonical form names */
} CompileOrigin;

/* Straight after compilation_canonical, and valid until the next call. */
CompileOrigin compilation_origin(const Compilation *compilation);

typedef struct {
    const char *name;
    const char *placeholder; /* which is longer */
} HiddenFile;

typedef struct {
    HiddenFile *items;
    uint32_t count;
    uint32_t capacity;
} HiddenFiles;

/* After compilation_canonical, with the option `hides_files`: the files that line information and
 * remarks name by placeholders. Neither the canonical form nor the output has their folders. */
HiddenFiles compilation_hidden_files(const Compilation *compilation);

/* After reading: the input in another form. */
bool compilation_convert(Compilation *compilation, IrForm form, CompileBytes *converted);

/* After reading, once: optimises and emits PTX. This uses the input up. */
bool compilation_lower(Compilation *compilation);

const CompileOutput *compilation_output(const Compilation *compilation);
const CompileError *compilation_error(const Compilation *compilation);

/* Looks only at the start of the bytes. */
bool compiler_input_is_triton(const void *bytes, size_t size);

/* A hex hash of the compiler's sources, made at build time. */
const char *compiler_identity(void);

#endif
