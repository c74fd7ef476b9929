// Work that only makes calls. The time is for one allocation and one free, one round or one launch.
#include <atomic>
#include <fstream>
#include <utility>
#include <vector>

#include "../../random.h"
#include "work.h"

namespace
{

constexpr double turn_microseconds = 10'000;

struct block {
    void *address;
    size_t size;
};

// Returns how many steps fitted into the time.
template <typename function> size_t repeat_for(double microseconds, size_t most, function step)
{
    constexpr size_t steps_between_clocks = 16;
    size_t steps = 0;
    for (stopwatch watch; steps < most && watch.microseconds() < microseconds;)
        for (size_t i = 0; i < steps_between_clocks; i++, steps++)
            step();
    return steps;
}

__global__ void do_nothing()
{
}

__global__ void pass_through(unsigned *block, unsigned word, unsigned *result)
{
    *static_cast<volatile unsigned *>(block) = word;
    *result = *static_cast<volatile unsigned *>(block);
}

} // namespace

work pairs(allocator &memory, size_t size, size_t threads)
{
    return [&memory, size, threads] {
        std::atomic<size_t> count;
        double elapsed = 0;
        for (double length : {turn_microseconds / 10, turn_microseconds}) {
            count = 0;
            elapsed = on_threads(threads, [&](size_t, cudaStream_t stream) {
                count += repeat_for(length, SIZE_MAX, [&] {
                    memory.release(memory.allocate(size, stream), size, stream);
                });
            });
        }
        return measurement{elapsed / count, 0};
    };
}

work churn(allocator &memory, size_t count)
{
    return [&memory, count, blocks = std::vector<block>(), state = uint64_t{1},
            next = size_t{0}]() mutable {
        auto new_block = [&] {
            size_t size = random_size(&state, 12) * 256;
            return block{memory.allocate(size, nullptr), size};
        };
        auto replace_one = [&] {
            // Drawn a step ahead, so that our own cache miss is not timed as the allocator's.
            block &victim = blocks[std::exchange(next, random_below(&state, count))];
            __builtin_prefetch(&blocks[next]);
            memory.release(victim.address, victim.size, nullptr);
            victim = new_block();
        };
        // Time-limited, which leaves the slowest allocators less fragmented than the others.
        bool first = blocks.empty();
        while (blocks.size() < count)
            blocks.push_back(new_block());
        repeat_for(first ? 1e6 : turn_microseconds / 10, 3 * count, replace_one);

        stopwatch watch;
        size_t steps = repeat_for(turn_microseconds, SIZE_MAX, replace_one);
        return measurement{watch.microseconds() / steps, 0};
    };
}

work replay(allocator &memory, const char *steps_path)
{
    std::vector<std::pair<char, size_t>> steps;
    std::ifstream file(steps_path);
    for (std::pair<char, size_t> step; file >> step.first >> step.second;)
        steps.push_back(step);
    if (steps.empty())
        fail("no steps to replay");

    return [&memory, steps] {
        std::vector<block> blocks;
        blocks.reserve(steps.size());
        stopwatch watch;
        for (auto [sign, number] : steps) {
            if (sign == '+')
                blocks.push_back({memory.allocate(number, nullptr), number});
            else
                memory.release(blocks.at(number).address, blocks[number].size, nullptr);
        }
        return measurement{watch.microseconds() / blocks.size(), 0};
    };
}

// An allocation, a kernel, the free and a synchronise.
work rounds(allocator &memory, size_t size)
{
    unsigned *result;
    check(cudaMallocHost(&result, sizeof *result));
    return [&memory, size, result, turn = 0U]() mutable {
        auto round = [&] {
            auto *block = static_cast<unsigned *>(memory.allocate(size, nullptr));
            pass_through<<<1, 1>>>(block, turn, result);
            memory.release(block, size, nullptr);
            check(cudaStreamSynchronize(nullptr));
        };
        turn++;
        repeat_for(turn_microseconds / 10, SIZE_MAX, round);
        stopwatch watch;
        size_t steps = repeat_for(turn_microseconds, SIZE_MAX, round);
        return measurement{watch.microseconds() / steps, *result};
    };
}

// In bursts that the driver's queue can hold, so that the time is the host's.
work launches(size_t count)
{
    return [count] {
        constexpr size_t burst = 100;
        double elapsed = 0;
        for (size_t launched = 0; launched < count; launched += burst) {
            check(cudaDeviceSynchronize());
            stopwatch watch;
            for (size_t i = 0; i < burst; i++)
                do_nothing<<<1, 1>>>();
            elapsed += watch.microseconds();
        }
        return measurement{elapsed / count, 0};
    };
}
