/* libkiln: compiles GPU kernels from memory through a Kiln server.
 *
 *     KilnClient *client = kiln_open(NULL);
 *     KilnRequest request = {.source = bytes, .source_size = size, .arch = "sm_90"};
 *     KilnResult *result = kiln_compile(client, &request);
 *     if (result->error_code)
 *         fprintf(stderr, "%s\n", result->error_message);
 *     else
 *         fwrite(result->output, 1, result->output_size, stdout);
 *     kiln_result_free(result);
 *     kiln_close(client);
 *
 * Zero is the default of every field that you fill in, `reserved` included. One thread at a time
 * may use a client; separate clients share nothing. A client does not survive fork. */
#ifndef KILN_H
#define KILN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A field left zero takes its value from the environment variable named beside it. */
typedef struct {
    /* KILN_SERVER: unix:PATH, tcp:HOST:PORT or tls:HOST:PORT, or several joined by commas and
     * tried in order. With none, the per-user server is used, and started if need be. */
    const char *servers;
    const char *token;       /* KILN_TOKEN */
    const char *token_file;  /* KILN_TOKEN_FILE */
    const char *ca_file;     /* KILN_CA_FILE: trusted instead of the system's authorities */
    const char *client_cert; /* KILN_CLIENT_CERT: a PEM file */
    const char *client_key;  /* KILN_CLIENT_KEY: a PEM file; by default client_cert */
    uint32_t timeout_ms;     /* KILN_TIMEOUT: how long a server may show no sign of life */
    bool strict;             /* KILN_STRICT: fail where no server answers, not compile locally */
    /* Told of each failover and local compile. By default a line goes to stderr. */
    void (*notice)(void *context, const char *message);
    void *notice_context;
    uint64_t reserved[8];
} KilnConfig;

typedef enum { KILN_EMIT_PTX, KILN_EMIT_CUBIN } KilnEmit;
typedef enum { KILN_O_DEFAULT, KILN_O0, KILN_O1, KILN_O2, KILN_O3 } KilnOptLevel;

/* What Triton keeps outside its IR. Zeros give the defaults. Other inputs ignore it. */
typedef struct {
    uint32_t num_warps;      /* a hint */
    uint32_t num_stages;     /* a hint */
    uint32_t maxnreg;        /* the most registers that a thread may use */
    bool no_fp_fusion;       /* never fuse a multiply with an add */
    bool no_reflect_ftz;     /* libdevice's functions keep subnormals */
    bool scratch_parameters; /* add the two pointers that Triton's launcher passes last */
    bool no_rounding_flag;   /* as in Triton 3.6, a host descriptor has no round_f32_to_tf32 */
    bool plain_descriptors;  /* promises that every host descriptor is plain */
    uint64_t num_ctas;       /* a hint: the blocks of a cluster */
    uint64_t reserved[3];
} KilnTriton;

/* The parameters of the protocol's `compile` method. Nothing here need outlive the call. */
typedef struct {
    const void *source; /* IR text, msgpack IR, Tile IR bytecode, Triton IR or PTX */
    size_t source_size;
    const char *name;      /* for diagnostics and line information */
    const char *arch;      /* sm_80 by default; for PTX, its .target */
    const char *assembler; /* "auto", "driver", "library" or "ptxas" */
    KilnEmit emit;
    KilnOptLevel opt_level;
    bool no_cache;
    bool validate;           /* assemble PTX output too, as a check */
    bool line_info;          /* record source lines */
    bool dynamic_shared;     /* the launcher can give dynamic shared memory */
    bool precise_math;       /* round f32 math functions correctly, by way of f64; slower */
    bool remarks;            /* explain the compiler's decisions in the report */
    bool dump_passes;        /* show the IR after each pass in the report */
    uint32_t grid[3];        /* a promise to launch with exactly this grid; trailing zeros mean 1 */
    uint32_t driver_version; /* of the driver that will load the cubin, such as 12080 */
    uint32_t deadline_ms;
    void *context;              /* comes back in the result */
    const char *disable;        /* techniques to do without, such as "wgmma,stmatrix" */
    bool workspace;             /* the launcher can give a workspace */
    uint32_t assembler_version; /* of what will assemble PTX output, such as 13040; 0: any */
    bool host_maps;             /* the launcher can give tensor maps: see kiln_tensor_maps */
    const KilnTriton *triton;   /* may be null */
    uint64_t reserved[4];
} KilnRequest;

