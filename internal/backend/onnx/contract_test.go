package onnx_test

import (
	"testing"

	"neso/internal/backend/backendtest"
	"neso/internal/backend/onnx"
	"neso/internal/backend/onnx/onnxtest"
)

func TestContract(t *testing.T) {
	backendtest.Run(t, backendtest.Subject{Backend: onnx.New(onnxtest.Options()), File: "model.onnx", Content: onnxtest.AddSub()})
}
