"""Converts a safetensors checkpoint: convert.py FORMAT VARIANT CHECKPOINT FOLDER"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

LITERT_CONTEXT = 2048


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
    recipe = f"dynamic_wi{'4b32' if variant == '4bit' else '8c'}_afp32"
    end_id = json.loads((checkpoint / "generation_config.json").read_text())["eos_token_id"]
    # The exporter's own metadata adds a start token, and stop texts that merge tokens into chunks.
    metadata = work / "metadata.pbtext"
    metadata.write_text(
        f"stop_tokens {{ token_ids {{ ids: {end_id} }} }}\n"
        f"max_num_tokens: {LITERT_CONTEXT}\n"
        "llm_model_type { generic_model {} }\n"
    )
    export = Path(sys.executable).with_name("litert-torch")
    run(
        *[export, "export_hf", checkpoint, work / "out"],
        f"--cache_length={LITERT_CONTEXT}",
        "--prefill_lengths=128",
        f"--quantization_recipe={recipe}",
        f"--litert_lm_llm_metadata_override={metadata}",
        f"--tokenizer_path_override={checkpoint / 'tokenizer.json'}",
    )
    return list((work / "out").glob("*.litertlm"))


if __name__ == "__main__":
    form, variant, checkpoint, folder = sys.argv[1:]
    work = Path(folder, "work")
    work.mkdir()
    for file in {"mlx": mlx, "onnx": onnx, "litert": litert}[form](variant, Path(checkpoint), work):
        file.rename(Path(folder, file.name))
    shutil.rmtree(work)
