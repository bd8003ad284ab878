# `tools/dev bench` compiles these once for each MPI. This target only tells the linter how.
if mpi.found()
  bench_sources = ['timer.cpp', 'with_libcomm.cpp', 'with_mpi.cpp']
  if cpp.has_header('gloo/allreduce.h')
    bench_sources += 'with_gloo.cpp'
  endif
  static_library('bench', bench_sources, dependencies: mpi, include_directories: public_includes, build_by_default: false)
endif
