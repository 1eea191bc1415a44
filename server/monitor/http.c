/* Serves HTTP with libmicrohttpd. It runs on the loop, so an answer proves that the loop turns. */
#include "server/monitor/http.h"

#include <stdlib.h>
#include <unistd.h>

#ifdef KILN_HAS_HTTP

#include "server/net/tokens.h"

#include <microhttpd.h>
#include <strings.h>

enum { MAX_CONNECTIONS = 256, MAX_PER_ADDRESS = 128, TIMEOUT_SECONDS = 10, REQUEST_BYTES = 16384 };

struct Http {
    struct MHD_Daemon *daemon;
    uv_poll_t poll;
};

static bool may_read(const Server *server, struct MHD_Connection *connection) {
    static const char scheme[] = "Bearer ";
    if (!server->tokens)
        return true;
    const char *header =
        MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_AUTHORIZATION);
    if (!header || strncasecmp(header, scheme, strlen(scheme)) != 0)
        return false;
    const char *secret = header + strlen(scheme);
    CacheKey digest = cache_hash(secret, strlen(secret));
    const Token *token = tokens_find(server->tokens, &digest);
    return token && (token->roles & ROLE_READ);
}

static unsigned route(Server *server, struct MHD_Connection *connection, const char *method,
                      const char *path, Writer *body, const char **type) {
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0) {
        writer_printf(body, "these pages are read-only: use GET\n");
        return MHD_HTTP_METHOD_NOT_ALLOWED;
    }
    if (strcmp(path, "/") == 0) {
        *type = "text/html; charset=utf-8";
        status_page_write(server, may_read(server, connection), body);
    } else if (strcmp(path, "/metrics") == 0) {
        *type = "text/plain; version=0.0.4; charset=utf-8";
        metrics_write(server, body);
    } else if (strcmp(path, "/readyz") == 0 && server->draining) {
        writer_printf(body, "stopping\n");
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    } else if (strcmp(path, "/readyz") == 0 || strcmp(path, "/healthz") == 0) {
        writer_printf(body, "ok\n");
    } else {
        writer_printf(body, "no such page: try /, /metrics, /healthz or /readyz\n");
        return MHD_HTTP_NOT_FOUND;
    }
    return MHD_HTTP_OK;
}

static enum MHD_Result on_request(void *server, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *upload,
                                  size_t *upload_size, void **state) {
    (void)version;
    (void)upload;
    (void)upload_size;
    (void)state;
    Writer body = {0};
    const char *type = "text/plain; charset=utf-8";
    unsigned status = route(server, connection, method, path, &body, &type);
    struct MHD_Response *response =
        body.failed ? NULL
                    : MHD_create_response_from_buffer(body.size, body.data, MHD_RESPMEM_MUST_COPY);
    writer_free(&body);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, "Content-Type", type);
    MHD_add_response_header(response, "Allow", "GET, HEAD");
    MHD_add_response_header(response, "Cache-Control", "no-store");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    MHD_add_response_header(response, "Content-Security-Policy",
                            "default-src 'none'; style-src 'unsafe-inline'; img-src data:");
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

void http_tick(Http *http) {
    /* A timeout of zero means that work is left which no socket will announce. */
    MHD_UNSIGNED_LONG_LONG wait_ms = 0;
    for (int round = 0; http && wait_ms == 0 && round < 16; round++) {
        MHD_run(http->daemon);
        if (MHD_get_timeout(http->daemon, &wait_ms) != MHD_YES)
            break;
    }
}

static void on_event(uv_poll_t *handle, int status, int events) {
    (void)status;
    (void)events;
    http_tick(handle->data);
}

bool http_start(Server *server, int fd, Problem *problem) {
    Http *http = server->http ? NULL : calloc(1, sizeof *http);
    if (!http) {
        close(fd);
        return problem_set(problem,
                           server->http ? "only one socket can serve metrics" : "out of memory");
    }
    http->daemon = MHD_start_daemon(
        MHD_USE_EPOLL, 0, NULL, NULL, on_request, server, MHD_OPTION_LISTEN_SOCKET, fd,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS, MHD_OPTION_PER_IP_CONNECTION_LIMIT,
        (unsigned)MAX_PER_ADDRESS, MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)TIMEOUT_SECONDS,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)REQUEST_BYTES, MHD_OPTION_END);
    const union MHD_DaemonInfo *info =
        http->daemon ? MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD) : NULL;
    if (!info || uv_poll_init(&server->loop, &http->poll, info->epoll_fd) != 0) {
        MHD_stop_daemon(http->daemon);
        free(http);
        return problem_set(problem, "cannot serve metrics: out of memory or file descriptors");
    }
    http->poll.data = http;
    uv_poll_start(&http->poll, UV_READABLE, on_event);
    server->http = http;
    return true;
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

void http_stop(Http *http) {
    if (!http)
        return;
    uv_close((uv_handle_t *)&http->poll, on_closed);
    MHD_stop_daemon(http->daemon);
}

#else

bool http_start(Server *server, int fd, Problem *problem) {
    (void)server;
    close(fd);
    return problem_set(problem, "this kilnd was built without HTTP, which --metrics needs: install "
                                "libmicrohttpd-dev and build it again");
}

void http_tick(Http *http) {
    (void)http;
}

void http_stop(Http *http) {
    (void)http;
}

#endif
