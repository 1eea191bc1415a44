/* Messages, JSON and quantities, safe for a terminal. */
#include "client/cli/cli.h"

#include <stdarg.h>

void *cli_require(void *memory) {
    if (memory)
        return memory;
    fputs("kiln: out of memory\n", stderr);
    exit(EXIT_OTHER);
}

static void flush_text(FILE *stream, Writer *text) {
    if (text->failed)
        cli_require(NULL);
    if (text->size)
        fwrite(text->data, 1, text->size, stream);
    writer_free(text);
}

void print_escaped(FILE *stream, Span text, EscapeMode mode) {
    Writer escaped = {0};
    text_escape(&escaped, text, mode);
    flush_text(stream, &escaped);
}

static void print_message(const char *format, va_list arguments) {
    char *message;
    if (vasprintf(&message, format, arguments) < 0)
        message = NULL;
    Writer line = {0};
    writer_printf(&line, "kiln: ");
    text_escape(&line, span_of(cli_require(message)), ESCAPE_CONTROL);
    writer_printf(&line, "\n");
    flush_text(stderr, &line);
    free(message);
}

int cli_error(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_message(format, arguments);
    va_end(arguments);
    return status;
}

int cli_usage(const Invocation *call, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_message(format, arguments);
    va_end(arguments);
    fprintf(stderr, "See `kiln %s%s--help`.\n", call->command ? call->command->name : "",
            call->command ? " " : "");
    return EXIT_USAGE;
}

static void print_json_to(FILE *stream, const msgpack_object *value) {
    Writer line = {0};
    text_json(&line, value);
    writer_append(&line, "\n", 1);
    flush_text(stream, &line);
}

void print_json(const msgpack_object *value) {
    print_json_to(stdout, value);
}

void print_packed_json(const Writer *packed) {
    print_packed_json_to(stdout, packed);
}

void print_packed_json_to(FILE *stream, const Writer *packed) {
    msgpack_zone *zone = cli_require(msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE));
    msgpack_object value;
    bool unpacked = !packed->failed && value_unpack(packed->data, packed->size, zone, &value);
    print_json_to(stream, cli_require(unpacked ? &value : NULL));
    msgpack_zone_free(zone);
}

ShortText size_text(uint64_t size_bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double size = (double)size_bytes;
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < sizeof units / sizeof *units; unit++)
        size /= 1024;
    ShortText result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit != 0, size, units[unit]);
    return result;
}

ShortText duration_text(double duration_ms) {
    static const struct {
        const char *name;
        double length_ms;
    } units[] = {{"d", 864e5}, {"h", 36e5}, {"min", 6e4}, {"s", 1e3}, {"ms", 1}};
    size_t unit = 0;
    while (unit + 1 < sizeof units / sizeof *units && duration_ms < units[unit].length_ms)
        unit++;
    ShortText result;
    snprintf(result.text, sizeof result.text, "%.1f %s", duration_ms / units[unit].length_ms,
             units[unit].name);
    return result;
}
