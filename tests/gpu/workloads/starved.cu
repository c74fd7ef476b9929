// What an ordinary nvcc program does on first use, each time with the card full of freed memory.
#include <cstdio>
#include <cstdlib>

#include <cublas_v2.h>

__device__ char table[96 << 20];

__global__ void use_table()
{
    table[threadIdx.x] = 1;
}

__global__ void use_local_memory(int at)
{
    volatile char scratch[8192];
    scratch[at] = 1;
    if (scratch[at + 1] == 77 && at < 0)
        __trap();
}

static void free_nearly_all()
{
    size_t free_bytes, total;
    void *block;
    if (cudaMemGetInfo(&free_bytes, &total) || cudaMalloc(&block, free_bytes - (8 << 20)) ||
        cudaFree(block))
        exit(1);
}

static void print_errors(const char *what)
{
    int launch = cudaGetLastError();
    printf("%s: %d %d\n", what, launch, cudaDeviceSynchronize());
}

int main()
{
    free_nearly_all();
    use_table<<<1, 32>>>();
    print_errors("a module loaded lazily");

    free_nearly_all();
    use_local_memory<<<1, 32>>>(0);
    print_errors("local memory");

    cublasHandle_t blas;
    free_nearly_all();
    printf("cublasCreate: %d\n", cublasCreate(&blas));

    const int side = 512;
    const float one = 1;
    float *matrices;
    cudaMalloc(&matrices, 2 * side * side * sizeof(float));
    free_nearly_all();
    printf("cublasSgemm: %d\n",
           cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, matrices, side,
                       matrices, side, &one, matrices + side * side, side));
    print_errors("after cuBLAS");

    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    for (int node = 0; node < 10000; node++)
        use_table<<<1, 32, 0, stream>>>();
    cudaStreamEndCapture(stream, &graph);
    free_nearly_all();
    printf("cudaGraphInstantiate: %d\n", cudaGraphInstantiate(&executable, graph));
    cudaGraphLaunch(executable, stream);
    print_errors("the graph");
}
