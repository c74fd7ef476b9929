# The second pair is as in a wheel that has renamed its libraries.
foreach suffix : ['', '-renamed']
  c10 = shared_library('c10' + suffix, 'c10.c')
  under_test += shared_library(
    'c10_cuda' + suffix,
    'c10_cuda.c',
    dependencies: sim_headers,
    link_with: [c10, sim_runtime.get_shared_lib(), sim_driver],
  )
endforeach

under_test += shared_library(
  'library',
  'library.c',
  dependencies: sim_headers,
  link_with: [sim_runtime.get_shared_lib(), sim_driver],
)
under_test += shared_library('other_host', 'other_host.c', dependencies: glibc)
under_test += shared_library('slow_unlock', 'slow_unlock.c', dependencies: glibc)
