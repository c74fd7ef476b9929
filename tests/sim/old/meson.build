under_test += shared_library(
  'cuda',
  soversion: '1',
  link_whole: sim_objects,
  dependencies: glibc,
  link_args: sim_link_args + ('-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'),
)
