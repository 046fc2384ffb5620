/* Runs one observation through a SavedModel with TensorFlow's C loader, as TensorFlow Serving does.
   Usage: load_saved_model FOLDER INPUT_OPERATION OUTPUT_OPERATION OUTPUT_INDEX VALUE... */
#include <stdio.h>
#include <stdlib.h>

#include "tensorflow/c/c_api.h"

static void check(TF_Status *status) {
  if (TF_GetCode(status) != TF_OK) {
    fprintf(stderr, "%s\n", TF_Message(status));
    exit(1);
  }
}

int main(int argc, char **argv) {
  TF_Status *status = TF_NewStatus();
  TF_Graph *graph = TF_NewGraph();
  const char *tag = "serve";
  TF_Session *session =
      TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, argv[1], &tag, 1, graph, NULL, status);
  check(status);

  int64_t shape[] = {1, argc - 5};
  TF_Tensor *observation = TF_AllocateTensor(TF_FLOAT, shape, 2, shape[1] * sizeof(float));
  for (int i = 5; i < argc; i++) ((float *)TF_TensorData(observation))[i - 5] = atof(argv[i]);
  TF_Output input = {TF_GraphOperationByName(graph, argv[2]), 0};
  TF_Output output = {TF_GraphOperationByName(graph, argv[3]), atoi(argv[4])};
  TF_Tensor *result;
  TF_SessionRun(session, NULL, &input, &observation, 1, &output, &result, 1, NULL, 0, NULL, status);
  check(status);
  for (int64_t i = 0; i < TF_TensorElementCount(result); i++) printf("%f\n", ((float *)TF_TensorData(result))[i]);
  return 0;
}
