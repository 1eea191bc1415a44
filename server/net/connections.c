/* The set of connections: who gets in, with which roles, and when each is closed. */
#include "server/net/connections.h"

#include "server/jobs/jobs.h"
#include "server/log.h"
#include "server/net/tls.h"
#include "server/reply.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    MAX_STRANGERS = 512,
    REMOTE_CONNECTIONS = 1024,
    LINGER_MS = 5000,
    CHECK_PERIOD_MS = 1000,
    SEND_BUFFER_BYTES = 1 << 20,
    /* Connections leave these descriptors to the cache, the listeners and the assemblers. */
    RESERVED_FILES = 32,
    FILES_PER_WORKER = 8,
};

#define CONNECTION_OF(pointer) LIST_ITEM(pointer, Connection, link)

static void on_wake(uv_idle_t *waker) {
    Connections *connections = waker->data;
    Link turns;
    list_take(&turns, &connections->awake);
    for (Link *link; (link = list_pop(&turns));)
        connection_take_turn(LIST_ITEM(link, Connection, awake_link));
    if (list_is_empty(&connections->awake))
        uv_idle_stop(waker);
}

void connection_wake(Connection *connection) {
    Connections *connections = connection->server->connections;
    if (connection == connections->in_turn || connection->state == CONNECTION_CLOSED ||
        !list_is_empty(&connection->awake_link))
        return;
    list_append(&connections->awake, &connection->awake_link);
    uv_idle_start(&connections->waker, on_wake);
}

void connection_admit(Connection *connection) {
    if (!connection_is_stranger(connection))
        return;
    list_remove(&connection->stranger_link);
    connection->server->connections->stranger_count--;
}

static bool apply_token(Connection *connection) {
    const Token *token = tokens_find(connection->server->tokens, &connection->token_digest);
    connection->roles = token ? token->roles : 0;
    snprintf(connection->token_name, sizeof connection->token_name, "%s", token ? token->name : "");
    return token;
}

bool connection_present_token(Connection *connection, Span token) {
    if (!connection->server->tokens)
        return true;
    connection->has_token = true;
    connection->token_digest = cache_hash(token.data, token.size);
    if (!apply_token(connection))
        return false;
    connection_admit(connection);
    return true;
}

void connections_recheck_tokens(Server *server) {
    LIST_EACH(link, &server->connections->all) {
        if (CONNECTION_OF(link)->has_token)
            apply_token(CONNECTION_OF(link));
    }
}

static void grant_roles(Connection *connection) {
    Connections *connections = connection->server->connections;
    PeerKind kind = connection->peer->kind;
    /* Loopback says nothing of who is calling: behind a proxy or a tunnel, everyone is there. */
    bool is_unix_user = kind <= PEER_USER && !connection->tls;
    connection->needs_token = connection->server->tokens && !is_unix_user;
    if (!connection->needs_token)
        connection->roles = kind == PEER_OWNER ? ROLES_ALL : ROLE_READ | ROLE_COMPILE;
    if (!connection->needs_token && !connection->tls)
        return;
    /* The oldest makes way, so that silent connections cannot keep honest clients out. */
    if (connections->stranger_count == MAX_STRANGERS)
        connection_close(LIST_ITEM(connections->strangers.next, Connection, stranger_link));
    list_append(&connections->strangers, &connection->stranger_link);
    connections->stranger_count++;
}

static void tune_socket(int fd, const Peer *peer) {
    if (peer->kind <= PEER_USER) {
        setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_BYTES}, sizeof(int));
    } else {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){60}, sizeof(int));
    }
}

/* Null, or why there is no room. */
static const char *check_room(const Server *server, const Peer *peer) {
    uint64_t limit = server->config.client_connections;
    if (limit == 0)
        limit = peer->kind == PEER_REMOTE ? REMOTE_CONNECTIONS : UINT32_MAX;
    if (peer->connections >= limit)
        return "this client has as many connections as --client-connections allows: close some";
    if (server->connections->count >= server->connections->limit)
        return "the server has no file descriptor for another connection: try again, or raise "
               "its limit on open files";
    return NULL;
}

