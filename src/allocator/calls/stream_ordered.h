/* Stream-ordered allocations and the graphs that make them, under a limit or a log. Hold no lock.
 */
#pragma once

#include "driver/abi.h"

/* `pool` is NULL for the current pool of the stream's device. */
CUresult stream_ordered_allocate(CUdeviceptr *address, size_t size, const CUmemoryPool *pool,
                                 CUstream stream);

/* Before a graph's launch or upload. Fails where the limit refuses its memory. */
CUresult stream_ordered_admit_graph(CUgraphExec graph, CUstream stream);
