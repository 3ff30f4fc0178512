// A sample of what an export writes before the pieces in this folder, so that each can be compiled and linted alone.
// cmake/embed_c.cmake copies them into ../c_pieces.hpp, and an export puts its own name in place of `model`.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define AT(type, base, offset) ((type*)(void*)((char*)(base) + (offset)))
#define MOST_THREADS 2
#define KERNELS_FUSE 1

typedef uint32_t u32;
typedef uint64_t u64;

int model_load(void* state, const char* safetensors_path);
int model_save(const void* state, const char* safetensors_path);
const char* model_error(int error, const char** tensor);
void model_run(void* state, void* workspace, const float* input, float* output);
void prepare(void* state);

enum { EntryCount = 1, LongestText = 13, MostAxes = 1 };
static const struct Entry {
  char name[LongestText];
  size_t length;
  int same_as;
  char type[5];
  int rank;
  u64 shape[MostAxes];
  size_t offset, bytes;
} Entries[] = {{"weight", 6, 0, "F32", 1, {4}, 0, 16}};

enum { Arguments = 1, HasWeights = 1 };
static const size_t Bytes[] = {16, 16, 64, 64};
#define DEFAULT_LOAD "model.safetensors"
#define RUN_STEP model_run(memory[State], memory[Workspace], memory[0], memory[1])
#define SHOW_RESULTS SHOW(float, 1, double, "%.9g")
