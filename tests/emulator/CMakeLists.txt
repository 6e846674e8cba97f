# The CUDA kernels, their launch code and the handlers, built by the host compiler. conftest.py
# runs this build.
cmake_minimum_required(VERSION 3.26)
project(jaxmask_emulator LANGUAGES CXX)

include(../../ffi/toolchain.cmake)

set(kernels ${CUDA_SOURCES} faulty_kernels.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
nanobind_add_module(_emulator NOMINSIZE NOSTRIP
  module.cc fence.cc scheduler.cc ${kernels} ${HANDLER_SOURCES})
# First, so that the headers here stand in for ffi/cuda/platform.h, ffi/cuda/context.h and CUB.
target_include_directories(_emulator BEFORE PRIVATE .)
# A fortified longjmp refuses to change stacks.
target_compile_options(_emulator PRIVATE
  -O1 -U_FORTIFY_SOURCE -Wno-unknown-pragmas)
if(JAXMASK_SANITIZE MATCHES "address")
  # AddressSanitizer does not know of the fibers' stacks.
  target_compile_options(_emulator PRIVATE --param=asan-stack=0)
endif()
