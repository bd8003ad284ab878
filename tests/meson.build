doctest = dependency('doctest', include_type: 'system')
doctest_main = declare_dependency(
  link_with: static_library('doctest_main', 'main.cpp', dependencies: doctest, override_options: ['optimization=0']),
  dependencies: doctest,
)

# For tests that start mpirun. Open MPI refuses root, and more ranks than cores, unless told otherwise.
mpirun = find_program('mpirun', required: get_option('mpi'))
mpirun_environment = {}
if mpi.found() and mpirun.found()
  mpirun_environment = {
    'MPIRUN': mpirun.full_path(),
    'OMPI_ALLOW_RUN_AS_ROOT': '1',
    'OMPI_ALLOW_RUN_AS_ROOT_CONFIRM': '1',
    'OMPI_MCA_rmaps_base_oversubscribe': '1',
    'PRTE_MCA_rmaps_default_mapping_policy': ':oversubscribe',
  }
endif

subdir('layout')
subdir('harness')
subdir('reference')
subdir('collectives')
subdir('install')
subdir('compat')
subdir('reduce')
subdir('base')
subdir('net')
subdir('memory')
subdir('topology')
subdir('call')
subdir('trace')
subdir('job')
subdir('control')
subdir('p2p')
subdir('communicator')
subdir('conformance')
subdir('gpu')
subdir('torch/cuda')
subdir('adapters/nccl')
subdir('adapters/mpi')
subdir('tools')
subdir('transport')
subdir('api')
subdir('bootstrap')
subdir('transport/plugin')
subdir('top')
subdir('faults')
subdir('join')
subdir('segment')
subdir('fuzz')
