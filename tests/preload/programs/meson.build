executable('steps', 'steps.c', dependencies: sim_headers, link_with: sim_runtime.get_shared_lib())
executable(
  'steps-static',
  'steps.c',
  dependencies: sim_headers,
  link_with: sim_runtime.get_static_lib(),
)
executable('driver-user', 'driver_user.c', dependencies: sim_headers, link_with: sim_driver)
executable('lookups', 'lookups.c', dependencies: sim_headers)
executable('run-plugin', 'run_plugin.c', dependencies: glibc)
shared_module(
  'plugin',
  'plugin.c',
  'driver_user.c',
  c_args: '-DPLUGIN',
  dependencies: sim_headers,
  link_with: sim_driver,
)
foreach name : ['first', 'second']
  shared_module(name, 'interposer.c', c_args: '-DNAME="@0@"'.format(name), dependencies: sim_headers)
endforeach
shared_module(
  'dlsym',
  'dlsym_interposer.c',
  '../../../src/driver/libc_dlsym.c',
  c_args: '-fno-sanitize=all',
  dependencies: sim_headers,
)
