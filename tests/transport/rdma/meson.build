if not ibverbs.found()
  subdir_done()
endif

rdma_tests = {}
foreach name : ['port', 'link']
  rdma_tests += {
    name: executable(
      f'rdma_@name@_test',
      f'@name@_test.cpp',
      dependencies: [doctest_main, internals_dep],
      override_options: ['optimization=1'],
    ),
  }
endforeach
rdma_discovery_test = executable(
  'rdma_discovery_test',
  'discovery_test.cpp',
  cpp_args: hwloc.found() ? ['-DLAYOUT_FILE="@0@"'.format(meson.project_source_root() / 'tests/topology/two_sockets.xml')] : [],
  dependencies: [doctest_main, internals_dep],
  export_dynamic: true,
  override_options: ['optimization=0'],
)

# A program that links these must export its symbols, for the library to find the shim.
rdma_jobs_dep = declare_dependency(
  link_whole: static_library(
    'rdma_jobs',
    'jobs.cpp',
    'shim.cpp',
    'switch.cpp',
    dependencies: [harness_dep, ibverbs.partial_dependency(compile_args: true, includes: true)],
    override_options: ['optimization=1'],
  ),
  dependencies: [harness_dep, dependency('dl')],
)
rdma_jobs = executable(
  'rdma_job_test',
  'cards_test.cpp',
  'job_test.cpp',
  'recovery_test.cpp',
  'scale_test.cpp',
  'sharing_test.cpp',
  dependencies: rdma_jobs_dep,
  export_dynamic: true,
  override_options: ['optimization=1'],
)
fabric = files('../../softroce/fabric')

test('rdma ports', rdma_tests['port'], suite: 'short')
test(
  'rdma with 16,383 peers',
  executable(
    'rdma_many_peers_test',
    'many_peers_test.cpp',
    'mirror_cards.cpp',
    dependencies: [doctest_main, internals_dep],
    export_dynamic: true,
    override_options: ['optimization=1'],
  ),
  timeout: 600,
)

# Each of these boots a guest, which takes every core.
short = ['env', 'CONFORMANCE_LENGTH=short']
foreach name, command : {
  'discovery': [rdma_discovery_test],
  'link': [rdma_tests['link']],
  'jobs': [rdma_jobs, '--test-suite=job,cards'],
  'scale': [rdma_jobs, '--test-suite=scale'],
  'recovery and sharing': [fabric, '4', '1', rdma_jobs, '--test-suite=recovery,sharing'],
  'conformance': short + ['CONFORMANCE_TRANSPORT=rdma', 'CONFORMANCE_RANKS=2', conformance],
  'conformance on three ranks': short + [
    'CONFORMANCE_TRANSPORT=rdma',
    'CONFORMANCE_RANKS=3',
    conformance,
    '--test-case=*every root*,*random sequences*',
  ],
  'conformance with shm': short + [
    'CONFORMANCE_TRANSPORT=shm+rdma',
    'CONFORMANCE_RANKS=4',
    conformance,
    '--test-case-exclude=*boundary*,*forced*',
  ],
}
  test(
    'rdma ' + name,
    find_program('../../softroce/run'),
    args: command,
    suite: name == 'scale' ? 'soak' : 'softroce',
    is_parallel: false,
    timeout: 1260,
  )
endforeach
