under_test += executable('steps', 'steps.c', dependencies: sim_headers, link_with: sim_runtime)
under_test += executable(
  'steps-static',
  'steps.c',
  dependencies: sim_headers,
  link_with: sim_runtime.get_static_lib(),
)
under_test += executable(
  'driver-user',
  'driver_user.c',
  dependencies: sim_headers,
  link_with: sim_driver,
)
under_test += executable('replay', 'replay.c', dependencies: sim_headers, link_with: sim_runtime)
lookups = executable('lookups', 'lookups.c', dependencies: sim_headers)
under_test += lookups
under_test += executable('run-plugin', 'run_plugin.c', dependencies: glibc, build_rpath: '$ORIGIN')
under_test += shared_module(
  'plugin',
  'plugin.c',
  'driver_user.c',
  c_args: '-DPLUGIN',
  dependencies: sim_headers,
  link_with: sim_driver,
)
foreach name, runtime : {'shared': sim_runtime, 'static': sim_runtime.get_static_lib()}
  under_test += shared_module(
    'runtime-' + name,
    'runtime_user.c',
    c_args: name == 'static' ? '-fno-plt' : [],
    dependencies: sim_headers,
    link_with: runtime,
    link_args: '-Wl,-z,relro,-z,now',
  )
endforeach
foreach name : ['first', 'second']
  under_test += shared_module(
    name,
    'interposer.c',
    c_args: '-DNAME="@0@"'.format(name),
    dependencies: sim_headers,
  )
endforeach
under_test += shared_module(
  'dlsym',
  'dlsym_interposer.c',
  '../../../src/driver/libc_dlsym.c',
  c_args: '-fno-sanitize=all',
  dependencies: sim_headers,
)
under_test += shared_module(
  'dlopen',
  'dlopen_interposer.c',
  '../../../src/driver/libc_dlsym.c',
  c_args: '-fno-sanitize=all',
  dependencies: sim_headers,
  link_with: sim_driver,
)
under_test += shared_module(
  'lazy',
  'lazy_interposer.c',
  '../../../src/driver/libc_dlsym.c',
  c_args: '-fno-sanitize=all',
  dependencies: sim_headers,
)
under_test += executable(
  'seeker',
  'seeker.c',
  '../../../src/driver/libc_dlsym.c',
  dependencies: sim_headers,
)
