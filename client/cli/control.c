/* `kiln stats`, `kiln start` and `kiln stop`. */
#include "client/cli/cli.h"

#include <inttypes.h>

#define STOP_WAIT_MS (120 * 1000)

static int run_stats(Invocation *call) {
    static const char *const counters[] = {"hits",     "joined", "misses",
                                           "compiles", "errors", "entries"};
    msgpack_object stats;
    cli_begin(call, "stats");
    int status = cli_call(call, &stats);
    if (status)
        return status;
    if (cli_option(call, "json")) {
        print_json(&stats);
        return EXIT_DONE;
    }
    printf("%-11s ", "server");
    print_escaped(stdout, span_of(session_route(call->session)->label), ESCAPE_LINE);
    putchar('\n');
    for (size_t i = 0; i < sizeof counters / sizeof *counters; i++)
        printf("%-11s %" PRIu64 "\n", counters[i], field_uint(&stats, counters[i], 0));
    printf("%-11s %s\n", "size", size_text(field_uint(&stats, "bytes", 0)).text);
    double spared = (double)(field_uint(&stats, "hits", 0) + field_uint(&stats, "joined", 0));
    double requests = spared + (double)field_uint(&stats, "misses", 0);
    if (requests > 0)
        printf("%-11s %.1f%%\n", "hit rate", 100 * spared / requests);
    printf("%-11s %s\n", "time saved",
           duration_text(field_double(&stats, "saved_us", 0) / 1000).text);
    return EXIT_DONE;
}

static int run_start(Invocation *call) {
    msgpack_object hello;
    cli_begin(call, "hello");
    int status = cli_call(call, &hello);
    if (!status)
        puts(session_route(call->session)->label);
    return status;
}

static int run_stop(Invocation *call) {
    Session *session = cli_session(call, 0);
    /* Failing over would stop a server that the user did not mean. */
    if (session_settings(session)->route_count > 2)
        return cli_usage(call, "several servers are set: name the one to stop with --server");
    session_begin(session, "stop");
    Answer answer = session_call(session);
    bool is_shared = session_route(session)->kind == ROUTE_SHARED;
    if (answer.unavailable && is_shared && session_problem(session) == PROBLEM_ABSENT)
        return cli_error(EXIT_DONE, "no server is running");
    if (answer.reply.failed)
        return cli_error(EXIT_OTHER, "%.*s", (int)answer.reply.message.size,
                         answer.reply.message.data);
    Problem farewell;
    if (!session_await_close(session, clock_ms() + STOP_WAIT_MS, &farewell))
        return cli_error(EXIT_OTHER, "the server has stopped listening, but is still at work");
    return *farewell.text ? cli_error(EXIT_OTHER, "%s", farewell.text) : EXIT_DONE;
}

const Command command_stats = {
    .name = "stats",
    .summary = "Show the server's hits, misses and cache size",
    .examples = "kiln stats\nkiln stats --json --server tls:farm.example.com:7450",
    .options = {json_options},
    .run = run_stats,
};

const Command command_start = {
    .name = "start",
    .summary = "Start the per-user server if need be, and print its address",
    .details = "Every command that needs the server does this by itself.",
    .examples = "export KILN_SERVER=$(kiln start)",
    .run = run_start,
};

const Command command_stop = {
    .name = "stop",
    .summary = "Stop the server, once it has finished its work and saved its cache",
    .details = "Exits with 3 if some entries could not be saved.",
    .examples = "kiln stop",
    .run = run_stop,
};
