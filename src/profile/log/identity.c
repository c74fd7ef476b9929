#include "profile/log/identity.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/parse.h"

struct host identity_host(void)
{
    struct host host = {0};
    gethostname(host.name, sizeof host.name - 1);
    return host;
}

static bool read_rank(const char *variable, unsigned *rank)
{
    const char *value = getenv(variable);
    return value && parse_count(parse_span(value), INT_MAX, rank);
}

/* Innermost launcher first: torchrun runs under mpirun, and both under Slurm. */
bool identity_rank(unsigned *rank)
{
    static const char *const variables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                            "SLURM_PROCID"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++)
        if (read_rank(variables[i], rank))
            return true;
    return false;
}

bool identity_local_rank(unsigned *rank)
{
    return read_rank("LOCAL_RANK", rank);
}
