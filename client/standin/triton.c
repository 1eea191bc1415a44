/* `kiln` under the name kiln-triton: the child process through which Triton's plug-in
 * (client/python/kiln_triton) uses a server. The plug-in then needs no Python package.
 *
 * A request is a line, whose first word is the size of the bytes that follow it:
 *
 *     0 identify
 *     SIZE compile SM WARPS STAGES MAXNREG FP_FUSION REFLECT_FTZ ROUNDING_FLAG PLAIN LINE_INFO
 *         and Triton IR
 *     SIZE count REASON COUNT
 *         and a kernel's name, a zero byte and a cause
 *
 * A reply is a line of JSON, and then the bytes whose names and sizes are in its `parts`. If it has
 * a `reason` and a `message`, Triton must compile the kernel. A `warning` is for the user. */
#include "client/standin/standin.h"

#include "client/cli/cli.h"
#include "client/guard/disable.h"
#include "client/guard/guard.h"
#include "client/lib/request.h"
#include "client/query/filter.h"
#include "protocol/cuda_driver.h"

#include <inttypes.h>
#include <unistd.h>

/* Shims outlive an upgrade of Kiln, so the plug-in says which revision of the above it speaks. */
#define REVISION "1"
#define WARP_THREADS 32

typedef struct {
    Session *session;
    uint32_t driver_version;
    /* What decides the code. `compiler` is empty until the server has said. */
    char compiler[128];
    char toolchain[SHA256_HEX_BYTES];
    Features disabled;
    bool precise_math;
    Guard guard;
    /* The reply that is being made. Its parts point into the session's last answer. */
    Writer reply;
    Span parts[2];
} Helper;

static bool fall_back(Helper *helper, const char *reason, Span message) {
    put_text(&helper->reply, "reason", reason);
    put_span(&helper->reply, "message", message);
    return false;
}

/* Whatever is no fault of the kernel's may pass, and counts as the server being unavailable. */
static const char *reason_of(const Answer *answer) {
    switch (answer->unavailable ? ERROR_NONE : answer->reply.code) {
    case ERROR_INVALID_INPUT:
    case ERROR_UNSUPPORTED:
    case ERROR_BAD_REQUEST:
        return "unsupported";
    case ERROR_LIMIT:
    case ERROR_OUT_OF_RESOURCES:
        return "resources";
    case ERROR_INTERNAL:
    case ERROR_ASSEMBLY_FAILED:
    case ERROR_ASSEMBLER_CRASHED:
    case ERROR_ASSEMBLER_MEMORY:
    case ERROR_ASSEMBLER_TIMEOUT:
    case ERROR_DEADLINE:
        return "failed";
    default:
        return "unavailable";
    }
}

/* ---- Which build of Kiln this is. ---- */

static void keep_member(char *text, size_t size, const msgpack_object *result, const char *name) {
    Span value = field_bytes(result, name);
    snprintf(text, size, "%.*s", (int)value.size, value.data ? value.data : "");
}

/* Every assembler knows the oldest chip, so this finds the newest one that suits the driver. */
static Reply ask_about_empty_kernel(Helper *helper, const char *method) {
    static const char empty[] = "module { tt.func public @empty() { tt.return } }";
    KilnRequest request = {.source = empty,
                           .source_size = strlen(empty),
                           .arch = target_at(0)->name,
                           .emit = KILN_EMIT_CUBIN,
                           .driver_version = helper->driver_version};
    request_put(session_begin(helper->session, method), &request);
    return session_call(helper->session).reply;
}

static bool learn_build(Helper *helper) {
    const char *wrong = disable_from_environment(&helper->disabled);
    if (wrong)
        return fall_back(helper, "unavailable", span_of(wrong));
    Reply reply = ask_about_empty_kernel(helper, "key");
    /* A server without an assembler passes a compile on to its fleet, but not a question. */
    if (reply.failed && reply.code == ERROR_NO_ASSEMBLER)
        reply = ask_about_empty_kernel(helper, "compile");
    if (reply.failed && (reply.code == ERROR_INVALID_INPUT || reply.code == ERROR_UNKNOWN_METHOD))
        return fall_back(helper, "unavailable",
                         span_of("the server is too old to read Triton IR: upgrade it"));
    if (reply.failed)
        return fall_back(helper, "unavailable", reply.message);
    keep_member(helper->compiler, sizeof helper->compiler, &reply.result, "compiler");
    keep_member(helper->toolchain, sizeof helper->toolchain, &reply.result, "toolchain");
    guard_consult(&helper->guard, helper->session, GUARD_ENSURE);
    return true;
}

