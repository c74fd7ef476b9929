/* gpupool replay. */
#include "cli/replay/replay.h"
#include "cli/commands.h"
#include "cli/common/host.h"

static const char *card_text;
static const char *as_json;

static int replay(char **paths, size_t count)
{
    static struct settings settings;
    struct amount card = {0};
    if (count != 1)
        return options_misuse(&command_replay, "name one log or CSV file, or - for standard input");
    if (card_text && (!parse_amount(parse_span(card_text), &card) || card.bytes == 0 ||
                      card.bytes > REPLAY_LARGEST_CARD))
        return options_misuse(&command_replay, "--card-size must be a size such as 24G, up to 16T");
    settings_reset(&settings);
    if (!options_take_settings(&settings))
        return EXIT_USAGE;
    if (settings.mode == MODE_OFF)
        return options_misuse(&command_replay, "the mode must be pool, fast or observe");
    return replay_input(stdout, paths[0], card.bytes, as_json) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const struct flag flags[] = {
    {"json", .help = "print JSON, for programs", .value = &as_json},
    {"card-size", 0, "SIZE", "the device's memory (the log's, or else 80G)", &card_text},
    {0}};

const struct command command_replay = {
    "replay", "LOG|CSV", "Make a run's calls again under other settings, with no GPU.",
    replay,   flags,     .takes_setting = replay_uses_setting};
