/* The parameters of a `compile` request that decide its result. */
#ifndef KILN_SERVER_CHOICES_H
#define KILN_SERVER_CHOICES_H

#include "compiler/compiler.h"
#include "protocol/protocol.h"

#define TARGET_BYTES 16

/* As TritonOptions, without padding. */
typedef struct {
    uint32_t warps;
    uint32_t stages;
    uint32_t most_registers;
    uint32_t cluster_blocks;
    bool no_contraction;
    bool keep_subnormals;
    bool scratch_parameters;
    bool no_rounding_flag;
    bool plain_descriptors;
} TritonChoices;

/* It has no padding, because its bytes are hashed. */
typedef struct {
    char arch[TARGET_BYTES]; /* empty when not given */
    uint32_t grid[3];
    uint32_t driver_release;
    uint32_t assembler_release; /* of whatever will assemble PTX output */
    uint32_t assembler;         /* an AssemblerKind */
    Features disabled;
    TritonChoices triton;
    uint8_t opt_level;
    bool has_grid;
    bool line_info;
    bool dynamic_shared;
    bool workspace;
    bool host_maps;
    bool precise_math;
    bool emits_cubin;
    bool assembles;
    bool remarks;
    bool dump_passes;
    uint8_t unused[1];
} Choices;

/* Returns null, or what is wrong. */
const char *choices_read(const msgpack_object *params, Choices *choices);

/* False when `arch` cannot be a target's name. The compiler or the assembler judges the rest. */
bool choices_read_target(Span arch, Choices *choices);

/* The number of the target's chip; 0 when its name is malformed. */
unsigned choices_sm(const Choices *choices);

/* Appends the key's `options`, spelled as flags of `kiln compile`, and a terminator. */
void choices_describe(const Choices *choices, Writer *text);

#endif
