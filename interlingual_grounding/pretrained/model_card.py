"""Render a model's card, with YAML metadata in the forms that the Hub accepts, and its license file."""

import json
import re
from collections.abc import Mapping
from typing import Any

from .. import hub
from ..files import add_checksum, compute_digest
from ..markdown import escape_markdown, format_interval, format_table
from .state import ModelState

LICENSE_FILE, NOTICE_FILE = "LICENSE", "NOTICE"
_EXAMPLE_WORD_COUNT = 1000  # the most frequent words, among which no name is learned
_DEFAULT_TERMS = "The terms of the captions, the images and the text vectors apply."
_TEXT_SUMMARY = """\
Frozen text vectors, grounded by one {alignment} alignment that was trained, through a caption encoder per language, to
predict the features of the captioned image."""
_VISUAL_SUMMARY = """\
A word's vector concatenates a frozen text vector, under one {alignment} alignment, and a visual vector: the word's
position in an image encoder's feature space. The visual vector is weighted by the word's visualness, which is its
imageability from 0 (although) to 1 (banana). The visual vectors and one caption encoder per language were trained on
captions."""
_LIMITS = """\
- A word has one vector for all its senses, and it inherits the biases of the text, the captions and the images.
- Rare words have the least reliable vectors. Where a table has frequencies, they rank last as translations.
- Centering and whitening the text vectors raises many scores without any image. `interlingual-grounding evaluate`
  shows that control beside the grounded vectors.
- `embed` composes unknown words from subwords, by rules that can be wrong. `match` reports which words it composed."""
_CITATION = """\
The method follows Mohammed, Shahmohammadi, Lensch and Baayen (2022). These are not the paper's weights.

```bibtex
@inproceedings{mohammed-etal-2022-visual,
  title = {Visual Grounding of Inter-lingual Word-Embeddings},
  author = {Mohammed, Wafaa and Shahmohammadi, Hassan and Lensch, Hendrik P. A. and Baayen, R. Harald},
  booktitle = {Proceedings of the Workshop on Unimodal and Multimodal Induction of Linguistic Structures (UM-IoS)},
  year = {2022},
  pages = {18--28},
  note = {ACL Anthology 2022.umios-1.3, arXiv:2209.03714}
}
```"""


def render_license(model: ModelState, license: str | None = None) -> str:
    """List the terms that a model inherits from its sources. They apply whatever `license` its author chooses."""
    terms = model.license_terms or [_DEFAULT_TERMS]
    lines = ["This model may be used as far as all of these terms allow:", "", *(f"- {term}" for term in terms)]
    if (license := license or model.info.get("license", "other")).lower() != "other":
        lines.append(f"- Its author's contribution is under the license {license}.")
    return add_checksum("\n".join(lines))


def _to_dataset_id(name: str) -> str:
    """Convert `name` to an id that the Hub accepts: ASCII letters, digits and `_.-`, after an optional owner."""
    first_word = name.partition(" ")[0]
    if re.fullmatch(r"[\w-]+/[\w.-]+", first_word, re.ASCII):
        return first_word
    return re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip("-") or compute_digest(name)


def _to_eval_result(row: Mapping[str, Any]) -> Any:
    from huggingface_hub import EvalResult

    dataset_id = _to_dataset_id(row["name"])
    return EvalResult(
        task_type=row["task"],
        dataset_type=dataset_id,
        dataset_name=f"{row['name']} ({row['language']})",
        dataset_config=row["language"],
        dataset_split=(row["name"].partition(" ")[2] or None) if "/" in dataset_id else None,
        metric_type=row["metric"],
        metric_value=round(row["score"], 2),
    )


def _render_metadata(model: ModelState, name: str, license: str | None) -> str:
    from huggingface_hub import ModelCardData

    info = model.info
    license = (license or info.get("license", "other")).lower()  # the Hub's license ids are lowercase
    score_rows = [row for row in info.get("scores", ()) if row["variant"] == "grounded" and row["score"] is not None]
    dataset, base_model = info.get("dataset", {}), str(info.get("base_model"))
    metadata = ModelCardData(
        language=list(dict.fromkeys(language.split("_")[0] for language in model.languages)),
        license=license,
        license_name="terms-of-its-sources" if license == "other" else None,
        license_link=LICENSE_FILE if license == "other" else None,
        library_name="interlingual-grounding",
        pipeline_tag="feature-extraction",
        # With the tag "keras", the Hub would suggest `keras.saving.load_model`, which cannot open this format.
        tags=["word-embeddings", "visual-grounding"],
        datasets=[dataset["name"]] if dataset.get("commit") and "name" in dataset else None,
        base_model=base_model if hub.is_repo_id(base_model) else None,
        model_name=name if score_rows else None,
        eval_results=list(map(_to_eval_result, score_rows)) or None,
    )
    return f"---\n{metadata.to_yaml()}\n---"


def _render_training_table(model: ModelState) -> str:
    info, dataset = model.info, model.info.get("dataset")
    # A small dataset gets more epochs than the recipe states.
    recipe = {key: value for key, value in info.get("recipe", {}).items() if key not in ("epochs", "min_steps")}
    history = info.get("history") or None
    rows = {
        "Base model": info.get("base_model"),
        "Captions": dataset and f"{dataset.get('name', 'unnamed')}, {dataset.get('images', 0):,} training images",
        "Image features": model.image_encoder,
        **{
            f"Text vectors, {language}": f"{table.origin.name}, {len(table):,} words x {table.vector_size}"
            for language, table in model.text.items()
        },
        "Recipe": ", ".join(f"{key} {value}" for key, value in recipe.items() if value is not None),
        "Epochs": history and f"{history[-1]['epoch']} trained; the model is that of epoch {info.get('best_epoch')}",
    }
    return format_table(["", ""], [(key, value) for key, value in rows.items() if value not in (None, "")])


