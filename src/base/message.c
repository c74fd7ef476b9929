#include "base/message.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/size.h"
#include "base/text.h"

enum {
    LONGEST_USER_TEXT = 80
};

/* Leaves the last byte free, for the closing newline. */
__attribute__((format(printf, 2, 0))) static void append(struct message *message,
                                                         const char *format, va_list arguments)
{
    size_t room = sizeof message->text - message->length;
    int wanted = vsnprintf(message->text + message->length, room, format, arguments);
    if (wanted > 0)
        message->length += size_min((size_t)wanted, room - 1);
}

void message_add(struct message *message, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append(message, format, arguments);
    va_end(arguments);
}

void message_line(struct message *message, const char *format, ...)
{
    message_add(message, "%sgpupool: ", message->length ? "\n" : "");
    va_list arguments;
    va_start(arguments, format);
    append(message, format, arguments);
    va_end(arguments);
}

void message_add_user_text(struct message *message, const char *text, size_t length)
{
    for (size_t i = 0; i < size_min(length, LONGEST_USER_TEXT); i++) {
        unsigned char byte = (unsigned char)text[i];
        /* Bytes past ASCII too: they can be terminal controls, or an invisible stray space. */
        if (byte < ' ' || byte > '~')
            message_add(message, "\\x%02x", byte);
        else
            message_add(message, "%c", byte);
    }
    if (length > LONGEST_USER_TEXT)
        message_add(message, "...");
}

void message_add_path(struct message *message, const char *path)
{
    struct text text = {message->text, message->length, sizeof message->text};
    text_add_shell_word(&text, parse_span(path));
    message->length = text.length;
}

/* False where nobody reads standard error any more. */
static bool write_to_stderr(const char *text, size_t length)
{
    while (length > 0) {
        ssize_t written = write(STDERR_FILENO, text, length);
        if (written < 0 && errno == EINTR)
            continue;
        if (written <= 0)
            return errno != EPIPE;
        text += written;
        length -= (size_t)written;
    }
    return true;
}

static void write_without_sigpipe(const char *text, size_t length)
{
    sigset_t sigpipe;
    sigset_t saved_mask;
    sigset_t already_pending;
    sigemptyset(&sigpipe);
    sigaddset(&sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe, &saved_mask);
    sigpending(&already_pending);
    if (!write_to_stderr(text, length) && !sigismember(&already_pending, SIGPIPE))
        sigtimedwait(&sigpipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &saved_mask, NULL);
}

static bool is_muted;

void message_mute(bool muted)
{
    is_muted = muted;
}

void message_send_lines(const char *lines, size_t length)
{
    ASSERT_MAY_BLOCK();
    if (is_muted)
        return;
    int saved_errno = errno;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    write_without_sigpipe(lines, length);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

void message_send(struct message *message)
{
    ASSERT_MAY_BLOCK();
    if (message->length == 0)
        return;
    message->text[message->length] = '\n';
    message_send_lines(message->text, message->length + 1);
    message->length = 0;
}
