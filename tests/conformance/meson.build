conformance_parts = static_library(
  'conformance',
  'buffer.cpp',
  'call.cpp',
  'data.cpp',
  with_cuda ? 'gpu_buffer.cpp' : 'without_cuda.cpp',
  'setup.cpp',
  'suite.cpp',
  'trial.cpp',
  dependencies: [harness_dep, reference_dep, with_cuda ? cuda_headers : []],
  override_options: ['optimization=1'],
)
conformance_dep = declare_dependency(link_with: conformance_parts, dependencies: [harness_dep, reference_dep])

# setup.hpp explains the variables by which any transport's tests can run this program.
conformance = executable(
  'conformance',
  'arithmetic_test.cpp',
  'collectives_test.cpp',
  'messages_test.cpp',
  'sequences_test.cpp',
  # Only the names of the algorithms come from the internals.
  dependencies: [conformance_dep, internals_dep],
  override_options: ['optimization=0'],
)

# Each has every size of job in the soak.
foreach transport, ranks : {'shm': '1,2,3,8', 'tcp': '2,3,4', 'shm+tcp': '4,6'}
  test(
    'conformance ' + transport,
    conformance,
    env: {'CONFORMANCE_TRANSPORT': transport, 'CONFORMANCE_RANKS': ranks},
    timeout: 1200,
  )
  test(
    'conformance soak ' + transport,
    conformance,
    env: {'CONFORMANCE_TRANSPORT': transport, 'CONFORMANCE_LENGTH': 'soak', 'CONFORMANCE_SEED': '2'},
    suite: 'soak',
    timeout: 1200,
  )
endforeach

foreach run : [['shm', '1,2,5'], ['tcp', '3'], ['shm+tcp', '5'], ['some-tcp', '4']]
  test(
    'short conformance ' + run[0],
    conformance,
    env: {'CONFORMANCE_TRANSPORT': run[0], 'CONFORMANCE_RANKS': run[1], 'CONFORMANCE_LENGTH': 'short'},
    suite: 'short',
    timeout: 600,
  )
endforeach

# Left to itself, the library gives the kernel only a few calls of some collectives.
test(
  'conformance with kernel copies',
  conformance,
  env: {
    'COMM_SHM_SINGLE_COPY': '1',
    'CONFORMANCE_RANKS': '3',
    'CONFORMANCE_MEMORY': 'mixed',
    'CONFORMANCE_LENGTH': 'short',
  },
  timeout: 600,
)

# The other cases take minutes on two cores.
many_ranks = {'CONFORMANCE_TRANSPORT': 'shm+tcp', 'CONFORMANCE_LENGTH': 'short'}
test(
  'conformance of 33 ranks',
  conformance,
  args: '--test-case=*every root*,*leaves a barrier*,*same bits*,*split*,*round the ring*,*every rank at once*',
  env: many_ranks + {'CONFORMANCE_RANKS': '33'},
  timeout: 1200,
)
test(
  'conformance soak of 64 ranks',
  conformance,
  env: many_ranks + {'CONFORMANCE_RANKS': '64'},
  suite: 'soak',
  timeout: 3600,
)

if mpi.found() and mpirun.found()
  test(
    'agreement with mpi',
    mpirun,
    args: [
      '-np',
      '3',
      executable('mpi_test', 'mpi_test.cpp', dependencies: [conformance_dep, mpi], override_options: ['optimization=0']),
    ],
    env: {
      'OMPI_ALLOW_RUN_AS_ROOT': '1',
      'OMPI_ALLOW_RUN_AS_ROOT_CONFIRM': '1',
      # Open MPI 4.1's vector sums of 8 and 16 bits saturate, where its scalar ones wrap.
      'OMPI_MCA_op': '^avx',
      'OMPI_MCA_rmaps_base_oversubscribe': '1',
      'PRTE_MCA_rmaps_default_mapping_policy': ':oversubscribe',
    },
    timeout: 300,
  )
endif
