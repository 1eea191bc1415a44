/* Pipelined requests that outlast the server that they were sent to.
 *
 *     Session *session = session_open(NULL, SESSION_START | SESSION_FALL_BACK);
 *     put_text(session_begin(session, "show"), "key", key);
 *     session_send(session, context);
 *     for (Answer answer; session_receive(session, &answer);)
 *         use(&answer);
 *     session_close(session);
 *
 * A session keeps each request until it is answered. When a server is absent, silent or lost, it
 * sends what is left along the next route, unless route_binding forbids it. Every request gets
 * exactly one answer. */
#ifndef KILN_CLIENT_SESSION_H
#define KILN_CLIENT_SESSION_H

#include "client/lib/route.h"

enum {
    SESSION_START = 1,     /* start the per-user server when none is running */
    SESSION_FALL_BACK = 2, /* unless strict, use a private server when no other answers */
    SESSION_INSIST = 4,    /* fall back after a refused token or certificate too */
};

/* It lasts until the session's next receive. */
typedef struct {
    Reply reply;
    void *context;
    bool unavailable; /* no server could be used: the reply is a failure that says why */
    bool is_local;    /* the private server answered */
} Answer;

typedef struct Session Session;

/* Null only when out of memory. It connects when the first request is sent. */
Session *session_open(const KilnConfig *config, int flags);
void session_close(Session *session);

/* Returns the open map of a new request's parameters. */
Writer *session_begin(Session *session, const char *method);
/* Closes that map, and sends as much as goes without blocking. False only when out of memory. */
bool session_send(Session *session, void *context);

/* Blocks until any request is answered. False when none is left. */
bool session_receive(Session *session, Answer *answer);

/* Sends the begun request and waits for it, on a session that has no other in flight. */
Answer session_call(Session *session);

/* Forgets every unanswered request, which makes the server cancel them. `release`, if given, is
 * called with the context of each. */
void session_cancel(Session *session, void (*release)(void *context));

/* Waits until the server closes the connection. False at the deadline. If the server's last words
 * were an error, `farewell` has its text. */
bool session_await_close(Session *session, uint64_t deadline_ms, Problem *farewell);

const Settings *session_settings(const Session *session);
/* The route in use, or the last one tried. */
const Route *session_route(const Session *session);
/* Why the last route was given up. */
ProblemKind session_problem(const Session *session);

/* The wire's error code, or "unavailable". */
Span answer_code(const Answer *answer);

#endif
