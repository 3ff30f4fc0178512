// What the kernels need before them, besides their own prelude.
#include "specimen.h"

#ifdef __FAST_MATH__
#error "these kernels rely on exact rounding, infinities and NaN: build this file without -ffast-math"
#endif

/* A product and a sum fuse only where a kernel says so. */
#if defined(__clang__) && KERNELS_FUSE
#pragma STDC FP_CONTRACT ON
#elif defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off", "no-trapping-math")
#else
#pragma STDC FP_CONTRACT OFF
#endif

/* All functions of a kernel take all its buffers, and a variable may lose its last use when an index folds. */
#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-const-variable"
#endif

#ifdef _OPENMP
#include <omp.h>
#define THREADS (omp_get_max_threads() < MOST_THREADS ? omp_get_max_threads() : MOST_THREADS)
#define IN_PARALLEL _Pragma("omp parallel for schedule(dynamic) num_threads(THREADS)")
#define THREAD ((size_t)omp_get_thread_num())
#else
#define IN_PARALLEL
#define THREAD 0
#endif

typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef float f32;
typedef double f64;
