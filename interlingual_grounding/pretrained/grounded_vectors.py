"""`GroundedVectors`, the public interface of a trained model, and `load`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..arguments import check_integer, convert_texts, require_text
from ..errors import InputError
from ..files import StrPath
from ..immutable import Array
from ..pickling import PublicCallable
from ..vectors import WordVectors
from ..vectors.linalg import FREQUENT_WORD_COUNT, fit_whitening, l2_normalize, pad_embeddings
from ..vectors.matrices import Rows
from ..vectors.neighbors import Ranking, compute_rerank_penalties, find_translations
from ..vectors.prealignment import is_unaligned
from .appearance import ATTRIBUTE_NAMES, build_appearance_rows
from .loading import DEFAULT_MODEL, open_in_memory, open_source
from .sentence_encoding import encode_sentences
from .state import (
    ByLanguage,
    ModelState,
    build_grounded_rows,
    get_visual_embeddings,
    get_visualness_vectors,
    link_tables,
)

SPACES = ("grounded", "text", "visual", "appearance")


@dataclass(eq=False, repr=False)
class GroundedVectors(ModelState):
    """Grounded word vectors of one or more languages: `vectors["de"]` is a `WordVectors`.

    A word's grounded vector is `(text vector - center) @ alignment`, followed by `weight * visualness * visual vector`
    if the model has a visual part. Visualness is the word's imageability, from 0 to 1. If the alignment has more
    outputs than inputs, indexing gives vectors of the input dimension with the same cosines as those of `full`.

    Args:
        text: The `WordVectors` before grounding, by language.
        alignment: The shared matrix. A language whose text vectors have fewer dimensions uses its first rows.
        centres: The vector to subtract from the text vectors, by language. By default zeros.
        encoders: The caption encoders' weights, as `{language}.{name}`, and `image_mean`.
        config: All settings that results depend on.
        looks: The visual embeddings by language, as coordinates on `visual_axes`.
        visual_axes: Rows in the space of SigLIP 2's image features. They need not be orthonormal.
        info: The training record and the scores, from which the card is rendered.
        custom_image_encoder: The `image_encoder` that was passed to `load` or `train`. It is pickled, but not saved.

    >>> text = WordVectors(["cat", "dog"], np.array([[1, 0], [0, 1]]))
    >>> GroundedVectors({"en": text}, alignment=np.array([[2, 0], [1, 1]]))["en"]["dog"].tolist()
    [1.0, 1.0]
    """

    def _create_views(self, view: str, create_rows: Callable[[str], Rows]) -> ByLanguage[WordVectors]:
        """Create other vectors for the words of `text`, which share its tokenizers."""

        def create_view(language: str) -> WordVectors:
            text, space = self.text[language], "grounded" if view == "full" else view
            terms = tuple(dict.fromkeys([*self.info.get("terms", ()), *text.origin.terms]))
            name = f"{space} vectors of {'-'.join(self.languages)}, from {text.origin.name}"
            metadata = msgspec.structs.replace(text.origin, name=name, terms=terms, is_conditioned=False, space=None)
            vectors = WordVectors(text.vocabulary, create_rows(language), origin=metadata)
            vectors.reduction = PublicCallable("GroundedVectors._get_view"), (self, view, language)
            if self.looks:
                vectors.get_visualness = lambda: get_visualness_vectors(self, language).vectors[:, 0]
            return vectors

        return link_tables(self.text, create_view, self.text)

    def _get_view(self, view: str, language: str) -> WordVectors:
        """Unpickle derived vectors. Pickles contain this method's name."""
        return self.full[language] if view == "full" else self.space(view, language)

    @cached_property
    def full(self) -> ByLanguage[WordVectors]:
        """The grounded vectors by language, with the alignment's output dimension."""
        return self._create_views("full", partial(build_grounded_rows, self, matrix=self.alignment))

    @cached_property
    def _compact_views(self) -> ByLanguage[WordVectors]:
        if self.alignment.shape[1] <= self.alignment.shape[0]:
            return self.full
        # U S Uᵀ has the cosines of U S, and unlike it does not depend on the signs that the SVD routine chooses.
        left, singular_values, _ = np.linalg.svd(self.alignment.astype(np.float64), full_matrices=False)
        return self._create_views(
            "grounded", partial(build_grounded_rows, self, matrix=left * singular_values @ left.T)
        )

    @cached_property
    def visual(self) -> ByLanguage[WordVectors]:
        """The visual vectors by language: unit vectors in the space of SigLIP 2's image features."""

        def create_rows(language: str) -> Rows:
            embeddings, axes = get_visual_embeddings(self, language), np.asarray(self.visual_axes, np.float32)
            return embeddings.project_to_image_space(axes)

        return self._create_views("visual", create_rows)

    @cached_property
    def appearance(self) -> ByLanguage[WordVectors]:
        """The appearance vectors by language, with one column for each of `attribute_names`."""
        return self._create_views("appearance", partial(build_appearance_rows, self))

    @property
    def attribute_names(self) -> tuple[str, ...]:
        """The colors, shapes and surfaces that `appearance` scores, in English."""
        return ATTRIBUTE_NAMES

    def get_top_attributes(self, word: str, language: str, topn: int = 5) -> Ranking:
        """List what a thing looks like. A word with a low `visualness` has no attributes.

        Args:
            word: A word or a phrase.
            language: Its language code.
            topn: The maximum number of attributes.

        Returns:
            Pairs of an attribute and its score, strongest first. A score is the number of standard deviations by which
            the word exceeds the mean of concrete words. Attributes below that mean are omitted.

        >>> load("de").get_top_attributes("Banane", "de")[0][0]
        'yellow'
        """
        check_integer(topn, "topn")
        scores = self.appearance[language].embed(require_text(word, "word"))
        top_indices = np.argsort(-scores, kind="stable")[:topn]
        return [(ATTRIBUTE_NAMES[index], float(scores[index])) for index in top_indices if scores[index] > 0]

    def __getitem__(self, language: str) -> WordVectors:
        return self._compact_views[language]

    def __contains__(self, language: object) -> bool:
        return language in self.text

    def __iter__(self) -> Iterator[str]:
        return iter(self.text)

    def __repr__(self) -> str:
        return f"GroundedVectors({'-'.join(self.languages)})"

    def __reduce__(self) -> tuple[Any, ...]:
        from .saving import save_in_memory

        image_encoder = None
        if self.custom_image_encoder is not None:
            from ..images.encoders import get_image_encoder

            encoder = get_image_encoder(self.custom_image_encoder)
            image_encoder = encoder.name if encoder.custom_model is None else encoder.custom_model
        return PublicCallable("GroundedVectors._from_saved_format"), (*save_in_memory(self), image_encoder)

    @classmethod
    def _from_saved_format(cls, manifest: Any, file_contents: Any, image_encoder: Any) -> GroundedVectors:
        """Unpickle a model. Pickles contain this method's name."""
        return attach_image_encoder(cls(**open_in_memory(manifest, file_contents).get_arguments()), image_encoder)

    def space(self, name: str, language: str) -> WordVectors:
        """Select a language's vectors by the name of their space.

        Args:
            name: "grounded", "text", "visual" or "appearance".
            language: The language code.

        Returns:
            The vectors. All spaces have the same vocabulary.
        """
        if name not in SPACES:
            raise InputError(f"The space must be one of {', '.join(SPACES)}. Received: {name!r}.")
        return (self._compact_views if name == "grounded" else getattr(self, name))[language]

    def visualness(self, words: str | Sequence[str], language: str, compose: bool = True, correct: bool = False) -> Any:
        """Return the imageability of words: how readily they evoke an image, from 0 (although) to 1 (banana).

        Args:
            words: One word or several.
            language: Their language code.
            compose: Compose an out-of-vocabulary word from its subwords.
            correct: Replace an out-of-vocabulary word by a word at edit distance 1, if there is one.

        Returns:
            An array with one float per word, or a float for one string. A missing word gives NaN.
        """
        values = get_visualness_vectors(self, language).embed(words, "nan", compose, correct)[..., 0].clip(0, 1)
        return values if values.ndim else float(values)

    def project_words(self, words: Mapping[str, Sequence[str]], space: str = "grounded") -> Array:
        """Project the unit vectors of some words on their first two principal components, for a map.

        Args:
            words: The words, by language.
            space: The name of their vectors' space.

        Returns:
            An array of shape (words, 2), in the order of `words`.
        """
        arrays = [self.space(space, language).embed(word_list) for language, word_list in words.items()]
        max_dim = max(array.shape[1] for array in arrays)
        vectors = l2_normalize(np.concatenate([pad_embeddings(array, max_dim) for array in arrays]))
        left_vectors, singular_values, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
        return pad_embeddings((left_vectors * singular_values)[:, :2], 2)

    def whitened(self) -> dict[str, WordVectors]:
        """Center and whiten the text vectors, as a control for what grounding gains without images.

        Returns:
            The vectors by language. Languages are whitened separately with the symmetric (ZCA) matrix, so that tables
            in a shared space remain in one.
        """
        views = {}
        for language, text in self.text.items():
            sample = text.get_rows(slice(FREQUENT_WORD_COUNT))
            views[language] = text.project_rows(fit_whitening(sample - sample.mean(0)), sample.mean(0))
        return views

    @cached_property
    def _aligned_pairs(self) -> set[tuple[str, str]]:
        return set()

    def check_common_space(self, source: str, target: str) -> None:
        """Raise an `InputError` if two languages' vectors were never aligned.

        Args:
            source: A language code.
            target: Another language code.
        """
        space = self.text[source].origin.space
        if (space and space == self.text[target].origin.space) or (source, target) in self._aligned_pairs:
            return
        if is_unaligned(self.text[source], self.text[target]):
            raise InputError(
                f"The {source} and {target} vectors of this model are not in a shared space, so matches would be "
                "random. Train it with `prealign`, or on aligned tables."
            )
        self._aligned_pairs.add((source, target))

    def translate(self, word: str, source: str, target: str, topn: int = 5, forms: bool = False) -> Ranking:
        """Translate a word.

        The score is the cosine, corrected as in CSLS for words that are near to many others, and lowered for a rare
        word or form. It is at most 1. In the presets, a score below 0.5 means a doubtful translation.

        Args:
            word: A word or a phrase.
            source: Its language code.
            target: The language code of the translations.
            topn: The number of translations.
            forms: Include several inflections of one lemma.

        Returns:
            Pairs of a word and its score, best first.
        """
        return self.translate_batch([require_text(word, "word")], source, target, topn, forms)[0]

    def translate_batch(
        self, words: Sequence[str], source: str, target: str, topn: int = 5, forms: bool = False
    ) -> list[Ranking]:
        """Translate many words, far faster than in a loop.

        Args:
            words: Words or phrases.
            source: Their language code.
            target: The language code of the translations.
            topn: The number of translations per word.
            forms: Include several inflections of one lemma.

        Returns:
            For every word, pairs of a word and its score, best first.
        """
        source_table, target_table = self[source], self[target]
        self.check_common_space(source, target)
        words = convert_texts(words, "words")
        queries, vocabulary = source_table.embed(words), target_table.vocabulary
        penalize = partial(compute_rerank_penalties, words, source_table.vocabulary, vocabulary)
        return find_translations(source_table.index, target_table.index, vocabulary, queries, penalize, topn, forms)

    def encode(
        self, sentences: str | Sequence[str], language: str, missing: str = "error", output_space: str = "image"
    ) -> Array:
        """Encode sentences in the space of the image features, or in that of the text vectors.

        Args:
            sentences: One sentence or several.
            language: Their language code.
            missing: The result for a sentence without any in-vocabulary word: "error", or "nan" for a row of NaN.
            output_space: "image" runs the caption encoder, for comparison with `encode_images`. "text" averages the
                text vectors, with less weight on frequent words, which suits sentences that describe no image.

        Returns:
            Unit vectors, of shape (sentences, dimensions), or (dimensions,) for one string.
        """
        return encode_sentences(self, sentences, language, missing, output_space)

    def to_keras_encoder(
        self, language: str | None = None, output_space: str = "image", trainable: bool = False
    ) -> Any:
        """Create `encode` as a Keras layer that takes strings. It needs the TensorFlow back end.

        Args:
            language: The language code of all texts. By default the layer detects each text's language.
            output_space: As for `encode`.
            trainable: Let training change the alignment and the caption encoders.

        Returns:
            A `TextEncoder`, which turns `(batch,)` strings into `(batch, dimensions)` unit vectors. A text without any
            known word gives zeros.
        """
        from .keras_encoder import create_text_encoder

        return create_text_encoder(self, language, output_space, trainable)

    def encode_images(self, images: Any) -> Array:
        """Encode images in the space of `encode`. Keras is imported if an image is not in the feature cache.

        Args:
            images: A path, a PIL image or a file's bytes; a list of them; or an array of features from this model's
                `image_encoder`.

        Returns:
            Centered unit vectors, of shape (images, features), or (features,) for one image.
        """
        from .image_search import encode_images

        return encode_images(self, images)

    def label(self, photos: Any, labels: Sequence[str], language: str, topn: int = 5) -> Any:
        """Rank labels by their similarity to images.

        Args:
            photos: One image or several, in any form that `encode_images` accepts.
            labels: The candidate words, phrases or sentences.
            language: The language code of `labels`.
            topn: The number of labels per image.

        Returns:
            For every image, a list of pairs of a label and its cosine, best first. One image gives one such list.
        """
        from .image_search import ImageLabeler

        labeler = ImageLabeler.from_labels(self, convert_texts(labels, "labels"), language)
        return labeler.rank_labels(self.encode_images(photos), topn)

    def predict_labels(self, images: Any, language: str, topn: int = 5) -> Any:
        """Name what images show, in the concrete words of a language's vocabulary.

        Args:
            images: One image or several, in any form that `encode_images` accepts.
            language: The language code of the labels.
            topn: The number of labels per image.

        Returns:
            What `label` returns. A score is the cosine, lowered slightly for a rare word.
        """
        from .image_search import ImageLabeler

        return ImageLabeler.from_vocabulary(self, language).rank_labels(self.encode_images(images), topn)

    def index_images(self, directory: StrPath, progress: Callable[[int, int], None] | None = None) -> Any:
        """Encode a directory's images, for many searches that do not each check the directory for changes.

        Args:
            directory: The directory of the images.
            progress: Is called with the number of encoded images, and the number of those that need encoding.

        Returns:
            An `ImageIndex`.
        """
        from .image_search import ImageIndex

        return ImageIndex(self, directory, progress)

    def search(self, query: str, folder: StrPath, language: str, topn: int = 5) -> list[tuple[Path, float]]:
        """Find the images that match a description. Only new and changed images are encoded.

        Args:
            query: A word or a sentence. A negated phrase, as in "kitchen without people", counts against an image.
            folder: The directory of the images.
            language: The language code of `query`.
            topn: The number of results.

        Returns:
            Pairs of an image's path and its cosine, best first.
        """
        from .image_search import check_directory, encode_queries

        check_integer(topn, "topn")
        directory = check_directory(folder)
        [query_vector] = encode_queries(self, [require_text(query, "query")], language)
        return list(self.index_images(directory).rank_images(query_vector, topn))

    def search_by_image(self, image: Any, directory: StrPath, topn: int = 5) -> list[tuple[Path, float]]:
        """Find the images that resemble an image. If `directory` contains it, it comes first.

        Args:
            image: A path, a PIL image, a file's bytes, or its features.
            directory: The directory of the images.
            topn: The number of results.

        Returns:
            Pairs of an image's path and its cosine, best first.
        """
        from .image_search import check_directory, encode_image

        check_integer(topn, "topn")
        directory, query_vector = check_directory(directory), encode_image(self, image)
        return list(self.index_images(directory).rank_images(query_vector, topn))

    def save_pretrained(self, folder: StrPath, *, overwrite: bool = False) -> None:
        """Write the model, its card and its license.

        Args:
            folder: The output directory. An existing model in it is replaced atomically.
            overwrite: Also replace another model's training run, or a model by a subset of its languages.
        """
        from .saving import save_model

        save_model(self, Path(folder).expanduser(), overwrite)
        self.source_directory = Path(folder).expanduser().resolve()

    def export_model2vec(self, folder: StrPath, language: str, limit: int | None = None) -> None:
        """Export one language's caption encoder in the format of model2vec and sentence-transformers.

        Args:
            folder: A new or empty directory, or that of an earlier export.
            language: The language code.
            limit: The maximum number of words, most frequent first.
        """
        from .model2vec import write_model2vec

        write_model2vec(self, Path(folder), language, limit)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool = True,
        license: str | None = None,
        publish_caption_words: bool = False,
        overwrite: bool = False,
        dry_run: bool = False,
    ) -> dict[str, int]:
        """Upload the model and its card in one commit.

        Args:
            repo_id: The repository, as owner/name.
            private: False makes a new repository public, and is needed to push to one that is public already.
            license: The license's id for the card. The inherited terms go into a LICENSE file in any case.
            publish_caption_words: Consent to a public push of the words that training took from your captions.
            overwrite: Also replace files that no push wrote, and a card that has been edited on the Hub.
            dry_run: Run every check and log what would change, but upload nothing.

        Returns:
            The files' names and sizes.
        """
        from .publishing import push_models

        options = {"private": private, "publish_caption_words": publish_caption_words, "overwrite": overwrite}
        return push_models({repo_id: self}, license=license, dry_run=dry_run, **options)[repo_id]

    @staticmethod
    def from_pretrained(source: StrPath, **options: Any) -> GroundedVectors:
        """Call `interlingual_grounding.load`.

        Args:
            source: A preset, a directory or a Hub id.
            options: The other arguments of `load`.

        Returns:
            The model.
        """
        return load(source, **options)


