#include "cli/common/host.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

void host_out_of_memory(void)
{
    MESSAGE("out of host memory");
    exit(EXIT_FAILURE);
}

void *host_grow(void *array, size_t count, size_t item_size)
{
    bool is_full = (count & (count - 1)) == 0;
    return is_full ? host_must(reallocarray(array, count ? 2 * count : 1, item_size)) : array;
}

char *host_escaped(void (*escape)(struct text *text, struct span string), struct span string)
{
    size_t capacity = (string.length + 1) * TEXT_MOST_GROWTH;
    struct text text = {host_must(malloc(capacity)), 0, capacity};
    escape(&text, string);
    text_end(&text);
    return text.start;
}

char *host_format(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    host_require(length >= 0);
    return text;
}

void host_complain_of(const char *problem, const char *text, const char *remedy)
{
    struct message message = {0};
    message_line(&message, "%s \"", problem);
    message_add_user_text(&message, text, strlen(text));
    message_add(&message, "\": %s", remedy);
    message_send(&message);
}

void host_complain_of_file(const char *path)
{
    const char *cause = strerror(errno);
    OWNED char *shown = host_printable(path);
    MESSAGE("%s: %s", shown, cause);
}
