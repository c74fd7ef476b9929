callers = {'dependencies': sim_headers, 'c_args': '-g'}
under_test += [
  executable('callers', 'callers.c', link_with: sim_runtime.get_shared_lib(), kwargs: callers),
  executable(
    'callers-without-id',
    'callers.c',
    link_with: sim_runtime.get_shared_lib(),
    link_args: '-Wl,--build-id=none',
    kwargs: callers,
  ),
  shared_module('extension', 'extension.c', link_with: sim_runtime.get_shared_lib(), kwargs: callers),
  shared_module('other-python', 'other_python.c'),
]
