#include "transfer/streams.h"

#include <stdlib.h>
#include <utlist.h>

#include "allocator/calls/request.h"
#include "base/lock.h"
#include "driver/driver.h"

static struct lock lock = LOCK_INITIALIZER(LOCK_SHARED_STREAMS);
static struct streams *shared;

static CUresult create_one(CUstream *stream)
{
    return RETRY_ON_OOM(request_in_context(KIND_NONE, 0),
                        DRIVER(cuStreamCreate, stream, CU_STREAM_NON_BLOCKING));
}

static void destroy(struct streams *streams, bool context_lives)
{
    if (context_lives && streams->assign)
        DRIVER(cuStreamDestroy_v2, streams->assign);
    if (context_lives && streams->fetch)
        DRIVER(cuStreamDestroy_v2, streams->fetch);
    free(streams);
}

/* Joins the pair that is listed, or else lists `made`, which may be NULL. */
static struct streams *share(unsigned long long shared_in, struct streams *made)
{
    struct streams *found;
    lock_take(&lock);
    LL_SEARCH_SCALAR(shared, found, shared_in, shared_in);
    if (found)
        found->users++;
    else if (made)
        LL_PREPEND(shared, made);
    lock_release(&lock);
    return found ? found : made;
}

CUresult streams_take(struct streams **streams, unsigned long long shared_in)
{
    if ((*streams = share(shared_in, NULL)))
        return CUDA_SUCCESS;
    struct streams *made = malloc(sizeof *made);
    if (!made)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *made = (struct streams){.shared_in = shared_in, .users = 1};
    CUresult result = create_one(&made->assign);
    if (result == CUDA_SUCCESS && (result = create_one(&made->fetch)) == CUDA_SUCCESS)
        *streams = shared_in ? share(shared_in, made) : made;
    if (*streams != made)
        destroy(made, true);
    return result;
}

void streams_drop(struct streams *streams, bool context_lives)
{
    lock_take(&lock);
    bool is_last = --streams->users == 0;
    if (is_last && streams->shared_in)
        LL_DELETE(shared, streams);
    lock_release(&lock);
    if (is_last)
        destroy(streams, context_lives);
}
