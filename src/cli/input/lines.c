#include "cli/input/lines.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/size.h"
#include "cli/common/host.h"
#include "cli/input/progress.h"
#include "profile/log/event.h"

#define UTF8_MARK "\xef\xbb\xbf"

enum {
    CHUNK = 64 << 10,
    MOST_FROM_A_CHUNK = 2 * CHUNK /* once UTF-16 has become UTF-8 */
};

struct lines {
    gzFile file;
    const char *path;
    char *name;
    uint64_t file_size; /* 0 for a pipe */
    struct progress progress;
    uint64_t ends_passed;
    uint64_t number;
    bool after_return; /* so that CR LF is one end */
    bool started;
    bool exhausted;

    iconv_t from_utf16; /* NULL for any other text */
    char raw[CHUNK];
    size_t raw_length;

    size_t start;
    size_t searched; /* no line ends between `start` and here */
    size_t end;
    char text[EVENT_LONGEST_LINE + MOST_FROM_A_CHUNK + 1];
};

struct lines *lines_from(int descriptor, const char *path)
{
    struct stat status;
    struct lines *lines = host_must(malloc(sizeof *lines));
    memset(lines, 0, offsetof(struct lines, text));
    lines->file = host_must(gzdopen(descriptor, "rb"));
    gzbuffer(lines->file, CHUNK / 2);
    lines->path = path;
    lines->name = host_printable(strcmp(path, "-") == 0 ? "standard input" : path);
    if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode))
        lines->file_size = (uint64_t)status.st_size;
    return lines;
}

struct lines *lines_open(const char *path)
{
    int descriptor = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor >= 0)
        return lines_from(descriptor, path);
    host_complain_of_file(path);
    return NULL;
}

const char *lines_path(const struct lines *lines)
{
    return lines->path;
}

void lines_close(struct lines *lines)
{
    progress_clear(&lines->progress);
    if (lines->from_utf16)
        iconv_close(lines->from_utf16);
    gzclose(lines->file);
    free(lines->name);
    free(lines);
}

uint64_t lines_number(const struct lines *lines)
{
    return lines->number;
}

void lines_complain(struct lines *lines, uint64_t number, const char *cause)
{
    progress_clear(&lines->progress);
    MESSAGE("%s:%" PRIu64 ": %s", lines->name, number, cause);
}

static bool fail(struct lines *lines, const char *cause)
{
    lines_complain(lines, lines->ends_passed + 1, cause);
    return false;
}

/* Spreadsheets and PowerShell save UTF-16, always with its mark. */
static bool choose_encoding(struct lines *lines)
{
    lines->started = true;
    if (lines->raw_length < 2 ||
        (memcmp(lines->raw, "\xff\xfe", 2) != 0 && memcmp(lines->raw, "\xfe\xff", 2) != 0))
        return true;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (converter == (iconv_t)-1)
        return fail(lines, "this system cannot read UTF-16; save the file as UTF-8");
    lines->from_utf16 = converter;
    return true;
}

static bool decode(struct lines *lines)
{
    char *from = lines->raw;
    char *to = lines->text + lines->end;
    size_t room = MOST_FROM_A_CHUNK;
    if (!lines->from_utf16) {
        to = mempcpy(to, from, lines->raw_length);
        lines->raw_length = 0;
    } else if (iconv(lines->from_utf16, &from, &lines->raw_length, &to, &room) == (size_t)-1 &&
               errno != EINVAL) {
        return fail(lines, "the UTF-16 text is damaged, here or soon after");
    }
    memmove(lines->raw, from, lines->raw_length);
    lines->end = (size_t)(to - lines->text);
    return true;
}

/* zlib takes a gzip stream that is cut off for one that ends. */
static bool read_more(struct lines *lines)
{
    memmove(lines->text, lines->text + lines->start, lines->end - lines->start);
    lines->searched -= lines->start;
    lines->end -= lines->start;
    lines->start = 0;

    int length =
        gzread(lines->file, lines->raw + lines->raw_length, (unsigned)(CHUNK - lines->raw_length));
    if (length < 0) {
        int error;
        const char *cause = strerror(errno);
        gzerror(lines->file, &error);
        return fail(lines, error == Z_ERRNO ? cause : "the gzip data is damaged");
    }
    lines->raw_length += (size_t)length;
    lines->exhausted = length == 0;
    if (progress_is_due(&lines->progress))
        progress_show(&lines->progress, lines->name, (uint64_t)gzoffset(lines->file),
                      lines->file_size);
    return (lines->started || choose_encoding(lines)) && decode(lines);
}

static bool find_end(struct lines *lines)
{
    lines->text[lines->end] = '\n';
    for (;; lines->searched++) {
        lines->searched += strcspn(lines->text + lines->searched, "\r\n");
        if (lines->text[lines->searched] != '\0')
            return lines->searched < lines->end;
    }
}

/* Any line may have a mark, where files have been joined. */
static struct span take_line(struct lines *lines, bool has_end)
{
    struct span text = {lines->text + lines->start, lines->searched - lines->start};
    char end = lines->text[lines->searched];
    lines->number = lines->ends_passed + 1;
    lines->ends_passed += !(lines->after_return && end == '\n' && text.length == 0);
    lines->after_return = end == '\r';
    lines->start = lines->searched += has_end;
    size_t mark = strlen(UTF8_MARK);
    if (text.length >= mark && memcmp(text.start, UTF8_MARK, mark) == 0)
        text = (struct span){text.start + mark, text.length - mark};
    return text;
}

enum lines_outcome lines_next(struct lines *lines, struct line *line)
{
    _Static_assert(EVENT_LONGEST_LINE == MIB, "the message names it");
    for (;;) {
        bool has_end = find_end(lines);
        if (lines->searched - lines->start > EVENT_LONGEST_LINE) {
            fail(lines, "the line is longer than 1 MiB, the most that is read");
            return LINES_FAILED;
        }
        if (has_end || (lines->exhausted && lines->start < lines->end)) {
            *line = (struct line){take_line(lines, has_end), has_end};
            if (parse_trim(line->text).length > 0)
                return LINES_ONE_MORE;
        } else if (lines->exhausted) {
            return LINES_NO_MORE;
        } else if (!read_more(lines)) {
            return LINES_FAILED;
        }
    }
}