static bool know_build(Helper *helper) {
    return *helper->compiler || learn_build(helper);
}

static void put_build(Helper *helper) {
    Writer text = {0};
    writer_printf(&text, "%s %s %d %s", helper->compiler, helper->toolchain, helper->precise_math,
                  features_text(helper->disabled).text);
    for (size_t index = 0; index < helper->guard.gpus.chip_count; index++) {
        const Verdict *verdict = &helper->guard.verdicts[index];
        bool is_rejected = verdict->status == VERDICT_REJECTED;
        if (is_rejected || verdict->disabled)
            writer_printf(&text, " sm_%u:%s", helper->guard.gpus.chips[index],
                          is_rejected ? "rejected" : features_text(verdict->disabled).text);
    }
    Span whole = {cli_require(text.failed ? NULL : text.data), text.size};
    char build[24];
    snprintf(build, sizeof build, "%016" PRIx64, text_hash(whole));
    put_text(&helper->reply, "build", build);
    writer_free(&text);
}

/* The server was replaced, or another one has taken over. */
static bool shows_another_build(const Helper *helper, const Answer *answer) {
    const Reply *reply = &answer->reply;
    if (reply->failed)
        return !answer->unavailable && reply->code == ERROR_UNKNOWN_TOOLCHAIN;
    return !span_is(field_bytes(&reply->result, "compiler"), helper->compiler);
}

/* ---- Compiling. ---- */

/* Triton's launchers give a row of whole warps and dynamic shared memory, and nothing else. */
static bool suits_launchers(const msgpack_object *kernel) {
    msgpack_object_array block = field_array(kernel, "block");
    return block.size == 3 && block.ptr[0].via.u64 % WARP_THREADS == 0 &&
           block.ptr[1].via.u64 == 1 && block.ptr[2].via.u64 == 1 &&
           !field_bool(kernel, "cooperative", false);
}

static void put_maps(Writer *reply, const msgpack_object *kernel) {
    msgpack_object_array parameters = field_array(kernel, "params");
    put_array(reply, "maps");
    for (uint32_t index = 0; index < parameters.size; index++) {
        const msgpack_object *map = field(&parameters.ptr[index], "map");
        if (map)
            put_object(reply, NULL, map);
    }
    put_end(reply);
}

static bool deliver(Helper *helper, const msgpack_object *result) {
    msgpack_object_array kernels = field_array(result, "kernels");
    if (kernels.size != 1 || !suits_launchers(kernels.ptr))
        return fall_back(helper, "unsupported", span_of("Triton's launcher cannot launch it"));
    const msgpack_object *kernel = kernels.ptr;
    Writer *reply = &helper->reply;
    put_build(helper);
    put_span(reply, "key", field_bytes(result, "key"));
    put_span(reply, "name", field_bytes(kernel, "name"));
    put_uint(reply, "warps", field_array(kernel, "block").ptr[0].via.u64 / WARP_THREADS);
    put_uint(reply, "shared", field_uint(kernel, "dynamic_shared_bytes", 0));
    put_uint(reply, "registers", field_uint(kernel, "registers", 0));
    put_maps(reply, kernel);
    helper->parts[0] = field_bytes(result, "ptx");
    helper->parts[1] = field_bytes(result, "output");
    put_map(reply, "parts");
    put_uint(reply, "ptx", helper->parts[0].size);
    put_uint(reply, "cubin", helper->parts[1].size);
    put_end(reply);
    return true;
}

static Answer ask(Helper *helper, KilnRequest request, const Verdict *verdict) {
    Features disabled = helper->disabled | (verdict ? verdict->disabled : 0);
    FeaturesText names = features_text(disabled);
    request.disable = names.text;
    Writer *params = session_begin(helper->session, "compile");
    request_put(params, &request);
    put_text(params, "toolchain", helper->toolchain);
    return session_call(helper->session);
}

