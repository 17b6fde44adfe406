"""Writes a Whisper encoder to FOLDER, with an input and what transformers gives for it in float64.

Usage: prepare.py FOLDER [MODEL]. With no model it makes a small random one, as in `tiny`.
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperModel


def small_model() -> tuple[WhisperModel, torch.Tensor]:
    sizes = {"d_model": 16, "encoder_ffn_dim": 24, "num_mel_bins": 5, "max_source_positions": 21}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    model = WhisperModel(WhisperConfig(encoder_layers=2, decoder_layers=0, **sizes, **heads))
    for parameter in model.parameters():
        parameter.normal_(std=0.3)
    return model, torch.randn(2, 5, 42)


def published_model(name: str) -> tuple[WhisperModel, torch.Tensor]:
    """The input is five seconds of a rising tone."""
    seconds = torch.arange(5 * 16000) / 16000
    tone = torch.sin(2 * torch.pi * (200 + 100 * seconds) * seconds).numpy()
    extract = WhisperFeatureExtractor.from_pretrained(name)
    features = extract(tone, sampling_rate=16000, return_tensors="pt").input_features
    return WhisperModel.from_pretrained(name, dtype=torch.float32), features


def main(folder: Path, name: str | None) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model, features = published_model(name) if name else small_model()
    folder.mkdir(exist_ok=True)
    model.config.to_json_file(folder / "config.json")
    weights = model.encoder.state_dict(prefix="model.encoder.")
    save_file(weights, folder / "model.safetensors")
    expected = model.encoder.double().eval()(features.double()).last_hidden_state
    io = {"input_features": features, "last_hidden_state": expected.float()}
    save_file({key: value.contiguous() for key, value in io.items()}, folder / "io.safetensors")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) == 3 else None)
