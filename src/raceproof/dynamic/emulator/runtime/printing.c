// printf. The format never reaches the host's printf: this only fetches it and its arguments, for Python to join.

enum { MAX_TEXT = 4096, MAX_ARGUMENTS = 32, MAX_PRINTED = 1 << 20 };

static u64 read_text(u64 address, char *text, u32 site) {
    u64 length = 0;
    while (length < MAX_TEXT && (text[length] = rp_load(address + length, 1, site))) length++;
    return length;
}

// The event is a length and that many bytes: the format, and then each argument as text, all ended by zeros.
EXPORT u32 rp_print(u64 format, u64 arguments, u32 site) {
    static char text[(MAX_ARGUMENTS + 1) * (MAX_TEXT + 1)];
    static u64 printed;
    u64 format_length = read_text(format, text, site), used = format_length, offset = 0;
    u32 count = 0;
    text[used++] = 0;
    for (char *at = text; (at = strchr(at, '%')) && count < MAX_ARGUMENTS;) {
        u64 modifiers = strspn(++at, "-+ #0123456789.*hlLjzt");
        char *end = at + modifiers;
        if (!*end) break;
        bool wide = strchr("aAeEfFgGps", *end) || strcspn(at, "ljzt") < modifiers;
        for (; at <= end && count < MAX_ARGUMENTS; at++) {
            if (at < end ? *at != '*' : *at == '%') continue;
            u32 size = at == end && wide ? 8 : 4;
            offset = (offset + size - 1) / size * size;
            u64 value = rp_load(arguments + offset, size, site);
            offset += size;
            count++;
            if (*at == 's') used += value ? read_text(value, text + used, site) : 0;
            for (int digit = 15; *at != 's' && digit >= 0; digit--)
                text[used++] = "0123456789abcdef"[value >> 4 * digit & 15];
            text[used++] = 0;
        }
    }
    if ((printed += used) <= MAX_PRINTED) {
        u64 *event = add_event(EVENT_PRINT, 1 + (used + 7) / 8);
        event[0] = used;
        memcpy(event + 1, text, used);
    }
    return count;
}
