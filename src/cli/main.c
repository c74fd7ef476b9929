/* The gpupool command. */
#include <errno.h>
#include <stdio.h>

#include "cli/commands.h"
#include "cli/common/host.h"

static const struct command *const commands[] = {
    &command_run,    &command_top,    &command_report, &command_export,
    &command_replay, &command_doctor, &command_path,   NULL};

static void print_help(FILE *file)
{
    fputs("Usage: gpupool COMMAND [FLAG...] [ARGUMENT...]\n"
          "A memory pool for CUDA programs, and an account of their GPU memory.\n\n",
          file);
    for (const struct command *const *command = commands; *command; command++)
        fprintf(file, "  %-8s%s\n", (*command)->name, (*command)->summary);
    fputs("\n  gpupool run --log run-%r.jsonl -- python train.py\n"
          "  gpupool report run-*.jsonl\n\n"
          "gpupool COMMAND --help lists its flags, and gpupool --version gives the version.\n",
          file);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    for (const struct command *const *command = commands; *command; command++)
        if (strcmp(argv[1], (*command)->name) == 0)
            return options_run(*command, argc - 1, argv + 1);
    if (strcmp(argv[1], "--version") == 0) {
        puts("gpupool " GPUPOOL_VERSION);
    } else if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_help(stdout);
    } else {
        host_complain_of("no command", argv[1], "see gpupool --help");
        return EXIT_USAGE;
    }
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    int status = dispatch(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    MESSAGE("cannot write the output: %s", strerror(errno));
    return EXIT_FAILURE;
}
