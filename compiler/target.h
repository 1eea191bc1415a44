/* The chips that Kiln emits code for, and the techniques that each of them offers.
 *
 * A target is a chip with a promise of portability:
 *
 *     sm_100    runs on that chip and, as PTX, on every later one
 *     sm_100f   runs on the later chips of its family
 *     sm_100a   runs on that chip alone, and may use all that it has
 *
 * This header and target.c need nothing else of the compiler, so any program may link them. */
#ifndef KILN_TARGET_H
#define KILN_TARGET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What the compiler uses where the target has it, and can do without at a cost in speed:
 * enumerator, the name that users give to switch it off, and a summary. */
#define TECHNIQUES(X)                                                                   \
    X(MMA, "mma", "matrix products on tensor cores, by mma.sync")                       \
    X(FP8_MMA, "fp8-mma", "products of fp8 on tensor cores, without widening to f16")   \
    X(SCALED_MMA, "scaled-mma", "block-scaled and fp4 products, without widening")      \
    X(WGMMA, "wgmma", "Hopper's asynchronous products by groups of four warps")         \
    X(TCGEN05, "tcgen05", "Blackwell's products, with their sums in tensor memory")     \
    X(ASYNC_COPY, "async-copy", "cp.async from global to shared memory, and pipelines") \
    X(LDMATRIX, "ldmatrix", "loads of whole matrix fragments from shared memory")       \
    X(STMATRIX, "stmatrix", "stores of whole matrix fragments to shared memory")        \
    X(LARGE_SHARED, "large-shared", "more than 48 KiB of static shared memory")         \
    X(TMA, "tma", "tensor copies, started by warps that do nothing else")               \
    X(OVERLAP, "overlap", "a product that runs beside the next iteration's math")       \
    X(CLUSTERS, "clusters", "blocks that share one tile, where a hint asks for that")   \
    X(ISSUER, "issuer", "a warp that only starts tcgen05's products, a tile ahead")     \
    X(PAIRS, "pairs", "one tcgen05 product for two blocks of a cluster")                \
    X(REDUX, "redux", "integer reductions across a warp in one instruction")            \
    X(FP8_CONVERT, "fp8-convert", "conversions to and from fp8 in one instruction")     \
    X(HOST_MAPS, "host-maps", "tensor maps from a launcher that offers them")

typedef enum {
#define X(id, name, summary) TECHNIQUE_##id,
    TECHNIQUES(X)
#undef X
        TECHNIQUE_COUNT
} Technique;

/* A set of techniques, with bit `1 << technique` for each. */
typedef uint32_t Features;
enum {
#define X(id, name, summary) FEATURE_##id = 1 << TECHNIQUE_##id,
    TECHNIQUES(X)
#undef X
};

/* The static shared memory that every target allows a block. */
#define PORTABLE_SHARED_BYTES (48u << 10)

typedef struct {
    const char *name;    /* "sm_90a" */
    uint16_t sm;         /* 90 */
    char suffix;         /* 'a', 'f' or 0 */
    uint8_t ptx_version; /* the lowest that knows the target, times ten: 80 is PTX 8.0 */
    Features features;
    uint32_t total_shared_bytes; /* for one block, dynamic included */
    uint16_t threads_per_multiprocessor;
    uint16_t blocks_per_multiprocessor;
} Target;

/* The parts of any well-formed name, even that of a chip which only an assembler knows. */
typedef struct {
    unsigned sm;
    char suffix;
} TargetName;

bool target_parse(const char *name, TargetName *parts);

/* Null for an unknown name. */
const Target *target_find(const char *name);
/* Every target in order, and then null. */
const Target *target_at(unsigned index);

/* The target that gets the most from a chip: sm_90a for 90, sm_80 for 80. Null if unknown. */
const Target *target_of_chip(unsigned sm);

/* The name of the target to build a cubin for. A plain cubin also runs on the later chips of its
 * major version. Where there are none, it loses nothing by being `a`: sm_90 gives sm_90a. */
const char *target_for_cubin(const char *name);

/* What is left to the target once `disabled` is off, and with it whatever builds on that. */
Features target_features(const Target *target, Features disabled);

/* The static shared memory that a block may declare with these features. */
uint32_t target_static_shared_bytes(const Target *target, Features features);

const char *technique_name(Technique technique);
const char *technique_summary(Technique technique);
/* The bit of the technique with this name, which needs no terminator. 0 for an unknown name. */
Features feature_named(const char *name, size_t size);

/* Adds the techniques in a list such as "mma,wgmma". Returns null, or where an unknown name starts.
 */
const char *features_parse(const char *list, Features *features);

/* Such a list, for passing straight to printf: features_text(features).text. */
#define TECHNIQUE_IN_LIST(id, name, summary) name ","
typedef struct {
    char text[sizeof(TECHNIQUES(TECHNIQUE_IN_LIST))];
} FeaturesText;
FeaturesText features_text(Features features);

#endif
