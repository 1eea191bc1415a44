/* The protocol library, against msgpack-c and known answers. */
#include "protocol/protocol.h"

#include <criterion/criterion.h>
#include <stdlib.h>

static void put_random(Writer *writer, const char *key, unsigned *seed, int depth) {
    static const char filler[70000];
    static const size_t sizes[] = {0, 31, 32, 255, 256, 65535, 65536};
    int choice = rand_r(seed) % (depth < 4 ? 9 : 7);
    unsigned shift = (unsigned)rand_r(seed) % 63;
    size_t size = sizes[(size_t)rand_r(seed) % (sizeof sizes / sizeof *sizes)];
    if (choice == 0)
        put_nil(writer, key);
    else if (choice == 1)
        put_bool(writer, key, shift % 2);
    else if (choice == 2)
        put_uint(writer, key, (uint64_t)1 << shift);
    else if (choice == 3)
        put_int(writer, key, -((int64_t)1 << shift));
    else if (choice == 4)
        put_object(writer, key, &(msgpack_object){MSGPACK_OBJECT_FLOAT64, {.f64 = shift}});
    else if (choice == 5)
        put_bytes(writer, key, filler, size);
    else if (choice == 6)
        put_span(writer, key, (Span){filler, size % 1000});
    if (choice < 7)
        return;
    (choice == 7 ? put_map : put_array)(writer, key);
    for (unsigned i = 0; i < shift % 6; i++)
        put_random(writer, choice == 7 ? "key" : NULL, seed, depth + 1);
    put_end(writer);
}

Test(frame, ends_where_msgpack_c_says_however_the_bytes_arrive) {
    for (unsigned trial = 0; trial < 300; trial++) {
        unsigned seed = trial;
        Writer writer = {0};
        put_random(&writer, NULL, &seed, 0);
        put_nil(&writer, NULL);
        msgpack_unpacked unpacked;
        size_t end = 0;
        msgpack_unpacked_init(&unpacked);
        cr_assert_eq(msgpack_unpack_next(&unpacked, writer.data, writer.size, &end),
                     MSGPACK_UNPACK_SUCCESS);
        FrameScanner scanner = {0};
        for (size_t available = 0; available < end; available += 1 + available / 64)
            cr_assert_eq(frame_scan(&scanner, writer.data, available, end), FRAME_INCOMPLETE);
        cr_assert_eq(frame_scan(&scanner, writer.data, writer.size, end), FRAME_COMPLETE);
        cr_assert_eq(scanner.size, end);
        cr_assert_eq(frame_scan(&(FrameScanner){0}, writer.data, end, end - 1), FRAME_TOO_LARGE);
        msgpack_unpacked_destroy(&unpacked);
        writer_free(&writer);
    }
}

Test(frame, a_declared_length_allocates_nothing) {
    msgpack_zone zone = {0};
    msgpack_object value;
    cr_assert_not(value_unpack("\xdd\x0f\xff\xff\xff\xc0", 6, &zone, &value));
}

static void expect_escape(const char *text, EscapeMode mode, const char *wanted) {
    Writer writer = {0};
    text_escape(&writer, span_of(text), mode);
    writer_append(&writer, "", 1);
    cr_expect_str_eq(writer.data, wanted);
    writer_free(&writer);
}

Test(text, escapes) {
    expect_escape("größe 🔥\n", ESCAPE_INVALID, "größe 🔥\n");
    expect_escape("\xc0\xaf \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82", ESCAPE_INVALID,
                  "\\xc0\\xaf \\xed\\xa0\\x80 \\xf4\\x90\\x80\\x80 \\xe2\\x82");
    expect_escape("a\tb\n\x1b[0m\xc2\x9b", ESCAPE_CONTROL, "a\tb\n\\x1b[0m\\xc2\\x9b");
    expect_escape("a\nb", ESCAPE_LINE, "a\\x0ab");
    expect_escape("\"\\\n<\x01\xff", ESCAPE_JSON, "\\\"\\\\\\n\\u003c\\u0001\\\\xff");
}

Test(text, sizes_and_durations) {
    uint64_t value;
    cr_expect(text_parse_size("2G", &value) && value == (uint64_t)2 << 30);
    cr_expect(text_parse_size("2GiB", &value) && value == (uint64_t)2 << 30);
    cr_expect(text_parse_size("1.5k", &value) && value == 1536);
    cr_expect(text_parse_size("1 G", &value) && value == (uint64_t)1 << 30);
    cr_expect(text_parse_duration("250ms", &value) && value == 250);
    cr_expect(text_parse_duration("0.5", &value) && value == 500);
    const char *wrong[] = {"", "G", "-1", "1e3", "0x10", "1 1G", "nan", "1.2.3", "9999999999T"};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
        cr_expect_not(text_parse_size(wrong[i], &value), "%s", wrong[i]);
}

Test(address, parses_each_kind) {
    Address address;
    cr_assert_null(address_parse("tls:[::1]:7450", &address));
    cr_expect(address.kind == ADDRESS_TLS && address.port == 7450);
    cr_expect_str_eq(address.host, "::1");
    cr_assert_null(address_parse("unix:/a:b", &address));
    cr_expect_str_eq(address.path, "/a:b");
    const char *wrong[] = {"", "unix:", "tcp:", "tcp::1", "tcp:a", "tcp:a:", "tcp:a:-1", "udp:a:1"};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
        cr_expect_not_null(address_parse(wrong[i], &address), "%s", wrong[i]);
}
