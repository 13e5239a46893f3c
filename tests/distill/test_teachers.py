"""Real teacher architectures with tiny random weights, and the teachers' cache. PyTorch runs in a subprocess."""

import numpy as np
import pytest
from support.generators import write_tiny_teacher
from support.worker_processes import run_with_torch

import interlingual_grounding as ig
from interlingual_grounding.distill import teachers

TINY_TOWER_SCRIPT = """if True:
    import torch, transformers
    from interlingual_grounding.distill.teachers import _run_text_tower
    torch.manual_seed(0)
    sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4, vocab_size=50)
    tower = transformers.SiglipTextModel(transformers.SiglipTextConfig(**sizes)).eval().requires_grad_(False)
    token_ids, all_positions, active_positions = torch.tensor([[5, 6, 7, 1]]), list(range(64)), [2, 3, 14, 63]
    expected = tower(input_ids=torch.nn.functional.pad(token_ids, (0, 60))).pooler_output
"""


@pytest.fixture(scope="module")
def teacher_directory(tmp_path_factory):
    return write_tiny_teacher(tmp_path_factory.mktemp("teacher"))


@pytest.mark.slow
def test_accelerated_teacher_matches_sentence_transformers(teacher_directory):
    script = """if True:
        import sys, sentence_transformers
        from interlingual_grounding.distill.teachers import encode_texts
        texts = ["long words here", "a", "bb", "c"]
        expected = sentence_transformers.SentenceTransformer(sys.argv[1]).encode(texts, normalize_embeddings=True)
        assert abs(encode_texts(sys.argv[1], texts) - expected).max() < 0.02
    """
    run_with_torch(script, teacher_directory)


@pytest.mark.slow
def test_distill_command_writes_table_from_local_teacher(teacher_directory, tmp_path):
    (tmp_path / "words.txt").write_text("chien\nchat\n\nchien\ncheval\n")
    arguments = ["--language", "fr", "--words", "words.txt", "--teachers", teacher_directory]
    script = "import sys; from interlingual_grounding.cli import main; sys.exit(main(sys.argv[1:]))"
    run_with_torch(script, "distill", *arguments, "--output", "fr.safetensors", cwd=tmp_path)
    table = ig.read_vectors(tmp_path / "fr.safetensors")
    assert (table.words, table.language, table.vector_size) == (["chien", "chat", "cheval"], "fr", 352)


@pytest.mark.slow
def test_text_tower_matches_transformers_at_all_positions():
    script = """
    assert torch.allclose(_run_text_tower(tower, token_ids, all_positions)[0], expected, atol=1e-5)
    """
    run_with_torch(TINY_TOWER_SCRIPT + script)


@pytest.mark.slow
def test_text_tower_is_exact_with_kv_cache_of_same_text():
    script = """
    _, kv_cache = _run_text_tower(tower, token_ids, all_positions)
    assert torch.allclose(_run_text_tower(tower, token_ids, active_positions, kv_cache)[0], expected, atol=1e-5)
    """
    run_with_torch(TINY_TOWER_SCRIPT + script)


@pytest.mark.slow
def test_text_tower_approximates_output_with_kv_cache_of_other_text():
    script = """
    other_output, kv_cache = _run_text_tower(tower, torch.tensor([[5, 6, 9, 1]]), all_positions)
    actual, _ = _run_text_tower(tower, token_ids, active_positions, kv_cache)
    assert (actual - expected).norm() < (other_output - expected).norm()
    """
    run_with_torch(TINY_TOWER_SCRIPT + script)


def test_interrupted_encoding_resumes_without_repeating_texts(monkeypatch):
    monkeypatch.setattr(teachers, "CHUNK_SIZE", 2)
    encoded_texts = []

    def encode_lengths(texts):
        if "stop" in texts:
            raise KeyboardInterrupt
        encoded_texts.extend(texts)
        return np.array([[len(text), 1] for text in texts])

    with pytest.raises(KeyboardInterrupt):
        teachers.encode_cached("lengths", ["a", "bb", "stop"], encode_lengths, "")
    embeddings = teachers.encode_cached("lengths", ["ccc", "bb", "a", "ccc"], encode_lengths, "")
    assert embeddings[:, 0].tolist() == [3, 2, 1, 3]
    assert encoded_texts == ["a", "bb", "ccc"]