def load(
    source: StrPath = DEFAULT_MODEL,
    *,
    revision: str | None = None,
    namespace: str | None = None,
    languages: Sequence[str] | None = None,
    image_encoder: Any = None,
) -> GroundedVectors:
    """Open a preset, a directory or a Hub repository. This imports no Keras, and runs no code from the model.

    Args:
        source: A name such as "en" that is both a preset and a model directory is refused: write "preset:en" or "./en".
        revision: A branch, tag or commit on the Hub.
        namespace: A Hub user or organization from which to fetch the language combination `source`.
        languages: Open and download only these languages.
        image_encoder: For a model whose image encoder is not built in, that encoder as a `keras.Model` or the path of
            a `.keras` file. `search`, `label` and `encode_images` run it.

    Returns:
        The model's vectors, and its encoders as NumPy arrays.

    >>> load("en-de").languages
    ('en', 'de')
    """
    languages = None if languages is None else convert_texts(languages, "languages")
    state = open_source(source, revision, namespace, languages)
    model = GroundedVectors(**state.get_arguments())
    model.source_directory = state.source_directory
    return attach_image_encoder(model, image_encoder)


def attach_image_encoder(model: GroundedVectors, image_encoder: Any) -> GroundedVectors:
    """Return a copy of `model` that encodes images with `image_encoder`, or `model` itself if that is None."""
    if image_encoder is None:
        return model
    from ..images.encoders import get_image_encoder

    model = copy(model)
    model.custom_image_encoder = get_image_encoder(image_encoder, model.image_encoder)
    return model
