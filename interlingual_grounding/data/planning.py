"""Select the rows and languages to read from the captions alone, so that an invalid run fails before any encoding."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..arguments import check_integer
from ..errors import InputError
from ..progress import format_word_list, logger
from ..tokenization import check_language
from . import columns
from .captions import compute_validation_size
from .columns import CaptionColumns
from .row_groups import RowGroup, split_table
from .sources import Source

DEFAULT_DATASET = "romrawinjp/multilingual-coco"
_MAX_LOGGED_NAMES = 8  # of columns, splits or files in one list
type SplitRows = Mapping[str, Sequence[RowGroup]]


@dataclass(frozen=True)
class DataSettings:
    """Which dataset to read, and which part of it. The fields are `train`'s options of the same names.

    Args:
        dataset: A Hub id, a directory, a caption file, "demo", or a `datasets.Dataset` or `DatasetDict`.
        languages: The languages to read. By default, the bundled languages that have captions.
        caption_columns: The column by language, for columns that are not named after their language.
        image_features: The column of image features, if there are several.
        image_encoder: The network that computes image features: a name, a `keras.Model` or the path of a `.keras`
            file. With a column of features, the name of the network that computed it.
        train_splits: The splits to train on. By default `train` and `restval`.
        validation_split: The split to validate on. By default `validation`, or else images held out from training.
        require: Use only the images that have captions in all these languages.
        dataset_revision: A branch, tag or commit on the Hub.
        dataset_config: The dataset's configuration.
        encoding: The encoding of caption files without a byte-order mark.
        sheet: The sheet with the captions, if a workbook has several.
        max_images: Read only the first `max_images` training images, and proportionally few validation images.
    """

    dataset: Any = DEFAULT_DATASET
    languages: Sequence[str] | None = None
    caption_columns: Mapping[str, str] = field(default_factory=dict)
    image_features: str | None = None
    image_encoder: Any = None
    train_splits: Sequence[str] | None = None
    validation_split: str | None = None
    require: Sequence[str] = ()
    dataset_revision: str | None = None
    dataset_config: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    max_images: int | None = None

    def __post_init__(self) -> None:
        for name in ("languages", "require"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, list(map(check_language, [value] if isinstance(value, str) else value)))
        caption_columns = {check_language(language): column for language, column in self.caption_columns.items()}
        object.__setattr__(self, "caption_columns", caption_columns)
        if self.languages is not None and len(set(self.languages)) != max(len(self.languages), 1):
            raise InputError(f"`languages` must be non-empty and have no duplicates. Received: {self.languages}.")
        check_integer(self.max_images, "max_images", minimum=2)
        object.__setattr__(self, "max_images", self.max_images and int(self.max_images))


@dataclass(frozen=True)
class Plan:
    """The rows to read, and the languages that they have captions in."""

    languages: list[str]
    train: SplitRows
    validation: SplitRows  # if empty, images are held out from `train`
    held_out_languages: Sequence[str] = ()  # that the held-out images must cover


def _format_names(names: Iterable[str]) -> str:
    return format_word_list(list(names), _MAX_LOGGED_NAMES)


@dataclass(frozen=True)
class Planner:
    """Creates a `Plan` by inspecting the captions of `source`."""

    source: Source
    settings: DataSettings
    requested_languages: list[str]  # read if `source` has them

    @property
    def languages(self) -> list[str]:
        return list(dict.fromkeys([*self.requested_languages, *self.settings.require]))

    def get_caption_columns(self, split: str) -> CaptionColumns:
        default_language = self.requested_languages[0] if len(self.requested_languages) == 1 else "en"
        # Crossmodal-3600 has one split per language.
        return CaptionColumns(self.settings.caption_columns, split if split in self.languages else default_language)

    def _select_train_splits(self) -> list[str]:
        names = list(self.source.splits)
        standard_splits = list(filter(self.source.find_split, ("train", "restval")))
        splits = self.settings.train_splits or standard_splits or [name for name in self.languages if name in names]
        if not splits and len(names) > 1:
            raise InputError(f"{self.source.name} has no training split among {', '.join(names)}. Give `train_splits`.")
        return self.source.resolve_splits(splits or names)

    def _select_validation_splits(self) -> list[str]:
        """Return the validation split, if any. A dataset's only split validates only as `validation_split`."""
        if self.settings.validation_split:
            return self.source.resolve_splits([self.settings.validation_split])
        split = self.source.find_split("validation")
        return [split] if split and len(self.source.splits) > 1 else []

    def _open_splits(self, splits: Sequence[str]) -> SplitRows:
        return {split: list(filter(len, self.source.splits[split]())) for split in splits}

    def iterate_captions(self, rows: SplitRows, language: str) -> Iterator[str]:
        for split, row_groups in rows.items():
            caption_columns = self.get_caption_columns(split)
            for row_group in row_groups:
                if names := caption_columns.find_top_level_columns(row_group.schema, language):
                    for table in split_table(row_group.read(names)):
                        yield from (text for texts in caption_columns.read_captions(table, language) for text in texts)

    def _find_languages(self, rows: SplitRows, languages: Sequence[str]) -> list[str]:
        """Return those of `languages` that have captions. Reading stops at the first caption."""
        return [language for language in languages if any(self.iterate_captions(rows, language))]

    def _drop_unusable_splits(self, rows: SplitRows) -> SplitRows:
        """Drop the splits of which no image would be used, such as COCO's `restval` for Arabic."""

        def is_usable(split: str) -> bool:
            def has_captions(language: str) -> bool:
                return any(self.iterate_captions({split: rows[split]}, language))

            return all(map(has_captions, self.settings.require)) and any(map(has_captions, self.requested_languages))

        return {split: rows[split] for split in rows if split in self.languages or is_usable(split)}

    def _limit_images(self, rows: SplitRows, max_images: int | None) -> SplitRows:
        """Select the rows of the first `max_images` images. Without an id column, every row counts as an image."""
        if max_images is None:
            return rows
        images: set[Hashable] = set()

        def select_image(image: Hashable) -> bool:
            if len(images) < max_images:
                images.add(image)
            return image in images

        selected_rows: dict[str, list[RowGroup]] = {}
        for split, row_groups in rows.items():
            scope, start = None if split in self.languages else split, 0  # language splits repeat the same images
            for row_group in row_groups:
                column = columns.find_column(row_group.schema.names, columns.IMAGE_ID_COLUMNS)
                ids = row_group.read([column])[column].to_pylist() if column else [None] * len(row_group)
                keys = [(scope, row) if name is None else str(name) for row, name in enumerate(ids, start)]
                mask = list(map(select_image, keys))
                start += len(row_group)
                if any(mask):
                    selected_rows.setdefault(split, []).append(row_group.filter_rows(mask))
                elif row_group.cache_path:  # on the Hub, finding later rows would cost a request per row group
                    break
        return selected_rows

    def check_has_text(self, split: str) -> None:
        """Raise an `InputError` if `split` has images, but no text other than ids and class labels."""
        schema = self.source.get_schema(split)
        text_columns = set(columns.find_text_columns(schema)) - {"label", *columns.find_id_columns(schema)}
        if columns.find_image_column(schema) and not text_columns:
            raise InputError(
                f"{self.source.name} has images but no captions. Add a captions.csv with the columns file_name and en."
            )

    def _reject_language(self, language: str, split: str) -> None:
        """Raise the `InputError` for a `language` without captions."""
        self.check_has_text(split)
        schema, column = self.source.get_schema(split), self.settings.caption_columns.get(language, language)
        names = ", ".join(dict.fromkeys([*columns.find_text_columns(schema), *schema.names]))
        scope = " among its first images" if self.settings.max_images else ""
        file_roles = f" Read {', '.join(self.source.file_roles)}." if self.source.file_roles else ""
        raise InputError(
            f"{self.source.name} has no captions in {language!r}{scope}: no column {column!r}, or an empty one. "
            f"Name the column in `caption_columns`. Its columns: {names}.{file_roles}"
        )

    def check_explicit_columns(self, rows: SplitRows) -> None:
        """Reject a mistyped name in `caption_columns`, even if a column is named by the language code."""
        if self.source.file_roles:  # the columns of files with a language tag have been renamed
            return
        caption_columns = CaptionColumns(self.settings.caption_columns)
        schemas = [row_group.schema for row_groups in rows.values() for row_group in row_groups]
        for language in set(self.settings.caption_columns).intersection(self.languages):
            if not any(caption_columns.find_explicit_columns(schema, language) for schema in schemas):
                self._reject_language(language, next(iter(rows)))

    def plan_training(self) -> Plan:
        """Plan to read training and validation rows. Every language that the user named must have captions."""
        settings, splits = self.settings, self._select_train_splits()
        all_rows = self._open_splits(splits)
        self.check_explicit_columns(all_rows)
        train = self._limit_images(self._drop_unusable_splits(all_rows), settings.max_images)
        available = self._find_languages(train or all_rows, self.languages)
        explicit_languages = [*(settings.languages or settings.caption_columns), *settings.require]
        for language in [*explicit_languages, *(() if available else self.requested_languages)]:
            if language not in available:
                self._reject_language(language, splits[0])
        if not train:
            raise InputError(f"{self.source.name} has no split with captions in all of {', '.join(self.languages)}.")
        languages = [language for language in self.requested_languages if language in available]

        if not (splits := self._select_validation_splits()) or len(self.source.splits) == 1:
            return Plan(languages, train, {})
        validation_size = settings.max_images and compute_validation_size(settings.max_images)
        validation = self._limit_images(self._open_splits(splits), validation_size)
        validation_languages = self._find_languages(validation, available)
        if not (missing := [language for language in available if language not in validation_languages]):
            return Plan(languages, train, validation)
        logger.info(
            f"The split {splits[0]} of {self.source.name} has no captions in {', '.join(missing)}, "
            "so validation images are held out from training instead."
        )
        return Plan(languages, train, {}, languages)

    def plan_evaluation(self) -> Plan:
        """Plan to read the validation split, in the languages that it has, because no run has trained on it."""
        splits = self._select_validation_splits()
        validation = self._limit_images(self._drop_unusable_splits(self._open_splits(splits)), self.settings.max_images)
        if not validation and not self.settings.validation_split:
            return self.plan_training()
        languages = self._find_languages(validation, self.requested_languages)
        if missing := [language for language in self.requested_languages if language not in languages]:
            if self.settings.languages or not languages:
                self._reject_language(missing[0], splits[0])
            logger.warning(f"The split {splits[0]} of {self.source.name} has no captions in {', '.join(missing)}.")
        return Plan(languages, {}, validation)

    def log_plan(self, plan: Plan) -> None:
        """Log what is read and skipped, unless all is read and the columns are named by language codes."""
        source, rows = self.source, {**plan.train, **plan.validation}
        used: dict[str, dict[str, None]] = {language: {} for language in plan.languages}  # ordered sets of columns
        text_columns: dict[str, None] = {}
        for split, row_groups in rows.items():
            for schema in {id(row_group.schema): row_group.schema for row_group in row_groups}.values():
                for language, names in used.items():
                    names |= dict.fromkeys(self.get_caption_columns(split).find_columns(schema, language))
                metadata = [columns.find_column(schema.names, names) for names in (columns.LANGUAGE_COLUMNS, ["split"])]
                metadata += columns.find_id_columns(schema)
                text_columns |= {name: None for name in columns.find_text_columns(schema) if name not in metadata}
        choices = [f"{key} from {_format_names(names)}" for key, names in used.items() if list(names) != [key]]
        choices += [_format_names(source.file_roles)] if source.file_roles else []
        unused = {
            "columns": [name for name in text_columns if not any(name in names for names in used.values())],
            "splits": [split for split in source.splits if split not in rows],
        }
        skipped = [f"the {noun} {_format_names(names)}" for noun, names in unused.items() if names] + [*source.skipped]
        if choices or skipped:
            counts = " and ".join(f"{sum(map(len, groups)):,} rows of {split}" for split, groups in rows.items())
            summary = "; ".join([f"{source.name}: read {', '.join(plan.languages)} in {counts}", *choices])
            message = f"{summary}. Skipped {'; '.join(skipped)}." if skipped else f"{summary}."
            (logger.warning if source.skipped else logger.info)(message)
