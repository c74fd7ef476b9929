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

if host_machine.system() != 'linux' or host_machine.cpu_family() not in ['x86_64', 'aarch64']
  error('gpupool is for Linux on x86-64 or aarch64')
endif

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

# Every lack is told at once: [what, Debian's package, Fedora's].
missing = []
if not cc.has_header('uthash.h') or not cc.has_header('utlist.h')
  missing += [['uthash', 'uthash-dev', 'uthash-devel']]
endif

command_libraries = []
if get_option('command')
  foreach library : [
    ['json-c', '>=0.15', 'json_tokener_new', 'libjson-c-dev', 'json-c-devel'],
    ['libdw', '>=0.176', 'dwfl_begin', 'libdw-dev', 'elfutils-devel'],
    ['zlib', '>=1.2', 'gzopen', 'zlib1g-dev', 'zlib-devel'],
  ]
    # Static where that links, because compute nodes often lack these.
    found = dependency(library[0], version: library[1], static: true, required: false)
    if found.found() and not cc.has_function(library[2], dependencies: found)
      found = dependency(library[0], version: library[1], static: false, required: false)
    endif
    if not found.found()
      missing += [[library[0] + ' ' + library[1], library[3], library[4]]]
    endif
    command_libraries += found
  endforeach
  if missing.length() > 0 and not find_program('pkg-config', required: false).found()
    missing += [['pkg-config', 'pkg-config', 'pkgconf-pkg-config']]
  endif

  demangler = cc.find_library('iberty', required: false)
  if not demangler.found() or not (cc.has_header('libiberty/demangle.h') or cc.has_header('demangle.h'))
    missing += [['libiberty', 'libiberty-dev', 'binutils-devel']]
  endif
  # glibc has iconv, but a conda environment has a header that wants its own library.
  command_libraries += [demangler, dependency('iconv')]
endif

lacks = []
if missing.length() > 0
  names = []
  on_debian = []
  on_fedora = []
  foreach row : missing
    names += row[0]
    on_debian += row[1]
    on_fedora += row[2]
  endforeach
  lacks += [
    'missing: ' + ', '.join(names),
    '  Debian, Ubuntu:  sudo apt-get install ' + ' '.join(on_debian),
    '  Fedora, RHEL:    sudo dnf install ' + ' '.join(on_fedora),
    '  without root:    see docs/install.md, or install the wheel, which needs none of these',
  ]
endif

pip_python = get_option('wheel') ? import('python').find_installation() : []
found_cuda = run_command(
  'scripts/lib/find-cuda',
  get_option('toolkit'),
  env: get_option('wheel') ? {'BUILD_PYTHON': pip_python.full_path()} : {},
  check: false,
)
if found_cuda.returncode() != 0
  lacks += found_cuda.stderr().strip()
endif
if lacks.length() > 0
  error('\n'.join(lacks))
endif

cuda_root = found_cuda.stdout().strip()
# A flag, because Meson refuses absolute include paths inside the source tree, where it may be.
cuda_flags = cuda_root == '/usr' ? [] : ['-isystem', cuda_root / 'include']
if import('fs').is_dir(cuda_root / 'extras/CUPTI/include')
  cuda_flags += ['-isystem', cuda_root / 'extras/CUPTI/include']
endif
cuda_headers = declare_dependency(compile_args: cuda_flags)
glibc = [dependency('threads'), cc.find_library('dl')]

public_include = include_directories('include')

if get_option('wheel')
  # The command finds the library beside it, wherever pip puts the package.
  package_folder = pip_python.get_install_dir(pure: false) / 'gpupool'
  library_folder = package_folder
  command_folder = package_folder
else
  library_folder = get_option('libdir')
  command_folder = get_option('bindir')
endif

subdir('src')

if get_option('wheel')
  subdir('src/python')
  install_data('include/gpupool.h', install_dir: package_folder)
  # In a wheel, datadir is the root of the environment.
  install_data('docs/gpupool.1', install_dir: get_option('datadir') / 'share/man/man1')
else
  install_headers('include/gpupool.h')
  install_man('docs/gpupool.1')
  import('pkgconfig').generate(
    libgpupool,
    description: 'A memory pool and overlapped copies for CUDA programs',
  )
endif
if not get_option('tests').disabled()
  subdir('tests')
endif

summary({'CUDA': cuda_root, 'Invariant checks': get_option('check_invariants')}, bool_yn: true)
