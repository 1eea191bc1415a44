/* Keeps requests until they are answered, watches the server for signs of life, and fails over. */
#include "client/lib/session.h"

#include <poll.h>
#include <unistd.h>

/* Id 0 is the server's, for an error about no request in particular. */
enum { HELLO_ID = 1, FIRST_REQUEST_ID = 2 };

/* A per-user server that is stopping has a successor moments later. */
#define SHARED_ATTEMPTS 4
/* How long a session stays on a later route before it gives the first another chance. */
#define RETURN_AFTER_MS 30000
/* In timeouts: how long a silent server may take once it has stopped listening. */
#define DRAIN_PATIENCE 4
/* No server's own limit on a job is longer. */
#define MAX_SILENCE_MS (15 * 60 * 1000)

typedef struct {
    Writer frame; /* empty once answered */
    void *context;
} Pending;

struct Session {
    Settings settings;
    int flags;

    /* Request `first_id + i` is pending[i]. */
    Pending *pending;
    size_t count;
    size_t capacity;
    size_t oldest; /* everything before it is answered */
    uint64_t first_id;
    Writer draft;
    Binding binding; /* of the latest request */

    Connection connection;
    size_t route;
    uint32_t attempts; /* on this route since it last answered a request */
    bool has_answered; /* on this connection */
    bool was_refused;
    bool is_exhausted; /* no route is left, so every pending request fails */
    uint64_t failed_over_ms;
    Problem problem;
    Writer failure; /* what went wrong on each route */

    /* What is still to write: `hello` from hello_sent, then pending[next_out] from out_sent. */
    Writer hello;
    size_t hello_sent;
    size_t next_out;
    size_t out_sent;
    bool output_broke;

    uint64_t heard_ms; /* when a byte last moved */
    bool has_pinged;
};

Session *session_open(const KilnConfig *config, int flags) {
    Session *session = calloc(1, sizeof *session);
    if (!session)
        return NULL;
    session->flags = flags;
    session->first_id = FIRST_REQUEST_ID;
    if (settings_load(&session->settings, config))
        return session;
    session_close(session);
    return NULL;
}

void session_cancel(Session *session, void (*release)(void *context)) {
    connection_close(&session->connection);
    for (size_t i = session->oldest; i < session->count; i++) {
        if (release && session->pending[i].frame.size)
            release(session->pending[i].context);
        writer_free(&session->pending[i].frame);
    }
    session->attempts = 0;
    session->oldest = session->count;
}

void session_close(Session *session) {
    if (!session)
        return;
    session_cancel(session, NULL);
    settings_free(&session->settings);
    writer_free(&session->draft);
    writer_free(&session->hello);
    writer_free(&session->failure);
    free(session->pending);
    free(session);
}

const Settings *session_settings(const Session *session) {
    return &session->settings;
}

const Route *session_route(const Session *session) {
    return &session->settings.routes[session->route];
}

ProblemKind session_problem(const Session *session) {
    return session->problem.kind;
}

Span answer_code(const Answer *answer) {
    Span code = field_bytes(&answer->reply.error, "code");
    if (answer->unavailable)
        return span_of("unavailable");
    return code.data ? code : span_of(error_name(answer->reply.code));
}

/* ---- Choosing a route. ---- */

static bool has_next_route(const Session *session) {
    const Settings *settings = &session->settings;
    if (session->binding != BINDING_NONE)
        return false;
    bool may_fall_back = (session->flags & SESSION_FALL_BACK) && !settings->config.strict &&
                         (!session->was_refused || (session->flags & SESSION_INSIST));
    return session->route + 1 < settings->route_count - !may_fall_back;
}

static void announce(const Session *session, const char *message) {
    const KilnConfig *config = &session->settings.config;
    Writer line = {0};
    writer_printf(&line, "%s", config->notice ? "" : "kiln: ");
    text_escape(&line, span_of(session_route(session)->label), ESCAPE_LINE);
    writer_printf(&line, ": ");
    text_escape(&line, span_of(message), ESCAPE_LINE);
    writer_append(&line, config->notice ? "" : "\n", 1);
    if (!line.failed && config->notice)
        config->notice(config->notice_context, line.data);
    else if (!line.failed)
        fwrite(line.data, 1, line.size, stderr);
    writer_free(&line);
}

static void announce_failover(const Session *session, const Route *next) {
    char message[sizeof session->problem.text + sizeof next->label + 64];
    if (next->kind == ROUTE_PRIVATE)
        snprintf(message, sizeof message, "%s; compiling locally, without the cache",
                 session->problem.text);
    else
        snprintf(message, sizeof message, "%s; trying %s", session->problem.text, next->label);
    announce(session, message);
}

