# Nothing here is ever installed.
sim_include = [include_directories('.'), public_include, src_include]
sim_headers = declare_dependency(include_directories: sim_include, dependencies: [cuda_headers, glibc])

sim_objects = static_library(
  'sim',
  'allocators.c',
  'calls.c',
  'card.c',
  'contexts.c',
  'copies.c',
  'ipc.c',
  'kernels.c',
  'mapped.c',
  'memory.c',
  'pointers.c',
  'resolver.c',
  'stand_ins.c',
  'stream_pools.c',
  'streams.c',
  'work.c',
  '../../src/base/clock.c',
  '../../src/driver/libc_dlsym.c',
  dependencies: sim_headers,
)

# As in the real driver, its calls to itself cannot be interposed.
sim_link_args = ['-Wl,-Bsymbolic-functions']
exports = configure_file(input: 'exports.map.in', output: 'exports.map', configuration: {'LACKS': ''})
sim_driver = shared_library(
  'cuda',
  soversion: '1',
  link_whole: sim_objects,
  dependencies: glibc,
  link_args: sim_link_args + '-Wl,--version-script=@0@'.format(exports),
  link_depends: exports,
)
subdir('older')

sim_cupti = shared_library(
  'cupti',
  'cupti.c',
  soversion: '13',
  dependencies: sim_headers,
  link_args: sim_link_args,
)
under_test += sim_cupti

sim_runtime = both_libraries('cudart-sim', 'runtime.c', dependencies: sim_headers)
