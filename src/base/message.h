/* Lines on standard error that cannot harm the host program. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* Text built in pieces and sent with one write, so that ranks and threads do not interleave. */
struct message {
    char text[2048];
    size_t length;
};

/* Starts a new line, with the "gpupool: " prefix. What does not fit is cut. */
__attribute__((format(printf, 2, 3))) void message_line(struct message *message, const char *format,
                                                        ...);

/* Goes on with the current line. */
__attribute__((format(printf, 2, 3))) void message_add(struct message *message, const char *format,
                                                       ...);

/* Adds a user's text, shortened, and with control characters escaped. */
void message_add_user_text(struct message *message, const char *text, size_t length);

/* Adds a path as a shell would need it. */
void message_add_path(struct message *message, const char *path);

/* Keeps errno, raises no SIGPIPE, and is not a cancellation point. Hold no lock. */
void message_send(struct message *message);

/* The same, for whole lines that have their prefixes. */
void message_send_lines(const char *lines, size_t length);

/* For the command, around reading that is allowed to fail. */
void message_mute(bool muted);

/* Two arguments for a format: the count, and the word that suits it. */
#define PLURAL(count, one, many) (count), (count) == 1 ? (one) : (many)

#define MESSAGE(...)                          \
    do {                                      \
        struct message one_line = {0};        \
        message_line(&one_line, __VA_ARGS__); \
        message_send(&one_line);              \
    } while (0)

/* As MESSAGE, the first time that this place in the source is reached. */
#define MESSAGE_ONCE(...)                           \
    do {                                            \
        static atomic_flag sent = ATOMIC_FLAG_INIT; \
        if (!atomic_flag_test_and_set(&sent))       \
            MESSAGE(__VA_ARGS__);                   \
    } while (0)
