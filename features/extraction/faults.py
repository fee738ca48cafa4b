"""Telling the errors of a GPU or of memory from those of a photo or a network."""

import re

import torch

# Torch raises a plain RuntimeError for many of these, so only the text tells them apart.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|(can't|failed to) allocate memory|ALLOC\w*_FAILED|bad_alloc", re.I
)
_GPU_ERROR = re.compile(r"CUDA (driver )?error|CUBLAS_STATUS|CUDNN_STATUS|cuDNN")


def is_out_of_memory(error: Exception) -> bool:
    has_the_type = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return has_the_type or bool(_OUT_OF_MEMORY.search(str(error)))


def is_device_fault(error: Exception) -> bool:
    is_gpu_error = isinstance(error, torch.AcceleratorError) or bool(_GPU_ERROR.search(str(error)))
    return is_gpu_error or is_out_of_memory(error)


def first_line(error: Exception) -> str:
    message = str(error).strip() or repr(error)
    return message.splitlines()[0][:200]
