/* One turn of a connection: read, dispatch whole requests, send the replies together. */
#include "server/net/connections.h"

#include "server/jobs/jobs.h"
#include "server/log.h"
#include "server/methods.h"
#include "server/net/tls.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

enum {
    REQUESTS_PER_TURN = 64,
    MAX_WAITERS = 1024,
    MAX_QUERIES = 4, /* a query's reply may be huge, and counts only once it exists */
    MAX_UNSENT_BYTES = 4 << 20,
    MAX_UNSENT_REPLIES = 1024,
    SMALL_REPLY_BYTES = 16 << 10,
    STRANGER_BYTES = 4096,
};

static bool takes_requests(const Connection *connection) {
    return connection->state == CONNECTION_OPEN || connection->state == CONNECTION_HALF_CLOSED;
}

/* Backpressure. A connection that is owed nothing always has room, so nobody is starved by the
 * others, and one that has none is woken by its own next reply. */
static bool has_room(const Connection *connection) {
    const Config *config = &connection->server->config;
    const Outbox *outbox = &connection->outbox;
    if (connection->waiter_count == 0 && outbox->count == 0)
        return true;
    size_t unsent_limit = connection_is_stranger(connection) ? STRANGER_BYTES : MAX_UNSENT_BYTES;
    if (outbox->unsent_bytes >= unsent_limit || outbox->count >= MAX_UNSENT_REPLIES ||
        peer_held_bytes(connection->peer) >= config->client_bytes)
        return false;
    return connection->waiter_count == 0 ||
           (connection->waiter_count < MAX_WAITERS && connection->query_count < MAX_QUERIES &&
            connection->peer->waiters < config->client_jobs &&
            jobs_count(connection->server) < config->queue_limit);
}

bool connection_can_hold(const Connection *connection, const CacheEntry *entry,
                         size_t reply_bytes) {
    Unread *unread = &connection->peer->unread;
    size_t limit = connection->server->config.client_bytes;
    size_t own_bytes = connection->outbox.charged_bytes;
    size_t others_bytes = unread->bytes > own_bytes ? unread->bytes - own_bytes : 0;
    /* One stuck process must not shut out the others of its user. */
    bool has_several = unread->connection_count - (own_bytes > 0) > 1;
    return reply_bytes <= SMALL_REPLY_BYTES || others_bytes < limit || !has_several ||
           unread_has(unread, entry);
}

/* Half of the limit leaves room for the jobs at work, and for the client's other connections. */
static size_t unread_allowance(const Connection *connection) {
    return connection->server->config.client_bytes / 2;
}

bool connection_is_full(const Connection *connection) {
    return connection->is_behind &&
           connection->outbox.charged_bytes >= unread_allowance(connection);
}

void connection_send(Connection *connection, const Parcel *parcel) {
    if (connection->outbox.count == 0 && !connection_is_stranger(connection))
        connection->progress_ms = uv_now(&connection->server->loop);
    if (!outbox_add(&connection->outbox, parcel))
        connection_close(connection);
    connection_wake(connection);
}

void connection_refuse(Connection *connection) {
    if (!takes_requests(connection))
        return;
    connection->state = CONNECTION_REFUSED;
    connection->progress_ms = uv_now(&connection->server->loop);
    jobs_cancel(connection, NULL);
    connection_wake(connection);
}

void connection_reject(Connection *connection, Span start, ErrorCode code, const char *message) {
    Caller caller = caller_of(connection);
    request_split(start, &caller.id, &(Span){0});
    reply_fail(&caller, code, "%s", message);
    connection_refuse(connection);
}

static void reject_frame(Connection *connection, Span start, FrameStatus status) {
    if (status == FRAME_MALFORMED)
        connection_reject(connection, start, ERROR_BAD_REQUEST,
                          "this is not a MessagePack-RPC request: send the array "
                          "[0, id, method, params], and use TLS only at a tls: address");
    else if (connection_is_stranger(connection))
        connection_reject(connection, start, ERROR_UNAUTHENTICATED, TOKEN_NEEDED);
    else
        connection_reject(connection, start, ERROR_LIMIT,
                          "the request is past the limit of 64 MiB or 4,194,304 values: split the "
                          "module, or send a large IR map packed, as bin");
}

