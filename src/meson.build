src_include = include_directories('.')

# A hit passes through a dozen small files. Fat objects let the tests link `core` plainly.
# Vector stores to the usage would stall the scalar loads that follow them.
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
  'allocator/device/neighbours.c',
  'pool/cache.c',
  'pool/check.c',
  'pool/growth.c',
  'pool/usage.c',
  'pool/policy.c',
  'pool/pool.c',
  'pool/block_slabs.c',
  'pool/free_index.c',
  'pool/block_map.c',
  'profile/log/event.c',
  'profile/log/identity.c',
  'profile/log/json_line.c',
  'profile/log/file.c',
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
  'api/stats.c',
  'api/devices.c',
  'api/scopes.c',
  'api/status.c',
  'api/transfers.c',
  'allocator/calls/allocate.c',
  'driver/array_size.c',
  'allocator/reuse/async_free.c',
  'allocator/device/capture.c',
  'allocator/device/context.c',
  'allocator/reuse/deferred.c',
  'allocator/device/device.c',
  'allocator/calls/ipc.c',
  'driver/errors.c',
  'allocator/calls/free.c',
  'allocator/device/launch_gate.c',
  'allocator/reclaim/idle.c',
  'allocator/calls/mem_info.c',
  'allocator/device/events.c',
  'allocator/reclaim/background.c',
  'allocator/calls/grow.c',
  'allocator/lookup/owner.c',
  'allocator/calls/pointer.c',
  'allocator/device/process.c',
  'allocator/reclaim/release.c',
  'allocator/calls/oom_report.c',
  'allocator/calls/retry.c',
  'allocator/calls/teardown.c',
  'allocator/unpooled/cupti_listener.c',
  'allocator/unpooled/charges.c',
  'allocator/reuse/peers.c',
  'allocator/reuse/wait.c',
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
  'profile/stacks/call.c',
  'profile/cupti/copies.c',
  'profile/cupti/library.c',
  'profile/stacks/intern.c',
  'profile/stacks/python_runtime.c',
  'profile/stacks/locate.c',
  'profile/log/writer.c',
  'profile/stacks/modules.c',
  'profile/stacks/native.c',
  'profile/log/file_list.c',
  'profile/stacks/python.c',
  'profile/stacks/python_objects.c',
  'profile/log/queue.c',
  'profile/stacks/scope.c',
  'profile/stacks/stack.c',
  'profile/cupti/subscriber.c',
  'profile/stacks/unwind_cache.c',
  'profile/stacks/unwind_tables.c',
  'transfer/workers.c',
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
