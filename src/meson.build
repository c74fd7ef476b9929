src_include = include_directories('.')

# A hit passes through a dozen small files. Fat objects let the tests link `core` plainly.
# Vector stores to the ledger would stall the scalar loads that follow them.
whole_program = [
  '-flto=auto',
  '-ffat-lto-objects',
  '-fno-plt',
  '-fno-tree-vectorize',
  '--param=max-inline-insns-auto=100',
  '--param=inline-unit-growth=200',
]
if cc.get_id() != 'gcc' or not cc.has_multi_link_arguments(whole_program)
  whole_program = []
endif

# No CUDA in here, so unit tests link it as it is.
core = static_library(
  'core',
  'base/clock.c',
  'base/message.c',
  'base/parse.c',
  'base/settings.c',
  'base/size.c',
  'base/text.c',
  'base/thread.c',
  'device/noticeboard.c',
  'pool/cache.c',
  'pool/check.c',
  'pool/growth.c',
  'pool/ledger.c',
  'pool/policy.c',
  'pool/pool.c',
  'pool/records.c',
  'pool/shelves.c',
  'pool/table.c',
  'profile/event.c',
  'profile/identity.c',
  'profile/line.c',
  'profile/log_file.c',
  c_args: whole_program,
  dependencies: glibc,
)

# Sanitizers call dlsym while they start, before instrumented code can run.
uninstrumented = static_library(
  'uninstrumented',
  'driver/libc_dlsym.c',
  'preload/dlsym_entry.S',
  'preload/dlsym_route.c',
  c_args: '-fno-sanitize=all',
  dependencies: cuda_headers,
)

library_sources = files(
  'api/blocks.c',
  'api/books.c',
  'api/devices.c',
  'api/scopes.c',
  'api/status.c',
  'api/transfers.c',
  'device/allocate.c',
  'device/array_size.c',
  'device/async_free.c',
  'device/capture.c',
  'device/context.c',
  'device/deferred.c',
  'device/device.c',
  'device/export.c',
  'device/fault.c',
  'device/free.c',
  'device/gate.c',
  'device/idle.c',
  'device/info.c',
  'device/journal.c',
  'device/keeper.c',
  'device/ladder.c',
  'device/owner.c',
  'device/pointer.c',
  'device/process.c',
  'device/release.c',
  'device/report.c',
  'device/room.c',
  'device/teardown.c',
  'device/unhooked.c',
  'device/unpooled.c',
  'device/users.c',
  'device/wait.c',
  'driver/driver.c',
  'preload/hooks_capture.c',
  'preload/hooks_context.c',
  'preload/hooks_copy.c',
  'preload/hooks_cupti.c',
  'preload/hooks_event.c',
  'preload/hooks_forwarded.c',
  'preload/hooks_lookup.c',
  'preload/hooks_memory.c',
  'preload/hooks_unpooled.c',
  'preload/lookup.c',
  'profile/call.c',
  'profile/copies.c',
  'profile/cupti_library.c',
  'profile/definitions.c',
  'profile/interpreter.c',
  'profile/locate.c',
  'profile/log.c',
  'profile/modules.c',
  'profile/native.c',
  'profile/next_step.c',
  'profile/python.c',
  'profile/python_objects.c',
  'profile/queue.c',
  'profile/scope.c',
  'profile/stack.c',
  'profile/subscriber.c',
  'profile/trails.c',
  'profile/unwind_tables.c',
  'transfer/crew.c',
  'transfer/ring.c',
  'transfer/staging.c',
  'transfer/streams.c',
  'transfer/transferer.c',
)

library_link_args = [
  # The table of hooks must name our functions, not those of an interposer before us.
  '-Wl,-Bsymbolic-functions',
  # Lazy binding would enter the loader with a device's lock held.
  '-Wl,-z,now',
  # The runtime keeps pointers to our hooks for good.
  '-Wl,-z,nodelete',
  # The compiler's unwinder. Loading the shared one would settle which version the program gets.
  '-static-libgcc',
]

exports = meson.current_source_dir() / 'preload/exports.map'
libgpupool = shared_library(
  'gpupool',
  library_sources,
  c_args: whole_program + '-DCHECK_INVARIANTS=@0@'.format(get_option('check_invariants').to_int()),
  include_directories: public_include,
  dependencies: [cuda_headers, glibc],
  link_with: core,
  link_whole: uninstrumented,
  link_args: whole_program + library_link_args + ('-Wl,--version-script=' + exports),
  link_depends: exports,
  install: true,
  install_dir: library_folder,
)

if get_option('command')
  subdir('cli')

  up_from_bindir = ''
  foreach part : get_option('bindir').split('/')
    up_from_bindir += '../'
  endforeach
  command_needs = declare_dependency(
    compile_args: '-DLIBDIR_FROM_BINDIR="@0@"'.format(up_from_bindir / get_option('libdir')),
    dependencies: [cuda_headers, glibc, command_libraries],
  )
  gpupool = executable(
    'gpupool',
    command_main,
    command_sources,
    dependencies: command_needs,
    link_with: core,
    link_args: '-fno-lto',
    install: true,
    install_dir: command_folder,
  )
endif
