/* The kernel of sim.h in PTX, which the driver compiles, so that these tests need no nvcc. */
#include "scenario.h"

static const char fill_ptx[] = ".version 7.0\n"
                               ".target sm_50\n"
                               ".address_size 64\n"
                               ".visible .entry fill(.param .align 8 .b8 arguments[32])\n"
                               "{\n"
                               "    .reg .u64 target, gate, deadline, now;\n"
                               "    .reg .u32 words, value, opened;\n"
                               "    .reg .pred more;\n"
                               "    ld.param.u64 target, [arguments];\n"
                               "    ld.param.u64 gate, [arguments + 8];\n"
                               "    ld.param.u64 deadline, [arguments + 16];\n"
                               "    ld.param.u32 words, [arguments + 24];\n"
                               "    ld.param.u32 value, [arguments + 28];\n"
                               "    mov.u64 now, %globaltimer;\n"
                               "    add.u64 deadline, deadline, now;\n"
                               "    mov.u32 opened, 0;\n"
                               "wait:\n"
                               "    setp.ne.u64 more, gate, 0;\n"
                               "    @more ld.volatile.u32 opened, [gate];\n"
                               "    mov.u64 now, %globaltimer;\n"
                               "    setp.lt.u64 more, now, deadline;\n"
                               "    setp.eq.and.u32 more, opened, 0, more;\n"
                               "    @more bra wait;\n"
                               "next:\n"
                               "    setp.ne.u32 more, words, 0;\n"
                               "    @!more ret;\n"
                               "    st.global.u32 [target], value;\n"
                               "    add.u64 target, target, 4;\n"
                               "    sub.u32 words, words, 1;\n"
                               "    bra next;\n"
                               "}\n";

_Static_assert(sizeof(struct fill_arguments) == 32, "the PTX has its layout");

static void launch(struct kernels kernels, cudaStream_t stream, struct fill_arguments arguments)
{
    arguments.words = arguments.target ? FILLED_WORDS : 0;
    OK(CU(cuLaunchKernel)(kernels.fill, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&arguments}, NULL));
}

struct kernels load_kernels(void)
{
    struct kernels kernels;
    CUmodule module;
    OK(cudaFree(NULL));
    OK(CU(cuModuleLoadData)(&module, fill_ptx));
    OK(CU(cuModuleGetFunction)(&kernels.fill, module, "fill"));
    OK(CU(cuMemHostAlloc)((void **)&kernels.gate, sizeof(int), CU_MEMHOSTALLOC_DEVICEMAP));
    *kernels.gate = 0;
    fill_after(kernels, NULL, NULL, 0, 0);
    OK(cudaDeviceSynchronize());
    return kernels;
}

void fill_after(struct kernels kernels, cudaStream_t stream, void *block, unsigned word,
                unsigned microseconds)
{
    launch(
        kernels, stream,
        (struct fill_arguments){(CUdeviceptr)block, NULL, microseconds * 1000ULL, .value = word});
}

void fill_slowly(struct kernels kernels, cudaStream_t stream, void *block, unsigned word)
{
    fill_after(kernels, stream, block, word, 40000);
}

void fill_behind_gate(struct kernels kernels, cudaStream_t stream, void *block, unsigned word)
{
    const unsigned long long until_the_test_has_failed = 15000000000;
    __atomic_store_n(kernels.gate, 0, __ATOMIC_SEQ_CST);
    launch(kernels, stream,
           (struct fill_arguments){(CUdeviceptr)block, kernels.gate, until_the_test_has_failed,
                                   .value = word});
}

void open_gate(struct kernels kernels)
{
    __atomic_store_n(kernels.gate, 1, __ATOMIC_SEQ_CST);
}
