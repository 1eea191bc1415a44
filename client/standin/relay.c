/* Has a server run a real program, and replays the result as if it had run here. */
#include "client/standin/standin.h"

#include "client/cli/cli.h"
#include "protocol/cubin.h"

#include <errno.h>
#include <unistd.h>

#define OUTPUT_ALIAS "/kiln/output.cubin"

/* How a shell or the dynamic loader ends when it lacks a variable, a library or a permission. */
enum { STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127 };

void relay_name_tool(Writer *params, const Session *session, const Tool *tool) {
    char identity[SHA256_HEX_BYTES];
    /* Only a per-user server takes a path, and it does its own hashing. */
    if (session_settings(session)->config.servers && tool_identity(tool, identity))
        put_text(params, "toolchain", identity);
    put_text(params, "toolchain_path", tool->path);
}

static void put_request(Session *session, const Relay *relay) {
    Writer *params = session_begin(session, relay->method);
    relay_name_tool(params, session, relay->tool);
    put_array(params, "args");
    for (size_t i = 0; i < relay->flag_count; i++)
        put_text(params, NULL, relay->flags[i]);
    put_end(params);
    put_bytes(params, "source", relay->source.data, relay->source.size);
    const char *base = environment_text("KILN_BASE_DIR");
    if (base && strcmp(relay->method, "ptxas") == 0)
        put_text(params, "base_dir", base);
}

static bool starts_with(Span text, const char *prefix) {
    return text.size >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

static void replay(int descriptor, Span text, const Relay *relay) {
    Writer renamed = {0};
    while (text.size) {
        const char *slash = memchr(text.data + 1, '/', text.size - 1);
        size_t used = slash ? (size_t)(slash - text.data) : text.size;
        Span piece = {text.data, used};
        if (starts_with(text, relay->input_alias)) {
            used = strlen(relay->input_alias);
            piece = span_of(relay->input);
        } else if (starts_with(text, OUTPUT_ALIAS)) {
            used = strlen(OUTPUT_ALIAS);
            piece = span_of(relay->output);
        }
        writer_append(&renamed, piece.data, piece.size);
        text = (Span){text.data + used, text.size - used};
    }
    descriptor_write(descriptor, (Span){renamed.data, renamed.size});
    writer_free(&renamed);
}

static int give_up(const Relay *relay, Span reason, bool strict) {
    if (strict)
        return cli_error(EXIT_OTHER, "%.*s; KILN_STRICT forbids running %s locally",
                         (int)reason.size, reason.data, relay->method);
    return cli_error(RELAY_LOCALLY, "%.*s; running %s locally, without the cache", (int)reason.size,
                     reason.data, relay->method);
}

static bool is_wrong_path(int error) {
    return error == ENOENT || error == ENOTDIR || error == EISDIR || error == EACCES ||
           error == EROFS;
}

static int deliver(const Relay *relay, const Answer *answer, bool strict) {
    /* No server would take these flags, so the user has nothing to mend and is not told. */
    if (answer->reply.failed && span_is(answer_code(answer), "unsupported_flag"))
        return RELAY_LOCALLY;
    if (answer->reply.failed)
        return give_up(relay, answer->reply.message, strict);

    const msgpack_object *result = &answer->reply.result;
    Span output = field_bytes(result, "output");
    uint64_t status = field_uint(result, "status", UINT64_MAX);
    if (status == STATUS_CANNOT_RUN || status == STATUS_NOT_FOUND)
        return give_up(
            relay, span_of("the program does not start in the server's clean environment"), strict);
    if (status > UINT8_MAX || (status == 0 && !cubin_is_whole(output)))
        return give_up(relay, span_of("the server's cubin is not whole"), strict);
    /* The real program has its own words for a wrong path, but none for a full disk. */
    if (output.size && !file_write(relay->output, output))
        return is_wrong_path(errno)
                   ? RELAY_LOCALLY
                   : cli_error(EXIT_OTHER, "cannot write %s: %s", relay->output, strerror(errno));
    replay(STDOUT_FILENO, field_bytes(result, "stdout"), relay);
    replay(STDERR_FILENO, field_bytes(result, "stderr"), relay);
    return (int)status;
}

static int ask_server(Session *session, const Relay *relay) {
    bool strict = session_settings(session)->config.strict;
    if (tool_is_opaque(relay->tool))
        return give_up(relay, span_of("a script hides which program runs (see `kiln doctor`)"),
                       strict);
    put_request(session, relay);
    Answer answer = session_call(session);
    return deliver(relay, &answer, strict);
}

int relay_run(const Relay *relay) {
    Session *session = session_open(NULL, SESSION_START);
    if (!session)
        return RELAY_LOCALLY;
    int status = ask_server(session, relay);
    session_close(session);
    return status;
}
