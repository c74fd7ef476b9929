subdir('programs')

portable_scenarios = files(
  '../../src/base/clock.c',
  'conformance/pointers.c',
  'conformance/results.c',
  'scenarios/allocators.c',
  'scenarios/bounds.c',
  'scenarios/calls.c',
  'scenarios/captures.c',
  'scenarios/copies.c',
  'scenarios/deferred.c',
  'scenarios/errors.c',
  'scenarios/full_card.c',
  'scenarios/idle.c',
  'scenarios/kernels.c',
  'scenarios/lifetime.c',
  'scenarios/limit.c',
  'scenarios/neighbours.c',
  'scenarios/one_offs.c',
  'scenarios/partner.c',
  'scenarios/pinned.c',
  'scenarios/scenario.c',
  'scenarios/sharing.c',
  'scenarios/spill.c',
  'scenarios/staging.c',
  'scenarios/stream_ordered.c',
  'scenarios/stress.c',
  'scenarios/waiting.c',
)
# Compiled once, for the simulated runtime and for NVIDIA's.
portable_objects = static_library('portable', portable_scenarios, dependencies: sim_headers)
under_test += executable(
  'simulated-scenarios',
  'scenarios/races.c',
  'scenarios/simulated.c',
  'scenarios/simulated_async_free.c',
  'scenarios/simulated_cache.c',
  'scenarios/simulated_deferred.c',
  'scenarios/simulated_staging.c',
  dependencies: sim_headers,
  link_whole: portable_objects,
  link_with: [sim_runtime.get_shared_lib(), sim_driver],
)
