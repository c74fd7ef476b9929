#include "cli/analysis/tensors.h"

#include "base/size.h"

struct snapshot tensors_take_snapshot(struct tensor_account *tensors)
{
    struct snapshot taken = tensors->next;
    tensors->next = (struct snapshot){.tensors = taken.tensors};
    return taken;
}

void tensors_add(struct tensor_account *tensors, const struct event *event, struct stacks *stacks)
{
    if (event->type == EVENT_HOLDER) {
        snapshot_add(&tensors->next, event->role,
                     (struct holder_row){stacks_keep_name(stacks, event->name), event->size,
                                         event->growth, event->steps, event->basis,
                                         .cached = event->cached});
    } else if (event->type == EVENT_PEAK) {
        tensors->peak_in_use = event->size;
        tensors->at_peak = tensors_take_snapshot(tensors);
    } else {
        tensors->next.tensors = (struct tensor_totals){true,
                                                       event->allocated,
                                                       event->reserved,
                                                       event->idle,
                                                       event->in_graphs,
                                                       event->in_blocks,
                                                       .swings = event->swings};
        tensors->allocations += event->count;
        tensors->peak = size_max(tensors->peak, size_max(event->most, event->allocated));
        tensors->peak_reserved =
            size_max(tensors->peak_reserved, size_max(event->most_reserved, event->reserved));
    }
}
