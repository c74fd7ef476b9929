# shellcheck shell=bash
# The kinds of test that take minutes, and the files whose change makes CI repeat each of them.
# The record is committed, because CI has no way to know which commit was tested before. Its columns
# are the kind, the sum of those files, the sum of all the code, and the day of the pass.

# shellcheck disable=SC2034  # for scripts/test
PORTABILITY=(aarch64 install old-glibc pythons inspector)
record=tests/portability.sums

# Usage: contents PATHSPEC...
contents() {
    git ls-files -z --error-unmatch --cached --others --exclude-standard -- "$@" | LC_ALL=C sort -z |
        xargs -0 sha256sum
}

# A call to a newer glibc can come from any file. Needs build/.
glibc_calls() {
    nm -D -u -P build/src/libgpupool.so | sed -n 's/@GLIBC.*//p' | LC_ALL=C sort
}

triggers() {
    local loader=('src/preload/loader_*' 'src/preload/deep_binding.*' src/preload/{hook_entries,lookup}.c
        'src/driver/libc_dlsym*')
    contents meson.build meson_options.txt scripts/setup
    case $1 in
    aarch64)
        contents tests/aarch64.ini "${loader[@]}"
        git grep -lzE '__(aarch64|x86_64)__' -- src | xargs -0 sha256sum
        ;;
    install)
        contents pyproject.toml 'src/*meson.build' include src/python src/cli/launch 'src/cli/input/json_in*' \
            tests/install scripts/wheel scripts/lib/find-cuda scripts/lib/embed docs/licenses
        # shellcheck disable=SC2016  # those are Markdown's
        sed -n '/^```sh/,/^```/p' README.md
        ;;
    old-glibc)
        contents scripts/wheel "${loader[@]}"
        git grep -lzE '__GLIBC|GLIBC_2' -- src | xargs -0 sha256sum
        glibc_calls
        ;;
    pythons)
        contents 'src/profile/stacks/python*' src/allocator/memory/{flush,spill_ending}.c src/python \
            src/profile/verdict/framework.c tests/python tests/stacks '*/test_pythons.py' \
            src/allocator/failure
        ;;
    inspector)
        contents src/inspector tests/inspector src/allocator/failure src/preload/hooks/pytorch.c
        ;;
    esac
}

# Of a kind's triggers, and of all the code. A trigger that names no file stops the script.
sums_of() (
    set -e
    local narrow whole
    narrow=$(set -e && triggers "$1")
    whole=$(contents include src tests ":!$record")
    echo "$(sha256sum <<<"$narrow" | cut -c1-32) $(sha256sum <<<"$whole" | cut -c1-32)"
)

# Usage: report_earlier_pass KIND SUMS. Fails where the kind's triggers have changed since.
report_earlier_pass() {
    local narrow whole day
    read -r _ narrow whole day < <(grep "^$1 " $record) || return 1
    if [[ $2 == "$narrow $whole" ]]; then
        echo "$1: passed on this very code"
    elif [[ $2 == "$narrow "* ]]; then
        echo "$1: NOT RUN on this code. It passed on $day, and the files that trigger it are the same."
    else
        return 1
    fi
}

# Usage: record_pass KIND SUMS, with the sums from before the run.
record_pass() {
    local lines
    lines=$(grep -v "^$1 " $record || true)
    printf '%s\n' "$lines" "$1 $2 $(date -u +%F)" | grep . | LC_ALL=C sort >$record
}
