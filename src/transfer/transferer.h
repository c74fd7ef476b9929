/*
 * Asynchronous copies in three lanes, each with its own record. The calls do as those in gpupool.h
 * say, and need the transferer's context current. Hold no lock.
 */
#pragma once

#include "transfer/streams.h"

enum lane_name {
    LANE_TO_DEVICE,
    LANE_TO_HOST,
    LANE_ON_DEVICE,
    LANES
};

struct lane {
    enum lane_name name;
    CUstream stream;
    CUevent next_start; /* apart from `start`, so that new copies leave the last time readable */
    CUevent start;
    CUevent end;
    bool has_next_start;
    bool has_record;
};

struct transferer {
    CUcontext context;
    unsigned long long context_id;
    struct streams *streams;
    struct lane lanes[LANES];
    CUevent sync_point;
};

/* In the current context. After a failure there is nothing to close. */
CUresult transferer_open(struct transferer *transferer, bool own_streams);

/* These two need no current context. */
bool transferer_context_lives(const struct transferer *transferer);
void transferer_close(struct transferer *transferer);

CUresult lane_copy(struct lane *lane, void *to, const void *from, size_t size);
CUresult lane_record(struct lane *lane);
CUresult lane_query(const struct lane *lane);
CUresult lane_wait(const struct lane *lane, bool spin);
CUresult lane_elapsed(const struct lane *lane, double *seconds);

/* Order between the program's stream and ours: hold_compute, mark_compute and follow_compute. */
CUresult lane_hold(const struct lane *lane, CUstream compute);

CUresult transferer_mark(const struct transferer *transferer, CUstream compute);
CUresult transferer_follow(const struct transferer *transferer, const struct lane *lane);
