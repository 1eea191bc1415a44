/* Reads a `compile` request's choices, and spells them out for its key. */
#include "server/jobs/choices.h"

#include "server/assembler/assembler.h"
#include "server/assembler/targets.h"

enum { OLDEST_TARGET = 50, MAX_OPT_LEVEL = 3 };
enum { MAX_WARPS = 32, MAX_CLUSTER_BLOCKS = 16, MAX_STAGES = 255, MAX_REGISTERS = 256 };

static const char *read_grid(const msgpack_object *grid, Choices *choices) {
    static const char wrong[] = "`grid` must be 1 to 3 integers below 2^32, such as [128, 4]";
    if (grid->via.array.size < 1 || grid->via.array.size > 3)
        return wrong;
    choices->has_grid = true;
    for (uint32_t axis = 0; axis < 3; axis++) {
        const msgpack_object *extent =
            axis < grid->via.array.size ? &grid->via.array.ptr[axis] : NULL;
        if (extent &&
            (extent->type != MSGPACK_OBJECT_POSITIVE_INTEGER || extent->via.u64 > UINT32_MAX))
            return wrong;
        choices->grid[axis] = extent ? (uint32_t)extent->via.u64 : 1;
    }
    return NULL;
}

unsigned choices_sm(const Choices *choices) {
    TargetName name;
    return target_parse(choices->arch, &name) ? name.sm : 0;
}

bool choices_read_target(Span arch, Choices *choices) {
    if (!arch.data || arch.size >= sizeof choices->arch)
        return false;
    memcpy(choices->arch, arch.data, arch.size);
    return choices_sm(choices) >= OLDEST_TARGET;
}

static const char *read_disabled(const msgpack_object *names, Features *disabled) {
#define X(id, name, summary) " " name
    static const char wrong[] = "`disable` must list techniques from these:" TECHNIQUES(X);
#undef X
    for (uint32_t i = 0; names && i < names->via.array.size; i++) {
        Span name = value_bytes(&names->via.array.ptr[i]);
        Features feature = feature_named(name.data, name.size);
        if (!feature)
            return wrong;
        *disabled |= feature;
    }
    return NULL;
}

static bool read_count(const msgpack_object *value, uint32_t most, uint32_t *count) {
    bool is_valid = value->type == MSGPACK_OBJECT_POSITIVE_INTEGER && value->via.u64 >= 1 &&
                    value->via.u64 <= most;
    *count = is_valid ? (uint32_t)value->via.u64 : 0;
    return is_valid;
}

/* `differs` says whether the value is not the usual one. */
static bool read_switch(const msgpack_object *value, bool usual, bool *differs) {
    *differs = value->type == MSGPACK_OBJECT_BOOLEAN && value->via.boolean != usual;
    return value->type == MSGPACK_OBJECT_BOOLEAN;
}

static bool read_triton_member(Span name, const msgpack_object *value, TritonChoices *triton) {
    if (span_is(name, "num_warps"))
        return read_count(value, MAX_WARPS, &triton->warps) &&
               (triton->warps & (triton->warps - 1)) == 0;
    if (span_is(name, "num_stages"))
        return read_count(value, MAX_STAGES, &triton->stages);
    if (span_is(name, "maxnreg"))
        return read_count(value, MAX_REGISTERS, &triton->most_registers);
    if (span_is(name, "num_ctas"))
        return read_count(value, MAX_CLUSTER_BLOCKS, &triton->cluster_blocks);
    if (span_is(name, "enable_fp_fusion"))
        return read_switch(value, true, &triton->no_contraction);
    if (span_is(name, "enable_reflect_ftz"))
        return read_switch(value, true, &triton->keep_subnormals);
    if (span_is(name, "rounding_flag"))
        return read_switch(value, true, &triton->no_rounding_flag);
    if (span_is(name, "plain_descriptors"))
        return read_switch(value, false, &triton->plain_descriptors);
    return span_is(name, "scratch_parameters") &&
           read_switch(value, false, &triton->scratch_parameters);
}

static const char *read_triton(const msgpack_object *given, TritonChoices *triton) {
    for (uint32_t i = 0; given && i < given->via.map.size; i++) {
        const msgpack_object_kv *member = &given->via.map.ptr[i];
        if (member->val.type != MSGPACK_OBJECT_NIL &&
            !read_triton_member(value_bytes(&member->key), &member->val, triton))
            return "`triton` takes num_warps (a power of two up to 32), num_stages (1 to 255), "
                   "maxnreg (1 to 256), num_ctas (1 to 16), and true or false for "
                   "enable_fp_fusion, "
                   "enable_reflect_ftz, rounding_flag, plain_descriptors and scratch_parameters";
    }
    return NULL;
}

