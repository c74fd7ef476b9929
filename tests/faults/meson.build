# The library's objects again, with a host allocator that can be made to fail.
under_test += shared_library(
  'faulty',
  'host_allocator.c',
  objects: libgpupool.extract_all_objects(recursive: false),
  include_directories: [public_include, src_include],
  dependencies: [cuda_headers, glibc],
  link_with: core,
  link_whole: uninstrumented,
  link_args: library_link_args + [
    '-fno-lto',
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    '-Wl,--wrap=malloc,--wrap=calloc,--wrap=free',
  ],
)
under_test += executable(
  'workload',
  'workload.c',
  '../preload/scenarios/buffers.c',
  '../preload/scenarios/calls.c',
  '../preload/scenarios/allocators.c',
  '../../src/base/clock.c',
  dependencies: sim_headers,
  link_with: [sim_runtime.get_shared_lib(), sim_driver],
)
