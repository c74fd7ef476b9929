subdir('programs')

portable_scenarios = files(
  'scenarios/captures.c',
  'scenarios/errors.c',
  'scenarios/full_card.c',
  'scenarios/kernels.c',
  'scenarios/lifetime.c',
  'scenarios/scenario.c',
  'scenarios/stress.c',
  'scenarios/waiting.c',
)
under_test += executable(
  'simulated-scenarios',
  portable_scenarios,
  'scenarios/races.c',
  'scenarios/simulated.c',
  dependencies: sim_headers,
  link_with: [sim_runtime.get_shared_lib(), sim_driver],
)

foreach name : ['interception', 'invisibility', 'layout', 'reports', 'scenarios']
  test(
    name,
    python,
    args: ['-m', 'unittest', 'tests.preload.test_' + name],
    workdir: meson.project_source_root(),
    env: test_environment,
    depends: under_test,
    suite: 'simulated',
    timeout: 900,
  )
endforeach