/* Nobody reads a per-user server's log, so the client that starts it gives its one warning. */
static void warn_of_unusable_cache(Session *session) {
    uint64_t deadline_ms = clock_ms() + session->settings.config.timeout_ms;
    Reply stats;
    if (!connection_ask(&session->connection, "stats", deadline_ms, &stats, &(Problem){0}))
        return;
    Span state = field_bytes(&stats.result, "cache_state");
    /* A predecessor that is still draining holds the lock for a moment. */
    if (!state.data || span_is(state, "ok") || span_is(state, "locked"))
        return;
    const char *wanted = span_is(state, "untrusted") ? "a folder that no other user owns or can "
                                                       "write to"
                                                     : "a writable folder with free space";
    char message[256];
    snprintf(message, sizeof message,
             "warning: the cache is %.*s, so new results last only until the server exits; "
             "point XDG_CACHE_HOME at %s",
             (int)state.size, state.data, wanted);
    announce(session, message);
}

/* A connection that was doing its job may only have been closed as idle, or by a restart. */
static bool deserves_another_try(const Session *session, bool was_connected) {
    if (!was_connected || session->problem.kind != PROBLEM_LOST)
        return false;
    if (session->binding == BINDING_CONNECTION && session->has_answered)
        return false;
    if (session_route(session)->kind == ROUTE_SHARED && (session->flags & SESSION_START))
        return session->attempts < SHARED_ATTEMPTS;
    return session->has_answered;
}

/* Called with session->problem set. */
static void leave_route(Session *session) {
    const Route *route = session_route(session);
    bool retry = deserves_another_try(session, session->connection.is_open);
    connection_close(&session->connection);
    if (retry)
        return;
    if (session->problem.kind == PROBLEM_SILENT)
        route_mark_silent(route);
    session->was_refused |= session->problem.kind == PROBLEM_REFUSED;
    writer_printf(&session->failure, "%s%s: %s", session->failure.size ? "; " : "", route->label,
                  session->problem.text);
    if (!has_next_route(session)) {
        session->is_exhausted = true;
        return;
    }
    announce_failover(session, route + 1);
    session->route++;
    session->attempts = 0;
    session->failed_over_ms = clock_ms();
}

static void queue_hello(Session *session, const char *token) {
    session->hello.size = 0;
    session->hello_sent = 0;
    request_begin(&session->hello, HELLO_ID, "hello");
    if (token)
        put_text(&session->hello, "token", token);
    put_end(&session->hello);
    if (session->hello.failed)
        writer_free(&session->hello);
}

static void note_life(Session *session) {
    session->heard_ms = clock_ms();
    session->has_pinged = false;
}

static void connect_somewhere(Session *session) {
    Settings *settings = &session->settings;
    if (!settings->is_valid) {
        session->is_exhausted = true;
        session->problem = settings->problem;
    }
    while (!session->connection.is_open && !session->is_exhausted) {
        Route *route = &settings->routes[session->route];
        session->attempts++;
        if (!route_connect(route, &settings->config, session->flags & SESSION_START,
                           &session->connection, &session->problem)) {
            leave_route(session);
            continue;
        }
        if (session->connection.started_server)
            warn_of_unusable_cache(session);
        session->hello.size = session->hello_sent = session->out_sent = 0;
        session->next_out = session->oldest;
        session->has_answered = session->output_broke = false;
        if (route->kind == ROUTE_NAMED && settings->config.token)
            queue_hello(session, settings->config.token);
        note_life(session);
    }
}

/* With nothing in flight, a session that failed may start afresh. */
static void reconsider_routes(Session *session) {
    bool is_due = session->route && (session->binding != BINDING_NONE ||
                                     clock_ms() - session->failed_over_ms > RETURN_AFTER_MS);
    if (!session->is_exhausted && !is_due)
        return;
    connection_close(&session->connection);
    writer_free(&session->failure);
    session->route = session->attempts = 0;
    session->is_exhausted = session->was_refused = false;
}

/* ---- Sending. ---- */

static bool is_too_large(const Pending *request) {
    return request->frame.size > PROTOCOL_MAX_REQUEST_BYTES;
}

static Span next_output(Session *session) {
    if (session->output_broke)
        return (Span){0};
    if (session->hello_sent < session->hello.size)
        return (Span){session->hello.data + session->hello_sent,
                      session->hello.size - session->hello_sent};
    for (; session->next_out < session->count; session->next_out++, session->out_sent = 0) {
        const Pending *request = &session->pending[session->next_out];
        if (session->out_sent < request->frame.size && !is_too_large(request))
            return (Span){request->frame.data + session->out_sent,
                          request->frame.size - session->out_sent};
    }
    return (Span){0};
}

