// A program with the static runtime, and Thrust's allocator between it and its memory.
#include <thrust/device_vector.h>

namespace app
{
__attribute__((noinline)) size_t hold()
{
    thrust::device_vector<int> keys(1 << 24); // Thrust
    void *scratch;
    cudaMalloc(&scratch, 1 << 20); // direct
    return keys.size();
}
} // namespace app

int main()
{
    return app::hold() == 0;
}
