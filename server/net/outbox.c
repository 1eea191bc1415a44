/* Queues replies, and sends many in one system call. */
#include "server/net/outbox.h"

#include "server/net/tls.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

enum { SMALL_RING = 4, MAX_PIECES = 128, TLS_RECORD_BYTES = 16384 };

static Parcel *parcel_at(const Outbox *outbox, uint32_t index) {
    return &outbox->parcels[(outbox->first + index) & (outbox->capacity - 1)];
}

static size_t parcel_size(const Parcel *parcel) {
    return parcel->head_size + parcel->body.size;
}

static void parcel_release(const Parcel *parcel) {
    cache_entry_release(parcel->entry);
    free(parcel->allocation);
}

static bool grow(Outbox *outbox) {
    uint32_t capacity = outbox->capacity ? 4 * outbox->capacity : SMALL_RING;
    Parcel *parcels = malloc(capacity * sizeof *parcels);
    if (!parcels)
        return false;
    for (uint32_t i = 0; i < outbox->count; i++)
        parcels[i] = *parcel_at(outbox, i);
    free(outbox->parcels);
    outbox->parcels = parcels;
    outbox->capacity = capacity;
    outbox->first = 0;
    return true;
}

bool outbox_add(Outbox *outbox, const Parcel *parcel) {
    if (outbox->count == outbox->capacity && !grow(outbox)) {
        parcel_release(parcel);
        return false;
    }
    *parcel_at(outbox, outbox->count++) = *parcel;
    outbox->unsent_bytes += parcel_size(parcel);
    return true;
}

static size_t gather(const Outbox *outbox, struct iovec pieces[MAX_PIECES], size_t *total_bytes) {
    size_t count = 0;
    size_t skip = outbox->sent_of_first;
    *total_bytes = 0;
    for (uint32_t i = 0; i < outbox->count && count + 2 <= MAX_PIECES; i++) {
        const Parcel *parcel = parcel_at(outbox, i);
        Span parts[] = {{parcel->head, parcel->head_size}, parcel->body};
        for (Span *part = parts; part < parts + 2; part++) {
            if (part->size > skip) {
                pieces[count++] = (struct iovec){(char *)part->data + skip, part->size - skip};
                *total_bytes += part->size - skip;
            }
            skip -= part->size < skip ? part->size : skip;
        }
    }
    return count;
}

/* Fills a whole record, since each costs a system call and a tag. */
static ssize_t send_record(SSL *tls, const struct iovec *pieces, size_t count, size_t *offered) {
    char record[TLS_RECORD_BYTES];
    *offered = 0;
    for (size_t i = 0; i < count && *offered < sizeof record; i++) {
        size_t room = sizeof record - *offered;
        size_t size = pieces[i].iov_len < room ? pieces[i].iov_len : room;
        memcpy(record + *offered, pieces[i].iov_base, size);
        *offered += size;
    }
    return tls_write(tls, record, *offered);
}

bool outbox_charge(Outbox *outbox) {
    for (; outbox->charged_count < outbox->count; outbox->charged_count++) {
        const Parcel *parcel = parcel_at(outbox, outbox->charged_count);
        if (!unread_add(outbox->unread, parcel->entry, parcel_size(parcel)))
            return false;
        outbox->unread->connection_count += outbox->charged_count == 0;
        outbox->charged_bytes += parcel_size(parcel);
    }
    return true;
}

static void refund(Outbox *outbox, const Parcel *parcel) {
    unread_remove(outbox->unread, parcel->entry, parcel_size(parcel));
    outbox->charged_bytes -= parcel_size(parcel);
    outbox->charged_count--;
    outbox->unread->connection_count -= outbox->charged_count == 0;
}

static void discard(Outbox *outbox, size_t size) {
    outbox->unsent_bytes -= size;
    outbox->sent_of_first += size;
    while (outbox->count > 0 && outbox->sent_of_first >= parcel_size(parcel_at(outbox, 0))) {
        outbox->sent_of_first -= parcel_size(parcel_at(outbox, 0));
        if (outbox->charged_count > 0)
            refund(outbox, parcel_at(outbox, 0));
        parcel_release(parcel_at(outbox, 0));
        outbox->first++;
        outbox->count--;
    }
}

bool outbox_send(Outbox *outbox, int fd, SSL *tls) {
    while (outbox->count > 0) {
        struct iovec pieces[MAX_PIECES];
        size_t offered;
        struct msghdr message = {.msg_iov = pieces, .msg_iovlen = gather(outbox, pieces, &offered)};
        ssize_t sent = tls ? send_record(tls, pieces, message.msg_iovlen, &offered)
                           : sendmsg(fd, &message, MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN || errno == EINTR;
        discard(outbox, (size_t)sent);
        if ((size_t)sent < offered)
            return true;
    }
    /* An idle connection must stay small. */
    if (outbox->capacity > 4 * SMALL_RING)
        outbox_free(outbox);
    return true;
}

void outbox_free(Outbox *outbox) {
    discard(outbox, outbox->unsent_bytes);
    free(outbox->parcels);
    *outbox = (Outbox){.unread = outbox->unread};
}
