#include "profile/log/identity.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"

struct host identity_host(void)
{
    struct host host = {0};
    gethostname(host.name, sizeof host.name - 1);
    return host;
}

static bool read_rank(const char *variable, unsigned *rank)
{
    const char *value = getenv(variable);
    return value && parse_count(parse_span(value), INT_MAX, rank);
}

/* Innermost launcher first: torchrun runs under mpirun, and both under Slurm. */
bool identity_rank(unsigned *rank)
{
    static const char *const variables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                            "SLURM_PROCID"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++)
        if (read_rank(variables[i], rank))
            return true;
    return false;
}

bool identity_local_rank(unsigned *rank)
{
    return read_rank("LOCAL_RANK", rank);
}

static const char *word_after(const char *word)
{
    return strchr(word, '\0') + 1;
}

/* Short options can be joined, as in `-um MODULE`. The code after -c is left out. */
static void add_script(struct program *program, const char *word, const char *end)
{
    for (; word < end && word[0] == '-' && word[1]; word = word_after(word)) {
        const char *option = word[1] == '-' ? NULL : strpbrk(word, "cmWX");
        bool has_next_as_value = option ? !option[1] : strcmp(word, "--check-hash-based-pycs") == 0;
        if (has_next_as_value && (word = word_after(word)) >= end)
            return;
        if (option && (*option == 'c' || *option == 'm')) {
            program->words[program->count++] = *option == 'c' ? "-c" : "-m";
            if (*option == 'm')
                program->words[program->count++] = has_next_as_value ? word : option + 1;
            return;
        }
    }
    if (word < end && *word)
        program->words[program->count++] = word;
}

struct program identity_program(char *buffer, size_t size)
{
    int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, buffer, size - 1);
    if (file >= 0)
        close(file);
    if (length <= 0)
        return (struct program){0};
    buffer[length] = '\0';
    struct program program = {{buffer}, 1};
    /* A process that has set its title may have put all its arguments into the first word. */
    if (strchr(buffer, ' ') && access(buffer, F_OK) != 0)
        buffer[strcspn(buffer, " ")] = '\0';
    else if (text_starts_with_any(basename(buffer), ANY_OF("python", "pypy")))
        add_script(&program, word_after(buffer), buffer + length);
    return program;
}
