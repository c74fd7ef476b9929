project(
  'gpupool',
  'c',
  version: '0.1.0',
  meson_version: '>=0.61',
  default_options: [
    'c_std=gnu11',
    'warning_level=2',
    'buildtype=debugoptimized',
    # Meson picks lib64 on a minimal Debian, where the loader never looks.
    'libdir=lib',
  ],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DGPUPOOL_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wmissing-prototypes',
  '-Wformat=2',
  '-Wno-unused-parameter',
  language: 'c',
)

if not cc.has_header('uthash.h') or not cc.has_header('utlist.h')
  error('uthash is missing: run scripts/setup, or install uthash-dev')
endif

found_cuda = run_command('scripts/lib/find-cuda', get_option('toolkit'), check: false)
if found_cuda.returncode() != 0
  error(found_cuda.stderr().strip())
endif
cuda_root = found_cuda.stdout().strip()
# A flag, because Meson refuses absolute include paths inside the source tree, where .deps is.
cuda_flags = cuda_root == '/usr' ? [] : ['-isystem', cuda_root / 'include']
if import('fs').is_dir(cuda_root / 'extras/CUPTI/include')
  cuda_flags += ['-isystem', cuda_root / 'extras/CUPTI/include']
endif
cuda_headers = declare_dependency(compile_args: cuda_flags)
glibc = [dependency('threads'), cc.find_library('dl')]

public_include = include_directories('include')
subdir('src')
install_headers('include/gpupool.h')
install_man('docs/gpupool.1')
if not get_option('tests').disabled()
  subdir('tests')
endif

summary({'CUDA': cuda_root, 'Invariant checks': get_option('check_invariants')}, bool_yn: true)
