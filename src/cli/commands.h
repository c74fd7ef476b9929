/* The commands. Each has a file of its name here, which checks its flags and calls on a folder. */
#pragma once

#include "cli/common/options.h"

extern const struct command command_run, command_top, command_report, command_export,
    command_replay, command_doctor, command_path;
