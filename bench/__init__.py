"""Measures Nerite beside Triton, MLServer and bare ONNX Runtime."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # For this process and every server that it starts.
