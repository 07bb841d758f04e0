/* Our protobuf must stay apart from those of PyTorch and ONNX. */
{
  global: PyInit__native;
  local: *;
};
