/* IPC with a second process, which the simulated driver cannot do. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../preload/scenarios/scenario.h"

struct parcel {
    cudaIpcMemHandle_t handle;
    unsigned word;
};

static void import_all(int from)
{
    setenv("GPUPOOL_MODE", "off", 1);
    struct parcel parcel;
    int imported = 0;
    for (; read(from, &parcel, sizeof parcel) == sizeof parcel; imported++) {
        void *block;
        OK(cudaIpcOpenMemHandle(&block, parcel.handle, cudaIpcMemLazyEnablePeerAccess));
        expect_filled(block, parcel.word);
        OK(cudaIpcCloseMemHandle(block));
    }
    EXPECT(imported > 0, true);
}

static void export_all(int to)
{
    const size_t sizes[] = {4 * KIB, 4 * KIB, 4 * MIB, 4 * MIB, 3 * MIB, 100 * MIB};
    free_block(allocate(16 * MIB));
    for (unsigned i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        struct parcel parcel = {.word = 0x01010101 * (i + 1)};
        void *block = allocate(sizes[i]);
        OK(cudaMemset(block, (int)i + 1, sizes[i]));
        OK(cudaDeviceSynchronize());
        cudaError_t error = cudaIpcGetMemHandle(&parcel.handle, block);
        if (error != cudaErrorNotSupported) {
            OK(error);
            EXPECT(write(to, &parcel, sizeof parcel), sizeof parcel);
        }
    }
}

SCENARIO(an_export_is_refused_or_gives_the_right_bytes, BARE_AND_POOLED)
{
    int ends[2];
    int status = -1;
    OK(pipe(ends));
    pid_t importer = fork();
    close(ends[importer ? 0 : 1]);
    if (!importer) {
        import_all(ends[0]);
        return;
    }
    export_all(ends[1]);
    close(ends[1]);
    EXPECT(waitpid(importer, &status, 0), importer);
    OK(status);
}
