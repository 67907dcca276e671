"""Converts a safetensors checkpoint: convert.py FORMAT VARIANT CHECKPOINT FOLDER"""

import shutil
import subprocess
import sys
from pathlib import Path


def run(*command: object) -> None:
    subprocess.run([sys.executable, *map(str, command)], check=True)


def mlx(variant: str, checkpoint: Path, work: Path) -> list[Path]:
    bits = variant.removesuffix("bit")
    form = ["--dtype", "float32"] if variant == "f16" else ["-q", "--q-bits", bits]
    run("-m", "mlx_lm", "convert", "--hf-path", checkpoint, "--mlx-path", work / "out", *form)
    return list((work / "out").iterdir())


def onnx(variant: str, checkpoint: Path, work: Path) -> list[Path]:
    # ONNX Runtime's CPU provider has no 16-bit form.
    precision = "fp32" if variant == "f16" else "int4"
    places = ["-i", checkpoint, "-o", work / "out", "-c", work / "cache"]
    run("-m", "onnxruntime_genai.models.builder", *places, "-p", precision, "-e", "cpu")
    return list((work / "out").iterdir())


def litert(variant: str, checkpoint: Path, work: Path) -> list[Path]:
    raise NotImplementedError


if __name__ == "__main__":
    form, variant, checkpoint, folder = sys.argv[1:]
    work = Path(folder, "work")
    work.mkdir()
    for file in {"mlx": mlx, "onnx": onnx, "litert": litert}[form](variant, Path(checkpoint), work):
        file.rename(Path(folder, file.name))
    shutil.rmtree(work)
