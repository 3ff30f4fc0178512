# NVRTC opens any libcuda.so.1 that it finds, so the double has another name.
add_library(double_cuda MODULE driver.cpp nvrtc.cpp ptx.cpp)
set_target_properties(double_cuda PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_definitions(double_cuda PRIVATE CUDA_DOUBLE_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(double_cuda PRIVATE double_support)
set_source_files_properties(ptx.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
