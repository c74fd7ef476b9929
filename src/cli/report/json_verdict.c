/* The verdict and PyTorch's tensors, for programs. */
#include "cli/analysis/shortage.h"
#include "cli/common/json_out.h"
#include "cli/report/json.h"

static void put_rows(json_object *object, const char *name, const struct holder_rows *rows)
{
    json_object *list = json_out_put_array(object, name);
    for (const struct holder_row *row = rows->of; row < rows->of + rows->count; row++) {
        json_object *item = json_out_append_object(list);
        json_out_put_text(item, "name", row->name);
        json_out_put_count(item, "bytes", row->bytes);
        json_out_put_text(item, "basis", event_basis_words[row->basis]);
        json_out_put_count(item, "growth_bytes", row->growth);
        json_out_put_count(item, "steps", row->steps);
    }
}

static void put_snapshot(json_object *object, const struct snapshot *snapshot)
{
    put_rows(object, "lines", &snapshot->rows[ROLE_LINE]);
    put_rows(object, "inner_lines", &snapshot->rows[ROLE_INNER_LINE]);
    put_rows(object, "libraries", &snapshot->rows[ROLE_LIBRARY]);
}

static void put_if(json_object *object, const char *name, bool is_known, uint64_t count)
{
    json_out_put(object, name, is_known ? json_out_count(count) : NULL);
}

static void put_roles(json_object *object, const struct inspection *inspection)
{
    static const char *const names[PURPOSES] = {"weights",     "gradients", "optimizer",
                                                "activations", "kv_cache",  "other"};
    json_object *roles =
        json_out_put(object, "roles", inspection_total(inspection) ? json_out_object() : NULL);
    for (enum purpose purpose = 0; roles && purpose < PURPOSES; purpose++)
        json_out_put_count(roles, names[purpose], inspection->roles[purpose]);
}

json_object *report_json_verdict(const struct account *account)
{
    json_object *object = json_out_object();
    struct shortage shortage = shortage_of(account);
    const struct event *oom = &shortage.oom;
    struct tensor_totals tensors = shortage.snapshot.tensors;
    struct verdict verdict;
    verdict_judge(&shortage, &verdict);
    json_out_put_text(object, "cause", verdict_cause_words[verdict.cause]);
    json_out_put_text(object, "why", verdict.why);
    json_out_put_text(object, "remedy", verdict.remedy);
    json_out_put_count(object, "size", oom->size);
    json_out_put_text(object, "line", snapshot_name(&shortage.snapshot, ROLE_ASKING_LINE));
    json_out_put_text(object, "library", snapshot_name(&shortage.snapshot, ROLE_ASKING_LIBRARY));
    put_if(object, "tensor_bytes", tensors.are_seen, tensors.live);
    put_if(object, "framework_cached_bytes", tensors.are_seen, tensor_totals_cached(tensors));
    json_out_put_count(object, "gpupool_bytes", shortage_spare_bytes(&shortage));
    json_out_put_count(object, "spilled_bytes", oom->spilled);
    put_if(object, "others_bytes", oom->used, shortage_others_bytes(&shortage));
    put_if(object, "free_bytes", oom->used, shortage_card_free(&shortage));
    put_roles(object, &shortage.inspection);
    put_if(object, "needed_bytes", shortage.inspection.needed, shortage.inspection.needed);
    put_if(object, "fitting_batch", verdict.fitting_batch, verdict.fitting_batch);
    put_snapshot(object, &shortage.snapshot);
    return object;
}

void report_json_tensors(json_object *object, const struct account *account)
{
    const struct tensor_account *tensors = &account->tensors;
    uint64_t limit = shortage_policy_of(account).limit;
    put_if(object, "limit_bytes", limit != SIZE_UNLIMITED, limit);
    json_object *peak =
        json_out_put(object, "peak_in_use", tensors->peak_in_use ? json_out_object() : NULL);
    if (peak) {
        json_out_put_count(peak, "bytes", tensors->peak_in_use);
        put_snapshot(peak, &tensors->at_peak);
    }
    json_object *totals =
        json_out_put(object, "tensors", tensors_are_seen(tensors) ? json_out_object() : NULL);
    if (!totals)
        return;
    json_out_put_count(totals, "allocations", tensors->allocations);
    json_out_put_count(totals, "failures", tensors->failures);
    json_out_put_count(totals, "bytes", tensors->next.tensors.live);
    json_out_put_count(totals, "reserved_bytes", tensors->next.tensors.reserved);
    json_out_put_count(totals, "peak_bytes", tensors->peak);
    json_out_put_count(totals, "peak_reserved_bytes", tensors->peak_reserved);
}