typedef struct {
    const char *name;
    const char *type; /* as in PTX, without the dot: "u64", "f32" */
    /* "scalar", "pointer", "buffer", "length" of the buffer before it, "workspace", "tensor_map" */
    const char *role;
} KilnParameter;

typedef struct {
    const char *name;        /* the symbol to look up in the module */
    const char *source_name; /* as written in the input, and equal to `name` */
    uint32_t block[3];
    uint32_t shared_bytes;
    uint32_t dynamic_shared_bytes; /* the part of shared_bytes that the launch must ask for */
    uint32_t registers;            /* 0 unless an assembler ran */
    uint32_t spill_store_bytes;
    uint32_t spill_load_bytes;
    uint32_t stack_bytes;
    bool cooperative;
    const char *grid[3]; /* where Kiln chose the schedule: "ceil_div(n, 1024)"; else null */
    const KilnParameter *parameters;
    size_t parameter_count;
    /* The size of the parameter whose role is "workspace", written like `grid`; else null.
     * Zero that memory before its first launch, and lend it to one launch at a time. */
    const char *workspace_bytes;
    const struct KilnTensorMap *tensor_maps; /* for kiln_tensor_maps; null if it takes none */
    uint64_t reserved[2];
} KilnKernel;

/* Owns everything that it points to, and may outlive its client. */
typedef struct {
    void *context;

    /* Null after a success. Else one of the protocol's codes, such as "invalid_input", or
     * "unavailable" when no server could be used. */
    const char *error_code;
    const char *error_message;
    const char *error_file; /* null when unknown */
    uint32_t error_line;    /* from 1; 0 when unknown */
    uint32_t error_column;

    const void *output; /* followed by a zero byte, so PTX is a C string */
    size_t output_size;
    const char *key;
    const char *cached;    /* "miss", "hit" or "joined" */
    const char *validated; /* "verified", "assembled", "loaded", or "none" for PTX passed on */
    const char *log;
    const char *report; /* null unless asked for */
    const KilnKernel *kernels;
    size_t kernel_count;
} KilnResult;

typedef struct KilnClient KilnClient;

/* The library's release, such as "1.1.0". */
const char *kiln_version(void);

/* Copies the configuration, which may be null. It connects on first use, and a bad setting shows
 * as that request's error, so it returns null only when out of memory. */
KilnClient *kiln_open(const KilnConfig *config);

/* Cancels whatever is unfinished. */
void kiln_close(KilnClient *client);

/* Blocks until this request is done. Never returns null: running out of memory is an error. */
KilnResult *kiln_compile(KilnClient *client, const KilnRequest *request);

/* Starts a request without waiting for its result. False only when out of memory. */
bool kiln_submit(KilnClient *client, const KilnRequest *request);

/* Blocks until any submitted request is done. Null when none is left. */
KilnResult *kiln_next(KilnClient *client);

/* Gives up every submitted request whose result has not been taken. */
void kiln_cancel(KilnClient *client);

void kiln_result_free(KilnResult *result);

/* Works out the grid of a kernel whose schedule Kiln chose. `parameters` is what cuLaunchKernel
 * takes: the address of each parameter's value. False, leaving `grid` as it was, for a kernel
 * whose grid is the caller's to choose. */
bool kiln_grid(const KilnKernel *kernel, void *const *parameters, uint32_t grid[3]);

#define KILN_TENSOR_MAP_BYTES 128

/* Fills in each parameter whose role is "tensor_map", from the values of the others. `parameters`
 * is what cuLaunchKernel takes, and a map's entry must point to KILN_TENSOR_MAP_BYTES of room. Call
 * it with a current context, and again whenever an argument changes. Returns a CUresult. */
int kiln_tensor_maps(const KilnKernel *kernel, void *const *parameters);

#ifdef __cplusplus
}
#endif

#endif
