/* Prints the text form. */
#include <inttypes.h>

#include "compiler/formats/formats.h"
#include "compiler/formats/lexer.h"
#include "compiler/formats/writer.h"

static void put(const Writer *writer, const char *text) {
    text_add(writer->job, writer->out, text);
}

static void put_span(const Writer *writer, Span text) {
    text_append(writer->job, writer->out, text.data, text.size);
}

/* Control characters of either range are escaped, so that the text is safe on a terminal. */
static void put_string(const Writer *writer, Span text) {
    put(writer, "\"");
    while (text.size) {
        unsigned char byte = (unsigned char)text.data[0];
        unsigned size = utf8_character_size(text);
        if (size == 2 && byte == 0xC2 && (unsigned char)text.data[1] < 0xA0)
            size = 0;
        if (byte == '\n')
            put(writer, "\\n");
        else if (byte == '"' || byte == '\\')
            text_format(writer->job, writer->out, "\\%c", byte);
        else if (!size || byte < ' ' || byte == 0x7F)
            text_format(writer->job, writer->out, "\\x%02x", byte);
        else
            put_span(writer, (Span){text.data, size});
        size += !size;
        text = (Span){text.data + size, text.size - size};
    }
    put(writer, "\"");
}

static void put_name(const Writer *writer, const char *sigil, Span name) {
    bool is_plain = name.size > 0;
    for (uint32_t i = 0; i < name.size; i++)
        is_plain = is_plain && is_name_character(name.data[i]) && !(name.data[i] & 0x80);
    put(writer, sigil);
    if (is_plain)
        put_span(writer, name);
    else
        put_string(writer, name);
}

static void put_datum(const Writer *writer, Datum datum);

static void put_items(const Writer *writer, const Datum *items, size_t count, bool is_map) {
    for (size_t i = 0; i < count; i++) {
        if (i)
            put(writer, is_map && i % 2 ? "=" : ", ");
        put_datum(writer, items[i]);
    }
}

static void put_datum(const Writer *writer, Datum datum) {
    bool is_map = datum.kind == DATUM_MAP;
    switch (datum.kind) {
    case DATUM_BOOL:
        put(writer, datum.integer ? "true" : "false");
        break;
    case DATUM_INTEGER:
        text_format(writer->job, writer->out, "%s%" PRIu64, datum.is_negative ? "-" : "",
                    datum.integer);
        break;
    case DATUM_BITS:
        text_format(writer->job, writer->out, "0x%" PRIX64, datum.integer);
        break;
    case DATUM_STRING:
        put_string(writer, datum_span(datum));
        break;
    case DATUM_SYMBOL:
    case DATUM_VALUE:
        put_name(writer, datum.kind == DATUM_VALUE ? "%" : "@", datum_span(datum));
        break;
    case DATUM_TYPE:
        put(writer, type_name(writer->job, datum.type));
        break;
    case DATUM_LIST:
    case DATUM_MAP:
        put(writer, is_map ? "{" : "[");
        put_items(writer, datum.items, (size_t)datum.size << is_map, is_map);
        put(writer, is_map ? "}" : "]");
        break;
    default:
        put_span(writer, datum_span(datum));
    }
}

static void put_fields(const Writer *writer) {
    for (uint32_t i = 0; i < writer->draft.fields.count; i++) {
        Field field = writer->draft.fields.items[i];
        put(writer, " ");
        put_span(writer, field.name);
        if (field.value.kind != DATUM_BOOL) {
            put(writer, "=");
            put_datum(writer, field.value);
        }
    }
}

static void put_list(const Writer *writer, const char *before, const DatumList *list,
                     const char *after) {
    if (!list->count)
        return;
    put(writer, before);
    put_items(writer, list->items, list->count, false);
    put(writer, after);
}

static void put_origin(const Writer *writer, Location location) {
    Place place = job_place(writer->job, location);
    if (!place.is_origin || !place.file)
        return;
    put(writer, " at ");
    put_string(writer, span_of(place.file));
    text_format(writer->job, writer->out, ":%u:%u", place.line, place.column);
}

