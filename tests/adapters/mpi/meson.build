# A program cannot load a sanitized library without knowing it.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

comm_run_environment = {'TESTED_COMM_RUN': comm_run.full_path(), 'PYTHONDONTWRITEBYTECODE': '1'}
comm_run_parts = [comm_run, mpi_preload, mpi_adapters]
also_installed = [libnccl, get_variable('comm_perf', []), get_variable('comm_doctor', [])]
test('comm-run', python, args: files('run_test.py'), env: comm_run_environment, depends: comm_run_parts)
test(
  'hpcc, LAMMPS and mpi4py under comm-run',
  python,
  args: files('programs_test.py'),
  env: comm_run_environment,
  depends: comm_run_parts,
  suite: 'mpi-programs',
  timeout: 1800,
)

# By Debian's names, under which both are installed side by side.
foreach name : ['openmpi', 'mpich']
  commands = comm_run_environment
  foreach variable, command : {'MPICC': 'mpicc', 'MPIFORT': 'mpifort', 'MPIRUN': 'mpirun'}
    found = find_program(command + '.' + name, required: false)
    commands += found.found() ? {variable: found.full_path()} : {}
  endforeach
  if commands.keys().length() < comm_run_environment.keys().length() + 3
    reason = 'echo "there is no mpicc.@0@, mpifort.@0@ or mpirun.@0@"; exit 77'.format(name)
    test('comm-run on ' + name, find_program('sh'), args: ['-c', reason])
    continue
  endif

  runs = [
    ['', ['Host', 'Installed'], [], {'BUILD_FOLDER': meson.project_build_root()}, also_installed],
    [', past 2 GiB', 'Long', ['mpi-programs'], {}, []],
  ]
  if with_cuda
    runs += [[', on the stand-in', 'Device', ['device'], standin_environment, [standin_cuda]]]
  endif
  foreach run : runs
    test(
      'comm-run on ' + name + run[0],
      python,
      args: [files('preload_test.py'), run[1]],
      env: commands + run[3],
      depends: [comm_run_parts, run[4]],
      suite: run[2],
      timeout: 600,
    )
  endforeach
endforeach
