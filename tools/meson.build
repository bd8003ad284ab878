# The tools use the public API alone, as any program would.
tool_includes = include_directories('..')
tools_common = declare_dependency(
  link_with: static_library(
    'tools_common',
    'common/gpu.cpp',
    'common/job.cpp',
    'common/local_ranks.cpp',
    'common/words.cpp',
    cpp_args: mpi.found() ? ['-DCOMM_TOOLS_HAVE_MPI'] : [],
    include_directories: [tool_includes, public_includes],
    dependencies: [fmt, mpi, threads],
  ),
  include_directories: tool_includes,
  dependencies: [libcomm_dep, fmt, dependency('dl')],
)
cli11 = dependency('CLI11', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')

# Nothing here is timed, and optimising these two libraries' headers would take longer than all the rest.
perf_text = static_library(
  'perf_text',
  'perf/nccl_tests.cpp',
  'perf/options.cpp',
  'perf/output.cpp',
  'perf/report_csv.cpp',
  'perf/report_json.cpp',
  'perf/report_nccl_tests.cpp',
  'perf/report_table.cpp',
  'perf/traffic.cpp',
  include_directories: [tool_includes, public_includes],
  dependencies: [fmt, cli11, json],
  override_options: ['optimization=0'],
)
perf_examples = files('perf/examples.cpp')
comm_perf = executable(
  'comm-perf',
  'perf/bench.cpp',
  'perf/buffer.cpp',
  'perf/check.cpp',
  'perf/collectives.cpp',
  'perf/main.cpp',
  'perf/nccl.cpp',
  perf_examples,
  link_with: perf_text,
  dependencies: tools_common,
  install: true,
  install_rpath: tools_rpath,
)

# In a folder of their own, so that they hide the real programs only from a PATH that asks for it.
foreach program : [
  'all_gather', 'all_reduce', 'alltoall', 'alltoallv', 'broadcast', 'gather', 'hypercube', 'reduce', 'reduce_scatter',
  'scatter', 'sendrecv',
]
  install_symlink(program + '_perf', pointing_to: nccl_tests_to_tools / 'comm-perf', install_dir: nccl_tests_folder)
endforeach

subdir('bench')

doctor_json = static_library(
  'doctor_json',
  'doctor/json.cpp',
  include_directories: [tool_includes, public_includes],
  dependencies: [fmt, json],
  override_options: ['optimization=0'],
)
comm_doctor = executable(
  'comm-doctor',
  'doctor/gpus.cpp',
  'doctor/limits.cpp',
  'doctor/main.cpp',
  'doctor/measure.cpp',
  'doctor/network.cpp',
  'doctor/settings.cpp',
  'doctor/verdict.cpp',
  link_with: doctor_json,
  dependencies: tools_common,
  override_options: ['optimization=1'],
  install: true,
  install_rpath: tools_rpath,
)

comm_top = executable(
  'comm-top',
  'top/blame.cpp',
  'top/endpoint.cpp',
  'top/json.cpp',
  'top/main.cpp',
  'top/metrics.cpp',
  'top/sample.cpp',
  'top/survey.cpp',
  'top/table.cpp',
  'top/terminal.cpp',
  'top/trace.cpp',
  'top/trace_blame.cpp',
  'top/trace_clocks.cpp',
  'top/trace_reader.cpp',
  'top/view.cpp',
  dependencies: [tools_common, json, threads],
  override_options: ['optimization=1'],
  install: true,
  install_rpath: tools_rpath,
)

comm_failures = executable(
  'comm-failures',
  'failures/main.cpp',
  dependencies: tools_common,
  override_options: ['optimization=0'],
)

comm_growth = executable(
  'comm-growth',
  'growth/main.cpp',
  'growth/patterns.cpp',
  dependencies: tools_common,
  override_options: ['optimization=0'],
)
