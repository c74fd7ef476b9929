# NVIDIA's wheels have the runtime under its versioned name alone.
cudart = dependency('', required: false)
foreach folder : ['lib64', 'lib', 'lib' / host_machine.cpu_family() + '-linux-gnu']
  foreach name : ['libcudart.so', 'libcudart.so.13', 'libcudart.so.12']
    path = cuda_root / folder / name
    if not cudart.found() and import('fs').is_file(path)
      cudart = declare_dependency(
        link_args: [path, '-Wl,-rpath,' + cuda_root / folder],
        dependencies: sim_headers,
      )
    endif
  endforeach
endforeach

# Nothing that links the simulated driver: Meson would put that on the library path.
under_gpu_test = [libgpupool, gpupool, lookups]
if cudart.found()
  under_gpu_test += executable(
    'gpu-scenarios',
    'hardware.c',
    dependencies: cudart,
    link_whole: portable_objects,
  )
  under_gpu_test += executable('gpu-api', api_scenarios, dependencies: cudart, link_with: libgpupool)
  under_gpu_test += executable('gpu-recorder', recorder, dependencies: cudart)
  under_gpu_test += executable('gpu-replay', '../preload/programs/replay.c', dependencies: cudart)
endif

# A CUDA 12 program. It has no run path, so that it runs wherever the tree is copied.
runtimes = run_command(
  'bash', '-c', 'source "$0" && echo "$RUNTIMES_DIR"', files('../../scripts/lib/folders.sh'),
  check: true,
)
cuda_12 = runtimes.stdout().strip() / '12.0'
if import('fs').is_dir(cuda_12)
  under_gpu_test += executable(
    'gpu-scenarios-cuda12',
    portable_scenarios,
    'hardware.c',
    c_args: ['-isystem', cuda_12 / 'include'],
    include_directories: sim_include,
    dependencies: glibc,
    link_args: ['-Wl,-L' + cuda_12 / 'lib', '-Wl,-l:libcudart.so.12'],
  )
endif

test(
  'gpu',
  find_program('../../scripts/gpu-test'),
  args: meson.project_build_root(),
  depends: under_gpu_test,
  suite: 'gpu',
  is_parallel: false,
  timeout: 1800,
)
