// Device printf as ROCm's HIP does it up to release 7.1: the arguments travel in 8-byte slots, and
// the host formats one conversion at a time. It has that runtime's defect, which is to step over a
// string by the length that it printed.
#pragma once

namespace stand_in {

struct Message {
    unsigned long long slots[128] = {};
    unsigned count = 0;

    template <class Integer> void add(Integer value) { slots[count++] = value; }
    void add(float value) { add(double(value)); }
    void add(double value) { __builtin_memcpy(&slots[count++], &value, 8); }

    void add(const char *text) {
        __builtin_strcpy(reinterpret_cast<char *>(slots + count), text);
        count += __builtin_strlen(text) / 8 + 1;
    }

    // In one piece, since several devices may print at once.
    __attribute__((noinline)) int print(const char *format) const {
        char text[1024], spec[32];
        int length = 0;
        for (unsigned next = 0; *format;) {
            if (*format != '%' || *++format == '%') {
                text[length++] = *format++;
                continue;
            }
            if (next >= count) break;
            int letters = __builtin_strcspn(format, "diouxXfFeEgGaAcs") + 1;
            __builtin_snprintf(spec, sizeof spec, "%%%.*s", letters, format);
            format += letters;
            auto put = [&](auto value) { return __builtin_snprintf(text + length, sizeof text - length, spec, value); };
            const unsigned long long *slot = slots + next++;
            if (format[-1] == 's') {
                int printed = put(reinterpret_cast<const char *>(slot));
                length += printed;
                next += printed / 8;
            } else {
                bool is_real = __builtin_strchr("fFeEgGaA", format[-1]);
                length += is_real ? put(*reinterpret_cast<const double *>(slot)) : put(*slot);
            }
        }
        return __builtin_printf("%.*s", length, text);
    }
};

template <class... Arguments> int device_printf(const char *format, Arguments... arguments) {
    Message message;
    (message.add(arguments), ...);
    return message.print(format);
}

}  // namespace stand_in

#define printf stand_in::device_printf
