#include "result/utf8.h"

#include "base/text.h"

// The size of the character that starts here, or 0 if it is malformed (RFC 3629, section 4).
static size_t character_size(const char *text) {
    const unsigned char *bytes = (const unsigned char *)text;
    unsigned char first = bytes[0];
    if (first < 0x80)
        return 1;
    if (first < 0xC2 || first > 0xF4)
        return 0;
    bool overlong = (first == 0xE0 && bytes[1] < 0xA0) || (first == 0xF0 && bytes[1] < 0x90);
    bool not_a_character = (first == 0xED && bytes[1] > 0x9F) || (first == 0xF4 && bytes[1] > 0x8F);
    size_t size = (size_t)2 + (first >= 0xE0) + (first >= 0xF0);
    for (size_t i = 1; i < size; i++) {
        if (bytes[i] < 0x80 || bytes[i] > 0xBF)
            return 0;
    }
    return overlong || not_a_character ? 0 : size;
}

void utf8_copy(char *copy, size_t room, const char *text) {
    static const char ELLIPSIS[] = "...";
    size_t length = strnlen(text, room);
    size_t end = length < room ? length : room - sizeof ELLIPSIS;
    size_t done = 0;
    while (done < end) {
        size_t size = character_size(text + done);
        if (done + size > end)
            break;
        memcpy(copy + done, size ? text + done : "?", MAX(size, 1));
        done += MAX(size, 1);
    }
    copy[done] = '\0';
    if (done < length)
        memcpy(copy + done, ELLIPSIS, sizeof ELLIPSIS);
}

const char *utf8_clean(Arena *arena, const char *text, size_t longest) {
    size_t room = strnlen(text, longest) + 1;
    char *copy = arena_alloc(arena, room, 1);
    utf8_copy(copy, room, text);
    if (!text_equal(copy, text))
        return copy;
    arena_release(copy);
    return text;
}
