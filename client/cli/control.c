/* `kiln start` and `kiln stop`. */
#include "client/cli/cli.h"

#define STOP_WAIT_MS (120 * 1000)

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
