criterion = dependency('criterion', required: get_option('tests'))

if criterion.found()
  unit_tests = executable(
    'unit-tests',
    'fixture.c',
    'test_growth.c',
    'test_host_memory.c',
    'test_host_room.c',
    'test_ladder.c',
    'test_lock.c',
    'test_model.c',
    'test_neighbours.c',
    'test_pool.c',
    'test_range.c',
    'test_residency.c',
    'test_route.c',
    'test_schedule.c',
    'test_settings.c',
    'test_tree.c',
    include_directories: src_include,
    dependencies: criterion,
    link_with: core,
    link_args: ['-fno-lto', '-Wl,--wrap=malloc'],
  )
  # Criterion 2.4 does not start under ThreadSanitizer, and nothing here has threads.
  if 'thread' not in sanitizers
    test('unit', unit_tests, env: test_environment, suite: 'unit', timeout: 300)
  endif
else
  warning('Criterion is missing, so the unit tests are left out: run scripts/setup')
endif
