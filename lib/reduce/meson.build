library_sources += files('custom.cpp', 'reduce.cpp')

kernel_variants = [['portable', []]]
if host_machine.cpu_family() == 'x86_64'
  kernel_variants += [['avx2', ['-mavx2', '-mf16c']], ['avx512', ['-mavx512bw', '-mavx512dq', '-mavx512vl']]]
endif
foreach variant : kernel_variants
  library_parts += static_library(
    'kernels_' + variant[0],
    'kernels.cpp',
    include_directories: internal_includes,
    # At -O3 the compiler clones each loop for every number of operands, which costs much and gains little.
    cpp_args: [variant[1], '-DCOMM_KERNELS=@0@_kernels'.format(variant[0]), '-ftree-vectorize'],
    # With a sanitizer's checks, -O2 takes four times as long to compile as -Og.
    override_options: get_option('b_sanitize') == 'none' ? ['optimization=2'] : [],
    gnu_symbol_visibility: 'inlineshidden',
  )
endforeach
