scenario_support = files(
  '../../src/base/clock.c',
  '../preload/scenarios/allocators.c',
  '../preload/scenarios/calls.c',
)
recorder = [
  scenario_support,
  files('../../src/driver/libc_dlsym.c', '../preload/scenarios/scenario.c', 'recorder.c'),
]
under_test += executable(
  'recorder',
  recorder,
  'simulated.c',
  dependencies: sim_headers,
  link_with: [sim_runtime.get_shared_lib(), sim_driver],
)
foreach name, linked : {'linked-profiler': true, 'seeking-profiler': false}
  under_test += shared_module(
    name,
    'profiler.c',
    scenario_support,
    c_args: linked ? '-DLINKED' : [],
    dependencies: sim_headers,
    link_with: [sim_runtime.get_shared_lib()] + (linked ? [sim_cupti] : []),
  )
endforeach