static void put_indent(const Writer *writer, unsigned depth) {
    for (unsigned i = 0; i < depth; i++)
        put(writer, "    ");
}

static void put_annotation(const Writer *writer, const Op *op) {
    Text comment = {0};
    if (writer->annotator && op)
        writer->annotator->describe(writer->annotator->state, op, &comment);
    if (comment.size)
        text_format(writer->job, writer->out, " // %s", comment.data);
    put(writer, "\n");
}

static void put_region(Writer *writer, const Region *region, unsigned depth);

static void put_op(Writer *writer, const Op *op, unsigned depth) {
    Draft *draft = &writer->draft;
    writer_describe_op(writer, op);
    if (op->code == OP_CONSTANT)
        LIST_PUSH(writer->job, draft->operands, draft->fields.items[--draft->fields.count].value);
    put_indent(writer, depth);
    put_list(writer, "", &draft->results, " = ");
    put(writer, op_name(op));
    put_list(writer, " ", &draft->operands, "");
    put_fields(writer);
    draft->operands.count = 0;
    for (uint32_t i = 0; op_region_count(op) && i < op->regions->argument_count; i++)
        LIST_PUSH(writer->job, draft->operands, writer_name(writer, op->regions->arguments[i]));
    put_list(writer, " (", &draft->operands, ")");
    put_list(writer, " : ", &draft->types, "");
    put_origin(writer, op->location);
    if (op_region_count(op))
        put_region(writer, &op->regions[0], depth);
    for (unsigned index = 1; index < op_region_count(op); index++) {
        if (!op->regions[index].first || writer_omits(op->regions[index].first))
            continue;
        put(writer, op->code == OP_IF ? " else" : " beside");
        put_region(writer, &op->regions[index], depth);
    }
    put_annotation(writer, op_region_count(op) ? NULL : op);
}

static void put_region(Writer *writer, const Region *region, unsigned depth) {
    put(writer, " {");
    put_annotation(writer, region->owner);
    FOR_EACH_OP(op, region) {
        if (!writer_omits(op))
            put_op(writer, op, depth + 1);
    }
    put_indent(writer, depth);
    put(writer, "}");
}

static void put_function(Writer *writer, const Function *function) {
    const Signature *signature = &function->signature;
    writer_begin_function(writer, function);
    put(writer, level_name(signature->level));
    put_name(writer, signature->is_kernel ? " kernel @" : " function @", span_of(signature->name));
    put(writer, "(");
    for (uint32_t i = 0; i < function->body.argument_count; i++) {
        const Parameter *parameter = &signature->parameters[i];
        put_name(writer, i ? ", %" : "%", span_of(parameter->name));
        put(writer, ": ");
        put(writer, type_name(writer->job, parameter->type));
        writer_describe_parameter(writer, parameter);
        put_fields(writer);
    }
    put(writer, ")");
    for (uint32_t i = 0; i < signature->result_count; i++) {
        put(writer, i ? ", " : " -> ");
        put(writer, type_name(writer->job, signature->result_types[i]));
    }
    writer_describe_signature(writer, signature);
    put_fields(writer);
    put_origin(writer, signature->location);
    put_region(writer, &function->body, 0);
    put(writer, "\n");
}

void format_dump_pass(Job *job, const Function *kernel, const char *pass,
                      const Annotator *annotator) {
    if (!job->options.dump_passes)
        return;
    text_format(job, &job->report, "// after %s\n", pass);
    put_function(&(Writer){job, &job->report, .annotator = annotator}, kernel);
}

void format_write_text(Job *job, const Module *module, Text *out) {
    Writer writer = {job, out};
    text_format(job, out, "kiln %d\n", NATIVE_FORMAT_VERSION);
    for (const Global *global = module->globals; global; global = global->next) {
        put_name(&writer, "\nglobal @", span_of(global->name));
        text_format(job, out, ": %s", type_name(job, global->element));
        writer_describe_global(&writer, global);
        put_fields(&writer);
        put_origin(&writer, global->location);
        put(&writer, "\n");
    }
    for (const Function *function = module->functions; function; function = function->next) {
        put(&writer, "\n");
        put_function(&writer, function);
    }
}
