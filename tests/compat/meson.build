# The compat stage builds it against each release's headers. Here it shows that it still compiles against today's.
executable('released_cpp', 'program.cpp', dependencies: libcomm_dep, override_options: ['optimization=0'])
