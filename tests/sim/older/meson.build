# Each release lacks its own row and those above it, as its cuda.h does.
releases = [
  ['12.4', [
    'cuCtxCreate_v4', 'cuCtxRecordEvent', 'cuCtxWaitEvent', 'cuGraphAddNode_v3',
    'cuGreenCtxStreamCreate', 'cuLaunchHostFunc_v2', 'cuLaunchHostFunc_v2_ptsz', 'cuMemFree_v3',
    'cuStreamBeginRecaptureToGraph', 'cuStreamBeginRecaptureToGraph_ptsz', 'cuMemGetMemPool',
    'cuMemGetDefaultMemPool', 'cuGraphNodeSetParams_v2', 'cuMulticastBindMem_v2',
    'cuMulticastBindAddr_v2', 'cuLogicalEndpointBindMem', 'cuLogicalEndpointBindAddr',
  ]],
  ['12.0', [
    'cuCtxFromGreenCtx', 'cuCtxSetFlags', 'cuDevResourceGenerateDesc', 'cuDevSmResourceSplitByCount',
    'cuDeviceGetDevResource', 'cuFuncLoad', 'cuGraphAddNode', 'cuGraphAddNode_v2',
    'cuGreenCtxCreate', 'cuGreenCtxDestroy', 'cuGreenCtxWaitEvent', 'cuStreamBeginCaptureToGraph',
    'cuStreamBeginCaptureToGraph_ptsz', 'cuStreamGetGreenCtx', 'cuMulticastBindMem',
    'cuMulticastBindAddr',
  ]],
  # It keeps cuGetProcAddress_v2, which the simulated runtime needs.
  ['11.8', ['cuCtxGetId']],
]

absent = []
foreach release : releases
  absent += release[1]
  name = 'cuda-' + release[0]
  exports = configure_file(
    input: '../exports.map.in',
    output: name + '.map',
    configuration: {'LACKS': '; '.join(absent) + ';'},
  )
  driver = shared_module(
    name,
    link_whole: sim_objects,
    dependencies: glibc,
    link_args: sim_link_args + ['-Wl,-soname,libcuda.so.1', '-Wl,--version-script=@0@'.format(exports)],
    link_depends: exports,
  )
  # A folder for LD_LIBRARY_PATH.
  under_test += custom_target(
    input: driver,
    output: name,
    command: ['install', '-D', '@INPUT@', '@OUTPUT@/libcuda.so.1'],
    build_by_default: true,
  )
endforeach