static bool compile_guarded(Helper *helper, const KilnRequest *request) {
    for (int attempt = 0; attempt < 2; attempt++) {
        if (!know_build(helper))
            return false;
        const Verdict *verdict = guard_verdict(&helper->guard, request->arch);
        if (verdict && verdict->status == VERDICT_REJECTED)
            return fall_back(helper, "self_test",
                             span_of(guard_describe(&helper->guard, verdict).text));
        Answer answer = ask(helper, *request, verdict);
        if (shows_another_build(helper, &answer)) {
            helper->compiler[0] = '\0';
            continue;
        }
        if (verdict && verdict->status != VERDICT_PASSED)
            put_text(&helper->reply, "warning", guard_describe(&helper->guard, verdict).text);
        if (answer.reply.failed)
            return fall_back(helper, reason_of(&answer), answer.reply.message);
        return deliver(helper, &answer.reply.result);
    }
    return fall_back(helper, "unavailable", span_of("the server's compiler keeps changing"));
}

/* Takes the next of the words, each of which follows a space. */
static uint32_t take_number(char **words) {
    unsigned long number = strtoul(*words, words, 10);
    return number < UINT32_MAX ? (uint32_t)number : UINT32_MAX;
}

static bool compile(Helper *helper, char *words, Span source) {
    const Target *target = target_of_chip(take_number(&words));
    if (!target)
        return fall_back(helper, "unsupported", span_of("Kiln does not compile for this chip"));
    KilnTriton triton = {.scratch_parameters = true};
    triton.num_warps = take_number(&words);
    triton.num_stages = take_number(&words);
    triton.maxnreg = take_number(&words);
    triton.num_ctas = take_number(&words);
    triton.no_fp_fusion = !take_number(&words);
    triton.no_reflect_ftz = !take_number(&words);
    triton.no_rounding_flag = !take_number(&words);
    triton.plain_descriptors = take_number(&words);
    KilnRequest request = {
        .source = source.data,
        .source_size = source.size,
        .arch = target->name,
        .emit = KILN_EMIT_CUBIN,
        .line_info = take_number(&words),
        .dynamic_shared = true,
        .host_maps = triton.plain_descriptors,
        .precise_math = helper->precise_math,
        .driver_version = helper->driver_version,
        .triton = &triton,
    };
    return compile_guarded(helper, &request);
}

/* ---- Serving. ---- */

static void count_fallbacks(Helper *helper, char *words, Span body) {
    size_t name_size = strnlen(body.data, body.size);
    Writer *params = session_begin(helper->session, "triton_fallback");
    put_text(params, "reason", strsep(&words, " "));
    put_uint(params, "count", words ? take_number(&words) : 1);
    put_span(params, "kernel", (Span){body.data, name_size});
    if (name_size < body.size)
        put_span(params, "cause", (Span){body.data + name_size + 1, body.size - name_size - 1});
    Answer answer = session_call(helper->session);
    if (answer.unavailable)
        fall_back(helper, "unavailable", answer.reply.message);
}

static void answer_request(Helper *helper, char *words, Span body) {
    Span verb = span_of(strsep(&words, " \n"));
    helper->reply.size = 0;
    helper->parts[0] = helper->parts[1] = span_of("");
    put_map(&helper->reply, NULL);
    if (words && span_is(verb, "compile"))
        compile(helper, words, body);
    else if (words && span_is(verb, "count"))
        count_fallbacks(helper, words, body);
    else if (know_build(helper))
        put_build(helper);
    put_end(&helper->reply);
    print_packed_json(&helper->reply);
    for (size_t i = 0; i < 2; i++)
        fwrite(helper->parts[i].data, 1, helper->parts[i].size, stdout);
}

/* False once the plug-in has gone. */
static bool serve_one(Helper *helper) {
    char line[256];
    if (!fgets(line, sizeof line, stdin))
        return false;
    char *words = line;
    size_t size = take_number(&words);
    char *body = cli_require(malloc(size + 1));
    bool is_whole = *words == ' ' && fread(body, 1, size, stdin) == size;
    if (is_whole)
        answer_request(helper, words + 1, (Span){body, size});
    free(body);
    return is_whole && fflush(stdout) == 0;
}

int triton_main(int argc, char **argv) {
    if (argc != 2 || strcmp(argv[1], REVISION) != 0)
        return cli_error(EXIT_USAGE, "only the Triton plug-in of this release runs " TRITON_HELPER);
    Helper helper = {
        .session = cli_require(session_open(NULL, SESSION_START)),
        /* Triton's own ptxas would have suited the driver, so the server's must. */
        .driver_version = driver_version(),
        .precise_math = environment_flag("KILN_PRECISE_MATH"),
    };
    while (serve_one(&helper))
        continue;
    writer_free(&helper.reply);
    session_close(helper.session);
    return EXIT_DONE;
}
