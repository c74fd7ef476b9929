python = find_program('python3', required: get_option('tests'))
if not python.found()
  subdir_done()
endif

sanitizers = get_option('b_sanitize').split(',')

# A sanitizer's runtime must be preloaded before the library that it instruments.
preload_first = ''
foreach sanitizer, runtime : {'address': 'libasan.so', 'thread': 'libtsan.so'}
  if sanitizer in sanitizers
    preload_first = run_command(cc, '-print-file-name=' + runtime, check: true).stdout().strip()
  endif
endforeach

test_environment = {
  # Without these a finding under Criterion is printed, and the test still passes.
  'ASAN_OPTIONS': 'abort_on_error=1',
  'UBSAN_OPTIONS': 'halt_on_error=1:abort_on_error=1:print_stacktrace=1',
  'TSAN_OPTIONS': 'halt_on_error=1:atexit_sleep_ms=0:suppressions=\'@0@\''.format(
    meson.current_source_dir() / 'tsan.supp',
  ),
}

# For tests/support.py.
configure_file(
  input: 'configuration.json.in',
  output: 'configuration.json',
  configuration: test_environment + {'CUDA_INCLUDE': cuda_root / 'include', 'SANITIZER': preload_first},
)

# What the Python suites run. `meson test` rebuilds only what a test depends on.
under_test = [libgpupool]

subdir('unit')
subdir('sim')
subdir('preload')
subdir('faults')

example = files('../docs/examples/temporaries.c')
executable('demo-simulated', example, dependencies: sim_headers, link_with: sim_runtime)

if not get_option('command')
  subdir_done()
endif

under_test += gpupool
foreach folder : ['log', 'api', 'stacks', 'tensors', 'status', 'fuzz']
  subdir(folder)
endforeach

# Sanitizer builds are tested on the simulated driver only.
if preload_first == ''
  subdir('gpu')
  subdir('bench')
  if cudart.found()
    executable('demo-gpu', example, dependencies: cudart)
  endif
endif

test(
  'simulated',
  find_program('../scripts/pytest'),
  args: '--ignore=tests/test_unit.py',
  env: {'BUILD_DIR': meson.project_build_root()},
  depends: under_test,
  suite: 'simulated',
  timeout: 900,
)
