/* The events of one input, which may hold the logs of several processes, one after another. */
#pragma once

#include "cli/input/lines.h"
#include "cli/input/origin.h"
#include "profile/log/event.h"

/* What goes with a block, a segment or a tensor, from its allocation to its free. */
struct pairing {
    bool is_pooled;       /* a block in a segment */
    bool is_tensor_cache; /* a block that PyTorch may cut tensors from */
    uint64_t address;     /* where a handle was last mapped, or 0 */
    uint64_t note;        /* the visitor's, and at first 0 */
};

struct visitor {
    /* Before each process's events. The origin is the visitor's to free, once they have ended. */
    void (*begin)(void *data, struct origin *origin);
    /*
     * The event's strings last only for the call. A free has its allocation's size and stack. Only
     * those two, and a `map`, have a pairing. Modules, frames and stacks go to the origin instead.
     */
    void (*visit)(void *data, const struct event *event, struct pairing *pairing);
    /* May be NULL. After a process's last event, for each allocation that it never freed. */
    void (*left_live)(void *data, const struct event *allocation, struct pairing *pairing);
    void *data;
    bool takes_csv;
    const char *needs_calls; /* the command's name, if a summary is of no use to it */
};

/*
 * Closes the lines, which may be NULL. False, with a line that names the place and the cause,
 * unless all of them could be read.
 */
bool reader_read(struct lines *lines, const struct visitor *visitor);
