"""A supplier's handler. `hushmatch run` imports this module once in each worker process, which loads the model."""

import io
import os

import torch
import transformers
from PIL import Image

from hushmatch.agents import Reject

MODEL = os.environ.get("MODEL", "microsoft/resnet-50")

torch.set_num_threads(1)  # The workers share the cores between them.
transformers.logging.disable_progress_bar()
model = transformers.pipeline("image-classification", MODEL)
print(f"worker {os.getpid()} loaded {MODEL}")


def classify(data: bytes) -> dict[str, object]:
    try:
        image = Image.open(io.BytesIO(data)).convert("RGB")
    except OSError, Image.DecompressionBombError:
        raise Reject("not an image") from None  # No other server is tried, and this one is not blamed.
    [best] = model(image, top_k=1)
    return {"label": best["label"], "model": MODEL, "worker": os.getpid()}
