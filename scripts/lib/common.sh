# shellcheck shell=bash
# Sourced by each script: moves to the project's root, and gives them their shared steps.

set -euo pipefail
# shellcheck source=scripts/lib/folders.sh
source "$(dirname "${BASH_SOURCE[0]}")/folders.sh"
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
[[ -n ${PYTHONPYCACHEPREFIX:-} ]] || export PYTHONDONTWRITEBYTECODE=1

fail() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

has_gpu() {
    python3 -c 'from tests.support import has_gpu; raise SystemExit(not has_gpu())'
}

has_pytest() {
    python3 -c 'from importlib.util import find_spec as f; exit(not (f("pytest") and f("xdist")))'
}

# For a Python without a pytest of its own. Tests must run in that Python, which has the frameworks.
pytest_folder() {
    echo "$DEPS_DIR/pytest/$(python3 -c 'import sys; print(sys.implementation.cache_tag)')"
}

# Readies `python3 -m pytest`, with no plugin but those that pyproject.toml names.
use_pytest() {
    if ! has_pytest; then
        PYTHONPATH=$(pytest_folder)${PYTHONPATH:+:$PYTHONPATH}
        export PYTHONPATH
        has_pytest || fail "pytest or pytest-xdist is missing: run scripts/setup"
    fi
    export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
}

# Frameworks that were installed without bytecode take seconds to compile, in every process.
keep_bytecode() {
    unset PYTHONDONTWRITEBYTECODE
    export PYTHONPYCACHEPREFIX=$DEPS_DIR/bytecode
}

# Usage: quietly COMMAND... Shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || fail "this failed: $*"$'\n'"$output"
}

# Usage: build FOLDER [MESON OPTION...]. Builds ONLY_TARGET, or else everything.
build() {
    local folder=$1
    shift
    echo "Building in $folder/"
    [[ ! -f $folder/build.ninja ]] || set -- --reconfigure "$@"
    quietly meson setup "$folder" "$@"
    quietly meson compile -C "$folder" ${ONLY_TARGET:+"$ONLY_TARGET"}
}

# Usage: use_build FOLDER. For scripts that run what is already built.
use_build() {
    [[ -f $1/src/libgpupool.so ]] || fail "no build in $1: run scripts/test, or name its folder"
    export BUILD_DIR=$1
}

# Later builds are for glibc 2.28, with what `scripts/setup wheel` has fetched.
use_old_glibc() {
    local folder=$DEPS_DIR/old-glibc
    export CC=$folder/bin/x86_64-conda-linux-gnu-gcc AR=$folder/bin/x86_64-conda-linux-gnu-gcc-ar
    export CPPFLAGS="-isystem '$folder/include'" PKG_CONFIG_LIBDIR=$folder/lib/pkgconfig
    export OLD_GLIBC=$folder/x86_64-conda-linux-gnu/sysroot
    unset CFLAGS LDFLAGS PKG_CONFIG_PATH
}
