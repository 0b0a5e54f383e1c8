"""The command that times this library beside PyTorch, MXNet and ONNX Runtime."""