static void turn_away(int fd, const Peer *peer, bool uses_tls, const char *reason) {
    LOG(LOG_WARNING, "refused a connection", LOG_TEXT("client", peer->name),
        LOG_TEXT("cause", reason));
    Writer reply = {0};
    reply_error_begin(&reply, 0, ERROR_BUSY, span_of(reason));
    reply_error_end(&reply);
    if (!uses_tls && !reply.failed)
        send(fd, reply.data, reply.size, MSG_NOSIGNAL);
    writer_free(&reply);
}

static void enrol(Connection *connection) {
    Connections *connections = connection->server->connections;
    connection->poll.data = connection;
    connection->references = 1;
    connection->outbox.unread = &connection->peer->unread;
    connection->progress_ms = uv_now(&connection->server->loop);
    list_init(&connection->awake_link);
    list_init(&connection->stranger_link);
    list_init(&connection->waiters);
    lanes_init(connection->lanes, connection->peer->lanes);
    list_append(&connections->all, &connection->link);
    connections->count++;
    connection->peer->connections++;
    tune_socket(connection->fd, connection->peer);
    grant_roles(connection);
    connection_wake(connection);
}

bool connection_open(Server *server, int fd, bool uses_tls) {
    Peer *peer = peer_acquire(&server->connections->peers, fd);
    const char *no_room = peer ? check_room(server, peer) : NULL;
    Connection *connection = peer && !no_room ? malloc(sizeof *connection) : NULL;
    if (no_room)
        turn_away(fd, peer, uses_tls, no_room);
    if (connection) {
        *connection = (Connection){.server = server, .peer = peer, .fd = fd};
        connection->tls = uses_tls ? tls_accept(server->tls, fd) : NULL;
        if ((connection->tls || !uses_tls) &&
            uv_poll_init(&server->loop, &connection->poll, fd) == 0) {
            enrol(connection);
            return true;
        }
        SSL_free(connection->tls);
    }
    free(connection);
    peer_release(peer);
    close(fd);
    return false;
}

void connection_release(Connection *connection) {
    if (--connection->references > 0)
        return;
    peer_release(connection->peer);
    free(connection);
}

static void on_closed(uv_handle_t *handle) {
    Connection *connection = handle->data;
    writer_free(&connection->input);
    outbox_free(&connection->outbox);
    SSL_free(connection->tls);
    close(connection->fd);
    /* Jobs are cancelled only now, because a close can begin while their lists are being walked. */
    jobs_cancel(connection, NULL);
    connection_release(connection);
}

void connection_close(Connection *connection) {
    Server *server = connection->server;
    if (connection->state == CONNECTION_CLOSED)
        return;
    if (connection->tls && connection->state != CONNECTION_REFUSED &&
        connection->outbox.count == 0 && SSL_is_init_finished(connection->tls))
        SSL_shutdown(connection->tls);
    connection->state = CONNECTION_CLOSED;
    connection_admit(connection);
    list_remove(&connection->link);
    list_remove(&connection->awake_link);
    server->connections->count--;
    connection->peer->connections--;
    connection->peer->request_bytes -= connection->charged_bytes;
    uv_close((uv_handle_t *)&connection->poll, on_closed);
    server->last_busy_ms = uv_now(&server->loop);
    if (server->config.serve_fd >= 0)
        server_drain(server, "its client left");
}

