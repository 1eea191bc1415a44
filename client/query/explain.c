/* `kiln explain`. */
#include "client/lib/request.h"
#include "client/query/filter.h"

#include <unistd.h>

static void print_explanation(const msgpack_object *result, bool is_stored) {
    print_cell(short_hash(field_bytes(result, "key")), 0);
    if (field_bool(result, "hit", false)) {
        puts(" is in the cache: this request is a hit");
        return;
    }
    printf(is_stored ? " was a miss. " : " is a miss. ");
    if (!field(result, "nearest")) {
        puts("Its input is new: no other entry has the same one.");
        return;
    }
    printf("The nearest entry, ");
    print_cell(short_hash(field_bytes(result, "nearest")), 0);
    puts(", differs in:");
    msgpack_object_array differences = field_array(result, "differences");
    for (uint32_t i = 0; i < differences.size; i++) {
        Span text = field_bytes(&differences.ptr[i], "text");
        printf("  ");
        print_cell(field_bytes(&differences.ptr[i], "field"), 11);
        print_cell(text.data ? text : field_bytes(&differences.ptr[i], "wanted"), 0);
        putchar('\n');
    }
}

static void report(const Invocation *call, const msgpack_object *result, bool is_stored) {
    if (cli_option(call, "json"))
        print_json(result);
    else
        print_explanation(result, is_stored);
}

static int explain_entry(Invocation *call, const char *key) {
    msgpack_object result;
    put_text(cli_begin(call, "explain_entry"), "key", key);
    int status = cli_call(call, &result);
    if (!status)
        report(call, &result, true);
    return status;
}

static int explain_request(Invocation *call, const KilnRequest *request) {
    request_put(cli_begin(call, "explain"), request);
    Reply reply = session_call(call->session).reply;
    if (reply.failed)
        return print_diagnostic(&reply, request->name,
                                (Span){request->source, request->source_size}, request->arch);
    report(call, &reply.result, false);
    return EXIT_DONE;
}

static int explain_file(Invocation *call, const char *path) {
    KilnRequest request;
    Writer source = {0};
    int status = cli_request(call, &request);
    if (!status)
        status = cli_read_source(path, &source);
    request.name = strcmp(path, "-") == 0 ? "stdin" : path;
    request.source = source.data;
    request.source_size = source.size;
    for (int i = 0; !status && (i == 0 || cli_option_at(call, "arch", i)); i++) {
        request.arch = cli_option_at(call, "arch", i);
        status = explain_request(call, &request);
    }
    writer_free(&source);
    return status;
}

static int run_explain(Invocation *call) {
    if (call->operand_count > 1)
        return cli_usage(call, "explain takes one file or key");
    const char *operand = call->operand_count ? call->operands[0] : NULL;
    bool is_key = operand && !operand[strspn(operand, "0123456789abcdefABCDEF")] &&
                  access(operand, F_OK) != 0;
    return !operand || is_key ? explain_entry(call, operand) : explain_file(call, operand);
}

const Command command_explain = {
    .name = "explain",
    .operands = "[FILE|KEY]",
    .summary = "Say which part of the key makes a compile miss the cache",
    .details =
        "With a file and the options of `kiln compile`, it looks at that request and compiles "
        "nothing. With a key, it says why that entry had to be made. With neither, it does "
        "so for the newest entry, which serves for a stand-in's last miss.",
    .examples = "kiln explain add.kir --arch sm_90 --emit cubin\nkiln explain 3fa9c2\nkiln explain",
    .options = {request_options, json_options},
    .run = run_explain,
};
