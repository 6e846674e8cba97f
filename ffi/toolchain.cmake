# What the package's modules and the test emulator both build with.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)

function(python_package_dir package result)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import ${package}; print(${package}.__path__[0])"
    OUTPUT_VARIABLE directory OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} "${directory}" PARENT_SCOPE)
endfunction()

python_package_dir(jaxlib JAXLIB_DIR)
python_package_dir(nanobind NANOBIND_DIR)
find_package(nanobind CONFIG REQUIRED PATHS "${NANOBIND_DIR}/cmake" NO_DEFAULT_PATH)

set(FFI_DIR "${CMAKE_CURRENT_LIST_DIR}")
include_directories("${FFI_DIR}")
include_directories(SYSTEM "${JAXLIB_DIR}/include")
# No fused multiply-add: every instruction set must round alike. Kernels view one buffer as
# several types.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wno-psabi;-ffp-contract=off;-fno-strict-aliasing>")

set(JAXMASK_SANITIZE "" CACHE STRING "Sanitizers to build the host code with, as for -fsanitize=")
if(JAXMASK_SANITIZE)
  add_compile_options(-g1 -fsanitize=${JAXMASK_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${JAXMASK_SANITIZE})
endif()

file(GLOB HANDLER_SOURCES CONFIGURE_DEPENDS "${FFI_DIR}/handlers/*.cc")
file(GLOB CPU_SOURCES CONFIGURE_DEPENDS "${FFI_DIR}/cpu/*.cc")
file(GLOB CUDA_SOURCES CONFIGURE_DEPENDS "${FFI_DIR}/cuda/*.cu")
