/* Packs a compile request. */
#include "client/lib/request.h"

static void put_if_given(Writer *params, const char *key, const char *text) {
    if (text)
        put_text(params, key, text);
}

static void put_if_set(Writer *params, const char *key, bool flag) {
    if (flag)
        put_bool(params, key, true);
}

/* Names joined by commas become an array. */
static void put_list(Writer *params, const char *key, const char *list) {
    if (!list || !*list)
        return;
    put_array(params, key);
    do {
        size_t length = strcspn(list, ",");
        if (length)
            put_span(params, NULL, (Span){list, length});
        list += length;
    } while (*list++);
    put_end(params);
}

static void put_if_positive(Writer *params, const char *key, uint64_t number) {
    if (number)
        put_uint(params, key, number);
}

static void put_triton(Writer *params, const KilnTriton *triton) {
    put_map(params, "triton");
    put_if_positive(params, "num_warps", triton->num_warps);
    put_if_positive(params, "num_stages", triton->num_stages);
    put_if_positive(params, "maxnreg", triton->maxnreg);
    put_if_positive(params, "num_ctas", triton->num_ctas);
    put_bool(params, "enable_fp_fusion", !triton->no_fp_fusion);
    put_bool(params, "enable_reflect_ftz", !triton->no_reflect_ftz);
    put_bool(params, "rounding_flag", !triton->no_rounding_flag);
    put_if_set(params, "scratch_parameters", triton->scratch_parameters);
    put_if_set(params, "plain_descriptors", triton->plain_descriptors);
    put_end(params);
}

void request_put(Writer *params, const KilnRequest *request) {
    put_bytes(params, "source", request->source ? request->source : "", request->source_size);
    put_if_given(params, "name", request->name);
    put_if_given(params, "arch", request->arch);
    put_if_given(params, "assembler", request->assembler);
    put_text(params, "emit", request->emit == KILN_EMIT_CUBIN ? "cubin" : "ptx");
    if (request->opt_level != KILN_O_DEFAULT)
        put_int(params, "opt_level", (int)request->opt_level - KILN_O0);
    if (request->no_cache)
        put_bool(params, "cache", false);
    put_if_set(params, "validate", request->validate);
    put_if_set(params, "line_info", request->line_info);
    put_if_set(params, "dynamic_shared", request->dynamic_shared);
    put_if_set(params, "workspace", request->workspace);
    put_if_set(params, "host_maps", request->host_maps);
    put_if_set(params, "precise_math", request->precise_math);
    put_if_set(params, "remarks", request->remarks);
    put_if_set(params, "dump_passes", request->dump_passes);
    put_list(params, "disable", request->disable);
    if (request->grid[0]) {
        put_array(params, "grid");
        for (int axis = 0; axis < 3; axis++)
            put_uint(params, NULL, request->grid[axis] ? request->grid[axis] : 1);
        put_end(params);
    }
    if (request->triton)
        put_triton(params, request->triton);
    put_if_positive(params, "driver_version", request->driver_version);
    put_if_positive(params, "assembler_version", request->assembler_version);
    put_if_positive(params, "deadline_ms", request->deadline_ms);
}
