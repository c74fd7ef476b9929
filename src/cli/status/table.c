/* The rows, for a terminal. */
#include <inttypes.h>

#include "base/clock.h"
#include "cli/common/host.h"
#include "cli/common/words.h"
#include "cli/status/rows.h"

enum {
    WIDTH = 80
};

#define ROW "%7s %4s %3s %7s %7s %7s %7s %7s %5s "

/* "5.83G", "601M": at most 5 characters, for any card. */
static struct size_text short_size(uint64_t bytes)
{
    struct size_text out = {"0"};
    double scaled = (double)bytes;
    const char *unit = "BKMGTPE";
    for (; scaled >= 999.5; unit++)
        scaled /= 1024;
    if (bytes > 0)
        snprintf(out.text, sizeof out.text, "%.*f%c",
                 *unit == 'B' ? 0 : (scaled < 9.995) + (scaled < 99.95), scaled, *unit);
    return out;
}

#define SHORT(bytes) (short_size(bytes).text)

/* Past ASCII, a character is taken to be two columns wide, as the widest are. */
static void print_clipped(FILE *out, const char *text, int columns)
{
    const char *end = text;
    const char *before_dots = text;
    for (int used = 0; *end; end++) {
        bool starts_character = (*end & 0xc0) != 0x80;
        if (starts_character && used <= columns - 3)
            before_dots = end;
        used += starts_character ? 1 + ((unsigned char)*end >= 0x80) : 0;
        if (used > columns) {
            fprintf(out, "%.*s...", (int)(before_dots - text), text);
            return;
        }
    }
    fputs(text, out);
}

/* Without the interpreter and the folders, which are alike in most jobs. */
static const char *short_command(const char *command)
{
    for (const char *word = command;; word += strcspn(word, " ") + 1) {
        size_t length = strcspn(word, " ");
        const char *slash = memrchr(word, '/', length);
        const char *name = slash ? slash + 1 : word;
        bool is_skipped = word == command ? strncmp(name, "python", strlen("python")) == 0
                                          : word[0] == '-' && word[1] != 'c';
        if (!is_skipped || !word[length])
            return name;
    }
}

static void print_line(FILE *out, const struct holder_row *line)
{
    const char *mark = line->growth > 0 ? " (growing)" : "";
    int used = fprintf(out, "%24s  ", SHORT(line->bytes));
    print_clipped(out, line->name, WIDTH - used - (int)strlen(mark));
    fprintf(out, "%s\n", mark);
}

static struct size_text rough_time(uint64_t seconds)
{
    static const struct {
        uint64_t seconds;
        const char *name;
    } units[] = {{86400, "days"}, {3600, "hours"}, {60, "minutes"}, {1, "s"}};
    struct size_text out;
    size_t unit = 0;
    while (units[unit].seconds > 1 && seconds < 2 * units[unit].seconds)
        unit++;
    snprintf(out.text, sizeof out.text, "%u %s",
             (unsigned)size_min(seconds / units[unit].seconds, 99999), units[unit].name);
    return out;
}

static bool is_paging(const struct account *account)
{
    return account->spill.moved > 0 && account_off_card(account) > 0;
}

/* Under a framework's own cache there are a few, which are not worth a line. */
static bool has_many_hits(const struct account *account)
{
    return account->hits >= 100;
}

static void print_row(FILE *out, const struct status_row *row)
{
    const struct account *account = row->account;
    OWNED char *pid = host_format("%" PRIu64, row->origin->pid);
    OWNED char *rank = host_format(row->origin->has_rank ? "%" PRIu64 : "-", row->origin->rank);
    OWNED char *device = host_format("%u", account->device);
    OWNED char *failures = host_format("%" PRIu64 "%s", size_min(account->failures.count, 999),
                                       account->failures.count > 999 ? "+" : "");
    int used = fprintf(out, ROW, pid, rank, device, SHORT(row->in_use),
                       tensors_are_seen(&account->tensors) ? SHORT(row->framework_cached) : "-",
                       SHORT(row->pool_cached), SHORT(row->peak),
                       row->limit == SIZE_UNLIMITED ? "-" : SHORT(row->limit), failures);
    print_clipped(out, short_command(row->origin->command), WIDTH - used);
    fputc('\n', out);
    if (account->process->is_stale)
        fprintf(out, "%24s  these figures are %s old; is /dev/shm full?\n", "",
                TIME_TEXT(account->process->age * SECOND));
    if (account->spill.size > 0)
        fprintf(out, "%24s  spilled to host memory\n", SHORT(account->spill.size));
    if (account->spill.unbacked > 0)
        fprintf(out, "%24s  of PyTorch's cache has no memory on the card\n",
                SHORT(account->spill.unbacked));
    if (is_paging(account))
        fprintf(out, "%24s  moved to the host and back so far\n", SHORT(account->spill.moved));
    if (has_many_hits(account))
        fprintf(out, "%24s  hits, %s of its allocations\n", COUNT_TEXT(account->hits),
                SHARE_TEXT(account->hits, account->pooled));
    if (row->largest.name)
        print_line(out, &row->largest);
    if (account->samples.growing.name && row->largest.growth == 0)
        print_line(out, &account->samples.growing);
    if (row->seconds_to_full > 0)
        fprintf(out, "%24s  at this rate it fills the %s in about %s\n", "",
                row->limit == SIZE_UNLIMITED ? "card" : "limit",
                rough_time(row->seconds_to_full).text);
}

static void print_card(FILE *out, const struct status_card *card)
{
    OWNED char *name = host_printable(card->first->name ? card->first->name : "GPU");
    print_clipped(out, name, 30);
    fprintf(out, ": %s", SHORT(card->first->capacity));
    if (card->used)
        fprintf(out, ", %s free, %s in others and contexts",
                SHORT(size_left(card->first->capacity, card->used)), SHORT(rows_others_on(card)));
    fprintf(out, "\n" ROW "COMMAND\n", "PID", "RANK", "DEV", "IN USE", "TORCH", "GPUPOOL", "PEAK",
            "LIMIT", "FAILS");
}

static size_t lines_of(const struct status_row *row)
{
    const struct account *account = row->account;
    return 1U + account->process->is_stale + (account->spill.size > 0) +
           (account->spill.unbacked > 0) + is_paging(account) + has_many_hits(account) +
           (row->largest.name != NULL) + (account->samples.growing.name != NULL) +
           (row->seconds_to_full > 0);
}

void rows_print_table(FILE *out, const struct status_rows *rows, size_t most_lines)
{
    size_t lines = 0;
    size_t shown = 0;
    if (rows->count == 0)
        fputs("None of your processes on this machine is using a GPU under gpupool.\n", out);
    for (size_t card_number = 0; card_number < rows->card_count; card_number++) {
        const struct status_card *card = &rows->cards[card_number];
        bool has_title = false;
        for (size_t row_number = 0; row_number < rows->count; row_number++) {
            const struct status_row *row = &rows->of[row_number];
            size_t with_title = lines_of(row) + (has_title ? 0 : 3);
            if (!rows_is_on_card(row, card) || lines + with_title >= most_lines)
                continue;
            if (!has_title) {
                fputs(shown > 0 ? "\n" : "", out);
                print_card(out, card);
            }
            has_title = true;
            print_row(out, row);
            lines += with_title;
            shown++;
        }
    }
    if (shown < rows->count)
        fprintf(out, "and %zu more; gpupool top --once shows all\n", rows->count - shown);
    else if (shown > 0)
        fputs("TORCH and GPUPOOL are the free bytes in their caches.\n", out);
}