/* A failed write ends nothing yet: the server's last words may still be there to read. */
static void write_output(Session *session) {
    for (Span bytes; (bytes = next_output(session)).size;) {
        bool is_hello = session->hello_sent < session->hello.size;
        ssize_t count = connection_write(&session->connection, bytes, &session->problem);
        session->output_broke = count < 0;
        if (count <= 0)
            return;
        *(is_hello ? &session->hello_sent : &session->out_sent) += (size_t)count;
        if (!is_hello)
            note_life(session);
    }
}

static bool make_room(Session *session) {
    if (session->count < session->capacity)
        return true;
    if (session->oldest > session->count / 2) {
        size_t dropped = session->oldest;
        session->count -= dropped;
        memmove(session->pending, session->pending + dropped, session->count * sizeof(Pending));
        session->out_sent = session->next_out < dropped ? 0 : session->out_sent;
        session->next_out = session->next_out < dropped ? 0 : session->next_out - dropped;
        session->first_id += dropped;
        session->oldest = 0;
        return true;
    }
    size_t capacity = session->capacity ? 2 * session->capacity : 4;
    Pending *grown = realloc(session->pending, capacity * sizeof *grown);
    if (!grown)
        return false;
    session->pending = grown;
    session->capacity = capacity;
    return true;
}

Writer *session_begin(Session *session, const char *method) {
    writer_free(&session->draft);
    session->binding = route_binding(method);
    request_begin(&session->draft, session->first_id + session->count, method);
    return &session->draft;
}

bool session_send(Session *session, void *context) {
    put_end(&session->draft);
    if (session->draft.failed || !make_room(session))
        return false;
    if (session->oldest == session->count)
        reconsider_routes(session);
    session->pending[session->count++] = (Pending){session->draft, context};
    session->draft = (Writer){0};
    connect_somewhere(session);
    if (session->connection.is_open)
        write_output(session);
    return true;
}

/* ---- Telling a busy server from a frozen one. ---- */

/* A server that has stopped reading from us, because we gave it all the work that it will take,
 * still answers a new connection. */
static bool is_alive_elsewhere(Session *session, uint32_t patience_ms) {
    const Route *route = session_route(session);
    uint64_t deadline_ms = clock_ms() + patience_ms;
    uint64_t silence_ms = clock_ms() - session->heard_ms;
    Connection probe = {0};
    Problem problem = {.kind = PROBLEM_ABSENT};
    Reply reply;
    bool answered = route->kind != ROUTE_PRIVATE &&
                    connection_open(&probe, &route->address, &session->settings.config, deadline_ms,
                                    &problem) &&
                    connection_peer(&probe) == connection_peer(&session->connection) &&
                    connection_ask(&probe, "hello", deadline_ms, &reply, &problem);
    connection_close(&probe);
    if (answered || route->kind == ROUTE_PRIVATE)
        return silence_ms < MAX_SILENCE_MS;
    return problem.kind == PROBLEM_ABSENT && silence_ms < (uint64_t)patience_ms * DRAIN_PATIENCE;
}

/* After a quiet spell: whether to go on waiting. */
static bool check_on_server(Session *session, uint32_t patience_ms) {
    if (connection_is_mid_reply(&session->connection) || session->output_broke)
        return clock_ms() - session->heard_ms < patience_ms;
    if (session->has_pinged || next_output(session).size)
        return is_alive_elsewhere(session, patience_ms - patience_ms / 5 * 2);
    session->has_pinged = true;
    queue_hello(session, NULL);
    return true;
}

/* Moves bytes both ways, waiting a little if none will move. False when the connection is over. */
static bool exchange(Session *session) {
    Connection *connection = &session->connection;
    const KilnConfig *config = &session->settings.config;
    write_output(session);
    bool has_output = next_output(session).size != 0;
    /* Most replies come before it is worth asking how patient to be. */
    int events = connection_wait(connection, has_output, clock_ms() + 20);
    if (!events) {
        uint32_t patience_ms = route_patience_ms(session_route(session), config);
        events = connection_wait(connection, has_output, clock_ms() + patience_ms / 5);
        if (!events && !check_on_server(session, patience_ms) &&
            !(events = connection_wait(connection, has_output, 0)))
            return problem_set(&session->problem, PROBLEM_SILENT, "it does not answer");
    }
    if (!(events & ~POLLOUT))
        return true;
    ssize_t count = connection_read(connection, &session->problem);
    if (count > 0)
        note_life(session);
    return count >= 0;
}

/* ---- Receiving. ---- */

static void finish(Session *session, size_t index, Answer *answer) {
    answer->context = session->pending[index].context;
    writer_free(&session->pending[index].frame);
    while (session->oldest < session->count && !session->pending[session->oldest].frame.size)
        session->oldest++;
}

