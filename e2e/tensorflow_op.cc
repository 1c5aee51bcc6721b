// A custom op for TensorFlow: Odd(a, b) adds one element.

#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static void compute(void *kernel, TF_OpKernelContext *context) {
    TF_Status *status = TF_NewStatus();
    TF_Tensor *a, *b;
    TF_GetInput(context, 0, &a, status);
    TF_GetInput(context, 1, &b, status);
    int64_t dims[] = {1, 1};
    TF_Tensor *sum = TF_AllocateOutput(context, 0, TF_FLOAT, dims, 2, 4, status);
    *(float *)TF_TensorData(sum) = *(float *)TF_TensorData(a) + *(float *)TF_TensorData(b);
}

static void shape(TF_ShapeInferenceContext *context, TF_Status *status) {
    TF_ShapeHandle *first = TF_NewShapeHandle();
    TF_ShapeInferenceContextGetInput(context, 0, first, status);
    TF_ShapeInferenceContextSetOutput(context, 0, first, status);
}

__attribute__((constructor)) static void enrol(void) {
    TF_Status *status = TF_NewStatus();
    TF_OpDefinitionBuilder *op = TF_NewOpDefinitionBuilder("Odd");
    TF_OpDefinitionBuilderAddAttr(op, "T: type");
    TF_OpDefinitionBuilderAddInput(op, "a: T");
    TF_OpDefinitionBuilderAddInput(op, "b: T");
    TF_OpDefinitionBuilderAddOutput(op, "sum: T");
    TF_OpDefinitionBuilderSetShapeInferenceFunction(op, shape);
    TF_RegisterOpDefinition(op, status);
    TF_RegisterKernelBuilder("Odd", TF_NewKernelBuilder("Odd", "CPU", 0, compute, 0), status);
}
