/* Counts gpupool's own host allocations, and fails those in a range. */
#pragma once

struct host_allocator {
    _Atomic long calls;
    _Atomic long unfreed;
    _Atomic long fail_from;
    _Atomic long fail_until;
};
