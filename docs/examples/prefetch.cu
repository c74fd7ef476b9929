// Copies the next batch to the device while the current one computes, and times what that saves.
//
//     nvcc -arch=native prefetch.cu -o prefetch $(pkg-config --cflags --libs gpupool)
#include <gpupool.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>

constexpr int steps = 100;
constexpr int batches = 3;
constexpr size_t length = 16 << 20;
constexpr size_t bytes = length * sizeof(unsigned);

static unsigned *on_host[batches];
static unsigned *on_device[2];
static unsigned *checksum;
static gpupool_transfer *transfer;
static cudaStream_t compute;

static void fail_if(bool failed, const char *reason)
{
    if (failed) {
        std::fprintf(stderr, "%s\n", reason);
        std::exit(1);
    }
}

static void check(gpupool_status status)
{
    fail_if(status != GPUPOOL_OK, gpupool_message());
}

static void check(cudaError_t error)
{
    fail_if(error != cudaSuccess, cudaGetErrorString(error));
}

static unsigned *allocate(size_t size, unsigned flags)
{
    void *block;
    check(gpupool_alloc(&block, size, 0, flags));
    return static_cast<unsigned *>(block);
}

// Stands for a training step. More rounds make it longer.
__global__ void digest(const unsigned *batch, int rounds, unsigned *sum)
{
    unsigned value = batch[blockIdx.x * blockDim.x + threadIdx.x];
    for (int round = 0; round < rounds; round++)
        value = (value ^ value >> 15) * 2654435761U;
    if (value % 4096 == 0)
        atomicAdd(sum, value / 4096);
}

static void fetch_batch(int step)
{
    check(gpupool_transfer_copy(transfer, GPUPOOL_TO_DEVICE, on_device[step % 2],
                                on_host[step % batches], bytes));
    check(gpupool_transfer_record(transfer, GPUPOOL_TO_DEVICE));
}

static void compute_batch(int step, int rounds)
{
    digest<<<length / 256, 256, 0, compute>>>(on_device[step % 2], rounds, checksum);
}

// The host never waits. Only the place of the sync point decides whether copies overlap.
static void train(int step, int rounds, bool prefetch)
{
    if (step == 0)
        fetch_batch(0);
    check(gpupool_transfer_hold_compute(transfer, GPUPOOL_TO_DEVICE, compute));
    // The next batch's buffer is free as soon as the step before this one has ended.
    if (prefetch)
        check(gpupool_transfer_mark_compute(transfer, compute));
    compute_batch(step, rounds);
    if (!prefetch)
        check(gpupool_transfer_mark_compute(transfer, compute));
    check(gpupool_transfer_follow_compute(transfer, GPUPOOL_TO_DEVICE));
    if (step + 1 < steps)
        fetch_batch(step + 1);
}

struct run {
    double milliseconds; // for each step
    unsigned checksum;
};

template <typename Step> static run time_steps(Step do_step)
{
    check(cudaMemsetAsync(checksum, 0, sizeof *checksum, compute));
    auto start = std::chrono::steady_clock::now();
    for (int step = 0; step < steps; step++)
        do_step(step);
    check(cudaGetLastError());
    check(cudaDeviceSynchronize());
    std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    run result{elapsed.count() / steps};
    check(cudaMemcpy(&result.checksum, checksum, sizeof *checksum, cudaMemcpyDeviceToHost));
    return result;
}

int main()
{
    for (int batch = 0; batch < batches; batch++) {
        on_host[batch] = allocate(bytes, GPUPOOL_PINNED);
        std::iota(on_host[batch], on_host[batch] + length, batch * length);
    }
    for (unsigned *&buffer : on_device)
        buffer = allocate(bytes, GPUPOOL_DEDICATED);
    checksum = allocate(sizeof *checksum, 0);
    check(gpupool_transfer_create(&transfer, 0, GPUPOOL_OWN_STREAMS));
    check(cudaStreamCreateWithFlags(&compute, cudaStreamNonBlocking));

    // Makes a step as long as a copy.
    double copying = time_steps(fetch_batch).milliseconds;
    double computing = copying;
    int rounds = 200;
    for (int attempt = 0; attempt < 4; attempt++) {
        rounds = static_cast<int>(rounds * copying / computing) + 1;
        computing = time_steps([=](int step) { compute_batch(step, rounds); }).milliseconds;
    }

    run in_turn = time_steps([=](int step) { train(step, rounds, false); });
    run prefetched = time_steps([=](int step) { train(step, rounds, true); });
    fail_if(prefetched.checksum != in_turn.checksum, "the results differ");
    std::printf("copy alone: %.3f ms\ncompute alone: %.3f ms\n", copying, computing);
    std::printf("in turn: %.3f ms\nprefetched: %.3f ms\n", in_turn.milliseconds,
                prefetched.milliseconds);
    std::printf("%.1f%% of the copy time is hidden\n",
                100 * (1 - (prefetched.milliseconds - computing) / copying));
    check(gpupool_transfer_destroy(transfer));
}
