# Against an installed libcomm: cmake -S examples -B FOLDER -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.16)
project(libcomm_examples C)

find_package(libcomm 0.1 REQUIRED)
add_executable(allreduce allreduce.c)
target_link_libraries(allreduce PRIVATE libcomm::comm)