/* Returns how many bytes it is done with. */
static size_t dispatch_frames(Connection *connection, Span input) {
    size_t used = 0;
    connection->has_backlog = false;
    for (int count = 0; used < input.size && takes_requests(connection); count++) {
        if (count == REQUESTS_PER_TURN || !has_room(connection)) {
            connection->has_backlog = true;
            break;
        }
        Span rest = {input.data + used, input.size - used};
        size_t limit =
            connection_is_stranger(connection) ? STRANGER_BYTES : PROTOCOL_MAX_REQUEST_BYTES;
        FrameStatus status = frame_may_be_message(rest.data[0])
                                 ? frame_scan(&connection->scanner, rest.data, rest.size, limit)
                                 : FRAME_MALFORMED;
        if (connection->scanner.values + connection->scanner.pending > PROTOCOL_MAX_REQUEST_VALUES)
            status = FRAME_TOO_LARGE;
        if (status == FRAME_INCOMPLETE)
            break;
        if (status != FRAME_COMPLETE) {
            reject_frame(connection, rest, status);
            break;
        }
        rest.size = connection->scanner.size;
        used += rest.size;
        connection->scanner = (FrameScanner){0};
        methods_dispatch(connection, rest);
    }
    return takes_requests(connection) ? used : input.size;
}

static void dispatch_buffered(Connection *connection) {
    Writer *input = &connection->input;
    size_t used = dispatch_frames(connection, (Span){input->data, input->size});
    input->size -= used;
    if (input->size == 0)
        writer_free(input);
    else if (used > 0)
        memmove(input->data, input->data + used, input->size);
}

static ssize_t read_records(Connection *connection, char *buffer, size_t capacity) {
    size_t size = 0;
    ssize_t result = 0;
    while (size < capacity &&
           (result = tls_read(connection->tls, buffer + size, capacity - size)) > 0)
        size += (size_t)result;
    if (result < 0 && errno == EPROTO) {
        LOG(LOG_INFO, "refused a TLS connection", LOG_TEXT("client", connection->peer->name),
            LOG_TEXT("cause", tls_failure(connection->tls)));
        errno = EPROTO;
        return -1;
    }
    if (!connection->needs_token && SSL_is_init_finished(connection->tls))
        connection_admit(connection);
    return size > 0 ? (ssize_t)size : result;
}

/* Only a Unix socket tells a client that has left from one that has finished sending. */
static bool still_listens(const Connection *connection) {
    struct pollfd state = {.fd = connection->fd};
    return connection->peer->kind <= PEER_USER && poll(&state, 1, 0) == 0;
}

static void end_of_input(Connection *connection) {
    Span partial = {connection->input.data, connection->input.size};
    if (partial.size > 0 && takes_requests(connection)) {
        Caller caller = caller_of(connection);
        request_split(partial, &caller.id, &(Span){0});
        reply_fail(&caller, ERROR_BAD_REQUEST, "the connection ended in the middle of a request");
        writer_free(&connection->input);
    }
    if (connection->state == CONNECTION_CLOSED)
        return;
    if (!still_listens(connection))
        jobs_cancel(connection, NULL);
    if (connection->state != CONNECTION_CLOSED)
        connection->state = CONNECTION_HALF_CLOSED;
}

static void keep_input(Connection *connection, Span input) {
    if (input.size > 0)
        writer_append(&connection->input, input.data, input.size);
    if (!connection->input.failed)
        return;
    Span start =
        connection->input.size ? (Span){connection->input.data, connection->input.size} : input;
    connection_reject(connection, start, ERROR_OUT_OF_MEMORY,
                      "the server has no memory for this request: try again");
}

/* A client that speaks plainly to a TLS port is told so, plainly. */
static void check_for_plain_text(Connection *connection) {
    char start[16];
    ssize_t size = recv(connection->fd, start, sizeof start, MSG_PEEK);
    if (size <= 0 || !frame_may_be_message(start[0]))
        return;
    SSL_free(connection->tls);
    connection->tls = NULL;
    connection_reject(connection, (Span){start, (size_t)size}, ERROR_BAD_REQUEST,
                      "this port speaks TLS: write its address as tls:HOST:PORT");
}

static void receive(Connection *connection) {
    if (connection->tls && connection->state == CONNECTION_OPEN &&
        BIO_number_read(SSL_get_rbio(connection->tls)) == 0)
        check_for_plain_text(connection);
    char *buffer = connection->server->connections->read_buffer;
    bool discards = connection->state == CONNECTION_REFUSED;
    size_t capacity = connection_is_stranger(connection) && !discards ? STRANGER_BYTES : READ_BYTES;
    ssize_t size = connection->tls && !discards ? read_records(connection, buffer, capacity)
                                                : recv(connection->fd, buffer, capacity, 0);
    if (size < 0 && errno == EPROTO) {
        connection_refuse(connection); /* closing now could lose the alert that says why */
    } else if (size < 0) {
        if (errno != EAGAIN && errno != EINTR)
            connection_close(connection);
    } else if (size == 0) {
        end_of_input(connection);
    } else if (!discards) {
        if (!connection_is_stranger(connection))
            connection->progress_ms = uv_now(&connection->server->loop);
        bool continues = connection->input.size > 0;
        size_t used = continues ? 0 : dispatch_frames(connection, (Span){buffer, (size_t)size});
        keep_input(connection, (Span){buffer + used, (size_t)size - used});
        if (continues)
            dispatch_buffered(connection);
    }
}

