src_include = include_directories('.')

# A hit passes through a dozen small files. Fat objects let the tests link `core` plainly.
# Vector stores to the counters would stall the scalar loads that follow them.
whole_program = [
  '-flto=auto',
  '-ffat-lto-objects',
  '-fno-plt',
  '-fno-tree-vectorize',
  '--param=max-inline-insns-auto=100',
  '--param=inline-unit-growth=200',
]
if get_option('b_sanitize') != 'none' or cc.get_id() != 'gcc' or not cc.has_multi_link_arguments(whole_program)
  whole_program = []
endif

# Without the checks, utlist's own assertions go too: the library must never abort its host.
checks = get_option('check_invariants') ? '-DCHECK_INVARIANTS=1' : '-DNDEBUG'

# No CUDA in here, so unit tests link it as it is.
core = static_library(
  'core',
  'allocator/device/neighbours.c',
  'base/clock.c',
  'base/lock.c',
  'base/message.c',
  'base/parse.c',
  'base/settings.c',
  'base/shared_folder.c',
  'base/size.c',
  'base/spin_lock.c',
  'base/text.c',
  'host/cgroup.c',
  'host/host_room.c',
  'host/spare_cpus.c',
  'pool/block_map.c',
  'pool/block_slabs.c',
  'pool/cache.c',
  'pool/check.c',
  'pool/free_index.c',
  'pool/growth.c',
  'pool/ladder.c',
  'pool/ledger.c',
  'pool/policy.c',
  'pool/pool.c',
  'pool/range.c',
  'pool/residency.c',
  'pool/usage.c',
  'profile/holders/ranking.c',
  'profile/holders/table.c',
  'profile/live/trend.c',
  'profile/log/event.c',
  'profile/log/file.c',
  'profile/log/identity.c',
  'profile/log/json_line.c',
  'profile/verdict/blame.c',
  'profile/verdict/framework.c',
  'profile/verdict/shortage.c',
  'profile/verdict/spill_offer.c',
  'profile/verdict/verdict.c',
  'profile/verdict/wording.c',
  'transfer/route.c',
  c_args: whole_program + checks,
  dependencies: glibc,
)

# Sanitizers call dlsym while they start, before instrumented code can run.
uninstrumented = static_library(
  'uninstrumented',
  'driver/libc_dlsym.c',
  'preload/asan_options.c',
  'preload/hook_entries.c',
  'preload/loader_entries.S',
  'preload/loader_routes.c',
  # The hooks' entries cannot begin with endbr64, so the library must not claim that they do.
  c_args: ['-fno-sanitize=all', cc.get_supported_arguments('-fcf-protection=return')],
  dependencies: cuda_headers,
)

subdir('inspector')

library_sources = inspector_source + files(
  'allocator/calls/allocate.c',
  'allocator/calls/bounds.c',
  'allocator/calls/free.c',
  'allocator/calls/ipc.c',
  'allocator/calls/mem_info.c',
  'allocator/calls/miss.c',
  'allocator/calls/peer_access.c',
  'allocator/calls/pointer.c',
  'allocator/calls/program_handles.c',
  'allocator/calls/remedies.c',
  'allocator/calls/request.c',
  'allocator/calls/stream_ordered.c',
  'allocator/calls/summary.c',
  'allocator/calls/teardown.c',
  'allocator/device/backing.c',
  'allocator/device/capture.c',
  'allocator/device/context.c',
  'allocator/device/device.c',
  'allocator/device/events.c',
  'allocator/device/pause.c',
  'allocator/device/process.c',
  'allocator/failure/announce.c',
  'allocator/failure/inspector.c',
  'allocator/failure/print.c',
  'allocator/failure/record.c',
  'allocator/handles/addresses.c',
  'allocator/handles/handles.c',
  'allocator/lookup/bounds_cache.c',
  'allocator/lookup/current.c',
  'allocator/lookup/open.c',
  'allocator/lookup/owner.c',
  'allocator/memory/background.c',
  'allocator/memory/cut.c',
  'allocator/memory/flush.c',
  'allocator/memory/idle.c',
  'allocator/memory/mapping.c',
  'allocator/memory/release.c',
  'allocator/memory/spill_ending.c',
  'allocator/memory/spill_episode.c',
  'allocator/paging/frames.c',
  'allocator/paging/kernel_time.c',
  'allocator/paging/move.c',
  'allocator/paging/pages.c',
  'allocator/paging/paging.c',
  'allocator/reuse/async_free.c',
  'allocator/reuse/deferred.c',
  'allocator/reuse/wait.c',
  'allocator/status/last_failure.c',
  'allocator/status/sample.c',
  'allocator/status/status_file.c',
  'allocator/status/summary_log.c',
  'allocator/unpooled/charges.c',
  'allocator/unpooled/cupti_listener.c',
  'allocator/unpooled/retention.c',
  'allocator/unpooled/stream_pools.c',
  'api/blocks.c',
  'api/devices.c',
  'api/scopes.c',
  'api/stats.c',
  'api/status.c',
  'api/transfers.c',
  'base/fork.c',
  'base/thread.c',
  'driver/array_size.c',
  'driver/driver.c',
  'driver/errors.c',
  'driver/launch.c',
  'driver/vmm.c',
  'frameworks/pytorch.c',
  'preload/cupti_stand_ins.c',
  'preload/deep_binding.c',
  'preload/hooks/capture.c',
  'preload/hooks/checked_calls.c',
  'preload/hooks/context.c',
  'preload/hooks/copy.c',
  'preload/hooks/event.c',
  'preload/hooks/forwarded.c',
  'preload/hooks/handles.c',
  'preload/hooks/memory.c',
  'preload/hooks/process.c',
  'preload/hooks/pytorch.c',
  'preload/hooks/stream_ordered.c',
  'preload/hooks/unpooled.c',
  'preload/lookup.c',
  'profile/cupti/copies.c',
  'profile/cupti/library.c',
  'profile/cupti/subscriber.c',
  'profile/live/largest.c',
  'profile/live/live.c',
  'profile/live/recovery.c',
  'profile/live/sites.c',
  'profile/live/snapshots.c',
  'profile/log/file_list.c',
  'profile/log/queue.c',
  'profile/log/writer.c',
  'profile/stacks/call.c',
  'profile/stacks/intern.c',
  'profile/stacks/locate.c',
  'profile/stacks/modules.c',
  'profile/stacks/native.c',
  'profile/stacks/python.c',
  'profile/stacks/python_objects.c',
  'profile/stacks/python_runtime.c',
  'profile/stacks/python_site.c',
  'profile/stacks/scope.c',
  'profile/stacks/stack.c',
  'profile/stacks/unwind_cache.c',
  'profile/stacks/unwind_tables.c',
  'transfer/pipeline.c',
  'transfer/ring.c',
  'transfer/staging.c',
  'transfer/streams.c',
  'transfer/transferer.c',
  'transfer/workers.c',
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
  c_args: whole_program + checks,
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
