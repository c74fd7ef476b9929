// The kinds of work that the native worker can time.
#pragma once

#include <chrono>
#include <functional>

#include "allocator.h"

struct measurement {
    double microseconds;
    unsigned result; // what was computed, which must not depend on the allocator
};

// Each call is one timed turn. The first also does the setting up.
using work = std::function<measurement()>;

work pairs(allocator &memory, size_t size, size_t threads);
work churn(allocator &memory, size_t blocks);
work replay(allocator &memory, const char *steps_path);
work rounds(allocator &memory, size_t size);
work launches(size_t count);
work sorts(allocator &memory, size_t threads);

class stopwatch
{
    std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();

  public:
    double microseconds() const
    {
        return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
            .count();
    }
};

// Starts the threads together, and returns the microseconds until the last has finished. One thread
// uses the default stream; several have a stream each.
double on_threads(size_t threads, const std::function<void(size_t thread, cudaStream_t)> &run);
