/* PTX to cubins, in supervised child processes, so that a crash or a hang costs one request.
 *
 *     Assembly assembly = {0};
 *     Toolchain toolchain;
 *     if (assemblers_choose(assemblers, &wanted, &toolchain, &assembly) &&
 *         assemblers_run(assemblers, &toolchain, &job, &assembly))
 *         use(assembly.cubin, assembly.cubin_size);
 *     else
 *         report(assembly.status, assembly.message);
 *     assembly_free(&assembly);
 *
 * Any thread may call anything. Calls block, so keep them off the loop unless they say otherwise.
 */
#ifndef KILN_SERVER_ASSEMBLER_H
#define KILN_SERVER_ASSEMBLER_H

#include "cache/cache.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    ASSEMBLER_AUTO,
    ASSEMBLER_LIBRARY,
    ASSEMBLER_PTXAS,
    ASSEMBLER_DRIVER,
    ASSEMBLER_TILEIRAS, /* only for its stand-in: it takes bytecode */
} AssemblerKind;

bool assembler_kind_parse(const char *name, size_t size, AssemblerKind *kind);
const char *assembler_kind_name(AssemblerKind kind);

typedef struct {
    /* The programs that the operator registered: ptxas binaries, and NVIDIA's tileiras. With no
     * ptxas among them, one is sought on PATH, under CUDA_HOME and in /usr/local/cuda. */
    const char *const *toolchains;
    size_t toolchain_count;
    const char *state_directory; /* for remembered hashes and crash bundles; may be null */
    uint32_t process_limit;      /* how many assemblers may run at once */
    uint32_t time_limit_ms;      /* 0: five minutes */
    uint64_t memory_limit_bytes; /* 0: 8 GiB */
    void (*warn)(void *context, const char *message); /* from any thread; may be null */
    void *warn_context;
} AssemblerConfig;

typedef struct Assemblers Assemblers;

/* Starts no process and hashes nothing: that waits for the first use. Copies the configuration.
 * Null only when out of memory. */
Assemblers *assemblers_open(const AssemblerConfig *config);

/* No call may be in progress. */
void assemblers_close(Assemblers *assemblers);

/* Call it now and then, to have idle processes give back the GPU. Safe on the loop. */
void assemblers_tick(Assemblers *assemblers);

/* For aliases of requests that need an assembler: changes whenever assemblers_choose might choose
 * differently. Safe on the loop: it looks at each registered ptxas, but reads only short scripts.
 */
CacheKey assemblers_stamp(Assemblers *assemblers, AssemblerKind kind);

typedef struct {
    AssemblerKind kind;                 /* never ASSEMBLER_AUTO */
    char identity[CACHE_KEY_HEX_BYTES]; /* as protocol/program.h says: CacheFacts.toolchain */
    uint32_t release;                   /* as CUDA counts: 13020 for 13.2 */
    char path[PATH_MAX];                /* of a program; else empty */
    CacheKey stamp;                     /* of its files when they were hashed */
    bool is_opaque; /* a script hides what runs, so nothing that it makes may be cached */
} Toolchain;

/* Such as "ptxas 13.0". */
typedef struct {
    char text[32];
} ToolchainTitle;
ToolchainTitle toolchain_title(const Toolchain *toolchain);

typedef struct {
    AssemblerKind kind;
    const char *arch;
    const char *identity;    /* null, or a prefix of the identity that it must have */
    uint32_t driver_release; /* of the driver that will load the cubin; 0 when unknown */
    const char *ptx;         /* null, or foreign PTX, whose .version it must be able to read */
    size_t ptx_size;
    bool must_be_cacheable;
} ToolchainWanted;

typedef struct {
    const char *ptx;
    size_t ptx_size;
    const char *arch;  /* sm_90 is built as sm_90a */
    uint8_t opt_level; /* 0 to 3 */
    bool line_info;
    const atomic_bool *cancelled; /* polled; may be null */
} AssemblyJob;

/* X(NAME, "error code") */
#define ASSEMBLY_STATUSES(X)                                                          \
    X(OK, "ok")                                                                       \
    X(REJECTED, "assembly_failed") /* the PTX is at fault; the message has the log */ \
    X(OUT_OF_RESOURCES, "out_of_resources")                                           \
    X(UNAVAILABLE, "no_assembler")  /* the message says what to install */            \
    X(UNKNOWN, "unknown_toolchain") /* none has the identity that was wanted */       \
    X(TIMED_OUT, "assembler_timeout")                                                 \
    X(OUT_OF_MEMORY, "assembler_memory")                                              \
    X(CRASHED, "assembler_crashed") /* twice; the message names the crash bundle */   \
    X(CANCELLED, "cancelled")                                                         \
    X(FAILED, "internal") /* no memory, processes or descriptors here */

typedef enum {
#define X(name, code) ASSEMBLY_##name,
    ASSEMBLY_STATUSES(X)
#undef X
} AssemblyStatus;

/* One kernel, as the PTX declares it and as the assembler built it. */
typedef struct {
    char *name;
    uint32_t registers;
    uint32_t spill_store_bytes;
    uint32_t spill_load_bytes;
    uint32_t stack_bytes;
    uint32_t shared_bytes;  /* static */
    char *serialised_wgmma; /* null, or why the assembler made each wait for the last */
} KernelResources;

/* Texts may hold any bytes of the user's. */
typedef struct {
    AssemblyStatus status;
    char *message; /* after a failure: the cause and the fix */
    uint8_t *cubin;
    size_t cubin_size;
    char *log;   /* after a success; holds no times or paths, so it can be cached */
    bool loaded; /* the driver loaded it on a device of the target */
    KernelResources *kernels;
    uint32_t kernel_count;
} Assembly;

/* Takes the newest that suits, and an opaque one only as a last resort. Quick after the first call.
 * On failure sets the status and message of `failure`. */
bool assemblers_choose(Assemblers *assemblers, const ToolchainWanted *wanted, Toolchain *chosen,
                       Assembly *failure);

/* Waits for a free process, assembles, and has the driver load the cubin where it can. */
bool assemblers_run(Assemblers *assemblers, const Toolchain *toolchain, const AssemblyJob *job,
                    Assembly *assembly);

/* Null for an unknown name, and for a null assembly. */
KernelResources *assembly_find_kernel(const Assembly *assembly, const char *name);

void assembly_free(Assembly *assembly);

/* Every toolchain that works here. Returns how many were written. */
size_t assemblers_list(Assemblers *assemblers, Toolchain *toolchains, size_t capacity);

#endif
