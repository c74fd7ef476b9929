# native/ is built by build.py, because only the benchmarks need nvcc.
if cc.has_function('mallinfo2')
  executable('metadata', 'metadata.c', include_directories: src_include, link_with: core)
endif
executable('pairs', 'pairs.c', dependencies: sim_headers, link_with: sim_runtime.get_shared_lib())
if cudart.found()
  foreach name : ['copies', 'queued']
    executable(
      name,
      name + '.c',
      '../../src/base/clock.c',
      '../../src/driver/libc_dlsym.c',
      '../preload/scenarios/calls.c',
      '../preload/scenarios/staging.c',
      dependencies: cudart,
    )
  endforeach
endif
