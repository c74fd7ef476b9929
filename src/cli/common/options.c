#include "cli/common/options.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/common/host.h"

enum {
    MOST_OWN_FLAGS = 8,
    MOST_FLAGS = MOST_OWN_FLAGS + SETTINGS_COUNT,
    FIRST_CODE = 256, /* getopt's code for a flag is this plus its place */
    HELP_COLUMN = 28
};

struct flags {
    size_t count;
    struct option_entry {
        struct flag flag;
        const struct setting *setting;
        char name[32];
    } entries[MOST_FLAGS];
};

/* GPUPOOL_MAX_CACHED is --max-cached. */
static void add_setting(struct flags *flags, const struct setting *setting)
{
    struct option_entry *entry = &flags->entries[flags->count++];
    char *name = entry->name;
    for (const char *letter = setting->name + strlen(SETTINGS_PREFIX); *letter; letter++)
        *name++ = (char)(*letter == '_' ? '-' : tolower(*letter));
    entry->flag = (struct flag){entry->name, .argument = "VALUE", .help = setting->help};
    entry->setting = setting;
}

static void gather(struct flags *flags, const struct command *command)
{
    for (const struct flag *flag = command->flags; flag && flag->name; flag++)
        flags->entries[flags->count++].flag = *flag;
    for (const struct setting *setting = settings_table; setting->name; setting++)
        if (command->takes_setting && command->takes_setting(setting))
            add_setting(flags, setting);
    flags->entries[flags->count++].flag = (struct flag){"help", 'h', .help = "print this help"};
}

static bool is_switch(const struct option_entry *entry)
{
    return entry->setting && settings_is_switch(entry->setting);
}

static void print_help(const struct command *command, const struct flags *flags)
{
    printf("Usage: gpupool %s [FLAG...]%s%s\n%s\n\n", command->name, *command->operands ? " " : "",
           command->operands, command->summary);
    for (const struct option_entry *entry = flags->entries; entry < flags->entries + flags->count;
         entry++) {
        const struct flag *flag = &entry->flag;
        int width = flag->letter ? printf("  -%c, ", flag->letter) : printf("  ");
        width += printf("--%s", flag->name);
        if (flag->argument)
            width += is_switch(entry) ? printf("[=on|off]") : printf(" %s", flag->argument);
        printf("%*s %s", HELP_COLUMN - width, "", flag->help);
        if (entry->setting)
            printf(" (%s)", entry->setting->default_value);
        putchar('\n');
    }
    if (command->takes_setting)
        puts("\nA setting's flag overrides its " SETTINGS_PREFIX
             " variable. Its default is in parentheses.\nSizes: 512M, 1.5G, 50% or 0:20G,1:50%. "
             "Times: 500ms or 2s.");
}

int options_misuse(const struct command *command, const char *problem)
{
    MESSAGE("%s; see gpupool %s --help", problem, command->name);
    return EXIT_USAGE;
}

bool options_take_settings(struct settings *settings)
{
    return settings_take_strictly(settings, environ, message_send);
}

static bool set_variable(const struct option_entry *entry, const char *value)
{
    static struct settings trial;
    if (settings_set(&trial, entry->setting, parse_span(value))) {
        host_require(setenv(entry->setting->name, value, true) == 0);
        return true;
    }
    struct message message = {0};
    message_line(&message, "--%s \"", entry->name);
    message_add_user_text(&message, value, strlen(value));
    message_add(&message, "\": ");
    settings_add_expected(&message, entry->setting);
    message_send(&message);
    return false;
}

/* "--stats on CMD" is meant as it reads; in "--stats true", the last word is the command. */
static const char *value_of_switch(int argc, char **argv)
{
    if (optarg)
        return optarg;
    bool follows = optind + 1 < argc && parse_switch(parse_span(argv[optind]), &(bool){0});
    return follows ? argv[optind++] : "on";
}

static const struct option_entry *next_entry(const struct command *command,
                                             const struct flags *flags, int argc, char **argv,
                                             int *code)
{
    struct option options[MOST_FLAGS + 1] = {0};
    char letters[2 * MOST_OWN_FLAGS + 3];
    char *end = stpcpy(letters, command->ends_at_first_operand ? "+:" : ":");
    for (size_t i = 0; i < flags->count; i++) {
        const struct flag *flag = &flags->entries[i].flag;
        int takes = flag->argument ? required_argument : no_argument;
        options[i] =
            (struct option){flag->name, is_switch(&flags->entries[i]) ? optional_argument : takes,
                            .val = FIRST_CODE + (int)i};
        if (flag->letter)
            end += sprintf(end, "%c%s", flag->letter, flag->argument ? ":" : "");
    }
    *code = getopt_long(argc, argv, letters, options, NULL);
    for (size_t i = 0; i < flags->count; i++)
        if (*code == options[i].val || *code == flags->entries[i].flag.letter)
            return &flags->entries[i];
    return NULL;
}

static int refuse_flag(const struct command *command, int code, char **argv)
{
    char letter[] = {'-', (char)optopt, '\0'};
    const char *flag = optopt && optopt < FIRST_CODE ? letter : argv[optind - 1];
    OWNED char *remedy = host_format("see gpupool %s --help", command->name);
    host_complain_of(code == ':' ? "no value after" : "cannot understand", flag, remedy);
    return EXIT_USAGE;
}

int options_run(const struct command *command, int argc, char **argv)
{
    static struct flags flags;
    int code;
    gather(&flags, command);
    for (const struct option_entry *entry;
         (entry = next_entry(command, &flags, argc, argv, &code));) {
        if (entry->setting) {
            if (!set_variable(entry, is_switch(entry) ? value_of_switch(argc, argv) : optarg))
                return EXIT_USAGE;
        } else if (entry->flag.value) {
            *entry->flag.value = entry->flag.argument ? optarg : entry->flag.name;
        } else {
            print_help(command, &flags);
            return EXIT_SUCCESS;
        }
    }
    if (code != -1)
        return refuse_flag(command, code, argv);
    if (!*command->operands && optind < argc)
        return options_misuse(command, "this command takes no arguments");
    return command->run(argv + optind, (size_t)(argc - optind));
}