const char *choices_read(const msgpack_object *params, Choices *choices) {
    Span arch = field_bytes(params, "arch");
    Span emit = field_bytes(params, "emit");
    Span assembler = field_bytes(params, "assembler");
    const msgpack_object *grid = field(params, "grid");
    uint64_t opt_level = field_uint(params, "opt_level", MAX_OPT_LEVEL);
    uint64_t driver_release = field_uint(params, "driver_version", 0);
    uint64_t assembler_release = field_uint(params, "assembler_version", 0);
    AssemblerKind kind = ASSEMBLER_AUTO;
    *choices = (Choices){
        .opt_level = (uint8_t)opt_level,
        .driver_release = (uint32_t)driver_release,
        .assembler_release = (uint32_t)assembler_release,
        .line_info = field_bool(params, "line_info", false),
        .dynamic_shared = field_bool(params, "dynamic_shared", false),
        .workspace = field_bool(params, "workspace", false),
        .host_maps = field_bool(params, "host_maps", false),
        .precise_math = field_bool(params, "precise_math", false),
        .emits_cubin = span_is(emit, "cubin"),
        .remarks = field_bool(params, "remarks", false),
        .dump_passes = field_bool(params, "dump_passes", false),
    };
    choices->assembles = choices->emits_cubin || field_bool(params, "validate", false);
    if (arch.data && !choices_read_target(arch, choices))
        return "`arch` must name a target, such as sm_80 or sm_90a";
    if (emit.data && !choices->emits_cubin && !span_is(emit, "ptx"))
        return "`emit` must be ptx or cubin";
    if (assembler.data && !assembler_kind_parse(assembler.data, assembler.size, &kind))
        return "`assembler` must be auto, driver, library or ptxas";
    if (opt_level > MAX_OPT_LEVEL)
        return "`opt_level` must be 0 to 3";
    if (driver_release > UINT32_MAX)
        return "`driver_version` must be a CUDA version, such as 12080 for 12.8";
    if (assembler_release > UINT32_MAX)
        return "`assembler_version` must be a CUDA version, such as 13040 for 13.4";
    choices->assembler = kind;
    const char *wrong = grid ? read_grid(grid, choices) : NULL;
    if (!wrong)
        wrong = read_triton(field(params, "triton"), &choices->triton);
    return wrong ? wrong : read_disabled(field(params, "disable"), &choices->disabled);
}

static void add_flag(Writer *text, bool is_set, const char *flag) {
    if (is_set)
        writer_printf(text, " %s", flag);
}

static void add_count(Writer *text, uint32_t count, const char *flag) {
    if (count)
        writer_printf(text, " %s %u", flag, count);
}

static void describe_triton(const TritonChoices *triton, Writer *text) {
    add_count(text, triton->warps, "--num-warps");
    add_count(text, triton->stages, "--num-stages");
    add_count(text, triton->most_registers, "--maxnreg");
    add_count(text, triton->cluster_blocks, "--num-ctas");
    add_flag(text, triton->no_contraction, "--no-fp-fusion");
    add_flag(text, triton->keep_subnormals, "--no-reflect-ftz");
    add_flag(text, triton->scratch_parameters, "--scratch-parameters");
    add_flag(text, triton->no_rounding_flag, "--no-rounding-flag");
    add_flag(text, triton->plain_descriptors, "--plain-descriptors");
}

void choices_describe(const Choices *choices, Writer *text) {
    writer_printf(text, "-O%u", choices->opt_level);
    add_flag(text, choices->line_info, "--lineinfo");
    add_flag(text, choices->dynamic_shared, "--dynamic-shared");
    add_flag(text, choices->workspace, "--workspace");
    add_flag(text, choices->host_maps, "--host-maps");
    add_flag(text, choices->precise_math, "--precise-math");
    add_flag(text, choices->assembles && !choices->emits_cubin, "--validate");
    add_flag(text, choices->remarks, "--remarks");
    describe_triton(&choices->triton, text);
    if (choices->has_grid)
        writer_printf(text, " --grid %u,%u,%u", choices->grid[0], choices->grid[1],
                      choices->grid[2]);
    if (choices->assembler_release)
        writer_printf(text, " --assembler-version %u.%u", RELEASE_MAJOR(choices->assembler_release),
                      RELEASE_MINOR(choices->assembler_release));
    const char *separator = " --disable ";
    for (Technique technique = 0; technique < TECHNIQUE_COUNT; technique++) {
        if (!(choices->disabled & 1u << technique))
            continue;
        writer_printf(text, "%s%s", separator, technique_name(technique));
        separator = ",";
    }
    writer_append(text, "", 1);
}
