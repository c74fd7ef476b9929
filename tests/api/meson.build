api_scenarios = files(
  '../../src/base/clock.c',
  '../preload/scenarios/calls.c',
  '../preload/scenarios/kernels.c',
  '../preload/scenarios/scenario.c',
  '../preload/scenarios/staging.c',
  'api.c',
  'blocks.c',
  'transfers.c',
)
under_test += executable(
  'simulated-api',
  api_scenarios,
  'simulated.c',
  '../preload/scenarios/survivors.c',
  dependencies: sim_headers,
  link_with: [libgpupool, sim_runtime.get_shared_lib(), sim_driver],
)
executable('user', 'user.c', include_directories: public_include, link_with: libgpupool)
