# shellcheck shell=bash
# Where scripts/setup keeps what it fetches: outside the clone, so that every clone shares it.
# tests/support.py has the same defaults.

DEPS_DIR=$(realpath -m "${DEPS_DIR:-${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/gpupool}")
RUNTIMES_DIR=$(realpath -m "${RUNTIMES_DIR:-$DEPS_DIR/runtimes}")
UCX_DIR=$(realpath -m "${UCX_DIR:-$DEPS_DIR/ucx}")
export DEPS_DIR RUNTIMES_DIR UCX_DIR