static Answer failed_answer(ErrorCode code, Span message) {
    return (Answer){.reply = {.failed = true, .code = code, .message = message}};
}

static Answer unavailable_answer(const Session *session) {
    if (!session->settings.is_valid)
        return failed_answer(ERROR_BAD_REQUEST, span_of(session->settings.problem.text));
    const Writer *failure = &session->failure;
    Answer answer =
        failed_answer(ERROR_INTERNAL, failure->failed ? span_of(session->problem.text)
                                                      : (Span){failure->data, failure->size});
    answer.unavailable = true;
    return answer;
}

/* Whether an error is about this server rather than the request, and another may do better. */
static bool is_reason_to_leave(Session *session, const Reply *reply) {
    bool is_about_connection = reply->id < FIRST_REQUEST_ID;
    ProblemKind kind = PROBLEM_ABSENT;
    bool leave = is_about_connection;
    switch (reply->code) {
    case ERROR_SHUTTING_DOWN:
        /* A draining server may refuse a ping, and yet finish the requests that it has. */
        kind = PROBLEM_LOST;
        leave = reply->id != HELLO_ID;
        break;
    case ERROR_UNAUTHENTICATED:
    case ERROR_FORBIDDEN:
        kind = PROBLEM_REFUSED;
        session->was_refused = true;
        leave |= has_next_route(session);
        break;
    case ERROR_NO_ASSEMBLER:
    case ERROR_UNKNOWN_TOOLCHAIN:
        leave |= session_route(session)->kind == ROUTE_NAMED && has_next_route(session);
        break;
    case ERROR_BUSY:
    case ERROR_OUT_OF_MEMORY:
        leave |= has_next_route(session);
        break;
    default:
        break;
    }
    int length = reply->message.size > 900 ? 900 : (int)reply->message.size;
    if (leave)
        problem_set(&session->problem, kind, "%.*s", length, length ? reply->message.data : "");
    return leave;
}

/* Whether the reply answers a request. If it shows the server to be of no use, leaves the route. */
static bool accept_reply(Session *session, Answer *answer) {
    const Reply *reply = &answer->reply;
    if (reply->failed && is_reason_to_leave(session, reply)) {
        leave_route(session);
        return false;
    }
    if (reply->id == HELLO_ID)
        return false;
    uint64_t index = reply->id - session->first_id;
    if (index >= session->count || !session->pending[index].frame.size) {
        problem_set(&session->problem, PROBLEM_LOST, "it answered a request that was not made");
        leave_route(session);
        return false;
    }
    /* An answer to a request that is half written: the rest of it can no longer follow. */
    if (index == session->next_out && session->out_sent < session->pending[index].frame.size)
        session->output_broke = true;
    session->has_answered = true;
    session->attempts = 0;
    answer->is_local = session_route(session)->kind == ROUTE_PRIVATE;
    finish(session, index, answer);
    return true;
}

bool session_receive(Session *session, Answer *answer) {
    note_life(session); /* The caller's time is not the server's silence. */
    while (session->oldest < session->count) {
        connect_somewhere(session);
        bool too_large = is_too_large(&session->pending[session->oldest]);
        if (too_large || session->is_exhausted) {
            Span limit = span_of("the request is larger than the limit of 64 MiB: split the input");
            *answer = too_large ? failed_answer(ERROR_LIMIT, limit) : unavailable_answer(session);
            finish(session, session->oldest, answer);
            return true;
        }
        *answer = (Answer){0};
        Received received =
            connection_reply(&session->connection, &answer->reply, &session->problem);
        if (received == RECEIVED_REPLY && accept_reply(session, answer))
            return true;
        if (received == RECEIVED_NONSENSE || (received == RECEIVED_NOTHING && !exchange(session)))
            leave_route(session);
    }
    return false;
}

Answer session_call(Session *session) {
    Answer answer = failed_answer(ERROR_OUT_OF_MEMORY, span_of("out of memory"));
    if (session_send(session, NULL))
        session_receive(session, &answer);
    return answer;
}

bool session_await_close(Session *session, uint64_t deadline_ms, Problem *farewell) {
    Connection *connection = &session->connection;
    *farewell = (Problem){0};
    while (connection->is_open) {
        Reply reply;
        Received received = connection_reply(connection, &reply, &session->problem);
        if (received == RECEIVED_REPLY) {
            if (reply.failed && reply.id == 0)
                problem_set(farewell, PROBLEM_LOST, "%.*s", (int)reply.message.size,
                            reply.message.data);
        } else if (!connection_wait(connection, false, deadline_ms)) {
            return false;
        } else if (connection_read(connection, &session->problem) < 0) {
            connection_close(connection);
        }
    }
    return true;
}