static void send_replies(Connection *connection) {
    size_t unsent_bytes = connection->outbox.unsent_bytes;
    if (unsent_bytes == 0)
        return;
    if (!outbox_send(&connection->outbox, connection->fd, connection->tls))
        connection_close(connection);
    else if (connection->outbox.unsent_bytes < unsent_bytes && !connection_is_stranger(connection))
        connection->progress_ms = uv_now(&connection->server->loop);
}

/* Pausing cannot shrink a request that is half read, so past the client's limit it is refused. */
static void charge_peer(Connection *connection) {
    Peer *peer = connection->peer;
    Span partial = {connection->input.data, connection->input.size};
    if (connection->state == CONNECTION_OPEN && partial.size > READ_BYTES &&
        peer_held_bytes(peer) >= connection->server->config.client_bytes &&
        connection->waiter_count == 0 && connection->outbox.count == 0)
        connection_reject(connection, partial, ERROR_BUSY,
                          "this client's requests take more memory than --client-bytes allows: "
                          "send fewer at once");
    if (connection->state == CONNECTION_REFUSED) {
        writer_free(&connection->input);
        connection->has_backlog = false;
    }
    peer->request_bytes -= connection->charged_bytes;
    connection->charged_bytes = connection->input.size;
    peer->request_bytes += connection->charged_bytes;
    if (!outbox_charge(&connection->outbox))
        connection_close(connection);
}

/* A short request can have a huge reply, so refusing to read more of them is not enough. */
static void pace_jobs(Connection *connection) {
    bool is_behind = connection->outbox.count > 0 &&
                     connection->peer->unread.bytes >= unread_allowance(connection);
    if (is_behind == connection->is_behind)
        return;
    connection->is_behind = is_behind;
    jobs_pace(connection);
}

static bool wants_input(const Connection *connection) {
    return connection->state == CONNECTION_REFUSED ||
           (connection->state == CONNECTION_OPEN && !connection->has_backlog &&
            has_room(connection));
}

/* Only reads. Sending after every ready connection has been read wakes clients far less often. */
static void on_event(uv_poll_t *handle, int status, int events) {
    Connection *connection = handle->data;
    if (status < 0) {
        connection_close(connection);
    } else if ((events & UV_PRIORITIZED) && !(events & UV_READABLE)) {
        connection_close(connection);
    } else {
        bool resumes_handshake = connection->tls && SSL_in_init(connection->tls);
        if (((events & UV_READABLE) || resumes_handshake) && wants_input(connection))
            receive(connection);
        connection_wake(connection);
    }
}

static bool has_decrypted_input(const Connection *connection) {
    return connection->tls && connection->state == CONNECTION_OPEN && SSL_pending(connection->tls);
}

static void choose_events(Connection *connection) {
    /* libuv reports a hang-up as whichever events are watched. No client sends urgent data, so
     * watching for that notices a hang-up while reading is paused. */
    int events = wants_input(connection) ? UV_READABLE : UV_PRIORITIZED;
    if (connection->outbox.count > 0 || (connection->tls && SSL_want_write(connection->tls)))
        events |= UV_WRITABLE;
    if (events != connection->watched_events)
        uv_poll_start(&connection->poll, events, on_event);
    connection->watched_events = events;
    if (connection->has_backlog ? has_room(connection)
                                : wants_input(connection) && has_decrypted_input(connection))
        connection_wake(connection);
}

void connection_take_turn(Connection *connection) {
    Connections *connections = connection->server->connections;
    connections->in_turn = connection;
    list_remove(&connection->awake_link);
    if (connection->has_backlog)
        dispatch_buffered(connection);
    else if (has_decrypted_input(connection) && wants_input(connection))
        receive(connection);
    if (connection->state != CONNECTION_CLOSED)
        send_replies(connection);
    if (connection->state != CONNECTION_CLOSED)
        charge_peer(connection);
    pace_jobs(connection);
    connections->in_turn = NULL;

    bool is_owed = connection->waiter_count > 0 || connection->outbox.count > 0;
    if (connection->state == CONNECTION_REFUSED && !is_owed)
        shutdown(connection->fd, SHUT_WR);
    if (connection->state == CONNECTION_HALF_CLOSED && !is_owed)
        connection_close(connection);
    if (connection->state != CONNECTION_CLOSED)
        choose_events(connection);
}
