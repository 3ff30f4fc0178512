// Usage: continue_tokens WEIGHTS COUNT TOKEN...
// Feeds the tokens to the step that `chat --export model` wrote, and prints the COUNT likeliest that follow.
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static _Alignas(64) char state[MODEL_STATE_BYTES], workspace[MODEL_WORKSPACE_BYTES];
static float logits[VOCABULARY];

int main(int argc, char** argv) {
  if (argc < 4 || model_load(state, argv[1]) != 0) return 1;
  const int given = argc - 3;
  const int count = atoi(argv[2]);
  int32_t token = 0;
  for (int32_t position = 0; position < given + count - 1; ++position) {
    if (position < given) token = atoi(argv[3 + position]);
    if (model_run(state, workspace, &token, &position, logits) != 0) return 1;
    token = 0;
    for (int32_t other = 1; other < VOCABULARY; ++other) token = logits[other] > logits[token] ? other : token;
    if (position >= given - 1) printf("%d%s", (int)token, position == given + count - 2 ? "\n" : " ");
  }
  return 0;
}
