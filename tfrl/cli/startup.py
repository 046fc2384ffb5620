"""Starting TensorFlow without its messages. Only the command line may change the process like this."""

import gc
import importlib
import logging
import os


def start_tensorflow() -> None:
    """The caller's variables are never freed afterwards, so keep environments out of them: ALE complains at exit."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # A sweep's runs share the card.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_prefer_vector_width=512")  # Where the processor has it.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Some messages are written straight to the descriptor, whatever the log level.
    terminal = os.dup(2)
    gc.disable()  # The import makes a million objects that never die; going through them takes a second in all.
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        importlib.import_module("tensorflow").config.list_physical_devices()
        importlib.import_module("tfrl.compiled.litert").announce()
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)
        gc.freeze()
        gc.enable()
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
