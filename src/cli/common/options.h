/* A command's flags: its own, and those that the table of settings gives. */
#pragma once

#include "base/settings.h"

enum {
    EXIT_USAGE = 2
};

struct flag {
    const char *name;
    char letter;          /* or 0 */
    const char *argument; /* its name in the help, or NULL for none */
    const char *help;
    const char **value; /* gets the argument, or the name where there is none */
};

struct command {
    const char *name;
    const char *operands;
    const char *summary;
    int (*run)(char **operands, size_t count);
    const struct flag *flags; /* ends with one that has no name; may be NULL */
    /* A flag for a setting sets its environment variable. May be NULL. */
    bool (*takes_setting)(const struct setting *setting);
    bool ends_at_first_operand;
};

/* Reads the flags after argv[0], and runs the command or prints its help. Gives the exit status. */
int options_run(const struct command *command, int argc, char **argv);

/* Prints one line, and gives the exit status for it. */
int options_misuse(const struct command *command, const char *problem);

/* Lays the environment over `settings`. False, with a line for each, where any variable is bad. */
bool options_take_settings(struct settings *settings);
