# shellcheck shell=bash
# Sourced by each script: moves to the project's root, and gives them their shared steps.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
export PYTHONDONTWRITEBYTECODE=1

fail() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

has_gpu() {
    python3 -c 'from tests.support import has_gpu; raise SystemExit(not has_gpu())'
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
    local folder=$PWD/.deps/old-glibc
    export CC=$folder/bin/x86_64-conda-linux-gnu-gcc AR=$folder/bin/x86_64-conda-linux-gnu-gcc-ar
    export CPPFLAGS="-isystem '$folder/include'" PKG_CONFIG_LIBDIR=$folder/lib/pkgconfig
    export OLD_GLIBC=$folder/x86_64-conda-linux-gnu/sysroot
    unset CFLAGS LDFLAGS PKG_CONFIG_PATH
}
