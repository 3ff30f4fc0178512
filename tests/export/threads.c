/* Two threads run two exports: one with a state for each thread, and one whose state they share. */
#include <pthread.h>
#include <stddef.h>
#include <string.h>

#include "model.h"
#include "other-net.h"

static _Alignas(64) char shared_state[OTHER_NET_STATE_BYTES];

struct worker {
  _Alignas(64) char state[MODEL_STATE_BYTES];
  _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES + OTHER_NET_WORKSPACE_BYTES];
  float total[2];
  float rows[32 * 64];
};

static void* work(void* given) {
  static const float ones[2] = {1, 1};
  static const float rows[32 * 64] = {1, 2, 3};
  struct worker* own = given;
  if (model_load(own->state, "model.safetensors") != 0) return NULL;
  for (int call = 0; call < 50; ++call) {
    model_run(own->state, own->workspace, ones, own->total);
    other_net_run(shared_state, own->workspace, rows, own->rows);
  }
  return NULL;
}

int main(void) {
  static struct worker workers[2];
  pthread_t threads[2];
  if (other_net_load(shared_state, NULL) != 0) return 1;
  for (int i = 0; i < 2; ++i) pthread_create(&threads[i], NULL, work, &workers[i]);
  for (int i = 0; i < 2; ++i) pthread_join(threads[i], NULL);
  if (workers[0].total[0] != 51 * 3 || workers[1].total[1] != 52 * 4) return 2;
  return workers[0].rows[0] > 0 && memcmp(workers[0].rows, workers[1].rows, sizeof workers[0].rows) == 0 ? 0 : 3;
}
