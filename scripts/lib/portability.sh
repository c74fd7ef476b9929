# shellcheck shell=bash
# The kinds of test that take minutes and seldom change, and what each of them guards.
# The record is committed, because CI has no way to know which commit was tested before.

# shellcheck disable=SC2034  # for scripts/test
PORTABILITY=(aarch64 install old-glibc pythons)
record=tests/portability.sums

# Usage: contents PATHSPEC...
contents() {
    git ls-files -z --cached --others --exclude-standard -- "$@" | LC_ALL=C sort -z |
        xargs -0 sha256sum 2>&1
}

# A call to a newer glibc can come from any file. Needs build/.
glibc_calls() {
    nm -D -u -P build/src/libgpupool.so | sed -n 's/@GLIBC.*//p' | LC_ALL=C sort
}

guarded() {
    contents meson.build meson_options.txt src/meson.build
    case $1 in
    aarch64)
        contents tests/aarch64.ini 'src/preload/dlsym*' 'src/driver/libc_dlsym*' src/preload/lookup.c
        git grep -lzE '__(aarch64|x86_64)__' -- src | xargs -0 sha256sum
        ;;
    install)
        contents pyproject.toml 'src/*meson.build' include src/python src/cli/launch src/cli/input/json_text.c tests/install \
            scripts/wheel scripts/lib/find-cuda scripts/lib/embed docs/licenses
        # shellcheck disable=SC2016  # those are Markdown's
        sed -n '/^```sh/,/^```/p' README.md
        ;;
    old-glibc)
        contents scripts/wheel 'src/preload/dlsym*' 'src/driver/libc_dlsym*'
        git grep -lzE '__GLIBC|GLIBC_2' -- src | xargs -0 sha256sum
        glibc_calls
        ;;
    pythons) 
        contents 'src/profile/stacks/python*' src/allocator/{reclaim/flush_thread.c,spill/ending.c} src/python \
            tests/python tests/stacks
        ;;
    esac
}

line_of() {
    echo "$1 $(guarded "$1" | sha256sum | cut -c1-32)"
}

passed_before() {
    grep -qxF "$(line_of "$1")" $record
}

record_pass() {
    local lines
    lines=$(grep -v "^$1 " $record || true)
    printf '%s\n' "$lines" "$(line_of "$1")" | grep . | LC_ALL=C sort >$record
}
