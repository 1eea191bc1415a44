/* Writes remarks in LLVM's YAML form, as NVIDIA's tileiras does. */
#include "client/standin/remarks.h"

#include <inttypes.h>

static msgpack_object_array list_in(const msgpack_object *result, const char *key) {
    const msgpack_object *list = field(result, key);
    return list && list->type == MSGPACK_OBJECT_ARRAY ? list->via.array : (msgpack_object_array){0};
}

/* A JSON string is a YAML one too. */
static void add_quoted(Writer *text, const char *before, Span value, const char *after) {
    writer_printf(text, "%s\"", before);
    text_escape(text, value, ESCAPE_JSON);
    writer_printf(text, "\"%s", after);
}

static void add_resources(Writer *text, const msgpack_object *kernel) {
    static const char *const figures[] = {"registers", "spill_store_bytes", "spill_load_bytes",
                                          "shared_bytes", "stack_bytes"};
    writer_printf(text, "--- !Analysis\nPass: Kiln\nName: Resources\n");
    add_quoted(text, "Function: ", field_bytes(kernel, "name"), "\nArgs:\n");
    for (size_t figure = 0; figure < sizeof figures / sizeof *figures; figure++)
        writer_printf(text, "  - %s: %" PRIu64 "\n", figures[figure],
                      field_uint(kernel, figures[figure], 0));
    writer_printf(text, "...\n");
}

static void add_remark(Writer *text, const msgpack_object *remark) {
    add_quoted(text, "--- !Failure\nPass: Kiln\nName: ", field_bytes(remark, "name"), "\n");
    if (field(remark, "file")) {
        add_quoted(text, "DebugLoc: { File: ", field_bytes(remark, "file"), "");
        writer_printf(text, ", Line: %" PRIu64 ", Column: %" PRIu64 " }\n",
                      field_uint(remark, "line", 0), field_uint(remark, "column", 0));
    }
    add_quoted(text, "Function: ", field_bytes(remark, "kernel"), "\nArgs:\n");
    add_quoted(text, "  - Remark: ", field_bytes(remark, "message"), "\n...\n");
}

void remarks_as_yaml(Writer *text, const msgpack_object *result) {
    msgpack_object_array kernels = list_in(result, "kernels");
    for (uint32_t i = 0; i < kernels.size; i++)
        add_resources(text, &kernels.ptr[i]);
    msgpack_object_array remarks = list_in(result, "remarks");
    for (uint32_t i = 0; i < remarks.size; i++)
        add_remark(text, &remarks.ptr[i]);
}
