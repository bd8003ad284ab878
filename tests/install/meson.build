# A program cannot link a sanitized library without knowing it.
if get_option('b_sanitize') == 'none'
  test(
    'install',
    python,
    args: files('install_test.py'),
    env: {'BUILD_FOLDER': meson.project_build_root()} + mpirun_environment,
    depends: [libcomm, get_variable('comm_perf', [])],
    timeout: 300,
  )
endif
