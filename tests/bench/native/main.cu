// Usage: worker ALLOCATOR (pairs SIZE THREADS | churn BLOCKS | replay STEPS | sorts THREADS
// | rounds SIZE | launches COUNT)
// Speaks the protocol of ../worker.py.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#include "work.h"

void fail(const char *reason)
{
    std::fprintf(stderr, "%s\n", reason);
    std::_Exit(1);
}

double on_threads(size_t threads, const std::function<void(size_t thread, cudaStream_t)> &run)
{
    static std::vector<cudaStream_t> streams;
    while (threads > 1 && streams.size() < threads)
        check(cudaStreamCreateWithFlags(&streams.emplace_back(), cudaStreamNonBlocking));

    std::atomic<size_t> arrived{1};
    std::vector<std::thread> others;
    for (size_t thread = 1; thread < threads; thread++)
        others.emplace_back([&, thread] {
            check(cudaSetDevice(0));
            for (arrived++; arrived < threads;)
                std::this_thread::yield();
            run(thread, streams[thread]);
        });
    while (arrived < threads)
        std::this_thread::yield();

    stopwatch watch;
    run(0, threads > 1 ? streams[0] : nullptr);
    for (std::thread &other : others)
        other.join();
    check(cudaDeviceSynchronize());
    return watch.microseconds();
}

static work choose_work(const std::vector<std::string> &words)
{
    if (words.size() < 4)
        fail("too few arguments");
    allocator &memory = *make_allocator(words[1].c_str());
    if (words[2] == "pairs")
        return pairs(memory, std::stoull(words[3]), std::stoull(words.at(4)));
    if (words[2] == "churn")
        return churn(memory, std::stoull(words[3]));
    if (words[2] == "replay")
        return replay(memory, words[3].c_str());
    if (words[2] == "rounds")
        return rounds(memory, std::stoull(words[3]));
    if (words[2] == "launches")
        return launches(std::stoull(words[3]));
    if (words[2] == "sorts")
        return sorts(memory, std::stoull(words[3]));
    fail("no such work");
}

int main(int argc, char **argv)
{
    check(cudaSetDevice(0));
    work turn = choose_work({argv, argv + argc});
    std::puts("ready");
    std::fflush(stdout);
    while (std::getchar() != EOF) {
        measurement measured = turn();
        std::printf("%f %u\n", measured.microseconds, measured.result);
        std::fflush(stdout);
    }
}