def _render_scores(rows: list[dict[str, Any]]) -> str:
    if not rows:
        return "None are stored. `interlingual-grounding evaluate --save` adds them."
    columns = ["coverage", *dict.fromkeys(row["variant"] for row in rows)]
    cells_by_key: dict[tuple[str, ...], dict[str, str]] = {}
    for row in rows:
        cells = cells_by_key.setdefault((row["task"], row["language"], row["name"], row["metric"]), {})
        cells[row["variant"]] = "missing"
        if row["score"] is not None:
            has_interval = row["variant"] == "grounded" and None not in (row["low"], row["high"])
            interval = f" ({row['low']:.1f} to {row['high']:.1f})" if has_interval else ""
            cells |= {row["variant"]: f"{row['score']:.1f}{interval}", "coverage": f"{row['coverage'] or 0:.0f}%"}
    body = [[*key, *(cells.get(column, "") for column in columns)] for key, cells in cells_by_key.items()]
    legend = "Multiplied by 100, over all items, with 95% bootstrap intervals. Coverage excludes composed words."
    return f"{legend}\n\n{format_table(['task', 'language', 'set', 'metric', *columns], body)}"


def tabulate_changes(entries: list[dict[str, Any]]) -> list[list[str]]:
    """Format `info["before_after"]` or `info["gain"]` as a header and rows."""
    rows = [["language", "measure", "before", "after", "change [95%]"]]
    for entry in entries:
        before, after, interval = entry.get("before"), entry["after"], (entry.get("low"), entry.get("high"))
        change = "" if None in (before, *interval) else format_interval(after - before, *interval, "+")
        rows.append(
            [entry["language"], entry["measure"], "" if before is None else f"{before:.1f}", f"{after:.1f}", change]
        )
    return rows


def summarize_changes(entries: list[dict[str, Any]]) -> str:
    """Return a sentence if no change in a before-and-after table is significant, and otherwise an empty string."""
    intervals = [
        (entry["low"], entry["high"]) for entry in entries if None not in (entry.get("low"), entry.get("high"))
    ]
    if intervals and all(low <= 0 <= high for low, high in intervals):
        return "Every interval contains zero, so these scores show neither a gain nor a loss."
    return ""


def _render_fine_tuning(model: ModelState) -> str:
    info, entries = model.info, model.info.get("before_after")
    if not entries:
        return ""
    sentences = []
    if languages := info.get("caption_languages"):
        sentences.append(f"The captions were in {', '.join(languages)}.")
    if counts := info.get("learned_word_counts"):
        details = ", ".join(f"{count} in {language}" for language, count in counts.items())
        sentences.append(f"Names, new words and new senses learned directly from their images: {details}.")
    sentences.append("Retrieval is scored on the validation images, which also chose the epoch, so it is optimistic.")
    text = escape_markdown(" ".join([*sentences, summarize_changes(entries)]).strip())
    header, *rows = tabulate_changes(entries)
    return f"## What fine-tuning changed\n\n{text}\n\n{format_table(header, rows)}"


def _render_example(model: ModelState, name: str | None) -> str:
    """Query a frequent concrete word. A word that came from the captions is never shown."""
    language = model.languages[0]
    table = model.text[language]
    rows = [row for row, word in enumerate(table.words[:_EXAMPLE_WORD_COUNT]) if word.isalpha()]
    rows = [row for row in rows if table.words[row] not in (table.origin.caption_words or ())]
    if model.looks:
        embeddings = model.looks[language]
        rows.sort(key=lambda row: -embeddings.initial_visualness[embeddings.visual_row_indices[row]])
    query = f"most_similar({json.dumps(table.words[rows[0]], ensure_ascii=False)})" if rows else "words[:10]"
    return (
        "```python\nimport interlingual_grounding as ig\n\n"
        f"vectors = ig.load({json.dumps(name or 'path/to/this/directory')})\n"
        f"print(vectors[{json.dumps(language)}].{query})\n```"
    )


def _render_list(items: list[str]) -> str:
    return "\n".join(f"- {escape_markdown(item)}" for item in items)


def render_model_card(model: ModelState, name: str | None = None, license: str | None = None) -> str:
    """Render `README.md`. `name` is the source that its example loads."""
    combination, summary = "-".join(model.languages), _VISUAL_SUMMARY if model.visual_width else _TEXT_SUMMARY
    paragraphs = [
        _render_metadata(model, name or combination, license),
        f"# Visually grounded word vectors: {combination}",
        summary.format(alignment="linear" if model.config.alignment_layer is None else "custom"),
        _render_example(model, name),
        f"## Data and method\n\n{_render_training_table(model)}",
        _render_list(model.info.get("notes") or []),
        _render_fine_tuning(model),
        f"## Scores\n\n{_render_scores(model.info.get('scores') or [])}",
        f"## Terms\n\n{_render_list(model.license_terms) or _DEFAULT_TERMS}",
        f"## Limits\n\n{_LIMITS}",
        f"## Citation\n\n{_CITATION}",
    ]
    return add_checksum("\n\n".join(filter(None, paragraphs)))
