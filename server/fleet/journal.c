/* Streams of signed messages that every server reads whole.
 *
 * A flush or a failover loses a stream's end. So each read starts at the last message of the one
 * before, and if that is gone, the reader knows that it must post what it knows again. */
#include "server/fleet/ledger.h"

#include <inttypes.h>
#include <stdlib.h>

#define MESSAGES_AT_ONCE 512

/* An id is two numbers, and XREAD gives the messages after the id that it is given. */
static StreamId id_before(const StreamId *id) {
    char *end;
    uint64_t time = strtoull(id->text, &end, 10);
    uint64_t sequence = *end == '-' ? strtoull(end + 1, NULL, 10) : 0;
    StreamId before = {"0"};
    if (time > 0 || sequence > 0)
        snprintf(before.text, sizeof before.text, "%" PRIu64 "-%" PRIu64, time - (sequence == 0),
                 sequence - 1);
    return before;
}

JournalOutcome journal_read(Fleet *fleet, ValkeyLink *link, Journal *journal,
                            JournalVisitor *visit) {
    for (size_t count = MESSAGES_AT_ONCE; count == MESSAGES_AT_ONCE;) {
        link_send(link, "XREAD COUNT %d STREAMS %s %s", MESSAGES_AT_ONCE, journal->name.text,
                  id_before(&journal->last).text);
        const redisReply *reply = link_receive(link);
        if (!reply || reply->type == REDIS_REPLY_ERROR)
            return JOURNAL_FAILED;
        const redisReply *messages = reply_element(reply_element(reply, 0), 1);
        StreamId first = stream_id_of(reply_element(reply_element(messages, 0), 0));
        count = journal->last.text[0] ? 1 : 0;
        if (count && strcmp(first.text, journal->last.text) != 0) {
            journal->last = (StreamId){0};
            return JOURNAL_LOST;
        }
        for (const redisReply *each; (each = reply_element(messages, count)); count++) {
            Span sealed = reply_text(reply_element(reply_element(each, 1), 1));
            Span message = fleet_unseal(fleet, &journal->name, sealed);
            if (message.data && !visit(fleet, message))
                return JOURNAL_FAILED;
            journal->last = stream_id_of(reply_element(each, 0));
        }
    }
    return JOURNAL_READ;
}

bool journal_post(Fleet *fleet, ValkeyLink *link, const Journal *journal, Span message,
                  int length_limit) {
    Writer sealed = {0};
    fleet_seal(fleet, &journal->name, message, &sealed);
    bool is_sealed = !sealed.failed;
    if (is_sealed && length_limit)
        link_send(link, "XADD %s MAXLEN ~ %d * item %b", journal->name.text, length_limit,
                  sealed.data, sealed.size);
    else if (is_sealed)
        link_send(link, "XADD %s * item %b", journal->name.text, sealed.data, sealed.size);
    writer_free(&sealed);
    return is_sealed && reply_text(link_receive(link)).data;
}
