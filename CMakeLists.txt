cmake_minimum_required(VERSION 3.26)  # 3.25.1 does not know nvcc's flag for C++20
project(jaxmask LANGUAGES CXX)

set(JAXMASK_CUDA AUTO CACHE STRING "Build the CUDA module: AUTO (if nvcc is found), ON or OFF")
if(NOT JAXMASK_CUDA MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "JAXMASK_CUDA must be AUTO, ON or OFF, not '${JAXMASK_CUDA}'")
endif()

include(ffi/toolchain.cmake)

function(add_kernel_module name)
  nanobind_add_module(${name} NOMINSIZE ffi/module.cc ${ARGN})
  target_compile_definitions(${name} PRIVATE JAXMASK_MODULE=${name})
  install(TARGETS ${name} LIBRARY DESTINATION jaxmask)
endfunction()

add_library(cpu_handlers OBJECT ${HANDLER_SOURCES})
target_include_directories(cpu_handlers PRIVATE ffi/cpu)
target_compile_options(cpu_handlers PRIVATE -O1)

# One module for each instruction set, so that the linker cannot hand an AVX-512 copy of an inline
# function to code that runs on an older CPU.
function(add_cpu_module isa)
  add_kernel_module(_cpu_${isa} ${CPU_SOURCES} $<TARGET_OBJECTS:cpu_handlers>)
  string(TOUPPER ${isa} macro)
  target_compile_definitions(_cpu_${isa} PRIVATE JAXMASK_${macro})
  target_compile_options(_cpu_${isa} PRIVATE -O2 -fopenmp-simd -fno-trapping-math ${ARGN})
endfunction()

add_cpu_module(generic)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # InstructionSets in ffi/module.cc tests for the same features.
  set(avx2 -mavx2 -mbmi -mbmi2 -mpopcnt -mf16c -mfma)
  add_cpu_module(avx2 ${avx2})
  add_cpu_module(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi2
    -mprefer-vector-width=512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_cpu_module(neon)
endif()

if(JAXMASK_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(JAXMASK_CUDA STREQUAL "ON" OR (JAXMASK_CUDA STREQUAL "AUTO" AND CMAKE_CUDA_COMPILER))
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75-virtual 80-real 90-real)
  endif()
  enable_language(CUDA)
  add_kernel_module(_cuda ${CUDA_SOURCES} ${HANDLER_SOURCES})
  target_include_directories(_cuda PRIVATE ffi/cuda)
  target_include_directories(_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_compile_options(_cuda PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--expt-relaxed-constexpr;--fmad=false;-Xptxas=--warn-on-spills;-Xptxas=--warn-on-local-memory-usage>")
  # With a static runtime, the module imports on a machine that has no driver.
  set_target_properties(_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
endif()
