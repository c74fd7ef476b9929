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
  'BUILD_DIR': meson.project_build_root(),
  'CUDA_INCLUDE': cuda_root / 'include',
  'PRELOAD_FIRST': preload_first,
  'PYTHONDONTWRITEBYTECODE': '1',
  # Without these a finding under Criterion is printed, and the test still passes.
  'ASAN_OPTIONS': 'abort_on_error=1',
  'UBSAN_OPTIONS': 'halt_on_error=1:abort_on_error=1:print_stacktrace=1',
  'TSAN_OPTIONS': 'halt_on_error=1:atexit_sleep_ms=0',
}

# What the Python suites run. `meson test` rebuilds only what a test depends on.
under_test = [libgpupool]

# Each is a module of Python tests that needs no GPU.
python_suites = []

subdir('unit')
subdir('sim')
subdir('preload')
subdir('faults')
if get_option('command')
  under_test += gpupool
  foreach folder : ['log', 'api', 'python', 'stacks', 'cli', 'fuzz', 'gpu', 'bench']
    subdir(folder)
  endforeach
endif

foreach module : python_suites
  test(
    module,
    python,
    args: ['-m', 'unittest', 'tests.' + module],
    workdir: meson.project_source_root(),
    env: test_environment,
    depends: under_test,
    suite: 'simulated',
    timeout: 900,
  )
endforeach

example = files('../docs/examples/temporaries.c')
executable('demo-simulated', example, dependencies: sim_headers, link_with: sim_runtime)
if get_option('command') and cudart.found()
  executable('demo-gpu', example, dependencies: cudart)
endif
