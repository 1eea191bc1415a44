/* `kiln export` and `kiln import`. The server makes and checks the parts of a bundle; the client
 * only moves them between it and a file. */
#include "client/lib/output.h"
#include "client/query/filter.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

typedef struct {
    uint64_t entries;
    uint64_t bytes;
} Totals;

static void print_totals(const Invocation *call, FILE *stream, const char *verb, Totals totals) {
    if (cli_option(call, "json"))
        fprintf(stream, "{\"entries\":%" PRIu64 ",\"bytes\":%" PRIu64 "}\n", totals.entries,
                totals.bytes);
    else
        fprintf(stream, "%s %s (%s)\n", verb, entries_text(totals.entries).text,
                size_text(totals.bytes).text);
}

static int cannot_write(const char *path) {
    return cli_error(EXIT_OTHER, "cannot write %s: %s", path, strerror(errno));
}

static int write_parts(Invocation *call, int file, const char *path, Totals *totals) {
    uint64_t cursor = 0;
    bool last = false;
    for (uint64_t part = 0; !last; part++) {
        msgpack_object result;
        Writer *params = cli_begin(call, "export");
        filter_put(call, params);
        put_uint(params, "part", part);
        put_uint(params, "cursor", cursor);
        int status = cli_call(call, &result);
        if (status)
            return status;
        if (!descriptor_write(file, field_bytes(&result, "data")))
            return cannot_write(path);
        totals->entries += field_uint(&result, "entries", 0);
        totals->bytes += field_bytes(&result, "data").size;
        cursor = field_uint(&result, "cursor", 0);
        last = field_bool(&result, "last", true);
    }
    return EXIT_DONE;
}

static int write_bundle(Invocation *call, const char *path, Totals *totals) {
    Output output;
    if (!output_open(&output, path))
        return cannot_write(path);
    int status = write_parts(call, output.descriptor, path, totals);
    return output_close(&output, !status) || status ? status : cannot_write(path);
}

static int run_export(Invocation *call) {
    if (call->operand_count != 1)
        return cli_usage(call, "export takes the file to write, or - for stdout");
    const char *path = call->operands[0];
    bool to_stdout = strcmp(path, "-") == 0;
    if (to_stdout && isatty(STDOUT_FILENO))
        return cli_usage(call, "a bundle is binary: name a file, or redirect the output");
    /* A wrong option ends the program, so that must happen before there is a file to remove. */
    Writer trial = {0};
    filter_put(call, &trial);
    writer_free(&trial);
    Totals totals = {0};
    int status = to_stdout ? write_parts(call, STDOUT_FILENO, "stdout", &totals)
                           : write_bundle(call, path, &totals);
    if (!status)
        print_totals(call, to_stdout ? stderr : stdout, "exported", totals);
    return status;
}

static int read_up_to(FILE *file, const char *path, uint64_t size, Writer *part) {
    if (size > PROTOCOL_MAX_REQUEST_BYTES)
        return cli_error(EXIT_INPUT, "%s is damaged, or holds an entry of over %s", path,
                         size_text(PROTOCOL_MAX_REQUEST_BYTES).text);
    size_t missing = size - part->size;
    part->size += fread(cli_require(writer_reserve(part, missing)), 1, missing, file);
    if (ferror(file))
        return cli_error(EXIT_INPUT, "cannot read %s: %s", path, strerror(errno));
    return EXIT_DONE;
}

/* Offers what has been read, and reads as much more as the server says that the part has. */
static int send_part(Invocation *call, FILE *file, const char *path, uint64_t index, Totals *totals,
                     bool *last) {
    Writer part = {0};
    int status = EXIT_DONE;
    while (!status) {
        msgpack_object result;
        Writer *params = cli_begin(call, "import");
        put_uint(params, "part", index);
        put_bytes(params, "data", part.data, part.size);
        status = cli_call(call, &result);
        uint64_t size = status ? 0 : field_uint(&result, "part_bytes", 0);
        if (!status && size <= part.size) {
            totals->entries += field_uint(&result, "entries", 0);
            totals->bytes += size;
            *last = field_bool(&result, "last", true);
            break;
        }
        if (!status && feof(file))
            status = cli_error(EXIT_INPUT, "%s is cut short; copy or export it again", path);
        if (!status)
            status = read_up_to(file, path, size, &part);
    }
    writer_free(&part);
    return status;
}

static int import_file(Invocation *call, const char *path, Totals *totals) {
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    if (!file)
        return cli_error(EXIT_INPUT, "cannot read %s: %s", path, strerror(errno));
    int status = EXIT_DONE;
    /* Bundles joined end to end are read one after another. */
    do {
        bool last = false;
        for (uint64_t index = 0; !status && !last; index++)
            status = send_part(call, file, path, index, totals, &last);
    } while (!status && ungetc(getc(file), file) != EOF);
    if (file != stdin)
        fclose(file);
    return status;
}

static int run_import(Invocation *call) {
    if (call->operand_count == 0)
        return cli_usage(call, "import takes the bundles to read, or - for stdin");
    Totals totals = {0};
    int status = EXIT_DONE;
    for (int i = 0; !status && i < call->operand_count; i++)
        status = import_file(call, call->operands[i], &totals);
    if (!status || totals.entries > 0)
        print_totals(call, stdout, "imported", totals);
    return status;
}

const Command command_export = {
    .name = "export",
    .operands = "FILE",
    .summary = "Write entries to a bundle, to warm another cache",
    .examples = "kiln export warm.kiln\nkiln export - --target sm_90 | ssh node kiln import -",
    .options = {filter_options, json_options},
    .run = run_export,
};

const Command command_import = {
    .name = "import",
    .operands = "FILE...",
    .summary = "Add the entries of bundles to the cache",
    .details = "A bundle holds code that will be served as this server's own. Import only those "
               "that you would trust to run.",
    .examples = "kiln import warm.kiln",
    .options = {json_options},
    .run = run_import,
};
