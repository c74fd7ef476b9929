/* Usage: scenarios NAME, or scenarios --list. */
#include "scenario.h"

#include <stdio.h>
#include <string.h>

static struct {
    const char *name;
    const char *file;
    unsigned traits;
    void (*run)(void);
} scenarios[512];
static size_t scenario_count;

static const char *const audience_names[] = {"both", "pooled", "compared", "helper"};

void scenario_register(const char *name, const char *file, unsigned traits, void (*run)(void))
{
    scenarios[scenario_count].name = name;
    scenarios[scenario_count].file = file;
    scenarios[scenario_count].traits = traits;
    scenarios[scenario_count++].run = run;
}

int main(int argc, char **argv)
{
    bool listing = argc == 2 && strcmp(argv[1], "--list") == 0;
    for (size_t i = 0; argc == 2 && i < scenario_count; i++) {
        if (listing) {
            unsigned traits = scenarios[i].traits;
            printf("%s %s %s%s%s%s\n", scenarios[i].name, audience_names[traits % WHOLE_CARD],
                   strrchr(scenarios[i].file, '/') + 1, traits & WHOLE_CARD ? " whole_card" : "",
                   traits & WAITING_FREES ? " waiting_frees" : "",
                   traits & ORDINARY_SEGMENTS ? " ordinary_segments" : "");
        } else if (strcmp(argv[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            return 0;
        }
    }
    return listing ? 0 : 2;
}
