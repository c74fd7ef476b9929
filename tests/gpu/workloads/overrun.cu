// Writes just past a block, into where a pool would have room to spare.
__global__ void overrun(int *block, int count)
{
    block[count] = 1;
}

int main()
{
    int *block;
    cudaMalloc(&block, 100 * sizeof(int));
    overrun<<<1, 1>>>(block, 100);
    cudaDeviceSynchronize();
}