static void check_timeout(Connection *connection) {
    const Config *config = &connection->server->config;
    uint64_t quiet_ms = uv_now(&connection->server->loop) - connection->progress_ms;
    bool stalled = config->stall_timeout_ms && quiet_ms >= config->stall_timeout_ms;
    if (connection->state == CONNECTION_REFUSED) {
        if (quiet_ms >= LINGER_MS)
            connection_close(connection);
    } else if (connection_is_stranger(connection)) {
        if (quiet_ms >= config->auth_timeout_ms)
            connection_close(connection);
    } else if (stalled && connection->outbox.count > 0) {
        LOG(LOG_INFO, "closed a connection that reads no replies",
            LOG_TEXT("client", connection->peer->name));
        connection_close(connection);
    } else if (stalled && connection->input.size > 0 && connection->waiter_count == 0) {
        connection_reject(connection, (Span){connection->input.data, connection->input.size},
                          ERROR_BAD_REQUEST, "the rest of the request never arrived");
    }
}

void connections_check_timeouts(Server *server) {
    Connections *connections = server->connections;
    if (uv_now(&server->loop) < connections->next_check_ms)
        return;
    connections->next_check_ms = uv_now(&server->loop) + CHECK_PERIOD_MS;
    LIST_EACH(link, &connections->all) {
        check_timeout(CONNECTION_OF(link));
    }
}

/* A client that was only greeted, or has said nothing yet, is about to send its request. */
static bool is_finished(const Connection *connection) {
    char byte;
    if (connection->waiter_count > 0 || connection->outbox.count > 0 || connection->has_backlog)
        return false;
    return server_turns_away(connection->server) ||
           (connection->has_asked && connection->input.size == 0 &&
            recv(connection->fd, &byte, 1, MSG_PEEK) <= 0);
}

bool connections_drain(Server *server) {
    bool all_finished = true;
    LIST_EACH(link, &server->connections->all) {
        Connection *connection = CONNECTION_OF(link);
        if (!is_finished(connection))
            all_finished = false;
        else if (!connection->waits_for_the_exit)
            connection_close(connection);
    }
    return all_finished;
}

void connections_close_all(Server *server) {
    LIST_EACH(link, &server->connections->all) {
        Connection *connection = CONNECTION_OF(link);
        outbox_send(&connection->outbox, connection->fd, connection->tls);
        if (!connection->waits_for_the_exit || connection->outbox.count > 0)
            connection_close(connection);
    }
}

void connections_bid_farewell(Server *server, ErrorCode code, const char *message) {
    LIST_EACH(link, &server->connections->all) {
        Connection *connection = CONNECTION_OF(link);
        if (connection->waits_for_the_exit) {
            Caller nobody = caller_of(connection);
            reply_fail(&nobody, code, "%s", message);
            outbox_send(&connection->outbox, connection->fd, connection->tls);
        }
    }
}

uint32_t connections_count(const Server *server) {
    return server->connections->count;
}

static uint32_t connection_limit(const Config *config) {
    struct rlimit files = {1024, 1024};
    getrlimit(RLIMIT_NOFILE, &files);
    uint64_t total = files.rlim_cur < INT32_MAX ? files.rlim_cur : INT32_MAX;
    uint64_t reserved = RESERVED_FILES + FILES_PER_WORKER * config->workers;
    return (uint32_t)(total > 2 * reserved ? total - reserved : total / 2);
}

bool connections_start(Server *server) {
    Connections *connections = calloc(1, sizeof *connections);
    if (!connections)
        return false;
    list_init(&connections->all);
    list_init(&connections->awake);
    list_init(&connections->strangers);
    peers_init(&connections->peers);
    connections->limit = connection_limit(&server->config);
    uv_idle_init(&server->loop, &connections->waker);
    connections->waker.data = connections;
    server->connections = connections;
    return true;
}

void connections_stop(Server *server) {
    if (!server->connections)
        return;
    LIST_EACH(link, &server->connections->all) {
        connection_close(CONNECTION_OF(link));
    }
    uv_close((uv_handle_t *)&server->connections->waker, NULL);
    /* The close callbacks still need the table of peers. */
    uv_run(&server->loop, UV_RUN_NOWAIT);
    free(server->connections);
    server->connections = NULL;
}
